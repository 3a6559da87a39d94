//! Reads the traces into a [`Job`], and finds the faults that one rank's trace shows by itself.

mod calls;
mod definitions;
mod epochs;
mod leaks;
mod operations;
mod requests;

use foldhash::HashMap;
use whyhang_model::Rank;
use whyhang_model::check::{FaultKind, PathId};
use whyhang_model::gap::CheckReason;
use whyhang_trace::{self as trace, Event, ObjectId, Trace, TraceState, Untracked};

use self::calls::OpenCall;
use self::definitions::Definitions;
use self::epochs::Epochs;
use self::leaks::Objects;
use self::requests::Requests;
use crate::job::{Job, SiteId, Timeline};
use crate::results::{Class, End, Occurrence, Results};

/// The most calls that are checked. Each rank gets a share by the size of its trace.
pub const MAX_CALLS: u64 = 30_000_000;
/// For each of those: a call has a few events, and a long list counts by its length.
const MAX_ENTRIES_PER_CALL: u64 = 8;

/// What one thread is in the middle of.
#[derive(Default)]
struct Thread {
    /// A callback's calls nest in the call that runs it.
    open: Vec<OpenCall>,
    /// The test or polling probe whose results follow. It has no `Return`.
    poll: Option<OpenCall>,
}

struct Loader<'a> {
    job: &'a mut Job,
    results: &'a mut Results,
    rank: u32,
    path: &'a dyn Fn(Rank, u32) -> PathId,
    definitions: Definitions,
    requests: Requests,
    objects: Objects,
    epochs: Epochs,
    thread_id: u32,
    thread: Thread,
    other_threads: HashMap<u32, Thread>,
    /// The first thread that has communicated.
    communicating: Option<u32>,
    timeline: Timeline,
    calls: u64,
    /// Events, and the items of the lists that are kept.
    entries: u64,
}

/// The rest of a trace cannot be used, for this reason.
type Step<T = ()> = Result<T, CheckReason>;

pub struct Loaded {
    pub job: Job,
    pub calls: u64,
    pub ranks: Vec<Rank>,
    /// A rank could not force a match that its order named.
    pub has_refused_order: bool,
}

pub fn load(
    size: u32,
    traces: &[(Rank, &[u8])],
    path: &dyn Fn(Rank, u32) -> PathId,
    results: &mut Results,
) -> Loaded {
    let mut loaded = Loaded {
        job: Job::default(),
        calls: 0,
        ranks: Vec::new(),
        has_refused_order: false,
    };
    let by_rank: HashMap<u32, &[u8]> = traces.iter().map(|it| (it.0.0, it.1)).collect();
    let read = |rank| {
        let trace = Trace::read(by_rank.get(&rank).ok_or(CheckReason::NoTrace)?);
        let is_own = |it: &Trace| (it.header.rank, it.header.world_size) == (rank, size);
        trace.ok().filter(is_own).ok_or(CheckReason::DamagedTrace)
    };
    let length = |trace: &Trace| trace.bytes().len() as u128;
    let all_bytes: u128 = (0..size).flat_map(read).map(|it| length(&it)).sum();
    for rank in 0..size {
        let job = &mut loaded.job;
        let (op, wait) = (job.ops.len() as u32, job.waits.len() as u32);
        let timeline = Timeline {
            ops: op..op,
            waits: wait..wait,
            ..Timeline::default()
        };
        let mut loader = Loader {
            job,
            results,
            rank,
            path,
            definitions: Definitions::new(size),
            requests: Requests::default(),
            objects: Objects::default(),
            epochs: Epochs::default(),
            thread_id: 0,
            thread: Thread::default(),
            other_threads: HashMap::default(),
            communicating: None,
            timeline,
            calls: 0,
            entries: 0,
        };
        let end = read(rank).and_then(|trace| {
            loaded.ranks.push(Rank(rank));
            let share = u128::from(MAX_CALLS) * length(&trace) / all_bytes;
            // Small traces beside huge ones are still read whole.
            let share = share as u64 + MAX_CALLS / 8 / u64::from(size);
            loader.read(trace, share, &mut loaded.has_refused_order)
        });
        loaded.calls += loader.calls;
        loader.finish(end);
    }
    loaded
}

