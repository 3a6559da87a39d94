//! The kernel's `rt_sigframe`: a `siginfo`, a `ucontext`, and records of further state.

use crate::arch::signal_frame::SignalFrame;
use crate::memory::Memory;

pub(super) const SAVED_MASK: usize = 168;
pub(super) const FAULT_ADDRESS: usize = 304;
/// x0 to x30, sp, pc and pstate, in that order.
pub const SAVED_REGISTERS: usize = 312;
pub(in crate::arch) const SAVED_SP: usize = SAVED_REGISTERS + 8 * 31;
/// Each begins with its kind and its length. That of the vector registers is the first.
pub(super) const RECORDS: usize = 592;
pub const SAVED_VECTORS: usize = RECORDS + 16;
const MAX_RECORDS: usize = 16;
const SYNDROME_RECORD: u32 = 0x4553_5201;
/// The classes of exception for instructions and data that a program could not access.
const ABORTS: [u64; 2] = [0x20, 0x24];

/// `mov x8, #139; svc #0`, to which a handler returns.
pub const RETURN_CODE: [u8; 8] = 0xd400_0001_d280_1168u64.to_le_bytes();

/// Of a value of the syndrome register.
pub fn exception_class(syndrome: u64) -> u64 {
    syndrome >> 26 & 0x3f
}

pub(in crate::arch) fn read(memory: &impl Memory, address: u64) -> Option<SignalFrame> {
    let word = |at: usize| memory.word(address.checked_add(at as u64)?);
    let next = |&at: &usize| {
        let length = word(at)? as usize >> 32;
        (length > 0).then_some(at + length)
    };
    let mut records = std::iter::successors(Some(RECORDS), next).take(MAX_RECORDS);
    let record = records.find(|&at| word(at).is_some_and(|head| head as u32 == SYNDROME_RECORD));
    let trap = record.and_then(|at| word(at + 8)).unwrap_or(0);
    Some(SignalFrame {
        info: memory.array(address)?,
        has_faulted: trap != 0,
        fault_address: word(FAULT_ADDRESS).filter(|_| ABORTS.contains(&exception_class(trap))),
        trap,
        mask: word(SAVED_MASK)?,
    })
}
