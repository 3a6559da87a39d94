//! What all threads share while a rank is traced, and the lock on it.
#![allow(unsafe_code)]

use core::mem::MaybeUninit;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicUsize, compiler_fence};

use whyhang_recorder_arch::thread_pointer;
use whyhang_recorder_containers::{Map, hash_words};
use whyhang_trace::{Event, Field, SiteId, TraceState, Untracked};

use super::buffers::PendingBuffers;
use super::file::TraceFile;
use super::objects::ObjectTable;
use super::requests::RequestTable;
use crate::record::{self, ThreadSlot};
use crate::sys;

/// Of the events that are written only once. Further ones are written each time.
const MAX_REMEMBERED: usize = 1 << 16;

static mut TRACER: MaybeUninit<Tracer> = MaybeUninit::uninit();
/// Set once `TRACER` is, and never again after it has been cleared.
static IS_ACTIVE: AtomicBool = AtomicBool::new(false);
/// The thread pointer of the thread that has the tracer, or zero.
static HOLDER: AtomicUsize = AtomicUsize::new(0);
/// A signal handler has made an MPI call while its thread had the tracer.
static WAS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

pub struct Tracer {
    file: TraceFile,
    pub objects: ObjectTable,
    pub requests: RequestTable,
    pub pending: PendingBuffers,
    /// Ids, by keys that their modules make.
    pub(super) sites: Map,
    pub(super) modules: Map,
    pub(super) basic_types: Map,
    remembered: Map,
    /// The thread pointer and the number of the thread that wrote the latest event.
    thread: (usize, u32),
    /// That event was an `EmptyPoll`.
    has_polled: bool,
    /// Has each thread's `has_polled`, for those that are not the latest.
    polling_threads: Map,
}

impl Tracer {
    #[inline(always)]
    pub fn write(&mut self, event: Event) {
        if self.thread.0 != thread_pointer() {
            self.switch_thread();
        }
        self.has_polled = matches!(event, Event::EmptyPoll { .. });
        event.write(&mut self.file);
    }

    /// For the events that are rare, so that each place need not have its own copy of the encoder.
    #[inline(never)]
    pub fn write_rare(&mut self, event: Event) {
        self.write(event);
    }

    #[cold]
    fn switch_thread(&mut self) {
        let (earlier, thread) = (self.thread.0 as u64, ThreadSlot::current());
        match self.has_polled {
            true => self.polling_threads.insert(earlier, 1),
            false => self.polling_threads.remove(earlier),
        };
        let thread = thread.map_or(u32::MAX, |thread| thread.number() - 1);
        if core::mem::replace(&mut self.thread, (thread_pointer(), thread)).1 != thread {
            Event::Thread { thread }.write(&mut self.file);
        }
    }

    /// Whether the latest event of the calling thread is an `EmptyPoll`.
    #[inline(always)]
    pub fn has_polled(&self) -> bool {
        match thread_pointer() {
            own if own == self.thread.0 => self.has_polled,
            own => self.polling_threads.get(own as u64).is_some(),
        }
    }

    /// Writes `event`, unless one with this key has been written.
    #[cold]
    pub(super) fn write_once(&mut self, key: [u32; 3], event: Event) {
        let key = hash_words(key.map(u64::from));
        if self.remembered.get(key).is_none() {
            self.write_rare(event);
            if self.remembered.len() < MAX_REMEMBERED {
                self.remembered.insert(key, 1);
            }
        }
    }

    pub fn note_untracked(&mut self, site: SiteId, what: Untracked) {
        self.write_once([0, site, what as u32], Event::Untracked { site, what });
    }

    /// `Whole` or `Open`, from the events so far on.
    pub fn set_state(&mut self, state: TraceState) {
        match self.file.commit() {
            Ok(()) => self.file.set_state(state),
            Err(reason) => self.stop(reason),
        }
    }

    #[cold]
    fn stop(&mut self, reason: TraceState) {
        if IS_ACTIVE.swap(false, SeqCst) {
            self.file.set_state(reason);
        }
    }
}

/// Called once, from the call that starts MPI.
pub(super) fn activate(file: TraceFile) {
    let tracer = Tracer {
        file,
        objects: ObjectTable::EMPTY,
        requests: RequestTable::EMPTY,
        pending: PendingBuffers::EMPTY,
        sites: Map::EMPTY,
        modules: Map::EMPTY,
        basic_types: Map::EMPTY,
        remembered: Map::EMPTY,
        thread: (0, 0),
        has_polled: false,
        polling_threads: Map::EMPTY,
    };
    // SAFETY: nothing reads it before `IS_ACTIVE` is set.
    unsafe { (&raw mut TRACER).write(MaybeUninit::new(tracer)) };
    IS_ACTIVE.store(true, SeqCst);
}

/// A child has the rank's file mapped, and may have been forked while another thread had the lock.
pub(super) extern "C" fn deactivate_in_child() {
    IS_ACTIVE.store(false, SeqCst);
}

#[inline(always)]
pub fn is_active() -> bool {
    IS_ACTIVE.load(Acquire)
}

/// Ends the trace for good. The rank goes on.
#[cold]
pub fn stop(reason: TraceState) {
    with_tracer(|tracer| {
        tracer.stop(reason);
        Some(())
    });
}

/// None once the trace has ended. `work` must neither wait in MPI nor take the loader's lock. If it
/// gives `None`, the tables have missed something, which ends the trace.
#[inline(always)]
pub fn with_tracer<T>(work: impl FnOnce(&mut Tracer) -> Option<T>) -> Option<T> {
    lock()?;
    // SAFETY: `lock` has seen it active, and lets in one thread at a time, once.
    let tracer = unsafe { &mut *(&raw mut TRACER).cast::<Tracer>() };
    let result = work(tracer);
    unlock(tracer, result.is_some());
    result
}

#[inline(always)]
fn lock() -> Option<()> {
    let own = thread_pointer();
    is_active().then_some(())?;
    if HOLDER.load(Relaxed) == own {
        WAS_INTERRUPTED.store(true, Relaxed);
        return None;
    }
    // Below `MPI_THREAD_MULTIPLE`, the program itself lets only one thread at a time call MPI.
    match record::has_threads() {
        true => lock_shared(own)?,
        false => HOLDER.store(own, Relaxed),
    }
    compiler_fence(SeqCst);
    Some(())
}

#[inline(never)]
fn lock_shared(own: usize) -> Option<()> {
    while HOLDER.compare_exchange(0, own, Acquire, Relaxed).is_err() {
        sys::yield_now();
    }
    if !is_active() {
        HOLDER.store(0, Release);
        return None;
    }
    Some(())
}

#[inline(never)]
fn unlock(tracer: &mut Tracer, is_complete: bool) {
    let outcome = match is_complete {
        _ if WAS_INTERRUPTED.load(Relaxed) => Err(TraceState::Interrupted),
        false => Err(TraceState::TablesFull),
        true => tracer.file.commit(),
    };
    if let Err(reason) = outcome {
        tracer.stop(reason);
    }
    HOLDER.store(0, Release);
}
