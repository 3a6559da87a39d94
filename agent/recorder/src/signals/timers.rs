//! When interval timers are armed, which Linux shows to no other process.
#![allow(unsafe_code)]

use whyhang_recorder_abi::layout::{DISARMED, TIMERS};
use whyhang_recorder_arch::syscall;

use crate::{record, sys};

pub const ITIMER_REAL: usize = 0;

/// For those that were armed before `exec`, or inside the C library.
pub fn note_all() {
    for which in 0..TIMERS {
        armed_until(which).inspect(|&until| record::note_timer(which, until));
    }
}

/// After the program has set it.
pub fn note(which: usize) {
    record::note_timer(which, armed_until(which).unwrap_or(DISARMED));
}

fn armed_until(which: usize) -> Option<u64> {
    let mut timer = [0u64; 4];
    // SAFETY: it fills a `struct itimerval`.
    unsafe { syscall::invoke(syscall::GETITIMER, [which, timer.as_mut_ptr() as usize]) };
    let [now, _] = sys::time_of(sys::CLOCK_MONOTONIC);
    match timer {
        [0, 0, 0, 0] => None,
        [0, 0, seconds, _] if which == ITIMER_REAL => {
            Some(now.saturating_add(seconds).saturating_add(2))
        }
        _ => Some(u64::MAX),
    }
}
