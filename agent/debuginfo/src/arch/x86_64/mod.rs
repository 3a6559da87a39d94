//! x86-64.

mod branches;
pub mod control_flow;
mod frames;
pub mod operations;

pub(crate) use branches::{
    BranchTarget, Flow, Instruction, MAX_CALL_BYTES, STUB_BYTES, decode, ends_in_indirect_call,
    has_spin_hint, jumps, named_call, stub_slot,
};
pub use frames::FRAME_POINTER;
pub(crate) use frames::{FrameRecord, RETURN_ADDRESS, STACK_POINTER, fixed_frame_size};

/// The relocation that adds the load bias to a link-time address.
pub(crate) const RELATIVE_RELOCATION: u32 = object::elf::R_X86_64_RELATIVE.0;

/// The landing pad that begins functions and stubs built with `-fcf-protection`.
const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
