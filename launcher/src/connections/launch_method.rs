//! The commands that start a program on other hosts.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::signal::{SigSet, Signal};
use whyhang_agent::TOOL_VARIABLE;
use whyhang_protocol::secure::KEY_VARIABLE;

use super::mpirun::Mpirun;
use crate::schedulers::slurm;

/// With these of a rank, `MPI_Init` would join the user's job and break it. Those of an allocation
/// would size our steps like the job's.
const FOREIGN: [&str; 16] = [
    "SLURM_",
    "SLURMD_",
    "SRUN_",
    "SQUEUE_",
    "PMI_",
    "PMIX_",
    "OMPI_COMM_WORLD_",
    "OMPI_MCA_ess",
    "OMPI_MCA_orte_",
    "OMPI_MCA_pmix",
    "OMPI_APP_",
    "PRTE_LAUNCHED",
    "HYDI_",
    "MPI_LOCAL",
    "LD_PRELOAD",
    "WHYHANG_RUN",
];
const KEPT: [&str; 3] = ["SLURM_CONF", "SLURM_JWT", "PMIX_MCA_"];

#[derive(Clone)]
pub enum Way {
    /// One step of this Slurm job for all hosts.
    Step(u32),
    /// A step for each host.
    Steps(u32),
    /// ssh, or what stands in for it.
    Shell(Vec<String>),
    Mpirun(Box<Mpirun>),
}

impl Way {
    /// The best first. `allocation` holds the ids of a Slurm job's components.
    /// `lasting` agents stay while the job starts further steps.
    pub fn choose(
        rsh: Option<&[String]>,
        allocation: &[u32],
        mpirun: Option<Mpirun>,
        lasting: bool,
    ) -> Vec<Self> {
        if let Some(rsh) = rsh {
            return vec![Self::Shell(rsh.to_vec())];
        }
        let oldest = if lasting { slurm::SHARES_STEPS } else { (0, 0) };
        let usable = allocation
            .iter()
            .filter(|_| slurm::version().is_some_and(|found| found >= oldest));
        let together = usable
            .clone()
            .filter(|_| allocation.len() == 1)
            .map(|&job| Self::Step(job));
        let steps = together.chain(usable.map(|&job| Self::Steps(job)));
        let ssh = || Vec::from(["ssh", "-xT", "-oBatchMode=yes"].map(String::from));
        let shell = mpirun.as_ref().and_then(Mpirun::shell).unwrap_or_else(ssh);
        let mpirun = mpirun.filter(|_| allocation.is_empty()).map(Box::new);
        (steps
            .chain([Self::Shell(shell)])
            .chain(mpirun.map(Self::Mpirun)))
        .collect()
    }

    /// The start of a command for a task on each of `hosts`, if this way has one. `plugin` is
    /// Slurm's name for how those tasks find each other.
    pub fn for_all(&self, hosts: &[&str], plugin: &str) -> Option<Command> {
        match self {
            Self::Step(job) => Some(srun(*job, hosts, plugin)),
            Self::Mpirun(mpirun) => {
                Some(mpirun.for_each_host(hosts, &[KEY_VARIABLE, TOOL_VARIABLE]))
            }
            _ => None,
        }
    }

    /// A command whose input and output are those of `script` on `host`, if this way has one.
    /// The script must have no single quote, and nothing that csh would read in quotes.
    pub fn for_one(&self, host: &str, script: &str) -> Option<Command> {
        let mut command;
        match self {
            Self::Steps(job) => {
                command = srun(*job, &[host], "none");
                command.args(["--unbuffered", "/bin/sh", "-c", script]);
            }
            Self::Shell(words) => {
                command = tool(words.first()?);
                command.args(&words[1..]).arg(host);
                command.arg(format!("exec /bin/sh -c '{script}'"));
            }
            _ => return None,
        }
        Some(command)
    }

    /// A command that runs `words` on `host` for the user to talk to, if this way has one.
    pub fn for_user(&self, host: &str, words: &[&str], has_terminal: bool) -> Option<Command> {
        let mut command;
        match self {
            Self::Step(job) | Self::Steps(job) => {
                command = srun(*job, &[host], "none");
                command
                    .arg(if has_terminal {
                        "--pty"
                    } else {
                        "--unbuffered"
                    })
                    .args(words);
            }
            Self::Shell(shell) => {
                command = tool(shell.first()?);
                command.args(&shell[1..]);
                command.args((has_terminal && shell[0].ends_with("ssh")).then_some("-tt"));
                command
                    .arg(host)
                    .arg(shlex::try_join(words.iter().copied()).ok()?);
            }
            Self::Mpirun(_) => return None,
        }
        Some(command)
    }

