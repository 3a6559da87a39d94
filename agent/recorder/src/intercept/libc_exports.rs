//! The few functions of the C library that the recorder exports too. Each calls the original.
//!
//! `trap_hooks.rs` hooks `sigaction` and `signal` in a second way, and says why.
#![allow(unsafe_code)]
#![cfg_attr(not(standalone), allow(dead_code))]

use core::ffi::{c_int, c_uint};

use super::{local_stubs, stubs};
use crate::library::MpiSymbol;
use crate::record;
use crate::signals::timers::ITIMER_REAL;
use crate::signals::{SIG_DFL, SignalAction, defaults, failure, runtime_handlers, timers};
use crate::sys::originals::{self, Original};

fn set_timer(original: &Original, which: usize, arguments: [usize; 3]) -> c_int {
    let result = original.get().call(arguments);
    // A child of `vfork` has its own timers, and the rank's memory.
    if record::settings().is_none() || record::is_rank() {
        timers::note(which);
    }
    result
}

fn set_handler(original: &Original, signal: c_int, handler: usize) -> usize {
    runtime_handlers::note_new_action(signal);
    let earlier = original.get().call_for_word([signal as usize, handler]);
    defaults::catch(signal);
    match defaults::stands_for_default(earlier) {
        true => SIG_DFL,
        false => earlier,
    }
}

fn exit(original: &Original, status: c_int) {
    failure::before_immediate_exit(status);
    original.get().call([status as usize]);
}

#[cfg_attr(standalone, unsafe(no_mangle))]
extern "C" fn alarm(seconds: c_uint) -> c_uint {
    set_timer(&originals::ALARM, ITIMER_REAL, [seconds as usize, 0, 0]) as c_uint
}

#[cfg_attr(standalone, unsafe(no_mangle))]
extern "C" fn ualarm(first: c_uint, interval: c_uint) -> c_uint {
    set_timer(
        &originals::UALARM,
        ITIMER_REAL,
        [first as usize, interval as usize, 0],
    ) as c_uint
}

#[cfg_attr(standalone, unsafe(no_mangle))]
extern "C" fn setitimer(which: c_int, new: usize, old: usize) -> c_int {
    set_timer(
        &originals::SETITIMER,
        which as usize,
        [which as usize, new, old],
    )
}

#[cfg_attr(standalone, unsafe(export_name = "_exit"))]
extern "C" fn posix_exit(status: c_int) {
    exit(&originals::POSIX_EXIT, status);
}

#[cfg_attr(standalone, unsafe(export_name = "_Exit"))]
extern "C" fn iso_exit(status: c_int) {
    exit(&originals::ISO_EXIT, status);
}

#[cfg_attr(standalone, unsafe(no_mangle))]
extern "C" fn sigaction(signal: c_int, new: usize, place: *mut SignalAction) -> c_int {
    let result = originals::SIGACTION
        .get()
        .call([signal as usize, new, place as usize]);
    if result != 0 {
        return result;
    }
    // SAFETY: it is null, or has just been filled.
    match unsafe { place.as_mut() } {
        Some(old) if defaults::stands_for_default(old.handler) => *old = SignalAction::NONE,
        Some(old) if new == 0 => failure::hide_handler(signal, old),
        _ => {}
    }
    if new != 0 {
        runtime_handlers::note_new_action(signal);
        defaults::catch(signal);
    }
    result
}

/// The kernel has put back the default action for a handler that fires once.
#[cfg_attr(standalone, unsafe(no_mangle))]
extern "C" fn raise(signal: c_int) -> c_int {
    defaults::catch(signal);
    originals::RAISE.get().call([signal as usize])
}

#[cfg_attr(standalone, unsafe(no_mangle))]
extern "C" fn signal(signal: c_int, handler: usize) -> usize {
    set_handler(&originals::SIGNAL, signal, handler)
}

#[cfg_attr(standalone, unsafe(export_name = "__sysv_signal"))]
extern "C" fn iso_signal(signal: c_int, handler: usize) -> usize {
    set_handler(&originals::ISO_SIGNAL, signal, handler)
}

/// Bindings find their MPI library by the address of one of its functions.
#[cfg_attr(standalone, unsafe(no_mangle))]
extern "C" fn dladdr(address: usize, found: usize) -> c_int {
    let symbol = MpiSymbol::all()
        .find(|it| stubs::address_of(*it) == Some(address) && it.original().exists());
    let real = symbol.map(|it| it.original().address());
    let real = (real.or_else(|| local_stubs::original_of(address))).unwrap_or(address);
    originals::DLADDR.get().call([real, found])
}
