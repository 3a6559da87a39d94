//! The devices, grids and warps of a core, with the addresses of the process that it came from.

use std::collections::{BTreeMap, HashMap};

use super::core_file::{CudaCore, RowId, TableKind};
use super::exception;
use super::sections::TableRow;

/// Far more places than a GPU has warps.
const MAX_PLACES: usize = 1 << 16;
const MAX_ADDRESSES: usize = 1 << 22;

pub struct Device {
    pub id: u32,
    pub pci: (u32, u32),
    pub name: String,
    pub description: String,
    pub sm_type: String,
    /// SMs, warps in an SM, lanes in a warp and registers of a lane.
    pub sizes: [u32; 4],
    /// Volta brought the instruction format that all later GPUs have.
    pub is_volta_or_later: bool,
    pub grids: Vec<Grid>,
}

pub struct Grid {
    pub id: u64,
    pub entry: u64,
    pub status: u32,
    pub size: [u32; 3],
    pub block_size: [u32; 3],
}

/// Where some lanes of a warp stand.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct WarpPosition {
    /// An index into the devices.
    pub device: u32,
    pub kernel: Option<u64>,
    pub pc: u64,
    /// Innermost first.
    pub returns: Vec<u64>,
    pub is_cut_short: bool,
    pub is_divergent: bool,
    /// Only drivers from 590 on say.
    pub is_at_barrier: Option<bool>,
    /// Zero for none.
    pub exception: u32,
    /// The instruction at fault. The warp may have gone on before it was stopped.
    pub error_pc: Option<u64>,
}

#[derive(Default)]
pub struct CoreContents {
    pub devices: Vec<Device>,
    pub places: BTreeMap<WarpPosition, u64>,
    addresses: usize,
}

pub fn read(core: &CudaCore) -> CoreContents {
    let mut contents = CoreContents::default();
    for (device, row) in core.rows(TableKind::Devices, (0, 0)) {
        let grids = Vec::from_iter(
            core.rows(TableKind::Grids, device)
                .map(|(_, row)| grid(row)),
        );
        let kernels = HashMap::from_iter(grids.iter().map(|grid| (grid.id, grid.entry)));
        for (sm, row) in core.rows(TableKind::Sms, device) {
            contents.read_sm(core, (sm, row), device.1, &kernels);
        }
        contents.devices.push(Device {
            id: row.u32(24),
            pci: (row.u32(28), row.u32(32)),
            name: core.string(row.u64(0)),
            description: core.string(row.u64(8)),
            sm_type: core.string(row.u64(16)),
            sizes: [36, 40, 44, 48].map(|at| row.u32(at)),
            is_volta_or_later: row.u32(56) >= 7 && row.u32(64) == 16,
            grids,
        });
    }
    contents
}

fn grid(row: TableRow) -> Grid {
    Grid {
        id: row.u64(0),
        entry: row.u64(24),
        status: row.u32(64),
        size: [72, 76, 80].map(|at| row.u32(at)),
        block_size: [84, 88, 92].map(|at| row.u32(at)),
    }
}

impl CoreContents {
    fn read_sm(
        &mut self,
        core: &CudaCore,
        (sm, row): (RowId, TableRow),
        device: u32,
        kernels: &HashMap<u64, u64>,
    ) {
        let mut has_faulted_warp = false;
        for (block, row) in core.rows(TableKind::Blocks, sm) {
            let kernel = kernels.get(&row.u64(0)).copied();
            let mut warps = core.rows(TableKind::Warps, block).peekable();
            if warps.peek().is_none() {
                core.note_damage();
            }
            for warp in warps {
                let places = places_of_warp(core, warp);
                let is_divergent = places.len() > 1;
                for mut place in places {
                    has_faulted_warp |= place.exception != 0;
                    (place.device, place.kernel, place.is_divergent) =
                        (device, kernel, is_divergent);
                    self.count(core, place);
                }
            }
        }
        // The warp that faulted has exited, and only its SM remembers.
        let (has_pc, pc) = (row.u32(12) != 0, row.u64(16));
        let exception = fault(row.u32(8), has_pc, true);
        if exception != 0 && !has_faulted_warp {
            let place = WarpPosition {
                device,
                pc: if has_pc { pc } else { 0 },
                is_cut_short: true,
                exception,
                ..WarpPosition::default()
            };
            self.count(core, place);
        }
    }

    fn count(&mut self, core: &CudaCore, place: WarpPosition) {
        if let Some(count) = self.places.get_mut(&place) {
            *count += 1;
        } else if self.places.len() < MAX_PLACES && self.addresses < MAX_ADDRESSES {
            self.addresses += place.returns.len();
            self.places.insert(place, 1);
        } else {
            core.note_damage();
        }
    }
}

fn places_of_warp(core: &CudaCore, (warp, row): (RowId, TableRow)) -> Vec<WarpPosition> {
    let (valid, active) = (row.u32(12), row.u32(16));
    let error_pc = (row.u32(24) != 0).then(|| row.u64(0));
    // The scopes run from a warp to a whole kernel.
    let is_at_barrier = (row.optional(64).filter(|&scope| scope <= 5)).map(|scope| scope != 0);
    let (mut places, mut place, mut unseen) =
        (Vec::<WarpPosition>::new(), WarpPosition::default(), valid);
    for (lane, row) in core.rows(TableKind::Lanes, warp) {
        let bit = 1u32.checked_shl(row.u32(16)).unwrap_or(0);
        if valid & bit == 0 {
            continue;
        }
        unseen &= !bit;
        place.pc = row.u64(0);
        place.exception = fault(row.u32(32), error_pc.is_some(), active & bit != 0);
        place.error_pc = error_pc.filter(|_| place.exception != 0);
        place.is_at_barrier = is_at_barrier.filter(|&is_at| !is_at || active & bit != 0);
        place.is_cut_short = !read_returns(core, lane, row.u32(36), &mut place.returns);
        // `==` calls memcmp, whose AVX-512 form is slow on the dangling pointers of empty lists.
        let is_same = |known: &&mut WarpPosition| {
            (known.pc, known.exception) == (place.pc, place.exception)
                && known.returns.iter().eq(&place.returns)
        };
        match places.iter_mut().find(is_same) {
            Some(known) => known.is_at_barrier = known.is_at_barrier.max(place.is_at_barrier),
            None => places.push(place.clone()),
        }
    }
    if unseen != 0 {
        core.note_damage();
    }
    places
}

/// Without an instruction at fault, it takes a known exception in a lane that runs to call a crash.
fn fault(exception: u32, has_error_pc: bool, is_active: bool) -> u32 {
    let is_sure = has_error_pc || is_active && exception != exception::UNKNOWN;
    if is_sure { exception } else { 0 }
}

/// Gives whether all `depth` calls were found.
fn read_returns(core: &CudaCore, lane: RowId, depth: u32, returns: &mut Vec<u64>) -> bool {
    returns.clear();
    if depth == 0 {
        return true;
    }
    for (_, row) in core.rows(TableKind::Backtrace, lane) {
        let level = row.u32(16) as usize;
        if level < depth.min(TableKind::MAX_CALLS) as usize {
            returns.resize(returns.len().max(level + 1), 0);
            returns[level] = row.u64(8);
        }
    }
    let unbroken = returns.iter().take_while(|&&address| address != 0).count();
    returns.truncate(unbroken);
    unbroken == depth as usize
}
