//! The man pages and the shell completions, all made from the command line's own definition.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};

use crate::commands::cli::Cli;

#[derive(clap::Args)]
pub struct Manual {
    /// The `share` folder of an installation
    folder: PathBuf,
}

const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/whyhang"),
    (Shell::Zsh, "zsh/site-functions/_whyhang"),
    (Shell::Fish, "fish/vendor_completions.d/whyhang.fish"),
];

const DESCRIPTION: &str = "\
whyhang reads the stacks, message queues and MPI calls of all ranks of a job, and says which ranks \
are at fault, at which line, and why. It needs no root and no recompiling.

attach leaves the job as it was. run ends it only at its --timeout, or when a proven deadlock has \
lasted through a grace period.";

/// Each with the subcommands that it holds for; none stands for all.
const STATUSES: [(&str, &[&str], &str); 8] = [
    (
        "0",
        &["debug", "dap"],
        "A job that was joined was left, or the job was ended on request.",
    ),
    (
        "0",
        &["attach", "report"],
        "A report was made, whatever it says.",
    ),
    (
        "0",
        &["doctor"],
        "whyhang can look at jobs here, if only within the limits shown.",
    ),
    (
        "the job's own",
        &["run", "check", "debug"],
        "The job ended by itself.",
    ),
    (
        "123",
        &["check"],
        "The job finished, and a fault was found in it.",
    ),
    (
        "124",
        &["run", "check", "debug"],
        "whyhang ended the job, on a proven deadlock or at the timeout.",
    ),
    (
        "125",
        &[],
        "whyhang could not do its work, a check was cut short, or a command of a batch failed.",
    ),
    ("2", &[], "The command line is wrong."),
];

const ENVIRONMENT: [(&str, &str); 8] = [
    (
        "WHYHANG_LOG",
        "Set to error, warn, info, debug or trace, it gives a log of whyhang's own steps on all \
         hosts, on standard error.",
    ),
    (
        "XDG_CACHE_HOME",
        "Its folder whyhang holds the recorder and the types of Open MPI, and may be deleted \
         while no job runs. The default is ~/.cache.",
    ),
    (
        "TMPDIR",
        "Holds the traces of check, and the recorder if the cache cannot.",
    ),
    (
        "NO_COLOR",
        "Turns colour off, which otherwise appears on a terminal.",
    ),
    (
        "SLURM_JOB_ID",
        "Names the allocation whose hosts a new job will use. The job variables of the other \
         schedulers do the same.",
    ),
    (
        "LD_LIBRARY_PATH",
        "Is searched for queue libraries and for AMD's debugger library.",
    ),
    (
        "ROCM_PATH",
        "Its folder lib is searched for AMD's debugger library.",
    ),
    ("CUDA_HOME", "Its folder bin is searched for cuda-gdb."),
];

const EXAMPLES: [(&str, &str); 15] = [
    (
        "attach",
        "Report on your only job, on this host or in the scheduler.",
    ),
    (
        "attach --job 4711",
        "Report on a batch job, from a login node.",
    ),
    (
        "attach --gpu --save job.whyhang 31337",
        "Read the GPUs too, and keep a snapshot.",
    ),
    (
        "run -- mpirun -n 64 ./app",
        "Watch a job for deadlocks, stalls and crashes.",
    ),
    (
        "run --timeout 3300 -- srun ./app",
        "In a batch script, report before the time is up.",
    ),
    (
        "run --strict -- mpirun -n 4 ./app",
        "Expose the deadlocks that buffering hides.",
    ),
    (
        "check -- mpirun -n 4 ./app",
        "Find the faults that could hang another run.",
    ),
    (
        "check --explore 10 --output mpi.sarif -- mpirun -n 4 ./app",
        "Also try the races, and write the report for code review.",
    ),
    ("debug -- mpirun -n 4 ./app", "Start a job at the prompt."),
    (
        "debug --attach 31337",
        "Stop a running job, and look at it at the prompt.",
    ),
    (
        "report --format json job.whyhang",
        "Report from a snapshot, for a script.",
    ),
    ("report cores/", "Report from the core files of a dead job."),
    ("dap", "Serve an editor, which runs this command itself."),
    ("doctor", "Check this machine."),
    (
        "doctor --mpirun mpiexec.mpich",
        "Check it with another MPI than the first on the PATH.",
    ),
];

