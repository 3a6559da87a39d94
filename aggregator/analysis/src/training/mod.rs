//! Who waits for whom in the collectives of PyTorch and NCCL. None of it proves a deadlock.

pub mod counts;
pub mod logs;
pub mod shift;

use whyhang_model::{
    CallLog, Communicator, LoggedCall, ModuleRole, PendingTransfer, RankSet, Snapshot,
};

/// What the flight recorders and NCCL's counts show.
#[derive(Default)]
pub struct GroupWaits<'a> {
    pub conflicts: Vec<logs::Conflict<'a>>,
    pub count_conflicts: Vec<counts::CountConflict<'a>>,
    pub waits: Vec<GroupWait<'a>>,
}

/// Members of a group that have begun a call which has not finished.
pub struct GroupWait<'a> {
    pub group: &'a Communicator,
    pub call: AwaitedCall<'a>,
    pub waiting: RankSet,
    /// Those that it needs, and that are known not to have begun it.
    pub absent: RankSet,
    /// Those that it needs, and whose calls were not read.
    pub unknown: RankSet,
}

#[derive(Clone, Copy)]
pub enum AwaitedCall<'a> {
    Logged {
        number: u64,
        call: &'a LoggedCall,
        log: &'a CallLog,
    },
    Transfer(&'a PendingTransfer),
    /// With how many of them the waiting ranks have launched.
    Counted {
        operation: &'a str,
        count: u64,
    },
}

impl<'a> GroupWaits<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let mut all = Self::default();
        logs::compare(snapshot, &mut all);
        counts::compare(&snapshot.collectives, &mut all);
        all
    }

    pub fn waiting(&self) -> RankSet {
        RankSet::union_of(self.waits.iter().map(|wait| &wait.waiting))
    }

    pub fn absent(&self) -> RankSet {
        RankSet::union_of(self.waits.iter().map(|wait| &wait.absent))
    }
}

/// Whether the job uses PyTorch, and is not seen to use MPI.
pub fn is_training_job(snapshot: &Snapshot) -> bool {
    let modules = || snapshot.symbols.modules.values();
    let has_torch = !snapshot.collectives.logged.is_empty()
        || modules()
            .any(|it| it.name().starts_with("libtorch") || it.path.contains("-packages/torch/"));
    has_torch
        && snapshot.records().next().is_none()
        && !modules().any(|it| it.role == ModuleRole::Mpi && !it.is_recorder())
}

/// Whether it was made from the files that flight recorders have dumped.
pub fn is_of_dumps(snapshot: &Snapshot) -> bool {
    snapshot.threads.is_empty() && !snapshot.collectives.logged.is_empty()
}
