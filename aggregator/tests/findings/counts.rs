//! Counts and neighbours that disagree, and what a culprit holds.

use proptest::collection::vec;
use proptest::prelude::*;
use whyhang_analysis::waits::counts::{CountComparer, Disagreement};
use whyhang_model::*;

use crate::job::*;

fn fixed(rank: u32) -> FoldedPeer {
    FoldedPeer::Fixed(Peer::Rank(Rank(rank)))
}

fn runs(bytes: &[u64]) -> Vec<CountRun> {
    let mut next = 0;
    let runs = bytes.chunk_by(|one, other| one == other).map(|run| {
        let first = next;
        next += run.len() as u32;
        CountRun {
            first: fixed(first),
            last: fixed(next - 1),
            bytes: run[0],
        }
    });
    runs.filter(|run| run.bytes > 0).collect()
}

fn members(sent: &[u64], expected: &[u64]) -> Amounts {
    Amounts::Members {
        sent: runs(sent),
        expected: runs(expected),
    }
}

fn neighbours(sent: &[(u32, u64)], expected: &[(u32, u64)]) -> Amounts {
    let [sent, expected] =
        [sent, expected].map(|all| all.iter().map(|it| (fixed(it.0), it.1)).collect());
    Amounts::Neighbours { sent, expected }
}

fn first_call(name: &str, amounts: Amounts) -> CallCounts {
    CallCounts {
        object: WORLD,
        first: 1,
        last: 1,
        call: MpiCall::from_symbol(&format!("MPI_{name}")).unwrap(),
        root: None,
        site: None,
        amounts,
    }
}

/// The ranks gave these amounts to their first collective call.
fn counted(job: &[Process], name: &str, amounts: impl IntoIterator<Item = Amounts>) -> Snapshot {
    let mut snapshot = snapshot(Source::Records, job);
    for (amounts, rank) in amounts.into_iter().zip(0..) {
        (snapshot
            .counts
            .entry(first_call(name, amounts))
            .or_default())
        .insert(Rank(rank));
    }
    snapshot
}

/// Rank 2 of 4 is still in the call, and the others are in the next.
fn left_behind(name: &str) -> Vec<Process> {
    let mut job = vec![collecting(WORLD, &[name], "Barrier"); 4];
    job[2] = collecting(WORLD, &[], name);
    job
}

/// Rank 1 sends this to rank 2, which expects 8 bytes.
fn exchange(sent: u64) -> [Amounts; 4] {
    [8, sent, 8, 8].map(|bytes| members(&[8, 8, bytes, 8], &[8; 4]))
}

#[test]
fn both_ends_are_blamed_although_the_sender_has_left() {
    let job = counted(&left_behind("Alltoallv"), "Alltoallv", exchange(0));
    let words = expect_in(&job, &[("count-mismatch", "1-2")]);
    assert!(
        words.contains("rank 2 expects 8 bytes from rank 1, which sends 0"),
        "{words}"
    );
}

#[test]
fn counts_that_agree_are_not_left_for_the_user_to_check() {
    let job = counted(&left_behind("Alltoallv"), "Alltoallv", exchange(8));
    let words = expect_in(&job, &[("uncompared-calls", "2")]);
    assert!(words.contains("but datatypes were not compared"), "{words}");
    let unread = counted(
        &left_behind("Alltoallv"),
        "Alltoallv",
        exchange(8).into_iter().take(3),
    );
    let words = expect_in(&unread, &[("uncompared-calls", "2")]);
    assert!(words.contains("counts and datatypes were not"), "{words}");
}

#[test]
fn a_mismatch_that_went_well_does_not_hide_a_missing_rank() {
    let mut job = vec![collecting(WORLD, &["Alltoallv"], "Barrier"); 4];
    job[3] = outside().after(WORLD, &["Alltoallv"]);
    expect_in(
        &counted(&job, "Alltoallv", exchange(0)),
        &[("outside-mpi", "3")],
    );
    let mut job = vec![collecting(WORLD, &[], "Alltoallv"); 4];
    job[3] = outside();
    let present = exchange(4).into_iter().take(3);
    expect_in(
        &counted(&job, "Alltoallv", present),
        &[("outside-mpi", "3")],
    );
}

#[test]
fn a_message_that_an_earlier_call_left_behind_explains_a_later_wait() {
    let job = vec![collecting(WORLD, &["Alltoallv"], "Alltoallv"); 4];
    expect_in(
        &counted(&job, "Alltoallv", exchange(0)),
        &[("count-mismatch", "1-2")],
    );
    expect_in(
        &counted(&job, "Alltoallv", exchange(4)),
        &[("uncompared-calls", "0-3")],
    );
}

#[test]
fn a_rank_that_disagrees_with_all_others_is_blamed_alone() {
    let job = left_behind("Alltoall");
    let amounts = [8, 8, 8, 0].map(|bytes| members(&[bytes; 4], &[bytes; 4]));
    expect_in(
        &counted(&job, "Alltoall", amounts),
        &[("count-mismatch", "3")],
    );
    let sizes = [8, 0, 8, 8].map(Amounts::Common);
    let job = counted(&left_behind("Allreduce"), "Allreduce", sizes);
    let words = expect_in(&job, &[("count-mismatch", "1")]);
    assert!(
        words.contains("rank 1 gave 0 bytes while ranks 0,2-3 gave 8 bytes"),
        "{words}"
    );
}

