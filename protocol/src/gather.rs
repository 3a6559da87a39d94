//! Decoding and merging the parts of many hosts on all processors.
//!
//! A part stays encoded until the thread that merges it has it. Memory that one thread allocates and
//! another frees costs twice as much.

use std::thread::{self, JoinHandle};

use crossbeam_channel::{Receiver, Sender, bounded};
use serde::{Deserialize, Serialize};
use whyhang_model::Snapshot;

use crate::wire::WireError;

/// A few hosts are not worth a thread.
const PARTS_BEFORE_WORKERS: usize = 64;
const MAX_WORKERS: usize = 8;
const QUEUED_PARTS: usize = 64;

#[derive(Debug, Serialize, Deserialize)]
pub struct EncodedSnapshot {
    /// How many ranks' stacks it holds.
    pub ranks: u64,
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
}

impl From<&Snapshot> for EncodedSnapshot {
    fn from(part: &Snapshot) -> Self {
        Self {
            ranks: part.observed().len(),
            bytes: postcard::to_stdvec(part)
                .expect("a snapshot has nothing that cannot be encoded"),
        }
    }
}

type Merged = Result<Snapshot, WireError>;

pub struct ParallelMerge {
    own: Merged,
    parts: usize,
    queue: (Sender<EncodedSnapshot>, Receiver<EncodedSnapshot>),
    workers: Vec<JoinHandle<Merged>>,
}

impl ParallelMerge {
    pub fn new(start: Snapshot) -> Self {
        Self {
            own: Ok(start),
            parts: 0,
            queue: bounded(QUEUED_PARTS),
            workers: Vec::new(),
        }
    }

    pub fn add(&mut self, part: EncodedSnapshot) {
        self.parts += 1;
        if self.parts == PARTS_BEFORE_WORKERS {
            let count = thread::available_parallelism().map_or(0, |all| all.get() - 1);
            let start = |_| {
                let queue = self.queue.1.clone();
                let work = move || queue.into_iter().try_fold(Snapshot::default(), merged);
                thread::Builder::new().spawn(work).ok()
            };
            self.workers = (0..count.min(MAX_WORKERS)).filter_map(start).collect();
        }
        // What the workers have no room for is done here.
        if let Err(refused) = self.queue.0.try_send(part) {
            let own = std::mem::replace(&mut self.own, Err(WireError::Closed));
            self.own = own.and_then(|own| merged(own, refused.into_inner()));
        }
    }

    pub fn finish(self) -> Merged {
        let (sender, queue) = self.queue;
        drop(sender);
        let mut all = queue.into_iter().try_fold(self.own?, merged)?;
        for worker in self.workers {
            all.merge(worker.join().map_err(|_| WireError::Closed)??);
        }
        Ok(all)
    }
}

fn merged(mut all: Snapshot, part: EncodedSnapshot) -> Merged {
    all.merge(postcard::from_bytes(&part.bytes)?);
    Ok(all)
}
