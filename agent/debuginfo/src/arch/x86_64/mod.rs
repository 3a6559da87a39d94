//! x86-64.

pub mod control_flow;

use gimli::{Register, X86_64};

/// The column of the unwind table that holds the return address.
pub(crate) const RETURN_ADDRESS: Register = X86_64::RA;
pub(crate) const STACK_POINTER: Register = X86_64::RSP;
pub const FRAME_POINTER: Register = X86_64::RBP;
