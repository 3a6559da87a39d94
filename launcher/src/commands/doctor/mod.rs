//! `whyhang doctor`: what works on this machine, found by trying it.

mod gpus;
mod job;
mod libraries;
mod mpi;
mod outcome;
mod probe;
mod slurm;
mod tracing;
mod trials;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::thread;

use anstream::AutoStream;
use anyhow::{Context, Result};
use whyhang_cluster::process::find_program;

use self::outcome::{Line, Outcome};
use self::tracing::Tracing;
use self::trials::Trials;

const SCHEDULER_CHECKS: [fn(&Trials) -> Line; 1] = [slurm::check];

#[derive(clap::Args)]
#[command(after_long_help = "\
It tries ptrace, starts a job of two ranks on this host that deadlocks for a second or two, and
loads the GPU libraries. It starts nothing through Slurm. If the MPI's queues need a calibration, it
does that now and keeps the result in ~/.cache/whyhang. It leaves no other file behind.

The exit status is 125 if whyhang cannot look at any job here, and else 0.")]
pub struct Doctor {
    /// Try this MPI's mpirun or mpiexec [default: the first on the PATH]
    #[arg(long, value_name = "PROGRAM")]
    mpirun: Option<PathBuf>,
    /// Load this MPI library [default: the one installed with mpirun]
    #[arg(long, value_name = "FILE")]
    mpi_library: Option<PathBuf>,
}

pub fn run(options: &Doctor) -> Result<ExitCode> {
    if let Some(code) = probe::serve() {
        return Ok(code);
    }
    let launcher = mpi::find_launcher(options.mpirun.as_deref())?;
    let library = options.mpi_library.as_deref().map(|path| {
        (path.canonicalize())
            .with_context(|| format!("cannot find {}; check the path", path.display()))
    });
    let library = library.transpose()?;
    let trials = &Trials::new()?;
    let show = |lines: &[Line]| {
        let text = String::from_iter(lines.iter().map(Line::to_string));
        // What is cut short by a signal says nothing about this machine.
        if trials.interruption().is_none() {
            let _ = AutoStream::auto(std::io::stdout()).write_all(text.as_bytes());
        }
        lines.iter().filter(|line| line.is_problem()).count()
    };
    let (tracing, problems, is_job_untried) = thread::scope(|scope| {
        // A controller that does not answer takes longest, and costs no processor meanwhile.
        let check_schedulers = || SCHEDULER_CHECKS.map(|check| check(trials));
        let schedulers = thread::Builder::new().spawn_scoped(scope, check_schedulers);
        let schedulers = schedulers.context("cannot start a thread; check `ulimit -u`")?;
        let (tracing, line) = tracing::check(trials);
        let (mpi, found) = mpi::check(trials, launcher, library);
        let mut problems = show(&[line, found]);
        let of_job = job::check(trials, mpi.as_ref(), tracing);
        problems += show(&of_job);
        problems += show(&[gdb(trials), gpus::amd(trials), gpus::nvidia(trials)]);
        problems += schedulers.join().map_or(0, |lines| show(&lines));
        anyhow::Ok((tracing, problems, of_job[0].is_untried()))
    })?;
    if let Some(signal) = trials.interruption() {
        return Ok(ExitCode::from(128 + signal as u8));
    }
    let _ = writeln!(
        std::io::stdout(),
        "\n{}",
        conclusion(tracing, problems, is_job_untried)
    );
    Ok(match tracing {
        Tracing::Nothing => ExitCode::from(super::COULD_NOT_WORK),
        _ => ExitCode::SUCCESS,
    })
}

fn conclusion(tracing: Tracing, problems: usize, is_job_untried: bool) -> String {
    const UNTRIED: &str = "No job could be tried, so verdicts, recording and queues are untried.";
    match (tracing, problems) {
        (Tracing::Nothing, _) => {
            "whyhang cannot look at jobs here. `whyhang report` still reads snapshots and cores."
                .to_owned()
        }
        (_, 0) if is_job_untried => format!("{UNTRIED}\nThe rest shows no problem."),
        _ if is_job_untried => format!("{UNTRIED}\n{}", conclusion(tracing, problems, false)),
        (_, 0) => "No problem was found.".to_owned(),
        (_, 1) => "whyhang can look at jobs here, but 1 problem limits it.".to_owned(),
        (_, many) => format!("whyhang can look at jobs here, but {many} problems limit it."),
    }
}

fn gdb(trials: &Trials) -> Line {
    let arguments = ["-nx", "-batch", "-ex", "show version"];
    let outcome = match find_program("gdb").map(|gdb| trials.ask(&gdb, &arguments)) {
        None => Outcome::absent("none is on the PATH; only the prompt's `gdb RANK` needs it"),
        Some(Ok(text)) => Outcome::works(text.lines().next().unwrap_or_default()),
        Some(Err(why)) => Outcome::problem(
            format!("it does not start, so neither will the prompt's `gdb RANK`: {why}"),
            "Put another gdb first on the PATH, or unset the variables that mislead this one.",
        ),
    };
    outcome.of("gdb")
}
