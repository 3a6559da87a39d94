//! Real cores, from the kernel and from gcore.

use nix::sys::signal::Signal;

use super::{Job, Mpi, Report, Sandbox, eventually};

pub const DYING: &str = "tests/programs/dying.c";
/// gcore writes out each thread's arena, which is 64 MB of nothing.
pub const SMALL: &str = "env MALLOC_ARENA_MAX=1";

/// One rank for each of `modes`.
pub fn launch(sandbox: &Sandbox, mpi: Mpi, modes: &str) -> Job {
    let size = modes.split(' ').count();
    sandbox.launch(mpi, size, &format!("{SMALL} ./app {modes}"))
}

/// Writes `FOLDER/core.PID` for each rank, and leaves the job running.
pub fn gcore(sandbox: &Sandbox, job: &Job, folder: &str) {
    for rank in job.ranks.values() {
        let script = format!(
            "mkdir -p {folder}; gdb -nx -batch --readnever -ex 'gcore {folder}/core.{rank}' -p {rank}"
        );
        // gdb cannot attach while `whyhang run` holds the rank for a sample.
        eventually(|| {
            let outcome = sandbox.run(&script);
            (outcome.status == Some(0))
                .then_some(())
                .ok_or(format!("{script}\n{outcome:?}"))
        });
    }
}

/// Sends each rank its signal, if it has one, and lets the others crash. The kernel's cores are
/// then `FOLDER/rankN/core`.
pub fn kill(sandbox: &Sandbox, job: &Job, signals: &[Option<Signal>], folder: &str) {
    let pattern = std::fs::read_to_string("/proc/sys/kernel/core_pattern").unwrap();
    assert!(
        !pattern.contains(['|', '/', '@']),
        "these tests need cores in the current folder: sysctl kernel.core_pattern=core"
    );
    // It would end the others before they had written theirs.
    for rank in job.ranks.values() {
        super::Process(rank.stat().unwrap().ppid).signal(Signal::SIGSTOP);
    }
    for (rank, signal) in job.ranks.values().zip(signals) {
        signal.inspect(|&signal| rank.signal(signal));
    }
    sandbox.must("touch now");
    for rank in job.ranks.values() {
        eventually(|| match rank.states() {
            states if states == "Z" || states.is_empty() => Ok(()),
            states => Err(states),
        });
    }
    sandbox.must(&format!(
        "rm now; for rank in rank?; do mkdir -p {folder}/$rank; mv $rank/* {folder}/$rank/core; done"
    ));
}

/// The report, and what was said beside it.
#[track_caller]
pub fn report_with(sandbox: &Sandbox, environment: &str, arguments: &str) -> (Report, String) {
    let command = format!("{environment} whyhang report --format json {arguments}");
    let outcome = sandbox.run(&command);
    assert_eq!(outcome.status, Some(0), "{command}\n{outcome:?}");
    assert!(!outcome.stderr.contains("panicked"), "{outcome:?}");
    (Report::parse(&outcome.stdout), outcome.stderr)
}

#[track_caller]
pub fn report(sandbox: &Sandbox, arguments: &str) -> Report {
    report_with(sandbox, "", arguments).0
}
