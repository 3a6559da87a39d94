//! What a sample of a rank lacks.

use serde::{Deserialize, Serialize};

use super::ProcessReason;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum SamplingReason {
    StackTooDeep {
        max_frames: u32,
    },
    StackCorrupt,
    NoUnwindInformation,
    /// Some frames were found by searching the stack for return addresses.
    FramesFromStackScan,
    /// A part of the stack was read after the rank had resumed.
    StackReadLate,
    PythonFramesUnreadable,
    /// With the minor versions of the oldest and the newest CPython 3 that can be read.
    UnsupportedPython {
        path: String,
        oldest: u8,
        newest: u8,
    },
    UninterruptibleThread {
        kernel_function: Option<String>,
    },
    ThreadDidNotStop,
    /// With the state letter of the main thread, if that could be read.
    ReadBlockedInKernel {
        state: Option<char>,
    },
    /// An earlier sample has given a stack, and this happened afterwards.
    SinceStackWasTaken(ProcessReason),
}
