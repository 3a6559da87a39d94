//! Ranks under the debugger that crash, abort, or were stopped by someone else.

use crate::debug::{SOURCE, at};
use crate::support::*;

const MPI: Mpi = Mpi::Mpich;

#[test]
fn a_fatal_signal_or_an_abort_stops_the_rank_once_and_why_names_it() {
    let sandbox = Sandbox::new();
    sandbox.build(MPI, SOURCE, "");
    let crash = format!("SIGSEGV: rank 1 at {}", at("/* crash"));
    let abort = format!("MPI_Abort with code 6: rank 1 at {}", at("/* aborts"));
    let go_through = |mode, stop: &str| {
        let steps = [
            ("continue", stop),
            ("why", stop),
            ("print rank", "[1] 1\n"),
            ("continue", ""),
            ("print rank", "No rank is left"),
        ];
        let job = MPI.job(2, &format!("./app {mode}"));
        sandbox.debug_expecting(&steps, &format!("-- {job}"))
    };
    let crashed = go_through("crash", &crash);
    assert!(crashed.answers[4].contains("by SIGSEGV"), "{crashed:?}");
    assert_eq!(go_through("abort", &abort).outcome.status, Some(6));

    let steps = [("continue", &*crash), ("kill", "ended by")];
    sandbox.debug_expecting(&steps, &format!("-- {}", MPI.job(2, "./app crash")));
}

#[test]
fn a_rank_that_was_stopped_by_a_signal_is_pointed_out_and_left_so() {
    let sandbox = Sandbox::new();
    sandbox.build(MPI, SOURCE, "");
    let mut job = sandbox.launch(MPI, 2, "./app hold");
    job.rank(1).stop();
    let steps = [
        ("why", "Stopped by a signal: rank 1"),
        ("gdb 0 -nx -batch", "Stopped: rank 0"),
        ("gdb 1 -nx -batch", "Stopped by a signal: rank 1"),
    ];
    sandbox.debug_expecting(&steps, &format!("--attach {}", job.process()));
    job.rank(0).await_states(|all| !all.contains(['t', 'T']));
    job.rank(1)
        .await_states(|all| all.chars().all(|state| state == 'T'));

    let mut debugger = sandbox.start(&format!("whyhang debug --attach {}", job.process()));
    debugger.await_line("Stopped by a signal");
    let other = sandbox.run(&format!("whyhang attach {} 2>&1", job.process()));
    assert!(other.stdout.contains("`detach`"), "{other:?}");
    sandbox.must("touch go");
    debugger.type_in("continue\n");
    assert_eq!(job.finish().status, Some(0));
}
