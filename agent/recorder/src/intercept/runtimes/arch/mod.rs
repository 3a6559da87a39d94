//! What depends on the processor.

mod x86_64;

pub(super) use x86_64::note_and_jump;
