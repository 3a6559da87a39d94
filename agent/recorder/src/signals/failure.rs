//! Holding a rank that fails until whyhang has seen the whole job. Then it ends as it would have.
#![allow(unsafe_code)]

use core::ffi::{c_int, c_void};
use core::ptr::null_mut;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use whyhang_recorder_abi::layout::{RecordHeader, RecordedFailure};
use whyhang_recorder_arch::{SignalContext, TRAP_SIGNAL, page_size, syscall};

use super::action::{
    SA_NODEFER, SA_ONSTACK, SA_RESETHAND, SA_SIGINFO, SIG_DFL, SIG_IGN, SignalAction, SignalInfo,
    current_action, real_sigaction, reraise, run_handler,
};
use super::traps;
use crate::{agent, record, sys};

/// SIGILL, SIGABRT, SIGBUS, SIGFPE and SIGSEGV.
const FATAL: [c_int; 5] = [4, 6, 7, 8, 11];
/// These libraries' handlers print a backtrace and never go on.
const BACKTRACE_LIBRARIES: [&str; 7] = [
    "libopen-pal",
    "libucs.",
    "libgfortran",
    "libpsm",
    "libinfinipath",
    "libifcore",
    "libmpi",
];
const SS_DISABLE: usize = 2;

const READ_WRITE: usize = 3;
/// `MAP_PRIVATE`, `MAP_ANONYMOUS`, `MAP_NORESERVE` and `MAP_STACK`.
const UNRESERVED_STACK: usize = 0x2_4022;
const ALTERNATE_STACK_BYTES: usize = 8 << 20;

/// What each signal did before, and whether that is sure to end the process.
static mut EARLIER_ACTIONS: [(SignalAction, bool); 16] = [(SignalAction::NONE, true); 16];

static WAS_HELD: AtomicBool = AtomicBool::new(false);

type OnExit = unsafe extern "C" fn(extern "C" fn(c_int, *mut c_void), *mut c_void) -> c_int;

/// Whether a rank is held before it dies of this signal. Under a debugger, SIGTRAP has its own handler.
pub fn is_caught(signal: c_int) -> bool {
    FATAL.contains(&signal) || (signal == TRAP_SIGNAL && traps::program_action().is_none())
}

/// Notes the failure, and waits until the agent has seen the job. That is done once.
#[inline(never)]
pub fn hold(kind: u32, code: i32, address: u64) {
    if !record::is_rank() || WAS_HELD.load(Relaxed) {
        return;
    }
    record::note_failure(RecordedFailure {
        kind,
        code,
        address,
        nanoseconds: sys::nanoseconds(),
    });
    agent::await_release();
    WAS_HELD.store(true, Relaxed);
}

/// Called after `MPI_Init`, so that ours comes before the handlers that MPI has installed.
pub fn catch_signals() {
    for signal in (1..16).filter(|&signal| is_caught(signal)) {
        let earlier = current_action(signal);
        let only_prints_backtrace = || {
            sys::module_of(earlier.handler).is_some_and(|module| module.is(&BACKTRACE_LIBRARIES))
        };
        let is_fatal = earlier.handler == SIG_DFL || only_prints_backtrace();
        let flags = if is_fatal { SA_ONSTACK } else { earlier.flags };
        let ours = SignalAction {
            handler: whyhang_on_signal as *const () as usize,
            flags: flags | SA_SIGINFO,
            ..earlier
        };
        // A handler that fires once, or may be entered again, is left to itself.
        if earlier.handler != SIG_IGN && flags & (SA_RESETHAND | SA_NODEFER) == 0 {
            // SAFETY: the entry is written before the handler that reads it is installed.
            unsafe { EARLIER_ACTIONS[signal as usize % 16] = (earlier, is_fatal) };
            real_sigaction(signal, Some(&ours), null_mut());
        }
    }
    add_alternate_stack();
}

