//! The one table from which all wrappers are made.
//!
//! Numbers are the positions of arguments. `[c]` marks a call with a large-count twin, `MPI_X_c`.

pub mod transfers;

use self::transfers::*;

/// Hands the table to another macro.
#[macro_export]
macro_rules! with_calls {
    ($then:ident) => {
        $then! {
            Init = Init; Init_thread = Init; Finalize = Finalize; Abort = Abort;
            Session_init = Session; Session_finalize = FinalizeSession;

            Send [c] = send(Standard, Blocking); Isend [c] = send(Standard, Immediate);
            Ssend [c] = send(Synchronous, Blocking); Issend [c] = send(Synchronous, Immediate);
            Bsend [c] = send(Buffered, Blocking); Ibsend [c] = send(Buffered, Immediate);
            Rsend [c] = send(Ready, Blocking); Irsend [c] = send(Ready, Immediate);
            Send_init [c] = send(Standard, Persistent); Ssend_init [c] = send(Synchronous, Persistent);
            Bsend_init [c] = send(Buffered, Persistent); Rsend_init [c] = send(Ready, Persistent);
            Recv [c] = Receive(Blocking); Irecv [c] = Receive(Immediate);
            Recv_init [c] = Receive(Persistent);
            Sendrecv [c] = Exchange { source: 8 }; Sendrecv_replace [c] = Exchange { source: 5 };
            Isendrecv [c] = ImmediateExchange { source: 8 }; Isendrecv_replace [c] = ImmediateExchange { source: 5 };
            Psend_init = MakePartitioned; Precv_init = MakePartitioned; Parrived = complete(Peek, true);
            Pready = MarkReady(PartitionForm::One); Pready_range = MarkReady(PartitionForm::Range);
            Pready_list = MarkReady(PartitionForm::List);
            Probe = probe(false, false); Iprobe = probe(true, false);
            Mprobe = probe(false, true); Improbe = probe(true, true);
            Mrecv [c] = Opaque; Imrecv [c] = Opaque; Buffer_detach [c] = Opaque;

            Start = Start { many: false }; Startall = Start { many: true };
            Cancel = Cancel; Request_free = FreeRequest;
            Wait = complete(Single, false); Test = complete(Single, true);
            Waitall = complete(All, false); Testall = complete(All, true);
            Waitany = complete(Any, false); Testany = complete(Any, true);
            Waitsome = complete(Several, false); Testsome = complete(Several, true);
            Request_get_status = complete(Peek, true);

            Barrier = on(0).done(); Ibarrier = on(0).request();
            Bcast [c] = on(4).root(3).data(1).done(); Ibcast [c] = on(4).root(3).data(1).request();
            Gather [c] = on(7).root(6).moves(GATHER).done(); Igather [c] = on(7).root(6).moves(GATHER).request();
            Gatherv [c] = on(8).root(7).moves(GATHERV).done(); Igatherv [c] = on(8).root(7).moves(GATHERV).request();
            Scatter [c] = on(7).root(6).moves(SCATTER).done(); Iscatter [c] = on(7).root(6).moves(SCATTER).request();
            Scatterv [c] = on(8).root(7).moves(SCATTERV).done();
            Iscatterv [c] = on(8).root(7).moves(SCATTERV).request();
            Reduce [c] = on(6).reduces().root(5).data(2).done();
            Ireduce [c] = on(6).reduces().root(5).data(2).request();
            Allreduce [c] = on(5).reduces().data(2).done(); Iallreduce [c] = on(5).reduces().data(2).request();
            Scan [c] = on(5).reduces().data(2).done(); Iscan [c] = on(5).reduces().data(2).request();
            Exscan [c] = on(5).reduces().data(2).done(); Iexscan [c] = on(5).reduces().data(2).request();
            Reduce_scatter [c] = on(5).reduces().moves(REDUCE_SCATTER).done();
            Ireduce_scatter [c] = on(5).reduces().moves(REDUCE_SCATTER).request();
            Reduce_scatter_block [c] = on(5).reduces().data(2).done();
            Ireduce_scatter_block [c] = on(5).reduces().data(2).request();
            Allgather [c] = on(6).moves(ALLGATHER).done(); Iallgather [c] = on(6).moves(ALLGATHER).request();
            Allgatherv [c] = on(7).moves(ALLGATHERV).done(); Iallgatherv [c] = on(7).moves(ALLGATHERV).request();
            Alltoall [c] = on(6).moves(ALLTOALL).done(); Ialltoall [c] = on(6).moves(ALLTOALL).request();
            Alltoallv [c] = on(8).moves(ALLTOALLV).done(); Ialltoallv [c] = on(8).moves(ALLTOALLV).request();
            Alltoallw [c] = on(8).moves(ALLTOALLW).done(); Ialltoallw [c] = on(8).moves(ALLTOALLW).request();
            Neighbor_allgather [c] = on(6).neighbours(ALLGATHER).done();
            Ineighbor_allgather [c] = on(6).neighbours(ALLGATHER).request();
            Neighbor_allgatherv [c] = on(7).neighbours(ALLGATHERV).done();
            Ineighbor_allgatherv [c] = on(7).neighbours(ALLGATHERV).request();
            Neighbor_alltoall [c] = on(6).neighbours(ALLTOALL).done();
            Ineighbor_alltoall [c] = on(6).neighbours(ALLTOALL).request();
            Neighbor_alltoallv [c] = on(8).neighbours(ALLTOALLV).done();
            Ineighbor_alltoallv [c] = on(8).neighbours(ALLTOALLV).request();
            Neighbor_alltoallw [c] = on(8).neighbours(ALLTOALLW).done();
            Ineighbor_alltoallw [c] = on(8).neighbours(ALLTOALLW).request();

            Barrier_init = on(0).persistent(); Bcast_init [c] = on(4).root(3).data(1).persistent();
            Gather_init [c] = on(7).root(6).moves(GATHER).persistent();
            Gatherv_init [c] = on(8).root(7).moves(GATHERV).persistent();
            Scatter_init [c] = on(7).root(6).moves(SCATTER).persistent();
            Scatterv_init [c] = on(8).root(7).moves(SCATTERV).persistent();
            Reduce_init [c] = on(6).reduces().root(5).data(2).persistent();
            Allreduce_init [c] = on(5).reduces().data(2).persistent();
            Scan_init [c] = on(5).reduces().data(2).persistent();
            Exscan_init [c] = on(5).reduces().data(2).persistent();
            Reduce_scatter_init [c] = on(5).reduces().moves(REDUCE_SCATTER).persistent();
            Reduce_scatter_block_init [c] = on(5).reduces().data(2).persistent();
            Allgather_init [c] = on(6).moves(ALLGATHER).persistent();
            Allgatherv_init [c] = on(7).moves(ALLGATHERV).persistent();
            Alltoall_init [c] = on(6).moves(ALLTOALL).persistent();
            Alltoallv_init [c] = on(8).moves(ALLTOALLV).persistent();
            Alltoallw_init [c] = on(8).moves(ALLTOALLW).persistent();
            Neighbor_allgather_init [c] = on(6).neighbours(ALLGATHER).persistent();
            Neighbor_allgatherv_init [c] = on(7).neighbours(ALLGATHERV).persistent();
            Neighbor_alltoall_init [c] = on(6).neighbours(ALLTOALL).persistent();
            Neighbor_alltoallv_init [c] = on(8).neighbours(ALLTOALLV).persistent();
            Neighbor_alltoallw_init [c] = on(8).neighbours(ALLTOALLW).persistent();

            Comm_dup = on(0).makes(Duplicate, 1).done();
            Comm_dup_with_info = on(0).makes(Duplicate, 2).done();
            Comm_idup = on(0).makes(Duplicate, 1).request_at(2);
            Comm_idup_with_info = on(0).makes(Duplicate, 2).request_at(3);
            Comm_create = on(0).makes(Subset, 2).done();
            Comm_split = on(0).makes(Subset, 3).done();
            Comm_split_type = on(0).makes(Subset, 4).done();
            Cart_create = on(0).makes(Subset, 5).done();
            Cart_sub = on(0).makes(Subset, 2).done();
            Graph_create = on(0).makes(Subset, 5).done();
            Dist_graph_create = on(0).makes(Subset, 8).done();
            Dist_graph_create_adjacent = on(0).makes(Subset, 9).done();
            Intercomm_create = on(0).makes(Intercommunicator, 5).done();
            Intercomm_merge = on(0).makes(Subset, 2).done();
            Comm_create_group = CreateGroup;
            Comm_spawn = Foreign(6); Comm_spawn_multiple = Foreign(7);
            Comm_accept = Foreign(4); Comm_connect = Foreign(4); Comm_join = Foreign(1);
            Comm_create_from_group = CreateFromGroup; Intercomm_create_from_groups = CreateFromGroups;
            Op_create [c] = TakesCallback; Comm_create_errhandler = TakesCallback;
            Win_create_errhandler = TakesCallback; File_create_errhandler = TakesCallback;
            Session_create_errhandler = TakesCallback;
            Comm_set_name = Name; Win_set_name = Name;
            Comm_free = Free; Comm_disconnect = Free;

            Win_create [c] = on(4).makes(Window, 5).done();
            Win_allocate [c] = on(3).makes(Window, 5).done();
            Win_allocate_shared [c] = on(3).makes(Window, 5).done();
            Win_create_dynamic = on(1).makes(Window, 2).done();
            Win_fence = on(1).window().done(); Win_free = on(0).window().frees();
            Win_lock = Lock { all: false }; Win_lock_all = Lock { all: true };
            Win_unlock = flush(false, Unlock); Win_unlock_all = flush(true, Unlock);
            Win_flush = flush(false, AtTarget); Win_flush_all = flush(true, AtTarget);
            Win_flush_local = flush(false, AtOrigin); Win_flush_local_all = flush(true, AtOrigin);
            Put [c] = access(3, Some(5), 7); Rput [c] = access(3, Some(5), 7);
            Get [c] = access(3, Some(5), 7); Rget [c] = access(3, Some(5), 7);
            Accumulate [c] = access(3, Some(5), 8); Raccumulate [c] = access(3, Some(5), 8);
            Get_accumulate [c] = access(6, Some(8), 11); Rget_accumulate [c] = access(6, Some(8), 11);
            Fetch_and_op = access(3, None, 6); Compare_and_swap = access(4, None, 6);
            Win_post = OpenEpoch { exposes: true }; Win_start = OpenEpoch { exposes: false };
            Win_wait = CloseEpoch { exposes: true, polls: false };
            Win_test = CloseEpoch { exposes: true, polls: true };
            Win_complete = CloseEpoch { exposes: false, polls: false };

            File_open = on(0).makes(File, 4).done(); File_close = file().frees();
            File_set_view = file().done(); File_set_size = file().done();
            File_set_info = file().done(); File_set_atomicity = file().done();
            File_preallocate = file().done(); File_sync = file().done();
            File_seek_shared = file().done();
            File_read_all [c] = file().done(); File_write_all [c] = file().done();
            File_read_at_all [c] = file().done(); File_write_at_all [c] = file().done();
            File_read_ordered [c] = file().done(); File_write_ordered [c] = file().done();
            File_read_all_begin [c] = file().done(); File_write_all_begin [c] = file().done();
            File_read_at_all_begin [c] = file().done(); File_write_at_all_begin [c] = file().done();
            File_read_ordered_begin [c] = file().done(); File_write_ordered_begin [c] = file().done();
            File_read_all_end = file().done(); File_write_all_end = file().done();
            File_read_at_all_end = file().done(); File_write_at_all_end = file().done();
            File_read_ordered_end = file().done(); File_write_ordered_end = file().done();
            File_iread_all [c] = file().request_at(4); File_iwrite_all [c] = file().request_at(4);
            File_iread_at_all [c] = file().request_at(5); File_iwrite_at_all [c] = file().request_at(5);
        }
    };
}

