//! Folding many messages into few patterns, such as "ranks 0-63 receive from the rank above".

use std::collections::BTreeMap;
use std::hash::Hash;

use foldhash::HashMap;
use whyhang_model::{Peer, Rank, RankSet, Tag};

/// How a rank's peer follows from the rank.
#[derive(Clone, PartialEq, Eq)]
pub enum Peers {
    Fixed(RankSet),
    /// Round the ends of the job.
    Offset(i64),
    Any,
    Unknown,
}

/// The messages between one rank and one peer that are alike but for tags and sizes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bundle {
    pub count: u64,
    pub tags: (Tag, Tag),
    pub bytes: (Option<u64>, Option<u64>),
}

pub struct Pattern<K> {
    pub kind: K,
    pub ranks: RankSet,
    pub peers: Peers,
    pub bundle: Bundle,
}

pub struct FoldItem<K> {
    pub kind: K,
    pub rank: Rank,
    pub peer: Peer,
    pub tag: Tag,
    pub bytes: Option<u64>,
}

/// A peer's rank, its distance, or neither.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Relation {
    Is(Peer),
    Offset(i64),
}

/// Up to this many messages to one peer keep their own tags.
const MAX_UNBUNDLED: usize = 2;
/// A tag, or any tag.
const TAG_BITS: u32 = 33;
/// Each of so many may be compared with each other.
const FEW_PAIRS: usize = 8;

/// Only items of one `kind` are folded together. `size` is the job's.
pub fn fold<K: Ord + Copy>(
    items: impl IntoIterator<Item = FoldItem<K>>,
    size: u32,
) -> Vec<Pattern<K>> {
    let mut patterns = Vec::new();
    fold_each(items, size, |pattern| patterns.push(pattern));
    patterns
}

/// The same without keeping them: where ranks have tags of their own, there are as many patterns
/// as messages.
pub fn fold_each<K: Ord + Copy>(
    items: impl IntoIterator<Item = FoldItem<K>>,
    size: u32,
    mut take: impl FnMut(Pattern<K>),
) {
    let mut by_kind = BTreeMap::<K, Vec<FoldItem<()>>>::new();
    for item in items {
        by_kind.entry(item.kind).or_default().push(FoldItem {
            kind: (),
            rank: item.rank,
            peer: item.peer,
            tag: item.tag,
            bytes: item.bytes,
        });
    }
    for (kind, items) in by_kind {
        fold_one_kind(items, size, &mut |bundle, ranks, peers| {
            take(Pattern {
                kind,
                ranks,
                peers,
                bundle,
            })
        });
    }
}

fn fold_one_kind(
    mut items: Vec<FoldItem<()>>,
    size: u32,
    take: &mut dyn FnMut(Bundle, RankSet, Peers),
) {
    items.sort_by_key(|item| item.rank);
    for own in items.chunk_by_mut(|a, b| a.rank == b.rank) {
        own.sort_by_key(|item| (item.peer, item.tag));
    }
    // The first item of each bundle, after the start of the bundle's order, which is much cheaper
    // to sort by. That begins with the bundle's length.
    let (mut runs, mut first) = (Vec::with_capacity(items.len()), 0);
    let same_pair = |a: &FoldItem<()>, b: &FoldItem<()>| {
        (a.rank, a.peer, a.tag == Tag::Any) == (b.rank, b.peer, b.tag == Tag::Any)
    };
    for between in items.chunk_by(same_pair) {
        let few = between.len() <= MAX_UNBUNDLED;
        for run in between.chunk_by(|a, b| !few || a.tag == b.tag) {
            let tag = match run[0].tag {
                Tag::Value(tag) => i64::from(tag) - i64::from(i32::MIN),
                Tag::Any => 1 << 32,
            };
            runs.push(((run.len() as u64) << TAG_BITS | tag as u64, first));
            first += run.len();
        }
    }
    runs.sort_by_key(|run| run.0);
    let bundle_of = |&(order, first): &(u64, usize)| {
        let run = &items[first..][..(order >> TAG_BITS) as usize];
        let sizes = || run.iter().map(|item| item.bytes);
        Bundle {
            count: run.len() as u64,
            tags: (run[0].tag, run[run.len() - 1].tag),
            bytes: (sizes().min().flatten(), sizes().max().flatten()),
        }
    };
    let mut pairs = Vec::new();
    for similar in runs.chunk_by_mut(|a, b| a.0 == b.0) {
        // Mostly they are all alike, and a list of a million bundles would be the main cost.
        let model = bundle_of(&similar[0]);
        let are_alike = similar[1..].iter().all(|run| bundle_of(run) == model);
        if !are_alike {
            similar.sort_by_cached_key(bundle_of);
        }
        for alike in similar.chunk_by(|a, b| are_alike || bundle_of(a) == bundle_of(b)) {
            let bundle = bundle_of(&alike[0]);
            pairs.clear();
            pairs.extend(
                alike
                    .iter()
                    .map(|run| (items[run.1].rank, items[run.1].peer)),
            );
            if are_unrelated(&pairs, size) {
                for &(rank, peer) in &pairs {
                    if let Peer::Rank(peer) = peer {
                        take(bundle, rank.into(), Peers::Fixed(peer.into()));
                    }
                }
            } else {
                (relate(&pairs, size).into_iter()).for_each(|it| take(bundle, it.0, it.1));
            }
        }
    }
}

