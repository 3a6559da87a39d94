//! Between the proof of a deadlock and the end of the job, the job may refute it.

use nix::sys::signal::Signal;

use crate::proof::OUTSIDE_HELP;
use crate::support::*;

/// Returns once the deadlock is reported.
fn start(sandbox: &Sandbox, options: &str, mode: &str) -> Job {
    sandbox.build(Mpi::Mpich, OUTSIDE_HELP, "-rdynamic");
    let mut job = sandbox.start(&format!(
        "whyhang run {options} --format json --output report -- {} 2>&1",
        Mpi::Mpich.job(2, &format!("./app {mode}"))
    ));
    // The launcher may pass the ranks' lines on later than those that the tests wait for.
    let report = sandbox.await_report("report", |report| report.verdict == "deadlock");
    job.ranks = (report.pids.iter())
        .map(|(&rank, &pid)| (rank, Process(pid)))
        .collect();
    job
}

#[test]
fn a_job_that_moves_after_the_proof_has_its_verdict_withdrawn_and_runs_on() {
    let sandbox = Sandbox::new();
    let mut job = start(&sandbox, "--grace 200", "hangup");
    job.await_line("the job is ended in 200 s, unless it moves");
    job.rank(0).signal(Signal::SIGHUP);
    job.await_line("withdrawn: the job has moved");
    sandbox.await_report("report", |report| report.verdict != "deadlock");
    sandbox.must("! ls whyhang-*.snapshot && touch end");
    assert_eq!(job.finish().status, Some(0));
    sandbox.await_report("report", |report| report.verdict == "finished");
}

#[test]
fn so_has_one_that_ends_at_once_with_a_status_of_its_own() {
    let sandbox = Sandbox::new();
    sandbox.must("touch end");
    let mut job = start(&sandbox, "--grace 200", "hangup 3");
    job.rank(0).signal(Signal::SIGHUP);
    job.await_line("withdrawn");
    assert_eq!(job.finish().status, Some(3));
    assert_eq!(sandbox.await_report("report", |_| true).verdict, "finished");
}

#[test]
fn a_job_is_ended_only_if_the_proof_holds_once_more() {
    let sandbox = Sandbox::new();
    let mut job = start(&sandbox, "--grace 3", "nothing");
    job.rank(0).stop();
    job.await_line("withdrawn: the proof no longer holds");
    job.rank(0).signal(Signal::SIGCONT);
    job.await_line("ending the job");
    assert_eq!(job.finish().status, Some(124));
}

#[test]
fn a_watchdog_thread_gets_time_to_end_the_job_itself() {
    let sandbox = Sandbox::new();
    let mut job = start(&sandbox, "", "watchdog");
    job.await_line("the job is ended in 15 s");
    sandbox.must("touch go");
    assert_ne!(job.finish().status, Some(124));
}