/// What the recorder does for a call. A `usize` is the position of an argument.
#[derive(Clone, Copy)]
pub enum CallKind {
    Init,
    Session,
    Finalize,
    FinalizeSession,
    Abort,
    Send(SendMode, CallForm),
    Receive(CallForm),
    Exchange {
        source: usize,
    },
    ImmediateExchange {
        source: usize,
    },
    MakePartitioned,
    MarkReady(PartitionForm),
    Probe {
        polls: bool,
        takes: bool,
    },
    Start {
        many: bool,
    },
    Cancel,
    FreeRequest,
    Complete {
        which: WaitMode,
        polls: bool,
    },
    Collective(CollectiveCall),
    CreateGroup,
    CreateFromGroup,
    CreateFromGroups,
    /// Its first argument is a function that other calls may run.
    TakesCallback,
    Name,
    Free,
    Lock {
        all: bool,
    },
    Flush {
        all: bool,
        completion: FlushLevel,
    },
    Access(RmaCall),
    /// It gives, at this position, a communicator whose members are not followed.
    Foreign(usize),
    OpenEpoch {
        exposes: bool,
    },
    CloseEpoch {
        exposes: bool,
        polls: bool,
    },
    /// It counts as progress, and what it waits for is not known.
    Opaque,
}

#[derive(Clone, Copy, PartialEq)]
pub enum SendMode {
    Standard,
    Synchronous,
    Buffered,
    Ready,
}

