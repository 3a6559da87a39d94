//! Jobs of which only the arguments of the blocked calls are known, wholly or in part.

use whyhang_model::*;

use crate::job::*;
use crate::late::*;

fn ring(size: u32, call: impl Fn(u32) -> Late) -> Vec<Late> {
    Vec::from_iter((0..size).map(|rank| call((rank + 1) % size)))
}

#[test]
fn cycles_are_found_and_say_nothing_of_earlier_calls() {
    for (kind, job) in [
        ("receive-cycle", ring(3, |next| receive(next, 7))),
        ("send-cycle", ring(3, |next| send(next, 7))),
    ] {
        let words = expect_stall(&job, &[(kind, "0-2")]);
        assert!(words.contains("the rank above, tag 7"), "{words}");
        assert!(words.contains("Only the arguments of ranks 0-2"), "{words}");
        assert!(!words.contains("before it"), "{words}");
        assert_eq!(messages(&job), [""; 0]);
    }
    let job = [receive(1, 7), receive(0, 7), receive(0, 7)];
    expect_stall(&job, &[("receive-cycle", "0-1")]);
}

#[test]
fn a_wait_ends_at_a_rank_that_has_left_or_is_outside_mpi() {
    let job = |last| [receive(1, 7), receive(2, 7), last];
    expect_stall(&job(call("Finalize")), &[("early-leaver", "2")]);
    expect_stall(&job(computing()), &[("outside-mpi", "2")]);
    expect_stall(&job(call("Waitall")), &[("small-group", "2")]);
}

#[test]
fn a_blocked_send_and_a_blocked_receive_may_miss_each_other() {
    let job = [receive(1, 7), send(0, 8)];
    let words = expect_stall(&job, &[("near-miss", "0-1")]);
    assert!(words.contains("the tag differs"), "{words}");
    let text = text(&job);
    for line in [
        "rank 0 is in MPI_Recv from rank 1, tag 7, 8 bytes, on MPI_COMM_WORLD",
        "rank 1 is in MPI_Send to rank 0, tag 8, 1,048,576 bytes, on MPI_COMM_WORLD",
        "Near miss: rank 0 waits for tag 7, but rank 1 sent tag 8",
    ] {
        assert!(text.contains(line), "{text}");
    }
    let words = expect_stall(
        &[receive(1, 7), send(0, 7).on(COPY)],
        &[("near-miss", "0-1")],
    );
    assert!(words.contains("the communicator differs"), "{words}");
    expect_stall(&[receive(1, 7), send(0, 7)], &[("uncompared-calls", "0-1")]);
}

#[test]
fn what_is_unknown_may_match() {
    let changes: [fn(&mut Arguments); 3] = [
        |call| call.send.as_mut().unwrap().tag = None,
        |call| call.send.as_mut().unwrap().peer = RankArgument::UNKNOWN,
        |call| call.communicator = CommunicatorArgument::Unknown,
    ];
    for change in changes {
        let job = [receive(1, 7), send(0, 7).with_arguments(change)];
        expect_stall(&job, &[("no-odd-rank", "0-1")]);
    }
    // The tags differ, whatever the communicator is, but that may differ too.
    let job = [receive(1, 7), send(0, 8).with_arguments(changes[2])];
    expect_stall(&job, &[("wait-cycle", "0-1")]);
    let untagged =
        |next| receive(next, 7).with_arguments(|it| it.receive.as_mut().unwrap().tag = None);
    let job = ring(3, untagged);
    expect_stall(&job, &[("receive-cycle", "0-2")]);
    assert!(!text(&job).contains("any tag"), "{}", text(&job));
}

#[test]
fn peers_without_world_ranks_make_a_cycle_only_of_a_whole_job() {
    let local = |peer| {
        receive(0, 7).with_arguments(|call| {
            call.communicator = CommunicatorArgument::Other;
            call.receive.as_mut().unwrap().peer = RankArgument::Local(peer);
        })
    };
    expect_stall(&ring(3, local), &[("receive-cycle", "0-2")]);
    let job = [local(1), local(0), call("Finalize")];
    expect_stall(&job, &[("unknown-wait", "0-1")]);
    assert!(text(&job).contains("from the communicator's rank 1, tag 7"));
    assert_eq!(json(&job)["arguments"][0]["receive"]["local_peer"], 1);
}

