//! The lock on the shared tables and on the assignment of slots.
#![allow(unsafe_code)]

use core::cell::UnsafeCell;
use core::sync::atomic::{AtomicUsize, Ordering};

use whyhang_recorder_arch::thread_pointer;

use crate::sys;

/// What is reached through it belongs to one thread, or is guarded by `with_state`.
#[repr(transparent)]
pub struct Shared<T>(pub UnsafeCell<T>);

// SAFETY: see above.
unsafe impl<T> Sync for Shared<T> {}

/// The thread pointer of the thread that holds the lock, or zero.
static HOLDER: AtomicUsize = AtomicUsize::new(0);

/// True only in a signal handler that has interrupted the recorder.
pub fn holds_lock() -> bool {
    HOLDER.load(Ordering::Relaxed) == thread_pointer()
}

#[inline(never)]
pub fn lock() {
    let (own, relaxed) = (thread_pointer(), Ordering::Relaxed);
    while (HOLDER.compare_exchange(0, own, Ordering::Acquire, relaxed)).is_err() {
        sys::yield_now();
    }
}

#[inline(always)]
pub fn unlock() {
    HOLDER.store(0, Ordering::Release);
}
