//! Decoding and merging the parts of many hosts on all processors.
//!
//! A part stays encoded until the thread that merges it has it. Memory that one thread allocates and
//! another frees costs twice as much.

use std::thread::{self, JoinHandle};

use crossbeam_channel::{Receiver, Sender, bounded};
use serde::{Deserialize, Serialize};
use whyhang_model::Snapshot;
use whyhang_model::part::{self, Merger, Share};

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
            bytes: part::encode(part),
        }
    }
}

pub struct ParallelMerge {
    start: Snapshot,
    own: postcard::Result<Merger>,
    parts: usize,
    queue: (Sender<EncodedSnapshot>, Receiver<EncodedSnapshot>),
    workers: Vec<JoinHandle<postcard::Result<Share>>>,
}

impl ParallelMerge {
    pub fn new(start: Snapshot) -> Self {
        Self {
            start,
            own: Ok(Merger::default()),
            parts: 0,
            queue: bounded(QUEUED_PARTS),
            workers: Vec::new(),
        }
    }

    pub fn add(&mut self, part: EncodedSnapshot) {
        let Ok(own) = &mut self.own else { return };
        self.parts += 1;
        if self.parts == PARTS_BEFORE_WORKERS {
            let count = thread::available_parallelism().map_or(0, |all| all.get() - 1);
            let start = |_| {
                let (merger, queue) = (own.sibling(), self.queue.1.clone());
                thread::Builder::new().spawn(|| merge(merger, queue)).ok()
            };
            self.workers = (0..count.min(MAX_WORKERS)).filter_map(start).collect();
        }
        // What the workers have no room for is done here.
        if let Err(refused) = self.queue.0.try_send(part)
            && let Err(error) = own.add(&refused.into_inner().bytes)
        {
            self.own = Err(error);
        }
    }

    pub fn finish(self) -> Result<Snapshot, WireError> {
        let (sender, queue) = self.queue;
        drop(sender);
        let mut all = merge(self.own?, queue)?;
        for worker in self.workers {
            all = all.join(worker.join().map_err(|_| WireError::Closed)??);
        }
        let mut snapshot = all.into_snapshot()?;
        snapshot.merge(self.start);
        Ok(snapshot)
    }
}

fn merge(mut merger: Merger, queue: Receiver<EncodedSnapshot>) -> postcard::Result<Share> {
    (queue.into_iter()).try_for_each(|part| merger.add(&part.bytes))?;
    merger.finish()
}
