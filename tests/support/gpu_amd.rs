//! Real MPI ranks on simulated AMD GPUs, under the real amd-dbgapi. `tests/gpu/amd/job.c` lists
//! the job's arguments.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use serde::Deserialize;

use super::{Job, Mpi, Outcome, Process, Report, Sandbox, cache, repository};

pub const KERNELS: &str = "tests/gpu/amd/halo.hip";
pub const JOB: &str = "tests/gpu/amd/job.c";
/// In the sandbox: the real library over the simulated driver.
pub const LIBRARY: &str = "rocm/lib/librocm-dbgapi.so.0";

/// What a rank's GPUs have been through.
#[derive(Debug, Default, PartialEq, Deserialize)]
pub struct Aftermath {
    pub sessions: u32,
    /// Of one queue, in the last session.
    pub suspensions: u32,
    pub halted: u32,
    pub faulted: u32,
    /// The driver's mask of the events that a debugger passed on.
    pub told_runtime: u64,
    /// Changed waves, a debugger that stayed, stopped host threads and refused calls.
    pub harm: u32,
}

/// A sandbox with `./app`, its code objects and `rocm/`. They are built once for all tests.
pub fn sandbox() -> Sandbox {
    furnish(Sandbox::new())
}

pub fn furnish(sandbox: Sandbox) -> Sandbox {
    static BUILT: OnceLock<PathBuf> = OnceLock::new();
    let built = BUILT.get_or_init(|| {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("amd");
        fs::create_dir_all(&folder).unwrap();
        let mut build = locked(&folder);
        build.arg(repository("tests/gpu/amd/build"));
        let output = build
            .arg(cache("amd"))
            .current_dir(&folder)
            .output()
            .unwrap();
        assert!(output.status.success(), "{:?}", Outcome::from(output));
        folder
    });
    let copy = locked(built)
        .args(["cp", "-rT"])
        .args([built, &sandbox.path("")])
        .status();
    assert!(copy.unwrap().success());
    sandbox
}

/// Another test program may be building there.
fn locked(folder: &Path) -> Command {
    let mut command = Command::new("flock");
    command.arg(folder);
    command
}

/// The command line of a job whose ranks name the simulated ROCm as theirs.
pub fn command(size: usize, arguments: &str) -> String {
    format!(
        "env ROCM_PATH=$PWD/rocm {}",
        Mpi::OpenMpi4.job(size, &format!("./app {arguments}"))
    )
}

pub fn launch(sandbox: &Sandbox, size: usize, arguments: &str) -> Job {
    let mut job = sandbox.start(&command(size, arguments));
    job.await_ranks(size);
    job
}

/// Waits, without touching the GPUs, until rank 1 waits for its GPU and the others for rank 1.
pub fn settle(sandbox: &Sandbox, job: &Job) -> Report {
    let call = |rank| {
        if rank == 1 || job.ranks.len() == 1 {
            "hipStreamSynchronize"
        } else {
            "MPI_Barrier"
        }
    };
    sandbox.attach_until(format!("{} --samples 1", job.process()), |report| {
        job.ranks.keys().all(|&rank| report.is_in(rank, call(rank)))
    })
}

/// Lets the kernels end. The job must then finish by itself.
pub fn release(sandbox: &Sandbox, job: &mut Job) -> Vec<Aftermath> {
    fs::write(sandbox.path("release"), "").unwrap();
    let outcome = job.finish();
    assert_eq!(outcome.status, Some(0), "{outcome:?}");
    let lines = outcome.stdout.lines();
    let by_pid: BTreeMap<_, _> = lines
        .filter_map(|line| line.strip_prefix("gpus ")?.split_once(' '))
        .collect();
    let of = |rank: &Process| serde_json::from_str(by_pid[&*rank.to_string()]).unwrap();
    job.ranks.values().map(of).collect()
}
