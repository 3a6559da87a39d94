//! The message with which libgfortran ends a rank. It prints each with one `writev`.

use core::ffi::c_int;
use core::slice;

use whyhang_recorder_abi::layout::{FORTRAN_REMARKS, MESSAGE_BYTES};

use super::WHYHANG_RUNTIME_NOTES;
use crate::sys::{self, DynamicTables};

const STANDARD_ERROR: c_int = 2;

/// A `struct iovec`.
#[repr(C)]
struct Piece(*const u8, usize);

unsafe extern "C" {
    fn writev(file: c_int, pieces: *const Piece, count: c_int) -> isize;
}

/// Only libgfortran's own calls come here.
pub fn hook() {
    let ours = note_and_write as *const () as usize;
    sys::find_module(|module, loaded| {
        if let Some(library) = DynamicTables::of(loaded).filter(|_| module.is(&["libgfortran"])) {
            for reference in library.references() {
                if reference.name == b"writev" && reference.target != ours {
                    library.rebind(&reference, ours);
                }
            }
        }
        false
    });
}

unsafe extern "C" fn note_and_write(file: c_int, pieces: *const Piece, count: c_int) -> isize {
    // SAFETY: the arguments are those of `writev`.
    unsafe {
        if file == STANDARD_ERROR && count > 0 {
            note(slice::from_raw_parts(pieces, count as usize));
        }
        writev(file, pieces, count)
    }
}

#[inline(never)]
fn note(pieces: &[Piece]) {
    let filled = pieces.iter().filter(|piece| !piece.0.is_null());
    // SAFETY: libgfortran is about to print these bytes.
    let bytes = filled.flat_map(|piece| unsafe { slice::from_raw_parts(piece.0, piece.1) });
    let mut message = [0; MESSAGE_BYTES];
    (message.iter_mut().zip(bytes)).for_each(|(to, from)| *to = *from);
    if !FORTRAN_REMARKS
        .iter()
        .any(|remark| message.starts_with(remark))
    {
        // SAFETY: nothing in this process reads it.
        unsafe { (&raw mut WHYHANG_RUNTIME_NOTES.fortran_message).write_volatile(message) };
    }
}
