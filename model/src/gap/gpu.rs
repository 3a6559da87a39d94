//! Why the waves of a GPU are unknown.

use serde::{Deserialize, Serialize};

use super::{Gap, GapKind};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum GpuReason {
    /// The rank has loaded no GPU runtime.
    NoRuntime,
    Amd(AmdError),
    Nvidia(NvidiaError),
}

/// "The library" is AMD's debugger library, amd-dbgapi.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum AmdError {
    NoLibrary,
    /// The rank is another user's, so its own library must not be loaded.
    NoOwnLibrary,
    /// With the loader's message.
    Unloadable(String),
    WrongVersion {
        path: String,
        version: String,
    },
    /// With the error from opening `/dev/kfd`.
    NoDriver(String),
    NoAgents,
    /// With the device's name.
    UnsupportedAgent(String),
    /// Another debugger has the GPU.
    Busy,
    /// The driver or the runtime does not suit the library, which says why.
    Restricted(String),
    /// The library gave up with this message.
    Failed(String),
    /// It gave up with this status, and no message.
    FailedWithStatus(i32),
    Untraceable,
    Exited,
    /// With the error from starting the library's process.
    NotStarted(String),
    /// With the signal's name.
    Crashed(Option<String>),
    TimedOut,
    OutOfTimeToUnwind,
    /// The core file is.
    CutOff,
    NoGpuState,
    /// The library asked for memory that the core lacks.
    NotInCore,
    UnknownCode,
    /// With the code object's file; none for one in the program's memory.
    UnreadableCode(Option<String>),
    ChangedCode(Option<String>),
    OwnFault(super::OwnFault),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum NvidiaError {
    RankTimedOut,
    RankUnreadable,
    Exited,
    /// A dump would fault the GPU's other clients.
    SharedThroughMps,
    AlreadyTraced,
    Stopped,
    NoCudaGdb(NoDumpOnDemand),
    CudaGdbFailed(NoDumpOnDemand, CudaGdbError),
    /// With the error from making it.
    NoCoreFolder(String),
    /// With the error from writing to the driver's pipe.
    DriverNotListening(String),
    NoCoreWritten {
        seconds: u64,
    },
    CoreTimedOut,
    CoreNotOpened,
    /// With the error from mapping it.
    CoreUnreadable(String),
    NotACore,
    NoWarps(CudaCoreDefect),
    MissingWarps(CudaCoreDefect),
    UnknownCode,
    NoLineInfo,
}

/// Why a rank's driver cannot be asked for a core, so that cuda-gdb is needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum NoDumpOnDemand {
    NotEnabled,
    NoSkipAbort,
    DriverOlderThan(u32),
    /// The names of the pipe and the core are not the process's own.
    SharedFileNames,
    NoPipe,
    UnknownDriver,
}

/// The messages are cuda-gdb's or the system's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum CudaGdbError {
    Failed(String),
    WroteNothing,
    TriedToKillRank {
        message: Option<String>,
    },
    Ended {
        status: String,
        message: Option<String>,
    },
    TimedOut {
        seconds: u64,
    },
    /// Its `gcore` cannot write a small core of the GPU alone, so it has not attached.
    LacksOptions,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum CudaCoreDefect {
    CutOff,
    Damaged,
}

impl AmdError {
    pub fn gap(self) -> Gap {
        Gap::new(GapKind::Waves, GpuReason::Amd(self))
    }
}

impl NvidiaError {
    pub fn gap(self) -> Gap {
        let kind = match self {
            Self::NoLineInfo => GapKind::Symbols,
            _ => GapKind::Waves,
        };
        Gap::new(kind, GpuReason::Nvidia(self))
    }
}

impl From<std::io::Error> for CudaGdbError {
    fn from(error: std::io::Error) -> Self {
        Self::Failed(error.to_string())
    }
}
