//! Comparing the two ends of each edge of a neighbourhood collective.

use whyhang_model::{Amounts, Peer, Rank, RankSet};

use super::{Pair, Pairs, Rows};

/// Libraries differ in how they pair repeated edges, so only their sizes are compared, not their
/// order.
pub fn compare(rows: &Rows, affected: &RankSet) -> Option<Pairs> {
    let known = RankSet::union_of(rows.iter().map(|it| it.1));
    let mut ends = Vec::<(Rank, Rank, bool, u64)>::new();
    for &(counts, ranks) in rows {
        let Amounts::Neighbours { sent, expected } = &counts.amounts else {
            return None;
        };
        for own in ranks.iter() {
            for (edges, is_expected) in [(sent, false), (expected, true)] {
                for &(peer, bytes) in edges {
                    if let Peer::Rank(peer) = peer.of(own)
                        && known.contains(peer)
                    {
                        let (from, to) = if is_expected {
                            (peer, own)
                        } else {
                            (own, peer)
                        };
                        ends.push((from, to, is_expected, bytes));
                    }
                }
            }
        }
    }
    ends.sort_unstable();
    let by_pair = ends.chunk_by(|one, other| (one.0, one.1) == (other.0, other.1));
    let pairs = Vec::from_iter(by_pair.filter_map(|ends| {
        let (sent, expected) = ends.split_at(ends.partition_point(|end| !end.2));
        let bytes = |side: &[(_, _, _, u64)], at: usize| side.get(at).map_or(0, |end| end.3);
        let edges = (sent.len() != expected.len()).then_some((sent.len(), expected.len()));
        let at = (0..sent.len()).find(|&at| bytes(sent, at) != bytes(expected, at));
        let at = edges.map(|_| 0).or(at)?;
        Some(Pair {
            sender: ends[0].0,
            receiver: ends[0].1,
            sent: bytes(sent, at),
            expected: bytes(expected, at),
            edges,
        })
    }));
    let example = *pairs.iter().max_by_key(|pair| pair.weight(affected))?;
    let involved = RankSet::from_iter(pairs.iter().flat_map(|it| [it.sender, it.receiver]));
    let is_in_all = |rank: &Rank| {
        pairs
            .iter()
            .all(|it| [it.sender, it.receiver].contains(rank))
    };
    // Neighbours that agree with all others are not at fault for the one that they share.
    let odd = [example.sender, example.receiver]
        .into_iter()
        .find(is_in_all);
    Some(Pairs {
        example,
        culprits: (odd.filter(|_| involved.len() > 2)).map_or(involved.clone(), RankSet::from),
        involved,
    })
}
