//! From which places the rank's recent calls have come.

use crate::sys::Arguments;

#[inline(always)]
pub fn note(_call: usize, _arguments: &Arguments) {}

impl super::call::MpiCall<'_> {
    #[inline(always)]
    pub fn note_activity(&mut self, _index: usize, _code: core::ffi::c_int) {}
}
