//! Which messages are under way, from what senders and receivers have counted.

use std::collections::HashMap;

use whyhang_protocol::{
    CommunicatorId, OperationKind, Peer, Purpose, Queue, Rank, Record, Snapshot, TAG_BUCKETS, Tag,
    Tally,
};

use super::model::Stray;

pub struct Ledger<'a> {
    snapshot: &'a Snapshot,
    /// Who has ever sent to a rank on an object.
    senders: HashMap<(CommunicatorId, Rank), Vec<Rank>>,
    /// The orders of a rank's pending receives, by what they ask for.
    posted: HashMap<(CommunicatorId, Rank, Peer, Tag), Vec<u64>>,
    /// The tags that the queues show as unexpected, by sender, receiver and bucket.
    arrived: HashMap<(Rank, Rank, u32), Vec<i32>>,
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

impl<'a> Ledger<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let (mut senders, mut posted) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
        for (rank, record) in snapshot.records() {
            for (&(object, to), _) in record
                .channels
                .iter()
                .filter(|(_, channel)| !channel.sent.is_empty())
            {
                senders.entry((object, to)).or_default().push(rank);
            }
            for operation in &record.operations {
                if let OperationKind::Receive { order, .. } = operation.kind {
                    posted
                        .entry((operation.object, rank, operation.peer, operation.tag))
                        .or_default()
                        .push(order);
                }
            }
        }
        posted
            .values_mut()
            .for_each(|orders| orders.sort_unstable());
        let mut arrived = HashMap::<_, Vec<_>>::new();
        for (&to, messages) in &snapshot.messages {
            for message in messages {
                if let (
                    Queue::Unexpected,
                    Purpose::PointToPoint,
                    Peer::Rank(from),
                    Tag::Value(tag),
                ) = (message.queue, message.purpose, message.peer, message.tag)
                {
                    arrived
                        .entry((from, to, bucket(tag)))
                        .or_default()
                        .push(tag);
                }
            }
        }
        Self {
            snapshot,
            senders,
            posted,
            arrived,
        }
    }

    pub fn record(&self, rank: Rank) -> Option<&'a Record> {
        self.snapshot.states.get(&rank)?.record.as_ref()
    }

    /// Whether the rank's counts on this object miss nothing.
    pub fn counts(&self, rank: Rank, object: CommunicatorId) -> bool {
        let record = self.record(rank).filter(|record| record.complete);
        record
            .and_then(|record| record.objects.get(&object))
            .is_some_and(|state| !state.uncounted)
    }

    /// None if that cannot be told.
    pub fn outstanding(
        &self,
        object: CommunicatorId,
        from: Rank,
        to: Rank,
    ) -> Option<Vec<Outstanding>> {
        (self.counts(from, object) && self.counts(to, object)).then_some(())?;
        let sent = self
            .record(from)?
            .channels
            .get(&(object, to))
            .map(|channel| &channel.sent);
        let received = self
            .record(to)?
            .channels
            .get(&(object, from))
            .map(|channel| &channel.received);
        let buckets = || {
            [sent, received]
                .into_iter()
                .flatten()
                .flat_map(|tallies| tallies.keys().copied())
        };
        let mut outstanding = Vec::new();
        for bucket in buckets().collect::<std::collections::BTreeSet<_>>() {
            let [sent, received]: [Tally; 2] = [sent, received].map(|side| {
                side.and_then(|s| s.get(&bucket).copied())
                    .unwrap_or_default()
            });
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
        Some(outstanding)
    }

    /// The tags in this bucket that have arrived at `to` unasked, on any communicator.
    pub fn arrived(&self, from: Rank, to: Rank, bucket: u32) -> &[i32] {
        self.arrived
            .get(&(from, to, bucket))
            .map_or(&[], |tags| tags)
    }

    pub fn senders(&self, object: CommunicatorId, to: Rank) -> &[Rank] {
        self.senders
            .get(&(object, to))
            .map_or(&[], |senders| senders)
    }

    /// The receives of `to` that ask for just this, and were posted before `order`.
    pub fn posted_before(&self, key: (CommunicatorId, Rank, Peer, Tag), order: u64) -> u64 {
        let orders = self.posted.get(&key);
        orders.map_or(0, |orders| {
            orders.partition_point(|&earlier| earlier < order) as u64
        })
    }

    /// The receives of `to` that would accept this message.
    pub fn posted_for(&self, object: CommunicatorId, from: Rank, to: Rank, tag: Tag) -> u64 {
        let patterns = [Peer::Rank(from), Peer::Any]
            .map(|from| [tag, Tag::Any].map(|tag| (object, to, from, tag)));
        patterns
            .as_flattened()
            .iter()
            .map(|&key| self.posted_before(key, u64::MAX))
            .sum()
    }

    pub fn strays(&self) -> Vec<Stray> {
        let mut strays = Vec::new();
        for (&(object, to), senders) in &self.senders {
            for &from in senders {
                let tags = self
                    .outstanding(object, from, to)
                    .into_iter()
                    .flatten()
                    .filter_map(|o| o.tag.or(self.arrived(from, to, o.bucket).first().copied()));
                for tag in
                    tags.filter(|&tag| self.posted_for(object, from, to, Tag::Value(tag)) == 0)
                {
                    let latest = self
                        .record(from)
                        .and_then(|record| record.channels.get(&(object, to))?.last_send);
                    let site = latest
                        .filter(|latest| latest.0 == tag)
                        .map(|latest| latest.1);
                    strays.push(Stray {
                        from,
                        to,
                        object,
                        tag,
                        site,
                    });
                }
            }
        }
        strays.sort_by_key(|stray| (stray.to, stray.from, stray.object, stray.tag));
        strays
    }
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
