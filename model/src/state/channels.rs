//! A record's channels in a snapshot: a few dozen bytes each, which are read in place. They travel
//! from host to launcher as they are.
//!
//! A channel is three lists of postcard values, of which the first two begin with their length in
//! bytes: what was sent, what was received, and the latest sends. A site is an index, from 1.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Channel, LastSend, MessageCounts, Shared};
use crate::{CodeAddress, CommunicatorId, FoldedPeer};

type Key = (CommunicatorId, FoldedPeer);

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PackedChannels {
    /// In order, each with the end of its bytes.
    pub(crate) keys: Box<[(Key, u32)]>,
    pub(crate) bytes: Box<[u8]>,
    pub(crate) sites: Shared<Vec<CodeAddress>>,
}

/// A [`Channel`], as a snapshot has it.
#[derive(Clone, Copy)]
pub struct PackedChannel<'a> {
    pub sent: Tallies<'a>,
    pub received: Tallies<'a>,
    sends: &'a [u8],
    sites: &'a Shared<Vec<CodeAddress>>,
}

/// The messages of one direction, by tag bucket. Equal counts have equal bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tallies<'a>(&'a [u8]);

impl PackedChannels {
    #[inline]
    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    #[inline]
    pub fn get(&self, key: &Key) -> Option<PackedChannel<'_>> {
        let at = self.keys.binary_search_by_key(key, |(key, _)| *key).ok()?;
        Some(self.at(at))
    }

    pub fn keys(&self) -> impl Iterator<Item = Key> {
        self.keys.iter().map(|(key, _)| *key)
    }

    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (Key, PackedChannel<'_>)> {
        (0..self.keys.len()).map(|at| (self.keys[at].0, self.at(at)))
    }

    pub fn sites(&self) -> impl Iterator<Item = CodeAddress> {
        self.sites.iter().copied()
    }

    pub fn unpack(&self) -> BTreeMap<Key, Channel> {
        self.iter().map(|(key, it)| (key, it.unpack())).collect()
    }

    #[inline]
    fn at(&self, at: usize) -> PackedChannel<'_> {
        let start = at.checked_sub(1).map_or(0, |before| self.keys[before].1);
        let bytes = (self.bytes).get(start as usize..self.keys[at].1 as usize);
        let ((sent, received), sends) =
            postcard::take_from_bytes(bytes.unwrap_or_default()).unwrap_or_default();
        PackedChannel {
            sent: Tallies(sent),
            received: Tallies(received),
            sends,
            sites: &self.sites,
        }
    }
}

impl<'a> PackedChannel<'a> {
    /// The tag and site of the latest send.
    pub fn last_send(self) -> Option<(i32, CodeAddress)> {
        let ((tag, site), _) = postcard::take_from_bytes(self.sends).ok()?;
        Some((tag, self.site(site)?))
    }

    /// The latest send of each bucket.
    pub fn last_sends(self) -> impl Iterator<Item = (u32, LastSend)> + use<'a> {
        let rest = postcard::take_from_bytes::<(i32, u32)>(self.sends).map(|(_, rest)| rest);
        items(rest.unwrap_or_default()).map(move |(bucket, tag, bytes, site)| {
            let site = self.site(site);
            (bucket, LastSend { tag, bytes, site })
        })
    }

    pub fn last_send_in(self, bucket: u32) -> Option<LastSend> {
        (self.last_sends()).find_map(|(own, send)| (own == bucket).then_some(send))
    }

    fn site(self, number: u32) -> Option<CodeAddress> {
        self.sites.get(number.checked_sub(1)? as usize).copied()
    }

    fn unpack(self) -> Channel {
        Channel {
            sent: self.sent.iter().collect(),
            received: self.received.iter().collect(),
            last_send: self.last_send(),
            last_sends: self.last_sends().collect(),
        }
    }
}

impl<'a> Tallies<'a> {
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    /// In the order of the buckets.
    pub fn iter(self) -> impl Iterator<Item = (u32, MessageCounts)> + use<'a> {
        items(self.0)
    }

    pub fn get(self, bucket: u32) -> Option<MessageCounts> {
        (self.iter()).find_map(|(own, counts)| (own == bucket).then_some(counts))
    }
}

