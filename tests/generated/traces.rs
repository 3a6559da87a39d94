//! Writes the traces of described jobs, as the recorder would. A call's path is the line that
//! describes it.
#![allow(dead_code)]

use std::collections::HashMap;
use std::panic::Location;

use whyhang_checker::{Outcome, Traces};
use whyhang_model::Rank;
use whyhang_model::check::{ForcedMatch, PathId};
use whyhang_trace::*;

pub const WORLD: ObjectId = 1;
pub const INT: TypeId = 2;
pub const FLOAT: TypeId = 3;
pub const BYTE: TypeId = 4;
pub const PACKED: TypeId = 5;

pub const fn data(count: u64, datatype: TypeId) -> Data {
    Data { count, datatype }
}

pub struct Tracer {
    pub rank: i32,
    pub size: i32,
    /// These are for the calls that follow.
    pub comm: ObjectId,
    pub data: Data,
    pub mode: SendMode,
    /// In place of the caller's.
    pub line: Option<u32>,
    pub state: TraceState,
    /// Each describes the status that its request will have.
    statuses: HashMap<RequestId, Status>,
    writer: Writer<Vec<u8>>,
    sites: Vec<(&'static str, u32)>,
    last_id: u64,
    wildcards: u64,
}

/// Each rank's trace, and the line of each of its sites.
pub struct Run(pub Vec<(Vec<u8>, Vec<u32>)>);

pub fn trace(size: i32, program: impl Fn(&mut Tracer)) -> Run {
    let rank = |rank: i32| {
        let mut tracer = Tracer {
            rank,
            size,
            comm: WORLD,
            data: data(1, INT),
            mode: SendMode::Standard,
            line: None,
            state: TraceState::Whole,
            statuses: HashMap::new(),
            writer: Writer::new(rank as u32, size as u32),
            sites: Vec::new(),
            last_id: 0,
            wildcards: 0,
        };
        tracer.members(1, &Vec::from_iter(0..size), &[]);
        for (name, size) in [
            ("MPI_INT", 4),
            ("MPI_FLOAT", 4),
            ("MPI_BYTE", 1),
            ("MPI_PACKED", 1),
        ] {
            let id = tracer.id();
            tracer.push(Event::BasicType { id, name, size });
        }
        program(&mut tracer);
        if tracer.state == TraceState::Whole {
            tracer.line = Some(0);
            let site = tracer.site("MPI_Finalize");
            tracer.call(Event::Finalize { site });
        }
        let lines = tracer.sites.iter().map(|site| site.1).collect();
        (tracer.writer.finish(tracer.state), lines)
    };
    Run((0..size).map(rank).collect())
}

impl Run {
    fn with<T>(&self, use_traces: impl FnOnce(Traces) -> T) -> T {
        let ranks = Vec::from_iter((0..).map(Rank).zip(self.0.iter().map(|it| &it.0[..])));
        let path = |rank: Rank, site: u32| PathId(self.0[rank.index()].1[site as usize - 1]);
        use_traces(Traces {
            size: ranks.len() as u32,
            ranks: &ranks,
            path: &path,
        })
    }

    pub fn check(&self) -> Outcome {
        self.with(whyhang_checker::check)
    }

    pub fn has_followed(&self, order: &[ForcedMatch]) -> bool {
        self.with(|traces| whyhang_checker::has_followed(traces, order))
    }
}

impl Tracer {
    pub fn push(&mut self, event: Event) {
        self.writer.push(event);
    }

    /// One that returns.
    pub fn call(&mut self, event: Event) {
        self.push(event);
        if event.awaits_return() {
            self.push(Event::Return);
        }
    }

    pub fn id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    #[track_caller]
    pub fn site(&mut self, call: &'static str) -> SiteId {
        let site = (call, self.line.unwrap_or(Location::caller().line()));
        if let Some(at) = self.sites.iter().position(|&known| known == site) {
            return at as SiteId + 1;
        }
        self.sites.push(site);
        let id = self.sites.len() as SiteId;
        self.push(Event::Site {
            id,
            call,
            digest: 0,
            frames: List::EMPTY,
        });
        id
    }

