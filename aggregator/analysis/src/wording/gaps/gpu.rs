//! Why the waves of a GPU are unknown.

use whyhang_model::gap::{
    AmdError, CudaCoreDefect, CudaGdbError, GpuReason, NoDumpOnDemand, NvidiaError, ProcessReason,
};

use super::Explanation;

pub fn explain(reason: &GpuReason) -> Explanation {
    match reason {
        GpuReason::NoRuntime => Explanation::new(
            "the rank has loaded neither AMD's nor NVIDIA's GPU runtime",
            "If it should have by now, see where its stack stands.",
        ),
        GpuReason::Amd(error) => explain_amd(error),
        GpuReason::Nvidia(error) => explain_nvidia(error),
    }
}

fn explain_amd(error: &AmdError) -> Explanation {
    const INSTALL: &str =
        "Install rocm-dbgapi from ROCm 6.3 or later, or set ROCM_PATH to a ROCm that has it.";
    const MATCH: &str = "Check that it belongs to the job's ROCm, and try again.";
    let (why, remedy): (String, &str) = match error {
AmdError::OwnFault(fault) => return super::explain_own_fault(fault),
        AmdError::NoLibrary => (
            "AMD's debugger library, librocm-dbgapi.so.0, was not found".into(),
            INSTALL,
        ),
        AmdError::NoOwnLibrary => (
            "AMD's debugger library, librocm-dbgapi.so.0, was not found, and one that another user's rank names is not loaded".into(),
            "Run whyhang as the job's user, or set ROCM_PATH to a ROCm that you trust.",
        ),
        AmdError::Unloadable(error) => (
            format!("AMD's debugger library does not load: {error}"),
            INSTALL,
        ),
        AmdError::WrongVersion { path, version } => (
            format!("{path} is version {version}, and whyhang needs 0.77 or a later 0.x"),
            INSTALL,
        ),
        AmdError::NoDriver(error) => (
            format!("/dev/kfd, the GPU driver's device, cannot be opened: {error}"),
            "Run whyhang where the job's GPUs are open to it: in the job's allocation, in the render group, or in a container with --device /dev/kfd.",
        ),
        AmdError::NoAgents => (
            "AMD's debugger library sees no GPU".into(),
            "Run whyhang in the job's allocation, with the same GPUs as the rank.",
        ),
        AmdError::UnsupportedAgent(name) => (
            format!("AMD's debugger library cannot read the waves on {name}"),
            "Use a ROCm, driver and firmware that can debug this GPU.",
        ),
        AmdError::Busy => (
            "another debugger holds the rank's GPU".into(),
            "End that debugger's session, and try again.",
        ),
        AmdError::Restricted(words) => (
            format!("AMD's debugger library refuses this driver or runtime: {words}"),
            "Use the library of the job's own ROCm, and a driver that this ROCm supports.",
        ),
        AmdError::Failed(words) => (
            format!("AMD's debugger library could not read the GPU's saved state: {words}"),
            "If the state is corrupt, look for stray writes in the program; else check that the library belongs to the job's ROCm.",
        ),
        AmdError::FailedWithStatus(status) => {
 return explain_amd(&AmdError::Failed(format!("status {status}")));
}
        AmdError::Untraceable => (
            "ptrace was refused".into(),
            "Run whyhang as the job's user.",
        ),
        AmdError::Exited => return super::process::explain(&ProcessReason::Exited),
        AmdError::NotStarted(error) => (
            format!("the GPU tracer could not start as the rank's owner: {error}"),
            "Run whyhang as that user.",
        ),
        AmdError::Crashed(Some(signal)) => (
            format!("AMD's debugger library crashed with {signal}"),
            MATCH,
        ),
        AmdError::Crashed(None) => ("AMD's debugger library ended its process".into(), MATCH),
        AmdError::TimedOut => (
            "AMD's debugger library did not finish in time".into(),
            "Look for a hung GPU in `dmesg`, and try again.",
        ),
        AmdError::OutOfTimeToUnwind => (
            "the GPU was let go before the callers of all waves had been found".into(),
            "Check that the program's file system answers, and try again.",
        ),
        AmdError::CutOff => (
            "the core file is cut off".into(),
            "Check `ulimit -c` and the free space where it was written, and dump again.",
        ),
        AmdError::NoGpuState => (
            "the core file has no usable note of the GPU's state".into(),
            "Dump again with ROCgdb's `gcore`, or with the runtime of ROCm 6.3 or later.",
        ),
        AmdError::NotInCore => (
            "the core file lacks memory that describes the GPU's state".into(),
            "Join the runtime's gpucore file and the host's core with roccoremerge, and give the result.",
        ),
        AmdError::UnknownCode => (
            "some waves are outside all known code objects, so they have no names".into(),
            "If the program was loading code, try again; else suspect a bad function pointer.",
        ),
        AmdError::UnreadableCode(path) => (
            format!("the GPU code in {} cannot be read, so its waves have no names", code_object(path)),
            "Put the file back, and check that this user can read it.",
        ),
        AmdError::ChangedCode(path) => (
            format!(
                "{} no longer holds the code that the GPU runs, so its waves have no names", code_object(path)
            ),
            "Put the old build back at that path.",
        ),
    };
    Explanation::new(why, remedy)
}

fn code_object(path: &Option<String>) -> &str {
    path.as_deref().unwrap_or("[the program's memory]")
}

