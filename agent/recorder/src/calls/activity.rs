//! From which places the rank's recent calls have come.

use crate::sys::Arguments;

#[inline(always)]
pub fn note(_call: usize, _arguments: &Arguments) {}
