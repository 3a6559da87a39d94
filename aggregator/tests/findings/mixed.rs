//! Jobs in which only some ranks have a record. The queues of the others find causes, and prove
//! nothing.

use whyhang_aggregator::{Detail, Report, Verdict};
use whyhang_model::*;

use crate::job::Source::*;
use crate::job::*;

/// For the ranks that have records.
const RECORDED: [Source; 2] = [Records, RecordsAndQueues];

#[track_caller]
fn expect_unproven(snapshot: &Snapshot, expected: &[(&str, &str)]) -> String {
    let report = Report::new(snapshot, Detail::Program);
    assert_eq!(
        (report.verdict(), report.deadlocked().len()),
        (Verdict::Stalled, 0)
    );
    assert!(!report.is_wholly_deadlocked());
    expect_in(snapshot, expected)
}

fn receiving(from: u32) -> Process {
    inside("Recv").receives(WORLD, from)
}

fn with_unexpected(process: Process, object: CommunicatorId, from: u32, tag: i32) -> Process {
    process.with(|it| {
        it.queues.push(Message {
            queue: Queue::Unexpected,
            communicator: id_in_queues(object),
            peer: Peer::Rank(Rank(from)),
            tag: Tag::Value(tag),
            ..it.queues[0]
        })
    })
}

#[test]
fn a_cycle_through_records_and_queues_is_found_and_not_proven() {
    let sending = |to| inside("Send").sends(to, 1 << 20);
    for (kind, ring) in [
        ("receive-cycle", [1, 2, 0].map(receiving)),
        ("send-cycle", [1, 2, 0].map(sending)),
    ] {
        for source in RECORDED {
            assert!(Report::new(&snapshot(source, &ring), Detail::Program).is_wholly_deadlocked());
            for unrecorded in 0..3 {
                let mut ring = ring.clone();
                ring[unrecorded].source = Some(Queues);
                let words = expect_unproven(&snapshot(source, &ring), &[(kind, "0-2")]);
                assert!(
                    words.contains("Ranks 0-2 ") && words.contains("on MPI_COMM_WORLD"),
                    "{words}"
                );
            }
        }
    }
}

#[test]
fn a_proof_among_recorded_ranks_does_not_reach_a_rank_that_waits_for_them_by_its_queues() {
    for behind in [receiving(0), inside("Finalize")] {
        let snapshot = snapshot(
            Records,
            &[receiving(1), receiving(0), behind.known_from(Queues)],
        );
        let report = Report::new(&snapshot, Detail::Program);
        assert_eq!(report.deadlocked().to_string(), "0-1");
        assert!(!report.is_wholly_deadlocked());
    }
}

#[test]
fn a_rank_that_only_its_stack_shows_in_finalize_is_blamed_but_may_still_act() {
    let job = [receiving(1), inside("Finalize").known_from(Queues)];
    expect_unproven(&snapshot(Records, &job), &[("early-leaver", "1")]);
}

#[test]
fn waits_are_followed_through_a_rank_without_a_record() {
    let job = [receiving(1), receiving(2).known_from(Queues), outside()];
    expect_unproven(&snapshot(Records, &job), &[("outside-mpi", "2")]);
}

#[test]
fn queues_stand_in_for_a_record_that_has_missed_calls_unless_the_rank_has_moved_on() {
    let mut job = [1, 0].map(receiving);
    job[1].record.complete = false;
    expect_unproven(
        &snapshot(RecordsAndQueues, &job),
        &[("receive-cycle", "0-1")],
    );
    job[1].record.quiet = None;
    expect_unproven(&snapshot(RecordsAndQueues, &job), &[("unknown-wait", "1")]);
}

#[test]
fn the_two_ends_of_one_transfer_are_no_cycle() {
    let sender = inside("Send").sends(0, 1 << 20);
    for receiver in [receiving(1), inside("Recv").receives(WORLD, None)] {
        for (source, unrecorded) in RECORDED.into_iter().flat_map(|it| [(it, 0), (it, 1)]) {
            let mut job = [receiver.clone(), sender.clone()];
            job[unrecorded].source = Some(Queues);
            expect_unproven(
                &snapshot(source, &job),
                &[("uncompared-calls", &unrecorded.to_string())],
            );
        }
    }
}

