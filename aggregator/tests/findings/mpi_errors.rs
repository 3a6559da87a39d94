//! MPI errors under a fatal handler.

use std::time::Duration;

use whyhang_model::*;

use crate::job::*;

fn error(call: &str, class: &str) -> MpiError {
    MpiError {
        call: MpiCall::from_symbol(&format!("MPI_{call}")),
        kind: MpiErrorKind::Class(class.to_owned()),
        message: None,
        object: Some(WORLD),
        arguments: Vec::new(),
        receives: Vec::new(),
        leaks: Vec::new(),
    }
}

fn aborted(call: &str, second: u64) -> Process {
    let (time, cause) = (Duration::from_secs(second), FailureCause::Abort(0));
    inside(call).with(|it| it.record.failure = Some(Failure { time, cause }))
}

fn job<const N: usize>(processes: &[Process], errors: [(u32, MpiError); N]) -> Snapshot {
    let mut snapshot = snapshot(Source::Records, processes);
    for (rank, error) in errors {
        (snapshot.mpi_errors.entry(error).or_default()).insert(Rank(rank));
    }
    snapshot
}

#[test]
fn errors_and_aborts_are_listed_in_the_order_of_their_times() {
    let errors = || {
        [
            (1, error("Send", "MPI_ERR_TAG")),
            (2, error("Recv", "MPI_ERR_RANK")),
        ]
    };
    let ranks = |abort| {
        [
            aborted("Abort", abort),
            aborted("Send", 3),
            aborted("Recv", 2),
        ]
    };
    let (abort, send, receive) = (("abort", "0"), ("mpi-error", "1"), ("mpi-error", "2"));
    expect_in(&job(&ranks(1), errors()), &[abort, receive, send]);
    expect_in(&job(&ranks(4), errors()), &[receive, send, abort]);
}

/// Rank 1 has sent `count` messages with tag 7, the last of `bytes`, and rank 0 has room for 8.
fn truncation(class: &str, count: u64, bytes: u64) -> String {
    let sender = outside().with(|it| {
        let channel = it.record.channels.entry((WORLD, Peer::Rank(Rank(0))));
        let channel = channel.or_default();
        channel.sent.entry(7).or_default().count = count;
        let site = None;
        channel.last_sends.insert(
            7,
            LastSend {
                tag: 7,
                bytes,
                site,
            },
        );
    });
    let mut error = error("Waitall", class);
    error.receives.push(FailedReceive {
        object: WORLD,
        source: Peer::Rank(Rank(1)),
        tag: Tag::Value(7),
        room: 8,
        sent: None,
        site: None,
    });
    let snapshot = job(&[aborted("Waitall", 1), sender], [(0, error)]);
    expect_in(&snapshot, &[("mpi-error", "0")])
}

#[test]
fn a_send_is_called_the_truncated_one_only_if_no_other_can_be() {
    let only = truncation(MpiError::IN_STATUS, 1, 128);
    assert!(
        only.contains("of 128 bytes from rank 1 with tag 7 was truncated"),
        "{only}"
    );
    let several = truncation(MpiError::IN_STATUS, 2, 128);
    assert!(
        several.contains("a message from rank 1 with tag 7 was probably"),
        "{several}"
    );
    assert!(several.contains("may be an earlier one"), "{several}");
    let later_fits = truncation(MpiError::TRUNCATE, 2, 4);
    assert!(
        later_fits.contains("a message from rank 1 with tag 7 was truncated"),
        "{later_fits}"
    );
    assert!(!later_fits.contains("4 bytes"), "{later_fits}");
    let fits = truncation(MpiError::IN_STATUS, 1, 4);
    assert!(!fits.contains("rank 1"), "{fits}");
}
