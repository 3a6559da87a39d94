//! Unwind tables by which every address is in an outermost frame.

#[repr(C, align(8))]
pub struct UnwindTable([u8; 60]);

/// From the columns of those two registers.
#[rustfmt::skip]
pub const fn outermost_everywhere(stack_pointer: u8, return_address: u8) -> UnwindTable {
    UnwindTable([
        // .eh_frame_hdr: version 1, with no index, and .eh_frame 4 bytes on.
        1, 0x1b, 0xff, 0xff, 4, 0, 0, 0,
        // The CIE: its length, id, version, augmentation, alignments and return address column.
        20, 0, 0, 0, 0, 0, 0, 0, 1, 0, 1, 0x78, return_address,
        // DW_CFA_def_cfa sp+8, DW_CFA_undefined for the return address, and padding.
        0x0c, stack_pointer, 8, 0x07, return_address, 0, 0, 0, 0, 0, 0,
        // The FDE: its length, the distance to its CIE, its first address and its size.
        20, 0, 0, 0, 28, 0, 0, 0,
        1, 0, 0, 0, 0, 0, 0, 0,
        0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff,
        // The end.
        0, 0, 0, 0,
    ])
}
