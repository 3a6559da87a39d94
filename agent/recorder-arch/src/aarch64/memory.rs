//! Pages, and the order in which others see stores.
#![allow(unsafe_code)]

use core::ffi::c_int;

unsafe extern "C" {
    safe fn getpagesize() -> c_int;
}

/// 4, 16 or 64 KiB, as the kernel was built.
pub fn page_size() -> usize {
    getpagesize() as usize
}

/// An agent that sees a later store of this thread sees all earlier ones too.
#[inline(always)]
pub fn order_stores() {
    // SAFETY: it changes nothing. Unlike `fence`, it does not hold up loads.
    unsafe { core::arch::asm!("dmb ishst", options(nostack, preserves_flags)) };
}
