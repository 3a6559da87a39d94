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

/// Only items of one `kind` are folded together. `size` is the job's.
pub fn fold<K: Ord + Copy>(mut items: Vec<FoldItem<K>>, size: u32) -> Vec<Pattern<K>> {
    items.sort_by_key(|item| (item.kind, item.rank, item.peer, item.tag));
    let mut bundles = Vec::new();
    let same_pair = |a: &FoldItem<K>, b: &FoldItem<K>| {
        (a.kind, a.rank, a.peer, a.tag == Tag::Any) == (b.kind, b.rank, b.peer, b.tag == Tag::Any)
    };
    for between in items.chunk_by(same_pair) {
        let few = between.len() <= MAX_UNBUNDLED;
        for run in between.chunk_by(|a, b| !few || a.tag == b.tag) {
            let (first, sizes) = (&run[0], || run.iter().map(|item| item.bytes));
            let bundle = Bundle {
                count: run.len() as u64,
                tags: (first.tag, run[run.len() - 1].tag),
                bytes: (sizes().min().flatten(), sizes().max().flatten()),
            };
            bundles.push(((first.kind, bundle), (first.rank, first.peer)));
        }
    }
    drop(items);
    // Where ranks have tags of their own, there are as many groups as messages.
    bundles.sort_by_key(|bundle| bundle.0);
    let (mut patterns, mut pairs) = (Vec::new(), Vec::new());
    for alike in bundles.chunk_by(|a, b| a.0 == b.0) {
        let (kind, bundle) = alike[0].0;
        let pattern = |(ranks, peers)| Pattern {
            kind,
            ranks,
            peers,
            bundle,
        };
        if let &[(_, (rank, Peer::Rank(peer)))] = alike {
            patterns.push(pattern((rank.into(), Peers::Fixed(peer.into()))));
            continue;
        }
        pairs.clear();
        pairs.extend(alike.iter().map(|it| it.1));
        patterns.extend(relate(&pairs, size).into_iter().map(pattern));
    }
    patterns
}

/// Each pair goes with the more common of its peer and its distance.
fn relate(pairs: &[(Rank, Peer)], size: u32) -> Vec<(RankSet, Peers)> {
    let size = i64::from(size.max(1));
    let readings = |&(rank, peer): &(Rank, Peer)| {
        let Peer::Rank(other) = peer else {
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
    };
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