/// Whether a send or receive blocks, returns a request, or makes a persistent request.
#[derive(Clone, Copy, PartialEq)]
pub enum CallForm {
    Blocking,
    Immediate,
    Persistent,
}

/// How a call names the partitions that it marks ready.
#[derive(Clone, Copy, PartialEq)]
pub enum PartitionForm {
    One,
    Range,
    List,
}

/// Which of its requests a wait or test completes.
#[derive(Clone, Copy, PartialEq)]
pub enum WaitMode {
    Single,
    All,
    Any,
    Several,
    /// It asks, and leaves the request as it is.
    Peek,
}

/// What a call has done with a window's accesses when it returns.
#[derive(Clone, Copy, PartialEq)]
pub enum FlushLevel {
    AtOrigin,
    AtTarget,
    Unlock,
}

/// The positions of the arguments of a one-sided access.
#[derive(Clone, Copy)]
pub struct RmaCall {
    pub target: usize,
    /// A count, with its datatype after it. None for a single element.
    pub data: Option<usize>,
    pub window: usize,
}

/// What a collective call creates.
#[derive(Clone, Copy, PartialEq)]
pub enum CreatedObject {
    Duplicate,
    Subset,
    Intercommunicator,
    Window,
    File,
}

/// What a collective call is made on.
#[derive(Clone, Copy, PartialEq)]
pub enum ObjectKind {
    Communicator,
    Window,
    File,
}