    pub fn members(&mut self, identity: u64, local: &[i32], remote: &[i32]) -> ObjectId {
        let (object, local, remote) = (self.id(), List::of(local), List::of(remote));
        self.push(Event::Members {
            object,
            identity,
            local,
            remote,
        });
        object
    }

    pub fn datatype(&mut self, parts: &[Data]) -> TypeId {
        let (id, parts) = (self.id(), List::of(parts));
        self.push(Event::DerivedType { id, parts });
        id
    }

    #[track_caller]
    pub fn created(&mut self, kind: ObjectKind, object: ObjectId, replaces: Option<ObjectId>) {
        let site = self.site("MPI_Type_vector");
        self.push(Event::Created {
            site,
            kind,
            object,
            variable: 0,
            replaces,
        });
    }

    fn envelope(&self, peer: i32, tag: i32) -> Envelope {
        Envelope {
            communicator: self.comm,
            peer,
            tag,
        }
    }

    fn request(&mut self, form: Form) -> RequestId {
        if form == Form::Blocking { 0 } else { self.id() }
    }

    fn wildcard(&mut self, source: i32) -> u64 {
        self.wildcards += u64::from(source == ANY);
        if source == ANY { self.wildcards } else { 0 }
    }

    #[track_caller]
    pub fn send_as(&mut self, form: Form, to: i32, tag: i32) -> RequestId {
        let site = self.site(if form == Form::Blocking {
            "MPI_Send"
        } else {
            "MPI_Isend"
        });
        let (to, request, mode, data) = (
            self.envelope(to, tag),
            self.request(form),
            self.mode,
            self.data,
        );
        self.call(Event::Send(Send {
            site,
            mode,
            form,
            to,
            data,
            request,
        }));
        request
    }

    #[track_caller]
    pub fn send(&mut self, to: i32, tag: i32) {
        self.send_as(Form::Blocking, to, tag);
    }

    #[track_caller]
    pub fn isend(&mut self, to: i32, tag: i32) -> RequestId {
        self.send_as(Form::Immediate, to, tag)
    }

    /// It asks for a source and a tag, and gets a status. Without one, it never completes.
    #[track_caller]
    pub fn receive_as(
        &mut self,
        form: Form,
        [source, tag]: [i32; 2],
        got: Option<[i32; 2]>,
    ) -> RequestId {
        let site = self.site(if form == Form::Blocking {
            "MPI_Recv"
        } else {
            "MPI_Irecv"
        });
        let (from, request, data) = (self.envelope(source, tag), self.request(form), self.data);
        let wildcard = self.wildcard(source);
        self.push(Event::Receive(Receive {
            site,
            form,
            from,
            data,
            request,
            wildcard,
        }));
        match got.map(|[source, tag]| Status { source, tag }) {
            Some(status) if form == Form::Blocking => self.matched(status),
            Some(status) => _ = self.statuses.insert(request, status),
            None => {}
        }
        request
    }

    fn matched(&mut self, status: Status) {
        self.push(Event::Matched(status));
        self.push(Event::Return);
    }

    #[track_caller]
    pub fn recv(&mut self, from: i32, tag: i32) {
        self.receive_as(Form::Blocking, [from, tag], Some([from, tag]));
    }

    #[track_caller]
    pub fn recv_any(&mut self, got: i32, tag: i32) {
        self.receive_as(Form::Blocking, [ANY, tag], Some([got, tag]));
    }

    #[track_caller]
    pub fn irecv(&mut self, from: i32, tag: i32) -> RequestId {
        self.receive_as(Form::Immediate, [from, tag], Some([from, tag]))
    }

    #[track_caller]
    pub fn irecv_any(&mut self, got: i32, tag: i32) -> RequestId {
        self.receive_as(Form::Immediate, [ANY, tag], Some([got, tag]))
    }

    #[track_caller]
    pub fn probe_any(&mut self, polls: bool, source: i32, tag: i32) {
        let (site, from, wildcard) = (
            self.site("MPI_Probe"),
            self.envelope(ANY, tag),
            self.wildcard(ANY),
        );
        self.push(Event::Probe(Probe {
            site,
            polls,
            from,
            message: 0,
            wildcard,
        }));
        match polls {
            true => self.push(Event::Matched(Status { source, tag })),
            false => self.matched(Status { source, tag }),
        }
    }

