//! A part of a snapshot as a host sends it, and the merging of thousands of those.
//!
//! Hosts repeat each other: each has the same few stacks, symbols, histories and queues, and the
//! communicators of its ranks. These travel as byte strings, by which the launcher knows them
//! without decoding.

mod communicators;
mod states;
mod symbols;
mod table;
mod threads;

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use serde_bytes::{ByteBuf, Bytes};

use self::states::{Dictionaries, States};
use self::table::{Row, Table};
use crate::{FoldedPeer, History, Message, RankSet, RankState, Snapshot, Thread, rank_table};

type Result<T> = postcard::Result<T>;

/// `B` is a byte string.
#[derive(Serialize, Deserialize)]
struct Part<B> {
    states: States<B>,
    threads: Vec<Row<B>>,
    histories: Vec<Row<B>>,
    messages: Vec<Row<B>>,
    communicators: Vec<B>,
    objects: Vec<B>,
    symbols: Vec<B>,
    rest: Snapshot,
}

pub fn encode(part: &Snapshot) -> Vec<u8> {
    let mut rest = part.clone();
    let part = Part {
        states: states::encode(std::mem::take(&mut rest.states)),
        threads: table::encode_with(std::mem::take(&mut rest.threads), threads::encode),
        histories: table::encode(std::mem::take(&mut rest.histories)),
        messages: table::encode(std::mem::take(&mut rest.messages)),
        communicators: communicators::encode(std::mem::take(&mut rest.communicators)),
        objects: communicators::encode(std::mem::take(&mut rest.objects)),
        symbols: symbols::encode(std::mem::take(&mut rest.symbols)),
        rest,
    };
    bytes_of(&part).into_vec()
}

fn bytes_of(value: &impl Serialize) -> ByteBuf {
    let bytes = postcard::to_stdvec(value);
    ByteBuf::from(bytes.expect("a snapshot has nothing that cannot be encoded"))
}

/// Takes in parts on one thread. The result is that of [`Snapshot::merge`].
#[derive(Default)]
pub struct Merger {
    dictionaries: Arc<Dictionaries>,
    threads: Table,
    histories: Table,
    messages: Table,
    share: Share,
}

/// What one [`Merger`] has taken in. Its tables are in order.
#[derive(Default)]
pub struct Share {
    states: Vec<(RankState<FoldedPeer>, RankSet)>,
    threads: Vec<((Thread, u32), RankSet)>,
    histories: Vec<(History, RankSet)>,
    messages: Vec<(Vec<Message<FoldedPeer>>, RankSet)>,
    communicators: HashSet<Box<[u8]>>,
    objects: HashSet<Box<[u8]>>,
    symbols: HashSet<Box<[u8]>>,
    rest: Snapshot,
}

impl Merger {
    /// One for another thread, whose states share their memory with this one's.
    pub fn sibling(&self) -> Self {
        Self {
            dictionaries: Arc::clone(&self.dictionaries),
            ..Self::default()
        }
    }

    pub fn add(&mut self, part: &[u8]) -> Result<()> {
        let (part, share): (Part<&Bytes>, _) = (postcard::from_bytes(part)?, &mut self.share);
        (self.dictionaries).decode(part.states, &mut share.states)?;
        self.threads.add(part.threads)?;
        self.histories.add(part.histories)?;
        self.messages.add(part.messages)?;
        for (known, all) in [
            (&mut share.communicators, part.communicators),
            (&mut share.objects, part.objects),
            (&mut share.symbols, part.symbols),
        ] {
            for bytes in all {
                if !known.contains(&bytes[..]) {
                    known.insert(bytes[..].into());
                }
            }
        }
        share.rest.merge(part.rest);
        Ok(())
    }

    pub fn finish(self) -> Result<Share> {
        Ok(Share {
            states: rank_table::sorted(self.share.states),
            threads: self.threads.decode_with(threads::decode)?,
            histories: self.histories.decode()?,
            messages: self.messages.decode()?,
            ..self.share
        })
    }
}

impl Share {
    pub fn join(mut self, mut other: Self) -> Self {
        self.states.append(&mut other.states);
        self.threads.append(&mut other.threads);
        self.histories.append(&mut other.histories);
        self.messages.append(&mut other.messages);
        self.communicators.extend(other.communicators);
        self.objects.extend(other.objects);
        self.symbols.extend(other.symbols);
        self.rest.merge(other.rest);
        self
    }

    pub fn into_snapshot(self) -> Result<Snapshot> {
        let mut all = Snapshot {
            states: rank_table::unite(self.states),
            threads: rank_table::unite(self.threads),
            histories: rank_table::unite(self.histories),
            messages: rank_table::unite(self.messages),
            communicators: communicators::decode(&self.communicators)?,
            objects: communicators::decode(&self.objects)?,
            symbols: symbols::decode(&self.symbols)?,
            ..Snapshot::default()
        };
        all.merge(self.rest);
        Ok(all)
    }
}

type Keyed<K> = BTreeMap<K, RankSet>;
