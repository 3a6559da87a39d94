//! The vocabulary that the launcher, the agents and the aggregator share, and its encodings.

mod calls;
mod code;
mod consistency;
pub mod debug;
pub mod debug_gpu;
mod exit;
pub mod file;
mod fold;
mod gap;
mod gather;
mod gpu;
mod join;
pub mod link;
mod message;
mod numbers;
mod peer;
mod pids;
mod queues;
mod rank;
mod search;
pub mod secure;
mod snapshot;
mod state;
mod text;
mod thread;
mod thread_table;
mod value;
pub mod wire;

pub use calls::{CallKind, MPI4PY_METHOD, MpiCall, Part};
pub use code::{
    CodeAddress, Location, Module, ModuleId, ModuleRole, SourceFrame, SourceLine, Symbols,
};
pub use consistency::MAX_EXPANDED_ENTRIES;
pub use exit::{ExitStatus, JobExit, LastSeen, LastState, RankEnd};
pub use fold::Unfolded;
pub use gap::{Gap, GapKind};
pub use gather::{Gathering, Packed};
pub use gpu::{GpuChoice, GpuTable, Gpus, Wave, WaveId, WaveState, waits_for_gpu};
pub use message::{Event, FIRST_SUSPICION, Identity, Pid, Plan, Request, Rest, Round, Status};
pub use peer::{FoldedPeer, Peer};
pub use pids::Pids;
pub use queues::{Communicator, CommunicatorId, Message, Purpose, Queue, Tag};
pub use rank::{MAX_RANKS, Rank, RankSet, RankSetError};
pub use search::{
    Contact, Found, JobChoice, JobSummary, Layout, RankProcess, Scope, SearchError, Share, Survey,
    Trail, same_host,
};
pub use snapshot::{Cost, Sampling, Snapshot};
pub use state::{
    ActiveCall, Baseline, Cause, Channel, Collective, Doubt, Failure, NETWORK_SETTLE_TIME,
    ObjectState, Operation, OperationKind, Quiet, RankState, Record, SETTLE_TIME, TAG_BUCKETS,
    TURN, Tally, ThreadWait, Wait, transfer_time,
};
pub use text::{printable, steers_terminal};
pub use thread::{
    Ending, Frame, Gil, Handled, MAX_FRAMES, Motion, Python, Thread, ThreadState, Trust,
};
pub use value::{Number, Value};
