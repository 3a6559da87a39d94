//! Unwinding waves by call frame information, with LLVM's extensions for GPUs.
//!
//! A GPU's stack lies in an address space of its own, and a return address may be split over two
//! scalar registers or two lanes of a vector register. gimli can express neither.

mod bytes;
mod entries;
mod expression;
mod fuzzing;
mod rows;
mod walk;

pub use entries::CallFrameInfo;
pub use fuzzing::unwind_from_each_entry;
pub use rows::UnwindRow;
pub use walk::{Caller, FrameWalk, STACK_POINTER, WaveStorage};
