//! The `whyhang` program.

mod address_space;

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, FromArgMatches};
use whyhang::commands::cli::{self, Cli, Command};
use whyhang::commands::output::{Output, Stream};
use whyhang::commands::{debug, doctor, manual, report};
use whyhang::session::collect::Collector;
use whyhang::session::run;
use whyhang::{COULD_NOT_WORK, complain};

fn main() -> ExitCode {
    address_space::economise();
    let words = debug::options::with_two_dashes(std::env::args_os().collect());
    let matches = Cli::command().get_matches_from(words);
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let own_matches = matches.subcommand().map_or(&matches, |(_, own)| own);
    let result = match cli.command {
        Command::Attach(options) => attach(&options),
        Command::Run(options) => run::run(&options),
        Command::Debug(options) => whyhang::debug(&options, own_matches),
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
