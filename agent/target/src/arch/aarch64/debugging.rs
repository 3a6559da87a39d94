//! What a debugger needs of the processor: breakpoints, watchpoints and all of a thread's registers.
//!
//! Each `tid` is that of a stopped thread which the calling thread traces. Registers are given by
//! their DWARF numbers.

use gimli::AArch64;
use nix::libc::{self, siginfo_t};
use whyhang_model::Pid;

use super::float_registers::{self, FloatRegisters};
use super::register_sets::NT_ARM_TLS;
use super::stopped_thread::{self, PC, RawRegisters};
use super::syscall::SVC;
use super::{INSTRUCTION_BYTES, sys};
use crate::arch::Registers;
use crate::arch::core_format::words;
use crate::memory::Memory;

/// What gdb calls this architecture.
pub const GDB_NAME: &str = "aarch64";
/// Whether a step is the processor's own, and ends in a trap of its own kind.
pub const HAS_STEP_TRAP: bool = false;
/// Whether a watchpoint stops a thread before its access, and not after it.
pub const TRAPS_BEFORE_ACCESS: bool = true;
/// No processor's debug registers can watch more words at once.
const MAX_WATCHED_WORDS: usize = 16;

const NT_ARM_HW_WATCH: u32 = 0x403;

/// A piece of memory within 8 aligned bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct WatchedWord {
    pub address: u64,
    pub length: u64,
    /// Writes always trap.
    pub traps_reads: bool,
}

/// The registers that unwinding does not follow.
pub struct ExtraRegisters {
    floats: Option<FloatRegisters>,
    pub thread_pointer: u64,
}

/// A thread that has come to a breakpoint instruction, and stands on it.
pub struct BreakpointHit(u64);

impl ExtraRegisters {
    /// A thread pointer that cannot be read is zero.
    pub fn read(tid: Pid) -> Self {
        let pointer = sys::read_set(tid, NT_ARM_TLS, 8).unwrap_or_default();
        Self {
            floats: FloatRegisters::read(tid),
            thread_pointer: words(&pointer).map_or(0, |[pointer]| pointer),
        }
    }

    /// None for a register that is wider than those read here.
    pub fn float(&self, number: u16) -> Option<&[u8]> {
        Some(self.floats.as_ref()?.vector(vector_index(number)?))
    }
}

fn vector_index(number: u16) -> Option<usize> {
    let index = number.checked_sub(AArch64::V0.0)?;
    (index < 32).then_some(index.into())
}

/// FPCR's bits that have invalid operations trap, and the other exceptions.
const TRAPS_INVALID: u32 = 1 << 8;
const TRAPS_OTHERS: u32 = 0x9e00;

fn float_control(tid: Pid) -> u32 {
    FloatRegisters::read(tid).map_or(0, |floats| floats.control())
}

/// Whether this host's processors have that trap. Most have not.
pub fn can_trap_invalid() -> bool {
    sys::float_control_keeps(TRAPS_INVALID.into())
}

/// Whether an invalid operation raises SIGFPE in the thread.
pub fn traps_invalid(tid: Pid) -> bool {
    float_control(tid) & TRAPS_INVALID != 0
}

/// Whether the program has asked for that. Only the other traps that it has asked for tell.
pub fn program_traps_invalid(tid: Pid) -> bool {
    is_programs_trap(float_control(tid))
}

fn is_programs_trap(control: u32) -> bool {
    control & TRAPS_INVALID != 0 && control & TRAPS_OTHERS != 0
}

/// It leaves the traps of a program that has asked for any.
pub fn set_invalid_trap(tid: Pid, traps: bool) {
    let control = float_control(tid);
    if control & TRAPS_OTHERS == 0 && (control & TRAPS_INVALID != 0) != traps {
        float_registers::write_control(tid, control ^ TRAPS_INVALID);
    }
}

pub fn can_write_register(number: u16) -> bool {
    number <= AArch64::PC.0 || vector_index(number).is_some()
}

/// Replaces the low bytes of a register.
pub fn write_register(tid: Pid, number: u16, bytes: &[u8]) -> Option<()> {
    if let Some(index) = vector_index(number) {
        return float_registers::write_vector(tid, index, bytes);
    }
    let mut general = stopped_thread::read_general(tid).ok()?;
    let slot = general[..=PC].get_mut(usize::from(number))?;
    let mut value = slot.to_le_bytes();
    value.get_mut(..bytes.len())?.copy_from_slice(bytes);
    *slot = u64::from_le_bytes(value);
    stopped_thread::write_general(tid, &general).ok()
}

impl BreakpointHit {
    /// None unless the signal comes from a breakpoint instruction.
    pub fn new(signal: &siginfo_t, registers: RawRegisters) -> Option<Self> {
        let is_hit = (signal.si_signo, signal.si_code) == (libc::SIGTRAP, libc::TRAP_BRKPT);
        is_hit.then_some(Self(registers.general[PC]))
    }

