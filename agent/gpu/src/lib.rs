//! Reading the GPUs of ranks, and the core files that GPUs leave.

pub mod amd;
pub mod nvidia;

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use object::LittleEndian as Le;
use object::elf::{EM_AMDGPU, EM_CUDA, ET_CORE, FileHeader64};
use object::read::elf::FileHeader;
use whyhang_debuginfo::binary::Catalog;
use whyhang_model::{Gap, GapKind, Pid, Rank, Snapshot};
use whyhang_protocol::{GpuChoice, RankProcess};
use whyhang_target::files::open_regular;
use whyhang_target::process::maps::Maps;
use whyhang_target::timeout;
use whyhang_target::timeout::READ_TIMEOUT;

const AMD_RUNTIMES: [&str; 2] = ["libhsa-runtime64", "libamdhip64"];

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
        runtimes(process.pid)
    });
    let with = |wanted: fn([bool; 2]) -> bool| {
        let chosen = processes
            .iter()
            .zip(&loaded)
            .filter(|(_, has)| has.flatten().is_some_and(wanted));
        Vec::from_iter(chosen.map(|(&process, _)| process))
    };
    let (amds, nvidias) = (with(|[amd, _]| amd), with(|[_, nvidia]| nvidia));
    if !amds.is_empty() {
        send(amd::capture(&amds, catalog));
    }
    if choice == GpuChoice::All {
        if !nvidias.is_empty() {
            send(nvidia::capture(&nvidias));
        }
        let (mut part, idle) = (Snapshot::default(), with(|has| has == [false; 2]));
        let gap = Gap::worded(
            GapKind::Waves,
            "the rank has loaded neither AMD's nor NVIDIA's GPU runtime",
            "If it should have by now, see where its stack stands.",
        );
        part.add_gap(gap, &idle.iter().map(|process| process.rank).collect());
        send(part);
    }
}

/// It keeps a thread of its own, so it shows in the stacks of any rank that has started it.
pub fn is_amds_runtime(library: &str) -> bool {
    AMD_RUNTIMES.iter().any(|start| library.starts_with(start))
}

fn is_nvidias_runtime(library: &str) -> bool {
    library.starts_with("libcuda.so")
}

fn runtimes(pid: Pid) -> Option<[bool; 2]> {
    let maps = Maps::read(pid, Arc::new).ok()?;
    let has = |is_runtime: fn(&str) -> bool| maps.code().any(|(_, file)| is_runtime(&file.name()));
    Some([is_amds_runtime, is_nvidias_runtime].map(has))
}

#[derive(Clone, Copy, PartialEq)]
enum Vendor {
    Amd,
    Nvidia,
}

fn vendor_of_core(path: &Path) -> Option<Vendor> {
    let mut bytes = Vec::new();
    open_regular(path)?
        .0
        .take(64)
        .read_to_end(&mut bytes)
        .ok()?;
    let header = FileHeader64::<Le>::parse(&bytes[..]).ok()?;
    match (header.e_type(Le), header.e_machine(Le)) {
        (ET_CORE, EM_CUDA) => Some(Vendor::Nvidia),
        (ET_CORE, EM_AMDGPU) => Some(Vendor::Amd),
        // ROCgdb and roccoremerge put the GPU's state into the host's core.
        (ET_CORE, _) => amd::is_in_host_core(path).then_some(Vendor::Amd),
        _ => None,
    }
}

pub fn read_core(path: &Path, rank: Rank, catalog: &Arc<Catalog>) -> Snapshot {
    match vendor_of_core(path) {
        Some(Vendor::Amd) => amd::read_core(path, rank, catalog),
        _ => nvidia::read_core(path, rank),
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
