//! Looking up symbols by name.
#![allow(unsafe_code)]

use core::ffi::c_void;
use core::ptr::null_mut;

use super::elf::DynamicTables;
use super::modules::find_module;
use super::weak;

const RTLD_DEFAULT: *mut c_void = null_mut();
pub(super) const RTLD_NEXT: *mut c_void = -1isize as _;
/// With its terminator. What does not fit is cut off.
const MAX_NAME_BYTES: usize = 64;

/// The function that would be used without the recorder, even if it was loaded privately.
pub fn next_symbol(name: &str) -> Option<usize> {
    symbol(RTLD_NEXT, name).or_else(|| {
        let (own, mut found) = (next_symbol as *const () as usize, None);
        find_module(|_, loaded| {
            let tables = DynamicTables::of(loaded).filter(|_| !loaded.contains(own));
            found = tables.and_then(|tables| tables.definition(&[name]));
            found.is_some()
        });
        Some(found.filter(|found| found.is_function)?.address)
    })
}

/// From the program, or a library that was not loaded privately.
pub fn global_symbol(name: &str) -> Option<usize> {
    symbol(RTLD_DEFAULT, name)
}

fn symbol(scope: *mut c_void, name: &str) -> Option<usize> {
    let (dlsym, dlerror) = (weak::dlsym()?, weak::dlerror()?);
    let mut terminated = [0; MAX_NAME_BYTES];
    (terminated[..MAX_NAME_BYTES - 1]
        .iter_mut()
        .zip(name.bytes()))
    .for_each(|(to, from)| *to = from);
    // SAFETY: the name is terminated, and the scope is one of the loader's pseudo-handles.
    let found = unsafe { dlsym(scope, terminated.as_ptr()) };
    // SAFETY: it only clears our failed look-up, which the program must not find.
    unsafe { dlerror() };
    Some(found).filter(|&found| found != 0)
}
