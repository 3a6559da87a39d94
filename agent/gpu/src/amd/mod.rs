//! AMD's GPUs, read through amd-dbgapi. For a report, the library runs in a tracer process, one for
//! each rank; the agent finds the code at the addresses that the tracer meets. For `debug`, it runs in
//! the agent (`control`).

mod code_objects;
pub mod control;
mod host_waves;
mod libraries;
mod library;
mod link;
mod rank_waves;
mod tracer;
mod unwind;
mod uri;

use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::Catalog;
use whyhang_model::gap::AmdError;
use whyhang_model::{Gap, GapKind, Pid, Rank, Snapshot};
use whyhang_protocol::RankProcess;
use whyhang_target::core_file::CoreFile;
use whyhang_target::process::refusal;
use whyhang_target::process::task::Task;
use whyhang_target::timeout;
use whyhang_target::timeout::Unfinished;

use self::code_objects::{CodeObjectCache, CodeOrigin};
use self::host_waves::HostWaves;
pub use self::libraries::own as own_libraries;
pub use self::library::dbgapi::OLDEST_MINOR_VERSION;
use self::link::{TracerInput, TracerRequest};
use self::rank_waves::RankWaves;
pub use self::tracer::serve;
pub use self::unwind::unwind_from_each_entry;

pub fn capture(processes: &[RankProcess], catalog: &Arc<Catalog>) -> Snapshot {
    let store = Arc::new(CodeObjectCache::new(catalog));
    let read_all = |processes: &[RankProcess]| {
        let store = Arc::clone(&store);
        let read = move |process| read_rank(process, &store);
        let results =
            timeout::try_map(processes.to_vec(), rank_waves::TRACER_TIMEOUT * 2, read).into_iter();
        let explain = |why: Unfinished| why.gap(GapKind::Waves, || AmdError::TimedOut.gap());
        results.map(move |result| result.unwrap_or_else(|why| Err(explain(why))))
    };
    let mut host_waves = HostWaves::default();
    for (process, mut result) in processes.iter().zip(read_all(processes)) {
        // Older GPUs serve one debugger at a time, which may have been our tracer of another rank.
        if result.as_ref().err() == Some(&AmdError::Busy.gap()) && processes.len() > 1 {
            result = read_all(&[*process]).next().unwrap_or(result);
        }
        match result {
            Ok(waves) => host_waves.add(process.rank, Ok(waves)),
            Err(gap) => host_waves.add_gap(process.rank, gap),
        }
    }
    host_waves.finish(processes.first().map(|process| process.pid))
}

fn read_rank(process: RankProcess, store: &Arc<CodeObjectCache>) -> Result<RankWaves, Gap> {
    let RankProcess { pid, .. } = process;
    let tasks = || Task::list(pid, process.start_time);
    let space = tasks()
        .first()
        .map(|task| AddressSpace::read(task.tid, &store.catalog));
    let origin = CodeOrigin::rank(space.and_then(Result::ok).ok_or(AmdError::Exited.gap())?);
    let request = TracerRequest {
        input: TracerInput::Process(pid),
        libraries: libraries::candidates(&origin),
    };
    RankWaves::run(&request, pid, origin, store).map_err(|error| match error {
        _ if tasks().is_empty() => AmdError::Exited.gap(),
        AmdError::Untraceable => Gap::new(GapKind::Waves, refusal::explain(pid, &tasks()).reason),
        other => other.gap(),
    })
}

pub fn read_core(path: &Path, rank: Rank, catalog: &Arc<Catalog>) -> Snapshot {
    let (own, mut host_waves) = (Pid(std::process::id() as i32), HostWaves::default());
    let core = CoreFile::open(path).ok().map(Arc::new);
    let is_cut_off = core.as_ref().is_none_or(|core| core.is_cut_off());
    let read = |(core, path): (Arc<CoreFile>, std::path::PathBuf)| {
        core.amd_gpu_state().ok_or(AmdError::NoGpuState)?;
        let origin = CodeOrigin::Core(core);
        let request = TracerRequest {
            input: TracerInput::Core(path.into()),
            libraries: libraries::candidates(&origin),
        };
        RankWaves::run(
            &request,
            own,
            origin,
            &Arc::new(CodeObjectCache::new(catalog)),
        )
    };
    match core.zip(path.canonicalize().ok()).map(read) {
        // The cut explains these better than the library does.
        Some(Err(
            AmdError::NoGpuState
            | AmdError::NotInCore
            | AmdError::Failed(_)
            | AmdError::FailedWithStatus(_),
        )) if is_cut_off => {}
        Some(result) => host_waves.add(rank, result),
        None => {}
    }
    if is_cut_off {
        host_waves.add(rank, Err(AmdError::CutOff));
    }
    // Nothing says whose the core is, so only the reader's own source files are quoted.
    host_waves.finish(Some(own))
}

/// What `run --gpu` sets in the ranks. Without it, some GPUs do not record a wave's dispatch.
pub fn variables(is_named: impl Fn(&str) -> bool) -> Vec<(&'static str, OsString)> {
    const NAME: &str = "HSA_ENABLE_DEBUG";
    let is_free = std::env::var_os(NAME).is_none() && !is_named(NAME);
    Vec::from_iter(is_free.then(|| (NAME, "1".into())))
}
