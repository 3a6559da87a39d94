//! What is known about a job: the [`Snapshot`], how snapshots merge, and their file.

mod arguments;
pub mod check;
mod code;
mod collectives;
mod consistency;
pub mod debug;
mod decision;
mod earlier_failure;
mod exit;
pub mod file;
mod fold;
mod frame_roles;
pub mod gap;
mod gpu;
mod history;
mod join;
mod mpi_call;
mod mpi_error;
mod numbers;
mod outside_wait;
mod packed;
mod panic;
pub mod part;
mod peer;
mod pids;
mod queues;
mod rank;
mod rank_table;
mod read_ahead;
mod recorder_setup;
mod repetition;
mod snapshot;
mod state;
mod text;
mod thread;
mod thread_table;

pub use arguments::{Arguments, CommunicatorArgument, RankArgument, Transfer};
pub use check::setup::{FaultFilter, Suppression, Trial, TrialOutcome};
pub use code::{
    CodeAddress, Location, Module, ModuleId, ModuleRole, SourceFrame, SourceLine, Symbols,
};
pub use collectives::{
    CallLog, Collectives, LogEntry, LoggedCall, MemberFault, MemberFaultKind, OperationCounts,
    PendingTransfer, TensorType,
};
pub use consistency::MAX_EXPANDED_ENTRIES;
pub use debug::value::{Number, Value};
pub use decision::{
    Branch, BranchKind, Decision, Divergence, MAX_IN_LOOP, MAX_LOOP_COUNTERS, MAX_OPERANDS,
    Reading, Trend, Variable, VariableRole,
};
pub use earlier_failure::{EarlierFailure, EarlierFailureKind, ExceptionStage};
pub use exit::{
    CgroupMemory, ExitStatus, JobExit, LastCall, LastReading, LastSeen, LastState, MemoryGrowth,
    RankEnd,
};
pub use fold::SnapshotBuilder;
pub use frame_roles::{FrameRole, MPI4PY_METHOD};
pub use gap::{Gap, GapKind};
pub use gpu::{GpuTable, Gpus, Wave, WaveId, WaveState, waits_for_gpu};
pub use history::{CallPath, Checkpoint, History, HistoryCall, Segment};
pub use mpi_call::{CallKind, MpiCall};
pub use mpi_error::{
    ArgumentValue, FailedReceive, InvalidArgument, Leak, MpiError, MpiErrorKind, Resource,
};
pub use outside_wait::{
    AwaitedProcess, FileAccess, OutsideWait, ProcessActivity, ProcessRelation, SocketAccess,
    WaitObject,
};
pub use panic::Panic;
pub use peer::{FoldedPeer, Peer};
pub use pids::{Pid, Pids};
pub use queues::{Communicator, CommunicatorId, Message, Purpose, Queue, Tag, UnlistedSends};
pub use rank::{MAX_RANKS, Rank, RankSet, RankSetError};
pub use read_ahead::read_ahead;
pub use recorder_setup::RecorderSetupError;
pub use repetition::{EarlierRuns, Repetition};
pub use snapshot::{Cost, Sampling, Snapshot};
pub use state::{
    ActiveCall, Amounts, CallCounts, Channel, Collective, CountRun, Doubt, Failure, FailureCause,
    LastSend, MIN_CPU_TIME, MessageCounts, NETWORK_SETTLE_TIME, ObjectState, Operation,
    OperationKind, Origin, PackedChannel, PackedChannels, PersistentRequest, ProgressBaseline,
    RankState, Record, RequestKey, SETTLE_TIME, Shared, SharedObjects, Standstill, Storage,
    TAG_BUCKETS, Tallies, ThreadWait, Wait, transfer_time,
};
pub use text::{printable, steers_terminal};
pub use thread::{
    Frame, Gil, HandledException, MAX_FRAMES, Motion, Python, PythonEnding, Thread, ThreadState,
    Trust,
};
