//! Functions that a process may lack.
//!
//! Before glibc 2.34 these are in libdl and libpthread, which every MPI library brings but a shell
//! may not. The recorder cannot ask for those files, since a trimmed image may not have them.
#![allow(unsafe_code)]

use core::ffi::{c_char, c_int, c_void};

/// Room for a `pthread_attr_t`.
pub type ThreadAttributes = [u64; 16];

macro_rules! weak_functions {
    ($(fn $name:ident($($parameter:ty),*) -> $result:ty;)*) => {$(
        core::arch::global_asm!(concat!(".weak ", stringify!($name)));

        pub fn $name() -> Option<unsafe extern "C" fn($($parameter),*) -> $result> {
            unsafe extern "C" {
                fn $name($(_: $parameter),*) -> $result;
            }
            static ADDRESS: Option<unsafe extern "C" fn($($parameter),*) -> $result> = Some($name);
            // SAFETY: the loader has put the function there, or null, which the compiler rules out.
            unsafe { core::ptr::read_volatile(&raw const ADDRESS) }
        }
    )*};
}

weak_functions! {
    fn dlsym(*mut c_void, *const u8) -> usize;
    fn dlerror() -> *const c_char;
    fn pthread_getattr_np(usize, *mut ThreadAttributes) -> c_int;
    fn pthread_attr_getstack(*const ThreadAttributes, *mut usize, *mut usize) -> c_int;
}