/// Each takes at least a byte, so any bytes give a list.
fn items<T: DeserializeOwned>(mut bytes: &[u8]) -> impl Iterator<Item = T> + use<'_, T> {
    std::iter::from_fn(move || {
        let (item, rest) = postcard::take_from_bytes(bytes).ok()?;
        bytes = rest;
        Some(item)
    })
}

fn append(bytes: &mut Vec<u8>, item: impl Serialize) {
    *bytes = postcard::to_extend(&item, std::mem::take(bytes)).expect("these can be encoded");
}

impl From<BTreeMap<Key, Channel>> for PackedChannels {
    fn from(channels: BTreeMap<Key, Channel>) -> Self {
        let sites = channels.values().flat_map(|channel| {
            let of_buckets = channel.last_sends.values().filter_map(|send| send.site);
            of_buckets.chain(channel.last_send.map(|(_, site)| site))
        });
        let sites = Vec::from_iter(BTreeSet::from_iter(sites));
        let number = |site: Option<CodeAddress>| {
            site.map_or(0, |site| sites.partition_point(|it| *it <= site) as u32)
        };
        let (mut bytes, mut list) = (Vec::new(), Vec::new());
        let keys = Box::from_iter(channels.into_iter().map(|(key, channel)| {
            for tallies in [channel.sent, channel.received] {
                list.clear();
                tallies.iter().for_each(|tally| append(&mut list, tally));
                append(&mut bytes, serde_bytes::Bytes::new(&list));
            }
            let (tag, site) = channel.last_send.unzip();
            append(&mut bytes, (tag.unwrap_or(0), number(site)));
            for (bucket, send) in channel.last_sends {
                append(
                    &mut bytes,
                    (bucket, send.tag, send.bytes, number(send.site)),
                );
            }
            (key, bytes.len() as u32)
        }));
        Self {
            keys,
            bytes: bytes.into(),
            sites: sites.into(),
        }
    }
}

impl Serialize for PackedChannels {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.collect_map(self.iter().map(|(key, it)| (key, it.unpack())))
    }
}

impl<'de> Deserialize<'de> for PackedChannels {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        BTreeMap::deserialize(input).map(Self::from)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::{btree_map, vec};
    use proptest::option;
    use proptest::prelude::*;

    use super::*;
    use crate::ModuleId;

    fn channel() -> impl Strategy<Value = Channel> {
        let site = || {
            (0..3u64).prop_map(|offset| CodeAddress {
                module: ModuleId(7),
                offset,
            })
        };
        let counts = any::<[u64; 3]>().prop_map(|[count, tags, squares]| MessageCounts {
            count,
            tags,
            squares,
        });
        let send = (any::<i32>(), any::<u64>(), option::of(site()))
            .prop_map(|(tag, bytes, site)| LastSend { tag, bytes, site });
        let tallies = btree_map(0..17u32, counts, 0..9);
        let latest = option::of((any::<i32>(), site()));
        (
            tallies.clone(),
            tallies,
            latest,
            btree_map(0..17u32, send, 0..4),
        )
            .prop_map(|(sent, received, last_send, last_sends)| Channel {
                sent,
                received,
                last_send,
                last_sends,
            })
    }

    proptest! {
        #[test]
        fn packing_loses_nothing(channels in btree_map(-3..3i32, channel(), 0..5)) {
            let key = |offset| (CommunicatorId(1), FoldedPeer::Offset(offset));
            let channels = BTreeMap::from_iter(channels.into_iter().map(|(at, it)| (key(at), it)));
            let packed = PackedChannels::from(channels.clone());
            for key in (-4..4).map(key) {
                let found = packed.get(&key).map(PackedChannel::unpack);
                prop_assert_eq!(found.as_ref(), channels.get(&key));
            }
            prop_assert_eq!(packed.unpack(), channels);
        }

        #[test]
        fn any_bytes_can_be_read(ends in vec(0..40u32, 0..4), bytes in vec(0..6u8, 0..30)) {
            let key = (CommunicatorId(1), FoldedPeer::Offset(1));
            let packed = PackedChannels {
                keys: ends.iter().map(|&end| (key, end)).collect(),
                bytes: bytes.into(),
                sites: Shared::default(),
            };
            let unpacked = Vec::from_iter(packed.iter().map(|(_, it)| it.unpack()));
            prop_assert_eq!(unpacked.len(), ends.len());
        }
    }
}
