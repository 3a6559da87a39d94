//! Calls that have their counterparts and do not return.

use crate::job::Source::*;
use crate::job::*;

fn message_under_way() -> [Process; 2] {
    [
        inside("Recv").receives(WORLD, 1),
        inside("Send").sends(0, 1 << 20),
    ]
}

#[track_caller]
fn assert_uncompared(source: Source, job: &[Process], culprits: &str, what: &str) {
    let words = expect(source, job, &[("uncompared-calls", culprits)]);
    assert!(
        words.contains(&format!("but {what} were not compared")),
        "{words}"
    );
    assert!(!words.contains("not the program"), "{words}");
}

#[test]
fn the_library_is_suspect_when_all_was_compared() {
    expect(Records, &message_under_way(), &[("library-fault", "0-1")]);
    let barrier = collecting(WORLD, &["Barrier"; 15], "Barrier");
    expect(Records, &vec![barrier; 3], &[("library-fault", "0-2")]);
}

#[test]
fn what_was_not_compared_of_a_collective_is_named() {
    let all = |earlier: &[&str], name| vec![collecting(WORLD, earlier, name); 2];
    let sized = collecting(WORLD, &[], "Allreduce").with(|it| it.record.operations[0].bytes = 8);
    let forgotten = "collective calls that are too old to be remembered";
    let earlier = "the arguments of earlier collective calls";
    for (job, what) in [
        (all(&[], "Ialltoallv"), "counts and datatypes"),
        (vec![sized; 2], "datatypes and reduction operations"),
        (
            all(&[], "Neighbor_alltoall"),
            "counts, datatypes and lists of neighbours",
        ),
        (all(&[], "Cart_create"), "arguments"),
        (all(&["Gatherv"], "Barrier"), earlier),
        (all(&["Barrier"; 16], "Barrier"), forgotten),
    ] {
        assert_uncompared(Records, &job, "0-1", what);
    }
    let left_behind = [
        collecting(WORLD, &["Alltoallv"], "Barrier"),
        collecting(WORLD, &[], "Alltoallv"),
    ];
    assert_uncompared(Records, &left_behind, "1", "counts and datatypes");
}

#[test]
fn what_was_not_compared_of_a_message_is_named() {
    let what = "datatypes, the calls of other threads and all earlier calls";
    assert_uncompared(Queues, &message_under_way(), "0-1", what);

    let mut threaded = message_under_way();
    threaded[1].has_helper = true;
    assert_uncompared(Records, &threaded, "0-1", "the calls of other threads");

    let receiver = inside("Recv").receives(WORLD, None).for_later();
    let stolen = [
        receiver.receives(WORLD, 1),
        inside("Finalize").sent(WORLD, 0),
    ];
    let what = "the messages that wildcard receives have taken";
    assert_uncompared(Records, &stolen, "0", what);
}

#[test]
fn an_earlier_mismatch_is_the_fault() {
    let common = collecting(WORLD, &["Barrier", "Igather", "Iallgather"], "Barrier");
    // The odd rank is in the same call as the rest, behind them, or in another by now.
    for odd in [
        collecting(WORLD, &["Barrier", "Iallgather", "Igather"], "Barrier"),
        collecting(WORLD, &["Barrier"], "Iallgather"),
        collecting(WORLD, &["Barrier", "Iallgather", "Igather"], "Scan"),
    ] {
        let job = [common.clone(), odd, common.clone()];
        let words = expect(Records, &job, &[("collective-mismatch", "1")]);
        let expected =
            "rank 1 called MPI_Iallgather while ranks 0,2 called MPI_Igather (collective call 2 ";
        assert!(words.contains(expected), "{words}");
    }
}

#[test]
fn a_gil_that_is_kept_is_the_fault() {
    let mut job = vec![collecting(WORLD, &[], "Comm_dup"); 2];
    (job[1].has_helper, job[1].keeps_gil) = (true, true);
    for source in [Records, Stacks] {
        let words = expect(source, &job, &[("held-gil", "1")]);
        assert!(
            words.contains("in MPI_Comm_dup at") && words.contains("keeps the GIL"),
            "{words}"
        );
    }
    // It is no fault to keep it while waiting for a rank that is elsewhere.
    let job = [job[1].clone(), inside("Finalize"), job[1].clone()];
    expect(Stacks, &job, &[("small-group", "1")]);
}

#[test]
fn a_sender_that_does_not_run_mpi_is_suspect_before_the_library() {
    for (sender, kind) in [(outside(), "outside-mpi"), (outside().stopped(), "stopped")] {
        let job = [
            inside("Recv").receives(WORLD, 1),
            sender.sent(WORLD, 0),
            inside("Recv").receives(WORLD, 0),
        ];
        expect(Records, &job, &[(kind, "1")]);
    }
}
