//! Why message queues are unknown.

use whyhang_model::Queue;
use whyhang_model::gap::{CalibrationProblem, HeaderProblem, QueueLibraryProblem, QueueReason};

use super::Explanation;

const BROKEN_LIBRARY: &str =
    "Check that it belongs to the job's MPI; --queue-library names another.";
const INSTALL_LIBRARY: &str =
    "Give its path with --queue-library, or start the job under `whyhang run`.";
const RECORD: &str = "Start the job under `whyhang run`, which records its messages.";
pub const RECORDED: &str = "The findings do not need them, since the recorder has the messages.";
const OB1_PARTS_MISSING: &str = "unexpected messages, probes and collective traffic are missing";

/// Whether a user can do little about it but start the job under the recorder.
pub fn needs_recorder(reason: &QueueReason) -> bool {
    use QueueReason::*;
    matches!(
        reason,
        ProbeNotRecorded
            | BuiltWithoutLibrary
            | QueueNotReported(_)
            | MissingType { .. }
            | MissingField { .. }
            | MpichDeviceIsNotCh3
            | UnreadablePml { .. }
            | NoOpenMpiTypes(_)
            | WrongOpenMpiTypes { .. }
            | UnknownOb1Layout
            | Calibration { .. }
            | ClosedLibrary { .. }
            | UnreadableTransport { .. }
            | SeveralVcis
            | CountMismatch { .. }
            | UnknownCommunicator
            | UnlistedRequests
            | UnknownSends
            | UncountedSends
            | ArgumentsDisagree
    )
}

