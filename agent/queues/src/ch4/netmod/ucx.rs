//! MPICH's netmod ucx. It has a worker for each VCI, in `MPIDI_UCX_global`.

use serde::{Deserialize, Serialize};
use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::mpi_library::MpiLibrary;
use whyhang_model::Tag;
use whyhang_model::gap::{CalibrationProblem, QueueReason};
use whyhang_target::memory::{Memory, PAGE};

use super::{NetworkEntry, NetworkPeer, NetworkQueues};
use crate::calibration::{CalibrationJob, not_found};
use crate::ucx::{self, TagFormat, TaggedEntry, WorkerError, WorkerLayout};

/// A request's handle has six bits for its VCI.
const MAX_VCIS: usize = 64;
/// From one worker's pointer to the next: two words and a cache line of padding, at its largest.
const MAX_VCI_BYTES: usize = 288;
/// On another node than rank 0.
const REMOTE_RANK: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct UcxLayout {
    /// The link-time address of the pointer to the first worker.
    first_worker: u64,
    /// Where a worker points to its `ucp_context_t`, which those of all VCIs share.
    worker_context: u64,
    worker: WorkerLayout,
    format: TagFormat,
}

impl UcxLayout {
    /// None if the job runs on another module.
    pub fn learn(job: &mut CalibrationJob) -> Result<Option<Self>, CalibrationProblem> {
        let (space, library) = (job.space(0)?, job.library(0)?);
        let data = library.binary.elf.writable().unwrap_or_default();
        let data = data.start.wrapping_add(library.bias)..data.end.wrapping_add(library.bias);
        let Some(learned) = ucx::learn(job, REMOTE_RANK, data)? else {
            return Ok(None);
        };
        // `MPIDI_UCX_global` starts with the context, and the first worker follows.
        let context = space.memory.word(learned.variable.wrapping_sub(8));
        let mut offsets = (0..learned.layout.tag_match).step_by(8);
        let worker_context = offsets
            .find(|offset| space.memory.word(learned.worker + offset) == context)
            .filter(|_| context.is_some_and(|context| context != 0))
            .ok_or_else(|| not_found("MPIDI_UCX_global"))?;
        // The context id lies above the source and the tag below it. A build chooses their widths.
        let source = learned.source_bits;
        let tag = (source & source.wrapping_neg()).wrapping_sub(1);
        Ok(Some(Self {
            first_worker: learned.variable.wrapping_sub(library.bias),
            worker_context,
            worker: learned.layout,
            format: TagFormat {
                context: !(source | tag),
                source,
                tag,
            },
        }))
    }

    pub fn is_active(&self, space: &AddressSpace, library: &MpiLibrary) -> bool {
        let variable = self.first_worker.wrapping_add(library.bias);
        space.memory.word(variable).is_some_and(|it| it != 0)
    }

    pub fn read(
        &self,
        space: &AddressSpace,
        library: &MpiLibrary,
        memory: &impl Memory,
    ) -> Result<NetworkQueues, QueueReason> {
        let read = || {
            let mut queues = NetworkQueues::default();
            for worker in self.workers(space, library)? {
                for entry in self.worker.read(memory, worker)? {
                    queues.entries.push(self.unpack(&entry)?);
                }
            }
            Ok(queues)
        };
        read().map_err(|error: WorkerError| error.reason(space))
    }

    /// It changes when the rank receives through UCX.
    pub fn traffic(&self, space: &AddressSpace, library: &MpiLibrary) -> Option<u64> {
        let mut workers = self.workers(space, library).ok()?.into_iter();
        workers.try_fold(0u64, |sum, worker| {
            Some(sum.wrapping_add(self.worker.traffic(&space.memory, worker)?))
        })
    }

    /// A program can ask for VCIs in ways that no calibration job sees. So each further worker is
    /// looked for after the one before it, and is known by its context.
    fn workers(&self, space: &AddressSpace, library: &MpiLibrary) -> Result<Vec<u64>, WorkerError> {
        let word = |at: u64| space.memory.word(at).ok_or(WorkerError::Unreadable(at));
        let context_of = |worker: u64| word(worker.wrapping_add(self.worker_context));
        let mut variable = self.first_worker.wrapping_add(library.bias);
        let mut workers = vec![word(variable)?];
        let context = context_of(workers[0])?;
        'vcis: while workers.len() < MAX_VCIS {
            let following = (space.memory).bytes(variable.wrapping_add(8), MAX_VCI_BYTES);
            for value in following.as_chunks().0 {
                variable = variable.wrapping_add(8);
                let pointer = u64::from_le_bytes(*value);
                if pointer < PAGE {
                    continue;
                }
                match context_of(pointer) {
                    Ok(found) if found == context => {
                        workers.push(pointer);
                        continue 'vcis;
                    }
                    Err(error) if error.is_missing_from_core(space) => return Err(error),
                    _ => {}
                }
            }
            break;
        }
        Ok(workers)
    }

    fn unpack(&self, entry: &TaggedEntry) -> Result<NetworkEntry, WorkerError> {
        let envelope = self.format.unpack(entry)?;
        Ok(NetworkEntry {
            queue: entry.queue,
            context_id: envelope.context,
            peer: (envelope.source).map_or(NetworkPeer::Any, NetworkPeer::InCommunicator),
            tag: (envelope.tag).map_or(Tag::Any, |tag| Tag::Value(tag.cast_signed())),
            bytes: Some(entry.bytes),
            matched: entry.matched,
            holds_sender: entry.holds_sender,
            request: entry.user_data,
        })
    }
}
