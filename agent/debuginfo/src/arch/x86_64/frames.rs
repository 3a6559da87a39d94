//! How functions lay out their stack frames.

use gimli::{Register, X86_64};

use super::ENDBR64;

/// The column of the unwind table that holds the return address.
pub const RETURN_ADDRESS: Register = X86_64::RA;
pub const STACK_POINTER: Register = X86_64::RSP;
pub const FRAME_POINTER: Register = X86_64::RBP;

/// The two words in which a function with a frame pointer keeps its caller's frame pointer and its
/// return address.
#[derive(Clone, Copy)]
pub struct FrameRecord {
    pub return_address_slot: u64,
}

impl FrameRecord {
    pub fn at(frame_pointer: u64) -> Option<Self> {
        let return_address_slot = frame_pointer.checked_add(8)?;
        Some(Self {
            return_address_slot,
        })
    }

    /// The function's own frame pointer, which points to the saved one of its caller.
    pub fn frame_pointer(self) -> Option<u64> {
        self.return_address_slot.checked_sub(8)
    }

    pub fn caller_stack_pointer(self) -> Option<u64> {
        self.return_address_slot.checked_add(8)
    }
}

/// How far below its frame pointer a function with the usual prologue keeps its stack pointer.
pub fn fixed_frame_size(code: &[u8]) -> Option<u64> {
    let code = code.strip_prefix(ENDBR64).unwrap_or(code);
    // push rbp; mov rbp, rsp
    let mut code = code.strip_prefix(&[0x55, 0x48, 0x89, 0xe5])?;
    for pushed in (0..64).step_by(8) {
        code = match *code {
            [0x50..=0x57, ..] => &code[1..],
            [0x41, 0x50..=0x57, ..] => &code[2..],
            // sub rsp, n; and add rsp, -128, which is shorter than its twin.
            [0x48, 0x83, 0xec, n, ..] => return Some(pushed + u64::from(n)),
            [0x48, 0x83, 0xc4, 0x80, ..] => return Some(pushed + 128),
            [0x48, 0x81, 0xec, a, b, c, d, ..] => {
                return Some(pushed + u64::from(u32::from_le_bytes([a, b, c, d])));
            }
            _ => return Some(pushed),
        };
    }
    None
}
