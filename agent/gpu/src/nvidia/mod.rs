//! NVIDIA's GPUs, read through CUDA core files.

mod code;
mod core_file;
mod cubin;
mod cuda_gdb;
pub mod driver;
mod exception;
mod live_rank;
mod on_demand;
mod overview;
mod reading;
mod scratch;
mod sections;
mod settings;
mod sys;
mod template;
mod warps;

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

pub use on_demand::OLDEST_DRIVER;
pub use settings::variables;
use whyhang_debuginfo::elf::FileLocation;
use whyhang_model::gap::NvidiaError;
use whyhang_model::{Gap, GapKind, Pid, Rank, Snapshot};
use whyhang_protocol::RankProcess;
use whyhang_target::files::open_regular;
use whyhang_target::timeout;
use whyhang_target::timeout::{READ_TIMEOUT, Unfinished};

use self::live_rank::LiveRank;
use self::on_demand::DumpTrigger;

/// Each cuda-gdb takes hundreds of megabytes beside a job that may have left little.
const DEBUGGERS_AT_ONCE: usize = 4;
const CORE_TIMEOUT: Duration = Duration::from_secs(120);

pub fn capture(processes: &[RankProcess]) -> Snapshot {
    scratch::sweep_at_exit();
    let mut snapshot = Snapshot::default();
    let host_has_mps = timeout::run(READ_TIMEOUT, live_rank::host_has_mps).unwrap_or(true);
    let inspected = timeout::try_map(processes.to_vec(), READ_TIMEOUT, move |process| {
        let live = LiveRank::inspect(process, host_has_mps)?;
        Ok((DumpTrigger::of(&live), live))
    });
    let (mut prepared, mut others) = (Vec::new(), Vec::new());
    for (process, result) in processes.iter().zip(inspected) {
        match flatten(result, NvidiaError::RankTimedOut) {
            Ok((Ok(trigger), live)) => prepared.push((live, trigger)),
            Ok((Err(cause), live)) => others.push((live, cause)),
            Err(gap) => snapshot.add_gap(gap, &process.rank.into()),
        }
    }
    snapshot.merge(read_all(prepared, on_demand::TIMEOUT, on_demand::dump));
    for few in others.chunks(DEBUGGERS_AT_ONCE) {
        snapshot.merge(read_all(few.to_vec(), cuda_gdb::TIMEOUT, cuda_gdb::dump));
    }
    snapshot
}

fn read_all<T: Send + 'static>(
    live_ranks: Vec<(LiveRank, T)>,
    timeout: Duration,
    dump: fn(&LiveRank, T) -> Result<File, NvidiaError>,
) -> Snapshot {
    let ranks = Vec::from_iter(live_ranks.iter().map(|(live, _)| live.process.rank));
    let parts = timeout::try_map(live_ranks, timeout + CORE_TIMEOUT, move |(live, means)| {
        let (file, rank) = (dump(&live, means)?, live.process.rank);
        reading::read(&file, rank, &live.site(), live.owner.uid)
    });
    let mut snapshot = Snapshot::default();
    for (rank, part) in ranks.into_iter().zip(parts) {
        snapshot.merge(or_gap(part, rank));
    }
    snapshot
}

pub fn read_core(path: &Path, rank: Rank) -> Snapshot {
    let path = path.to_owned();
    let part = timeout::try_run(CORE_TIMEOUT, move || {
        let (file, metadata) = open_regular(&path).ok_or(NvidiaError::CoreNotOpened)?;
        reading::read(&file, rank, &FileLocation::default(), metadata.uid())
    });
    or_gap(part, rank)
}

/// Reads a whole core that is in memory, as rank 0's, on this thread and with no timeout.
pub fn read_core_bytes(bytes: &[u8]) -> Result<Snapshot, NvidiaError> {
    let reader = nix::unistd::geteuid().as_raw();
    reading::read_bytes(bytes, Rank(0), &FileLocation::default(), reader)
}

/// Some threads of the process whose core this is. None are known of any other file.
pub fn host_threads(path: &Path) -> Vec<Pid> {
    let path = path.to_owned();
    let owners = timeout::run(CORE_TIMEOUT, move || {
        let bytes = sys::map(&open_regular(&path)?.0).ok()?;
        let core = core_file::CudaCore::parse(&bytes)?;
        Some(core.context_owners().map(|tid| Pid(tid as i32)).collect())
    });
    owners.flatten().unwrap_or_default()
}

fn or_gap(part: Result<Result<Snapshot, NvidiaError>, Unfinished>, rank: Rank) -> Snapshot {
    flatten(part, NvidiaError::CoreTimedOut).unwrap_or_else(|gap| {
        let mut snapshot = Snapshot::default();
        snapshot.add_gap(gap, &rank.into());
        snapshot
    })
}

fn flatten<T>(
    result: Result<Result<T, NvidiaError>, Unfinished>,
    timed_out: NvidiaError,
) -> Result<T, Gap> {
    let finished = result.map_err(|why| why.gap(GapKind::Waves, || timed_out.gap()))?;
    finished.map_err(NvidiaError::gap)
}