#[test]
fn a_counterpart_that_its_rank_does_not_wait_for_breaks_a_cycle_too() {
    let tagged = |mut process: Process| {
        process.queues.last_mut().unwrap().tag = Tag::Value(7);
        process.known_from(Queues)
    };
    let has_sent = inside("Recv")
        .sends(0, 1 << 20)
        .for_later()
        .receives(WORLD, 0);
    let has_posted = receiving(0).for_later().receives(WORLD, 0);
    for job in [
        [receiving(1), tagged(has_sent.clone())],
        [inside("Recv").receives(WORLD, None), tagged(has_sent)],
        [inside("Send").sends(1, 1 << 20), tagged(has_posted)],
    ] {
        for source in RECORDED {
            expect_unproven(&snapshot(source, &job), &[("unknown-wait", "0")]);
        }
    }
}

#[test]
fn recorded_ranks_count_when_the_odd_side_of_a_collective_is_chosen() {
    let recorded = |object, name| collecting(object, &[], name);
    let queued = |name| recorded(WORLD, name).known_from(Queues);
    let majority = vec![recorded(WORLD, "Bcast"); 4];
    for (others, culprits) in [
        (&["Bcast", "Barrier", "Barrier"][..], "5-6"),
        (&["Bcast", "Barrier"], "5"),
        (&["Barrier", "Allreduce", "Allreduce"], "4-6"),
    ] {
        let job = [
            majority.clone(),
            others.iter().map(|name| queued(name)).collect(),
        ]
        .concat();
        for source in RECORDED {
            expect_unproven(
                &snapshot(source, &job),
                &[("collective-mismatch", culprits)],
            );
        }
    }
    // The same holds for ranks in the call that have no traffic at the moment.
    for (common, odd) in [("Bcast", "Barrier"), ("Barrier", "Bcast")] {
        let others = [queued(common), queued(odd), queued(odd)];
        let job = [&vec![inside(common); 4][..], &others].concat();
        expect_unproven(&snapshot(Queues, &job), &[("collective-mismatch", "5-6")]);
    }
    let job = [
        recorded(COPY, "Barrier"),
        recorded(WORLD, "Barrier"),
        queued("Barrier"),
    ];
    expect_unproven(&snapshot(Records, &job), &[("collective-mismatch", "0")]);
    // Queues do not show which call of a communicator it is.
    let job = [
        recorded(WORLD, "Comm_dup"),
        recorded(WORLD, "Bcast"),
        queued("Comm_dup"),
    ];
    let words = expect_unproven(&snapshot(Records, &job), &[("communicator-creation", "1")]);
    assert!(
        words.contains("ranks 0,2 are in (on MPI_COMM_WORLD)"),
        "{words}"
    );
}

#[test]
fn ranks_of_both_kinds_meet_in_one_collective() {
    let calling = |name| collecting(WORLD, &[], name);
    for (common, kind) in [
        ("Barrier", "collective-mismatch"),
        ("Comm_dup", "communicator-creation"),
    ] {
        for (source, unrecorded) in RECORDED.into_iter().flat_map(|it| [(it, 1), (it, 2)]) {
            let mut job = [common, common, "Bcast"].map(calling);
            job[unrecorded].source = Some(Queues);
            expect_unproven(&snapshot(source, &job), &[(kind, "2")]);
        }
    }
    // Two different calls may wait for the same nonblocking collective.
    let request = |call: &str| {
        let name = MpiCall::from_symbol(call).unwrap();
        calling("Ibarrier").with(|it| it.call.as_mut().unwrap().call = name)
    };
    let job = [
        request("MPI_Waitall"),
        request("MPI_Wait").known_from(Queues),
    ];
    expect_unproven(&snapshot(Records, &job), &[("unknown-wait", "1")]);
}

#[test]
fn a_communicator_is_said_to_differ_only_if_the_two_sources_cannot_mean_the_same() {
    let job = |object| {
        let receiver = with_unexpected(receiving(1), object, 1, 0);
        snapshot(
            RecordsAndQueues,
            &[receiver, receiving(0).known_from(Queues)],
        )
    };
    let words = expect_unproven(&job(COPY), &[("near-miss", "0-1")]);
    assert!(
        words.contains("on MPI_COMM_WORLD, but rank 1 sent it on copy"),
        "{words}"
    );
    let mut same = job(WORLD);
    expect_unproven(&same, &[("receive-cycle", "0-1")]);
    (same.communicators.values_mut()).for_each(|communicator| communicator.name.clear());
    expect_unproven(&same, &[("receive-cycle", "0-1")]);
}
