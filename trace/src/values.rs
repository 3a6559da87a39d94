//! The parts that events are made of.

use crate::List;
use crate::encoding::{encoded_enum, encoded_struct};

/// An MPI function with the call path that reached it. Ids of each kind count from 1 in each trace
/// and are never used twice. Zero is [`UNKNOWN`].
pub type SiteId = u32;
/// A communicator, window, file, or anything else that is created and freed.
pub type ObjectId = u64;
/// A type signature. It stays defined when its datatype is freed. A datatype that has a `Created` is
/// used under its [`ObjectId`], and no other id is both.
pub type TypeId = u64;
/// A request, or the message of a matched probe. Zero in a call that makes none.
pub type RequestId = u64;

/// In place of an id or an identity: the recorder does not know this one. Nothing follows from it.
pub const UNKNOWN: u64 = 0;

/// `MPI_ANY_SOURCE` or `MPI_ANY_TAG`.
pub const ANY: i32 = -1;
pub const PROC_NULL: i32 = -2;
/// `MPI_ROOT`.
pub const ROOT: i32 = -3;
/// A negative rank or tag that is none of the library's constants.
pub const INVALID: i32 = -4;

/// The bits of an assertion.
pub const MODE_NOCHECK: u32 = 1;
pub const MODE_NOPRECEDE: u32 = 2;
pub const MODE_NOSUCCEED: u32 = 4;

encoded_struct! {
    /// So many elements of a datatype.
    #[derive(Hash)]
    pub struct Data {
        pub count: u64,
        pub datatype: TypeId,
    }
}

encoded_struct! {
    pub struct Envelope {
        pub communicator: ObjectId,
        /// In the communicator's numbering, which is the remote group's for an intercommunicator.
        pub peer: i32,
        pub tag: i32,
    }
}

encoded_struct! {
    /// The message that a receive or probe has matched.
    pub struct Status {
        /// In the communicator's numbering, or [`PROC_NULL`].
        pub source: i32,
        pub tag: i32,
    }
}

encoded_enum! {
    #[derive(Hash)]
    pub enum SendMode { Standard, Synchronous, Buffered, Ready }
}

encoded_enum! {
    #[derive(Hash)]
    pub enum Form {
        Blocking,
        /// Its request has started.
        Immediate,
        /// Its request waits for a `Start`.
        Persistent,
        /// Likewise. Its data is that of all partitions.
        Partitioned { partitions: u32 },
    }
}

encoded_enum! {
    #[derive(Hash)]
    pub enum WaitMode {
        /// Also `MPI_Wait` and `MPI_Test`.
        All,
        Any,
        Some,
        /// `MPI_Request_get_status`: the request stays, and a later wait completes it again.
        Peek,
    }
}

encoded_enum! {
    /// A collective, in any of its forms. Its site has the function's name.
    #[derive(Hash, PartialOrd, Ord)]
    pub enum CollectiveKind {
        Barrier, Bcast, Gather, Gatherv, Scatter, Scatterv,
        Allgather, Allgatherv, Alltoall, Alltoallv, Alltoallw,
        Reduce, Allreduce, ReduceScatter, ReduceScatterBlock, Scan, Exscan,
        NeighborAllgather, NeighborAllgatherv, NeighborAlltoall, NeighborAlltoallv, NeighborAlltoallw,
        /// It makes a communicator, window or file. Only the site's name tells which call it is.
        Create,
        /// `MPI_Win_fence`.
        Fence,
        /// `MPI_Win_free` or `MPI_File_close`. `MPI_Comm_free` is only a `Freed`.
        Free,
        /// Any other collective call on a file. Only the site's name tells which.
        File,
    }
}

encoded_enum! {
    /// The operation of a reduction.
    #[derive(Hash)]
    pub enum Reduction<'a> {
        /// Such as `MPI_SUM`.
        Predefined(name: &'a str),
        /// `function` is its offset in its file, or zero. Two functions may still do the same.
        User { commutes: bool, function: u64 },
        Unknown,
    }
}

encoded_enum! {
    /// What a member of a collective sends to, or expects from, each of its peers.
    pub enum Amounts<'a> {
        /// This member does not send, or does not receive.
        Ignored,
        Same(data: Data),
        /// By the peer's rank, or in the order of `Neighbours`.
        PerPeer(data: List<'a, Data>),
        Unknown,
    }
}

encoded_enum! {
    #[derive(Hash, PartialOrd, Ord)]
    pub enum ObjectKind { Communicator, Window, File, Datatype, Group, Operation, Info, ErrorHandler, Keyval }
}

encoded_enum! {
    /// The calls that synchronise one-sided accesses, but for the fence, which is a collective.
    pub enum EpochCall<'a> {
        /// Targets are in the window's numbering.
        Lock { target: i32, exclusive: bool },
        Unlock { target: i32 },
        LockAll,
        UnlockAll,
        /// Groups are of world ranks.
        Post { group: List<'a, i32> },
        Start { group: List<'a, i32> },
        Complete,
        /// Also an `MPI_Win_test` that said yes.
        Wait { polls: bool },
    }
}

encoded_enum! {
    pub enum Frame<'a> {
        /// A return address, as it was in memory. Its module may be zero.
        Native { module: u32, address: u64 },
        Python { function: &'a [u8], file: &'a [u8], line: u32 },
    }
}

encoded_enum! {
    /// What the recorder could not follow.
    #[derive(Hash, PartialOrd, Ord)]
    pub enum Untracked {
        /// A call that may communicate in ways that the trace does not show.
        Call,
        /// Its buffer was not checked: it is not in the host's memory, or its datatype has too many pieces.
        Buffer,
        /// The match order named this call, and could not be forced.
        MatchOrder,
        /// The rank has too many requests. A `FreeRequest` follows, and waits have it as [`UNKNOWN`].
        Request,
        /// The rank has too many objects. This one has no `Created`, and is [`UNKNOWN`] where it is used.
        Object,
    }
}
