//! The counts of a rank's latest collective calls, with world ranks.

use std::cmp::Reverse;

use whyhang_model::{Amounts, CallCounts, CommunicatorId, CountRun, FoldedPeer, Peer, Rank};
use whyhang_queues::group::RankGroup;
use whyhang_recorder_abi::calls::transfers::Pattern;
use whyhang_recorder_abi::calls::{CALLS, CallKind};
use whyhang_recorder_abi::layout::{
    KEPT_COUNTS, MAX_COUNTED_OBJECTS, MAX_RUNS, ObjectCounts, RawArray, RecordedCounts, split_peers,
};
use whyhang_target::memory::Memory;

use super::TableReader;
use crate::mpi::record::call_name;
use crate::mpi::record::plain::{plain, read_table};

/// Irregular counts grow with the square of the job, so its ranks share this many runs. Each
/// communicator's latest call comes first, and a call that does not fit is not compared.
const RUNS_IN_A_JOB: u64 = 1 << 23;
const LEAST_RUNS_OF_A_RANK: u64 = 64;
/// Visiting a communicator's members for a call, over all calls of a rank.
const MAX_VISITS: u64 = 1 << 22;

plain!(ObjectCounts);

impl<M: Memory> TableReader<'_, M> {
    pub(super) fn counts(&mut self, table: RawArray) -> Vec<CallCounts> {
        let memory = self.memory;
        let read = || read_table::<ObjectCounts>(memory, table, MAX_COUNTED_OBJECTS);
        let before = read().unwrap_or_default();
        let mut entries = Vec::new();
        for (place, object) in before.iter().enumerate() {
            let used = object
                .calls
                .iter()
                .enumerate()
                .filter(|(_, it)| it.first != 0);
            entries.extend(used.map(|(at, entry)| {
                let age = (object.latest as usize).wrapping_sub(at) % KEPT_COUNTS;
                (age, (place, at), object.object, entry)
            }));
        }
        entries.sort_by_key(|&(age, _, _, entry)| (age, Reverse(entry.last)));

        let share = RUNS_IN_A_JOB / u64::from(self.record.world_size.max(1));
        let (mut room, mut visits) = (share.clamp(LEAST_RUNS_OF_A_RANK, MAX_RUNS as u64), 0);
        let mut found = Vec::new();
        for (_, place, object, entry) in entries {
            if let Some(RankGroup::Listed(ranks)) = self.peers.get(&object) {
                visits += if entry.runs.length > 0 {
                    ranks.len() as u64
                } else {
                    0
                };
            }
            if entry.runs.length / 2 <= room
                && visits <= MAX_VISITS
                && let Some(counts) = self.call_counts(object, entry)
                && let Some(left) = room.checked_sub(counts.entries() - 1)
            {
                room = left;
                found.push((place, counts));
            }
        }
        // A rank at work may have written over an entry meanwhile, or during the first reading.
        let after = read().unwrap_or_default();
        let is_intact = |&((place, at), _): &((usize, usize), CallCounts)| {
            let fixed = |object: &ObjectCounts| {
                let entry = object.calls[at];
                let runs = (entry.runs.address, entry.runs.length);
                (object.object, entry.first, entry.summary, runs)
            };
            (before.get(place).zip(after.get(place))).is_some_and(|(old, new)| {
                let (entry, last) = (old.calls[at], new.calls[at].last);
                fixed(old) == fixed(new) && (entry.first..=last).contains(&entry.last)
            })
        };
        found.into_iter().filter(is_intact).map(|it| it.1).collect()
    }

    fn call_counts(&mut self, object: u64, entry: &RecordedCounts) -> Option<CallCounts> {
        let (summary, peers) = (entry.summary, self.peers.get(&object)?);
        let (call, is_inter) = (call_name(summary.call)?, self.inter.contains(&object));
        let CallKind::Collective(arguments) = CALLS.get(summary.call as usize)?.1 else {
            return None;
        };
        let amounts = match arguments.transfer {
            // Its count is for each member of the own group, and the groups may differ in size.
            None if is_inter && call.name().contains("scatter_block") => return None,
            None => Amounts::Common(summary.amount),
            Some(transfer) => {
                let words = read_table::<u64>(self.memory, entry.runs, 2 * MAX_RUNS)?;
                let (sent, expected) = words
                    .as_chunks()
                    .0
                    .split_at_checked(summary.amount as usize)?;
                match transfer.pattern {
                    Pattern::Neighbours => Amounts::Neighbours {
                        sent: edges(self.rank, peers, sent)?,
                        expected: edges(self.rank, peers, expected)?,
                    },
                    pattern => {
                        let own = (pattern == Pattern::Alltoall).then_some(self.rank);
                        Amounts::Members {
                            sent: runs(own, peers, sent)?,
                            expected: runs(own, peers, expected)?,
                        }
                    }
                }
            }
        };
        let root = match peers.peer(summary.root) {
            Peer::Rank(root) if !is_inter => Some(root),
            _ => None,
        };
        Some(CallCounts {
            object: CommunicatorId(object),
            first: entry.first,
            last: entry.last,
            call,
            root,
            site: self.site(summary.site),
            amounts,
        })
    }
}