/// A stack that has overflowed has no room for a handler. The program's own handlers may come to
/// run on this one too, so it is as large as the usual limit, and has a guard page.
fn add_alternate_stack() {
    let (mut old, page) = ([0usize; 3], page_size());
    // SAFETY: both are `stack_t`, and the new mapping is this thread's alternate stack alone.
    unsafe {
        syscall::invoke(syscall::SIGALTSTACK, [0, old.as_mut_ptr() as usize]);
        if old[1] & SS_DISABLE == 0 {
            return;
        }
        let mapping = [
            0,
            page + ALTERNATE_STACK_BYTES,
            READ_WRITE,
            UNRESERVED_STACK,
            usize::MAX,
            0,
        ];
        if let Ok(start) = usize::try_from(syscall::invoke(syscall::MMAP, mapping)) {
            syscall::invoke(syscall::MPROTECT, [start, page, 0]);
            let stack = [start + page, 0, ALTERNATE_STACK_BYTES];
            syscall::invoke(syscall::SIGALTSTACK, [stack.as_ptr() as usize, 0]);
        }
    }
}

/// Some programs ask for a signal's action, and set their own only if there is none.
pub fn hide_handler(signal: c_int, current: &mut SignalAction) {
    // SAFETY: see `catch_signals`.
    let (earlier, _) = unsafe { EARLIER_ACTIONS[signal as usize % 16] };
    if current.handler == whyhang_on_signal as *const () as usize && earlier.handler == SIG_DFL {
        *current = earlier;
    }
}

pub fn fault_address(details: Option<&SignalInfo>) -> u64 {
    let fault = details.filter(|details| details.code > 0);
    fault.map_or(u64::MAX, |fault| fault.address)
}

/// Agents know it by name, and show the stack from the fault on.
#[unsafe(no_mangle)]
extern "C" fn whyhang_on_signal(signal: c_int, info: *mut SignalInfo, context: *mut SignalContext) {
    // SAFETY: see `catch_signals`. A later handler that calls this one may pass no information.
    let ((earlier, is_fatal), details) =
        unsafe { (EARLIER_ACTIONS[signal as usize % 16], info.as_ref()) };
    let address = fault_address(details);
    if !is_fatal {
        // SAFETY: an action that is not fatal has a handler.
        unsafe { run_handler(&earlier, signal, info, context) };
        // A runtime that cannot deal with a fault restores the default, and lets it happen again.
        if current_action(signal).handler == SIG_DFL {
            hold(RecordedFailure::SIGNAL, signal, address);
        }
        return;
    }
    hold(RecordedFailure::SIGNAL, signal, address);
    reraise(signal, info, &earlier);
}

/// Before `_exit`. With status 0 that is how signal handlers leave, and in another thread it is how
/// an MPI library leaves once its launcher has gone.
#[inline(always)]
pub fn before_immediate_exit(status: c_int) {
    match status != 0 && sys::tid() == sys::pid() {
        true => whyhang_on_exit(status, null_mut()),
        false => agent::announce_exit(status),
    }
}

/// Agents know it by name too.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn whyhang_on_exit(status: c_int, _: *mut c_void) {
    if record::is_rank() && !record::has_flag(RecordHeader::FINALIZING) {
        hold(RecordedFailure::EXIT, status, 0);
        // The unwinder looks for this function's frame, which a tail call would take away.
        core::hint::black_box(());
    } else {
        agent::announce_exit(status);
    }
}

/// Called before the program starts, so that the handler runs last: after any other handler or
/// destructor that finalizes MPI.
pub fn catch_exit() {
    // musl has none, and would refuse to start a program with a library that needs it.
    if let Some(on_exit) = sys::next_symbol("on_exit") {
        // SAFETY: that is the function's type, and a preloaded library is never unloaded.
        unsafe { core::mem::transmute::<usize, OnExit>(on_exit)(whyhang_on_exit, null_mut()) };
    }
}
