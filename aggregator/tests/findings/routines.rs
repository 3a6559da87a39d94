//! Collectives that are built from sends and receives.

use crate::job::Source::*;
use crate::job::*;

/// A reduction along a tree and then a broadcast, without rank 1.
fn without_rank_1(odd: Process, within: impl Fn(Process) -> Process) -> [Process; 4] {
    let broadcast = || collecting(COPY, &[], "Bcast");
    [
        within(inside("Recv").receives(COPY, 1)),
        odd,
        within(broadcast().sent(COPY, 0)),
        within(broadcast()),
    ]
}

fn barrier() -> Process {
    collecting(WORLD, &[], "Barrier")
}

#[test]
fn ranks_in_a_pickling_collective_are_in_that_collective() {
    let job = |odd| without_rank_1(odd, |process| process.pickling("allreduce"));
    for (odd, kind) in [
        (barrier(), "collective-mismatch"),
        (
            collecting(WORLD, &[], "Bcast").pickling("bcast"),
            "collective-mismatch",
        ),
        (inside("Recv").receives(WORLD, 0), "wait-cycle"),
        (inside("Finalize"), "early-leaver"),
        (outside(), "outside-mpi"),
    ] {
        for (source, kind) in [(Records, kind), (Queues, kind), (Stacks, "small-group")] {
            let kind = if odd.call.is_none() {
                "outside-mpi"
            } else {
                kind
            };
            let words = expect(source, &job(odd.clone()), &[(kind, "1")]);
            assert!(words.contains("in mpi4py's allreduce"), "{words}");
            assert!(!words.contains("receives from rank 1"), "{words}");
        }
    }
}

#[test]
fn a_rank_that_is_alone_in_a_pickling_collective_is_blamed() {
    for method in ["allreduce", "reduce"] {
        let alone = inside("Recv").receives(COPY, 1).pickling(method);
        let job = [alone, barrier(), barrier(), barrier()];
        expect(Records, &job, &[("collective-mismatch", "0")]);
    }
}

#[test]
fn ranks_that_have_run_ahead_of_a_reduction_did_not_skip_it() {
    let root = inside("Recv").receives(COPY, 1).pickling("reduce");
    let job = [root, barrier(), barrier().sent(COPY, 0), barrier()];
    expect(Records, &job, &[("collective-mismatch", "1")]);
}

#[test]
fn the_communicator_that_a_first_reduction_makes_is_not_the_programs() {
    let first = collecting(WORLD, &[], "Comm_dup").pickling("allreduce");
    let job = [first.clone(), barrier(), first];
    let words = expect(Records, &job, &[("collective-mismatch", "1")]);
    assert!(
        words.contains("ranks 0,2 called mpi4py's allreduce"),
        "{words}"
    );
}

#[test]
fn most_ranks_in_one_function_of_a_library_are_not_blamed_for_its_messages() {
    let within = |process: Process| process.through(&["app:main", "libsum.so:tree_sum"]);
    let job = without_rank_1(barrier(), within);
    for (source, kind) in [
        (Records, "collective-mismatch"),
        (Queues, "collective-mismatch"),
        (Stacks, "small-group"),
    ] {
        let words = expect(source, &job, &[(kind, "1")]);
        assert!(
            source == Stacks || words.contains("ranks 0,2-3 are in tree_sum"),
            "{words}"
        );
    }
    // A cycle within the library is the library's own.
    let ring = [1, 2, 0].map(|from| within(inside("Recv").receives(WORLD, from)));
    expect(Records, &ring, &[("receive-cycle", "0-2")]);
}