#[test]
fn each_edge_needs_both_ends_and_repeated_ones_may_come_in_any_order() {
    const CALL: &str = "Neighbor_alltoallv";
    let job = |sent: &[(u32, u64)]| {
        let idle = || neighbours(&[], &[]);
        let amounts = [
            idle(),
            neighbours(sent, &[]),
            neighbours(&[], &[(1, 0), (1, 8)]),
            idle(),
        ];
        counted(&left_behind(CALL), CALL, amounts)
    };
    expect_in(&job(&[(2, 8), (2, 0)]), &[("uncompared-calls", "2")]);
    for (sent, expected) in [
        (&[][..], "which has not declared it as a destination"),
        (
            &[(2, 8)],
            "rank 2 has declared 2 edges from rank 1, which has declared 1",
        ),
        (
            &[(2, 0), (2, 4)],
            "expects 8 bytes from rank 1, which sends 4",
        ),
    ] {
        let words = expect_in(&job(sent), &[("count-mismatch", "1-2")]);
        assert!(words.contains(expected), "{words}");
    }
}

#[test]
fn regular_counts_of_a_large_job_are_compared_without_visiting_all_pairs() {
    const SIZE: u32 = 100_000;
    let mut job = counted(&[outside()], "Alltoallv", []);
    job.objects = [(
        WORLD,
        Communicator {
            name: String::new(),
            size: SIZE,
            group: (0..SIZE).into(),
            remote_group: None,
        },
    )]
    .into();
    let (even, odd) = (vec![8; SIZE as usize], RankSet::from(Rank(777)));
    let mut short = even.clone();
    short[99_000] = 0;
    job.counts = [
        (
            first_call("Alltoallv", members(&even, &even)),
            &RankSet::from(0..SIZE) - &odd,
        ),
        (first_call("Alltoallv", members(&short, &even)), odd),
    ]
    .into();
    assert_eq!(involved(&job), RankSet::from_iter([777, 99_000].map(Rank)));
}

fn involved(job: &Snapshot) -> RankSet {
    let found = CountComparer::new(job).mismatch(WORLD, 1, &RankSet::default());
    match found.map(|it| it.disagreement) {
        Some(Disagreement::Pairs(pairs)) => pairs.involved,
        _ => RankSet::default(),
    }
}

proptest! {
    #[test]
    fn the_sums_find_just_the_pairs_that_differ(
        sent in vec(vec(0..3u64, 6), 6),
        errors in vec((0..6usize, 0..6usize), 0..4),
    ) {
        let is_wrong = |from, to| u64::from(errors.contains(&(from, to)));
        let amounts = (0..6).map(|own| {
            let expected = Vec::from_iter((0..6).map(|from| sent[from][own] + is_wrong(from, own)));
            members(&sent[own], &expected)
        });
        let job = counted(&vec![outside(); 6], "Alltoallv", amounts);
        let ends = errors.iter().flat_map(|&(from, to)| [from, to]);
        prop_assert_eq!(involved(&job), ends.map(|it| Rank(it as u32)).collect());
    }
}

fn holding_lock(process: Process) -> Process {
    process.with(|it| {
        it.record.operations.push(Operation {
            kind: OperationKind::Lock {
                exclusive: false,
                granted: true,
            },
            object: COPY,
            peer: Peer::Rank(Rank(0)),
            tag: Tag::Any,
            bytes: 0,
            site: None,
        })
    })
}

#[test]
fn a_lock_that_is_held_to_the_end_is_suspect_only_if_nobody_is_missing() {
    let freeing = collecting(COPY, &[], "Win_free");
    for last in [inside("Finalize"), freeing] {
        let mut job = [last.clone(), holding_lock(last.clone()), last];
        let words = expect(Source::Records, &job, &[("window-lock", "1")]);
        assert!(
            words.contains("rank 1 still holds a lock on copy"),
            "{words}"
        );
        job[2] = outside();
        expect(Source::Records, &job, &[("outside-mpi", "2")]);
    }
}

#[test]
fn alike_holdings_take_one_line_and_leave_out_what_is_waited_for() {
    let waiting = |from| holding_lock(inside("Recv").receives(WORLD, from));
    let words = expect(
        Source::Records,
        &[waiting(1), waiting(0)],
        &[("receive-cycle", "0-1")],
    );
    assert!(
        words.contains("Ranks 0-1 still hold a shared lock on copy."),
        "{words}"
    );
    assert!(!words.contains("not completed"), "{words}");
}

#[test]
fn a_partitioned_transfer_that_lacks_nothing_is_the_librarys_fault() {
    let end = |own: u32, unready| {
        let (sends, offset) = (own == 0, 1 - 2 * own as i32);
        let key = RequestKey::Partitioned {
            sends,
            offset,
            tag: 0,
            number: 1,
        };
        let request = PersistentRequest {
            call: MpiCall::from_symbol(["MPI_Psend_init", "MPI_Precv_init"][own as usize]).unwrap(),
            site: None,
            starts: 1,
            bytes: 8,
            partitions: 4,
            unready,
            first_unready: (unready > 0).then_some(2),
        };
        inside("Wait").receives(WORLD, 1 - own).with(|it| {
            it.record.operations[0].kind = OperationKind::Persistent(key);
            it.record
                .objects
                .get_mut(&WORLD)
                .unwrap()
                .persistent
                .insert(key, request);
        })
    };
    expect(
        Source::Records,
        &[end(0, 0), end(1, 0)],
        &[("library-fault", "0-1")],
    );
    let words = expect(
        Source::Records,
        &[end(0, 2), end(1, 0)],
        &[("unready-partition", "0")],
    );
    assert!(
        words.contains("partition 2 and 1 more of the 4 partitions"),
        "{words}"
    );
}
