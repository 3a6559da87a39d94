//! The command line of `whyhang debug`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{ArgGroup, ArgMatches, Args};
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
    #[arg(last = true)]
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

/// gdb's long options have one dash, which clap would read as several short ones.
pub fn with_two_dashes(mut words: Vec<OsString>) -> Vec<OsString> {
    if words.get(1).is_some_and(|word| word == "debug") {
        let own = words.iter_mut().take_while(|word| *word != "--");
        for word in own.filter(|word| *word == "-ex" || *word == "-batch") {
            *word = format!("-{}", word.display()).into();
        }
    }
    words
}