#[derive(Clone, Copy)]
pub struct CollectiveCall {
    pub object: usize,
    pub object_kind: ObjectKind,
    pub root: Option<usize>,
    /// A count, with its datatype after it.
    pub data: Option<usize>,
    pub transfer: Option<Transfer>,
    /// Its reduction operator.
    pub operation: Option<usize>,
    pub request: Option<usize>,
    /// It makes a persistent request, two places after the communicator.
    pub is_persistent: bool,
    pub makes: Option<(CreatedObject, usize)>,
    /// The object is given by address, and is gone afterwards.
    pub frees: bool,
}

const fn on(object: usize) -> CollectiveCall {
    CollectiveCall {
        object,
        object_kind: ObjectKind::Communicator,
        root: None,
        data: None,
        transfer: None,
        operation: None,
        request: None,
        is_persistent: false,
        makes: None,
        frees: false,
    }
}

const fn file() -> CollectiveCall {
    let object_kind = ObjectKind::File;
    CollectiveCall {
        object_kind,
        ..on(0)
    }
}

impl CollectiveCall {
    const fn window(mut self) -> Self {
        self.object_kind = ObjectKind::Window;
        self
    }

    const fn root(mut self, at: usize) -> Self {
        self.root = Some(at);
        self
    }

    const fn data(mut self, at: usize) -> Self {
        self.data = Some(at);
        self
    }

    const fn moves(mut self, transfer: Transfer) -> Self {
        self.transfer = Some(transfer);
        self
    }

    const fn neighbours(self, transfer: Transfer) -> Self {
        self.moves(transfer.of_neighbours())
    }

    const fn persistent(mut self) -> CallKind {
        self.is_persistent = true;
        self.done()
    }

    const fn reduces(mut self) -> Self {
        self.operation = Some(4);
        self
    }

    const fn makes(mut self, product: CreatedObject, at: usize) -> Self {
        self.makes = Some((product, at));
        self
    }

    const fn frees(mut self) -> CallKind {
        self.frees = true;
        self.done()
    }

    const fn request_at(mut self, at: usize) -> CallKind {
        self.request = Some(at);
        self.done()
    }

    const fn request(self) -> CallKind {
        self.request_at(self.object + 1)
    }

    const fn done(self) -> CallKind {
        CallKind::Collective(self)
    }
}

const fn send(mode: SendMode, form: CallForm) -> CallKind {
    CallKind::Send(mode, form)
}

const fn probe(polls: bool, takes: bool) -> CallKind {
    CallKind::Probe { polls, takes }
}

const fn complete(which: WaitMode, polls: bool) -> CallKind {
    CallKind::Complete { which, polls }
}

const fn flush(all: bool, completion: FlushLevel) -> CallKind {
    CallKind::Flush { all, completion }
}

const fn access(target: usize, data: Option<usize>, window: usize) -> CallKind {
    CallKind::Access(RmaCall {
        target,
        data,
        window,
    })
}

macro_rules! define_table {
    ($($name:ident $([$large:ident])? = $kind:expr;)*) => {
        #[allow(non_camel_case_types)]
        #[derive(Clone, Copy, PartialEq)]
        pub enum CallId { $($name),* }

        pub const CALL_COUNT: usize = [$(CallId::$name),*].len();

        /// Names without their `MPI_`.
        pub static CALLS: [(&str, CallKind); CALL_COUNT] = {
            use {FlushLevel::*, CallForm::*, CallKind::*, SendMode::*, CreatedObject::*, WaitMode::*};
            [$((stringify!($name), $kind)),*]
        };
    };
}

with_calls!(define_table);
