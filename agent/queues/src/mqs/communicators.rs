//! The communicators of an Open MPI that does not run on ob1. The queue host only finds their
//! layout, once for each library, and they are read in this process.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use whyhang_debuginfo::address_space::{AddressSpace, ProcessMemory, SymbolScope};
use whyhang_debuginfo::binary::mpi_library::{Abi, MpiLibrary};
use whyhang_model::gap::{QueueReason, Reason};
use whyhang_model::{ModuleId, Rank};

use super::messages::{HostResult, Wanted};
use super::{MqsReader, mpi_scope, wrong_answer};
use crate::open_mpi::{CommunicatorLayout, CommunicatorTable, OpenMpiRank};
use crate::rank_queues::{LocalCommunicator, RankQueues};
use crate::reader::{QueueError, QueueOptions, QueueReader};
use crate::verified_memory::VerifiedMemory;

/// A rank of an open-source Open MPI that is past `MPI_Init`, on another pml than ob1.
pub struct OtherPml<'a> {
    pub name: String,
    pub space: &'a AddressSpace,
    pub library: MpiLibrary,
    scope: SymbolScope,
}

impl<'a> OtherPml<'a> {
    pub fn of(space: &'a AddressSpace) -> Option<Self> {
        let library = MpiLibrary::of(space)?;
        (library.abi == Abi::OpenMpi && library.is_open_source).then_some(())?;
        let scope = mpi_scope(space);
        let rank = OpenMpiRank {
            memory: &space.memory,
            symbol: &|name| scope.symbol(name),
        };
        let name = rank.pml().ok().filter(|name| name != "ob1")?;
        Some(Self {
            name,
            space,
            library,
            scope,
        })
    }
}

/// As a reader, it gives communicators without messages, which the arguments of calls still need.
pub struct OpenMpiCommunicators {
    host: MqsReader,
    layouts: HashMap<ModuleId, CommunicatorLayout>,
}

pub fn reader(options: &QueueOptions) -> Box<dyn QueueReader> {
    Box::new(OpenMpiCommunicators::new(options))
}

impl OpenMpiCommunicators {
    pub fn new(options: &QueueOptions) -> Self {
        Self {
            host: MqsReader::new(options),
            layouts: HashMap::new(),
        }
    }

    /// `complete` adds the operations. It is called again if the rank changes anything meanwhile.
    pub fn read_with<T>(
        &mut self,
        rank: Rank,
        pml: &OtherPml,
        complete: impl Fn(
            &VerifiedMemory<ProcessMemory>,
            &mut CommunicatorTable,
        ) -> Result<T, QueueReason>,
    ) -> Result<(Vec<LocalCommunicator>, T), Reason> {
        let layout = self.layout(rank, pml)?;
        let in_core = pml.space.live_thread().is_none();
        let memory = VerifiedMemory::new(pml.space.memory.clone());
        let target = OpenMpiRank {
            memory: &memory,
            symbol: &|name| pml.scope.symbol(name),
        };
        let result = memory.until_unchanged(in_core, || {
            let table = CommunicatorTable::read(&target, layout);
            let mut table = table.ok_or(QueueReason::Inconsistent { in_core })?;
            let completed = complete(&memory, &mut table)?;
            Ok((table.into_communicators(&target, layout), completed))
        });
        result.map_err(|reason| match reason {
            // The last steps of `MPI_Finalize` take the structures apart.
            QueueReason::Inconsistent { .. } if target.is_finalizing() => {
                QueueReason::MpiNotInitialized.into()
            }
            reason => reason.into(),
        })
    }

    fn layout(&mut self, rank: Rank, pml: &OtherPml) -> Result<&CommunicatorLayout, Reason> {
        Ok(match self.layouts.entry(pml.library.binary.id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let wanted = Wanted::CommunicatorLayout;
                match self.host.ask_host(rank, pml.space, &pml.scope, wanted)? {
                    HostResult::CommunicatorLayout(layout) => unknown.insert(layout),
                    _ => return Err(wrong_answer()),
                }
            }
        })
    }
}

impl QueueReader for OpenMpiCommunicators {
    fn name(&self) -> &'static str {
        "communicators"
    }

    fn read(&mut self, rank: Rank, space: &AddressSpace) -> Result<RankQueues, QueueError> {
        let pml = OtherPml::of(space).ok_or(QueueError::NotMine(None))?;
        // No cure for a failure here would bring the queues, so the gap stays that of the pml.
        let read = self.read_with(rank, &pml, |_, _| Ok(()));
        let (comms, ()) = read.map_err(|_| QueueError::NotMine(None))?;
        let reason = QueueReason::UnreadablePml { name: pml.name };
        Ok(RankQueues::without_messages(comms, reason))
    }
}
