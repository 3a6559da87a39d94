//! Ranks that wait for a message whose sender has gone on.

use whyhang_aggregator::{Detail, Report};
use whyhang_model::*;

use crate::job::*;

fn has_sent(mut process: Process, to: u32, count: u64) -> Process {
    for _ in 0..count {
        process = process.sent(WORLD, to);
    }
    let channel = process
        .record
        .channels
        .get_mut(&(WORLD, Peer::Rank(Rank(to))));
    let (tag, bytes, site) = (0, 8, None);
    if let Some(channel) = channel {
        channel.last_sends.insert(0, LastSend { tag, bytes, site });
    }
    process
}

/// Each of `messages` is a sender, a receiver, and how many the one has sent and the other taken.
fn job(mut ranks: Vec<Process>, messages: &[(u32, u32, u64)]) -> Snapshot {
    for &(from, to, count) in messages {
        ranks[from as usize] = has_sent(ranks[from as usize].clone(), to, count);
        let channels = &mut ranks[to as usize].record.channels;
        let channel = channels.entry((WORLD, Peer::Rank(Rank(from)))).or_default();
        channel.received.entry(0).or_default().count = count;
    }
    snapshot(Source::Records, &ranks)
}

fn reducing() -> Process {
    collecting(WORLD, &[], "Allreduce").through(&["app:norm"])
}

fn receiving(from: impl Into<Option<u32>>) -> Process {
    inside("Recv").receives(WORLD, from)
}

/// Rank 2 waits for rank 1, which has sent it 6 messages.
fn ring(others: u64) -> Snapshot {
    let ranks = vec![reducing(), reducing(), receiving(1), reducing()];
    job(
        ranks,
        &[(0, 1, others), (1, 2, 6), (2, 3, others), (3, 0, others)],
    )
}

#[test]
fn the_other_ranks_tell_a_missing_send_from_a_receive_too_many() {
    let words = expect_in(&ring(7), &[("wait-cycle", "1")]);
    assert!(
        words.contains("rank 1 left out a send: rank 2 waits"),
        "{words}"
    );
    expect_in(&ring(6), &[("wait-cycle", "2")]);
}

#[test]
fn a_worker_that_has_not_reported_is_found_behind_a_wildcard() {
    let done = || inside("Finalize");
    let ranks = || vec![receiving(None), done(), done(), done()];
    expect_in(
        &job(ranks(), &[(1, 0, 1), (3, 0, 1)]),
        &[("no-partner", "2")],
    );
    let all = [(1, 0, 1), (2, 0, 1), (3, 0, 1)];
    expect_in(&job(ranks(), &all), &[("no-partner", "0")]);
}

#[test]
fn a_sender_in_its_next_receive_is_blamed_only_if_it_lags_furthest() {
    let chain = |counts: [u64; 4]| {
        let messages = [(0, 1), (1, 0), (1, 2), (2, 1)].into_iter().zip(counts);
        let messages = Vec::from_iter(messages.map(|((from, to), count)| (from, to, count)));
        job(vec![receiving(1), receiving(0), receiving(1)], &messages)
    };
    expect_in(&chain([6, 7, 7, 7]), &[("wait-cycle", "0")]);
    expect_in(&chain([6, 6, 7, 7]), &[("receive-cycle", "0-1")]);
}

#[test]
fn without_other_senders_the_values_of_a_branch_decide_whether_both_are_blamed() {
    for (name, values, culprits) in [("found", [3, 0], "0-1"), ("me", [0, 1], "0")] {
        let mut snapshot = job(vec![receiving(1), reducing()], &[]);
        let open = Report::new(&snapshot, Detail::Program).open_divergences();
        let (path, function) = ("/src/app.c".to_owned(), None);
        let line = SourceLine { path, line: 9 };
        let variable = Variable {
            line: line.clone(),
            function: function.clone(),
            name: name.to_owned(),
            role: VariableRole::Operand,
        };
        let kind = BranchKind::Condition;
        let readings = values.into_iter().zip(0..);
        let readings =
            readings.map(|(it, rank)| ((variable.clone(), Reading::Signed(it)), Rank(rank).into()));
        let decision = Decision {
            branches: vec![Branch {
                line,
                function,
                kind,
            }],
            values: readings.collect(),
            ..Decision::default()
        };
        snapshot.decisions.insert(open[0].clone(), decision);
        expect_in(&snapshot, &[("wait-cycle", culprits)]);
    }
}
