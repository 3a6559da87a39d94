//! What Linux shows no other process of timers and signals: when an interval timer is armed, and
//! which handlers are MPI's.
#![allow(unsafe_code)]

use core::ffi::{c_int, c_long};
use core::sync::atomic::Ordering::Relaxed;

use whyhang_recorder_abi::layout::{DISARMED, TIMERS};

use crate::signals::IGNORE;
use crate::{sys, thread};

const SYS_RT_SIGACTION: c_long = 13;
const SYS_GETITIMER: c_long = 36;
const CLOCK_MONOTONIC: usize = 1;
pub const ITIMER_REAL: usize = 0;

fn signals_where(wanted: impl Fn(usize) -> bool) -> u64 {
    let has_handler = |bit: &usize| {
        let mut action = [0usize; 4];
        // SAFETY: it fills the kernel's `struct sigaction`, which begins with the handler.
        unsafe {
            sys::syscall(
                SYS_RT_SIGACTION,
                [bit + 1, 0, action.as_mut_ptr() as usize, 8],
            )
        };
        action[0] > IGNORE && wanted(action[0])
    };
    (0..64)
        .filter(has_handler)
        .fold(0, |mask, bit| mask | 1 << bit)
}

/// The signals that have a handler, with signal 1 in the lowest bit.
pub fn handled_signals() -> u64 {
    signals_where(|_| true)
}

/// After `MPI_Init`, with what was handled before it. The C library has a handler for `-pg`.
pub fn note_runtime_signals(earlier: u64) {
    let is_libcs = |handler| sys::module_of(handler).is_some_and(|it| it.is(&["libc.so"]));
    let signals = handled_signals() & !earlier | signals_where(is_libcs);
    thread::runtime_signals().store(signals, Relaxed);
}

/// The program has set this signal's action itself.
pub fn note_new_action(signal: c_int) {
    if let 1..=64 = signal {
        thread::runtime_signals().fetch_and(!(1 << (signal - 1)), Relaxed);
    }
}

/// For those that were armed before `exec`, or inside the C library.
pub fn note_all() {
    for which in 0..TIMERS {
        armed_until(which).inspect(|&until| thread::note_timer(which, until));
    }
}

/// After the program has set it.
pub fn note(which: usize) {
    thread::note_timer(which, armed_until(which).unwrap_or(DISARMED));
}

fn armed_until(which: usize) -> Option<u64> {
    let mut timer = [0u64; 4];
    // SAFETY: it fills a `struct itimerval`.
    unsafe { sys::syscall(SYS_GETITIMER, [which, timer.as_mut_ptr() as usize]) };
    let [now, _] = sys::time_of(CLOCK_MONOTONIC);
    match timer {
        [0, 0, 0, 0] => None,
        [0, 0, seconds, _] if which == ITIMER_REAL => {
            Some(now.saturating_add(seconds).saturating_add(2))
        }
        _ => Some(u64::MAX),
    }
}
