//! Surviving a debugger that is killed. Its breakpoints, steps and watchpoints then raise SIGTRAP
//! in the rank. This handler undoes them, and treats any other SIGTRAP as the program asked.
#![allow(unsafe_code)]

use core::ffi::{c_int, c_long};
use core::ptr::null_mut;

use whyhang_recorder_abi::arch::BREAKPOINT_INSTRUCTION;
use whyhang_recorder_abi::trap_table;
use whyhang_recorder_abi::trap_table::{AGENT_SIGNAL, MAX_BREAKPOINTS, TrapTable};

use crate::signals::{
    self, Action, DEFAULT, IGNORE, SA_NODEFER, SA_RESETHAND, SA_RESTART, SA_SIGINFO, SIGTRAP,
};
use crate::sys;

const SYS_OPEN: c_long = 2;
const SYS_CLOSE: c_long = 3;
const SYS_PWRITE: c_long = 18;
const SYS_RT_TGSIGQUEUEINFO: c_long = 297;
const WRITE_ONLY_CLOEXEC: usize = 0o2_000_001;

const SI_KERNEL: c_int = 0x80;
const TRAP_BRKPT: c_int = 1;
const TRAP_TRACE: c_int = 2;
const TRAP_HWBKPT: c_int = 4;
const TRAP_FLAG: u64 = 0x100;

#[unsafe(no_mangle)]
static mut WHYHANG_TRAPS: TrapTable = TrapTable {
    magic: 0,
    program_handles: 0,
    is_debugged: 0,
    masked: [0; 3],
    breakpoints: [0; MAX_BREAKPOINTS],
};
static mut PROGRAMS: Action = Action::NONE;

#[repr(C)]
struct Info {
    number: c_int,
    error: c_int,
    code: c_int,
    /// After `int3` it is 0, until the agent puts the breakpoint's address there.
    address: u64,
}

/// The start of `ucontext_t`.
#[repr(C)]
struct Context {
    before: [u64; 21],
    pc: u64,
    flags: u64,
    between: [u64; 14],
    mask: u64,
}

macro_rules! table {
    ($($field:tt)+) => {
        // SAFETY: the field is a number, which the agent changes only while this thread is stopped.
        unsafe { (&raw const WHYHANG_TRAPS.$($field)+).read_volatile() }
    };
}

/// Called in a rank that is about to be debugged.
pub fn catch() {
    let mut earlier = Action::NONE;
    if signals::real_sigaction(SIGTRAP, None, &raw mut earlier) == 0 && install(&earlier) == 0 {
        signals::unblock_traps();
        // SAFETY: it is written once, before the agent comes.
        unsafe { WHYHANG_TRAPS.magic = trap_table::MAGIC };
    }
}

/// What the program has asked for, if our handler stands in for that.
pub fn programs_action() -> Option<Action> {
    // SAFETY: only a program that sets the action in two threads at once can see a mixed one.
    (table!(magic) != 0).then_some(unsafe { PROGRAMS })
}

/// Keeps `programs` for the traps that are not the debugger's, and gives the result of `sigaction`.
pub fn install(programs: &Action) -> c_int {
    let handles = programs.handler > IGNORE;
    let flags = if handles { programs.flags } else { SA_RESTART };
    let ours = Action {
        handler: on_trap as *const () as usize,
        flags: flags & !SA_RESETHAND | SA_SIGINFO | SA_NODEFER,
        ..programs.without_traps()
    };
    // SAFETY: see `programs_action`.
    unsafe { (PROGRAMS, WHYHANG_TRAPS.program_handles) = (*programs, handles.into()) };
    signals::real_sigaction(SIGTRAP, Some(&ours), null_mut())
}

extern "C" fn on_trap(signal: c_int, info: *mut Info, context: *mut Context) {
    // SAFETY: the kernel has made both for this thread.
    let (details, interrupted) = unsafe { (&*info, &mut *context) };
    if undo(details, interrupted) {
        let [thread, lent, own] = table!(masked);
        if thread == sys::tid() as u64 && interrupted.mask == lent {
            interrupted.mask = own;
        }
        return;
    }
    let programs = programs_action().unwrap_or(Action::NONE);
    match programs.handler {
        // A trap of the processor cannot be ignored.
        IGNORE if details.code <= 0 => {}
        DEFAULT | IGNORE => {
            signals::real_sigaction(signal, Some(&Action::NONE), null_mut());
            let (pid, tid) = (sys::pid() as usize, sys::tid() as usize);
            let to_self = [pid, tid, signal as usize, info as usize];
            // SAFETY: the information is the kernel's own.
            unsafe { sys::syscall(SYS_RT_TGSIGQUEUEINFO, to_self) };
        }
        handler => {
            if programs.flags & SA_RESETHAND != 0 {
                install(&Action::NONE);
            }
            // SAFETY: it was given as a handler, and one without SA_SIGINFO ignores the extras.
            let handler: extern "C" fn(c_int, *mut Info, *mut Context) =
                unsafe { core::mem::transmute(handler) };
            handler(signal, info, context);
        }
    }
}

/// Says whether the trap was the debugger's. It calls no code that might have a breakpoint.
fn undo(info: &Info, context: &mut Context) -> bool {
    match info.code {
        SI_KERNEL => {
            let address = match info.address {
                0 => context.pc.wrapping_sub(1),
                known => known,
            };
            match original_at(address) {
                Some(original) => restore(address, original),
                // The agent has seen this trap, and has taken the breakpoint out since.
                None if info.address != 0 => {}
                None => return false,
            }
            context.pc = address;
            true
        }
        // Only a tracer can clear the debug registers. Until the guard has, each write traps.
        TRAP_BRKPT | TRAP_TRACE | TRAP_HWBKPT if table!(is_debugged) != 0 => {
            context.flags &= !TRAP_FLAG;
            true
        }
        _ => info.error == AGENT_SIGNAL,
    }
}

fn original_at(address: u64) -> Option<u8> {
    let mut entries = (0..MAX_BREAKPOINTS).map(|index| table!(breakpoints[index]));
    let entry = entries.find(|&entry| entry == trap_table::breakpoint(address, entry as u8))?;
    Some(entry as u8).filter(|&original| original != BREAKPOINT_INSTRUCTION)
}

fn restore(address: u64, original: u8) {
    let (path, byte) = (c"/proc/thread-self/mem".as_ptr(), &raw const original);
    // SAFETY: it puts back a byte of code as it was loaded.
    let written = unsafe {
        let file = sys::syscall(SYS_OPEN, [path as usize, WRITE_ONLY_CLOEXEC]) as usize;
        let written = sys::syscall(SYS_PWRITE, [file, byte as usize, 1, address as usize]);
        sys::syscall(SYS_CLOSE, [file]);
        written
    };
    // With no descriptor to spare, the thread traps again until the guard has done it.
    if written != 1 {
        sys::nap(1_000_000);
    }
}
