//! The few functions of the C library that the recorder stands in for. Each calls the original.
#![allow(unsafe_code)]
#![cfg_attr(not(standalone), allow(dead_code))]

use core::ffi::{CStr, c_int, c_uint, c_void};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use crate::entry::{Next, Spelling};
use crate::signals::Action;
use crate::timers::{self, ITIMER_REAL};
use crate::{failure, thread, watcher};

const RTLD_NEXT: *mut c_void = -1isize as _;

unsafe extern "C" {
    fn dlsym(handle: *mut c_void, name: *const u8) -> usize;
}

/// The C library's, or that of another preloaded library.
struct Original(&'static CStr, AtomicUsize);

macro_rules! originals {
    ($($original:ident = $name:literal;)*) => {
        $(static $original: Original = Original($name, AtomicUsize::new(0));)*

        /// Signal handlers call these, and must not look up symbols.
        pub extern "C" fn look_up_originals() {
            $($original.look_up();)*
        }
    };
}

originals! {
    ALARM = c"alarm"; UALARM = c"ualarm"; SETITIMER = c"setitimer";
    SIGACTION = c"sigaction"; SIGNAL = c"signal"; ISO_SIGNAL = c"__sysv_signal";
    POSIX_EXIT = c"_exit"; ISO_EXIT = c"_Exit"; DLADDR = c"dladdr";
}

#[used]
#[cfg_attr(standalone, unsafe(link_section = ".init_array"))]
static ON_LOAD: extern "C" fn() = look_up_originals;

impl Original {
    fn look_up(&self) {
        // SAFETY: the name is terminated.
        let address = unsafe { dlsym(RTLD_NEXT, self.0.as_ptr().cast()) };
        self.1.store(address, Relaxed);
    }

    fn get(&self) -> Next {
        if self.1.load(Relaxed) == 0 {
            self.look_up();
        }
        Next::at(self.1.load(Relaxed))
    }

    fn set_timer(&self, which: usize, arguments: [usize; 3]) -> c_int {
        let result = self.get().with(arguments);
        // A child of `vfork` has its own timers, and the rank's memory.
        if thread::settings().is_none() || thread::is_rank() {
            timers::note(which);
        }
        result
    }

    fn set_handler(&self, signal: c_int, handler: usize) -> usize {
        timers::note_new_action(signal);
        self.get().word_with([signal as usize, handler])
    }

    fn exit(&self, status: c_int) {
        watcher::announce_exit(status);
        self.get().with([status as usize]);
    }
}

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

pub fn original_sigaction() -> Next {
    SIGACTION.get()
}

#[cfg_attr(standalone, unsafe(no_mangle))]
extern "C" fn sigaction(signal: c_int, new: usize, place: *mut Action) -> c_int {
    let result = SIGACTION.get().with([signal as usize, new, place as usize]);
    // SAFETY: it is null, or has just been filled.
    match unsafe { place.as_mut() } {
        _ if result != 0 => {}
        _ if new != 0 => timers::note_new_action(signal),
        Some(old) => failure::hide_handler(signal, old),
        None => {}
    }
    result
}

#[cfg_attr(standalone, unsafe(no_mangle))]
extern "C" fn signal(signal: c_int, handler: usize) -> usize {
    SIGNAL.set_handler(signal, handler)
}

#[cfg_attr(standalone, unsafe(export_name = "__sysv_signal"))]
extern "C" fn iso_signal(signal: c_int, handler: usize) -> usize {
    ISO_SIGNAL.set_handler(signal, handler)
}

/// Bindings find their MPI library by the address of one of its functions.
#[cfg_attr(standalone, unsafe(no_mangle))]
extern "C" fn dladdr(address: usize, found: usize) -> c_int {
    let spelling = Spelling::all().find(|it| it.stub() == Some(address) && it.original().exists());
    let real = spelling.map_or(address, |it| it.original().address());
    DLADDR.get().with([real, found])
}
