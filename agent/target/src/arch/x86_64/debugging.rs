//! What a debugger needs of the processor: breakpoints, watchpoints and all of a thread's registers.
//!
//! Each `tid` is that of a stopped thread which the calling thread traces. Registers are given by
//! their DWARF numbers.

use std::ops::Range;

use gimli::X86_64;
use nix::libc::{self, siginfo_t, user_regs_struct};
use nix::sys::ptrace;
use whyhang_model::Pid;

use crate::arch::Registers;
use crate::memory::Memory;

/// What gdb calls this architecture.
pub const GDB_NAME: &str = "i386:x86-64";
/// Whether a step is the processor's own, and ends in a trap of its own kind.
pub const HAS_STEP_TRAP: bool = true;
/// Whether a watchpoint stops a thread before its access, and not after it.
pub const TRAPS_BEFORE_ACCESS: bool = false;
/// How many words the debug registers can watch at once.
const MAX_WATCHED_WORDS: usize = 4;

const VECTOR_REGISTERS: Range<u16> = X86_64::XMM0.0..X86_64::ST0.0;
const X87_REGISTERS: Range<u16> = X86_64::ST0.0..X86_64::MM0.0;

/// An aligned piece of memory.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct WatchedWord {
    pub address: u64,
    /// 1, 2, 4 or 8.
    pub length: u64,
    /// Writes always trap.
    pub traps_reads: bool,
}

/// The x87 and XMM registers, as `fxsave` lays them out.
type FloatArea = [u8; 512];

/// The registers that unwinding does not follow.
pub struct ExtraRegisters {
    floats: FloatArea,
    pub thread_pointer: u64,
}

/// A thread that has run a breakpoint instruction, and stands just after it.
pub struct BreakpointHit(user_regs_struct);

fn id(tid: Pid) -> nix::unistd::Pid {
    nix::unistd::Pid::from_raw(tid.0)
}

impl ExtraRegisters {
    /// What cannot be read is zero.
    pub fn read(tid: Pid) -> Self {
        Self {
            floats: read_floats(tid),
            thread_pointer: ptrace::getregs(id(tid)).map_or(0, |all| all.fs_base),
        }
    }

    /// None for a register that is wider than those read here.
    pub fn float(&self, number: u16) -> Option<&[u8]> {
        Some(&self.floats[float_range(number)?])
    }
}

fn float_range(number: u16) -> Option<Range<usize>> {
    let mut banks = [(VECTOR_REGISTERS, 160), (X87_REGISTERS, 32)].into_iter();
    let (bank, offset) = banks.find(|(bank, _)| bank.contains(&number))?;
    let start = offset + 16 * usize::from(number - bank.start);
    Some(start..start + 16)
}

#[allow(unsafe_code)]
fn read_floats(tid: Pid) -> FloatArea {
    let mut bytes = [0; 512];
    // SAFETY: the kernel writes just that many bytes.
    unsafe { libc::ptrace(libc::PTRACE_GETFPREGS, tid.0, 0usize, bytes.as_mut_ptr()) };
    bytes
}

#[allow(unsafe_code)]
fn write_floats(tid: Pid, bytes: &FloatArea) -> bool {
    // SAFETY: the kernel reads just that many bytes.
    unsafe { libc::ptrace(libc::PTRACE_SETFPREGS, tid.0, 0usize, bytes.as_ptr()) == 0 }
}

/// Where the x87's control word and MXCSR have the bit that masks invalid operations.
const X87_INVALID: (usize, u8) = (0, 1);
const SSE_INVALID: (usize, u8) = (24, 0x80);

fn has_bit(floats: &FloatArea, (byte, bit): (usize, u8)) -> bool {
    floats[byte] & bit != 0
}

pub fn can_trap_invalid() -> bool {
    true
}

/// Whether an invalid operation of the vector unit raises SIGFPE in the thread.
pub fn traps_invalid(tid: Pid) -> bool {
    !has_bit(&read_floats(tid), SSE_INVALID)
}

/// Whether the program has asked for that. `feenableexcept` and compilers do so in the x87 too.
pub fn program_traps_invalid(tid: Pid) -> bool {
    !has_bit(&read_floats(tid), X87_INVALID)
}

/// It leaves a trap that the program has asked for.
pub fn set_invalid_trap(tid: Pid, traps: bool) {
    let mut floats = read_floats(tid);
    if has_bit(&floats, X87_INVALID) && has_bit(&floats, SSE_INVALID) == traps {
        floats[SSE_INVALID.0] ^= SSE_INVALID.1;
        write_floats(tid, &floats);
    }
}

pub fn can_write_register(number: u16) -> bool {
    number < VECTOR_REGISTERS.end
}

/// Replaces the low bytes of a register.
pub fn write_register(tid: Pid, number: u16, bytes: &[u8]) -> Option<()> {
    if VECTOR_REGISTERS.contains(&number) {
        let mut all = read_floats(tid);
        let register = &mut all[float_range(number)?];
        register.get_mut(..bytes.len())?.copy_from_slice(bytes);
        return write_floats(tid, &all).then_some(());
    }
    let mut all = ptrace::getregs(id(tid)).ok()?;
    let r = &mut all;
    #[rustfmt::skip]
    let slots = [
        &mut r.rax, &mut r.rdx, &mut r.rcx, &mut r.rbx, &mut r.rsi, &mut r.rdi, &mut r.rbp,
        &mut r.rsp, &mut r.r8, &mut r.r9, &mut r.r10, &mut r.r11, &mut r.r12, &mut r.r13,
        &mut r.r14, &mut r.r15, &mut r.rip,
    ];
    let slot = slots.into_iter().nth(number.into())?;
    let mut value = slot.to_le_bytes();
    value.get_mut(..bytes.len())?.copy_from_slice(bytes);
    *slot = u64::from_le_bytes(value);
    ptrace::setregs(id(tid), all).ok()
}

