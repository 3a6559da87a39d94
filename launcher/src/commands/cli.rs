//! The command line.

use std::net::SocketAddr;

use clap::{Args, Parser, Subcommand};
use whyhang_agent::uplink::Route;

use super::attach::AttachArgs;
use super::check::CheckArgs;
use super::debug::options::DebugArgs;
use super::doctor::Doctor;
use super::report::ReportArgs;
use super::run::RunArgs;

const EXAMPLES: &str = "\
Examples:
  whyhang attach                    Say why your running job hangs
  whyhang attach --job 4711         The same for a batch job, from a login node
  whyhang run mpirun -n 4 ./app     Start a job, and report if it hangs or crashes
  whyhang check mpirun -n 4 ./app   Find the faults that could hang another run
  whyhang debug mpirun -n 4 ./app   Debug all ranks at one prompt
  whyhang doctor                    Check what works on this machine";

/// Says which ranks of a hung MPI job are at fault, and at which line.
#[derive(Parser)]
#[command(name = "whyhang", version, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Report on a job that is running, and leave it as it was
    Attach(AttachArgs),
    /// Start a job, and report when it deadlocks, stalls or crashes
    Run(RunArgs),
    /// Start a job, and find the faults in its MPI calls that could hang another run
    Check(CheckArgs),
    /// Stop, step and inspect all ranks of a job at one prompt
    Debug(DebugArgs),
    /// Debug all ranks in an editor, by the Debug Adapter Protocol on standard input and output
    Dap,
    /// Report from a saved snapshot, or from core files
    Report(ReportArgs),
    /// Check what works on this machine
    Doctor(Doctor),
    /// Write the man pages and the shell completions
    #[command(hide = true)]
    Manual(super::manual::Manual),
    /// Serve a launcher
    #[command(hide = true)]
    Agent(AgentArgs),
    /// Run MPI queue libraries for an agent
    #[command(hide = true)]
    QueueHost,
    /// Learn the layout of an MPI library for an agent
    #[command(hide = true)]
    Calibrate,
    /// Be one rank of the job from which that is learned
    #[command(hide = true)]
    CalibrationRank,
    /// Run AMD's debugger library for an agent
    #[command(hide = true)]
    GpuTracer,
    /// Clean up after a debugging agent that dies
    #[command(hide = true)]
    Guard,
    /// Take the output of a job whose editor has left
    #[command(hide = true)]
    KeepOutput { file: std::path::PathBuf },
    /// Hold the links for which a launcher has no descriptors left
    #[command(hide = true)]
    Relay,
}

#[derive(Args)]
pub struct AgentArgs {
    #[arg(long)]
    piped: bool,
    #[arg(long, value_delimiter = ',')]
    call: Vec<SocketAddr>,
}

impl AgentArgs {
    pub fn route(self) -> Route {
        match self.piped {
            true => Route::Piped,
            false if self.call.is_empty() => Route::Local,
            false => Route::CallBack(self.call),
        }
    }
}
