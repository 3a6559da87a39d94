//! The registers beyond the general ones, which ptrace and core files lay out alike.

use gimli::{AArch64, Register};

use crate::arch::Registers;
use crate::arch::core_format::words;

pub const NT_PRFPREG: u32 = 2;
pub const NT_ARM_TLS: u32 = 0x401;
pub const NT_ARM_SVE: u32 = 0x405;

/// `start` reads so many bytes from the start of the set.
pub fn add(
    registers: &mut Registers,
    thread_pointer: &mut Option<u64>,
    kind: u32,
    start: impl Fn(usize) -> Vec<u8>,
) {
    match kind {
        NT_PRFPREG => {
            let halves = words::<32>(&start(256)).into_iter().flatten();
            for (number, low) in (AArch64::V0.0..).zip(halves.step_by(2)) {
                registers.set(Register(number), Some(low));
            }
        }
        NT_ARM_TLS => *thread_pointer = words(&start(8)).map(|[pointer]| pointer),
        // Unwind rules need the length, in words, to leave a frame that holds vectors.
        NT_ARM_SVE => registers.set(
            AArch64::VG,
            words(&start(16)).map(|[_, lengths]| (lengths & 0xffff) / 8),
        ),
        _ => {}
    }
}
