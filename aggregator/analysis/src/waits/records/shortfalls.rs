//! Whether a rank has sent fewer messages than its peers, when another waits for its next one.

use std::collections::BTreeMap;

use whyhang_model::{
    CodeAddress, CommunicatorId, PackedChannel, Peer, Rank, RankSet, Snapshot, Tag,
};

use super::outstanding::{bucket, counts};
use crate::waits::graph::{Need, NeedKind, WaitGraph};
use crate::waits::states::StateClasses;

/// The receives that are looked at in all and of one sender, their distinct tags, and the channels
/// that each is compared with.
const MAX_RECEIVES: usize = 1024;
const MAX_RECEIVES_EACH: usize = 32;
const MAX_TAGS: usize = 8;
const MAX_PEERS: usize = 2048;

/// A message that a rank waits for, and that its sender has not sent.
#[derive(Clone, Copy)]
pub struct Unsent {
    pub from: Rank,
    pub to: Rank,
    pub object: CommunicatorId,
    pub tag: Tag,
    /// How many like it the sender has sent to this receiver.
    pub sent: u64,
    pub peers: Peers,
}

/// What has been sent between other ranks, with the same tag and from the same line.
#[derive(Clone, Copy, PartialEq)]
pub enum Peers {
    /// Most have sent more, so the sender has left out a send.
    Ahead {
        sent: u64,
        site: Option<CodeAddress>,
    },
    /// Most have sent as many, so the receive is one too many.
    Level,
    Unknown,
}

/// The messages with one tag from one rank to another.
#[derive(Clone, Copy)]
struct Sent {
    from: Rank,
    to: Rank,
    count: u64,
    site: Option<CodeAddress>,
}

struct Comparer<'a, 'w> {
    snapshot: &'a Snapshot,
    waits: &'w WaitGraph<'w>,
    states: &'w StateClasses<'w>,
    samples: BTreeMap<(CommunicatorId, Tag), Vec<Sent>>,
}

/// For the receives of `receivers`. A sender counts if it has gone on to a collective or to
/// `MPI_Finalize`, or if it waits for messages and lags further behind than their senders do.
pub fn find(snapshot: &Snapshot, waits: &WaitGraph, receivers: &RankSet) -> Vec<Unsent> {
    let Some((_, states)) = &waits.evidence else {
        return Vec::new();
    };
    let mut comparer = Comparer {
        snapshot,
        waits,
        states,
        samples: BTreeMap::new(),
    };
    let needs = waits.waiters.needs_of(receivers);
    let receives = needs.filter(|(_, call, need)| is_receive(need) && !call.is_on_window());
    let (mut found, mut has_seen_wildcard) = (Vec::new(), false);
    for (to, _, need) in receives.take(MAX_RECEIVES) {
        match need.kind {
            NeedKind::Receive {
                from: Peer::Any,
                tag,
                ..
            } if !has_seen_wildcard => {
                // It takes a pass over all members.
                has_seen_wildcard = true;
                found.extend(
                    comparer
                        .of_wildcard(to, need.object, tag)
                        .into_iter()
                        .flatten(),
                );
            }
            _ => found.extend(comparer.of_receive(to, need)),
        }
    }
    found
}

fn is_receive(need: &Need) -> bool {
    matches!(need.kind, NeedKind::Receive { .. })
}

/// How many messages of a channel have this tag, as far as its buckets tell, and the latest's site.
fn tally(channel: PackedChannel, tag: Tag) -> (u64, Option<CodeAddress>) {
    match tag {
        Tag::Value(tag) => (
            channel.sent.get(bucket(tag)).map_or(0, |it| it.count),
            channel.last_send_in(bucket(tag)).and_then(|it| it.site),
        ),
        Tag::Any => (
            (channel.sent.iter()).fold(0, |sum, (_, it)| it.count.saturating_add(sum)),
            channel.last_send().map(|(_, site)| site),
        ),
    }
}

impl Comparer<'_, '_> {
    fn has_gone_on(&self, rank: Rank) -> bool {
        let mut needs = self.waits.waiters.calls_of(rank).flat_map(|it| it.1);
        self.waits.finalizing.contains(rank)
            || needs.any(|it| matches!(it.kind, NeedKind::Collective { .. }))
    }

    fn sent(&self, object: CommunicatorId, tag: Tag, from: Rank, to: Rank) -> Option<Sent> {
        let record = self
            .states
            .of(from)?
            .record
            .filter(|it| counts(it, object))?;
        let channel = record.channel(object, from, to);
        let (count, site) = channel.map_or((0, None), |it| tally(it, tag));
        Some(Sent {
            from,
            to,
            count,
            site,
        })
    }

