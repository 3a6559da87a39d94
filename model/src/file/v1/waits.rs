//! Format 1's message queues, waits and records.

use std::time::Duration;

use super::frozen::{Map, Migrate, frozen_enums, frozen_structs, frozen_wrappers};
use super::ranks::{FoldedPeer, Pid, Rank, RankSet};
use super::stacks::{CodeAddress, MpiCall};

frozen_wrappers! {
    CommunicatorId(u64) => crate::CommunicatorId = crate::CommunicatorId;
}

frozen_structs! {
    Communicator => crate::Communicator {
        name: String,
        size: u32,
        group: RankSet,
        remote_group: Option<RankSet>,
    }
    Message => crate::Message<crate::FoldedPeer> {
        queue: Queue,
        purpose: Purpose,
        communicator: CommunicatorId,
        peer: FoldedPeer,
        tag: Tag,
        bytes: Option<u64>,
        matched: bool;
        holds_sender = false
    }

    RankState => crate::RankState<crate::FoldedPeer> {
        threads: Vec<ThreadWait>,
        record: Option<Record>;
        doubts = Default::default()
    }
    ThreadWait => crate::ThreadWait { tid: Pid, is_main: bool, wait: Wait }
    ActiveCall => crate::ActiveCall {
        call: MpiCall,
        any: bool,
        polls: bool,
        operations: Vec<u32>,
        has_ready: bool,
        has_unknown: bool,
    }

    Record => crate::Record<crate::FoldedPeer> {
        world_size: u32,
        thread_multiple: bool,
        finalized: bool,
        complete: bool,
        quiet: Option<Quiet>,
        failure: Option<Failure>,
        objects: Map<CommunicatorId, ObjectState>,
        operations: Vec<Operation>,
        channels: Map<(CommunicatorId, FoldedPeer), Channel>,
    }
    Quiet => crate::Standstill { duration: Duration, processor_time: Duration, did_io: bool }
    Failure => crate::Failure { time: Duration, cause: Cause }
    ObjectState => crate::ObjectState {
        uncounted: bool,
        forming: bool,
        collectives: u64,
        history: Vec<Collective>;
        origin = None;
        is_freed = false;
        persistent = Default::default();
        lacks_requests = false
    }
    Collective => crate::Collective { call: MpiCall, root: Option<Rank>, site: Option<CodeAddress> }
    Operation => crate::Operation<crate::FoldedPeer> {
        kind: OperationKind,
        object: CommunicatorId,
        peer: FoldedPeer,
        tag: Tag,
        bytes: u64,
        site: Option<CodeAddress>,
    }
    Channel => crate::Channel {
        sent: Map<u32, Tally>,
        received: Map<u32, Tally>,
        last_send: Option<(i32, CodeAddress)>;
        last_sends = Default::default()
    }
    Tally => crate::MessageCounts { count: u64, tags: u64, squares: u64 }
}

frozen_enums! {
    Queue => crate::Queue { Send, Receive, Unexpected }
    Purpose => crate::Purpose { PointToPoint, Probe, Collective }
    Tag => crate::Tag { Value(tag: i32), Any }
    Wait => crate::Wait {
        Nothing,
        Mutex { address: u64, owner: Pid },
        Join(other: Pid),
        Gil(holder: Pid),
        Mpi(call: ActiveCall),
    }
    Cause => crate::FailureCause {
        Signal { number: i32, address: Option<u64> },
        Abort(code: i32),
        Exit(status: i32),
    }
    OperationKind => crate::OperationKind {
        Send { synchronous: bool, number: u64 },
        Receive { deferrable: bool, order: u64 },
        Probe,
        Collective { number: u64 },
        Lock { exclusive: bool; granted = false },
    }
}