impl BreakpointHit {
    /// None unless the signal comes from a breakpoint instruction.
    pub fn new(signal: &siginfo_t, registers: user_regs_struct) -> Option<Self> {
        let is_hit = (signal.si_signo, signal.si_code) == (libc::SIGTRAP, libc::SI_KERNEL);
        is_hit.then_some(Self(registers))
    }

    /// Of the breakpoint.
    pub fn address(&self) -> u64 {
        self.0.rip.wrapping_sub(1)
    }

    /// Sets the thread back to the breakpoint.
    pub fn rewind(mut self, tid: Pid) {
        self.0.rip = self.address();
        let _ = ptrace::setregs(id(tid), self.0);
    }
}

/// For a thread that is stopped for a SIGTRAP of the program's own, which has no handler. Says
/// whether that is a call for a debugger, from which the thread can go on.
pub fn pass_own_trap(_: Pid, _: &siginfo_t, _: &impl Memory) -> bool {
    true
}

/// Whether the thread's next step makes or resumes a system call.
pub fn is_at_system_call(tid: Pid, memory: &impl Memory) -> bool {
    const SYSCALL: [u8; 2] = [0x0f, 0x05];
    const RESTARTS: std::ops::RangeInclusive<i64> = -516..=-512;
    ptrace::getregs(id(tid)).is_ok_and(|all| {
        (all.orig_rax as i64 >= 0 && RESTARTS.contains(&(all.rax as i64)))
            || memory.array(all.rip) == Some(SYSCALL)
    })
}

/// For a thread at the first instruction of a function.
pub fn argument(registers: &Registers, index: usize) -> Option<u64> {
    registers.get(*[X86_64::RDI, X86_64::RSI, X86_64::RDX, X86_64::RCX].get(index)?)
}

/// For a thread at the first instruction of a function: its return address, and the stack pointer
/// after its return.
pub fn return_from_entry(registers: &Registers, memory: &impl Memory) -> (Option<u64>, u64) {
    (memory.word(registers.sp()), registers.sp().wrapping_add(8))
}

/// How many words the thread's debug registers can watch at once.
pub fn watchable_words(_: Pid) -> usize {
    MAX_WATCHED_WORDS
}

/// The fewest words that cover some memory, or the first few of too many.
pub fn words_to_watch(address: u64, length: u64, traps_reads: bool) -> Vec<WatchedWord> {
    let (mut at, end, mut words) = (address, address.saturating_add(length), Vec::new());
    while at < end && words.len() <= MAX_WATCHED_WORDS {
        let fits = |size: &u64| at % size == 0 && *size <= end - at;
        let size = [8, 4, 2].into_iter().find(fits).unwrap_or(1);
        words.push(WatchedWord {
            address: at,
            length: size,
            traps_reads,
        });
        at += size;
    }
    words
}

const DEBUG_STATUS_REGISTER: usize = 6;
const DEBUG_CONTROL_REGISTER: usize = 7;

fn debug_register_offset(register: usize) -> usize {
    std::mem::offset_of!(libc::user, u_debugreg) + 8 * register
}

fn set_debug_register(tid: Pid, register: usize, value: u64) -> nix::Result<()> {
    ptrace::write_user(id(tid), debug_register_offset(register) as _, value as _)
}

/// Those of the `words` that are set which the thread has touched in its latest trap.
pub fn take_touched_words(tid: Pid, words: &[WatchedWord]) -> Vec<WatchedWord> {
    let offset = debug_register_offset(DEBUG_STATUS_REGISTER);
    let status = ptrace::read_user(id(tid), offset as _).unwrap_or(0);
    let _ = set_debug_register(tid, DEBUG_STATUS_REGISTER, 0);
    let touched = words
        .iter()
        .zip(0..)
        .filter(|(_, bit)| status >> bit & 1 != 0);
    touched.map(|(word, _)| *word).collect()
}

pub fn clear_watchpoints(tid: Pid) -> nix::Result<()> {
    set_debug_register(tid, DEBUG_CONTROL_REGISTER, 0)
}

/// Has the processor trap the thread's accesses to `words`. Clear its watchpoints first.
pub fn set_watchpoints(tid: Pid, words: &[WatchedWord]) -> nix::Result<()> {
    const ON_WRITE: u64 = 1;
    const ON_ACCESS: u64 = 3;
    let mut control = 0;
    for (register, word) in words.iter().enumerate() {
        set_debug_register(tid, register, word.address)?;
        let when = if word.traps_reads {
            ON_ACCESS
        } else {
            ON_WRITE
        };
        let size = if word.length == 8 { 2 } else { word.length - 1 };
        control |= (1 << (2 * register)) | ((when | (size << 2)) << (16 + 4 * register));
    }
    set_debug_register(tid, DEBUG_CONTROL_REGISTER, control)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn watched_words_are_aligned_and_cover_no_more_than_was_asked() {
        let words = words_to_watch(0x1003, 11, false).into_iter();
        assert_eq!(
            Vec::from_iter(words.map(|it| (it.address, it.length))),
            [(0x1003, 1), (0x1004, 4), (0x1008, 4), (0x100c, 2)]
        );
        assert_eq!(
            words_to_watch(0, u64::MAX, false).len(),
            MAX_WATCHED_WORDS + 1
        );
    }
}
