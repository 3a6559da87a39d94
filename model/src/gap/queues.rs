//! Why message queues are unknown.

use serde::{Deserialize, Serialize};

use crate::Queue;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum QueueReason {
    NoMpiLibrary,
    MpiNotInitialized,
    ProcessExited,
    /// MPI's structures contradict themselves.
    Inconsistent {
        in_core: bool,
    },
    /// They changed during every attempt to read them.
    KeptChanging,
    TooManyEntries,
    ProbeNotRecorded,
    MemoryNotInCore,
    /// The MPI library that a core names is missing, or is another build.
    JobsMpiNotFound {
        mpi: String,
    },
    /// The MPI library that a core names is not among those that the reader's environment has.
    JobsMpiNotInstalled {
        mpi: String,
    },
    BuiltWithoutLibrary,
    LibraryNotNamed,
    LibraryNotFound {
        path: String,
    },
    LibraryUnusable {
        path: String,
        problem: QueueLibraryProblem,
    },
    /// With the operating system's message.
    HostNotStarted {
        error: String,
    },
    LibraryTimedOut {
        seconds: u64,
    },
    /// With the signal's name.
    LibraryDied {
        signal: Option<String>,
    },
    /// With the library's own message.
    LibraryFailed {
        code: i32,
        message: String,
    },
    QueueNotReported(Queue),
    MissingType {
        name: String,
    },
    MissingField {
        type_name: String,
        field: String,
    },
    /// Only what MPICH's queue library reports is known.
    MpichDeviceIsNotCh3,
    /// The queue library is Open MPI's, and the job's MPI is not.
    NotOpenMpi,
    UnreadablePml {
        name: String,
    },
    NoOpenMpiTypes(HeaderProblem),
    WrongOpenMpiTypes {
        type_name: String,
    },
    /// Only what Open MPI's queue library reports is known.
    UnknownOb1Layout,
    /// Only what Open MPI's queue library reports is known.
    Ob1Inconsistent {
        in_core: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum QueueLibraryProblem {
    /// With the loader's message.
    DoesNotLoad(String),
    MissingFunction(String),
    AddressWidth {
        bytes: i32,
    },
    InterfaceVersion {
        found: i32,
        expected: i32,
    },
}

/// Why the types of a stripped Open MPI could not be compiled from its headers.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum HeaderProblem {
    NotInstalled,
    /// With the operating system's message.
    NoTemporaryFolder(String),
    /// With the operating system's message.
    CompilerDoesNotRun(String),
    /// With the compiler's first error.
    CompileError(Option<String>),
    NoTypesInOutput,
}
