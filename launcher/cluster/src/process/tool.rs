//! The commands that whyhang runs on its own behalf.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::signal::{SigSet, Signal};
use whyhang_agent::TOOL_VARIABLE;
use whyhang_agent::schedulers::task_infos;

/// How the names of a rank's variables begin. With them, `MPI_Init` would join the user's job and
/// break it.
const RANK_VARIABLES: [&str; 13] = [
    "PMI_",
    "PMIX_",
    "OMPI_COMM_WORLD_",
    "OMPI_MCA_ess",
    "OMPI_MCA_orte_",
    "OMPI_MCA_pmix",
    "OMPI_APP_",
    "PRTE_LAUNCHED",
    "HYDI_",
    "PALS_",
    "MPI_LOCAL",
    "LD_PRELOAD",
    "WHYHANG_RUN",
];
const SITE_VARIABLES: [&str; 1] = ["PMIX_MCA_"];

/// Whether the program must get no signal from us.
pub fn must_end_by_itself(program: &OsStr) -> bool {
    task_infos().any(|it| it.launcher_must_end_by_itself && program == it.launcher)
}

/// An allocation's variables would size our steps like the job's.
fn belongs_to_job(variable: &OsStr) -> bool {
    let begins = |start: &&str| variable.as_encoded_bytes().starts_with(start.as_bytes());
    let of_job = task_infos().flat_map(|it| it.job_variable_prefixes);
    let of_site = task_infos().flat_map(|it| it.site_variables);
    of_job.chain(&RANK_VARIABLES).any(begins) && !of_site.chain(&SITE_VARIABLES).any(begins)
}

/// A command on whyhang's own behalf. It cannot ask on the terminal, and ends when whyhang does.
pub fn tool(program: impl AsRef<OsStr>) -> Command {
    tool_with(program, std::env::vars_os())
}

/// A command that shares whyhang's terminal, and ends when whyhang does.
pub fn interactive_tool(words: &[&str]) -> Command {
    let mut command = Command::new(words[0]);
    command.args(&words[1..]);
    end_with_parent(&mut command, Some(Signal::SIGTERM), false);
    command
}

fn end_with_parent(command: &mut Command, death_signal: Option<Signal>, leaves_terminal: bool) {
    #[allow(unsafe_code)]
    // SAFETY: the closure only makes system calls that are async-signal-safe.
    unsafe {
        command.pre_exec(move || {
            if leaves_terminal {
                nix::unistd::setsid()?;
            }
            nix::sys::prctl::set_pdeathsig(death_signal)?;
            Ok(SigSet::empty().thread_set_mask()?)
        });
    }
}

pub fn tool_with(
    program: impl AsRef<OsStr>,
    environment: impl IntoIterator<Item = (OsString, OsString)>,
) -> Command {
    let death_signal = (!must_end_by_itself(program.as_ref())).then_some(Signal::SIGTERM);
    let mut command = Command::new(program);
    command.env_clear().envs(
        environment
            .into_iter()
            .filter(|(name, _)| !belongs_to_job(name)),
    );
    command.env(TOOL_VARIABLE, "1");
    end_with_parent(&mut command, death_signal, true);
    command
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tool_gets_the_sites_settings_and_nothing_of_a_job() {
        let names = [
            "PATH",
            "PMIX_MCA_x",
            "PMIX_RANK",
            "SLURM_CLUSTERS",
            "SLURM_CLUSTER_NAME",
            "SLURM_CONF",
            "SLURM_NTASKS",
        ];
        let command = tool_with("true", names.map(|name| (name.into(), "1".into())));
        assert_eq!(
            Vec::from_iter(command.get_envs().map(|(name, _)| name)),
            [
                "PATH",
                "PMIX_MCA_x",
                "SLURM_CLUSTERS",
                "SLURM_CONF",
                TOOL_VARIABLE
            ]
        );
    }
}
