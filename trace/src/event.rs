//! The events of a trace.
//!
//! A call that may block is written before the library runs it. Its results follow, and then
//! `Return` or `Failed`; if those are missing, the rank never left it. Calls from callbacks nest
//! in between. These are the calls for which [`Event::awaits_return`] holds.
//!
//! Any other call is written once it has succeeded. If it fails, there is only a `Failed`. But
//! `Cancel` and `Ready`, which can end another thread's wait, are written first.

use crate::encoding::{encoded_enum, encoded_struct};
use crate::list::List;
use crate::values::*;

encoded_struct! {
    pub struct Send {
        pub site: SiteId,
        pub mode: SendMode,
        pub form: Form,
        pub to: Envelope,
        pub data: Data,
        pub request: RequestId,
    }
}

encoded_struct! {
    pub struct Receive {
        pub site: SiteId,
        pub form: Form,
        /// As the program gave it, even if a match order has narrowed it.
        pub from: Envelope,
        pub data: Data,
        pub request: RequestId,
        /// Its ordinal in a [`match_order`]. Zero if it names its source, or is persistent.
        pub wildcard: u64,
    }
}

encoded_struct! {
    /// `MPI_Sendrecv` and its kin.
    pub struct Exchange {
        pub site: SiteId,
        pub to: Envelope,
        pub sent: Data,
        pub from: Envelope,
        pub received: Data,
        /// Of `MPI_Isendrecv`, for both halves. Zero if the call blocks.
        pub request: RequestId,
        pub wildcard: u64,
    }
}

encoded_struct! {
    /// One that polls is written only if it found a message. A `Matched` follows.
    pub struct Probe {
        pub site: SiteId,
        pub polls: bool,
        pub from: Envelope,
        /// Not zero if it takes the message, for a `ReceiveMatched`.
        pub message: RequestId,
        pub wildcard: u64,
    }
}

encoded_struct! {
    /// A broadcast's root has `sent`, and the others `received`. A reduction has the same on both
    /// sides, which for `MPI_Reduce_scatter` is the list of counts. With `MPI_IN_PLACE`, the side that
    /// the program left out is filled in as the standard implies.
    pub struct Collective<'a> {
        pub site: SiteId,
        pub kind: CollectiveKind,
        pub form: Form,
        pub object: ObjectId,
        /// In the object's numbering, or [`ROOT`] or [`PROC_NULL`] on an intercommunicator.
        pub root: Option<i32>,
        pub reduction: Option<Reduction<'a>>,
        pub in_place: bool,
        pub sent: Amounts<'a>,
        pub received: Amounts<'a>,
        /// Of a fence.
        pub assertion: u32,
        pub request: RequestId,
    }
}

