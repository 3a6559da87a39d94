//! The `whyhang` program.

mod address_space;
mod commands;
mod repl;

use std::process::ExitCode;

use anyhow::Context;
use clap::{CommandFactory, FromArgMatches};

use crate::commands::cli::{Cli, Command};
use crate::commands::console::complain;
use crate::commands::{COULD_NOT_WORK, attach, debug, doctor, manual, report, run};

fn main() -> ExitCode {
    address_space::economise();
    let words = debug::options::with_two_dashes(std::env::args_os().collect());
    let matches = Cli::command().get_matches_from(words);
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let own_matches = matches.subcommand().map_or(&matches, |(_, own)| own);
    let result = match cli.command {
        Command::Attach(options) => attach::attach(&options),
        Command::Run(options) => run::run(&options),
        Command::Debug(options) => debug::debug(&options, own_matches),
        Command::Report(options) => report::report(&options),
        Command::Doctor(options) => doctor::run(&options),
        Command::Manual(options) => manual::write(&options),
        Command::Agent(options) => whyhang_agent::serve(options.route())
            .map(|()| ExitCode::SUCCESS)
            .context("the agent cannot reach its launcher"),
        Command::Guard => {
            whyhang_agent::guard_debugged_ranks();
            Ok(ExitCode::SUCCESS)
        }
        Command::GpuTracer => whyhang_gpu::amd::serve(),
        Command::QueueHost => whyhang_agent::serve_queue_library(),
    };
    result.unwrap_or_else(|error| {
        complain(&error);
        ExitCode::from(COULD_NOT_WORK)
    })
}
