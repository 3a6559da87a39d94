//! The queue reader for Open MPI's pml ucx, which keeps no queues of its own and has one worker.

mod trial;

use std::ops::Range;

use serde::{Deserialize, Serialize};
use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::mpi_library::MpiLibrary;
use whyhang_model::gap::{CalibrationProblem, QueueReason, Reason};
use whyhang_model::{Peer, Purpose, Rank, Tag};
use whyhang_target::memory::Memory;

use crate::calibration::{CalibrationJob, JobSetup, Recipe, Recipes, not_found};
use crate::mqs::{OpenMpiCommunicators, OtherPml};
use crate::open_mpi::CommunicatorTable;
use crate::rank_queues::{QueueEntry, RankQueues};
use crate::reader::{QueueError, QueueOptions, QueueReader};
use crate::ucx::{self, Envelope, TagFormat, TaggedEntry, WorkerError, WorkerLayout};

/// The context is the communicator's index in the table.
const FORMAT: TagFormat = TagFormat {
    tag: 0xffff_ff00_0000_0000,
    source: 0x0000_00ff_fff0_0000,
    context: 0x0000_0000_000f_ffff,
};

#[derive(Serialize, Deserialize)]
pub struct PmlUcxLayout {
    /// The link-time address of `ompi_pml_ucx.ucp_worker`.
    worker_variable: u64,
    worker: WorkerLayout,
}

impl Recipe for PmlUcxLayout {
    const NAME: &'static str = "open-mpi-ucx-2";

    fn learn(setup: &JobSetup) -> Result<Self, CalibrationProblem> {
        let mut job = CalibrationJob::start(setup, 1, 1)?;
        let (variables, bias) = component(&job.space(0)?, &job.library(0)?);
        let learned = ucx::learn(&mut job, 0, variables)?;
        let learned = (learned.filter(|it| it.source_bits == FORMAT.source))
            .ok_or_else(|| not_found("ompi_pml_ucx"))?;
        drop(job);
        let layout = Self {
            worker_variable: learned.variable.wrapping_sub(bias),
            worker: learned.layout,
        };
        trial::run(&layout, setup).map(|()| layout)
    }

    /// The reader asks only for ranks on this pml.
    fn fits(&self, _: &AddressSpace, _: &MpiLibrary) -> bool {
        true
    }
}

/// The variables of the file that has the pml, and its bias. Version 5 has it in libmpi by default.
fn component(space: &AddressSpace, library: &MpiLibrary) -> (Range<u64>, u64) {
    let (binary, bias) =
        (space.library("mca_pml_ucx")).unwrap_or_else(|| (library.binary.clone(), library.bias));
    let Range { start, end } = binary.elf.writable().unwrap_or_default();
    (start.wrapping_add(bias)..end.wrapping_add(bias), bias)
}

/// A blocking receive has its request on the stack of its thread.
fn main_stack(space: &AddressSpace) -> Option<Range<u64>> {
    let (loader, bias) = space.library("ld")?;
    let variable = loader.symbols().address("__libc_stack_end")?;
    let stack = (space.maps).find(space.memory.word(variable.wrapping_add(bias))?)?;
    Some(stack.start..stack.end)
}

impl PmlUcxLayout {
    fn worker(&self, space: &AddressSpace, library: &MpiLibrary) -> Result<u64, WorkerError> {
        let variable = (self.worker_variable).wrapping_add(component(space, library).1);
        match space.memory.word(variable) {
            None => Err(WorkerError::Unreadable(variable)),
            Some(0) => Err(WorkerError::Inconsistent),
            Some(worker) => Ok(worker),
        }
    }

    fn pending_sends(
        &self,
        space: &AddressSpace,
        library: &MpiLibrary,
        memory: &impl Memory,
    ) -> Result<u32, WorkerError> {
        (self.worker).pending_sends(memory, self.worker(space, library)?)
    }

