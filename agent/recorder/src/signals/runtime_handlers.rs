//! Which signal handlers are MPI's or the C library's, and not the program's.
#![allow(unsafe_code)]

use core::ffi::c_int;
use core::sync::atomic::Ordering::Relaxed;

use whyhang_recorder_arch::syscall;

use super::action::SIG_IGN;
use crate::{record, sys};

/// `wanted` gets a signal's bit and its handler.
fn signals_where(wanted: impl Fn(u64, usize) -> bool) -> u64 {
    let has_handler = |bit: &usize| {
        let mut action = [0usize; 4];
        // SAFETY: it fills the kernel's `struct sigaction`, which begins with the handler.
        unsafe {
            syscall::invoke(
                syscall::RT_SIGACTION,
                [bit + 1, 0, action.as_mut_ptr() as usize, 8],
            )
        };
        action[0] > SIG_IGN && wanted(1 << bit, action[0])
    };
    (0..64)
        .filter(has_handler)
        .fold(0, |mask, bit| mask | 1 << bit)
}

/// The signals that have a handler, with signal 1 in the lowest bit.
pub fn handled_signals() -> u64 {
    signals_where(|_, _| true)
}

/// After a call that starts MPI, with what was handled before it. The C library has a handler for `-pg`.
pub fn note_runtime_signals(earlier: u64) {
    let is_libcs = |handler| sys::module_of(handler).is_some_and(|it| it.is(&["libc.so"]));
    let signals = signals_where(|signal, handler| earlier & signal == 0 || is_libcs(handler));
    record::runtime_signals().fetch_or(signals, Relaxed);
}

/// The program has set this signal's action itself.
pub fn note_new_action(signal: c_int) {
    if let 1..=64 = signal {
        record::runtime_signals().fetch_and(!(1 << (signal - 1)), Relaxed);
    }
}
