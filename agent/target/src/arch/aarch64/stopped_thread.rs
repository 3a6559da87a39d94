//! The registers of a thread that this one traces, and the system call that they show.

use std::fs;

use gimli::AArch64;
use nix::errno::Errno;
use nix::libc;
use whyhang_model::Pid;

use super::register_sets::{self, NT_ARM_SVE, NT_ARM_TLS, NT_PRFPREG};
use super::syscall::{self, SyscallPhase};
use super::{INSTRUCTION_BYTES, sys};
use crate::arch::core_format::words;
use crate::arch::signal_frame::MAX_DEPTH;
use crate::arch::syscall::Syscall;
use crate::arch::{Architecture, Registers};
use crate::memory::{Memory, PAGE};

const NT_PRSTATUS: u32 = 1;
const NT_ARM_SYSTEM_CALL: u32 = 0x404;
const SYS_IO_PGETEVENTS: i64 = 292;

/// Further calls that the kernel resumes after a stop, unnoticed by the program.
pub(crate) const RESUMED: &[i64] = &[];
/// Further calls that did nothing when they fail with EINTR.
pub(crate) const REPEATABLE: &[i64] = &[SYS_IO_PGETEVENTS];
/// The kernel has decided against a repeat before the stop, and takes ours for a new call.
pub(crate) const REPEAT_YIELDS_TO_HANDLERS: bool = false;

/// Places in [`RawRegisters::general`].
const CALL_NUMBER: usize = 8;
pub(super) const SP: usize = 31;
pub(super) const PC: usize = 32;

#[derive(Clone, Copy)]
pub struct RawRegisters {
    /// x0 to x30, sp, pc and pstate.
    pub(super) general: [u64; 34],
    /// Only the vector length and the vector registers that calls preserve.
    vectors: Registers,
    thread_pointer: u64,
    /// With the call's first argument.
    pub(super) call: Option<(SyscallPhase, u64)>,
}

pub fn read(tid: Pid, memory: &impl Memory) -> nix::Result<RawRegisters> {
    let general = read_general(tid)?;
    let (mut vectors, mut thread_pointer) = (Registers::unknown(Architecture::Aarch64), None);
    for kind in [NT_PRFPREG, NT_ARM_TLS, NT_ARM_SVE] {
        let start = |length| sys::read_set(tid, kind, length).unwrap_or_default();
        register_sets::add(&mut vectors, &mut thread_pointer, kind, start);
    }
    let call = syscall::phase(general[PC], memory).and_then(|phase| match phase {
        SyscallPhase::Before => Some((phase, general[0])),
        // Waiting ranks make this call all the time, and it has no argument.
        SyscallPhase::After if general[CALL_NUMBER] as i64 == libc::SYS_sched_yield => {
            Some((phase, 0))
        }
        SyscallPhase::After if is_back_from_handler(&general, memory) => None,
        SyscallPhase::After => Some((phase, first_argument(tid, general[CALL_NUMBER] as i32)?)),
    });
    Ok(RawRegisters {
        general,
        vectors,
        thread_pointer: thread_pointer.unwrap_or(0),
        call,
    })
}

pub(super) fn read_general(tid: Pid) -> nix::Result<[u64; 34]> {
    words(&sys::read_set(tid, NT_PRSTATUS, 8 * 34)?).ok_or(Errno::EIO)
}

pub(super) fn write_general(tid: Pid, general: &[u64; 34]) -> nix::Result<()> {
    let bytes = general.map(u64::to_le_bytes);
    sys::write_set(tid, NT_PRSTATUS, bytes.as_flattened())
}

pub(crate) fn write(tid: Pid, all: &RawRegisters) -> nix::Result<()> {
    write_general(tid, &all.general)
}

/// Such a thread looks as if it were leaving its call, but the kernel has the argument of
/// `sigreturn`. The handler's frame below the stack pointer still has all of its registers.
fn is_back_from_handler(general: &[u64; 34], memory: &impl Memory) -> bool {
    let sp = general[SP];
    let mut starts = (sp.saturating_sub(MAX_DEPTH)..sp).step_by(PAGE as usize);
    let readable = starts.find(|&start| memory.array::<1>(start).is_some());
    let below = readable.map(|start| memory.bytes(start, (sp - start) as usize));
    let saved = general.map(u64::to_le_bytes);
    memchr::memmem::find(&below.unwrap_or_default(), saved[..=PC].as_flattened()).is_some()
}

