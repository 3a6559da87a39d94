//! Return addresses on the stack. Each lies at the top of its frame.
#![allow(unsafe_code)]

use core::ffi::c_void;

unsafe extern "C" {
    fn _Unwind_GetCFA(context: *mut c_void) -> usize;
}

/// Where GCC's unwinder has found the program counter of the frame that `context` stands for.
///
/// # Safety
/// `context` must be the one that the recorder's own copy of the unwinder has passed.
pub unsafe fn place_of_return_address(context: *mut c_void) -> usize {
    // SAFETY: the caller's promise.
    unsafe { _Unwind_GetCFA(context) }.wrapping_sub(size_of::<usize>())
}

#[inline(always)]
pub fn without_signature(address: u64) -> u64 {
    address
}
