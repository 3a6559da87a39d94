//! Real MPI jobs for the tests and the benchmark, each with a deadline and a guard.
#![allow(
    dead_code,
    unused_imports,
    reason = "the tests and the benchmark each use a part"
)]

mod arm;
pub mod browser;
mod cluster;
pub mod cores;
pub mod editor;
pub mod emulated;
pub mod firefox;
pub mod gpu_amd;
pub mod gpu_nvidia;
mod job;
mod mpi;
pub mod prompt;
pub mod python;
mod report;
mod sandbox;
pub mod tab;
pub mod warps;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use arm::{ArmJob, ArmMachine};
pub use cluster::Cluster;
pub use job::{Job, Process};
pub use mpi::{Mpi, MpiStack, Transport};
pub use report::{CALIBRATING, Finding, Message, Outcome, Report, ranks};
pub use sandbox::Sandbox;

/// No single wait is expected to come near this.
pub const DEADLINE: Duration = Duration::from_secs(120);

pub fn repository(path: &str) -> PathBuf {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    root.join(path)
}

/// Where `scripts/setup` keeps what is slow to build.
pub fn cache(path: &str) -> PathBuf {
    let home = || Path::new(&std::env::var_os("HOME").unwrap()).join(".cache");
    let base = std::env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from);
    base.join("whyhang-tests").join(path)
}

/// The number of the one line of `source` that holds `mark`.
pub fn line_of(source: &str, mark: &str) -> u32 {
    let text = std::fs::read_to_string(repository(source)).unwrap();
    let marked = text
        .lines()
        .zip(1..)
        .filter(|(line, _)| line.contains(mark));
    match marked.collect::<Vec<_>>()[..] {
        [(_, number)] => number,
        ref found => panic!("{mark:?} should be once in {source}: {found:?}"),
    }
}

/// Polls until `check` gives a value. Its last error is the failure's message.
#[track_caller]
pub fn eventually<T>(check: impl FnMut() -> Result<T, String>) -> T {
    eventually_within(DEADLINE / 2, check)
}

#[track_caller]
fn eventually_within<T>(limit: Duration, mut check: impl FnMut() -> Result<T, String>) -> T {
    let deadline = Instant::now() + limit;
    loop {
        match check() {
            Ok(value) => return value,
            Err(why) if Instant::now() > deadline => panic!("still, at the deadline: {why}"),
            Err(_) => std::thread::sleep(Duration::from_millis(20)),
        }
    }
}

/// Repeats a short `whyhang run` whose job a busy machine has drawn out for so long that whyhang
/// rightly said that it has not come to `MPI_Init`.
#[track_caller]
pub fn undelayed(run: impl Fn() -> Outcome) -> Outcome {
    eventually(|| {
        let outcome = run();
        match outcome.stderr.contains("recorded so far") {
            true => Err(format!("{outcome:?}")),
            false => Ok(outcome),
        }
    })
}

/// The same numbers in every run, by xorshift.
pub fn seeded_random() -> impl FnMut() -> usize {
    let mut state = 0x2545_f491_4f6c_dd1d_usize;
    move || {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        state
    }
}

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

/// Whether a test that needs root can run. CI must not skip it.
pub fn can_use_root() -> bool {
    assert!(
        is_root() || std::env::var_os("CI").is_none(),
        "CI must run as root"
    );
    is_root()
}