    pub fn is_for_all(&self) -> bool {
        matches!(self, Self::Step(_) | Self::Mpirun(_))
    }
}

fn srun(job: u32, hosts: &[&str], plugin: &str) -> Command {
    let (mut command, count) = (tool("srun"), hosts.len());
    if slurm::version() >= Some((20, 11)) {
        command.args(["--overlap", "--whole"]);
    }
    command.args([
        format!("--jobid={job}"),
        format!("--nodelist={}", slurm_list(hosts)),
        format!("--nodes={count}"),
        format!("--ntasks={count}"),
        format!("--mpi={plugin}"),
    ]);
    command.args([
        "--ntasks-per-node=1",
        "--mem=0",
        "--gres=none",
        "--cpu-bind=none",
    ]);
    command.args(["--job-name=whyhang", "--chdir=/", "--export=ALL", "--quiet"]);
    // One host's trouble is not to end the others' agents.
    command.args([
        "--immediate=60",
        "--no-kill",
        "--kill-on-bad-exit=0",
        "--wait=0",
    ]);
    command
}

/// Linux takes 128 KiB in one argument, which the names of 10,000 hosts can pass.
fn slurm_list(hosts: &[&str]) -> String {
    let stem = |host: &str| host.trim_end_matches(|c: char| c.is_ascii_digit()).len();
    let is_alike =
        |a: &&str, b: &&str| a[..stem(a)] == b[..stem(b)] && stem(a) < a.len() && stem(b) < b.len();
    let groups = hosts.chunk_by(is_alike).map(|group| match group {
        [host] => (*host).to_owned(),
        _ => {
            let length = stem(group[0]);
            let numbers = Vec::from_iter(group.iter().map(|host| &host[length..]));
            format!("{}[{}]", &group[0][..length], numbers.join(","))
        }
    });
    Vec::from_iter(groups).join(",")
}

/// An srun that is ended while a node does not answer leaves its step in the job for good. Left
/// alone, it clears the step and ends once its agents have, or could not start.
pub fn must_end_by_itself(program: &OsStr) -> bool {
    program == "srun"
}

/// A command on whyhang's own behalf. It cannot ask on the terminal, and ends when whyhang does.
pub fn tool(program: impl AsRef<OsStr>) -> Command {
    tool_with(program, std::env::vars_os())
}

/// A command that shares whyhang's terminal, and ends when whyhang does.
pub fn companion(words: &[&str]) -> Command {
    let mut command = Command::new(words[0]);
    command.args(&words[1..]);
    tie_to_us(&mut command, Some(Signal::SIGTERM), false);
    command
}

fn tie_to_us(command: &mut Command, last_signal: Option<Signal>, leaves_terminal: bool) {
    #[allow(unsafe_code)]
    // SAFETY: the closure only makes system calls that are async-signal-safe.
    unsafe {
        command.pre_exec(move || {
            if leaves_terminal {
                nix::unistd::setsid()?;
            }
            nix::sys::prctl::set_pdeathsig(last_signal)?;
            Ok(SigSet::empty().thread_set_mask()?)
        });
    }
}

pub(super) fn tool_with(
    program: impl AsRef<OsStr>,
    environment: impl IntoIterator<Item = (OsString, OsString)>,
) -> Command {
    let is_harmless = |(name, _): &(OsString, OsString)| {
        let begins = |start: &&str| name.as_encoded_bytes().starts_with(start.as_bytes());
        KEPT.iter().any(begins) || !FOREIGN.iter().any(begins)
    };
    let last_signal = (!must_end_by_itself(program.as_ref())).then_some(Signal::SIGTERM);
    let mut command = Command::new(program);
    command
        .env_clear()
        .envs(environment.into_iter().filter(is_harmless));
    command.env(TOOL_VARIABLE, "1");
    tie_to_us(&mut command, last_signal, true);
    command
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_for_slurm_names_each_stem_once() {
        assert_eq!(
            slurm_list(&["a", "n", "n01", "n10", "x1"]),
            "a,n,n[01,10],x1"
        );
    }
}
