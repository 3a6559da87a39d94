//! Format 1, as it was released, and its migration to today's [`crate::Snapshot`].
//!
//! Postcard goes by position, so nothing here may change. The types that this file borrows from
//! the crate may gain enum variants at their end; before any other change, copy them here.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::{
    Channel, CodeAddress, Communicator, CommunicatorId, Cost, Failure, FoldedPeer, Gap, Gpus,
    Message, MpiCall, Pid, Pids, Rank, RankSet, Sampling, Standstill, Symbols, Tag, Thread,
};

#[derive(Deserialize)]
pub struct Snapshot {
    size: u32,
    finished: bool,
    sampling: Sampling,
    hosts: BTreeMap<String, RankSet>,
    silent_hosts: BTreeMap<String, RankSet>,
    pids: Pids,
    cores: BTreeMap<Rank, String>,
    held: RankSet,
    #[serde(with = "crate::thread_table")]
    threads: BTreeMap<(Thread, u32), RankSet>,
    symbols: Symbols,
    communicators: BTreeMap<CommunicatorId, Communicator>,
    messages: BTreeMap<Vec<Message<FoldedPeer>>, RankSet>,
    states: Vec<(RankState, RankSet)>,
    objects: BTreeMap<CommunicatorId, Communicator>,
    gpus: Gpus,
    gaps: BTreeMap<(crate::GapKind, String, String), RankSet>,
    cost: Cost,
}

#[derive(Deserialize)]
struct RankState {
    threads: Vec<ThreadWait>,
    record: Option<Record>,
}

#[derive(Deserialize)]
struct ThreadWait {
    tid: Pid,
    is_main: bool,
    wait: Wait,
}

#[derive(Deserialize)]
enum Wait {
    Nothing,
    Mutex { address: u64, owner: Pid },
    Join(Pid),
    Gil(Pid),
    Mpi(ActiveCall),
}

#[derive(Deserialize)]
struct ActiveCall {
    call: MpiCall,
    any: bool,
    polls: bool,
    operations: Vec<u32>,
    has_ready: bool,
    has_unknown: bool,
}

#[derive(Deserialize)]
struct Record {
    world_size: u32,
    thread_multiple: bool,
    finalized: bool,
    complete: bool,
    quiet: Option<Standstill>,
    failure: Option<Failure>,
    objects: BTreeMap<CommunicatorId, ObjectState>,
    operations: Vec<Operation>,
    channels: BTreeMap<(CommunicatorId, FoldedPeer), Channel>,
}

#[derive(Deserialize)]
struct ObjectState {
    uncounted: bool,
    forming: bool,
    collectives: u64,
    history: Vec<Collective>,
}

#[derive(Deserialize)]
struct Collective {
    call: MpiCall,
    root: Option<Rank>,
    site: Option<CodeAddress>,
}

#[derive(Deserialize)]
struct Operation {
    kind: OperationKind,
    object: CommunicatorId,
    peer: FoldedPeer,
    tag: Tag,
    bytes: u64,
    site: Option<CodeAddress>,
}

#[derive(Deserialize)]
enum OperationKind {
    Send { synchronous: bool, number: u64 },
    Receive { deferrable: bool, order: u64 },
    Probe,
    Collective { number: u64 },
    Lock { exclusive: bool },
}

impl From<Snapshot> for crate::Snapshot {
    fn from(old: Snapshot) -> Self {
        let states = old.states.into_iter();
        Self {
            size: old.size,
            finished: old.finished,
            exit: None,
            sampling: old.sampling,
            hosts: old.hosts,
            silent_hosts: old.silent_hosts,
            pids: old.pids,
            cores: old.cores,
            held: old.held,
            threads: old.threads,
            symbols: old.symbols,
            communicators: old.communicators,
            messages: old.messages,
            states: states.map(|(state, ranks)| (state.into(), ranks)).collect(),
            objects: old.objects,
            gpus: old.gpus,
            gaps: (old.gaps.into_iter())
                .map(|((kind, why, remedy), ranks)| (Gap::worded(kind, why, remedy), ranks))
                .collect(),
            cost: old.cost,
        }
    }
}

impl From<RankState> for crate::RankState<FoldedPeer> {
    fn from(old: RankState) -> Self {
        let thread = |old: ThreadWait| crate::ThreadWait {
            tid: old.tid,
            is_main: old.is_main,
            wait: old.wait.into(),
        };
        Self {
            threads: old.threads.into_iter().map(thread).collect(),
            record: old.record.map(Into::into),
            doubts: Default::default(),
        }
    }
}

impl From<Wait> for crate::Wait {
    fn from(old: Wait) -> Self {
        match old {
            Wait::Nothing => Self::Nothing,
            Wait::Mutex { address, owner } => Self::Mutex { address, owner },
            Wait::Join(other) => Self::Join(other),
            Wait::Gil(holder) => Self::Gil(holder),
            Wait::Mpi(old) => Self::Mpi(crate::ActiveCall {
                call: old.call,
                any: old.any,
                polls: old.polls,
                operations: old.operations,
                has_ready: old.has_ready,
                has_unknown: old.has_unknown,
            }),
        }
    }
}

impl From<Record> for crate::Record<FoldedPeer> {
    fn from(old: Record) -> Self {
        let objects = old.objects.into_iter();
        Self {
            world_size: old.world_size,
            thread_multiple: old.thread_multiple,
            finalized: old.finalized,
            complete: old.complete,
            quiet: old.quiet,
            failure: old.failure,
            objects: objects.map(|(id, state)| (id, state.into())).collect(),
            operations: old.operations.into_iter().map(Into::into).collect(),
            channels: old.channels,
        }
    }
}

impl From<ObjectState> for crate::ObjectState {
    fn from(old: ObjectState) -> Self {
        let collective = |old: Collective| crate::Collective {
            call: old.call,
            root: old.root,
            site: old.site,
        };
        Self {
            uncounted: old.uncounted,
            forming: old.forming,
            collectives: old.collectives,
            history: old.history.into_iter().map(collective).collect(),
        }
    }
}

impl From<Operation> for crate::Operation<FoldedPeer> {
    fn from(old: Operation) -> Self {
        use crate::OperationKind as New;
        let kind = match old.kind {
            OperationKind::Send {
                synchronous,
                number,
            } => New::Send {
                synchronous,
                number,
            },
            OperationKind::Receive { deferrable, order } => New::Receive { deferrable, order },
            OperationKind::Probe => New::Probe,
            OperationKind::Collective { number } => New::Collective { number },
            OperationKind::Lock { exclusive } => New::Lock {
                exclusive,
                granted: false,
            },
        };
        Self {
            kind,
            object: old.object,
            peer: old.peer,
            tag: old.tag,
            bytes: old.bytes,
            site: old.site,
        }
    }
}
