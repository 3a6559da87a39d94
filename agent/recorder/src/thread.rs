//! The record itself, each thread's slot in it, and the lock on the shared tables.
#![allow(unsafe_code)]

use core::cell::UnsafeCell;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering, compiler_fence};

use whyhang_recorder_abi::layout::{
    CALLBACKS, CallSlot, MAX_THREADS, RecordHeader, RecordedFailure, TIMERS,
};

use crate::abi::Abi;
use crate::state::State;
use crate::store::{Array, Zeroable};
use crate::sys;

const PAGE: u64 = 4096;

/// What is reached through it belongs to one thread, or is guarded by `with_state`.
#[repr(transparent)]
struct Shared<T>(UnsafeCell<T>);

// SAFETY: see above.
unsafe impl<T> Sync for Shared<T> {}

#[repr(C)]
struct Record {
    header: RecordHeader,
    slots: [CallSlot; MAX_THREADS],
}

#[unsafe(no_mangle)]
static WHYHANG_RECORD: Shared<Record> = Shared(UnsafeCell::new(Record {
    header: RecordHeader::ZERO,
    slots: [CallSlot::ZERO; MAX_THREADS],
}));
static PRIVATE: Shared<[Private; MAX_THREADS]> =
    Shared(UnsafeCell::new([const { Private::NEW }; MAX_THREADS]));
static STATE: Shared<State> = Shared(UnsafeCell::new(State::NEW));
static SETTINGS: Shared<Option<Settings>> = Shared(UnsafeCell::new(None));
/// The thread pointer of the lock's holder, or zero.
static LOCKED: AtomicUsize = AtomicUsize::new(0);

core::arch::global_asm!(
    ".pushsection .tbss, \"awT\", @nobits",
    ".balign 8",
    ".globl whyhang_own_slot",
    ".hidden whyhang_own_slot",
    "whyhang_own_slot: .zero 16",
    ".popsection",
);

/// Fixed while `MPI_Init` runs, when no other thread may call MPI.
pub struct Settings {
    pub abi: Abi,
    pub strict: bool,
}

/// The part of a slot that agents do not read.
pub struct Private {
    /// Where the current call's arguments lie on the stack; zero between calls.
    pub frame: usize,
    /// The slot for calls from callbacks, plus one.
    nested: usize,
    pub handles: Array<u64>,
    pub statuses: Array<u64>,
}

impl Private {
    const NEW: Self = Self {
        frame: 0,
        nested: 0,
        handles: Array::EMPTY,
        statuses: Array::EMPTY,
    };
}

/// The calling thread's right to one of its slots.
#[repr(C)]
pub struct Thread(*mut CallSlot, *mut Private);

impl Thread {
    fn at(index: usize) -> Self {
        let slots = header().wrapping_add(1).cast::<CallSlot>();
        Self(
            slots.wrapping_add(index),
            PRIVATE.0.get().cast::<Private>().wrapping_add(index),
        )
    }

    #[inline(always)]
    pub fn current() -> Option<Self> {
        let own: *mut Self;
        // SAFETY: the address of this thread's copy of the variable above. Stable Rust has no
        // thread-local variables without `std`.
        let own = unsafe {
            core::arch::asm!("mov {0}, fs:0", "add {0}, [rip + whyhang_own_slot@GOTTPOFF]", out(reg) own, options(nostack, pure, readonly));
            &mut *own
        };
        if own.0.is_null() {
            *own = Self::at(claim(0)?);
        }
        Some(Self(own.0, own.1))
    }

    /// Of its slot, from 1 on.
    pub fn number(&self) -> u32 {
        ((self.0 as usize - Self::at(0).0 as usize) / size_of::<CallSlot>()) as u32 + 1
    }

    pub fn nested(&mut self) -> Option<Self> {
        if self.private().nested == 0 {
            self.private().nested = claim(self.slot().depth + 1)? + 1;
        }
        Some(Self::at(self.private().nested - 1))
    }

    #[inline(always)]
    pub fn slot(&mut self) -> &mut CallSlot {
        // SAFETY: only this thread writes to it, and its index came from `claim`.
        unsafe { &mut *self.0 }
    }

    #[inline(always)]
    pub fn private(&mut self) -> &mut Private {
        // SAFETY: as above.
        unsafe { &mut *self.1 }
    }

    /// Those of the call that is under way.
    pub fn arguments(&mut self) -> Option<&crate::arguments::Arguments> {
        // SAFETY: the frame is on this thread's stack, above the caller's.
        unsafe { (self.private().frame as *const crate::arguments::Arguments).as_ref() }
    }

    /// An agent may look at any instant, so nothing may be moved across this.
    #[inline(always)]
    pub fn set_inside(&mut self, inside: bool) {
        compiler_fence(Ordering::SeqCst);
        // SAFETY: a plain store that the compiler may not drop.
        unsafe { (&raw mut self.slot().inside).write_volatile(inside.into()) };
        compiler_fence(Ordering::SeqCst);
    }
}