impl Loader<'_> {
    fn read(&mut self, trace: Trace, max_calls: u64, has_refused_order: &mut bool) -> Step {
        for event in trace.events() {
            let event = event.map_err(|_| CheckReason::DamagedTrace)?;
            self.entries += 1;
            let ops = (self.job.ops.len() - self.timeline.ops.start as usize) as u64;
            if self.calls.max(ops) > max_calls || self.entries > max_calls * MAX_ENTRIES_PER_CALL {
                return Err(CheckReason::TooManyCalls {
                    max_calls: MAX_CALLS,
                });
            }
            if let Event::Untracked {
                what: Untracked::MatchOrder,
                ..
            } = event
            {
                *has_refused_order = true;
            }
            self.take(event)?;
        }
        match trace.header.state {
            TraceState::Whole => Ok(()),
            TraceState::Open => Err(CheckReason::UnfinishedTrace),
            TraceState::DiskFull | TraceState::WriteFailed => Err(CheckReason::WriteFailed),
            TraceState::SizeLimit => Err(CheckReason::SizeLimit),
            TraceState::TablesFull => Err(CheckReason::RecorderLimit),
            TraceState::Interrupted => Err(CheckReason::InterruptedCall),
        }
    }

    #[inline]
    fn take(&mut self, event: Event) -> Step {
        match event {
            Event::Process { .. } | Event::Module { .. } => {}
            Event::Thread { thread } => {
                let next = self.other_threads.remove(&thread).unwrap_or_default();
                let last = std::mem::replace(&mut self.thread, next);
                self.other_threads.insert(self.thread_id, last);
                self.thread_id = thread;
            }
            Event::Site {
                id, call, frames, ..
            } => self.define_site(id, call, frames),
            Event::BasicType { id, name, size } => self.define_basic_type(id, name, size),
            Event::DerivedType { id, parts } => self.define_derived_type(id, parts),
            Event::Members {
                object,
                identity,
                local,
                remote,
            } => {
                self.define_members(object, identity, [local, remote]);
            }
            Event::Neighbours {
                object,
                sources,
                destinations,
            } => {
                self.define_neighbours(object, sources, destinations);
            }
            Event::Name { object, name } => self.define_name(object, name),
            Event::Created {
                site,
                kind,
                object,
                replaces,
                ..
            } => {
                self.created(site, kind, object, replaces)?;
            }
            Event::Freed { site, object } => self.freed(site, object)?,

            Event::Send(send) => self.send(send)?,
            Event::Receive(receive) => self.receive(receive)?,
            Event::Exchange(exchange) => self.exchange(exchange)?,
            Event::Probe(probe) => self.probe(probe)?,
            Event::ReceiveMatched {
                site,
                message,
                data,
                request,
            } => {
                self.receive_matched(site, message, data, request)?;
            }
            Event::Matched(status) => self.matched(status),
            Event::Collective(collective) => self.collective(collective)?,

            Event::Start { site, requests } => self.start(site, requests)?,
            Event::Wait {
                site,
                mode,
                polls,
                requests,
            } => self.begin_wait(site, mode, polls, requests)?,
            Event::Completed {
                request,
                status,
                cancelled,
            } => self.completed(request, status, cancelled)?,
            Event::WaitUnstarted { site, request } => self.wait_unstarted(site, request)?,
            Event::Cancel { site, request } => self.cancel(site, request)?,
            Event::FreeRequest { site, request } => self.free_request(site, request)?,
            Event::Ready { site, .. } | Event::EmptyPoll { site } => _ = self.call(site)?,
            Event::DetachBuffer { site } => self.detach_buffer(site)?,

            Event::Epoch {
                site, window, call, ..
            } => {
                let site = self.call(site)?;
                self.epoch(site, window, call);
                if event.awaits_return() {
                    self.enter(OpenCall::plain(site));
                }
            }
            Event::LocalRequest { site, request } => {
                let (site, nothing) = (self.call(site)?, self.post([]));
                self.add_request(request, site, nothing);
            }
            Event::Access {
                site,
                window,
                target,
                at_origin,
                at_target,
                request,
            } => {
                self.access(site, window, target, [at_origin, at_target], request)?;
            }

            Event::BufferChanged { started, noticed } => {
                self.pair(
                    Class::ChangedBuffer,
                    [started, noticed],
                    FaultKind::ChangedSendBuffer,
                )?;
            }
            Event::BuffersOverlap {
                pending,
                pending_receives,
                later,
                later_receives,
            } => {
                match (pending_receives, later_receives) {
                    (true, true) => self.pair(
                        Class::Overlap,
                        [later, pending],
                        FaultKind::OverlappingReceives,
                    )?,
                    // It is over before the send is, whose bytes then show whether it did harm.
                    (false, true) if self.is_call(later, "MPI_Recv")? => {}
                    (false, true) => self.pair(
                        Class::Overlap,
                        [later, pending],
                        FaultKind::ReceiveOverlapsSend,
                    )?,
                    (true, false) => self.pair(
                        Class::Overlap,
                        [pending, later],
                        FaultKind::ReceiveOverlapsSend,
                    )?,
                    (false, false) => {}
                }
            }

            Event::Finalize { site } => {
                let site = self.call(site)?;
                self.timeline.finalize = Some(site);
                self.enter(OpenCall::plain(site));
            }
            Event::Return => self.leave()?,
            Event::Failed { site, ends_call } => self.failed(site, ends_call)?,
            Event::Untracked { site, what } => self.untracked(site, what)?,
        }
        Ok(())
    }

    fn untracked(&mut self, site: trace::SiteId, what: Untracked) -> Step {
        let site = self.site(site)?;
        match what {
            Untracked::Call => return Err(self.last_call(site)),
            Untracked::Buffer => self.gap(CheckReason::UnknownBuffer),
            Untracked::MatchOrder => {}
            Untracked::Request => {
                self.requests.drops_next = true;
                self.gap(CheckReason::RecorderLimit);
            }
            // It may be an object that the other members do follow.
            Untracked::Object => return Err(CheckReason::RecorderLimit),
        }
        Ok(())
    }

    fn finish(mut self, end: Step) {
        self.timeline.is_cut = !matches!(end, Ok(()) | Err(CheckReason::UnfinishedTrace));
        if let Some(finalize) = self.timeline.finalize.filter(|_| !self.timeline.is_cut) {
            self.report_requests(finalize, end.is_ok());
            self.report_leaks(end.is_ok());
            self.report_all_epochs(finalize);
        }
        match end {
            Ok(()) => self.timeline.has_ended = true,
            Err(reason) => self.gap(reason),
        }
        if !self.timeline.is_cut {
            self.keep_unstarted();
        }
        if self.timeline.horizon.is_some() {
            self.gap(CheckReason::Threads);
        }
        self.timeline.ops.end = self.job.ops.len() as u32;
        self.timeline.waits.end = self.job.waits.len() as u32;
        self.job.timelines.push(self.timeline);
    }

    /// Counts a call.
    #[inline]
    fn call(&mut self, site: trace::SiteId) -> Step<SiteId> {
        self.calls += 1;
        self.site(site)
    }

    fn is_call(&mut self, site: trace::SiteId, name: &str) -> Step<bool> {
        let site = self.site(site)?;
        Ok(&*self.job.sites[site].call == name)
    }

    fn gap(&mut self, reason: CheckReason) {
        self.results.gap(reason, self.rank);
    }

    fn unknown_call(&self, site: SiteId) -> CheckReason {
        CheckReason::UnknownCall(self.job.sites[site].call())
    }

    fn last_call(&self, site: SiteId) -> CheckReason {
        CheckReason::LastCheckedCall(self.job.sites[site].call())
    }

    /// For a call that communicates. False if another thread has done so first.
    #[inline]
    fn note_thread(&mut self) -> bool {
        let is_first = *self.communicating.get_or_insert(self.thread_id) == self.thread_id;
        if !is_first {
            let now = (self.job.ops.len() as u32, self.job.waits.len() as u32);
            self.timeline.horizon.get_or_insert(now);
        }
        is_first
    }

    fn end(&self, site: SiteId) -> End {
        End::at(site, self.rank)
    }

    fn pair(&mut self, class: Class, [first, second]: [trace::SiteId; 2], kind: FaultKind) -> Step {
        let ends = [self.site(first)?, self.site(second)?].map(|site| self.end(site));
        self.report(class, &ends, None, kind);
        Ok(())
    }

    fn report(&mut self, class: Class, ends: &[End], object: Option<ObjectId>, kind: FaultKind) {
        let of_op = self.job.ops.get(ends[0].op as usize).map(|op| op.comm);
        let comm = of_op.or_else(|| Some(self.definitions.objects.get(&object?)?.comm));
        (self.results).add(self.job, Occurrence::new(class, ends, comm), || kind);
    }
}
