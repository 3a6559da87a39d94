//! A blocking call moves all of its data, however often its rank is looked at or stopped.

use crate::support::*;
use crate::{odd_line, odd_rank, settled};

const SOURCE: &str = "tests/programs/transfers.c";
const MPI: Mpi = Mpi::Mpich;
const LOOKS_PER_ATTACH: u32 = 50;

#[track_caller]
pub fn assert_whole(outcome: &Outcome) {
    let calls = (outcome.stdout.lines()).find_map(|it| it.strip_prefix("0 short calls among "));
    assert!(calls.is_some_and(|count| count != "0"), "{outcome:?}");
    assert_eq!(outcome.status, Some(0), "{outcome:?}");
}

fn look_at_transfers(attaches: u32) {
    let sandbox = Sandbox::new();
    sandbox.build(MPI, SOURCE, "");
    for _ in 0..attaches {
        let mut job = sandbox.launch(MPI, 1, "./app");
        let options = format!("--samples {LOOKS_PER_ATTACH} --interval 0.003");
        let report = sandbox.attach(format!("{options} {}", job.process()));
        assert!(report.is_in(0, "main"));
        sandbox.must("touch stop");
        assert_whole(&job.finish());
        sandbox.must("rm stop");
    }
}

#[test]
fn looks_cut_no_transfer_short() {
    look_at_transfers(2);
}

#[test]
#[ignore = "soak"]
fn a_thousand_looks_cut_no_transfer_short() {
    look_at_transfers(1000 / LOOKS_PER_ATTACH);
}

#[test]
fn a_breakpoint_that_keeps_stopping_all_threads_cuts_no_transfer_short() {
    let sandbox = Sandbox::new();
    sandbox.build(MPI, SOURCE, "");
    let steps = [
        ("break compute if round < 0", "Breakpoint 1"),
        ("break finished", "Breakpoint 2"),
        ("continue", "Breakpoint 2"),
    ];
    let job = format!("-- {}", MPI.job(1, "./app 20"));
    assert_whole(&sandbox.debug_expecting(&steps, &job).outcome);
}

#[test]
fn a_write_that_the_debugger_has_stopped_goes_on_and_keeps_its_stack() {
    let sandbox = Sandbox::new();
    let job = odd_rank(&sandbox, Mpi::OpenMpi4, "", "in_long_write");
    // The rank aborts if its call returns.
    for _ in 0..2 {
        let report = settled(&sandbox, &job, "write");
        assert_eq!(report.functions(1), ["main", "in_long_write", "write"]);
        assert_eq!(report.site(1), odd_line("@write"));
        let steps = [
            ("focus 1", ""),
            ("bt", "in_long_write"),
            ("frame", "in_long_write"),
        ];
        sandbox.debug_expecting(&steps, &format!("--attach {}", job.process()));
    }
}
