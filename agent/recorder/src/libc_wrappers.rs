//! The few functions of the C library that the recorder stands in for. Each calls the original.
#![allow(unsafe_code)]
#![cfg_attr(not(standalone), allow(dead_code))]

use core::ffi::{CStr, c_int, c_uint, c_void};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::entry::Next;
use crate::timers::{self, ITIMER_REAL};
use crate::{thread, watcher};

const RTLD_NEXT: *mut c_void = -1isize as _;

unsafe extern "C" {
    fn dlsym(handle: *mut c_void, name: *const u8) -> usize;
}

/// The C library's, or that of another preloaded library.
struct Original(&'static CStr, AtomicUsize);

static ALARM: Original = Original(c"alarm", AtomicUsize::new(0));
static UALARM: Original = Original(c"ualarm", AtomicUsize::new(0));
static SETITIMER: Original = Original(c"setitimer", AtomicUsize::new(0));
static POSIX_EXIT: Original = Original(c"_exit", AtomicUsize::new(0));
static ISO_EXIT: Original = Original(c"_Exit", AtomicUsize::new(0));

impl Original {
    fn get(&self) -> Next {
        if self.1.load(Relaxed) == 0 {
            // SAFETY: the name is terminated.
            let address = unsafe { dlsym(RTLD_NEXT, self.0.as_ptr().cast()) };
            self.1.store(address, Relaxed);
        }
        Next::at(self.1.load(Relaxed))
    }

    fn set_timer(&self, which: usize, arguments: [usize; 3]) -> c_int {
        let result = self.get().with(arguments);
        if thread::settings().is_some() && thread::is_rank() {
            timers::note(which);
        }
        result
    }

    fn exit(&self, status: c_int) {
        watcher::announce_exit(status);
        self.get().with([status as usize]);
    }
}

/// Signal handlers call these, and must not look up symbols.
#[used]
#[cfg_attr(standalone, unsafe(link_section = ".init_array"))]
static ON_LOAD: extern "C" fn() = {
    extern "C" fn on_load() {
        for original in [&ALARM, &UALARM, &SETITIMER, &POSIX_EXIT, &ISO_EXIT] {
            original.get();
        }
    }
    on_load
};

#[cfg_attr(standalone, unsafe(no_mangle))]
extern "C" fn alarm(seconds: c_uint) -> c_uint {
    ALARM.set_timer(ITIMER_REAL, [seconds as usize, 0, 0]) as c_uint
}

#[cfg_attr(standalone, unsafe(no_mangle))]
extern "C" fn ualarm(first: c_uint, interval: c_uint) -> c_uint {
    UALARM.set_timer(ITIMER_REAL, [first as usize, interval as usize, 0]) as c_uint
}

#[cfg_attr(standalone, unsafe(no_mangle))]
extern "C" fn setitimer(which: c_int, new: usize, old: usize) -> c_int {
    SETITIMER.set_timer(which as usize, [which as usize, new, old])
}

#[cfg_attr(standalone, unsafe(export_name = "_exit"))]
extern "C" fn posix_exit(status: c_int) {
    POSIX_EXIT.exit(status);
}

#[cfg_attr(standalone, unsafe(export_name = "_Exit"))]
extern "C" fn iso_exit(status: c_int) {
    ISO_EXIT.exit(status);
}
