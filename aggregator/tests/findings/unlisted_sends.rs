//! Queues that lack sends and probes, which receivers and arguments make up for.

use whyhang_model::gap::QueueReason;
use whyhang_model::*;

use crate::job::*;
use crate::late::*;

/// Whether the library counts its sends.
const COUNTS: [fn(u32) -> Option<u32>; 2] = [Some, |_| None];

#[test]
fn a_send_that_its_receiver_and_its_arguments_both_show_is_there_once() {
    for (count, has_arguments) in COUNTS.into_iter().flat_map(|it| [(it, true), (it, false)]) {
        let job = [1, 0].map(|peer| {
            let mut rank = send(peer, 7).queued(count(1)).holding(peer, 7);
            rank.arguments.retain(|_| has_arguments);
            rank
        });
        let words = expect_stall(&job, &[("send-cycle", "0-1")]);
        assert!(
            words.contains("1,048,576 bytes: each sends before"),
            "{words}"
        );
        let expected = [
            "0 send 1 7",
            "0 unexpected 1 7",
            "1 send 0 7",
            "1 unexpected 0 7",
        ];
        assert_eq!((messages(&job), gaps(&job)), (lines(&expected), vec![]));
        assert!(text(&job).contains("Messages: 2 unmatched\n"));
    }
}

#[test]
fn a_send_that_its_rank_lists_after_all_is_there_once() {
    let sender = |peer| {
        let listed = message(Queue::Send, peer, 7, None);
        call("Wait")
            .queued(Some(1))
            .holding(peer, 7)
            .listing(listed)
    };
    let job = [1, 0].map(sender);
    expect_stall(&job, &[("wait-cycle", "0-1")]);
    assert!(text(&job).contains("Messages: 2 unmatched\n") && gaps(&job).is_empty());
}

#[test]
fn a_send_to_a_rank_outside_mpi_is_known_from_its_arguments_or_is_a_gap() {
    let job = [send(1, 7).queued(Some(1)), computing().queued(Some(0))];
    expect_stall(&job, &[("outside-mpi", "1")]);
    assert_eq!(
        (messages(&job), gaps(&job)),
        (lines(&["0 send 1 7"]), vec![])
    );

    let posted = message(Queue::Receive, 0, 7, Some(8));
    let job = [
        call("Wait").queued(Some(1)),
        computing().queued(Some(0)).listing(posted),
    ];
    expect_stall(&job, &[("outside-mpi", "1")]);
    let text = text(&job);
    assert!(
        text.contains("none unmatched, 1 perhaps on the way"),
        "{text}"
    );
    assert!(
        text.contains("queues of rank 0: some pending sends"),
        "{text}"
    );
}

#[test]
fn a_transfer_that_its_receiver_has_begun_accounts_for_a_counted_send() {
    let begun = Message {
        matched: true,
        ..message(Queue::Receive, 0, 7, Some(LONG))
    };
    let job = |receiver: Late| {
        [
            computing().queued(Some(1)),
            receiver.queued(Some(0)).listing(begun),
        ]
    };
    for job in [call("Waitall"), in_unnamed_call()].map(job) {
        let expected = lines(&["0 send 1 7", "1 receive 0 7"]);
        assert_eq!((messages(&job), gaps(&job)), (expected, vec![]));
    }
    // The data may all be there, and wait for the receiver.
    assert_eq!(gaps(&job(computing())), ["0"]);
}

#[test]
fn an_unknown_send_keeps_its_rank_out_of_a_cycle() {
    let waiting = |from, sends| {
        let posted = message(Queue::Receive, from, 7, Some(8));
        call("Waitall").queued(sends).listing(posted)
    };
    let job = |sends| {
        [
            waiting(1, sends),
            waiting(0, Some(0)),
            computing().queued(Some(0)),
        ]
    };
    expect_stall(&job(Some(0)), &[("receive-cycle", "0-1")]);
    for sends in [Some(1), None] {
        expect_stall(&job(sends), &[("outside-mpi", "2")]);
        assert_eq!(gaps(&job(sends)), ["0"]);
    }
}

#[test]
fn a_probe_is_known_from_its_arguments() {
    let probe = |from| {
        let mut rank = receive(from, 7).calling("Probe").queued(Some(0));
        (rank.queues, rank.gap) = (Some(Vec::new()), Some(QueueReason::ProbeNotRecorded));
        rank
    };
    let mut job = [1, 0].map(probe);
    assert!(
        expect_stall(&job, &[("receive-cycle", "0-1")]).contains("probe the rank above, tag 7")
    );
    assert_eq!((messages(&job).len(), gaps(&job)), (2, vec![]));
    job[1].arguments.clear();
    assert_eq!((messages(&job).len(), gaps(&job)), (1, lines(&["1"])));
}

