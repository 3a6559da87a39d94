//! Surviving a debugger that is killed. Its breakpoints, steps and watchpoints then raise SIGTRAP
//! in the rank. This handler undoes them, and treats any other SIGTRAP as the program asked.
#![allow(unsafe_code)]

use core::ffi::c_int;
use core::ptr::null_mut;

use whyhang_recorder_abi::arch::{BREAKPOINT_INSTRUCTION, CodeUnit};
use whyhang_recorder_abi::trap_table::{
    self, AGENT_SIGNAL, Breakpoint, MAX_BREAKPOINTS, TrapTable,
};
use whyhang_recorder_arch::{BREAKPOINT_SIGNAL_CODE, SignalContext, syscall};

use super::action::{
    SA_NODEFER, SA_RESETHAND, SA_RESTART, SA_SIGINFO, SIG_DFL, SIG_IGN, SIG_UNBLOCK, SIGTRAP,
    SignalAction, SignalInfo, SignalMask, UNBLOCKABLE, current_action, real_sigaction, reraise,
    run_handler,
};
use super::invalid_operations;
use crate::sys;

const WRITE_ONLY_CLOEXEC: usize = 0o2_000_001;

const TRAP_BRKPT: c_int = 1;
const TRAP_TRACE: c_int = 2;
const TRAP_HWBKPT: c_int = 4;

#[unsafe(no_mangle)]
static mut WHYHANG_TRAPS: TrapTable = TrapTable {
    magic: 0,
    program_handles: 0,
    is_debugged: 0,
    has_unmasked_invalid: 0,
    masked: [0; 3],
    breakpoints: [Breakpoint::NONE; MAX_BREAKPOINTS],
};
static mut PROGRAM_ACTION: SignalAction = SignalAction::NONE;

unsafe extern "C" {
    fn sigprocmask(how: c_int, new: *const SignalMask, old: *mut SignalMask) -> c_int;
}

macro_rules! table {
    ($($field:tt)+) => {
        // SAFETY: the field is a number, which the agent changes only while this thread is stopped.
        unsafe { (&raw const WHYHANG_TRAPS.$($field)+).read_volatile() }
    };
}

/// Called in a rank that is about to be debugged.
pub fn install_handler() {
    let mut earlier = SignalAction::NONE;
    if real_sigaction(SIGTRAP, None, &raw mut earlier) == 0
        && set_program_action(&earlier) == 0
        && invalid_operations::install_handler()
    {
        unblock_traps();
        // SAFETY: it is written once, before the agent comes.
        unsafe { WHYHANG_TRAPS.magic = trap_table::MAGIC };
    }
}

/// In this thread, and in the handlers that are set already.
fn unblock_traps() {
    let mut traps = [0; 16];
    traps[0] = UNBLOCKABLE;
    // SAFETY: it reads the local.
    unsafe { sigprocmask(SIG_UNBLOCK, &traps, null_mut()) };
    // The C library keeps 32 and 33 for itself.
    for signal in (1..32).chain(34..=64) {
        let action = current_action(signal);
        if action.handler > SIG_IGN && action.mask[0] & UNBLOCKABLE != 0 {
            real_sigaction(signal, Some(&action.without_traps()), null_mut());
        }
    }
}

pub fn has_unmasked_invalid() -> bool {
    table!(has_unmasked_invalid) != 0
}

/// Whether an agent has attached, and has not detached since.
pub fn is_debugged() -> bool {
    table!(is_debugged) != 0
}

/// What the program has asked for, if our handler stands in for that.
pub fn program_action() -> Option<SignalAction> {
    // SAFETY: only a program that sets the action in two threads at once can see a mixed one.
    (table!(magic) != 0).then_some(unsafe { PROGRAM_ACTION })
}

/// Keeps `action` for the traps that are not the debugger's, and gives the result of `sigaction`.
pub fn set_program_action(action: &SignalAction) -> c_int {
    let handles = action.handler > SIG_IGN;
    let flags = if handles { action.flags } else { SA_RESTART };
    let ours = SignalAction {
        handler: on_trap as *const () as usize,
        flags: flags & !SA_RESETHAND | SA_SIGINFO | SA_NODEFER,
        ..action.without_traps()
    };
    // SAFETY: see `program_action`.
    unsafe { (PROGRAM_ACTION, WHYHANG_TRAPS.program_handles) = (*action, handles.into()) };
    real_sigaction(SIGTRAP, Some(&ours), null_mut())
}

extern "C" fn on_trap(signal: c_int, info: *mut SignalInfo, context: *mut SignalContext) {
    // SAFETY: the kernel has made both for this thread.
    let (details, interrupted) = unsafe { (&*info, &mut *context) };
    if undo(details, interrupted) {
        let [thread, temporary, own] = table!(masked);
        if thread == sys::tid() as u64 && interrupted.mask == temporary {
            interrupted.mask = own;
        }
        return;
    }
    let action = program_action().unwrap_or(SignalAction::NONE);
    match action.handler {
        // A trap of the processor cannot be ignored.
        SIG_IGN if details.code <= 0 => {}
        SIG_DFL | SIG_IGN => reraise(signal, info, &SignalAction::NONE),
        _ => {
            if action.flags & SA_RESETHAND != 0 {
                set_program_action(&SignalAction::NONE);
            }
            // SAFETY: the other arms have taken the actions without a handler.
            unsafe { run_handler(&action, signal, info, context) };
        }
    }
}

/// Says whether the trap was the debugger's. It calls no code that might have a breakpoint.
fn undo(info: &SignalInfo, context: &mut SignalContext) -> bool {
    match info.code {
        code if code == BREAKPOINT_SIGNAL_CODE => {
            let address = context.breakpoint_address(info.address);
            match original_at(address) {
                Some(original) => restore(address, original),
                None if context.is_breakpoint_gone(info.address) => {}
                None => return false,
            }
            context.set_program_counter(address);
            true
        }
        TRAP_BRKPT | TRAP_TRACE | TRAP_HWBKPT if table!(is_debugged) != 0 => {
            if !context.pass_debug_trap() {
                sys::sleep(1_000_000);
            }
            true
        }
        _ => info.error == AGENT_SIGNAL,
    }
}

fn original_at(address: u64) -> Option<CodeUnit> {
    let mut entries = (0..MAX_BREAKPOINTS).map(|index| table!(breakpoints[index]));
    let entry = entries.find(|entry| entry.address == address)?;
    Some(entry.original()).filter(|&original| original != BREAKPOINT_INSTRUCTION)
}

/// Written through this file, code reaches the instruction cache too.
fn restore(address: u64, original: CodeUnit) {
    let path = c"/proc/thread-self/mem".as_ptr() as usize;
    let (code, length) = (&raw const original as usize, size_of::<CodeUnit>());
    // SAFETY: it puts back code as it was loaded.
    let written = unsafe {
        let file = syscall::invoke(syscall::OPENAT, [sys::AT_FDCWD, path, WRITE_ONLY_CLOEXEC]);
        let words = [file as usize, code, length, address as usize];
        let written = syscall::invoke(syscall::PWRITE, words);
        syscall::invoke(syscall::CLOSE, [file as usize]);
        written
    };
    // With no descriptor to spare, the thread traps again until the guard has done it.
    if written != length as isize {
        sys::sleep(1_000_000);
    }
}