fn explain_nvidia(error: &NvidiaError) -> Explanation {
    const BLOCKED: &str = "Check that the host's file systems answer, and try again.";
    const PREPARE: &str = "Start the job with `whyhang run --gpu`, which needs no cuda-gdb";
    const DUMP_AGAIN: &str = "Dump it again, to a file system with room, and let the dump finish.";
    match error {
        NvidiaError::RankTimedOut => {
            Explanation::new("the rank could not be read in time", BLOCKED)
        }
        NvidiaError::RankUnreadable => Explanation::new(
            "the rank has exited, or its environment is closed to whyhang",
            "Run whyhang as the job's user.",
        ),
        NvidiaError::Exited => Explanation::new(
            "the rank exited before its GPU's core was whole",
            "See the job's output for the reason.",
        ),
        NvidiaError::SharedThroughMps => Explanation::new(
            "the GPU may be shared through MPS, where a dump faults the other clients",
            "Run the job without MPS to see its warps.",
        ),
        NvidiaError::AlreadyTraced => Explanation::new(
            "another debugger holds the rank and its GPU",
            "Detach that debugger, or look at the warps there.",
        ),
        NvidiaError::Stopped => Explanation::new(
            "the rank is stopped, and its driver writes a core only while it runs",
            "Let the job go on, and try again.",
        ),
        NvidiaError::NoCudaGdb(cause) => Explanation::new(
            format!("{}, and cuda-gdb was not found", no_dump_on_demand(*cause)),
            format!("{PREPARE}, or put cuda-gdb on the PATH of this host."),
        ),
        NvidiaError::CudaGdbFailed(cause, error) => Explanation::new(
            format!(
                "{}, and cuda-gdb got no core: {}",
                no_dump_on_demand(*cause),
                cuda_gdb_error(error)
            ),
            format!("{PREPARE}, or check that cuda-gdb suits the driver and can attach."),
        ),
        NvidiaError::NoCoreFolder(error) => Explanation::new(
            format!("the folder for the GPU's core could not be made: {error}"),
            "Check that the job's user can write to /tmp on that host.",
        ),
        NvidiaError::DriverNotListening(error) => Explanation::new(
            format!("the driver does not listen for requests to dump: {error}"),
            "Try again; if the driver is stuck, nvidia-smi and dmesg will show it.",
        ),
        NvidiaError::NoCoreWritten { seconds } => Explanation::new(
            format!("the driver wrote no core within {seconds} s"),
            "See the job's output for the driver's message, and check that /tmp has room.",
        ),
        NvidiaError::CoreTimedOut => {
            Explanation::new("the GPU's core could not be read in time", BLOCKED)
        }
        NvidiaError::CoreNotOpened => Explanation::new(
            "the GPU's core could not be opened",
            "Check that it is a file that you may read.",
        ),
        NvidiaError::CoreUnreadable(error) => {
            Explanation::new(format!("the GPU's core is unreadable: {error}"), DUMP_AGAIN)
        }
        NvidiaError::NotACore => Explanation::new("the file is no CUDA core", DUMP_AGAIN),
        NvidiaError::NoWarps(defect) => Explanation::new(
            format!("{}, so no warp could be read", core_defect(*defect)),
            DUMP_AGAIN,
        ),
        NvidiaError::MissingWarps(defect) => Explanation::new(
            format!("{}, so some warps may be missing", core_defect(*defect)),
            DUMP_AGAIN,
        ),
        NvidiaError::UnknownCode => Explanation::new(
            "some warps are in code of which the GPU's core has no image",
            "It may be the driver's own; their other frames show what called it.",
        ),
        NvidiaError::NoLineInfo => Explanation::new(
            "some of the GPU's code has no line information",
            "If it is yours, build it with nvcc -lineinfo, which does not slow it.",
        ),
    }
}

fn no_dump_on_demand(cause: NoDumpOnDemand) -> String {
    match cause {
        NoDumpOnDemand::NotEnabled => "the rank was not started for dumps on demand".into(),
        NoDumpOnDemand::NoSkipAbort => {
            "a dump on demand would abort the rank, whose flags lack skip_abort".into()
        }
        NoDumpOnDemand::DriverOlderThan(version) => {
            format!("a dump on demand might abort the rank, whose driver is older than {version}")
        }
        NoDumpOnDemand::UnknownDriver => {
            "a dump on demand might abort the rank, whose driver's version is not known".into()
        }
        NoDumpOnDemand::SharedFileNames => {
            "the rank's CUDA_COREDUMP_PIPE or _FILE names no file of its own with %p".into()
        }
        NoDumpOnDemand::NoPipe => "the rank's driver has made no pipe for dumps".into(),
    }
}

fn cuda_gdb_error(error: &CudaGdbError) -> String {
    let with = |how: &str, message: &Option<String>| match message {
        Some(message) => format!("{how} ({message})"),
        None => how.to_owned(),
    };
    match error {
        CudaGdbError::Failed(message) => message.clone(),
        CudaGdbError::LacksOptions => {
            "its gcore lacks options that release 12.9 has, so it has not attached".into()
        }
        CudaGdbError::WroteNothing => "it wrote nothing".into(),
        CudaGdbError::TriedToKillRank { message } => {
            with("it tried to kill the rank, and was ended instead", message)
        }
        CudaGdbError::Ended { status, message } => {
            with(&format!("it ended with {status}"), message)
        }
        CudaGdbError::TimedOut { seconds } => format!("it took more than {seconds} s"),
    }
}

fn core_defect(defect: CudaCoreDefect) -> &'static str {
    match defect {
        CudaCoreDefect::CutOff => "the GPU's core is cut off",
        CudaCoreDefect::Damaged => "the GPU's core is damaged",
    }
}