#[test]
fn arguments_tell_which_request_a_call_waits_for() {
    // Another thread has posted the latest receive.
    let later = message(Queue::Receive, 2, 9, Some(8));
    let job = [
        receive(1, 7).queued(Some(0)).listing(later),
        receive(0, 7).queued(Some(0)),
        computing().queued(Some(0)),
    ];
    expect_stall(&job, &[("receive-cycle", "0-1")]);
}

#[test]
fn arguments_and_queues_that_contradict_each_other_are_both_left_out() {
    let honest = || receive(0, 7).queued(Some(0));
    let mut other_tag = receive(1, 7).queued(Some(0));
    other_tag.queues = Some(vec![message(Queue::Receive, 1, 8, Some(8))]);
    let traffic = |id| Message {
        purpose: Purpose::Collective,
        communicator: id_in_queues(id),
        ..message(Queue::Receive, 1, 1, None)
    };
    let barrier = |on, id| {
        collective("Barrier", None)
            .on(on)
            .queued(Some(0))
            .listing(traffic(id))
    };
    let (misread_send, holder) = (send(1, 7).queued(Some(1)), honest().holding(0, 8));
    for job in [
        [other_tag, honest()],
        [barrier(COPY, WORLD), honest()],
        [misread_send, holder],
    ] {
        expect_stall(&job, &[("unknown-wait", "0")]);
        let report = json(&job);
        assert_eq!(report["queues_read"], "1");
        assert_eq!(report["arguments"].as_array().unwrap().len(), 1);
        assert!(text(&job).contains("queues of rank 0: they contradict the arguments"));
    }
    // The library runs the collective on a communicator of its own.
    let job = [barrier(WORLD, COPY), honest()];
    expect_stall(&job, &[("wait-cycle", "1")]);
    assert!(gaps(&job).is_empty());
}

#[test]
fn a_rank_in_a_call_that_no_frame_names_is_not_outside_mpi() {
    expect_stall(
        &[receive(1, 7), in_unnamed_call()],
        &[("unknown-wait", "1")],
    );
    let mut with_arguments = in_unnamed_call();
    with_arguments.arguments = receive(0, 7).arguments;
    expect_stall(
        &[receive(1, 7), with_arguments],
        &[("receive-cycle", "0-1")],
    );
}

#[test]
fn a_constructor_of_a_subgroup_waits_for_no_rank_outside_it() {
    let creating = |awaited| {
        call("Comm_create_group").queued(Some(0)).listing(Message {
            purpose: Purpose::Collective,
            ..message(Queue::Receive, awaited, 77, Some(8))
        })
    };
    let receiving = || receive(0, 7).queued(Some(0));
    let job = [creating(3), receiving(), receiving(), creating(2)];
    let text = expect_stall(&job, &[("communicator-creation", "2")]);
    assert!(!text.contains("of the parent"), "{text}");
}

#[test]
fn a_receive_that_has_left_its_queue_for_a_long_message_is_no_contradiction() {
    let mut receiver = receive(1, 7).queued(Some(0));
    receiver.queues = Some(vec![message(Queue::Receive, 1, 9, Some(8))]);
    let job = [receiver, send(0, 7).queued(Some(1))];
    expect_stall(&job, &[("uncompared-calls", "0-1")]);
    assert!(text(&job).contains("1 unmatched, 1 on the way") && gaps(&job).is_empty());
}

#[test]
fn a_recorded_rank_is_not_told_to_get_the_recorder() {
    let closed = |mut rank: Late| {
        let library = "Intel MPI".to_owned();
        rank.gap = Some(QueueReason::ClosedLibrary { library });
        rank
    };
    let recorded = inside("Recv")
        .receives(WORLD, 1)
        .known_from(Source::Records);
    let report = json(&[recorded.into(), receive(0, 0)].map(closed));
    for gap in report["gaps"].as_array().unwrap() {
        let advises = gap["remedy"].as_str().unwrap().contains("whyhang run");
        assert_eq!(gap["ranks"], if advises { "1" } else { "0" });
    }
    assert_eq!(report["gaps"].as_array().unwrap().len(), 2);
}
