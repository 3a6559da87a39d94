//! Why waves could not be read, and what to do about it.

use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};
use whyhang_model::{Gap, GapKind};
use whyhang_protocol::child_link::ChildFailure;
use whyhang_target::process::refusal;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum AmdError {
    NoLibrary,
    /// The rank is another user's, so its own library must not be loaded.
    NoOwnLibrary,
    /// With the loader's complaint.
    Unloadable(String),
    /// The library's path and version.
    WrongVersion(String, String),
    /// With the error from opening `/dev/kfd`.
    NoDriver(String),
    NoAgents,
    /// With the device's name.
    UnsupportedAgent(String),
    Busy,
    /// The driver or the runtime does not suit the library, which says why.
    Restricted(String),
    /// The library gave up with these words.
    Failed(String),
    Untraceable,
    Exited,
    NotStarted(String),
    /// With the signal's name.
    Crashed(Option<String>),
    TimedOut,
    OutOfTimeToUnwind,
    CutOff,
    NoGpuState,
    NotInCore,
    UnknownCode,
    /// With the code object's file.
    UnreadableCode(String),
    ChangedCode(String),
    Explained(Gap),
}

impl From<ChildFailure> for AmdError {
    fn from(failure: ChildFailure) -> Self {
        match (failure.signal(), failure) {
            (_, ChildFailure::NotStarted(error)) => Self::NotStarted(error.to_string()),
            (_, ChildFailure::TimedOut) | (Some(Signal::SIGALRM), _) => Self::TimedOut,
            (signal, ChildFailure::Died(_)) => {
                Self::Crashed(signal.map(|signal| signal.to_string()))
            }
        }
    }
}

impl AmdError {
    pub fn gap(self) -> Gap {
        const INSTALL: &str =
            "Install rocm-dbgapi from ROCm 6.3 or later, or set ROCM_PATH to a ROCm that has it.";
        const MATCH: &str = "Check that it belongs to the job's ROCm, and try again.";
        let (why, remedy): (String, &str) = match self {
            Self::NoLibrary => (
                "AMD's debugger library, librocm-dbgapi.so.0, was not found".into(),
                INSTALL,
            ),
            Self::NoOwnLibrary => (
                "AMD's debugger library, librocm-dbgapi.so.0, was not found, and one that another user's rank names is not loaded".into(),
                "Run whyhang as the job's user, or set ROCM_PATH to a ROCm that you trust.",
            ),
            Self::Unloadable(error) => (
                format!("AMD's debugger library does not load: {error}"),
                INSTALL,
            ),
            Self::WrongVersion(path, version) => (
                format!("{path} is version {version}, and whyhang needs 0.77 or a later 0.x"),
                INSTALL,
            ),
            Self::NoDriver(error) => (
                format!("/dev/kfd, the GPU driver's device, cannot be opened: {error}"),
                "Run whyhang where the job's GPUs are open to it: in the job's allocation, in the render group, or in a container with --device /dev/kfd.",
            ),
            Self::NoAgents => (
                "AMD's debugger library sees no GPU".into(),
                "Run whyhang in the job's allocation, with the same GPUs as the rank.",
            ),
            Self::UnsupportedAgent(name) => (
                format!("AMD's debugger library cannot read the waves on {name}"),
                "Use a ROCm, driver and firmware that can debug this GPU.",
            ),
            Self::Busy => (
                "another debugger holds the rank's GPU".into(),
                "End that debugger's session, and try again.",
            ),
            Self::Restricted(words) => (
                format!("AMD's debugger library refuses this driver or runtime: {words}"),
                "Use the library of the job's own ROCm, and a driver that this ROCm supports.",
            ),
            Self::Failed(words) => (
                format!("AMD's debugger library could not read the GPU's saved state: {words}"),
                "If the state is corrupt, look for stray writes in the program; else check that the library belongs to the job's ROCm.",
            ),
            Self::Untraceable => (
                "ptrace was refused".into(),
                "Run whyhang as the job's user.",
            ),
            Self::Exited => return Self::Explained(refusal::exited()).gap(),
            Self::NotStarted(error) => (
                format!("the GPU tracer could not start as the rank's owner: {error}"),
                "Run whyhang as that user.",
            ),
            Self::Crashed(Some(signal)) => (
                format!("AMD's debugger library crashed with {signal}"),
                MATCH,
            ),
            Self::Crashed(None) => ("AMD's debugger library ended its process".into(), MATCH),
            Self::TimedOut => (
                "AMD's debugger library did not finish in time".into(),
                "Look for a hung GPU in `dmesg`, and try again.",
            ),
            Self::OutOfTimeToUnwind => (
                "the GPU was let go before the callers of all waves had been found".into(),
                "Check that the program's file system answers, and try again.",
            ),
            Self::CutOff => (
                "the core file is cut off".into(),
                "Check `ulimit -c` and the free space where it was written, and dump again.",
            ),
            Self::NoGpuState => (
                "the core file has no usable note of the GPU's state".into(),
                "Dump again with ROCgdb's `gcore`, or with the runtime of ROCm 6.3 or later.",
            ),
            Self::NotInCore => (
                "the core file lacks memory that describes the GPU's state".into(),
                "Join the runtime's gpucore file and the host's core with roccoremerge, and give the result.",
            ),
            Self::UnknownCode => (
                "some waves are outside all known code objects, so they have no names".into(),
                "If the program was loading code, try again; else suspect a bad function pointer.",
            ),
            Self::UnreadableCode(path) => (
                format!("the GPU code in {path} cannot be read, so its waves have no names"),
                "Put the file back, and check that this user can read it.",
            ),
            Self::ChangedCode(path) => (
                format!(
                    "{path} no longer holds the code that the GPU runs, so its waves have no names"
                ),
                "Put the old build back at that path.",
            ),
            Self::Explained(gap) => return Gap::worded(GapKind::Waves, gap.why(), gap.remedy()),
        };
        Gap::worded(GapKind::Waves, why, remedy)
    }
}
