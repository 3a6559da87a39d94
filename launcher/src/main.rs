//! The `whyhang` program.

mod address_space;
mod commands;
mod dap;
mod repl;

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches};
use whyhang_agent::uplink::Route;

use crate::commands::cli::{Cli, Command};
use crate::commands::console::complain;
use crate::commands::{
    COULD_NOT_WORK, attach, check, console, debug, diagnostics, doctor, manual, report, run,
    suggestions,
};

fn main() -> ExitCode {
    address_space::economise();
    diagnostics::report_panics();
    // Rust's own status for a panic, 101, could be taken for the job's.
    let result = std::panic::catch_unwind(run_command);
    let result = result.unwrap_or(Ok(ExitCode::from(COULD_NOT_WORK)));
    result.unwrap_or_else(|error| {
        complain(&error);
        ExitCode::from(COULD_NOT_WORK)
    })
}

fn run_command() -> Result<ExitCode> {
    let words = debug::options::with_two_dashes(std::env::args_os().collect());
    // Each sample starts these two, so they do without the cost of setting up the parser.
    match words.get(1..).unwrap_or_default() {
        [word] if word == "agent" => return serve_launcher(Route::Local),
        [word] if word == "queue-host" => whyhang_agent::serve_queue_library(),
        _ => {}
    }
    let matches = match Cli::command().try_get_matches_from(&words) {
        Ok(matches) => matches,
        Err(error) => {
            let is_unknown = error.kind() == ErrorKind::InvalidSubcommand
                && words.get(1).is_some_and(|word| word != "help");
            let advice = is_unknown.then(|| suggestions::instead_of(&words[1..]));
            console::say(&advice.flatten().unwrap_or_else(|| error.exit()));
            return Ok(ExitCode::from(error.exit_code() as u8));
        }
    };
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let own_matches = matches.subcommand().map_or(&matches, |(_, own)| own);
    // An agent logs when its launcher asks, and its children do not.
    if !matches!(
        cli.command,
        Command::Agent(_)
            | Command::Guard
            | Command::Relay
            | Command::KeepOutput { .. }
            | Command::GpuTracer
            | Command::QueueHost
            | Command::Calibrate
            | Command::CalibrationRank
    ) {
        diagnostics::start_log()?;
        diagnostics::report_activities();
    }
    match cli.command {
        Command::Attach(options) => attach::attach(&options),
        Command::Run(options) => run::run(&options),
        Command::Check(options) => check::check(options),
        Command::Debug(options) => debug::debug(&options, own_matches),
        Command::Dap => dap::serve(),
        Command::Report(options) => report::report(&options),
        Command::Doctor(options) => doctor::run(&options),
        Command::Manual(options) => manual::write(&options),
        Command::Agent(options) => serve_launcher(options.route()),
        Command::Guard => {
            whyhang_agent::guard_debugged_ranks();
            Ok(ExitCode::SUCCESS)
        }
        Command::Relay => whyhang_cluster::connections::serve_relay()
            .map(|()| ExitCode::SUCCESS)
            .context("the relay has lost its launcher"),
        Command::KeepOutput { file } => dap::streams::keep_output(&file)
            .map(|()| ExitCode::SUCCESS)
            .context("cannot take the job's output"),
        Command::GpuTracer => whyhang_gpu::amd::serve(),
        Command::QueueHost => whyhang_agent::serve_queue_library(),
        Command::Calibrate => whyhang_agent::calibrate(),
        Command::CalibrationRank => whyhang_agent::serve_calibration_rank(),
    }
}

fn serve_launcher(route: Route) -> Result<ExitCode> {
    whyhang_agent::serve(route).context("the agent cannot reach its launcher")?;
    Ok(ExitCode::SUCCESS)
}