    #[track_caller]
    pub fn complete(
        &mut self,
        mode: WaitMode,
        polls: bool,
        given: &[RequestId],
        completed: &[RequestId],
    ) {
        let site = self.site(if polls { "MPI_Test" } else { "MPI_Wait" });
        self.push(Event::Wait {
            site,
            mode,
            polls,
            requests: List::of(given),
        });
        for &request in completed {
            let status = self.statuses.remove(&request);
            self.push(Event::Completed {
                request,
                status,
                cancelled: false,
            });
        }
        if !polls {
            self.push(Event::Return);
        }
    }

    #[track_caller]
    pub fn wait(&mut self, requests: &[RequestId]) {
        self.complete(WaitMode::All, false, requests, requests);
    }

    #[track_caller]
    pub fn test(&mut self, request: RequestId) {
        self.complete(WaitMode::All, true, &[request], &[request]);
    }

    /// A blocking one with `data` on each side that it has, for the caller to change and make.
    #[track_caller]
    pub fn collective<'a>(&mut self, kind: CollectiveKind, root: Option<i32>) -> Collective<'a> {
        use CollectiveKind::*;

        let is_root = root == Some(self.rank);
        let (name, sends, receives) = match kind {
            Barrier => ("MPI_Barrier", false, false),
            Bcast => ("MPI_Bcast", is_root, !is_root),
            Gather | Gatherv => ("MPI_Gather", true, is_root),
            Scatter | Scatterv => ("MPI_Scatter", is_root, true),
            Reduce => ("MPI_Reduce", true, true),
            Allreduce => ("MPI_Allreduce", true, true),
            Fence => ("MPI_Win_fence", false, false),
            Free => ("MPI_Win_free", false, false),
            _ => ("MPI_Alltoall", true, true),
        };
        let amounts = |is_used, data| {
            if is_used {
                Amounts::Same(data)
            } else {
                Amounts::Ignored
            }
        };
        Collective {
            site: self.site(name),
            kind,
            form: Form::Blocking,
            object: self.comm,
            root,
            reduction: matches!(kind, Reduce | Allreduce)
                .then_some(Reduction::Predefined("MPI_SUM")),
            in_place: false,
            sent: amounts(sends, self.data),
            received: amounts(receives, self.data),
            assertion: 0,
            request: 0,
        }
    }

    pub fn make(&mut self, collective: Collective) -> RequestId {
        let request = self.request(collective.form);
        self.call(Event::Collective(Collective {
            request,
            ..collective
        }));
        request
    }

    #[track_caller]
    pub fn all(&mut self, kind: CollectiveKind) {
        let call = self.collective(kind, None);
        self.make(call);
    }

    #[track_caller]
    pub fn bcast(&mut self, root: i32) {
        let call = self.collective(CollectiveKind::Bcast, Some(root));
        self.make(call);
    }

    pub fn neighbours(&self) -> [i32; 2] {
        [self.rank + self.size - 1, self.rank + 1].map(|rank| rank % self.size)
    }
}

/// A step of a solver on a ring: 6 calls in each rank.
pub fn halo(mpi: &mut Tracer, steps: usize) {
    let [left, right] = mpi.neighbours();
    for _ in 0..steps {
        let requests = [
            mpi.irecv(left, 0),
            mpi.irecv(right, 1),
            mpi.isend(right, 0),
            mpi.isend(left, 1),
        ];
        mpi.wait(&requests);
        mpi.all(CollectiveKind::Allreduce);
    }
}

/// Each task makes 4 calls in the job, one of them a wildcard with a race.
pub fn farm(mpi: &mut Tracer, tasks: usize) {
    for task in 0..tasks {
        let worker = 1 + task as i32 % (mpi.size - 1);
        if mpi.rank == 0 {
            mpi.recv_any(worker, 0);
            mpi.send(worker, 1);
        } else if mpi.rank == worker {
            mpi.send(0, 0);
            mpi.recv(0, 1);
        }
    }
}

/// Each pair of ranks relies on buffering in each step, with 2 calls in each rank.
pub fn send_cycles(mpi: &mut Tracer, steps: usize) {
    for _ in 0..steps {
        mpi.send(mpi.rank ^ 1, 0);
        mpi.recv(mpi.rank ^ 1, 0);
    }
}