/// Whether they are few, and no two share a rank, a peer or a distance. Each then is a pattern.
fn are_unrelated(pairs: &[(Rank, Peer)], size: u32) -> bool {
    let differ = |one: &(Rank, Peer), other: &(Rank, Peer)| {
        one.0 != other.0
            && one.1 != other.1
            && readings(one, size).unzip().0 != readings(other, size).unzip().0
    };
    pairs.len() <= FEW_PAIRS
        && pairs.iter().enumerate().all(|(at, one)| {
            matches!(one.1, Peer::Rank(_)) && pairs[..at].iter().all(|other| differ(one, other))
        })
}

/// The peer's distance and its rank.
#[inline]
fn readings(&(rank, peer): &(Rank, Peer), size: u32) -> Option<(i64, Rank)> {
    let (Peer::Rank(other), size) = (peer, i64::from(size.max(1))) else {
        return None;
    };
    let ahead = match i64::from(other.0) - i64::from(rank.0) {
        near if (0..size).contains(&near) => near,
        far => far.rem_euclid(size),
    };
    Some((
        if ahead > size / 2 {
            ahead - size
        } else {
            ahead
        },
        other,
    ))
}

/// Each pair goes with the more common of its peer and its distance.
fn relate(pairs: &[(Rank, Peer)], size: u32) -> Vec<(RankSet, Peers)> {
    let readings = |pair| readings(pair, size);
    let offsets = repeated(pairs.iter().filter_map(readings).map(|(offset, _)| offset));
    let ranks = repeated(pairs.iter().filter_map(readings).map(|(_, rank)| rank));
    let mut chosen = BTreeMap::<Relation, Vec<Rank>>::new();
    for pair in pairs {
        let relation = match readings(pair) {
            Some((offset, rank)) if offsets.get(&offset) > ranks.get(&rank) => {
                Relation::Offset(offset)
            }
            _ => Relation::Is(pair.1),
        };
        chosen.entry(relation).or_default().push(pair.0);
    }

    // The same ranks may do the same with many peers, as a root does.
    let (mut fixed, mut others) = (BTreeMap::<Vec<Rank>, Vec<Rank>>::new(), Vec::new());
    for (relation, ranks) in chosen {
        let peers = match relation {
            Relation::Is(Peer::Rank(peer)) => {
                fixed.entry(ranks).or_default().push(peer);
                continue;
            }
            Relation::Is(Peer::Any) => Peers::Any,
            Relation::Is(Peer::Unknown) => Peers::Unknown,
            Relation::Offset(offset) => Peers::Offset(offset),
        };
        others.push((RankSet::from_iter(ranks), peers));
    }
    let fixed = fixed.into_iter().map(|(ranks, peers)| {
        (
            RankSet::from_iter(ranks),
            Peers::Fixed(RankSet::from_iter(peers)),
        )
    });
    others.into_iter().chain(fixed).collect()
}

/// How often each value occurs that does so more than once.
fn repeated<T: Ord + Hash + Copy>(values: impl Iterator<Item = T>) -> HashMap<T, usize> {
    let mut values = Vec::from_iter(values);
    // They are nearly in order, which the stable sort makes use of.
    values.sort();
    let runs = values.chunk_by(T::eq).filter(|run| run.len() > 1);
    runs.map(|run| (run[0], run.len())).collect()
}

#[cfg(test)]
mod tests {
    use proptest::collection::btree_set;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn unrelated_pairs_would_not_have_folded(pairs in btree_set((0..12u32, 0..12u32), 1..5)) {
            let pairs = Vec::from_iter(pairs.iter().map(|&(own, peer)| (Rank(own), Rank(peer))));
            let alone = pairs.iter().map(|&(own, peer)| (own.into(), Peers::Fixed(peer.into())));
            let pairs = Vec::from_iter(pairs.iter().map(|&(own, peer)| (own, Peer::Rank(peer))));
            prop_assert!(!are_unrelated(&pairs, 12) || alone.eq(relate(&pairs, 12)));
        }
    }
}
