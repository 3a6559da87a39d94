//! The command line of `whyhang debug`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{ArgGroup, ArgMatches, Args, Command};
use whyhang_model::Pid;

use crate::commands::options::{self, HostArgs, MatchOrderArgs, SchedulerArgs};
use crate::repl::StartupStep;

#[derive(Args)]
#[command(group(ArgGroup::new("target").required(true).args(["attach", "job", "slurm", "command"])))]
pub struct DebugArgs {
    /// Join the job of this mpirun, mpiexec or rank
    #[arg(long, value_name = "PID", value_parser = options::pid)]
    pub attach: Option<Pid>,
    #[command(flatten)]
    pub scheduled: SchedulerArgs,
    /// Run this command first; -ex works too, as in gdb
    #[arg(long, value_name = "COMMAND", allow_hyphen_values = true)]
    ex: Vec<String>,
    /// Run the commands in this file first
    #[arg(short = 'x', long = "command", value_name = "FILE")]
    scripts: Vec<PathBuf>,
    /// Show no prompt, and fail if a command does
    #[arg(long)]
    pub batch: bool,
    /// Read message queues with this library, not the one that the ranks name
    #[arg(long, value_name = "FILE", value_parser = options::library_parser())]
    pub queue_library: Option<OsString>,
    #[command(flatten)]
    pub order: MatchOrderArgs,
    #[command(flatten)]
    pub hosts: HostArgs,
    /// The job's own command line, such as: mpirun -n 4 ./app
    #[arg(trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

impl DebugArgs {
    /// In the order of the command line.
    pub fn steps(&self, matches: &ArgMatches) -> Vec<StartupStep> {
        let places = |name| matches.indices_of(name).into_iter().flatten();
        let commands = places("ex").zip(self.ex.iter().cloned().map(StartupStep::Command));
        let scripts = places("scripts").zip(self.scripts.iter().cloned().map(StartupStep::Script));
        let mut steps = Vec::from_iter(commands.chain(scripts));
        steps.sort_by_key(|(place, _)| *place);
        steps.into_iter().map(|(_, step)| step).collect()
    }
}

/// gdb's long options have one dash, which clap would read as several short ones. The job's own
/// words stay as they are.
pub fn with_two_dashes(mut words: Vec<OsString>) -> Vec<OsString> {
    if words.get(1).is_none_or(|word| word != "debug") {
        return words;
    }
    let own = DebugArgs::augment_args(Command::new("debug"));
    let takes_value = |word: &str| {
        let mut options = own
            .get_arguments()
            .filter(|it| it.get_action().takes_values());
        options.any(|it| {
            let short = it.get_short().map(|letter| format!("-{letter}"));
            let long = it.get_long().map(|name| format!("--{name}"));
            [short, long].iter().flatten().any(|name| name == word)
        })
    };
    let mut rest = words.iter_mut().skip(2);
    while let Some(word) = rest.next() {
        match word.to_str().unwrap_or_default() {
            "--args" => *word = "--".into(),
            own @ ("-ex" | "-batch") => *word = format!("-{own}").into(),
            _ => {}
        }
        match word.to_string_lossy() {
            text if text == "--" || !text.starts_with('-') => break,
            text if takes_value(&text) => drop(rest.next()),
            _ => {}
        }
    }
    words
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::commands::cli::{self, Cli};

    #[test]
    fn the_job_begins_at_the_first_word_that_is_no_option() {
        for separator in ["", "--", "--args"] {
            let line = format!(
                "whyhang debug -ex run -x file -batch -ex -ex {separator} mpirun -x A ./app -ex -- -batch"
            );
            let words = with_two_dashes(line.split_whitespace().map(Into::into).collect());
            let cli::Command::Debug(args) = Cli::try_parse_from(words).unwrap().command else {
                panic!("it is another command");
            };
            assert_eq!(args.ex, ["run", "-ex"]);
            assert_eq!(
                args.command,
                ["mpirun", "-x", "A", "./app", "-ex", "--", "-batch"]
            );
        }
    }
}
