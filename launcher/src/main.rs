//! The `whyhang` program.

mod address_space;
mod cli;
mod collect;
mod debug;
mod doctor;
mod family;
mod fleet;
mod manual;
mod output;
mod report;
mod run;
mod site;

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, FromArgMatches};
use whyhang_model::printable;

use crate::cli::{Cli, Command};
use crate::collect::Collector;
use crate::output::{Output, Stream};

/// As `timeout` and `env` use it, so that it cannot be mistaken for a job's own status.
const COULD_NOT_WORK: u8 = 125;

fn main() -> ExitCode {
    address_space::economise();
    let words = debug::options::with_two_dashes(std::env::args_os().collect());
    let matches = Cli::command().get_matches_from(words);
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let own_matches = matches.subcommand().map_or(&matches, |(_, own)| own);
    let result = match cli.command {
        Command::Attach(options) => attach(&options),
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

fn attach(options: &cli::Attach) -> Result<ExitCode> {
    let output = Output::new(&options.report, options.look.save.as_deref(), Stream::Out)?;
    // The report need not wait for the agents' exit.
    let mut collector = Collector::for_attach(options)?;
    output.deliver(&collector.attach(options)?)?;
    Ok(ExitCode::SUCCESS)
}

fn complain(error: &anyhow::Error) {
    say(&format!("{error:#}"));
}

/// Unlike `eprintln!`, this does not panic when the terminal is gone.
fn say(message: &str) {
    let lines: Vec<_> = message.lines().map(printable).collect();
    let _ = writeln!(std::io::stderr(), "whyhang: {}", lines.join("\n"));
}
