//! The arguments of calls, folded over ranks and put into words.

use std::collections::BTreeMap;

use whyhang_model::{
    Arguments, CommunicatorArgument, FoldedPeer, Peer, RankArgument, RankSet, Snapshot, Tag,
    Transfer,
};

use super::Messages;
use super::blocking::Request;
use super::fold::{FoldItem, Pattern, Peers, fold};
use super::words::{Predicate, tags};
use crate::wording::english;

/// Ranks whose calls are alike.
pub struct CallGroup<'a> {
    pub ranks: RankSet,
    call: &'a str,
    communicator: Option<&'a str>,
    details: Details,
}

enum Details {
    /// One direction of a point-to-point call.
    Transfer(Side, Pattern<()>),
    Collective {
        root: Option<RankArgument>,
        counts: Option<(u64, u64)>,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Side {
    is_send: bool,
    /// None for a peer that is in the pattern.
    peer: Option<RankArgument<()>>,
    has_tag: bool,
    /// The pattern's sizes are in elements, and not in bytes.
    is_count: bool,
}

/// The ranks whose arguments may be shown.
pub fn shown<'a>(
    snapshot: &'a Snapshot,
    messages: &Messages,
) -> impl Iterator<Item = (&'a [Arguments<FoldedPeer>], RankSet)> {
    let all = snapshot.arguments.iter();
    all.map(|(calls, ranks)| (&calls[..], ranks - &messages.disagreeing))
}

/// Unless `with_queued`, those are left out that only repeat an entry of the queues.
pub fn groups<'a>(
    snapshot: &'a Snapshot,
    messages: &'a Messages,
    with_queued: bool,
) -> Vec<CallGroup<'a>> {
    let (mut items, mut collectives) = (Vec::new(), BTreeMap::<_, (RankSet, Vec<u64>)>::new());
    let queued = &messages.read - &messages.with_vague_requests;
    for (calls, ranks) in shown(snapshot, messages).filter(|(_, ranks)| !ranks.is_empty()) {
        for call in calls {
            let id = messages.communicators.id_of(call.communicator);
            let on =
                (call.communicator != CommunicatorArgument::Unknown).then(|| messages.name(id));
            let sides = [(true, call.send), (false, call.receive)].into_iter();
            let sides = Vec::from_iter(sides.filter_map(|(is_send, it)| Some((is_send, it?))));
            if sides.is_empty() {
                let root = call.root.filter(|&root| root != RankArgument::UNKNOWN);
                if on.is_some() || root.is_some() || call.count.is_some() {
                    let key = (call.call.name(), on, root, call.count.is_some());
                    let (callers, counts) = collectives.entry(key).or_default();
                    *callers |= &ranks;
                    counts.extend(call.count);
                }
                continue;
            }
            let is_queued = !Request::all_of(call, &messages.communicators).is_empty();
            let ranks = match is_queued && !with_queued {
                true => &(&ranks - &queued),
                false => &ranks,
            };
            for (is_send, transfer) in sides
                .into_iter()
                .filter(|it| on.is_some() || is_known(it.1))
            {
                let (side, peer) = Side::of(is_send, transfer);
                items.extend(ranks.iter().map(|rank| FoldItem {
                    kind: (side, call.call.name(), on),
                    rank,
                    peer: peer.of(rank),
                    tag: transfer.tag.unwrap_or(Tag::Any),
                    bytes: transfer.bytes.or(transfer.count),
                }));
            }
        }
    }
    let transfers = fold(items, snapshot.size).into_iter().map(|pattern| {
        let (side, call, communicator) = pattern.kind;
        let rest = Pattern {
            kind: (),
            ranks: RankSet::default(),
            peers: pattern.peers,
            bundle: pattern.bundle,
        };
        CallGroup {
            ranks: pattern.ranks,
            call,
            communicator,
            details: Details::Transfer(side, rest),
        }
    });
    let collectives = collectives.into_iter().map(|(key, (ranks, counts))| {
        let ((call, communicator, root, _), counts) = (key, counts.iter().copied());
        let counts = counts.clone().min().zip(counts.max());
        CallGroup {
            ranks,
            call,
            communicator,
            details: Details::Collective { root, counts },
        }
    });
    transfers.chain(collectives).collect()
}

fn is_known(transfer: Transfer<FoldedPeer>) -> bool {
    transfer != Transfer::UNKNOWN.map_peer(FoldedPeer::Fixed)
}

impl Side {
    fn of(is_send: bool, transfer: Transfer<FoldedPeer>) -> (Self, FoldedPeer) {
        let (own, peer) = match transfer.peer {
            RankArgument::World(peer) => (None, peer),
            other => (Some(other.map(drop)), FoldedPeer::Fixed(Peer::Unknown)),
        };
        let side = Self {
            is_send,
            peer: own,
            has_tag: transfer.tag.is_some(),
            is_count: transfer.bytes.is_none(),
        };
        (side, peer)
    }

    fn words(self, pattern: &Pattern<()>) -> (String, Option<&Peers>, Vec<String>) {
        let (unfolded, peers) = match (self.peer, &pattern.peers) {
            (Some(peer), _) => (rank_words(peer.map(|()| Peer::Unknown)), None),
            (None, Peers::Unknown) => (rank_words(RankArgument::UNKNOWN), None),
            (None, known) => (String::new(), Some(known)),
        };
        let way = if self.is_send { "to" } else { "from" };
        let mut parts = Vec::from_iter(self.has_tag.then(|| tags(pattern.bundle.tags)));
        let (least, most) = pattern.bundle.bytes;
        parts.extend(least.zip(most).map(|range| match self.is_count {
            true => count_words(range),
            false if range.0 == range.1 => english::count(range.0, "byte"),
            false => format!("{} bytes", range_words(range)),
        }));
        (format!("{way} {unfolded}"), peers, parts)
    }
}

impl CallGroup<'_> {
    /// Without its subject, which is some of its `ranks`: `is in MPI_Recv from rank 2, tag 5, on halo`
    pub fn predicate(&self, ranks: &RankSet) -> Predicate {
        let lead = format!("{} in {}", english::agree(ranks, "is", "are"), self.call);
        let on = self.communicator.map(|name| format!("on {name}"));
        match &self.details {
            Details::Transfer(side, pattern) => {
                let (way, peers, mut parts) = side.words(pattern);
                parts.extend(on);
                Predicate::new(format!("{lead} {way}"), peers, &parts)
            }
            Details::Collective { root, counts } => {
                let root = root.map(|root| format!("{} as root", rank_words(root)));
                let mut parts = Vec::from_iter(root.into_iter().chain(counts.map(count_words)));
                if let Some(first) = parts.first_mut() {
                    first.insert_str(0, "with ");
                }
                parts.extend(on);
                Predicate::new(format!("{lead} {}", parts.join(", ")), None, &[])
            }
        }
    }
}

fn rank_words(rank: RankArgument) -> String {
    match rank {
        RankArgument::World(Peer::Unknown) => "an unknown rank".to_owned(),
        RankArgument::World(peer) => english::peer(peer),
        RankArgument::Local(number) => format!("the communicator's rank {number}"),
        RankArgument::Null => "MPI_PROC_NULL".to_owned(),
    }
}

fn count_words(range: (u64, u64)) -> String {
    let noun = if range.0 == range.1 {
        "count"
    } else {
        "counts"
    };
    format!("{noun} {}", range_words(range))
}

fn range_words((least, most): (u64, u64)) -> String {
    match least == most {
        true => english::number(most),
        false => format!("{} to {}", english::number(least), english::number(most)),
    }
}
