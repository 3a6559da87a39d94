//! What goes into the trace for each call, and the matches that a match order forces.
//!
//! All this lies around the recording of a call, and only in a rank that has been asked for it.

mod amounts;
mod collectives;
mod halves;
mod local;
mod objects;
mod point_to_point;
mod probes;
mod requests;
mod waits;
mod windows;

use core::ffi::c_int;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use whyhang_recorder_abi::calls::{CALL_COUNT, CALLS, CallForm, CallKind};
use whyhang_recorder_containers::hash_index;
use whyhang_trace::{Data, Event, SiteId, TraceState, UNKNOWN, Untracked};

pub use self::local::LocalCall;
pub use self::objects::add_predefined_communicators;
use super::call::MpiCall;
use super::callbacks;
use crate::record::{self, ThreadSlot};
use crate::tracing::scratch::Scratch;
use crate::tracing::{self, Tracer, datatypes, match_order, sites, with_tracer};

const CACHED_CALLERS: usize = 1024;

/// Records a call and runs it, as in a rank that is not traced.
type Record = fn(&mut MpiCall) -> c_int;

/// A call that is being traced. Its methods give `None` if the trace has ended before the call ran.
struct TracedCall<'a, 'b> {
    call: &'a mut MpiCall<'b>,
    record: Record,
    scratch: &'a mut Scratch,
    wildcard: Wildcard,
}

/// Of a receive or probe from `MPI_ANY_SOURCE`. The ordinal of any other call is zero.
#[derive(Clone, Copy, Default)]
struct Wildcard {
    ordinal: u64,
    /// The match order names a source that this communicator lacks.
    is_unforced: bool,
}

/// Whether a call is the library's own business, as when it reads a file, or the recorder's.
#[inline(always)]
fn is_internal(return_address: u64) -> bool {
    static KNOWN: [AtomicU64; CACHED_CALLERS] = [const { AtomicU64::new(0) }; _];
    if record::addresses()
        .program
        .contains(&(return_address as usize))
    {
        return false;
    }
    // ROMIO ends some of its functions in a jump to MPI, which looks like a callback's last call.
    let is_in_file_call = |mut thread: ThreadSlot| {
        thread.slot().inside != 0 && is_on_file(thread.slot().call as usize)
    };
    if is_in_library(return_address) && ThreadSlot::current().is_some_and(is_in_file_call) {
        return true;
    }
    let place = &KNOWN[hash_index(return_address, CACHED_CALLERS) % CACHED_CALLERS];
    let mut known = place.load(Relaxed);
    if known >> 1 != return_address {
        let is_internal = callbacks::is_internal_call(return_address as usize);
        known = return_address << 1 | u64::from(is_internal);
        place.store(known, Relaxed);
    }
    known & 1 != 0
}

fn is_in_library(address: u64) -> bool {
    (record::addresses().mpi_library).contains(&(address as usize))
}

fn is_on_file(call: usize) -> bool {
    CALLS[call % CALL_COUNT].0.starts_with("File_")
}

/// For work that cannot fail.
#[inline(always)]
fn update(work: impl FnOnce(&mut Tracer)) {
    with_tracer(|tracer| {
        work(tracer);
        Some(())
    });
}

#[inline(never)]
fn write(event: Event) {
    update(|tracer| tracer.write_rare(event));
}

impl MpiCall<'_> {
    #[inline(always)]
    pub fn trace(&mut self, kind: &CallKind, record: Record) -> c_int {
        if is_internal(self.arguments.return_address()) {
            return record(self);
        }
        let wildcard = self.force_match(kind);
        let traced = self.trace_with(kind, wildcard, record);
        let code = traced.unwrap_or_else(|| record(self));
        let is_polled =
            wildcard.ordinal != 0 && matches!(kind, CallKind::Probe { polls: true, .. });
        if is_polled && code == 0 && self.arguments.pointer(3).read::<i32>() != 0 {
            match_order::take_ordinal();
        }
        code
    }

    /// The record shows the call as the library gets it.
    #[inline(always)]
    fn force_match(&mut self, kind: &CallKind) -> Wildcard {
        let source = match *kind {
            CallKind::Receive(CallForm::Blocking | CallForm::Immediate) => 3,
            CallKind::Exchange { source } | CallKind::ImmediateExchange { source } => source,
            CallKind::Probe { .. } => 0,
            _ => return Wildcard::default(),
        };
        if !self.abi.is_any_source(self.arguments.int(source)) {
            return Wildcard::default();
        }
        let ordinal = match kind {
            CallKind::Probe { polls: true, .. } => match_order::next_ordinal(),
            _ => match_order::take_ordinal(),
        };
        let forced = match_order::world_source(ordinal)
            .map(|rank| match_order::source_in(self.handle(source + 2), rank));
        if let Some(Some(rank)) = forced {
            self.arguments.set(source, rank as usize);
        }
        Wildcard {
            ordinal,
            is_unforced: forced == Some(None),
        }
    }

    #[inline(always)]
    fn trace_with(&mut self, kind: &CallKind, wildcard: Wildcard, record: Record) -> Option<c_int> {
        tracing::is_active().then_some(())?;
        let Some(scratch) = Scratch::take(&self.thread) else {
            tracing::stop(TraceState::Interrupted);
            return None;
        };
        let mut traced = TracedCall {
            call: self,
            record,
            scratch,
            wildcard,
        };
        let code = traced.dispatch(kind);
        traced.scratch.give_back();
        code
    }
}