    /// Some of the channels whose latest message of its bucket had this tag.
    fn sample(&mut self, object: CommunicatorId, tag: Tag) -> Option<&[Sent]> {
        (self.samples.len() < MAX_TAGS || self.samples.contains_key(&(object, tag)))
            .then_some(())?;
        let records = self.states.recorded().filter(|it| counts(it.1, object));
        let all = records.flat_map(|(class, record)| {
            let channels = record.channels.iter().filter(move |((on, _), channel)| {
                let last = |tag| Some(channel.last_send_in(bucket(tag))?.tag);
                *on == object && !matches!(tag, Tag::Value(tag) if last(tag) != Some(tag))
            });
            channels.flat_map(move |((_, peer), channel)| {
                let (count, site) = tally(channel, tag);
                (class.ranks.iter().take_while(move |_| count > 0)).filter_map(move |from| {
                    match peer.of(from) {
                        Peer::Rank(to) => Some(Sent {
                            from,
                            to,
                            count,
                            site,
                        }),
                        _ => None,
                    }
                })
            })
        });
        Some((self.samples.entry((object, tag))).or_insert_with(|| all.take(MAX_PEERS).collect()))
    }

    /// With how many messages the sender lags behind the furthest of its peers, if it has any.
    fn compare(&mut self, to: Rank, need: &Need) -> Option<(Unsent, Option<u64>)> {
        let NeedKind::Receive {
            from: Peer::Rank(from),
            tag,
            ..
        } = need.kind
        else {
            return None;
        };
        let (object, waits) = (need.object, self.waits);
        let own = self.sent(object, tag, from, to)?;
        let offset = |it: &Sent| it.to.0.wrapping_sub(it.from.0);
        let is_alike = |it: &&Sent| match own.count {
            _ if (it.from, it.to) == (from, to) => false,
            0 => it.from == from || it.to == to || offset(it) == offset(&own),
            _ => it.site == own.site,
        };
        let (ahead, mut level): (Vec<Sent>, Vec<_>) =
            (self.sample(object, tag)?.iter().filter(is_alike))
                .partition(|it| it.count > own.count);
        let furthest = ahead.iter().chain(&level).map(|it| it.count).max();
        // Who is held up, or is waited for too, shows nothing of what is usual.
        level.retain(|it| {
            let needs = |rank| waits.waiters.calls_of(rank).flat_map(|it| it.1);
            let is_from = |need: &Need| matches!(need.kind, NeedKind::Receive { from, .. } if from == Peer::Rank(it.from));
            !needs(it.from).any(is_receive) && !needs(it.to).any(is_from)
        });
        let peers = match ahead.iter().min_by_key(|it| it.count) {
            Some(&Sent { count, site, .. }) if ahead.len() > level.len() => {
                Peers::Ahead { sent: count, site }
            }
            _ if level.len() > ahead.len() => Peers::Level,
            _ => Peers::Unknown,
        };
        let unsent = Unsent {
            from,
            to,
            object,
            tag,
            sent: own.count,
            peers,
        };
        Some((unsent, furthest.map(|it| it.saturating_sub(own.count))))
    }

    fn of_receive(&mut self, to: Rank, need: &Need) -> Option<Unsent> {
        let (unsent, lag) = self.compare(to, need)?;
        if self.has_gone_on(unsent.from) {
            return Some(unsent);
        }
        let calls = self.waits.waiters.calls_of(unsent.from);
        let needs = Vec::from_iter(calls.flat_map(|it| it.1).take(MAX_RECEIVES_EACH));
        let lags_less = |need: &Need| {
            let theirs = self.compare(unsent.from, need).and_then(|it| it.1);
            theirs.is_some_and(|theirs| Some(theirs) < lag)
        };
        let is_behind = unsent.sent > 0 && matches!(unsent.peers, Peers::Ahead { .. });
        (is_behind && !needs.is_empty() && needs.into_iter().all(lags_less)).then_some(unsent)
    }

    /// If at least half of the members have sent the receiver equally many, and the rest fewer.
    fn of_wildcard(&mut self, to: Rank, object: CommunicatorId, tag: Tag) -> Option<Vec<Unsent>> {
        let others = &self.snapshot.objects.get(&object)?.members() - &to.into();
        // A member that sends such messages elsewhere is no sender of this receiver.
        let sample = self.sample(object, tag)?;
        sample
            .iter()
            .all(|it| it.to == to || it.from == to)
            .then_some(())?;
        let all = others.iter().map(|from| self.sent(object, tag, from, to));
        let all = all.collect::<Option<Vec<_>>>()?;
        let &Sent { count, site, .. } = all.iter().max_by_key(|it| it.count)?;
        let behind = Vec::from_iter(all.iter().filter(|it| it.count < count));
        let is_clear =
            2 * behind.len() <= all.len() && behind.iter().all(|it| self.has_gone_on(it.from));
        let unsent = |it: &Sent| Unsent {
            from: it.from,
            to,
            object,
            tag,
            sent: it.count,
            peers: Peers::Ahead { sent: count, site },
        };
        is_clear.then(|| behind.into_iter().map(unsent).collect())
    }
}