/// A fresh slot, or that of a thread that has ended.
#[cold]
fn claim(depth: u32) -> Option<usize> {
    (!holds_lock()).then_some(())?;
    let take = || {
        // SAFETY: the lock is held, and no thread owns the slot that is written to.
        let threads = unsafe { &mut (*header()).threads };
        let ended =
            (0..*threads as usize).find(|&index| !sys::thread_exists(Thread::at(index).slot().tid));
        let index = ended.or(Some(*threads as usize).filter(|&next| next < MAX_THREADS))?;
        let mut thread = Thread::at(index);
        (thread.private().frame, thread.private().nested) = (0, 0);
        (thread.slot().tid, thread.slot().depth, thread.slot().inside) = (sys::tid(), depth, 0);
        *threads = (*threads).max(index as u64 + 1);
        Some(index)
    };
    lock();
    let index = take();
    unlock();
    if index.is_none() {
        raise_flag(RecordHeader::INCOMPLETE);
    }
    index
}

fn header() -> *mut RecordHeader {
    WHYHANG_RECORD.0.get().cast()
}

pub fn address() -> u64 {
    header() as u64
}

#[inline(always)]
fn flags() -> &'static AtomicU32 {
    // SAFETY: the field is only ever used through this atomic.
    unsafe { AtomicU32::from_ptr(&raw mut (*header()).flags) }
}

pub fn raise_flag(flag: u32) {
    flags().fetch_or(flag, Ordering::SeqCst);
}

#[inline(always)]
pub fn has_flag(flag: u32) -> bool {
    flags().load(Ordering::Relaxed) & flag != 0
}

#[inline(always)]
pub fn settings() -> Option<&'static Settings> {
    // SAFETY: it is written once, before any thread may read it.
    unsafe { (*SETTINGS.0.get()).as_ref() }
}

pub fn begin(settings: Settings, rank: i32, size: i32) {
    // SAFETY: called from `MPI_Init`, when no other thread is in the recorder.
    unsafe {
        *SETTINGS.0.get() = Some(settings);
        let header = header();
        ((*header).pid, (*header).rank, (*header).size) = (sys::pid(), rank, size);
        (&raw mut (*header).magic).write_volatile(whyhang_recorder_abi::layout::MAGIC);
    }
}

/// False in a child that the rank has forked.
pub fn is_rank() -> bool {
    // SAFETY: it is written once, in `begin`.
    unsafe { (*header()).pid == sys::pid() }
}

pub fn runtime_signals() -> &'static AtomicU64 {
    // SAFETY: the field is only ever used through this atomic.
    unsafe { AtomicU64::from_ptr(&raw mut (*header()).runtime_signals) }
}

pub fn note_callback(address: u64) {
    with_state(|_| {
        // SAFETY: whoever has the state is the only one to write this field.
        let known = unsafe { &mut (*header()).callbacks };
        if known.iter().all(|other| other / PAGE != address / PAGE) {
            known.copy_within(..CALLBACKS - 1, 1);
            known[0] = address;
        }
        Some(())
    });
}

/// It is safe in a signal handler.
pub fn note_timer(which: usize, until: u64) {
    if which < TIMERS {
        // SAFETY: the word lies in the array, and is only ever written through this atomic.
        unsafe { AtomicU64::from_ptr((&raw mut (*header()).timers).cast::<u64>().add(which)) }
            .store(until, Ordering::Relaxed);
    }
}

/// Keeps only the first. It is safe in a signal handler.
pub fn note_failure(failure: RecordedFailure) {
    static FAILED: AtomicBool = AtomicBool::new(false);
    if !FAILED.swap(true, Ordering::SeqCst) {
        // SAFETY: one thread gets here, once. The kind comes last, as it says that all is there.
        unsafe {
            (&raw mut (*header()).failure).write_volatile(RecordedFailure { kind: 0, ..failure });
            (&raw mut (*header()).failure.kind).write_volatile(failure.kind);
        }
    }
}

#[inline(always)]
fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: every thread's control block begins with its own address.
    unsafe { core::arch::asm!("mov {}, fs:0", out(reg) pointer, options(nostack, pure, readonly)) };
    pointer
}

/// True only in a signal handler that has interrupted the recorder.
pub fn holds_lock() -> bool {
    LOCKED.load(Ordering::Relaxed) == thread_pointer()
}

#[inline(always)]
fn lock() {
    let (own, relaxed) = (thread_pointer(), Ordering::Relaxed);
    while (LOCKED.compare_exchange(0, own, Ordering::Acquire, relaxed)).is_err() {
        sys::yield_now();
    }
}

#[inline(always)]
fn unlock() {
    LOCKED.store(0, Ordering::Release);
}

/// Tells agents where the tables are, after one has moved or grown.
#[cold]
pub fn publish(state: &State) {
    // SAFETY: whoever has the state is the only one to write these fields.
    unsafe {
        (*header()).objects = state.objects.items.table();
        (*header()).operations = state.pending.table();
        (*header()).channels = state.channels.items.table();
    }
}

/// `work` must not call MPI. If it gives `None`, the tables have missed something.
#[inline(always)]
pub fn with_state<T>(work: impl FnOnce(&mut State) -> Option<T>) -> Option<T> {
    let is_shared = has_flag(RecordHeader::THREAD_MULTIPLE);
    if is_shared {
        lock();
    }
    // SAFETY: the lock is held; or, below MPI_THREAD_MULTIPLE, the program itself lets only one
    // thread at a time call MPI.
    let result = work(unsafe { &mut *STATE.0.get() });
    if is_shared {
        unlock();
    }
    if result.is_none() {
        raise_flag(RecordHeader::INCOMPLETE);
    }
    result
}
