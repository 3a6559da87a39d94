//! Which messages are outstanding: sent, by the counts of senders and receivers, but not received.

use std::cell::OnceCell;
use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::RandomState;
use smallvec::SmallVec;
use whyhang_model::{
    CommunicatorId, FoldedPeer, OperationKind, PackedChannel, Peer, Purpose, Queue, Rank, RankSet,
    Snapshot, TAG_BUCKETS, Tag, Tallies, read_ahead,
};

use crate::waits::graph::UnmatchedMessage;
use crate::waits::states::{BATCH, Operation, Record, StateClass, StateClasses};

/// What a receive asks for.
type ReceiveKey = (CommunicatorId, FoldedPeer, Tag);

/// The buckets of a channel in which something is outstanding.
type Buckets = SmallVec<[Outstanding; 2]>;

/// A search through so few receives is slower than a look at each.
const FEW_RECEIVES: usize = 16;

pub struct MessageBalance<'a, 's> {
    snapshot: &'a Snapshot,
    states: &'s StateClasses<'a>,
    /// Who has ever sent on an object to a rank that waits for any sender.
    senders: OnceCell<HashMap<(CommunicatorId, Rank), Vec<Rank>>>,
    /// The pending receives of one class after another, with their orders. Those of each are sorted.
    posted: Vec<(ReceiveKey, u64)>,
    /// Where those of each class begin, and where the last end.
    first_posted: Vec<u32>,
    /// The tags that the queues show as unexpected, by sender, receiver and bucket.
    arrived: OnceCell<HashMap<(Rank, Rank, u32), Vec<i32>>>,
}

/// Messages of one bucket that were sent and whose receives have not returned.
#[derive(Clone, Copy)]
pub struct Outstanding {
    bucket: u32,
    pub count: u64,
    /// Set if they all have this one.
    pub tag: Option<i32>,
    tags: u64,
    squares: u64,
}

impl Outstanding {
    pub fn may_fit(&self, tag: Tag) -> bool {
        match (tag, self.tag) {
            (Tag::Any, _) => true,
            (Tag::Value(tag), Some(own)) => tag == own,
            (Tag::Value(tag), None) => bucket(tag) == self.bucket && self.may_include(tag),
        }
    }

    /// Whether the sums, less this tag, could be those of the other messages.
    fn may_include(&self, tag: i32) -> bool {
        // Past this, the sums may have wrapped.
        if self.count.max(self.tags) > u32::MAX.into() {
            return true;
        }
        let (others, tag) = (i128::from(self.count) - 1, i128::from(tag));
        let (sum, squares) = (
            i128::from(self.tags) - tag,
            i128::from(self.squares) - tag * tag,
        );
        sum >= 0 && squares <= sum * sum && sum * sum <= others * squares
    }
}

pub fn bucket(tag: i32) -> u32 {
    tag as u32 % TAG_BUCKETS
}

/// Whether the record's counts on this object miss nothing.
pub fn counts(record: &Record, object: CommunicatorId) -> bool {
    record.complete && (record.objects.get(&object)).is_some_and(|state| !state.uncounted)
}

impl<'a, 's> MessageBalance<'a, 's> {
    pub fn new(snapshot: &'a Snapshot, states: &'s StateClasses<'a>) -> Self {
        let (mut posted, mut first_posted) = (Vec::new(), vec![0]);
        for batch in states.all.chunks(BATCH) {
            for record in batch.iter().filter_map(|class| class.record) {
                read_ahead(&record.operations, |operation| operation.bytes);
            }
            for class in batch {
                let first = posted.len();
                posted.extend(receives(class));
                posted[first..].sort_unstable();
                first_posted.push(posted.len() as u32);
            }
        }
        Self {
            snapshot,
            states,
            senders: OnceCell::new(),
            posted,
            first_posted,
            arrived: OnceCell::new(),
        }
    }

