//! The Python frames of a rank.
//!
//! The lists of threads and frames are walked while the rank is held, so that they fit its native
//! stacks. Names and lines do not change, and are read afterwards.

mod arch;
mod attributes;
mod branches;
mod code;
pub mod debugging;
mod ending;
mod exceptions;
mod exit_status;
mod interpreter;
mod native_stack;
mod objects;
mod operators;
mod poll_loop;
mod reader;
mod scalars;
mod source;
mod threads;
mod values;
mod variables;

pub use self::branches::PythonBranches;
pub use self::reader::{
    PythonCopyPlan, PythonFrame, PythonReader, PythonStack, UnreadableFrames, VariableDigest,
};
