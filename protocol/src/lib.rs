//! The vocabulary that the launcher, the agents and the aggregator share, and its encodings.

mod calls;
mod code;
pub mod file;
mod gap;
pub mod link;
mod message;
mod queues;
mod rank;
mod search;
pub mod secure;
mod snapshot;
mod state;
mod text;
mod thread;
pub mod wire;

pub use calls::{CallKind, MpiCall, Part};
pub use code::{
    CodeAddress, Location, Module, ModuleId, ModuleRole, SourceFrame, SourceLine, Symbols,
};
pub use gap::{Gap, GapKind};
pub use message::{Event, FIRST_SUSPICION, Identity, Pid, Plan, Request, Rest, Status};
pub use queues::{Communicator, CommunicatorId, Message, Peer, Purpose, Queue, Tag};
pub use rank::{MAX_RANKS, Rank, RankSet, RankSetError};
pub use search::{
    Contact, Found, JobChoice, JobSummary, Layout, RankProcess, Scope, SearchError, Share, Survey,
    Trail, same_host,
};
pub use snapshot::{Cost, Sampling, Snapshot};
pub use state::{
    ActiveCall, Baseline, Cause, Channel, Collective, Failure, ObjectState, Operation,
    OperationKind, Quiet, RankState, Record, SETTLE_TIME, TAG_BUCKETS, Tally, ThreadWait, Wait,
};
pub use text::{printable, steers_terminal};
pub use thread::{Frame, MAX_FRAMES, Motion, Thread, ThreadState, Trust};
