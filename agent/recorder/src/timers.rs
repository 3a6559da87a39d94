//! What Linux shows no other process of timers and signals: when an interval timer is armed, and
//! which handlers are MPI's.
#![allow(unsafe_code)]

use core::ffi::c_long;

use crate::layout::TIMERS;
use crate::{sys, thread};

const SIG_IGN: usize = 1;
const SYS_RT_SIGACTION: c_long = 13;
const SYS_GETITIMER: c_long = 36;
const SYS_CLOCK_GETTIME: c_long = 228;
const CLOCK_MONOTONIC: usize = 1;
pub const ITIMER_REAL: usize = 0;

/// The signals that have a handler, with signal 1 in the lowest bit.
pub fn handled_signals() -> u64 {
    let is_handled = |bit: &usize| {
        let mut action = [0usize; 4];
        // SAFETY: it fills the kernel's `struct sigaction`, which begins with the handler.
        unsafe {
            sys::syscall(
                SYS_RT_SIGACTION,
                [bit + 1, 0, action.as_mut_ptr() as usize, 8],
            )
        };
        action[0] > SIG_IGN
    };
    (0..64)
        .filter(is_handled)
        .fold(0, |mask, bit| mask | 1 << bit)
}

/// For those that were armed before `MPI_Init`, or before `exec`.
pub fn note_all() {
    (0..TIMERS).for_each(note);
}

pub fn note(which: usize) {
    let (mut timer, mut now) = ([0u64; 4], [0u64; 2]);
    // SAFETY: they fill a `struct itimerval` and a `struct timespec`.
    unsafe {
        sys::syscall(SYS_GETITIMER, [which, timer.as_mut_ptr() as usize]);
        sys::syscall(
            SYS_CLOCK_GETTIME,
            [CLOCK_MONOTONIC, now.as_mut_ptr() as usize],
        );
    }
    let until = match timer {
        [0, 0, 0, 0] => 0,
        [0, 0, seconds, _] if which == ITIMER_REAL => {
            now[0].saturating_add(seconds).saturating_add(2)
        }
        _ => u64::MAX,
    };
    thread::note_timer(which, until);
}
