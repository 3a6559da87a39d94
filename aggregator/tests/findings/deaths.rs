//! Ranks that were killed, and failures that came before a hang.

use std::time::Duration;

use whyhang_model::EarlierFailureKind::{Exception, Signal};
use whyhang_model::ExceptionStage::{Finished, Handled, InFlight};
use whyhang_model::*;

use crate::job::*;

const SIGKILL: ExitStatus = ExitStatus::Signal(9);
const SIGSEGV: EarlierFailureKind = Signal {
    number: 11,
    address: None,
};

fn ranks(text: &str) -> RankSet {
    text.parse().unwrap()
}

fn after(kind: EarlierFailureKind, of: &str, processes: &[Process]) -> Snapshot {
    let failure = EarlierFailure {
        kind,
        path: Vec::new(),
        message: Some("bad cell".to_owned()),
    };
    let mut snapshot = snapshot(Source::Records, processes);
    snapshot.earlier_failures.insert(failure, ranks(of));
    snapshot
}

fn exception(stage: ExceptionStage) -> EarlierFailureKind {
    let type_name = Some("MeshError".to_owned());
    Exception { stage, type_name }
}

fn mismatched() -> [Process; 3] {
    ["Allreduce", "Allreduce", "Barrier"].map(|call| collecting(WORLD, &[], call))
}

#[test]
fn an_exception_in_flight_or_in_hand_takes_the_blame_even_from_the_smaller_side() {
    let words = expect_in(
        &after(exception(InFlight), "0-1", &mismatched()),
        &[("uncaught-exception", "0-1")],
    );
    assert!(
        words.contains("MeshError") && words.contains("bad cell"),
        "{words}"
    );
    let words = expect_in(
        &after(exception(Handled), "0-1", &mismatched()),
        &[("collective-mismatch", "0-1")],
    );
    assert!(words.starts_with("\"ranks 0-1 threw"), "{words}");
}

#[test]
fn an_exception_that_is_over_or_that_all_ranks_have_changes_no_blame() {
    for (stage, of) in [
        (Finished { calls_since: 1 }, "2"),
        (Handled, "0-2"),
        (InFlight, "0-2"),
    ] {
        let words = expect_in(
            &after(exception(stage), of, &mismatched()),
            &[("collective-mismatch", "2")],
        );
        assert!(
            words.contains("MeshError") && !words.starts_with("\"rank 2 threw"),
            "{words}"
        );
    }
    let everyday = after(exception(Finished { calls_since: 1 }), "0-2", &mismatched());
    assert!(!expect_in(&everyday, &[("collective-mismatch", "2")]).contains("MeshError"));
}

#[test]
fn a_handler_is_a_crash_only_if_it_was_seen_to_stay() {
    let mut snapshot = after(
        SIGSEGV,
        "1",
        &[collecting(WORLD, &[], "Barrier"), outside()],
    );
    assert!(expect_in(&snapshot, &[("fatal-signal", "1")]).contains("SIGSEGV"));
    snapshot.sampling.samples = 1;
    expect_in(&snapshot, &[("outside-mpi", "1")]);
}

/// Rank 1 of four has grown and gone first.
fn killed(status: Option<ExitStatus>, oom_kills: u64) -> String {
    let reading = LastReading {
        call: None,
        memory: Some(MemoryGrowth {
            first: 20 << 20,
            last: 900 << 20,
            span: Duration::from_secs(5),
        }),
        cgroup: Some(CgroupMemory {
            oom_kills,
            limit: Some(1 << 30),
        }),
    };
    let exit = JobExit {
        ranks: [(LastState::Vanished(LastSeen::OutsideMpi), ranks("0-3"))].into(),
        first: ranks("1"),
        statuses: status
            .map(|status| (status, ranks("1")))
            .into_iter()
            .collect(),
        readings: [(Rank(1), reading)].into(),
        others_resident: Some(30 << 20),
        ..JobExit::new(ExitStatus::Code(1))
    };
    let snapshot = Snapshot {
        size: 4,
        finished: true,
        exit: Some(exit),
        ..Snapshot::default()
    };
    expect_in(&snapshot, &[("lost-rank", "1")])
}

#[test]
fn memory_is_the_cause_only_where_the_kernel_has_counted_a_kill() {
    let words = killed(Some(SIGKILL), 1);
    for part in [
        "ran out of memory",
        "from 20 MiB to 900 MiB",
        "more than 30 MiB",
        "limit is 1,024 MiB",
    ] {
        assert!(words.contains(part), "{part}: {words}");
    }
    let words = killed(Some(SIGKILL), 0);
    assert!(
        words.contains("killed first by SIGKILL") && !words.contains("ran out"),
        "{words}"
    );
    assert!(killed(None, 0).starts_with("\"rank 1 vanished first"));
    assert!(!killed(Some(ExitStatus::Signal(13)), 1).contains("memory"));
}