    fn entries(
        &self,
        space: &AddressSpace,
        library: &MpiLibrary,
        memory: &impl Memory,
    ) -> Result<Vec<(Envelope, TaggedEntry)>, WorkerError> {
        let worker = self.worker(space, library)?;
        let mut entries = self.worker.read(memory, worker)?;
        let is_free = |stack: &Range<u64>| !entries.iter().any(|it| stack.contains(&it.address));
        if let Some(stack) = main_stack(space).filter(is_free) {
            let found = (self.worker).matched_on_stack(&space.memory, memory, worker, stack);
            entries.extend(found);
        }
        let unpack = |entry| Ok((FORMAT.unpack(&entry)?, entry));
        entries.into_iter().map(unpack).collect()
    }
}

struct PmlUcxReader {
    recipes: Recipes<PmlUcxLayout>,
    communicators: OpenMpiCommunicators,
}

pub fn reader(options: &QueueOptions) -> Box<dyn QueueReader> {
    Box::new(PmlUcxReader {
        recipes: Recipes::default(),
        communicators: OpenMpiCommunicators::new(options),
    })
}

impl QueueReader for PmlUcxReader {
    fn name(&self) -> &'static str {
        "pml ucx"
    }

    fn calibrates(&self) -> bool {
        true
    }

    fn read(&mut self, rank: Rank, space: &AddressSpace) -> Result<RankQueues, QueueError> {
        let pml = pml_ucx(space).ok_or(QueueError::NotMine(None))?;
        self.read_rank(rank, &pml).map_err(QueueError::Failed)
    }

    fn traffic(&mut self, space: &AddressSpace) -> Option<u64> {
        let library = pml_ucx(space)?.library;
        let layout = self.recipes.for_rank(space, &library).ok()?;
        let worker = layout.worker(space, &library).ok()?;
        layout.worker.traffic(&space.memory, worker)
    }
}

fn pml_ucx(space: &AddressSpace) -> Option<OtherPml<'_>> {
    OtherPml::of(space).filter(|pml| pml.name == "ucx")
}

impl PmlUcxReader {
    fn read_rank(&mut self, rank: Rank, pml: &OtherPml) -> Result<RankQueues, Reason> {
        let layout = self.recipes.for_rank(pml.space, &pml.library)?;
        let (space, library) = (pml.space, &pml.library);
        let (comms, (gaps, sends)) = self.communicators.read_with(rank, pml, |memory, table| {
            let reason = |error: WorkerError| error.reason(space);
            let entries = layout.entries(space, library, memory).map_err(reason)?;
            let sends = layout.pending_sends(space, library, memory);
            Ok((add_operations(table, &entries), sends.map_err(reason)?))
        })?;
        Ok(RankQueues::new(comms, gaps)?.with_unlisted_nonblocking_sends(sends))
    }
}

/// Gives the gap for entries whose communicator has been freed, or is not yet made.
fn add_operations(
    table: &mut CommunicatorTable,
    entries: &[(Envelope, TaggedEntry)],
) -> Vec<QueueReason> {
    let mut gap = None;
    for (envelope, entry) in entries {
        let Some(found) = table.0.get_mut(&envelope.context.into()) else {
            gap = Some(QueueReason::UnknownCommunicator);
            continue;
        };
        let (peers, tag) = (found.comm.peers(), signed_tag(envelope));
        let operation = QueueEntry {
            queue: entry.queue,
            purpose: match tag {
                Tag::Value(..0) => Purpose::Collective,
                _ => Purpose::PointToPoint,
            },
            peer: (envelope.source).map_or(Peer::Any, |source| peers.peer(source.cast_signed())),
            tag,
            bytes: Some(entry.bytes),
            matched: entry.matched,
            holds_sender: entry.holds_sender,
        };
        found.comm.operations.push(operation);
    }
    Vec::from_iter(gap)
}

fn signed_tag(envelope: &Envelope) -> Tag {
    let unused = i32::BITS - FORMAT.tag.count_ones();
    (envelope.tag).map_or(Tag::Any, |tag| {
        Tag::Value((tag << unused).cast_signed() >> unused)
    })
}