fn world_rank(peers: &RankGroup, index: u32) -> Option<Rank> {
    match peers.peer(index.try_into().ok()?) {
        Peer::Rank(rank) => Some(rank),
        _ => None,
    }
}

fn edges(own: Rank, peers: &RankGroup, raw: &[[u64; 2]]) -> Option<Vec<(FoldedPeer, u64)>> {
    let edge = |&[peer, bytes]: &[u64; 2]| {
        let [offset, _] = FoldedPeer::forms(own, world_rank(peers, split_peers(peer).0)?);
        Some((offset, bytes))
    };
    raw.iter().map(edge).collect()
}

/// With `own`, peers are given from that rank, as suits a halo, unless the run has all of them.
fn runs(own: Option<Rank>, peers: &RankGroup, raw: &[[u64; 2]]) -> Option<Vec<CountRun>> {
    let is_whole =
        matches!(raw, [[ends, _]] if split_peers(*ends) == (0, peers.len().wrapping_sub(1)));
    let fold = |rank| match own.filter(|_| !is_whole) {
        Some(own) => FoldedPeer::forms(own, rank)[0],
        None => FoldedPeer::Fixed(Peer::Rank(rank)),
    };
    let runs = in_world(peers, raw)?.into_iter();
    Some(Vec::from_iter(runs.map(|(first, last, bytes)| CountRun {
        first: fold(first),
        last: fold(last),
        bytes,
    })))
}

/// The same runs in the order of world ranks.
fn in_world(peers: &RankGroup, raw: &[[u64; 2]]) -> Option<Vec<(Rank, Rank, u64)>> {
    let raw = raw.iter().map(|&[ends, bytes]| (split_peers(ends), bytes));
    let mut next = 0;
    for ((first, last), _) in raw.clone() {
        (next <= first && first <= last && last < peers.len()).then_some(())?;
        next = last + 1;
    }
    let RankGroup::Listed(ranks) = peers else {
        return Some(Vec::from_iter(
            raw.map(|((first, last), bytes)| (Rank(first), Rank(last), bytes)),
        ));
    };
    let each = ranks.iter().map(|rank| Some(((*rank)?, 0)));
    let mut each: Vec<(Rank, u64)> = each.collect::<Option<_>>()?;
    for ((first, last), bytes) in raw {
        (each[first as usize..=last as usize].iter_mut()).for_each(|peer| peer.1 = bytes);
    }
    each.sort_unstable();
    let alike = each.chunk_by(|one, other| one.1 == other.1);
    let runs = alike.map(|run| (run[0].0, run[run.len() - 1].0, run[0].1));
    Some(runs.filter(|run| run.2 != 0).collect())
}

#[cfg(test)]
mod tests {
    use whyhang_recorder_abi::layout::join_peers;

    use super::*;

    #[test]
    fn runs_follow_the_order_of_world_ranks_and_span_strangers() {
        let peers = RankGroup::Listed([9, 6, 3, 0].map(|rank| Some(Rank(rank))).into());
        let raw = [[join_peers(0, 0), 16], [join_peers(2, 3), 8]];
        let expected = vec![(Rank(0), Rank(3), 8), (Rank(9), Rank(9), 16)];
        assert_eq!(in_world(&peers, &raw), Some(expected));
        for damaged in [join_peers(2, 4), join_peers(3, 2)] {
            assert_eq!(in_world(&peers, &[[damaged, 8]]), None);
        }
    }

    #[test]
    fn regular_counts_are_the_same_on_all_ranks() {
        let peers = RankGroup::World(1000);
        let halo = |own: u32| {
            let raw = [own - 1, own + 1].map(|peer| [join_peers(peer, peer), 8]);
            runs(Some(Rank(own)), &peers, &raw).unwrap()
        };
        let even = |own| runs(Some(Rank(own)), &peers, &[[join_peers(0, 999), 8]]).unwrap();
        assert_eq!((halo(5), even(5)), (halo(700), even(700)));
    }
}
