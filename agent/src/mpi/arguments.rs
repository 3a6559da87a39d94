//! The arguments of the MPI calls in which a rank's threads stand, for a rank without a record.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use whyhang_arguments::{
    BlockedCall, Code, CommunicatorHandle, LocalRank, LocalTransfer, ThreadView,
};
use whyhang_debuginfo::binary::mpi_library::MpiLibrary;
use whyhang_model::{Arguments, CommunicatorArgument, Peer, Pid, Rank, RankArgument, Transfer};
use whyhang_queues::{Handle, LocalCommunicator, RankQueues};
use whyhang_target::memory::Memory;

/// Shared by all ranks and samples, since they run the same code.
static CODE: LazyLock<Code> = LazyLock::new(Code::default);
/// The earlier calls of a thread that a reading is compared with.
const MAX_EARLIER: usize = 16;

#[derive(Default)]
pub struct ArgumentReader {
    library: Option<MpiLibrary>,
    threads: BTreeMap<Pid, ThreadCalls>,
    /// A thread that runs the program's code, and whether it is the only one ever seen.
    program_thread: Option<(Pid, bool)>,
}

#[derive(Default)]
struct ThreadCalls {
    latest: Option<BlockedCall>,
    earlier: Vec<BlockedCall>,
}

impl ArgumentReader {
    /// Called for each thread of each sample, while the copy of its stack is at hand. `is_runtimes`
    /// says that it is a helper of MPI or an idle worker of a pool.
    pub fn note(&mut self, tid: Pid, thread: &ThreadView<impl Memory>, is_runtimes: bool) {
        let calls = self.threads.entry(tid).or_default();
        let last = calls.latest.take();
        (calls.earlier).extend(last.filter(|last| !calls.earlier.contains(last)));
        (calls.earlier).drain(..calls.earlier.len().saturating_sub(MAX_EARLIER));
        if is_runtimes {
            return;
        }
        let (first, is_alone) = self.program_thread.get_or_insert((tid, true));
        *is_alone &= *first == tid;
        if whyhang_arguments::is_in_mpi(thread.stack) {
            self.library = self.library.take().or_else(|| MpiLibrary::of(thread.space));
            calls.latest =
                (self.library.as_ref()).and_then(|it| BlockedCall::read(thread, it, &CODE));
        }
    }

    /// Of the last sample. `threads` are those that the rank has, and `main` is among them.
    pub fn arguments(
        &self,
        rank: Rank,
        main: Pid,
        threads: &BTreeSet<Pid>,
        queues: Option<&RankQueues>,
    ) -> Vec<Arguments> {
        let is_alone = self.program_thread.is_some_and(|(_, is_alone)| is_alone)
            && threads.iter().all(|tid| self.threads.contains_key(tid));
        let of_thread = |tid: &Pid| {
            let calls = self.threads.get(tid)?;
            let latest = calls.latest.as_ref()?;
            let values = |call| BlockedCall::arguments(call, is_alone);
            // A loop that is found at one call with changing arguments is not blocked in it.
            let mut alike = calls.earlier.iter().filter(|it| it.caller == latest.caller);
            (alike.all(|it| !values(it).contradicts(values(latest)))).then_some(())?;
            let found = values(latest);
            let ranks = WorldRanks::new(rank, found.communicator, queues);
            Some(Arguments {
                communicator: ranks.communicator,
                send: found.send.map(|send| ranks.transfer(send)),
                receive: found.receive.map(|receive| ranks.transfer(receive)),
                root: found.root.map(|root| ranks.of(root)),
                count: found.count.flatten(),
                ..Arguments::new(latest.call.clone(), *tid == main)
            })
        };
        threads.iter().filter_map(of_thread).collect()
    }
}

/// How one communicator's ranks are numbered in the world.
struct WorldRanks<'a> {
    own: Rank,
    communicator: CommunicatorArgument,
    groups: Option<&'a LocalCommunicator>,
}

impl<'a> WorldRanks<'a> {
    fn new(own: Rank, handle: Option<CommunicatorHandle>, queues: Option<&'a RankQueues>) -> Self {
        let known = handle.zip(queues).and_then(|(handle, queues)| {
            queues.communicator(match handle.is_fortran {
                true => Handle::Fortran(handle.number as i32),
                false => Handle::C(handle.number),
            })
        });
        let communicator = match (handle, known) {
            (None, _) => CommunicatorArgument::Unknown,
            // A snapshot lists this one only while it has messages.
            (Some(handle), _) if handle.is_self => CommunicatorArgument::Own,
            (_, Some((id, _))) => CommunicatorArgument::Id(id),
            (Some(handle), None) if handle.is_world => CommunicatorArgument::World,
            (Some(_), None) => CommunicatorArgument::Other,
        };
        Self {
            own,
            communicator,
            groups: known.map(|(_, groups)| groups),
        }
    }

    fn of(&self, rank: Option<LocalRank>) -> RankArgument {
        let number = match rank {
            None => return RankArgument::UNKNOWN,
            Some(LocalRank::Any) => return RankArgument::World(Peer::Any),
            Some(LocalRank::Null) => return RankArgument::Null,
            Some(LocalRank::Root) => return RankArgument::World(Peer::Rank(self.own)),
            Some(LocalRank::Number(number)) => number,
        };
        let peer = match (self.communicator, self.groups) {
            (_, Some(groups)) => groups.peers().peer(number.cast_signed()),
            (CommunicatorArgument::World, _) if number < whyhang_model::MAX_RANKS => {
                Peer::Rank(Rank(number))
            }
            (CommunicatorArgument::Own, _) if number == 0 => Peer::Rank(self.own),
            _ => Peer::Unknown,
        };
        match peer {
            Peer::Unknown => RankArgument::Local(number),
            peer => RankArgument::World(peer),
        }
    }

    fn transfer(&self, local: LocalTransfer) -> Transfer {
        Transfer {
            peer: self.of(local.peer),
            tag: local.tag,
            count: local.count,
            bytes: local.bytes,
        }
    }
}
