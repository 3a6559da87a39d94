//! Comparing the flight recorders' logs of each group's members.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use whyhang_model::{CallLog, Communicator, LoggedCall, PendingTransfer, RankSet, Snapshot};

use super::{AwaitedCall, GroupWait, GroupWaits};

/// Those to which every member must give as many elements of one type.
const SIZED: [&str; 5] = [
    "all_reduce",
    "broadcast",
    "reduce",
    "_all_gather_base",
    "_reduce_scatter_base",
];

/// The first remembered collective of a group in which its members differ.
pub struct Conflict<'a> {
    pub group: &'a Communicator,
    pub number: u64,
    /// The largest first. There are at least two.
    pub sides: Vec<Side<'a>>,
}

/// Ranks that agree in a call. The log is that of the most of them.
pub struct Side<'a> {
    pub ranks: RankSet,
    pub call: &'a LoggedCall,
    pub log: &'a CallLog,
}

type Member<'a> = (&'a CallLog, &'a RankSet);

/// What all members must agree in.
pub fn signature(call: &LoggedCall) -> (&str, Vec<(&str, u64)>) {
    let inputs = (call.inputs.iter()).filter(|_| SIZED.contains(&&*call.operation));
    let count = |shape: &[u64]| shape.iter().copied().fold(1, u64::saturating_mul);
    let inputs = inputs.map(|it| (&*it.element, count(&it.shape)));
    (&call.operation, inputs.collect())
}

pub(super) fn compare<'a>(snapshot: &'a Snapshot, all: &mut GroupWaits<'a>) {
    let collectives = &snapshot.collectives;
    let logs = Vec::from_iter(&collectives.logs);
    for members in logs.chunk_by(|one, next| one.0.group == next.0.group) {
        let Some(group) = collectives.groups.get(&members[0].0.group) else {
            continue;
        };
        all.conflicts.extend(first_conflict(group, members));
        all.waits.extend(first_wait(snapshot, group, members));
        all.waits.extend(transfers(snapshot, group, members));
    }
}

fn first_conflict<'a>(group: &'a Communicator, members: &[Member<'a>]) -> Option<Conflict<'a>> {
    let (longest, _) = members.iter().max_by_key(|(log, _)| log.length())?;
    let first_difference = |(log, _): &Member| {
        (log.entries.iter().map(|entry| entry.number)).find(|&number| {
            let calls = log.call(number).zip(longest.call(number));
            calls.is_some_and(|(own, other)| own != other && signature(own) != signature(other))
        })
    };
    let number = members.iter().filter_map(first_difference).min()?;
    let mut members = members.to_vec();
    members.sort_by_key(|(_, ranks)| Reverse(ranks.len()));
    let mut sides = BTreeMap::new();
    for (log, ranks) in members {
        if let Some(call) = log.call(number) {
            let new = || Side {
                ranks: RankSet::default(),
                call,
                log,
            };
            sides.entry(signature(call)).or_insert_with(new).ranks |= ranks;
        }
    }
    let mut sides = Vec::from_iter(sides.into_values());
    sides.sort_by_key(|side| (Reverse(side.ranks.len()), side.ranks.first()));
    Some(Conflict {
        group,
        number,
        sides,
    })
}

fn first_wait<'a>(
    snapshot: &Snapshot,
    group: &'a Communicator,
    members: &[Member<'a>],
) -> Option<GroupWait<'a>> {
    let unfinished = |log: &CallLog| Some(log.entries.iter().find(|it| !it.is_finished)?.number);
    // A dump is often written after a time-out, which gloo counts as the call's end.
    let beyond_shortest = || {
        let shortest = members.iter().map(|(log, _)| log.length()).min()?;
        let entries = members.iter().flat_map(|(log, _)| &log.entries);
        let later = entries.map(|it| it.number).filter(|&it| it > shortest);
        later.min().filter(|_| super::is_of_dumps(snapshot))
    };
    let pending = members.iter().filter_map(|(log, _)| unfinished(log)).min();
    let number = pending.or_else(beyond_shortest)?;
    let begun = || members.iter().filter(|(log, _)| log.length() >= number);
    let waiting = || begun().filter(|(log, _)| pending.is_none() || unfinished(log).is_some());
    let calls = waiting().filter_map(|&(log, ranks)| Some((ranks.len(), log, log.call(number)?)));
    let (_, log, call) = calls.max_by_key(|(count, ..)| *count)?;
    let logged = &snapshot.collectives.logged;
    Some(GroupWait {
        group,
        call: AwaitedCall::Logged { number, call, log },
        waiting: RankSet::union_of(waiting().map(|it| it.1)),
        absent: &(&group.group & logged) - &RankSet::union_of(begun().map(|it| it.1)),
        unknown: &group.group - logged,
    })
}

fn transfers<'a>(
    snapshot: &Snapshot,
    group: &'a Communicator,
    members: &[Member<'a>],
) -> Vec<GroupWait<'a>> {
    let mut pending = BTreeMap::<_, (&'a PendingTransfer, RankSet)>::new();
    for &(log, ranks) in members {
        for transfer in &log.transfers {
            let known = pending.entry((transfer.is_send, transfer.peer));
            known.or_insert((transfer, RankSet::default())).1 |= ranks;
        }
    }
    let waits = pending
        .iter()
        .map(|(&(is_send, peer), (transfer, waiting))| {
            let has_counterpart = |own| {
                let others = pending.get(&(!is_send, own));
                peer.zip(others)
                    .is_some_and(|(peer, others)| others.1.contains(peer))
            };
            let is_answered =
                has_counterpart(None) || waiting.iter().all(|it| has_counterpart(Some(it)));
            let needed = RankSet::from_iter(peer.filter(|it| !is_answered && it.0 < snapshot.size));
            GroupWait {
                group,
                call: AwaitedCall::Transfer(transfer),
                waiting: waiting.clone(),
                absent: &needed & &snapshot.collectives.logged,
                unknown: &needed - &snapshot.collectives.logged,
            }
        });
    waits.collect()
}
