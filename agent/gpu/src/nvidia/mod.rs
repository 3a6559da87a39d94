//! NVIDIA's GPUs, read through CUDA core files.

mod code;
mod core_file;
mod cubin;
mod debugger;
mod exception;
mod on_demand;
mod overview;
mod reading;
mod scratch;
mod sections;
mod settings;
mod sys;
mod target;
mod template;
mod warps;

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

pub use on_demand::OLDEST_DRIVER;
pub use settings::variables;
use whyhang_debuginfo::elf::FileLocation;
use whyhang_model::{Gap, GapKind, Pid, Rank, Snapshot};
use whyhang_protocol::RankProcess;
use whyhang_target::files::open_regular;
use whyhang_target::timeout;
use whyhang_target::timeout::{READ_TIMEOUT, Unfinished};

use self::on_demand::Trigger;
use self::target::Target;

/// Each cuda-gdb takes hundreds of megabytes beside a job that may have left little.
const DEBUGGERS_AT_ONCE: usize = 4;
const CORE_LIMIT: Duration = Duration::from_secs(120);
const BLOCKED: &str = "Check that the host's file systems answer, and try again.";

pub fn capture(processes: &[RankProcess]) -> Snapshot {
    scratch::sweep_at_exit();
    let mut snapshot = Snapshot::default();
    let host_has_mps = timeout::run(READ_TIMEOUT, target::host_has_mps).unwrap_or(true);
    let inspected = timeout::try_map(processes.to_vec(), READ_TIMEOUT, move |process| {
        let target = Target::inspect(process, host_has_mps)?;
        Ok((Trigger::of(&target), target))
    });
    let (mut prepared, mut others) = (Vec::new(), Vec::new());
    for (process, result) in processes.iter().zip(inspected) {
        let late = || gap("the rank could not be read in time", BLOCKED);
        match result.unwrap_or_else(|why| Err(why.gap(GapKind::Waves, late))) {
            Ok((Ok(trigger), target)) => prepared.push((target, trigger)),
            Ok((Err(unprepared), target)) => others.push((target, unprepared)),
            Err(gap) => snapshot.add_gap(gap, &process.rank.into()),
        }
    }
    snapshot.merge(read_all(prepared, on_demand::LIMIT, on_demand::dump));
    for few in others.chunks(DEBUGGERS_AT_ONCE) {
        snapshot.merge(read_all(few.to_vec(), debugger::LIMIT, debugger::dump));
    }
    snapshot
}

fn read_all<T: Send + 'static>(
    targets: Vec<(Target, T)>,
    limit: Duration,
    dump: fn(&Target, T) -> Result<File, Gap>,
) -> Snapshot {
    let ranks = Vec::from_iter(targets.iter().map(|(target, _)| target.process.rank));
    let parts = timeout::try_map(targets, limit + CORE_LIMIT, move |(target, means)| {
        let (file, rank) = (dump(&target, means)?, target.process.rank);
        reading::read(&file, rank, &target.site(), target.owner.uid)
    });
    let mut snapshot = Snapshot::default();
    for (rank, part) in ranks.into_iter().zip(parts) {
        snapshot.merge(or_gap(part, rank));
    }
    snapshot
}

pub fn read_core(path: &Path, rank: Rank) -> Snapshot {
    let path = path.to_owned();
    let part = timeout::try_run(CORE_LIMIT, move || {
        let (file, metadata) = open_regular(&path).ok_or_else(|| {
            gap(
                "the GPU's core could not be opened",
                "Check that it is a file that you may read.",
            )
        })?;
        reading::read(&file, rank, &FileLocation::default(), metadata.uid())
    });
    or_gap(part, rank)
}

/// Some threads of the process whose core this is. None are known of any other file.
pub fn host_threads(path: &Path) -> Vec<Pid> {
    let path = path.to_owned();
    let owners = timeout::run(CORE_LIMIT, move || {
        let bytes = sys::map(&open_regular(&path)?.0).ok()?;
        let core = core_file::Core::parse(&bytes)?;
        Some(core.context_owners().map(|tid| Pid(tid as i32)).collect())
    });
    owners.flatten().unwrap_or_default()
}

fn or_gap(part: Result<Result<Snapshot, Gap>, Unfinished>, rank: Rank) -> Snapshot {
    let late = || gap("the GPU's core could not be read in time", BLOCKED);
    let part = part.unwrap_or_else(|why| Err(why.gap(GapKind::Waves, late)));
    part.unwrap_or_else(|gap| {
        let mut snapshot = Snapshot::default();
        snapshot.add_gap(gap, &rank.into());
        snapshot
    })
}

fn gap(why: impl Into<String>, remedy: impl Into<String>) -> Gap {
    Gap::worded(GapKind::Waves, why, remedy)
}
