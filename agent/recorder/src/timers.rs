//! What Linux shows no other process of timers and signals: when an interval timer is armed, and
//! which handlers are MPI's.
#![allow(unsafe_code)]

use core::ffi::{CStr, c_int, c_long, c_uint, c_void};
use core::mem::transmute;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::layout::TIMERS;
use crate::{sys, thread};

const RTLD_NEXT: *mut c_void = -1isize as _;
const SIG_IGN: usize = 1;
const SYS_RT_SIGACTION: c_long = 13;
const SYS_GETITIMER: c_long = 36;
const SYS_CLOCK_GETTIME: c_long = 228;
const CLOCK_MONOTONIC: usize = 1;
const ITIMER_REAL: usize = 0;

unsafe extern "C" {
    fn dlsym(handle: *mut c_void, name: *const u8) -> usize;
}

/// A function of the C library, or of another preloaded library that stands in for it.
struct Original(&'static CStr, AtomicUsize);

static ALARM: Original = Original(c"alarm", AtomicUsize::new(0));
static UALARM: Original = Original(c"ualarm", AtomicUsize::new(0));
static SETITIMER: Original = Original(c"setitimer", AtomicUsize::new(0));

impl Original {
    fn address(&self) -> usize {
        if self.1.load(Relaxed) == 0 {
            // SAFETY: the name is terminated.
            (self.1).store(unsafe { dlsym(RTLD_NEXT, self.0.as_ptr().cast()) }, Relaxed);
        }
        self.1.load(Relaxed)
    }

    /// Runs it, and notes what it has done to the timer `which`.
    fn call(&self, which: usize, [a, b, c]: [usize; 3]) -> c_uint {
        // SAFETY: each takes at most three integers or pointers, and returns 32 bits.
        let original = unsafe {
            transmute::<usize, extern "C" fn(usize, usize, usize) -> c_uint>(self.address())
        };
        let result = original(a, b, c);
        if thread::settings().is_some() && thread::is_rank() {
            note(which);
        }
        result
    }
}

/// Signal handlers arm timers, and must not look up symbols.
#[used]
#[cfg_attr(standalone, unsafe(link_section = ".init_array"))]
static ON_LOAD: extern "C" fn() = {
    extern "C" fn on_load() {
        for original in [&ALARM, &UALARM, &SETITIMER] {
            original.address();
        }
    }
    on_load
};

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

fn note(which: usize) {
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

#[cfg_attr(standalone, unsafe(no_mangle))]
#[cfg_attr(not(standalone), allow(dead_code))]
extern "C" fn alarm(seconds: c_uint) -> c_uint {
    ALARM.call(ITIMER_REAL, [seconds as usize, 0, 0])
}

#[cfg_attr(standalone, unsafe(no_mangle))]
#[cfg_attr(not(standalone), allow(dead_code))]
extern "C" fn ualarm(first: c_uint, interval: c_uint) -> c_uint {
    UALARM.call(ITIMER_REAL, [first as usize, interval as usize, 0])
}

#[cfg_attr(standalone, unsafe(no_mangle))]
#[cfg_attr(not(standalone), allow(dead_code))]
extern "C" fn setitimer(which: c_int, new: usize, old: usize) -> c_int {
    SETITIMER.call(which as usize, [which as usize, new, old]) as c_int
}
