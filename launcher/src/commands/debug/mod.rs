//! `whyhang debug`.

pub mod options;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::ArgMatches;
use whyhang::session::collect::Collector;
use whyhang::session::collect::JobSelector;
use whyhang::session::debugger::DebugSession;
use whyhang::session::debugger::SessionEnd;
use whyhang::session::job::signals;
use whyhang::session::job::signals::Signals;
use whyhang::session::run::take_over;
use whyhang_protocol::JobChoice;

use self::options::DebugArgs;
use super::console::PlainConsole;
use super::output::{Output, Stream};
use super::run::{self, RunArgs};
use super::{COULD_NOT_WORK, console};
use crate::repl::{self, Flow, StartupStep};

/// After that, the agents let their ranks go of themselves, as for a killed whyhang.
const ENDING_TIMEOUT: Duration = Duration::from_secs(4);

pub fn debug(args: &DebugArgs, matches: &ArgMatches) -> Result<ExitCode> {
    let steps = args.steps(matches);
    // A wrong path should not cost a job's start.
    for step in &steps {
        if let StartupStep::Script(path) = step
            && !path.exists()
        {
            bail!(
                "there is no file {}; check the path after -x",
                path.display()
            );
        }
    }
    if let [word] = &args.command[..]
        && let Some(number) = word.to_str().filter(|it| it.parse::<u32>().is_ok())
    {
        bail!(
            "{number} is no command. To join a running job, use `whyhang debug --attach {number}` \
             with a process id, or `whyhang debug --job {number}` with a batch job's"
        );
    }
    let mut as_run = RunArgs::with_defaults(&args.command);
    as_run
        .sampling
        .queue_library
        .clone_from(&args.queue_library);
    as_run.order = args.order.clone();
    let options = as_run.options();
    ensure!(
        options.job.match_order.is_empty() || !args.command.is_empty(),
        "--match-order cannot change a job that runs already; give the job's command after --"
    );
    let mut signals = Signals::intercept()?;
    let enforced = signals.enforce_endings(ENDING_TIMEOUT)?;
    let (hosts, console) = (args.hosts.options(), Arc::new(PlainConsole));
    let collector = match args.command.is_empty() {
        true => Collector::for_attach(hosts, console),
        false => Collector::for_run(hosts, console),
    };
    let mut session = DebugSession::new(
        collector,
        signals,
        options.plan.clone(),
        Box::new(repl::show),
    );
    let started = match args.command.is_empty() {
        true => session.attach(&job_to_join(args)),
        false => session.launch(&options.job, args.batch),
    };
    let result = started.and_then(|()| repl::run(&mut session, &steps, args.batch));
    if let (Err(error), None) = (&result, session.last_signal) {
        console::complain(error);
    }
    session.release(matches!(result, Ok(Flow::Quit)));
    drop(enforced);
    let status = match session.finish() {
        SessionEnd::Nothing => ExitCode::SUCCESS,
        SessionEnd::Signalled(signal) => {
            signals::die_by(signal);
            ExitCode::from(COULD_NOT_WORK)
        }
        SessionEnd::JobEnded(ending) => ending.imitate(),
        SessionEnd::JobRuns(job) => {
            let output = Output::new(&as_run.report, None, Stream::Error)?;
            run::exit_code(take_over(&options, *job, &output)?)
        }
    };
    Ok(result.map_or(ExitCode::from(COULD_NOT_WORK), |_| status))
}

fn job_to_join(args: &DebugArgs) -> JobSelector {
    let local = JobSelector::Local(args.attach.map_or(JobChoice::Only, JobChoice::Of));
    args.scheduled.job().map_or(local, JobSelector::Scheduled)
}
