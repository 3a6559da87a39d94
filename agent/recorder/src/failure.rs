//! Holding a rank that fails until whyhang has seen the whole job. Then it ends as it would have.
#![allow(unsafe_code)]

use core::ffi::{c_int, c_void};
use core::ptr::null_mut;

use whyhang_recorder_abi::layout::{RecordHeader, RecordedFailure};

use crate::signals::{
    Action, DEFAULT, IGNORE, SA_NODEFER, SA_ONSTACK, SA_RESETHAND, SA_SIGINFO, real_sigaction,
};
use crate::thread::{self, Thread};
use crate::{sys, watcher};

/// SIGILL, SIGABRT, SIGBUS, SIGFPE and SIGSEGV.
const FATAL: [c_int; 5] = [4, 6, 7, 8, 11];
/// Their handlers print a backtrace and never go on.
const LAST_WORDS: [&str; 7] = [
    "libopen-pal",
    "libucs.",
    "libgfortran",
    "libpsm",
    "libinfinipath",
    "libifcore",
    "libmpi",
];
const SS_DISABLE: usize = 2;
const SYS_MMAP: i64 = 9;
const SYS_MPROTECT: i64 = 10;
const SYS_SIGALTSTACK: i64 = 131;
const SYS_RT_TGSIGQUEUEINFO: i64 = 297;

const PAGE: usize = 4096;
const READ_WRITE: usize = 3;
/// `MAP_PRIVATE`, `MAP_ANONYMOUS`, `MAP_NORESERVE` and `MAP_STACK`.
const UNRESERVED_STACK: usize = 0x2_4022;
const SPARE_STACK_BYTES: usize = 8 << 20;

#[repr(C)]
struct SignalInfo {
    number: c_int,
    error: c_int,
    code: c_int,
    address: u64,
}

/// What each signal did before, and whether that is sure to end the process.
static mut EARLIER: [(Action, bool); 16] = [(Action::NONE, true); 16];

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

pub fn hold(kind: u32, code: i32, address: u64) {
    if !thread::is_rank() {
        return;
    }
    thread::note_failure(RecordedFailure {
        kind,
        code,
        address,
        nanoseconds: sys::nanoseconds(),
    });
    watcher::await_release();
}

fn current_action(signal: c_int) -> Action {
    let mut action = Action::NONE;
    real_sigaction(signal, None, &raw mut action);
    action
}

/// Called after `MPI_Init`, so that ours comes before the handlers that MPI has installed.
pub fn catch_signals() {
    for signal in FATAL {
        let earlier = current_action(signal);
        let is_last_words =
            || sys::module_of(earlier.handler).is_some_and(|module| module.is(&LAST_WORDS));
        let is_fatal = earlier.handler == DEFAULT || is_last_words();
        let flags = if is_fatal { SA_ONSTACK } else { earlier.flags };
        let ours = Action {
            handler: whyhang_on_signal as *const () as usize,
            flags: flags | SA_SIGINFO,
            ..earlier
        };
        // A handler that fires once, or may be entered again, is left to itself.
        if earlier.handler != IGNORE && flags & (SA_RESETHAND | SA_NODEFER) == 0 {
            // SAFETY: the entry is written before the handler that reads it is installed.
            unsafe { EARLIER[signal as usize % 16] = (earlier, is_fatal) };
            real_sigaction(signal, Some(&ours), null_mut());
        }
    }
    add_spare_stack();
}

/// A stack that has overflowed has no room for a handler. The program's own handlers may come to run
/// on this one too, so it is as large as the usual limit, and has a guard page.
fn add_spare_stack() {
    let mut old = [0usize; 3];
    // SAFETY: both are `stack_t`, and the new mapping is this thread's spare stack alone.
    unsafe {
        sys::syscall(SYS_SIGALTSTACK, [0, old.as_mut_ptr() as usize]);
        if old[1] & SS_DISABLE == 0 {
            return;
        }
        let mapping = [
            0,
            PAGE + SPARE_STACK_BYTES,
            READ_WRITE,
            UNRESERVED_STACK,
            usize::MAX,
            0,
        ];
        if let Ok(start) = usize::try_from(sys::syscall(SYS_MMAP, mapping)) {
            sys::syscall(SYS_MPROTECT, [start, PAGE, 0]);
            let spare = [start + PAGE, 0, SPARE_STACK_BYTES];
            sys::syscall(SYS_SIGALTSTACK, [spare.as_ptr() as usize, 0]);
        }
    }
}

/// Some programs ask for a signal's action, and set their own only if there is none.
pub fn hide_handler(signal: c_int, current: &mut Action) {
    // SAFETY: see `catch_signals`.
    let (earlier, _) = unsafe { EARLIER[signal as usize % 16] };
    if current.handler == whyhang_on_signal as *const () as usize && earlier.handler == DEFAULT {
        *current = earlier;
    }
}

/// Agents know it by name, and show the stack from the fault on.
#[unsafe(no_mangle)]
extern "C" fn whyhang_on_signal(signal: c_int, info: *mut SignalInfo, context: *mut c_void) {
    // SAFETY: see `catch_signals`. A later handler that calls this one may pass no information.
    let ((earlier, is_fatal), details) = unsafe { (EARLIER[signal as usize % 16], info.as_ref()) };
    let address = details
        .filter(|details| details.code > 0)
        .map_or(u64::MAX, |fault| fault.address);
    if !is_fatal {
        // SAFETY: it was installed as a handler, and one without SA_SIGINFO ignores the extras.
        let handler: extern "C" fn(c_int, *mut SignalInfo, *mut c_void) =
            unsafe { core::mem::transmute(earlier.handler) };
        handler(signal, info, context);
        // A runtime that cannot deal with a fault restores the default, and lets it strike again.
        if current_action(signal).handler == DEFAULT {
            hold(RecordedFailure::SIGNAL, signal, address);
        }
        return;
    }
    hold(RecordedFailure::SIGNAL, signal, address);
    // The very same signal comes again when this returns, so status and core file are unchanged.
    real_sigaction(signal, Some(&earlier), null_mut());
    // SAFETY: the information is the kernel's own.
    unsafe {
        let to_self = [
            sys::pid() as usize,
            sys::tid() as usize,
            signal as usize,
            info as usize,
        ];
        sys::syscall(SYS_RT_TGSIGQUEUEINFO, to_self);
    }
}

#[unsafe(no_mangle)]
extern "C" fn whyhang_on_exit(status: c_int, _: *mut c_void) {
    // A forked child may have inherited the lock as taken.
    let left_early = thread::is_rank() && !thread::has_flag(RecordHeader::FINALIZING);
    // The library itself exits after a fatal error, and has told the launcher by then.
    if left_early && Thread::current().is_some_and(|mut thread| thread.private().frame == 0) {
        hold(RecordedFailure::EXIT, status, 0);
    } else {
        watcher::announce_exit(status);
    }
}

/// Registered first, it runs last: after any handler or destructor that finalizes MPI.
#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = {
    extern "C" fn register() {
        // SAFETY: a preloaded library is never unloaded.
        unsafe { on_exit(whyhang_on_exit, null_mut()) };
    }
    register
};
