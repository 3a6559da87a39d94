//! The exported record, and the fields of its header.
#![allow(unsafe_code)]

use core::cell::UnsafeCell;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};

use whyhang_recorder_abi::layout::{
    self, CallSlot, MAX_THREADS, RecordHeader, RecordedFailure, TIMERS,
};
use whyhang_recorder_arch::order_stores;
use whyhang_recorder_containers::Zeroable;

use super::lock::Shared;
use crate::sys;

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

pub fn header() -> *mut RecordHeader {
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

/// A copy of `THREAD_MULTIPLE`. The record is exported, so each use of it must look up its address.
static HAS_THREADS: AtomicBool = AtomicBool::new(false);

pub fn allow_threads() {
    HAS_THREADS.store(true, Ordering::SeqCst);
    raise_flag(RecordHeader::THREAD_MULTIPLE);
}

/// Whether several threads may be in MPI at once.
#[inline(always)]
pub fn has_threads() -> bool {
    HAS_THREADS.load(Ordering::Relaxed)
}

pub fn lower_flag(flag: u32) {
    flags().fetch_and(!flag, Ordering::SeqCst);
}

#[inline(always)]
pub fn has_flag(flag: u32) -> bool {
    flags().load(Ordering::Relaxed) & flag != 0
}

/// Makes the record valid for agents.
pub fn identify(rank: i32, size: i32) {
    // SAFETY: called from `MPI_Init`, when no other thread is in the recorder.
    unsafe {
        let header = header();
        ((*header).pid, (*header).rank, (*header).size) = (sys::pid(), rank, size);
        order_stores();
        (&raw mut (*header).magic).write_volatile(layout::MAGIC);
    }
}

/// After a node has been added, and before anything leads to it.
pub fn publish_paths(address: u64) {
    // SAFETY: whoever has the table of paths is the only one to write this field.
    unsafe { (*header()).histories.paths = address };
    order_stores();
}

pub fn rank_and_size() -> (i32, i32) {
    // SAFETY: they are written once, in `identify`.
    unsafe { ((*header()).rank, (*header()).size) }
}

/// False in a child that the rank has forked.
pub fn is_rank() -> bool {
    // SAFETY: it is written once, in `identify`.
    unsafe { (*header()).pid == sys::pid() }
}

pub fn runtime_signals() -> &'static AtomicU64 {
    // SAFETY: the field is only ever used through this atomic.
    unsafe { AtomicU64::from_ptr(&raw mut (*header()).runtime_signals) }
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
            order_stores();
            (&raw mut (*header()).failure.kind).write_volatile(failure.kind);
        }
    }
}
