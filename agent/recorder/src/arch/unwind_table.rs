//! Unwind tables by which every address is in an outermost frame.

use super::{RETURN_ADDRESS, STACK_POINTER};

#[repr(C, align(8))]
pub struct UnwindTable([u8; 60]);

#[rustfmt::skip]
pub static OUTERMOST_EVERYWHERE: UnwindTable = UnwindTable([
    // .eh_frame_hdr: version 1, with no index, and .eh_frame 4 bytes on.
    1, 0x1b, 0xff, 0xff, 4, 0, 0, 0,
    // The CIE: its length, id, version, augmentation, alignments and return address column.
    20, 0, 0, 0, 0, 0, 0, 0, 1, 0, 1, 0x78, RETURN_ADDRESS,
    // DW_CFA_def_cfa sp+8, DW_CFA_undefined for the return address, and padding.
    0x0c, STACK_POINTER, 8, 0x07, RETURN_ADDRESS, 0, 0, 0, 0, 0, 0,
    // The FDE: its length, the distance to its CIE, its first address and its size.
    20, 0, 0, 0, 28, 0, 0, 0,
    1, 0, 0, 0, 0, 0, 0, 0,
    0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff,
    // The end.
    0, 0, 0, 0,
]);
