//! The threads of all ranks, each with its position, worked out once for a diagnosis.

use whyhang_model::{Motion, RankSet, Snapshot, Thread, ThreadState};

use super::position;
use super::position::{Position, Positions};

pub struct JobThreads<'a> {
    /// All but the runtimes' idle helpers.
    pub all: Vec<(&'a Thread, Position<'a>, &'a RankSet)>,
    /// For each rank, the position of the thread that represents it.
    pub leading: Positions<'a>,
    /// The ranks of which a stack was read.
    pub observed: RankSet,
    /// Where no rank is in MPI, those in `in_collective` stand in.
    pub in_mpi: RankSet,
    /// The ranks in a call of `torch.distributed`.
    pub in_collective: RankSet,
    /// The ranks that a signal or a debugger has stopped.
    pub stopped: RankSet,
}

impl<'a> JobThreads<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let leading = Positions::leading(snapshot);
        let mut job = Self {
            all: position::program_threads(snapshot).collect(),
            observed: snapshot.observed(),
            in_mpi: leading.ranks_where(Position::is_in_mpi),
            in_collective: leading.ranks_where(|at| at.torch_call().is_some()),
            stopped: RankSet::default(),
            leading,
        };
        if job.in_mpi.is_empty() {
            job.in_mpi = job.in_collective.clone();
        }
        job.stopped = job.ranks_with(|thread| thread.state == ThreadState::Stopped);
        job
    }

    /// The ranks that have such a thread.
    pub fn ranks_with(&self, wanted: impl Fn(&Thread) -> bool) -> RankSet {
        let threads = self.all.iter().filter(|thread| wanted(thread.0));
        RankSet::union_of(threads.map(|thread| thread.2))
    }

    /// The ranks that were seen to move, in MPI or outside it.
    pub fn moving(&self) -> RankSet {
        self.ranks_with(|thread| matches!(thread.motion, Motion::Progressing | Motion::Busy))
    }

    /// The ranks in which a thread stays in a call of MPI or PyTorch, or polls, and none moves.
    pub fn blocked(&self) -> RankSet {
        let waiting = self.ranks_with(|it| matches!(it.motion, Motion::Waiting | Motion::Polling));
        &RankSet::union_of([&waiting, &self.in_collective]) - &self.moving()
    }
}
