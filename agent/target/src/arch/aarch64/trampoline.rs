//! The code that makes a system call for the rest of a transfer, and adds the two counts.
//!
//! A system call changes only x0, so no register is free for a jump back. The code therefore
//! returns as a signal handler does, and its frame is laid out as the kernel's.

use whyhang_model::Pid;

use super::register_sets::NT_PRFPREG;
use super::signal_frame::{FAULT_ADDRESS, RECORDS, SAVED_MASK, SAVED_REGISTERS, SAVED_VECTORS};
use super::stopped_thread::{PC, RawRegisters, SP};
use super::sys;
use super::syscall::SyscallPhase;
use crate::arch::core_format::words;
use crate::memory::{Memory, PAGE};

#[rustfmt::skip]
pub(crate) const CODE: [u8; 32] = [
    0x01, 0x00, 0x00, 0xd4, // svc #0
    0xe1, 0x9f, 0x40, 0xf9, // ldr x1, [sp, #312]: the count so far
    0x00, 0xfc, 0xa0, 0x8a, // bic x0, x0, x0, asr #63: an error leaves that count
    0x21, 0x00, 0x00, 0x8b, // add x1, x1, x0
    0xe1, 0x9f, 0x00, 0xf9, // str x1, [sp, #312]
    0x68, 0x11, 0x80, 0xd2, // mov x8, #139: rt_sigreturn
    0x01, 0x00, 0x00, 0xd4, // svc #0
    0x00, 0x00, 0x20, 0xd4, // brk #0
];
/// From here on, the frame has the whole count.
const STORED: u64 = 20;
/// It lies at the end of a page, so most addresses are ruled out without a read.
pub(crate) const PAGE_OFFSET: u64 = PAGE - CODE.len() as u64;

const VECTOR_RECORD: u64 = 0x4650_8001;
const VECTOR_RECORD_BYTES: usize = 528;
const ALTERNATE_STACK_FLAGS: usize = 152;
const NT_ARM_POE: u32 = 0x40f;
const NT_ARM_GCS: u32 = 0x410;

/// The records end with an empty one. The call's first argument has the fault address's place.
pub(crate) type Frame = [u64; (RECORDS + VECTOR_RECORD_BYTES + 16) / 8];

/// The program's own call, as the frame keeps it.
pub(crate) struct SavedCall {
    general: [u64; 34],
    pub arguments: [u64; 6],
    pub program_counter: u64,
    pub stack_pointer: u64,
}

/// For a thread on its way out of the program's own call.
pub(crate) fn frame(tid: Pid, called: &RawRegisters) -> Option<Frame> {
    // A guarded control stack lets only the kernel's own frames return.
    let guard = sys::read_set(tid, NT_ARM_GCS, 8).unwrap_or_default();
    guard.iter().all(|&byte| byte == 0).then_some(())?;
    // With permission overlays, a frame needs a record of them.
    sys::read_set(tid, NT_ARM_POE, 8).err()?;
    let floats: [u64; 65] = words(&sys::read_set(tid, NT_PRFPREG, 8 * 65).ok()?)?;
    let (&status, vectors) = floats.split_last()?;
    let mut frame: Frame = [0; _];
    // The kernel passes over flags that make no sense, and so leaves that stack as it is.
    frame[ALTERNATE_STACK_FLAGS / 8] = 0x7fff;
    frame[SAVED_MASK / 8] = sys::signal_mask(tid)?;
    frame[FAULT_ADDRESS / 8] = called.call?.1;
    frame[SAVED_REGISTERS / 8..][..34].copy_from_slice(&called.general);
    frame[RECORDS / 8] = (VECTOR_RECORD_BYTES as u64) << 32 | VECTOR_RECORD;
    frame[RECORDS / 8 + 1] = status;
    frame[SAVED_VECTORS / 8..][..64].copy_from_slice(vectors);
    Some(frame)
}

/// The registers that send such a thread through the code, to make its call with `arguments`.
pub(crate) fn enter(
    mut all: RawRegisters,
    code_address: u64,
    frame_address: u64,
    arguments: [u64; 6],
) -> RawRegisters {
    all.general[..6].copy_from_slice(&arguments);
    (all.general[PC], all.general[SP]) = (code_address, frame_address);
    all
}

/// For a thread that is anywhere in the code.
pub(crate) fn saved_call(memory: &impl Memory, pc: u64, stack_pointer: u64) -> Option<SavedCall> {
    let offset = (pc % PAGE).checked_sub(PAGE_OFFSET)?;
    (memory.array(pc - offset) == Some(CODE)).then_some(())?;
    let start = stack_pointer.checked_add(FAULT_ADDRESS as u64)?;
    let [first, general @ ..]: [u64; 35] = words(&memory.bytes(start, 8 * 35))?;
    let [_, b, c, d, e, f, ..] = general;
    Some(SavedCall {
        general,
        arguments: [first, b, c, d, e, f],
        program_counter: general[PC],
        stack_pointer: general[SP],
    })
}

/// A thread's registers as if it were still in the program's own call.
pub(crate) fn as_called(memory: &impl Memory, mut all: RawRegisters) -> RawRegisters {
    let (pc, result) = (all.general[PC], all.general[0] as i64);
    if let Some(saved) = saved_call(memory, pc, all.general[SP]) {
        all.general = saved.general;
        if (1..STORED).contains(&(pc % PAGE - PAGE_OFFSET)) {
            all.general[0] = all.general[0].wrapping_add_signed(result.max(0));
        }
        all.call = Some((SyscallPhase::After, saved.arguments[0]));
    }
    all
}
