//! What was seen of a thread.

use serde::{Deserialize, Serialize};

use crate::{CodeAddress, SourceLine};

/// The deepest stack that is followed. Past it, the innermost frames are kept.
pub const MAX_FRAMES: usize = 4096;

/// Equal threads of different ranks compare equal, so a snapshot holds each behaviour once.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Thread {
    pub is_main: bool,
    /// Outermost first.
    pub frames: Vec<Frame>,
    pub state: ThreadState,
    pub motion: Motion,
    /// Set for a thread that runs Python, or has run it to its end.
    pub python: Option<Python>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Frame {
    /// Inside the instruction that runs or calls; never a return address.
    pub address: CodeAddress,
    pub trust: Trust,
}

/// How a frame was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Trust {
    /// From the thread's registers.
    Registers,
    /// From the compiler's call frame information.
    Cfi,
    /// The function left the stack by a tail call; its caller's code names it, and just one of
    /// its jumps leads on to the next frame.
    TailCall,
    /// As `TailCall`, but the jump is not known, so the frame has no line.
    Callee,
    /// From the frame pointer, in code without call frame information.
    FramePointer,
    /// From a search of the stack for a return address. It may be wrong.
    Scan,
    /// From the Python interpreter's own list of frames, or from a traceback.
    Python,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Python {
    /// None if the interpreter has no GIL, or is gone.
    pub gil: Option<Gil>,
    /// Only a main thread has one. Its frames then hold the traceback, and a frame that names it.
    pub ending: Option<Box<PythonEnding>>,
    pub handled: Option<Box<HandledException>>,
}

/// The exception for which a thread runs an `except` or `finally` block, `__exit__` or a hook.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HandledException {
    pub class: String,
    pub message: String,
    /// The user's last line in its traceback, or else the last of all.
    pub raised_at: Option<SourceLine>,
}

/// What a thread has to do with the global interpreter lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Gil {
    Released,
    Awaited,
    Held,
}

/// How a Python program has failed, while its process is yet to exit.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum PythonEnding {
    Exception {
        class: String,
        message: String,
    },
    /// With status 1, by an exception that is freed or by `sys.exit`.
    Failure,
    /// By `sys.exit` with this status.
    Exit(i32),
}

impl Thread {
    pub fn gil(&self) -> Option<Gil> {
        self.python.as_ref()?.gil
    }

    pub fn handled(&self) -> Option<&HandledException> {
        self.python.as_ref()?.handled.as_deref()
    }

    pub fn ending(&self) -> Option<&PythonEnding> {
        self.python.as_ref()?.ending.as_deref()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ThreadState {
    Running,
    Sleeping,
    /// Stopped by a signal such as SIGSTOP.
    Stopped,
    /// In the kernel, where no signal reaches it (state D).
    Uninterruptible {
        kernel_function: Option<String>,
    },
}

/// What a thread did between the first sample and the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Motion {
    /// There were no two samples to compare.
    Unknown,
    /// Outside MPI, and nothing in the program's frames changed.
    Still,
    /// Outside MPI, and its frames or variables changed.
    Busy,
    /// Seen in calls such as `MPI_Test` or napping between them, and in no call that waits.
    Polling,
    /// In one and the same MPI call, from the first or second sample on.
    Waiting,
    /// Entered or left an MPI call that waits, or sent messages.
    Progressing,
}
