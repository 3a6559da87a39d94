//! Who is blamed by the logs of flight recorders, and by NCCL's counts.

use whyhang_model::*;

use crate::job::{COPY, Source, WORLD, expect_in, inside, outside, snapshot};

/// Ranks that stand at one line, in two groups that have them all.
fn job(size: u32) -> Snapshot {
    let mut job = snapshot(Source::Stacks, &vec![outside(); size as usize]);
    let group = Communicator {
        name: "the group".to_owned(),
        size,
        group: RankSet::from(0..size),
        remote_group: None,
    };
    job.collectives.groups = [WORLD, COPY].map(|id| (id, group.clone())).into();
    job
}

/// Each call is its operation, its number of elements and its line. The last has not finished.
fn log(job: &mut Snapshot, group: CommunicatorId, ranks: &str, calls: &[(&str, u64, u64)]) {
    let call = |&(operation, elements, offset): &(&str, u64, u64)| LoggedCall {
        operation: operation.to_owned(),
        inputs: vec![TensorType {
            element: "Float".to_owned(),
            shape: vec![elements],
        }],
        path: CallPath(vec![CodeAddress {
            module: ModuleId::UNKNOWN,
            offset,
        }]),
    };
    let entries = (0..calls.len() as u32).map(|call| LogEntry {
        number: u64::from(call) + 1,
        call,
        is_finished: call as usize + 1 < calls.len(),
    });
    let log = CallLog {
        group,
        calls: calls.iter().map(call).collect(),
        entries: entries.collect(),
        transfers: Vec::new(),
    };
    let ranks = ranks.parse().unwrap();
    job.collectives.logged |= &ranks;
    job.collectives.logs.insert(log, ranks);
}

fn count(job: &mut Snapshot, ranks: &str, launched: &[(&str, u64)], is_changing: bool) {
    let counts = OperationCounts {
        group: WORLD,
        launched: launched
            .iter()
            .map(|&(name, n)| (name.to_owned(), n))
            .collect(),
        is_changing,
    };
    job.collectives
        .counts
        .insert(counts, ranks.parse().unwrap());
}

const SUM: (&str, u64, u64) = ("all_reduce", 4, 10);
const METRIC: (&str, u64, u64) = ("all_reduce", 4, 20);
const BARRIER: (&str, u64, u64) = ("barrier", 1, 30);

#[test]
fn a_tensor_of_another_size_is_a_mismatch_only_where_sizes_must_agree() {
    for (operation, kind, culprits) in [
        ("all_reduce", "count-mismatch", "2"),
        ("all_to_all", "no-odd-rank", "0-2"),
    ] {
        let mut job = job(3);
        log(&mut job, WORLD, "0-1", &[SUM, (operation, 8, 40)]);
        log(&mut job, WORLD, "2", &[SUM, (operation, 6, 40)]);
        expect_in(&job, &[(kind, culprits)]);
    }
}

#[test]
fn one_collective_may_be_made_from_different_lines() {
    let mut job = job(3);
    log(&mut job, WORLD, "0", &[METRIC, SUM, SUM]);
    log(&mut job, WORLD, "1-2", &[SUM, SUM, SUM]);
    expect_in(&job, &[("no-odd-rank", "0-2")]);
}

#[test]
fn of_two_ranks_the_one_that_lacks_an_earlier_call_is_blamed() {
    let mut job = job(2);
    log(
        &mut job,
        WORLD,
        "0",
        &[METRIC, SUM, SUM, METRIC, SUM, BARRIER],
    );
    log(
        &mut job,
        WORLD,
        "1",
        &[METRIC, SUM, METRIC, SUM, METRIC, SUM],
    );
    let words = expect_in(&job, &[("collective-mismatch", "0")]);
    assert!(
        words.contains("rank 0 skipped all_reduce") && words.contains("as collective 3"),
        "{words}"
    );
}

#[test]
fn waits_are_followed_through_groups_to_the_rank_that_has_begun_nothing() {
    let mut job = job(3);
    job.collectives.groups.get_mut(&WORLD).unwrap().group = "0-1".parse().unwrap();
    job.collectives.groups.get_mut(&COPY).unwrap().group = "1-2".parse().unwrap();
    log(&mut job, WORLD, "0", &[SUM]);
    log(&mut job, COPY, "1", &[SUM]);
    expect_in(&job, &[("outside-mpi", "1")]);
    job.collectives.logged.insert(Rank(2));
    expect_in(&job, &[("outside-mpi", "2")]);
}

#[test]
fn counts_show_the_rank_that_is_behind_or_has_launched_another_operation() {
    for (own, kind, words) in [
        (
            &[("AllReduce", 6)][..],
            "outside-mpi",
            "launched AllReduce 7 times",
        ),
        (
            &[("AllReduce", 6), ("Broadcast", 1)],
            "collective-mismatch",
            "rank 1 has launched Broadcast",
        ),
    ] {
        let mut job = job(3);
        count(&mut job, "0,2", &[("AllReduce", 7)], false);
        count(&mut job, "1", own, false);
        let said = expect_in(&job, &[(kind, "1")]);
        assert!(said.contains(words), "{said}");
    }
}

#[test]
fn counts_that_change_blame_nobody() {
    let mut job = job(3);
    count(&mut job, "0,2", &[("AllReduce", 7)], true);
    count(&mut job, "1", &[("AllReduce", 6)], true);
    expect_in(&job, &[("not-moving", "")]);
}

#[test]
fn a_rank_in_mpi_is_blamed_if_the_others_wait_for_it_in_nccl() {
    let mut mixed = snapshot(Source::Stacks, &[outside(), inside("Barrier"), outside()]);
    mixed.collectives = job(3).collectives;
    count(&mut mixed, "0,2", &[("AllReduce", 7)], false);
    count(&mut mixed, "1", &[("AllReduce", 6)], false);
    let words = expect_in(&mixed, &[("collective-mismatch", "1")]);
    assert!(words.contains("rank 1 is in MPI_Barrier"), "{words}");
}

#[test]
fn a_member_that_does_not_answer_comes_before_the_counts_of_the_others() {
    let mut job = job(3);
    count(&mut job, "0", &[("AllReduce", 7)], false);
    count(&mut job, "1", &[("AllReduce", 6)], false);
    let (group, kind) = (WORLD, MemberFaultKind::Unresponsive);
    (job.collectives.faults).insert(MemberFault { group, kind }, Rank(2).into());
    expect_in(&job, &[("unreadable", "2")]);
}
