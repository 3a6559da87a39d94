//! The arguments and the environment of a launcher, while it has only one thread.
#![allow(unsafe_code)]

use core::ffi::{CStr, c_char, c_int};
use core::ptr::null_mut;

use crate::sys;

unsafe extern "C" {
    fn realloc(memory: *mut u8, size: usize) -> *mut u8;
    fn setenv(name: *const c_char, value: *const c_char, overwrite: c_int) -> c_int;
    fn execv(program: *const c_char, arguments: *const *const c_char) -> c_int;
    fn readlink(link: *const c_char, target: *mut u8, size: usize) -> isize;
    fn unsetenv(name: *const c_char) -> c_int;
}

/// Longer than the name of any variable of ours.
const NAME_BYTES: usize = 64;

pub struct CommandLine(&'static mut [*const c_char]);

impl CommandLine {
    /// # Safety
    /// `values` must hold `count` strings that stay and a null pointer, and nothing else may use it meanwhile.
    pub unsafe fn new(count: c_int, values: *mut *const c_char) -> Self {
        match usize::try_from(count) {
            // SAFETY: the caller's promise.
            Ok(count @ 1..) => Self(unsafe { core::slice::from_raw_parts_mut(values, count) }),
            _ => Self(&mut []),
        }
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Empty past the last.
    pub fn get(&self, at: usize) -> &'static [u8] {
        match self.0.get(at).filter(|value| !value.is_null()) {
            // SAFETY: each is a string that stays.
            Some(&value) => unsafe { CStr::from_ptr(value) }.to_bytes(),
            None => &[],
        }
    }

    /// Becomes `program`, with these arguments and the present environment. It returns if that fails.
    pub fn execute(&self, program: &CStr) {
        if !self.0.is_empty() {
            // SAFETY: the arguments of `main` are strings, and a null pointer follows them.
            unsafe { execv(program.as_ptr(), self.0.as_ptr()) };
        }
    }

    /// `value` comes from a [`StringBuilder`], since a program may write to its arguments.
    pub fn set(&mut self, at: usize, value: &'static CStr) {
        if let Some(place) = self.0.get_mut(at) {
            *place = value.as_ptr();
        }
    }
}

/// A C string on the heap, which is never freed.
pub struct StringBuilder {
    bytes: *mut u8,
    length: usize,
    has_failed: bool,
}

impl StringBuilder {
    pub fn new() -> Self {
        Self {
            bytes: null_mut(),
            length: 0,
            has_failed: false,
        }
    }

    pub fn push(&mut self, part: &[u8]) -> &mut Self {
        // SAFETY: `bytes` is null or realloc's, and the new block has room for the old and `part`.
        unsafe {
            let grown = realloc(self.bytes, self.length + part.len() + 1);
            self.has_failed |= grown.is_null();
            if !grown.is_null() {
                (grown.add(self.length)).copy_from_nonoverlapping(part.as_ptr(), part.len());
                (self.bytes, self.length) = (grown, self.length + part.len());
                grown.add(self.length).write(0);
            }
        }
        self
    }

    /// Begins the next item of a list.
    pub fn separate(&mut self, separator: u8) -> &mut Self {
        match self.length {
            0 => self,
            _ => self.push(&[separator]),
        }
    }

    /// None if memory ran out.
    pub fn finish(mut self) -> Option<&'static CStr> {
        self.push(b"");
        // SAFETY: `push` has terminated it, and nothing moves it any more.
        (!self.has_failed).then(|| unsafe { CStr::from_ptr(self.bytes.cast()) })
    }
}

pub fn own_program() -> Option<&'static CStr> {
    let mut path = [0; 4096];
    // SAFETY: the name is terminated, and the array has that size.
    let length = unsafe { readlink(c"/proc/self/exe".as_ptr(), path.as_mut_ptr(), path.len()) };
    let mut buffer = StringBuilder::new();
    buffer.push(path.get(..usize::try_from(length).ok()?)?);
    buffer.finish()
}

pub fn contains(text: &[u8], part: &[u8]) -> bool {
    (0..text.len()).any(|at| text.get(at..).is_some_and(|rest| rest.starts_with(part)))
}

/// Without empty items.
pub fn split(list: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    (list.split(move |&byte| byte == separator)).filter(|item| !item.is_empty())
}

pub fn variable(name: &[u8]) -> Option<&'static [u8]> {
    let mut terminated = [0; NAME_BYTES];
    terminated.get_mut(..name.len())?.copy_from_slice(name);
    sys::variable(CStr::from_bytes_until_nul(&terminated).ok()?)
}

pub fn set_variable(name: &CStr, value: &CStr) {
    // SAFETY: both are terminated, and no other thread reads the environment yet.
    unsafe { setenv(name.as_ptr(), value.as_ptr(), 1) };
}

pub fn remove_variable(name: &CStr) {
    // SAFETY: it is terminated, and no other thread reads the environment yet.
    unsafe { unsetenv(name.as_ptr()) };
}
