//! States on their way to the launcher. Even ranks that all differ have much in common, which a
//! part lists once and the launcher keeps once: threads, the states of objects, and sites.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, PoisonError};

use foldhash::HashMap;
use postcard::Error::DeserializeBadEncoding;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::{ByteBuf, Bytes};

use super::{Keyed, Result, bytes_of};
use crate::{
    CodeAddress, CommunicatorId, Doubt, Failure, FoldedPeer, ObjectState, Operation,
    PackedChannels, RankSet, RankState, Record, Shared, SharedObjects, Standstill, ThreadWait,
};

/// The rows refer to the lists before them by indexes.
#[derive(Serialize, Deserialize)]
pub struct States<B> {
    threads: Vec<B>,
    objects: Vec<B>,
    sites: Vec<B>,
    rows: Vec<StateRow<B>>,
}

#[derive(Serialize, Deserialize)]
struct StateRow<B> {
    threads: usize,
    record: Option<RecordRow<B>>,
    doubts: BTreeSet<Doubt>,
    ranks: RankSet,
}

#[derive(Serialize, Deserialize)]
struct RecordRow<B> {
    world_size: u32,
    thread_multiple: bool,
    finalized: bool,
    complete: bool,
    quiet: Option<Standstill>,
    failure: Option<Failure>,
    objects: Vec<(CommunicatorId, usize)>,
    operations: Vec<Operation<FoldedPeer>>,
    channel_keys: Box<[((CommunicatorId, FoldedPeer), u32)]>,
    channels: B,
    sites: usize,
}

/// The distinct values of a part.
#[derive(Default)]
struct List<T> {
    indexes: BTreeMap<Shared<T>, usize>,
    encoded: Vec<ByteBuf>,
}

impl<T: Ord + Serialize> List<T> {
    fn index(&mut self, value: Shared<T>) -> usize {
        *self.indexes.entry(value).or_insert_with_key(|value| {
            self.encoded.push(bytes_of(value));
            self.encoded.len() - 1
        })
    }
}

pub fn encode(states: Keyed<RankState<FoldedPeer>>) -> States<ByteBuf> {
    let (mut threads, mut objects, mut sites) = (List::default(), List::default(), List::default());
    let mut record = |record: Record<FoldedPeer>| RecordRow {
        world_size: record.world_size,
        thread_multiple: record.thread_multiple,
        finalized: record.finalized,
        complete: record.complete,
        quiet: record.quiet,
        failure: record.failure,
        objects: (record.objects.0.into_iter())
            .map(|(id, state)| (id, objects.index(state)))
            .collect(),
        operations: record.operations,
        channel_keys: record.channels.keys,
        channels: record.channels.bytes.into_vec().into(),
        sites: sites.index(record.channels.sites),
    };
    let rows = Vec::from_iter(states.into_iter().map(|(state, ranks)| StateRow {
        threads: threads.index(state.threads),
        record: state.record.map(&mut record),
        doubts: state.doubts,
        ranks,
    }));
    States {
        threads: threads.encoded,
        objects: objects.encoded,
        sites: sites.encoded,
        rows,
    }
}

/// The distinct values of all parts.
#[derive(Default)]
struct Dictionary<T>(Mutex<HashMap<Box<[u8]>, Shared<T>>>);

impl<T: Clone + DeserializeOwned> Dictionary<T> {
    /// Gives the value of an index.
    fn look_up(&self, list: &[&Bytes]) -> Result<impl Fn(usize) -> Result<Shared<T>> + use<T>> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let values = list.iter().map(|bytes| match known.get(&bytes[..]) {
            Some(value) => Ok(value.clone()),
            None => {
                let value: Shared<T> = postcard::from_bytes(bytes)?;
                known.insert(bytes[..].into(), value.clone());
                Ok(value)
            }
        });
        let values = values.collect::<Result<Vec<_>>>()?;
        Ok(move |index: usize| values.get(index).cloned().ok_or(DeserializeBadEncoding))
    }
}

#[derive(Default)]
pub struct Dictionaries {
    threads: Dictionary<Vec<ThreadWait>>,
    objects: Dictionary<ObjectState>,
    sites: Dictionary<Vec<CodeAddress>>,
}

impl Dictionaries {
    pub fn decode(
        &self,
        states: States<&Bytes>,
        all: &mut Vec<(RankState<FoldedPeer>, RankSet)>,
    ) -> Result<()> {
        let threads = self.threads.look_up(&states.threads)?;
        let objects = self.objects.look_up(&states.objects)?;
        let sites = self.sites.look_up(&states.sites)?;
        let record = |row: RecordRow<&Bytes>| {
            if !row.objects.is_sorted_by(|one, next| one.0 < next.0)
                || !row
                    .channel_keys
                    .is_sorted_by(|one, next| one.0 < next.0 && one.1 <= next.1)
            {
                return Err(DeserializeBadEncoding);
            }
            let own = (row.objects.into_iter()).map(|(id, index)| Ok((id, objects(index)?)));
            Ok(Record {
                world_size: row.world_size,
                thread_multiple: row.thread_multiple,
                finalized: row.finalized,
                complete: row.complete,
                quiet: row.quiet,
                failure: row.failure,
                objects: SharedObjects(own.collect::<Result<_>>()?),
                operations: row.operations,
                channels: PackedChannels {
                    keys: row.channel_keys,
                    bytes: row.channels[..].into(),
                    sites: sites(row.sites)?,
                },
            })
        };
        for row in states.rows {
            let state = RankState {
                threads: threads(row.threads)?,
                record: row.record.map(record).transpose()?,
                doubts: row.doubts,
            };
            all.push((state, row.ranks));
        }
        Ok(())
    }
}