pub fn write(options: &Manual) -> Result<ExitCode> {
    for (name, content) in files(public(&Cli::command()))? {
        let path = options.folder.join(name);
        let folder = path.parent().unwrap_or(Path::new(""));
        (fs::create_dir_all(folder).and_then(|()| fs::write(&path, content)))
            .with_context(|| format!("cannot write {}; choose another folder", path.display()))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Completions would offer hidden subcommands too.
fn public(whole: &Command) -> Command {
    let shown = whole.get_subcommands().filter(|it| !it.is_hide_set());
    Command::new("whyhang")
        .version(env!("CARGO_PKG_VERSION"))
        .about(whole.get_about().cloned().unwrap_or_default())
        .long_about(DESCRIPTION)
        .args(whole.get_arguments())
        .subcommands(shown.cloned())
        .subcommand_required(true)
        .disable_help_subcommand(true)
}

fn files(mut whole: Command) -> Result<Vec<(String, Vec<u8>)>> {
    whole.build();
    let mut files = Vec::new();
    for command in [&whole].into_iter().chain(whole.get_subcommands()) {
        let name = command.get_display_name().unwrap_or("whyhang");
        files.push((format!("man/man1/{name}.1"), page(&whole, command)?));
    }
    for (shell, name) in COMPLETIONS {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut whole, "whyhang", &mut script);
        files.push((name.to_owned(), script));
    }
    Ok(files)
}

fn page(whole: &Command, command: &Command) -> Result<Vec<u8>> {
    let is_main = command.get_name() == whole.get_name();
    let covers = |name: &str| match is_main {
        true => whole.find_subcommand(name).is_some(),
        false => name == command.get_name(),
    };
    // What `--help` ends with belongs to the description.
    let texts = [
        command.get_long_about().or(command.get_about()),
        command.get_after_long_help().or(command.get_after_help()),
    ];
    let description = Vec::from_iter(texts.into_iter().flatten().map(|text| text.to_string()));
    // The synopsis would else list every option, without its value.
    let usage = command.clone().render_usage().to_string();
    let described = (command.clone().long_about(description.join("\n\n")))
        .override_usage(usage.trim_start_matches("Usage: ").to_owned())
        .after_long_help(None)
        .after_help(None);
    let mut page = Vec::new();
    Man::new(described)
        .title(
            command
                .get_display_name()
                .unwrap_or("whyhang")
                .to_uppercase(),
        )
        // An empty date would let the next two fields slip into its place.
        .date("\\&")
        .source(concat!("whyhang ", env!("CARGO_PKG_VERSION")))
        .manual("User Commands")
        .render(&mut page)?;

    let statuses = STATUSES.iter().filter_map(|&(status, names, meaning)| {
        let covered = Vec::from_iter(names.iter().copied().filter(|name| covers(name)));
        let term = match is_main && !names.is_empty() {
            true => format!("{status} ({})", covered.join(", ")),
            false => status.to_owned(),
        };
        (names.is_empty() || !covered.is_empty()).then_some((term, meaning))
    });
    let examples = EXAMPLES
        .iter()
        .filter(|(words, _)| words.split(' ').take(1).any(covers));
    let mut roff = Roff::new();
    list(&mut roff, "EXIT STATUS", statuses);
    list(
        &mut roff,
        "ENVIRONMENT",
        ENVIRONMENT.into_iter().filter(|_| is_main),
    );
    list(
        &mut roff,
        "EXAMPLES",
        examples.map(|&(words, does)| (format!("whyhang {words}"), does)),
    );
    roff.control("SH", ["SEE ALSO"]);
    match is_main {
        true => roff.text([roman(
            "The manual is in share/doc/whyhang of the installation.",
        )]),
        false => roff.text([bold("whyhang"), roman("(1)")]),
    };
    page.extend(roff.render().into_bytes());
    Ok(page)
}

fn list<'a>(
    roff: &mut Roff,
    heading: &str,
    items: impl Iterator<Item = (impl Into<String>, &'a str)>,
) {
    for (index, (term, meaning)) in items.enumerate() {
        if index == 0 {
            roff.control("SH", [heading]);
        }
        roff.control("TP", [])
            .text([bold(term)])
            .text([roman(meaning)]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_subcommand_has_examples_that_parse_and_a_status_of_success() {
        for command in public(&Cli::command()).get_subcommands() {
            let name = command.get_name();
            let examples = EXAMPLES.map(|(words, _)| Vec::from_iter(words.split(' ')));
            let own = Vec::from_iter(examples.iter().filter(|words| words[0] == name));
            assert!(!own.is_empty(), "{name} has no example");
            for words in own {
                let parsed = command.clone().try_get_matches_from(words);
                assert!(parsed.is_ok(), "{words:?}: {parsed:?}");
            }
            assert!(STATUSES.iter().any(|(_, names, _)| names.contains(&name)));
        }
    }
}
