//! Why a debugger's action was not carried out, and remarks on those that were. None names a rank.

use serde::{Deserialize, Serialize};

use super::gpu::Listing;
use super::{EvalError, LocationSpec};
use crate::gap::Reason;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Refusal {
    /// With the system's message.
    AgentCannotDebug(String),
    Running,
    NoSuchThread,
    ThreadNotStopped,
    /// A thread is in uninterruptible sleep, so the rank cannot be lent.
    UninterruptibleThread,
    NoSuchFrame {
        last: usize,
    },
    OutermostFrame,
    InnermostFrame,
    NotWritable,
    Step(StepRefusal),
    Location(LocationRefusal),
    /// With the number that the processor can watch.
    TooManyWatchedWords(u32),
    /// With the system's message.
    NoHardwareWatchpoint(String),
    /// Without the recorder's handler, a trap of ours could end the rank after we have left.
    CannotTrapInvalid,
    /// The processor cannot trap invalid operations.
    NoInvalidTrap,
    /// With the regular expression library's message.
    InvalidPattern(String),
    Eval(EvalError),
    Python(PythonRefusal),
    Gpu(GpuRefusal),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum StepRefusal {
    NoCaller,
    UnknownCaller,
    NoLines,
    UnknownWaveCaller,
    NoKernelLines,
    WaveCannotRunTo,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum LocationRefusal {
    FrameHasNoLine,
    NoCodeAtLine { path: String, line: u32 },
    NoFunctionInFile { path: String, name: String },
    UnknownSource(LocationSpec),
    UnknownPythonSource(LocationSpec),
    UnreadableSource { path: String },
    PastEndOfFile { path: String, lines: usize },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum PythonRefusal {
    /// The recorder's trace function is not in the rank.
    NotTraced,
    TooManyBreakpoints {
        limit: usize,
    },
    /// The command works only in frames of compiled code.
    NativeOnly,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum GpuRefusal {
    NoRuntime,
    Unreachable(Box<Reason>),
    WaveVariables,
    ConditionNeedsVariables,
    /// Scheduler locking can deadlock a GPU of this architecture.
    UnsafeLocking {
        architecture: String,
    },
    /// `message` is the regular expression library's.
    InvalidPattern {
        pattern: String,
        message: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Note {
    WaveListCut {
        limit: usize,
    },
    WavesUnreachable(Box<Reason>),
    /// While another debugger has the rank.
    WavesRunOn,
    /// As gdb names it.
    Architecture(String),
    /// With the ids that were asked for, as they were typed.
    NoneActive(Listing, Option<String>),
    /// Each with its id and its target id.
    QueuesFound(Vec<(String, String)>),
    NoQueueMatches {
        pattern: String,
    },
}

/// Why a rank is not under the debugger.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Loss {
    CannotAttach(Box<Reason>),
    NoProcess,
    NoAgent { host: String, reason: Box<Reason> },
    HostLost { host: String, reason: Box<Reason> },
}

macro_rules! refusal_from {
    ($($variant:ident($source:ty)),*) => {
        $(impl From<$source> for Refusal {
            fn from(refusal: $source) -> Self {
                Self::$variant(refusal)
            }
        })*
    };
}

refusal_from!(
    Step(StepRefusal),
    Location(LocationRefusal),
    Eval(EvalError),
    Python(PythonRefusal),
    Gpu(GpuRefusal)
);