pub fn explain(reason: &QueueReason) -> Explanation {
    match reason {
        QueueReason::NoMpiLibrary => Explanation::new(
            "the process has no MPI library that names a queue library",
            "If it has one under another name, give it with --queue-library.",
        ),
        QueueReason::MpiNotInitialized => Explanation::new(
            "the rank has none: it is not past MPI_Init, is past MPI_Finalize, or has only sessions",
            "See its stack.",
        ),
        QueueReason::ProcessExited => Explanation::new(
            "the process exited before its queues were read",
            "Attach again.",
        ),
        QueueReason::Inconsistent { in_core } => inconsistent(*in_core),
        QueueReason::KeptChanging => Explanation::new(
            "the queues changed each time while they were read",
            "The rank is at work; attach again if it hangs.",
        ),
        QueueReason::TooManyEntries => Explanation::new(
            "a queue has more entries than the limit of 2,000,000 messages or 65,536 communicators, \
             or is cyclic",
            "Look for requests that are never completed, or for memory corruption.",
        ),
        QueueReason::ProbeNotRecorded => Explanation::new(
            "this MPI keeps no record of what a probe waits for, and not all of the call's \
             arguments could be read",
            "Read them at the call's line, or start the job under `whyhang run`.",
        ),
        QueueReason::MemoryNotInCore => Explanation::new(
            "the core lacks some of the memory in which MPI keeps them",
            "Dump whole cores. For shared memory, start the job with 0x3f in /proc/self/coredump_filter.",
        ),
        QueueReason::JobsMpiNotFound { mpi } => Explanation::new(
            format!("the job's build of {mpi} was not found"),
            "Read the cores where the job ran, or give a copy of its files with --sysroot.",
        ),
        QueueReason::JobsMpiNotInstalled { mpi } => Explanation::new(
            format!(
                "no MPI on your PATH or the loader's has the build-id of the job's {mpi}, \
                 and a library that only a core names is not loaded"
            ),
            "Put the job's MPI on your PATH, or give its library with --queue-library.",
        ),
        QueueReason::OtherProcessor { processor } => Explanation::new(
            format!(
                "the job ran on {processor}, and its MPI library cannot be loaded on another \
                 processor"
            ),
            format!("Run `whyhang report` on the cores on an {processor} machine with that MPI."),
        ),
        QueueReason::BuiltWithoutLibrary => Explanation::new(
            "this MPI was built without a queue library, and whyhang does not know its structures",
            RECORD,
        ),
        QueueReason::LibraryNotNamed => {
            Explanation::new("the MPI library names no queue library", INSTALL_LIBRARY)
        }
        QueueReason::LibraryNotFound { path } => Explanation::new(
            format!("the queue library {path} does not exist"),
            INSTALL_LIBRARY,
        ),
        QueueReason::LibraryUnusable { path, problem } => Explanation::new(
            format!("the queue library {path} {}", library_problem(problem)),
            "Give the one that belongs to the job's MPI with --queue-library.",
        ),
        QueueReason::HostNotStarted { error } => Explanation::new(
            format!("the queue library's process could not start as the rank's owner: {error}"),
            "Run whyhang as that user.",
        ),
        QueueReason::LibraryTimedOut { seconds } => Explanation::new(
            format!("the queue library did not finish within {seconds} s"),
            BROKEN_LIBRARY,
        ),
        QueueReason::LibraryDied { signal: None } => {
            Explanation::new("the queue library ended its process", BROKEN_LIBRARY)
        }
        QueueReason::LibraryDied {
            signal: Some(signal),
        } => Explanation::new(
            format!("the queue library crashed with {signal}"),
            BROKEN_LIBRARY,
        ),
        QueueReason::LibraryFailed { code, message } => {
            // Libraries leave a `%s` for the debugger to name the process.
            let message = message.replace("%s", "of the rank").replace('\n', " ");
            Explanation::new(
                format!(
                    "the queue library failed with code {code}: {}",
                    message.trim().trim_end_matches('.')
                ),
                "Check that it belongs to the job's MPI, and that MPI is initialised.",
            )
        }
        QueueReason::QueueNotReported(queue) => Explanation::new(
            format!("the queue library does not report {}", entries_of(*queue)),
            RECORD,
        ),
        QueueReason::MissingType { name } => Explanation::new(
            format!("the MPI library has no debug information for the type {name}"),
            "Start the job under `whyhang run`, or install the library's debug files.",
        ),
        QueueReason::MissingField { type_name, field } => Explanation::new(
            format!("the queue library does not fit its MPI: {type_name} has no field {field}"),
            "Give the right one with --queue-library, or start the job under `whyhang run`.",
        ),
        QueueReason::MpichDeviceIsNotCh3 => Explanation::new(
            "sizes, groups, blocking sends and collectives are missing: this MPICH's structures \
             are not those of the ch3 device",
            RECORD,
        ),
        QueueReason::NotOpenMpi => Explanation::new(
            "the queue library is Open MPI's, and the job's MPI is not",
            "Leave --queue-library out, or give the one of the job's MPI.",
        ),
        QueueReason::UnreadablePml { name } => Explanation::new(
            format!("Open MPI's pml {name} keeps its queues where whyhang cannot read them"),
            "Start the job under `whyhang run`, or with `--mca pml ob1`.",
        ),
        QueueReason::NoOpenMpiTypes(problem) => Explanation::new(
            format!(
                "this Open MPI has no debug information for its types, and {}",
                header_problem(problem)
            ),
            "Start the job under `whyhang run`, or install its debug files, or its headers \
             (libopenmpi-dev) and a C compiler.",
        ),
        QueueReason::WrongOpenMpiTypes { type_name } => Explanation::new(
            format!(
                "the types that were found are not those of the running Open MPI \
                 ({type_name} differs)"
            ),
            "Start the job under `whyhang run`, or install the headers or debug files of the very \
             build that it uses.",
        ),
        QueueReason::UnknownOb1Layout => Explanation::new(
            format!(
                "{OB1_PARTS_MISSING}: the layout of this Open MPI's ob1 is not one that whyhang knows"
            ),
            RECORD,
        ),
        QueueReason::Ob1Inconsistent { in_core } => {
            let Explanation { why, remedy } = inconsistent(*in_core);
            Explanation::new(format!("{OB1_PARTS_MISSING}: {why}"), remedy)
        }
        QueueReason::Calibration { library, problem } => calibration(library, problem),
        QueueReason::NotCalibrated { library } => Explanation::new(
            format!(
                "the layout of {library} has not been learned on this machine, and a library that \
                 only a core names is not loaded"
            ),
            "Run `whyhang doctor` here with that MPI loaded, or attach once to a live job of it, \
             and read the cores again.",
        ),
        QueueReason::ClosedLibrary { library } => Explanation::new(
            format!("{library} is a closed library, so whyhang reads only the arguments of calls"),
            RECORD,
        ),
        QueueReason::UnreadableTransport { name } => Explanation::new(
            format!("they are kept inside {name}, which whyhang does not read"),
            RECORD,
        ),
        QueueReason::SeveralVcis => Explanation::new(
            "this MPICH spreads them over several virtual communication interfaces",
            "Start the job under `whyhang run`, or with MPIR_CVAR_CH4_NUM_VCIS=1.",
        ),
        QueueReason::CountMismatch { counted, found } => Explanation::new(
            format!("the MPI library counts {counted} pending receives, and whyhang found {found}"),
            "Attach again. If it stays so, start the job under `whyhang run`.",
        ),
        QueueReason::UnknownCommunicator => Explanation::new(
            "a pending message is on a communicator that was not found, as after MPI_Comm_free",
            RECORD,
        ),
        QueueReason::UnexpectedLimit => Explanation::new(
            "later unexpected messages are missing: libfabric's tcp provider holds its limit of \
             them from a peer, and reads no more from it, which can itself be the hang",
            "Start the job with a higher FI_TCP_MAX_SAVED, which is 64 by default.",
        ),
        QueueReason::UnlistedRequests => Explanation::new(
            "partitioned, one-sided or generalized requests are pending, and are not listed",
            RECORD,
        ),
        QueueReason::UnknownSends => Explanation::new(
            "some pending sends are missing: this MPI keeps no destination for them, and they were \
             not found at a receiver",
            RECORD,
        ),
        QueueReason::UncountedSends => Explanation::new(
            "pending sends may be missing: this MPI keeps no list of them, so only those that were \
             found at a receiver are known",
            RECORD,
        ),
        QueueReason::ArgumentsDisagree => Explanation::new(
            "they contradict the arguments of the rank's call, so neither is used",
            "Attach again. If it stays so, start the job under `whyhang run`.",
        ),
    }
}