impl TracedCall<'_, '_> {
    #[inline(always)]
    fn dispatch(&mut self, kind: &CallKind) -> Option<c_int> {
        match *kind {
            CallKind::Send(mode, form) => self.send(mode, form),
            CallKind::Receive(form) => self.receive(form),
            CallKind::Exchange { source } => self.exchange(source, true),
            CallKind::ImmediateExchange { source } => self.exchange(source, false),
            CallKind::MakePartitioned => self.make_partitioned(),
            CallKind::MarkReady(form) => self.mark_ready(form),
            CallKind::Probe { polls, takes } => self.probe(polls, takes),
            CallKind::Opaque => self.opaque(),
            CallKind::Start { many } => self.start(many),
            CallKind::Cancel => self.cancel(),
            CallKind::FreeRequest => self.free_request(),
            CallKind::Complete { which, polls } => self.wait(which, polls),
            CallKind::Collective(ref collective) => self.collective(collective),
            CallKind::CreateGroup => self.create_from_group(1, 3),
            CallKind::CreateFromGroup => self.create_from_group(0, 4),
            CallKind::CreateFromGroups => self.create_from_group(0, 7),
            CallKind::Foreign(at) => self.foreign(at),
            CallKind::TakesCallback => self.create_operation(),
            CallKind::Name => self.name(),
            CallKind::Free => self.free_communicator(),
            CallKind::Lock { all } => self.lock(all),
            CallKind::Flush { all, completion } => self.unlock(all, completion),
            CallKind::Access(access) => self.access(access),
            CallKind::OpenEpoch { exposes } => self.open_epoch(exposes),
            CallKind::CloseEpoch { exposes, polls } => self.close_epoch(exposes, polls),
            CallKind::Init | CallKind::Session => self.start_again(),
            CallKind::Finalize => self.finalize(false),
            CallKind::FinalizeSession => self.finalize(true),
            CallKind::Abort => None,
        }
    }

    #[inline(always)]
    fn site(&self) -> Option<SiteId> {
        let call = &self.call;
        let site = sites::site_of(&call.thread, call.arguments, call.symbol.index())?;
        if self.wildcard.is_unforced {
            update(|tracer| tracer.note_untracked(site, Untracked::MatchOrder));
        }
        Some(site)
    }

    /// A count, and the datatype after it.
    #[inline(always)]
    fn elements(&self, at: usize) -> (i64, u64) {
        let count = match self.call.symbol.is_large() {
            true => self.call.arguments.word(at) as i64,
            false => self.int(at).into(),
        };
        (count, self.call.handle(at + 1))
    }

    #[inline(always)]
    fn data(&self, (count, datatype): (i64, u64)) -> Data {
        match u64::try_from(count) {
            Ok(count) => Data {
                count,
                datatype: datatypes::type_id(self.call.abi, datatype),
            },
            Err(_) => Data {
                count: 0,
                datatype: UNKNOWN,
            },
        }
    }

    #[inline(always)]
    fn int(&self, at: usize) -> i32 {
        self.call.arguments.int(at)
    }

    /// The `int` that an argument points to.
    #[inline(always)]
    fn output(&self, at: usize) -> i32 {
        self.call.arguments.pointer(at).read()
    }

    #[inline(always)]
    fn run(&mut self) -> c_int {
        (self.record)(self.call)
    }

    /// Runs a call whose event has been written, and ends it in the trace.
    #[inline(always)]
    fn run_blocking(&mut self, site: SiteId) -> c_int {
        let code = self.run();
        update(|tracer| end_call(tracer, site, code));
        code
    }

    /// Runs a call that is written once it has succeeded. `note` does that.
    #[inline(always)]
    fn run_then(&mut self, site: SiteId, note: impl FnOnce(&mut Self)) -> c_int {
        let (code, ends_call) = (self.run(), false);
        match code {
            0 => note(self),
            _ => write(Event::Failed { site, ends_call }),
        }
        code
    }

    /// Finding its site would take longer than the poll, and is seldom needed.
    fn note_empty_poll(&self) {
        if with_tracer(|tracer| Some(tracer.has_polled())) == Some(false) {
            self.site()
                .inspect(|&site| write(Event::EmptyPoll { site }));
        }
    }
}

#[inline(always)]
fn end_call(tracer: &mut Tracer, site: SiteId, code: c_int) {
    let ends_call = true;
    match code {
        0 => tracer.write(Event::Return),
        _ => tracer.write_rare(Event::Failed { site, ends_call }),
    }
}
