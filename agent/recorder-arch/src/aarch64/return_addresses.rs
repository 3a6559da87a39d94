//! Return addresses on the stack. A function saves its own anywhere in its frame, and may sign it.
#![allow(unsafe_code)]

use core::ffi::c_void;

use super::RETURN_ADDRESS;

/// Where GCC's unwinder has found the program counter of the frame that `context` stands for.
///
/// # Safety
/// `context` must be the one that the recorder's own copy of the unwinder has passed.
pub unsafe fn place_of_return_address(context: *mut c_void) -> usize {
    // SAFETY: it begins with the place of each register, for which the unwinder has no function.
    unsafe { context.cast::<usize>().add(RETURN_ADDRESS.into()).read() }
}

/// Only the processor knows which bits pointer authentication has used.
#[inline(always)]
pub fn without_signature(mut address: u64) -> u64 {
    // SAFETY: `xpaclri` changes only this register, and never faults.
    unsafe {
        core::arch::asm!("hint #7", inout("x30") address,
            options(nostack, nomem, pure, preserves_flags));
    }
    address
}