fn calibration(library: &str, problem: &CalibrationProblem) -> Explanation {
    let what = match problem {
        CalibrationProblem::NotStarted(error) => format!("did not start: {error}"),
        CalibrationProblem::TimedOut { seconds } => format!("did not finish within {seconds} s"),
        CalibrationProblem::Died { signal: None } => "ended early".into(),
        CalibrationProblem::Died {
            signal: Some(signal),
        } => format!("crashed with {signal}"),
        CalibrationProblem::CallFailed { call, code } => format!("got error {code} from {call}"),
        CalibrationProblem::OtherLibrary { name } => {
            format!("loaded another {name} than the rank")
        }
        CalibrationProblem::NotFound { part } => format!("did not show {part}"),
        CalibrationProblem::FailedTrial => "gave offsets that misread a second job".into(),
        CalibrationProblem::OtherTransport => "chose another transport than the rank".into(),
    };
    let remedy = match problem {
        CalibrationProblem::TimedOut { .. } => {
            "Run `whyhang doctor` with that MPI loaded while the host is idle, or start the job \
             under `whyhang run`."
        }
        _ => RECORD,
    };
    let why = format!("the calibration job that learns the layout of {library} {what}");
    Explanation::new(why, remedy)
}

fn inconsistent(in_core: bool) -> Explanation {
    let remedy = match in_core {
        // Nobody can attach to a core again.
        true => "MPI may have been changing them just then. Else look for memory corruption.",
        false => "Attach again. If it stays so, look for memory corruption.",
    };
    Explanation::new("MPI's own structures do not make sense", remedy)
}

fn entries_of(queue: Queue) -> &'static str {
    match queue {
        Queue::Send => "pending sends",
        Queue::Receive => "pending receives",
        Queue::Unexpected => "unexpected messages",
    }
}

fn library_problem(problem: &QueueLibraryProblem) -> String {
    match problem {
        QueueLibraryProblem::DoesNotLoad(error) => format!("does not load: {error}"),
        QueueLibraryProblem::MissingFunction(name) => format!("lacks {name}"),
        QueueLibraryProblem::AddressWidth { bytes } => {
            format!("is for addresses of {bytes} bytes, not 8")
        }
        QueueLibraryProblem::InterfaceVersion { found, expected } => {
            format!("has interface version {found}, not {expected}")
        }
    }
}

fn header_problem(problem: &HeaderProblem) -> String {
    match problem {
        HeaderProblem::NotInstalled => "its headers are not installed".into(),
        HeaderProblem::NoTemporaryFolder(error) => format!("there is no temporary folder: {error}"),
        HeaderProblem::CompilerDoesNotRun(error) => {
            format!("the C compiler cc does not run: {error}")
        }
        HeaderProblem::CompileError(error) => format!(
            "its headers do not compile: {}",
            error.as_deref().unwrap_or("cc failed")
        ),
        HeaderProblem::NoTypesInOutput => "the compiler wrote no types".into(),
    }
}
