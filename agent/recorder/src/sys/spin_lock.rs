//! A lock for short work.
#![allow(unsafe_code)]

use core::cell::UnsafeCell;
use core::sync::atomic::{AtomicBool, Ordering};

use crate::sys;

/// A value that one thread at a time works on, briefly and without waiting in MPI.
pub struct SpinLock<T>(AtomicBool, UnsafeCell<T>);

// SAFETY: it is reached only under the lock, and the recorder's tables belong to no thread.
unsafe impl<T> Sync for SpinLock<T> {}

impl<T> SpinLock<T> {
    pub const fn new(value: T) -> Self {
        Self(AtomicBool::new(false), UnsafeCell::new(value))
    }

    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        while self.0.swap(true, Ordering::Acquire) {
            sys::yield_now();
        }
        // SAFETY: the lock is held.
        let result = work(unsafe { &mut *self.1.get() });
        self.0.store(false, Ordering::Release);
        result
    }
}
