//! `whyhang check`.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use whyhang::session::check::{self, CheckOptions, CheckOutcome};
use whyhang::session::job::TraceOptions;
use whyhang_aggregator::suppressions;
use whyhang_model::{FaultFilter, Suppression};

use super::COULD_NOT_WORK;
use super::console::PlainConsole;
use super::options::{HostArgs, MatchOrderArgs, SamplingArgs, seconds, size, timeout};
use super::output::{Output, ReportOptions, Stream};
use super::run::{self, RunArgs};

const UNSAFE: u8 = 123;
const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Args)]
pub struct CheckArgs {
    /// Run the command up to N more times, each with another match of a wildcard receive
    #[arg(long, value_name = "N", default_value = "0", hide_default_value = true)]
    explore: u32,
    #[command(flatten)]
    filter: FilterArgs,
    /// The most that a job's traces may take up, such as 500M [default: 4G, or what there is room for]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    trace_limit: Option<u64>,
    /// After this long, report, end the job and exit with status 124
    #[arg(long, value_name = "SECONDS", value_parser = timeout)]
    timeout: Option<Duration>,
    /// After this long without progress, report once and go on watching
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds)]
    stall_after: Duration,
    /// End a deadlocked job only once nothing has changed for this long [default: as for run]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    grace: Option<Duration>,
    #[command(flatten)]
    order: MatchOrderArgs,
    #[command(flatten)]
    hosts: HostArgs,
    #[command(flatten)]
    sampling: SamplingArgs,
    #[command(flatten)]
    report: ReportOptions,
    /// The job's own command line, such as: mpirun -n 4 ./app
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(Args)]
pub struct FilterArgs {
    /// Do not count the faults of a check that this file names; may be given several times
    #[arg(long, value_name = "FILE")]
    pub suppressions: Vec<PathBuf>,
    /// Also count the faults of a check that lie wholly inside a library
    #[arg(long)]
    include_libraries: bool,
}

impl FilterArgs {
    pub fn add_to(&self, filter: &mut FaultFilter) -> Result<()> {
        filter.includes_libraries |= self.include_libraries;
        for path in &self.suppressions {
            let context = || format!("cannot read the suppressions in {}", path.display());
            filter
                .suppressions
                .extend(read(path).with_context(context)?);
        }
        Ok(())
    }
}

fn read(path: &Path) -> Result<Vec<Suppression>> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|it| it.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    read.map_err(|error| anyhow!("{error}; check the path after --suppressions"))?;
    ensure!(
        bytes.len() as u64 <= MAX_FILE_BYTES,
        "it has more than 1 MiB; is it the right file?"
    );
    suppressions::parse(&encoding_rs::UTF_8.decode(&bytes).0).map_err(|error| anyhow!(error))
}

pub fn check(args: CheckArgs) -> Result<ExitCode> {
    args.report.check_spares(&args.filter.suppressions)?;
    let output = Output::new(&args.report, args.sampling.save.as_deref(), Stream::Error)?;
    let mut filter = FaultFilter::default();
    args.filter.add_to(&mut filter)?;
    let as_run = RunArgs {
        timeout: args.timeout,
        stall_after: args.stall_after,
        grace: args.grace,
        order: args.order,
        hosts: args.hosts,
        sampling: args.sampling,
        report: args.report,
        ..RunArgs::with_defaults(&args.command)
    };
    let mut options = CheckOptions {
        run: as_run.options(),
        hosts: as_run.hosts.options(),
        further_runs: args.explore,
    };
    let limit = args.trace_limit;
    options.run.job.trace = Some(TraceOptions { limit, filter });
    Ok(
        match check::check(&options, Arc::new(PlainConsole), &output)? {
            CheckOutcome::AsRun(outcome) => run::exit_code(outcome),
            CheckOutcome::Unsafe => ExitCode::from(UNSAFE),
            CheckOutcome::Incomplete => ExitCode::from(COULD_NOT_WORK),
        },
    )
}
