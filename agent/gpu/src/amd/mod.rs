//! AMD's GPUs, read through amd-dbgapi. For one look, the library runs in a tracer process, one for
//! each rank; the agent finds the code at the addresses that the tracer meets. For `debug`, it runs in
//! the agent (`control`).

mod code_objects;
pub mod control;
mod core_file;
mod inquiry;
mod libraries;
mod library;
mod link;
mod summary;
mod tracer;
mod trouble;
mod unwind;
mod uri;

use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::Catalog;
use whyhang_model::{GapKind, Pid, Rank, Snapshot};
use whyhang_protocol::RankProcess;
use whyhang_target::process::refusal;
use whyhang_target::process::task::Task;
use whyhang_target::timeout;
use whyhang_target::timeout::Unfinished;

use self::code_objects::{Origin, Store};
use self::core_file::CoreFile;
use self::inquiry::Inquiry;
pub use self::libraries::own as own_libraries;
pub use self::library::dbgapi::OLDEST_MINOR_VERSION;
use self::link::{Order, Target};
use self::summary::Summary;
pub use self::tracer::serve;
use self::trouble::Trouble;

pub fn capture(processes: &[RankProcess], catalog: &Arc<Catalog>) -> Snapshot {
    let store = Arc::new(Store::new(catalog));
    let read_all = |processes: &[RankProcess]| {
        let store = Arc::clone(&store);
        let read = move |process| read_rank(process, &store);
        let results = timeout::try_map(processes.to_vec(), inquiry::LIMIT * 2, read).into_iter();
        let explain = |why: Unfinished| why.gap(GapKind::Waves, || Trouble::TimedOut.gap());
        results
            .map(move |result| result.unwrap_or_else(|why| Err(Trouble::Explained(explain(why)))))
    };
    let mut summary = Summary::default();
    for (process, mut result) in processes.iter().zip(read_all(processes)) {
        // Older GPUs serve one debugger at a time, which may have been our tracer of another rank.
        if matches!(result, Err(Trouble::Busy)) && processes.len() > 1 {
            result = read_all(&[*process]).next().unwrap_or(result);
        }
        summary.add(process.rank, result);
    }
    summary.finish(processes.first().map(|process| process.pid))
}

fn read_rank(process: RankProcess, store: &Arc<Store>) -> Result<Inquiry, Trouble> {
    let RankProcess { pid, .. } = process;
    let tasks = || Task::list(pid, process.start_time);
    let space = tasks()
        .first()
        .map(|task| AddressSpace::read(task.tid, &store.catalog));
    let origin = Origin::rank(space.and_then(Result::ok).ok_or(Trouble::Exited)?);
    let order = Order {
        target: Target::Process(pid),
        libraries: libraries::candidates(&origin),
    };
    Inquiry::run(&order, pid, origin, store).map_err(|trouble| match trouble {
        _ if tasks().is_empty() => Trouble::Exited,
        Trouble::Untraceable => Trouble::Explained(refusal::explain(pid, &tasks())),
        other => other,
    })
}

pub fn read_core(path: &Path, rank: Rank, catalog: &Arc<Catalog>) -> Snapshot {
    let (own, mut summary) = (Pid(std::process::id() as i32), Summary::default());
    let core = CoreFile::open(path).map(Arc::new);
    let is_cut_off = core.as_ref().is_none_or(|core| core.is_cut_off());
    let read = |(core, path): (Arc<CoreFile>, std::path::PathBuf)| {
        core.state().ok_or(Trouble::NoGpuState)?;
        let origin = Origin::Core(core);
        let order = Order {
            target: Target::Core(path.into()),
            libraries: libraries::candidates(&origin),
        };
        Inquiry::run(&order, own, origin, &Arc::new(Store::new(catalog)))
    };
    match core.zip(path.canonicalize().ok()).map(read) {
        // The cut explains these better than the library does.
        Some(Err(Trouble::NoGpuState | Trouble::NotInCore | Trouble::Failed(_))) if is_cut_off => {}
        Some(result) => summary.add(rank, result),
        None => {}
    }
    if is_cut_off {
        summary.add(rank, Err(Trouble::CutOff));
    }
    // Nothing says whose the core is, so only the reader's own source files are quoted.
    summary.finish(Some(own))
}

pub fn is_in_host_core(path: &Path) -> bool {
    CoreFile::open(path).is_some_and(|core| core.state().is_some())
}

/// What `run --gpu` sets in the ranks. Without it, some GPUs do not record a wave's dispatch.
pub fn variables(is_named: impl Fn(&str) -> bool) -> Vec<(&'static str, OsString)> {
    const NAME: &str = "HSA_ENABLE_DEBUG";
    let is_free = std::env::var_os(NAME).is_none() && !is_named(NAME);
    Vec::from_iter(is_free.then(|| (NAME, "1".into())))
}
