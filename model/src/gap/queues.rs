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
    /// The offsets of a stripped library's structures could not be learned.
    Calibration {
        library: String,
        problem: CalibrationProblem,
    },
    /// A core names a library for which no recipe is cached. A core never starts a calibration.
    NotCalibrated {
        library: String,
    },
    /// Its licence forbids studying it, so only the arguments of calls are read.
    ClosedLibrary {
        library: String,
    },
    /// Such as a libfabric provider other than tcp.
    UnreadableTransport {
        name: String,
    },
    SeveralVcis,
    /// The library's own count of pending receives differs from what was found.
    CountMismatch {
        counted: u64,
        found: u64,
    },
    /// A pending message is on none of the communicators that were found.
    UnknownCommunicator,
    /// libfabric's tcp provider has stopped reading from a peer, so later messages are missing.
    UnexpectedLimit,
    /// Partitioned, one-sided or generalized requests are pending, and missing.
    UnlistedRequests,
    /// The rank has pending sends that neither a receiver nor its call's arguments show.
    UnknownSends,
    /// The library neither lists nor counts the rank's sends, and its call may wait for some.
    UncountedSends,
    /// The rank's queues contradict the arguments of its call, so neither is used.
    ArgumentsDisagree,
    /// A core is of this processor, whose libraries the reader's cannot load.
    OtherProcessor {
        processor: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum CalibrationProblem {
    /// With the operating system's or the loader's message.
    NotStarted(String),
    TimedOut {
        seconds: u64,
    },
    /// With the signal's name.
    Died {
        signal: Option<String>,
    },
    CallFailed {
        call: String,
        code: i32,
    },
    /// The calibration job has loaded another file than the rank.
    OtherLibrary {
        name: String,
    },
    /// A structure, by its name in the library's source.
    NotFound {
        part: String,
    },
    /// The recipe has misread a second job.
    FailedTrial,
    /// The calibration job has chosen another transport than the rank.
    OtherTransport,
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