    /// Of the breakpoint.
    pub fn address(&self) -> u64 {
        self.0
    }

    /// The thread has not left the breakpoint.
    pub fn rewind(self, _: Pid) {}
}

/// For a thread that is stopped for a SIGTRAP of the program's own, which has no handler. Says
/// whether that is a call for a debugger, and if so moves the thread past it. `__builtin_trap` is
/// none, though it is a `brk` too.
pub fn pass_own_trap(tid: Pid, signal: &siginfo_t, memory: &impl Memory) -> bool {
    /// `brk #0`, and `__builtin_debugtrap`.
    const CALLS: [u32; 2] = [0xd420_0000, 0xd43e_0000];
    if signal.si_code != libc::TRAP_BRKPT {
        return true;
    }
    let Ok(mut general) = stopped_thread::read_general(tid) else {
        return false;
    };
    let word = memory.array(general[PC]).map(u32::from_le_bytes);
    general[PC] = general[PC].wrapping_add(INSTRUCTION_BYTES);
    word.is_some_and(|word| CALLS.contains(&word))
        && stopped_thread::write_general(tid, &general).is_ok()
}

/// Whether the thread's next step makes a system call. One that is to be resumed is made anew.
pub fn is_at_system_call(tid: Pid, memory: &impl Memory) -> bool {
    stopped_thread::read_general(tid).is_ok_and(|general| memory.array(general[PC]) == Some(SVC))
}

/// For a thread at the first instruction of a function.
pub fn argument(registers: &Registers, index: usize) -> Option<u64> {
    registers.get(*[AArch64::X0, AArch64::X1, AArch64::X2, AArch64::X3].get(index)?)
}

/// For a thread at the first instruction of a function: its return address, and the stack pointer
/// after its return.
pub fn return_from_entry(registers: &Registers, _: &impl Memory) -> (Option<u64>, u64) {
    (registers.get(AArch64::X30), registers.sp())
}

/// How many words the thread's debug registers can watch at once.
pub fn watchable_words(tid: Pid) -> usize {
    let head = sys::read_set(tid, NT_ARM_HW_WATCH, 8).unwrap_or_default();
    head.first().map_or(0, |&count| count.into())
}

/// The fewest words that cover some memory, or the first few of too many.
pub fn words_to_watch(address: u64, length: u64, traps_reads: bool) -> Vec<WatchedWord> {
    let (mut at, end, mut words) = (address, address.saturating_add(length), Vec::new());
    while at < end && words.len() <= MAX_WATCHED_WORDS {
        let length = (8 - at % 8).min(end - at);
        words.push(WatchedWord {
            address: at,
            length,
            traps_reads,
        });
        at += length;
    }
    words
}

/// That of the `words` which the thread is about to touch, in its trap for a watchpoint. The
/// processor names some address of the access up to that word, so it is the first from there on.
pub fn take_touched_words(tid: Pid, words: &[WatchedWord]) -> Vec<WatchedWord> {
    let Some(address) = sys::signal_address(tid) else {
        return Vec::new();
    };
    let nearest = words.iter().min_by_key(|word| {
        let is_below = word.address.saturating_add(word.length) <= address;
        (is_below, word.address.abs_diff(address))
    });
    // Two watchpoints may share bytes.
    let overlaps = |word: &&WatchedWord| {
        nearest.is_some_and(|it| *word == it) || address.wrapping_sub(word.address) < word.length
    };
    words.iter().filter(overlaps).copied().collect()
}

pub fn clear_watchpoints(tid: Pid) -> nix::Result<()> {
    let count = watchable_words(tid).min(MAX_WATCHED_WORDS);
    write_watchpoints(tid, &[[0; 2]; MAX_WATCHED_WORDS][..count])
}

/// Has the processor trap the thread's accesses to `words`. Clear its watchpoints first.
pub fn set_watchpoints(tid: Pid, words: &[WatchedWord]) -> nix::Result<()> {
    const ENABLED_FOR_USER: u64 = 0b101;
    const ON_WRITE: u64 = 2;
    const ON_ACCESS: u64 = 3;
    let slot = |word: &WatchedWord| {
        let when = if word.traps_reads {
            ON_ACCESS
        } else {
            ON_WRITE
        };
        let bytes = ((1 << word.length) - 1) << (word.address % 8);
        [word.address & !7, ENABLED_FOR_USER | when << 3 | bytes << 5]
    };
    write_watchpoints(tid, &Vec::from_iter(words.iter().map(slot)))
}

/// Each slot has an address and a control word.
fn write_watchpoints(tid: Pid, slots: &[[u64; 2]]) -> nix::Result<()> {
    if slots.is_empty() {
        return Ok(());
    }
    let all = [0].iter().chain(slots.as_flattened());
    let bytes = Vec::from_iter(all.flat_map(|word| word.to_le_bytes()));
    sys::write_set(tid, NT_ARM_HW_WATCH, &bytes)
}
