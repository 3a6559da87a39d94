//! The MPI call in which a thread stands, and its arguments as the program has given them.

mod abi;
mod entries;
mod parameters;
mod signature;

use whyhang_debuginfo::binary::mpi_library::MpiLibrary;
use whyhang_debuginfo::binary::{Provider, role};
use whyhang_model::{ModuleRole, MpiCall, Tag};
use whyhang_target::memory::Memory;

pub use self::entries::is_in_mpi;
use self::parameters::Parameters;
use crate::analysis::Code;
use crate::thread::{Reader, ThreadView};

#[derive(Clone, Debug, PartialEq)]
pub struct BlockedCall {
    pub call: MpiCall,
    /// The return address and the stack pointer of the frame that has made it.
    pub caller: (u64, u64),
    /// From constants, registers and memory that no other thread can have changed.
    certain: CallArguments,
    /// Those too that lie in the program's variables. They hold if it has no other thread.
    if_alone: CallArguments,
}

/// `send`, `receive`, `root` and `count` are present if the call has such parameters.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CallArguments {
    pub communicator: Option<CommunicatorHandle>,
    pub send: Option<LocalTransfer>,
    pub receive: Option<LocalTransfer>,
    pub root: Option<Option<LocalRank>>,
    /// Of a collective call.
    pub count: Option<Option<u64>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CommunicatorHandle {
    pub number: u64,
    pub is_fortran: bool,
    pub is_world: bool,
    pub is_self: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LocalTransfer {
    pub peer: Option<LocalRank>,
    pub tag: Option<Tag>,
    pub count: Option<u64>,
    pub bytes: Option<u64>,
}

/// As the call's communicator numbers it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LocalRank {
    Number(u32),
    Any,
    Null,
    /// `MPI_ROOT`.
    Root,
}

impl BlockedCall {
    /// None unless the thread is in a call that waits or polls, and that names a communicator.
    pub fn read<M: Memory>(
        view: &ThreadView<M>,
        library: &MpiLibrary,
        code: &Code,
    ) -> Option<Self> {
        // In a program that holds a closed library, that cannot be told from the program's code.
        (library.is_open_source || library.binary.module.role == ModuleRole::Mpi).then_some(())?;
        let places = || view.stack.frames.iter().flat_map(|frame| &frame.place);
        let is_recorded = places().any(|place| role::is_recorder(place.binary.module.name()));
        let reader = Reader::new(view, code, library.is_open_source && !is_recorded);
        let (index, entry) = entries::of_program(&reader)?;
        let (call, registers) = (entry.binding.call.clone(), reader.frames[index].registers);
        let parameters = Parameters::new(&reader, library, entry)?;
        let certain = parameters.read(false);
        // The other threads of a parallel region may have ended their work, and look idle.
        let is_in_parallel_region =
            || places().any(|place| place.binary.provider() == Some(Provider::ThreadPool));
        // The variables are read after the thread has been let go.
        let is_still_in_call = || {
            let saved =
                (reader.return_address_slot(index)).and_then(|it| view.space.memory.word(it));
            saved.is_some_and(|it| view.space.without_signature(it) == registers.pc())
        };
        // A signal handler or a callback can change variables too.
        let runs_handler = (reader.frames.iter().take(index).skip(1)).any(|it| it.interrupted)
            || (reader
                .frames
                .iter()
                .take(index)
                .flat_map(|frame| &frame.place))
            .any(|place| {
                place.binary.module.role == ModuleRole::Program
                    && place.binary.id != library.binary.id
            });
        let is_futile = certain.is_complete()
            || runs_handler
            || reader.may_start_threads()
            || is_in_parallel_region();
        let if_alone = (!is_futile).then(|| parameters.read(true));
        Some(Self {
            call,
            caller: (registers.pc(), registers.sp()),
            if_alone: (if_alone.filter(|_| is_still_in_call())).unwrap_or_else(|| certain.clone()),
            certain,
        })
    }

    /// `is_alone` says that no other thread of the process runs the program's code.
    pub fn arguments(&self, is_alone: bool) -> &CallArguments {
        match is_alone {
            true => &self.if_alone,
            false => &self.certain,
        }
    }
}

impl CallArguments {
    fn is_complete(&self) -> bool {
        let mut transfers = self.send.iter().chain(&self.receive);
        transfers.all(|it| it.peer.is_some() && it.tag.is_some() && it.bytes.is_some())
            && self.communicator.is_some()
            && self.root != Some(None)
            && self.count != Some(None)
    }

    /// Whether the two cannot be readings of one call.
    pub fn contradicts(&self, other: &Self) -> bool {
        fn differ<T: PartialEq>(one: Option<T>, other: Option<T>) -> bool {
            one.zip(other).is_some_and(|(one, other)| one != other)
        }
        let transfers = [self.send.zip(other.send), self.receive.zip(other.receive)];
        // A Fortran call may be read in either language.
        let handles = (self.communicator.zip(other.communicator))
            .filter(|(one, other)| one.is_fortran == other.is_fortran);
        handles.is_some_and(|(one, other)| one != other)
            || differ(self.root.flatten(), other.root.flatten())
            || differ(self.count.flatten(), other.count.flatten())
            || transfers.into_iter().flatten().any(|(one, other)| {
                differ(one.peer, other.peer)
                    || differ(one.tag, other.tag)
                    || differ(one.count, other.count)
            })
    }
}
