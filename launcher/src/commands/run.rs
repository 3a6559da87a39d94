//! `whyhang run`.

use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, FromArgMatches};
use whyhang::session::collect::Collector;
use whyhang::session::job::{JobOptions, signals};
use whyhang::session::run;
use whyhang::session::run::RunOptions;
use whyhang::session::run::RunOutcome;

use super::COULD_NOT_WORK;
use super::attach::Transport;
use super::console::PlainConsole;
use super::options::{HostArgs, MatchOrderArgs, SamplingArgs, seconds, timeout};
use super::output::{Output, ReportOptions, Stream};

/// As `timeout` uses it.
const ENDED_BY_US: u8 = 124;

#[derive(Args)]
pub struct RunArgs {
    /// After this long, report, end the job and exit with status 124
    #[arg(long, value_name = "SECONDS", value_parser = timeout)]
    pub timeout: Option<Duration>,
    /// After this long without progress, report once and go on watching
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds)]
    pub stall_after: Duration,
    /// End a deadlocked job only once nothing has changed for this long after the report
    /// [default: a twentieth of the job's age, up to 300; at least 15 with further threads]
    #[arg(long, value_name = "SECONDS", value_parser = seconds, conflicts_with_all = ["keep", "no_recorder"])]
    pub grace: Option<Duration>,
    /// On a deadlock, report and leave the job for a debugger
    #[arg(long)]
    pub keep: bool,
    /// Make standard sends synchronous and collectives synchronising, to expose latent deadlocks
    #[arg(long)]
    pub strict: bool,
    /// Preload nothing into the ranks; then only stalls, --timeout and signals bring a report
    #[arg(long, conflicts_with_all = ["strict", "keep", "match_order"])]
    pub no_recorder: bool,
    #[command(flatten)]
    pub order: MatchOrderArgs,
    /// How the results of other hosts are gathered
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    pub transport: Transport,
    #[command(flatten)]
    pub hosts: HostArgs,
    #[command(flatten)]
    pub sampling: SamplingArgs,
    #[command(flatten)]
    pub report: ReportOptions,
    /// The job's own command line, such as: mpirun -n 4 ./app
    #[arg(required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

impl RunArgs {
    pub fn with_defaults(command: &[OsString]) -> Self {
        let matches =
            Self::augment_args(clap::Command::new("run")).get_matches_from(["run", "job"]);
        Self {
            command: command.to_vec(),
            ..Self::from_arg_matches(&matches).expect("they are its own matches")
        }
    }

    pub fn options(&self) -> RunOptions {
        RunOptions {
            job: JobOptions {
                command: self.command.clone(),
                uses_recorder: !self.no_recorder,
                strict: self.strict,
                gpu: self.sampling.gpu,
                match_order: self.order.matches(),
                trace: None,
            },
            timeout: self.timeout,
            stall_after: self.stall_after,
            grace: self.grace,
            keep: self.keep,
            plan: self.sampling.plan(&self.report),
            is_trial: false,
        }
    }
}

pub fn run(args: &RunArgs) -> Result<ExitCode> {
    let output = Output::new(&args.report, args.sampling.save.as_deref(), Stream::Error)?;
    let mut collector = Collector::for_run(args.hosts.options(), Arc::new(PlainConsole));
    if args.transport == Transport::Mpi {
        collector.merge_over_mpi()?;
    }
    run::run(&args.options(), collector, &output).map(exit_code)
}

pub fn exit_code(outcome: RunOutcome) -> ExitCode {
    match outcome {
        RunOutcome::Ended(ending) => ending.imitate(),
        RunOutcome::Killed => ExitCode::from(ENDED_BY_US),
        RunOutcome::Signalled(signal) => {
            signals::die_by(signal);
            ExitCode::from(COULD_NOT_WORK)
        }
    }
}