#[test]
fn either_half_of_a_sendrecv_may_be_complete() {
    // Rank 1 has left. Rank 3 got what rank 2 sent it, and is done by rights.
    let job = |bytes| {
        let stuck = exchange((3, 7, bytes), (1, 7));
        [receive(2, 9), call("Finalize"), stuck, call("Finalize")]
    };
    expect_stall(&job(8), &[("early-leaver", "1")]);
    expect_stall(&job(LONG), &[("small-group", "2")]);

    let shift = |tags: [i32; 2]| {
        ring(3, move |next| {
            exchange((next, tags[0], 8), ((next + 1) % 3, tags[1]))
        })
    };
    expect_stall(&shift([1, 2]), &[("near-miss", "0-2")]);
    // Rank 1 has received rank 0's message of step 1, and is at step 2.
    let job = [
        exchange((1, 1, LONG), (2, 1)),
        exchange((0, 2, LONG), (0, 2)),
        computing(),
    ];
    expect_stall(&job, &[("outside-mpi", "2")]);
    assert!(!text(&job).contains("but rank 0 sent"), "{}", text(&job));
}

#[test]
fn collectives_differ_in_their_call_their_root_or_their_communicator() {
    let reduce = |root| collective("Reduce", Some(root));
    let barrier = || collective("Barrier", None);
    let other = |it: Late| it.with_arguments(|it| it.communicator = CommunicatorArgument::Other);
    for (job, words) in [
        (
            [reduce(0), reduce(0), barrier()],
            "rank 2 called MPI_Barrier",
        ),
        (
            [reduce(0), reduce(0), reduce(2)],
            "rank 2 called MPI_Reduce with root 2 while ranks 0-1 called MPI_Reduce with root 0",
        ),
        ([barrier(), barrier(), barrier().on(COPY)], "(on copy)"),
        (
            [barrier(), barrier(), other(barrier())],
            "(on a communicator that the program made)",
        ),
    ] {
        let found = expect_stall(&job, &[("collective-mismatch", "2")]);
        assert!(found.contains(words), "{found}");
    }
    for ahead in [barrier(), call("Finalize")] {
        let job = [reduce(0), ahead.clone(), reduce(2), ahead];
        let words = expect_stall(&job, &[("collective-mismatch", "0,2")]);
        assert!(words.contains("root 0 while rank 2 called"), "{words}");
    }
    let job = Vec::from_iter((0..9).map(reduce));
    assert!(!expect_stall(&job, &[("collective-mismatch", "0-8")]).contains("may instead"));
    expect_stall(&[reduce(0), reduce(0)], &[("no-odd-rank", "0-1")]);
    assert!(
        text(&[reduce(1), reduce(1)]).contains("MPI_Reduce with rank 1 as root, on MPI_COMM_WORLD")
    );
}

#[test]
fn roots_that_take_turns_do_not_hide_the_rank_that_holds_them_up() {
    let job = |last| {
        [
            collective("Bcast", Some(1)),
            collective("Bcast", Some(0)),
            last,
        ]
    };
    expect_stall(&job(computing()), &[("outside-mpi", "2")]);
    expect_stall(&job(call("Finalize")), &[("early-leaver", "2")]);
}

#[test]
fn arguments_join_records_and_queues_and_prove_nothing() {
    let recorded = || {
        Late::from(
            inside("Recv")
                .receives(WORLD, 1)
                .known_from(Source::Records),
        )
    };
    let job = [recorded(), receive(2, 0), receive(0, 0).queued(Some(0))];
    expect_stall(&job, &[("receive-cycle", "0-2")]);
    expect_stall(&[recorded(), send(0, 0)], &[("uncompared-calls", "1")]);
    let unaddressed = send(0, 0).with_arguments(|it| it.send = Some(Transfer::UNKNOWN));
    expect_stall(&[recorded(), unaddressed], &[("unknown-wait", "1")]);
}
