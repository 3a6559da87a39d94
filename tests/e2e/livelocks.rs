//! Loops that never end, and healthy ones that look like them.

use nix::sys::signal::Signal;

use crate::support::python::DEBIAN;
use crate::support::*;

const C: &str = "tests/programs/livelocks.c";
const FORTRAN: &str = "tests/programs/livelock.f90";
const PYTHON: &str = "tests/programs/livelock.py";

/// `run` must report by itself, and leave the job running.
#[track_caller]
fn assert_reported(sandbox: &Sandbox, job: &str, (source, mark): (&str, &str)) -> Finding {
    let options = "--stall-after 1 --format json --output report.json";
    let mut run = sandbox.start(&format!("whyhang run {options} -- {job}"));
    let mut report = sandbox.await_report("report.json", |it| {
        it.findings.iter().any(|it| it.kind == "livelock")
    });
    assert_eq!(report.blame(), ("livelock", "1"), "{report:#?}");
    let (file, finding) = (sandbox.fetch(source), report.findings.remove(0));
    assert!(
        finding.points_to(&file, line_of(source, mark)),
        "{finding:#?}"
    );
    assert!(Process(report.pids[&1]).stat().is_some());
    run.process().signal(Signal::SIGTERM);
    assert_eq!(
        run.finish()
            .stderr
            .matches("keep repeating one loop")
            .count(),
        1
    );
    finding
}

/// The calls must bring a look at the loop, and that must clear it.
#[track_caller]
fn assert_silent(sandbox: &Sandbox, job: &str) {
    let command = format!("env WHYHANG_LOG=debug whyhang run --stall-after 1 -- {job}");
    let mut run = sandbox.start(&format!("{command} 2>log"));
    let log = || std::fs::read_to_string(sandbox.path("log")).unwrap_or_default();
    eventually(|| {
        let has_looked = log().contains("looked for a livelock");
        has_looked.then_some(()).ok_or_else(log)
    });
    run.process().signal(Signal::SIGTERM);
    run.finish();
    assert!(!log().contains("one loop"), "{}", log());
    std::fs::remove_file(sandbox.path("log")).unwrap();
}

#[test]
fn loops_of_reductions_and_of_messages_are_found_by_the_calls_that_have_stopped() {
    for (mpi, mode, mark) in [
        (Mpi::OpenMpi4, "poisoned", "the solver's exit"),
        (Mpi::Mpich, "ring", "the ring's exit"),
        (Mpi::OpenMpi4, "drain", "the drain's exit"),
    ] {
        let sandbox = Sandbox::new();
        sandbox.build(mpi, C, "");
        assert_reported(&sandbox, &mpi.job(2, &format!("./app {mode}")), (C, mark));
    }
}

#[test]
fn a_loop_without_other_calls_is_found_by_its_results() {
    let sandbox = Sandbox::new();
    sandbox.build(Mpi::OpenMpi4, FORTRAN, "");
    let job = Mpi::OpenMpi4.job(3, "./app");
    let finding = assert_reported(&sandbox, &job, (FORTRAN, "the exit"));
    assert_eq!(finding.value("coarse", 0), Some("0"));
}

#[test]
fn a_loop_that_is_stuck_from_its_first_round_is_found() {
    let sandbox = Sandbox::new();
    sandbox.build(Mpi::OpenMpi4, C, "");
    let job = Mpi::OpenMpi4.job(3, "./app first_run");
    assert_reported(&sandbox, &job, (C, "the first run's exit"));
}

#[test]
fn a_step_in_python_that_is_retried_for_ever_is_told_from_one_retried_once() {
    let sandbox = Sandbox::new();
    let job = Mpi::OpenMpi4.job(2, &format!("{DEBIAN} {}", sandbox.fetch(PYTHON)));
    assert_reported(&sandbox, &job, (PYTHON, "the exit"));
    assert_silent(&sandbox, &format!("{job} healthy"));
}

#[test]
fn healthy_loops_whose_calls_look_the_same_are_not_reported() {
    let sandbox = Sandbox::new();
    sandbox.build(Mpi::OpenMpi4, C, "");
    for mode in [
        "warm_up",
        "early_output",
        "ramp",
        "timed_stages",
        "until_told",
    ] {
        assert_silent(&sandbox, &Mpi::OpenMpi4.job(2, &format!("./app {mode}")));
    }
}

#[test]
fn a_main_loop_whose_time_stands_still_is_found() {
    let sandbox = Sandbox::new();
    sandbox.build(Mpi::OpenMpi4, C, "");
    let job = Mpi::OpenMpi4.job(3, "./app frozen_time");
    let finding = assert_reported(&sandbox, &job, (C, "the time's limit"));
    assert!(
        finding.summary.contains("no longer changes"),
        "{finding:#?}"
    );
}