    /// Fetches what is needed to judge the operations of `ranks`: their records and their peers'.
    pub fn read_ahead(&self, ranks: &[(Rank, &StateClass<'a>)]) {
        const MAX_PEERS_EACH: usize = 32;
        if self.states.are_cached() {
            return;
        }
        let own = Vec::from_iter(ranks.iter().map(|(_, class)| **class));
        self.states.read_ahead(&own);
        for record in own.iter().filter_map(|class| class.record) {
            read_ahead(&record.operations, |operation| operation.bytes);
        }
        let mut peers = Vec::new();
        for (rank, class) in ranks {
            let operations = class.record.map_or(&[][..], |record| &record.operations);
            for operation in operations.iter().take(MAX_PEERS_EACH) {
                if let Peer::Rank(peer) = operation.peer.of(*rank)
                    && peers.last() != Some(&peer)
                {
                    peers.push(peer);
                }
            }
        }
        let peers = peers.into_iter().filter_map(|peer| self.states.of(peer));
        let peers = Vec::from_iter(peers.copied());
        let posted = Vec::from_iter(peers.iter().map(|class| self.posted_in(class)));
        self.states.read_ahead(&peers);
        (posted.into_iter()).for_each(|all| read_ahead(all, |&(_, order)| order));
    }

    #[inline]
    fn posted_in(&self, class: &StateClass) -> &[(ReceiveKey, u64)] {
        let first = |number: usize| self.first_posted[number] as usize;
        &self.posted[first(class.number)..first(class.number + 1)]
    }

    fn posted_by(&self, rank: Rank) -> &[(ReceiveKey, u64)] {
        (self.states.of(rank)).map_or(&[], |class| self.posted_in(class))
    }

    /// None if that cannot be told.
    pub fn outstanding(&self, object: CommunicatorId, from: Rank, to: Rank) -> Option<Buckets> {
        let channel = |own, peer| {
            let record = self.states.of(own)?.record?;
            counts(record, object).then(|| record.channel(object, own, peer))
        };
        difference(
            channel(from, to)?.map(|it| it.sent).unwrap_or_default(),
            channel(to, from)?.map(|it| it.received).unwrap_or_default(),
        )
    }

    /// The tags in this bucket that have arrived at `to` unasked, on any communicator.
    pub fn arrived(&self, from: Rank, to: Rank, bucket: u32) -> &[i32] {
        (self.arrived.get_or_init(|| arrived(self.snapshot)))
            .get(&(from, to, bucket))
            .map_or(&[], |tags| tags)
    }

    /// Known only if `to` has a receive or a probe for any sender.
    pub fn senders(&self, object: CommunicatorId, to: Rank) -> &[Rank] {
        (self
            .senders
            .get_or_init(|| senders_to_wildcards(self.states)))
        .get(&(object, to))
        .map_or(&[], |senders| senders)
    }

    /// The receives of `to` that ask for just this, and were posted before `order`.
    pub fn posted_before(&self, to: Rank, key: ReceiveKey, order: u64) -> u64 {
        let posted = self.posted_by(to);
        if posted.len() <= FEW_RECEIVES {
            return posted
                .iter()
                .filter(|it| it.0 == key && it.1 < order)
                .count() as u64;
        }
        let below = |order| posted.partition_point(|&it| it < (key, order));
        (below(order) - below(0)) as u64
    }

    /// The receives of `to` that would accept this message.
    pub fn posted_for(&self, object: CommunicatorId, from: Rank, to: Rank, tag: Tag) -> u64 {
        let [offset, fixed] = FoldedPeer::forms(to, from);
        let (peers, posted) = (
            [offset, fixed, FoldedPeer::Fixed(Peer::Any)],
            self.posted_by(to),
        );
        if posted.len() <= FEW_RECEIVES {
            let accepts = |&&((on, peer, wanted), _): &&(ReceiveKey, u64)| {
                (wanted == tag || wanted == Tag::Any) && on == object && peers.contains(&peer)
            };
            return posted.iter().filter(accepts).count() as u64;
        }
        let keys = peers.map(|from| [tag, Tag::Any].map(|tag| (object, from, tag)));
        keys.as_flattened()
            .iter()
            .map(|&key| self.posted_before(to, key, u64::MAX))
            .sum()
    }

    pub fn unmatched(&self) -> Vec<UnmatchedMessage> {
        let (is_behind, mut unmatched) = (self.lack_messages(), Vec::new());
        if !is_behind.contains(&true) {
            return unmatched;
        }
        let is_behind = |rank: Rank| is_behind.get(rank.index()) == Some(&true);
        for (class, record) in self.states.recorded_in_full() {
            for (object, peer) in record.channels.keys() {
                for from in class.ranks.iter() {
                    if let Peer::Rank(to) = peer.of(from)
                        && is_behind(to)
                        && let Some(channel) = record.channels.get(&(object, peer))
                        && !channel.sent.is_empty()
                    {
                        unmatched.extend(self.unmatched_between(object, from, to, channel));
                    }
                }
            }
        }
        unmatched.sort_by_key(|message| (message.to, message.from, message.object, message.tag));
        unmatched
    }

    /// For each rank, whether what it has received differs from what was sent to it. It compares
    /// sums of digests, since a look at each channel's other end is a cache miss in a large job.
    fn lack_messages(&self) -> Vec<bool> {
        let (hasher, mut sums) = (RandomState::default(), vec![0u64; self.states.ranks.end()]);
        for (class, record) in self.states.recorded_in_full() {
            for ((object, peer), channel) in record.channels.iter() {
                let [sent, received] = [channel.sent, channel.received].map(|tallies| {
                    (!tallies.is_empty()).then(|| hasher.hash_one((object, tallies)))
                });
                for own in class.ranks.iter() {
                    let Peer::Rank(peer) = peer.of(own) else {
                        continue;
                    };
                    if let Some((sent, sum)) = sent.zip(sums.get_mut(peer.index())) {
                        *sum = sum.wrapping_add(hasher.hash_one((sent, own)));
                    }
                    if let Some((received, sum)) = received.zip(sums.get_mut(own.index())) {
                        *sum = sum.wrapping_sub(hasher.hash_one((received, peer)));
                    }
                }
            }
        }
        sums.into_iter().map(|sum| sum != 0).collect()
    }

    fn unmatched_between(
        &self,
        object: CommunicatorId,
        from: Rank,
        to: Rank,
        channel: PackedChannel<'a>,
    ) -> impl Iterator<Item = UnmatchedMessage> {
        let outstanding = self.outstanding(object, from, to).into_iter().flatten();
        outstanding
            .filter_map(move |o| {
                o.tag
                    .or_else(|| self.arrived(from, to, o.bucket).first().copied())
            })
            .filter(move |&tag| self.posted_for(object, from, to, Tag::Value(tag)) == 0)
            .map(move |tag| UnmatchedMessage {
                from,
                to,
                object,
                tag,
                site: (channel.last_send())
                    .and_then(|(latest, site)| (latest == tag).then_some(site)),
            })
    }
}

/// None if more was received than sent.
fn difference(sent: Tallies, received: Tallies) -> Option<Buckets> {
    // glibc compares empty slices that point nowhere far more slowly than others.
    if (sent.is_empty() && received.is_empty()) || sent == received {
        return Some(Buckets::new());
    }
    let (mut outstanding, mut received) = (Buckets::new(), received.iter().peekable());
    for (bucket, sent) in sent.iter() {
        let received = received.next_if(|(own, _)| *own == bucket);
        let (_, received) = received.unwrap_or_default();
        let count = sent.count.checked_sub(received.count)?;
        let (tags, squares) = (
            sent.tags.wrapping_sub(received.tags),
            sent.squares.wrapping_sub(received.squares),
        );
        // Numbers are all equal just if their squares sum to their mean times their sum.
        if let Some(mean) = tags.checked_div(count) {
            let are_equal = tags % count == 0 && mean.wrapping_mul(tags) == squares;
            let tag = i32::try_from(mean).ok().filter(|_| are_equal);
            outstanding.push(Outstanding {
                bucket,
                count,
                tag,
                tags,
                squares,
            });
        }
    }
    received.next().is_none().then_some(outstanding)
}

/// The channels on which something was sent, each with the ranks that have it.
fn sending<'a>(
    states: &StateClasses<'a>,
) -> impl Iterator<Item = (&'a RankSet, CommunicatorId, FoldedPeer, PackedChannel<'a>)> {
    states.recorded().flat_map(|(class, record)| {
        let used = (record.channels.iter()).filter(|(_, channel)| !channel.sent.is_empty());
        used.map(|((object, peer), channel)| (class.ranks, object, peer, channel))
    })
}

fn senders_to_wildcards(states: &StateClasses) -> HashMap<(CommunicatorId, Rank), Vec<Rank>> {
    let is_wildcard = |operation: &Operation| {
        matches!(
            operation.kind,
            OperationKind::Receive { .. } | OperationKind::Probe
        ) && operation.peer == FoldedPeer::Fixed(Peer::Any)
    };
    let listening = (states.recorded()).filter(|(_, r)| r.operations.iter().any(is_wildcard));
    let listening = RankSet::union_of(listening.map(|(class, _)| class.ranks));
    let mut senders = HashMap::<_, Vec<_>>::default();
    for (ranks, object, peer, _) in sending(states).take_while(|_| !listening.is_empty()) {
        for from in ranks.iter() {
            if let Peer::Rank(to) = peer.of(from)
                && listening.contains(to)
            {
                senders.entry((object, to)).or_default().push(from);
            }
        }
    }
    senders
}

fn receives(class: &StateClass) -> impl Iterator<Item = (ReceiveKey, u64)> {
    let operations = class.record.map_or(&[][..], |record| &record.operations);
    operations
        .iter()
        .filter_map(|operation| match operation.kind {
            OperationKind::Receive { order, .. } => {
                Some(((operation.object, operation.peer, operation.tag), order))
            }
            _ => None,
        })
}

fn arrived(snapshot: &Snapshot) -> HashMap<(Rank, Rank, u32), Vec<i32>> {
    let mut arrived = HashMap::<_, Vec<_>>::default();
    for (messages, ranks) in &snapshot.messages {
        for message in messages {
            let (Queue::Unexpected, Purpose::PointToPoint, Tag::Value(tag)) =
                (message.queue, message.purpose, message.tag)
            else {
                continue;
            };
            for to in ranks.iter() {
                if let Peer::Rank(from) = message.peer.of(to) {
                    arrived
                        .entry((from, to, bucket(tag)))
                        .or_default()
                        .push(tag);
                }
            }
        }
    }
    arrived
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn mixed(tags: &[i32]) -> Outstanding {
        let sum = |power| {
            let powers = tags.iter().map(|&tag| (tag as u64).pow(power));
            powers.fold(0, u64::wrapping_add)
        };
        Outstanding {
            bucket: 0,
            count: sum(0),
            tag: None,
            tags: sum(1),
            squares: sum(2),
        }
    }

    #[test]
    fn two_tags_of_one_bucket_are_told_apart() {
        let fitting = (0..200).filter(|&tag| mixed(&[17, 34]).may_fit(Tag::Value(tag)));
        assert_eq!(Vec::from_iter(fitting), [17, 34]);
    }

    proptest! {
        #[test]
        fn a_tag_that_is_there_may_always_fit(
            multiples in prop::collection::vec(prop_oneof![0..5, 0..i32::MAX / 17], 2..80),
        ) {
            let tags: Vec<_> = multiples.iter().map(|n| n * TAG_BUCKETS as i32).collect();
            prop_assert!(tags.iter().all(|&tag| mixed(&tags).may_fit(Tag::Value(tag))));
        }
    }
}
