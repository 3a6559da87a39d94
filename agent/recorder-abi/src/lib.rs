//! The memory layout that the recorder writes and the agent reads.
#![no_std]

pub mod arch;
pub mod calls;
pub mod history;
pub mod layout;
pub mod python;
pub mod standard;
pub mod trap_table;

/// The name of the recorder's file begins with this.
pub const RECORDER_NAME: &str = "libwhyhang-recorder";