encoded_enum! {
    pub enum Event<'a> {
        /// The first event. `job` is the MPI launcher's or the scheduler's name for the job, or empty.
        Process { host: &'a [u8], working_folder: &'a [u8], job: &'a [u8], parent: u32 },
        /// The events from here on are of this thread. A trace begins in thread 0.
        Thread { thread: u32 },
        /// A loaded file. `bias` is its addresses in memory less those in the file.
        Module { id: u32, path: &'a [u8], build_id: &'a [u8], bias: u64, start: u64, end: u64 },
        /// `call` is such as `MPI_Isend`, also for `MPI_Isend_c`. Frames are innermost first, and
        /// Python's come after the native ones. `digest` is of the frames, and the same in all ranks.
        Site { id: SiteId, call: &'a str, digest: u64, frames: List<'a, Frame<'a>> },
        /// A predefined datatype, by the name that the library gives it, such as `MPI_INT`. The name
        /// is empty if it has none. Pairs such as `MPI_2INT` are `DerivedType`s.
        BasicType { id: TypeId, name: &'a str, size: u64 },
        /// Its signature is that of its parts, one after the other.
        DerivedType { id: TypeId, parts: List<'a, Data> },
        /// The members of a communicator, window or file, as world ranks. `identity` is the same in
        /// all of them, or [`UNKNOWN`]; then the lists may be empty too. The predefined communicators
        /// have no `Created`, and nor has the group on which `MPI_Comm_create_group` is collective.
        Members { object: ObjectId, identity: u64, local: List<'a, i32>, remote: List<'a, i32> },
        /// A communicator's topology, before its first neighbourhood collective.
        Neighbours { object: ObjectId, sources: List<'a, i32>, destinations: List<'a, i32> },
        /// `MPI_COMM_WORLD`, `MPI_COMM_SELF`, or what the program has called it.
        Name { object: ObjectId, name: &'a [u8] },
        /// The program has a new object to free. `variable` is the address that got its handle, which
        /// under Fortran and Python may be a temporary of the bindings.
        /// `replaces` is the object, not yet freed, that was created in that variable and was still there.
        Created { site: SiteId, kind: ObjectKind, object: ObjectId, variable: u64, replaces: Option<ObjectId> },
        Freed { site: SiteId, object: ObjectId },

        Send(send: Send),
        Receive(receive: Receive),
        Exchange(exchange: Exchange),
        Probe(probe: Probe),
        /// `MPI_Mrecv`, or with a request `MPI_Imrecv`.
        ReceiveMatched { site: SiteId, message: RequestId, data: Data, request: RequestId },
        /// What the thread's blocking receive, exchange or latest probe has matched.
        Matched(status: Status),
        Collective(collective: Collective<'a>),

        /// `MPI_File_iread` and its kin, which need no other rank.
        LocalRequest { site: SiteId, request: RequestId },
        Start { site: SiteId, requests: List<'a, RequestId> },
        /// `MPI_Pready` and its kin, for so many partitions.
        Ready { site: SiteId, request: RequestId, partitions: u32 },
        /// Null and inactive requests are left out, and one that the recorder has not seen made is
        /// [`UNKNOWN`]. One that polls is written only if it completed some. `Completed`s follow.
        Wait { site: SiteId, mode: WaitMode, polls: bool, requests: List<'a, RequestId> },
        /// A receive has its status, unless it was cancelled or the library gave none.
        Completed { request: RequestId, status: Option<Status>, cancelled: bool },
        /// A wait or test was given a persistent request that has never been started. It is written
        /// once for each request, before the `Wait`.
        WaitUnstarted { site: SiteId, request: RequestId },
        Cancel { site: SiteId, request: RequestId },
        FreeRequest { site: SiteId, request: RequestId },
        /// A test or probe found nothing. Of such calls in a row, only the first is written.
        EmptyPoll { site: SiteId },
        /// `MPI_Buffer_detach`, which waits for the buffered sends.
        DetachBuffer { site: SiteId },

        Epoch { site: SiteId, window: ObjectId, call: EpochCall<'a>, assertion: u32 },
        /// A put, get or accumulate, with the data at its two ends.
        Access { site: SiteId, window: ObjectId, target: i32, at_origin: Data, at_target: Data, request: RequestId },

        /// The data of a send or a collective, which began at `started`, was different when the call at
        /// `noticed` completed it. Each pair of sites is written once.
        BufferChanged { started: SiteId, noticed: SiteId },
        /// The calls at `pending` and `later` receive into some of the same bytes, or one sends the
        /// first byte of the other's receive buffer. Each pair of sites is written once.
        BuffersOverlap { pending: SiteId, pending_receives: bool, later: SiteId, later_receives: bool },

        /// `MPI_Finalize`, or the `MPI_Session_finalize` of the last session.
        Finalize { site: SiteId },
        Return,
        /// The call returned an error, and nobody knows what it did. If `ends_call`, it stands for
        /// the call's `Return`.
        Failed { site: SiteId, ends_call: bool },
        /// Each pair of site and reason is written once.
        Untracked { site: SiteId, what: Untracked },
    }
}

impl Event<'_> {
    /// Whether it is written before its call runs, so that a `Return` or `Failed` ends it.
    #[inline]
    pub fn awaits_return(&self) -> bool {
        match *self {
            Self::Send(Send { form, .. })
            | Self::Receive(Receive { form, .. })
            | Self::Collective(Collective { form, .. }) => form == Form::Blocking,
            Self::Exchange(Exchange { request, .. }) | Self::ReceiveMatched { request, .. } => {
                request == 0
            }
            Self::Probe(Probe { polls, .. })
            | Self::Wait { polls, .. }
            | Self::Epoch {
                call: EpochCall::Wait { polls },
                ..
            } => !polls,
            Self::Epoch { .. } | Self::DetachBuffer { .. } | Self::Finalize { .. } => true,
            _ => false,
        }
    }
}
