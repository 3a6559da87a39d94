//! Reading the GPUs of ranks, and the core files that GPUs leave.

pub mod amd;
pub mod nccl;
pub mod nvidia;
mod runtime;

use std::path::Path;
use std::sync::Arc;

use object::LittleEndian as Le;
use object::elf::{EM_AMDGPU, EM_CUDA};
use object::read::elf::FileHeader;
use whyhang_debuginfo::binary::Catalog;
use whyhang_model::gap::GpuReason;
use whyhang_model::{Gap, GapKind, Rank, Snapshot};
use whyhang_protocol::{GpuChoice, RankProcess};
use whyhang_target::core_file::{CoreFile, layout};
use whyhang_target::files::open_regular;
use whyhang_target::timeout;
use whyhang_target::timeout::READ_TIMEOUT;

use self::runtime::LoadedRuntimes;
pub use self::runtime::is_amds_runtime;

pub fn capture(
    processes: &[RankProcess],
    choice: GpuChoice,
    catalog: &Arc<Catalog>,
    send: impl Fn(Snapshot),
) {
    if choice == GpuChoice::None {
        return;
    }
    let loaded = timeout::map(processes.to_vec(), READ_TIMEOUT, |process| {
        LoadedRuntimes::of(process.pid)
    });
    let with = |wanted: fn(LoadedRuntimes) -> bool| {
        let chosen = processes
            .iter()
            .zip(&loaded)
            .filter(|(_, has)| has.flatten().is_some_and(wanted));
        Vec::from_iter(chosen.map(|(&process, _)| process))
    };
    let (amds, nvidias) = (with(|has| has.amd), with(|has| has.nvidia));
    tracing::debug!(
        amd = amds.len(),
        nvidia = nvidias.len(),
        "ranks with a GPU runtime"
    );
    if !amds.is_empty() {
        send(amd::capture(&amds, catalog));
    }
    if choice == GpuChoice::All {
        if !nvidias.is_empty() {
            send(nvidia::capture(&nvidias));
        }
        let (mut part, idle) = (Snapshot::default(), with(|has| !has.amd && !has.nvidia));
        let gap = Gap::new(GapKind::Waves, GpuReason::NoRuntime);
        part.add_gap(gap, &idle.iter().map(|process| process.rank).collect());
        send(part);
    }
}

/// ROCgdb and roccoremerge put the GPU's state into the host's core.
fn is_amds_core(path: &Path) -> bool {
    let header = open_regular(path).and_then(|(mut file, _)| layout::header(&mut file));
    header.is_some_and(|header| match header.e_machine(Le) {
        EM_CUDA => false,
        EM_AMDGPU => true,
        _ => CoreFile::open(path).is_ok_and(|core| core.amd_gpu_state().is_some()),
    })
}

pub fn read_core(path: &Path, rank: Rank, catalog: &Arc<Catalog>) -> Snapshot {
    match is_amds_core(path) {
        true => amd::read_core(path, rank, catalog),
        false => nvidia::read_core(path, rank),
    }
}

/// A GPU's core does not know its rank, so the files count as ranks in their order.
pub fn read_cores(paths: &[impl AsRef<Path>]) -> Snapshot {
    let catalog = Arc::default();
    let mut snapshot = Snapshot {
        size: paths.len() as u32,
        ..Snapshot::default()
    };
    for (path, rank) in paths.iter().map(AsRef::as_ref).zip((0..).map(Rank)) {
        snapshot.cores.insert(rank, path.display().to_string());
        snapshot.merge(read_core(path, rank, &catalog));
    }
    snapshot
}