/// The kernel still has it, but shows it only for a thread that is in a call. To be reminded of the
/// call does no harm even if this process dies, since the kernel has dealt with the result.
fn first_argument(tid: Pid, number: i32) -> Option<u64> {
    let before = sys::read_set(tid, NT_ARM_SYSTEM_CALL, 4).ok()?;
    sys::write_set(tid, NT_ARM_SYSTEM_CALL, &number.to_le_bytes()).ok()?;
    let line = fs::read_to_string(format!("/proc/{tid}/syscall"));
    let _ = sys::write_set(tid, NT_ARM_SYSTEM_CALL, &before);
    let line = line.ok()?;
    let words = Vec::from_iter(line.split_ascii_whitespace());
    let &[_, first, _, _, _, _, _, _, _] = &words[..] else {
        return None;
    };
    u64::from_str_radix(first.strip_prefix("0x")?, 16).ok()
}

pub fn thread_pointer(all: &RawRegisters) -> u64 {
    all.thread_pointer
}

impl From<&RawRegisters> for Registers {
    fn from(all: &RawRegisters) -> Self {
        let mut registers = all.vectors;
        for (number, &value) in (0..).zip(&all.general[..=PC]) {
            registers.set(gimli::Register(number), Some(value));
        }
        registers
    }
}

/// Without what the stop itself has changed, so that samples can be compared: the kernel sets a
/// thread back to its call, and gives a timed wait the number of `restart_syscall`.
pub(crate) fn as_sampled(all: &RawRegisters) -> Registers {
    let mut registers = Registers::from(all);
    if let Some((SyscallPhase::Before, _)) = all.call {
        let behind = registers.pc().wrapping_add(INSTRUCTION_BYTES);
        registers.set(AArch64::PC, Some(behind));
        let number = all.general[CALL_NUMBER] as i64;
        if number == libc::SYS_futex || crate::arch::syscall::SLEEPS.contains(&number) {
            registers.set(AArch64::X8, Some(libc::SYS_restart_syscall as u64));
        }
    }
    registers
}

/// For a thread that is not stopped. Behind glibc's descriptor of a thread is the address of its
/// table of thread-local blocks, and the first of those blocks lies just behind that address.
pub(crate) fn thread_pointer_near(robust_list: u64, memory: &impl Memory) -> Option<u64> {
    const REACH: usize = 4096;
    let start = robust_list.checked_next_multiple_of(16)?;
    let bytes = memory.bytes(start, REACH);
    let words = bytes.as_chunks().0.iter().step_by(2);
    let mut tables = (start..)
        .step_by(16)
        .zip(words.map(|it| u64::from_le_bytes(*it)));
    let is_own = |&(at, table): &(u64, u64)| {
        let first_block = (table != 0).then(|| memory.word(table.wrapping_add(16)));
        let distance = first_block.flatten().map(|block| block.wrapping_sub(at));
        distance.is_some_and(|it| it.is_power_of_two() && (16..=REACH as u64).contains(&it))
    };
    Some(tables.find(is_own)?.0)
}

/// What a thread that is not stopped has as all others of this host do.
pub(crate) fn with_host_defaults(mut registers: Registers) -> Registers {
    registers.set(AArch64::VG, sys::own_vector_length().map(|it| it / 8));
    registers
}

/// The call that the thread is in, or is on its way out of.
pub(crate) fn current_call(all: &RawRegisters) -> Option<Syscall> {
    let ((_, a), [_, b, c, d, e, f, ..]) = (all.call?, all.general);
    Some((all.general[CALL_NUMBER] as i32 as i64, [a, b, c, d, e, f]))
}

/// Of the call that the thread is on its way out of.
pub(crate) fn result(all: &RawRegisters) -> Option<i64> {
    (all.call?.0 == SyscallPhase::After).then_some(all.general[0] as i64)
}

/// The registers with which the thread makes its call again.
pub(crate) fn repeated(mut all: RawRegisters) -> RawRegisters {
    if let Some((SyscallPhase::After, first)) = all.call {
        all.general[PC] = all.general[PC].wrapping_sub(INSTRUCTION_BYTES);
        (all.general[0], all.call) = (first, Some((SyscallPhase::Before, first)));
    }
    all
}
