//! From a core to one rank's part of a snapshot.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;

use whyhang_debuginfo::elf::FileLocation;
use whyhang_model::gap::{CudaCoreDefect, NvidiaError};
use whyhang_model::{Frame, Gpus, ModuleId, Rank, Snapshot, Trust, Wave, WaveState};

use super::code::{DeviceAddress, ResolvedCode};
use super::core_file::CudaCore;
use super::cubin::INSTRUCTION_BYTES;
use super::warps::{self, CoreContents, WarpPosition};
use super::{exception, overview, sys};

/// `site` leads to the rank's source files, and `owner` is its user.
pub fn read(
    file: &File,
    rank: Rank,
    site: &FileLocation,
    owner: u32,
) -> Result<Snapshot, NvidiaError> {
    let bytes = sys::map(file).map_err(|error| NvidiaError::CoreUnreadable(error.to_string()))?;
    read_bytes(&bytes, rank, site, owner)
}

pub fn read_bytes(
    bytes: &[u8],
    rank: Rank,
    site: &FileLocation,
    owner: u32,
) -> Result<Snapshot, NvidiaError> {
    let core = CudaCore::parse(bytes).ok_or(NvidiaError::NotACore)?;
    let contents = warps::read(&core);
    let defect = match core.sections.is_cut_off {
        true => Some(CudaCoreDefect::CutOff),
        false => {
            (core.is_damaged() || contents.devices.is_empty()).then_some(CudaCoreDefect::Damaged)
        }
    };
    // Such a GPU must not pass for idle.
    if let Some(defect) = defect.filter(|_| contents.places.is_empty()) {
        return Err(NvidiaError::NoWarps(defect));
    }

    let code = ResolvedCode::find(&core, addresses(&contents));
    let mut waves = BTreeMap::<Wave, u64>::new();
    for (place, count) in &contents.places {
        let can_decode = contents.devices[place.device as usize].is_volta_or_later;
        *waves.entry(wave(place, &code, can_decode)).or_default() += count;
    }
    let frames = waves.keys().flat_map(|wave| &wave.frames);
    let mut shown = BTreeSet::from_iter(frames.map(|frame| frame.address));

    let mut snapshot = Snapshot::default();
    let is_unknown = shown.iter().any(|place| place.module == ModuleId::UNKNOWN);
    let mut has_lines = BTreeMap::<_, bool>::new();
    for (place, location) in shown
        .iter()
        .filter_map(|at| Some((at, code.location(*at)?)))
    {
        *has_lines.entry(place.module).or_default() |= location.outer.source.is_some();
    }
    let errors = [
        defect.map(NvidiaError::MissingWarps),
        is_unknown.then_some(NvidiaError::UnknownCode),
        (has_lines.values().any(|has| !has)).then_some(NvidiaError::NoLineInfo),
    ];
    for error in errors.into_iter().flatten() {
        snapshot.add_gap(error.gap(), &rank.into());
    }
    shown.extend(waves.keys().filter_map(|wave| wave.kernel));
    snapshot.symbols = code.symbols(&shown, site, owner);
    snapshot.gpus = Gpus::of_rank(rank, waves, overview::tables(&contents.devices, &code));
    Ok(snapshot)
}

fn addresses(contents: &CoreContents) -> BTreeSet<DeviceAddress> {
    let mut wanted = BTreeSet::new();
    for place in contents.places.keys() {
        let own = [place.pc, previous(place.pc)].into_iter();
        let all = own.chain(place.error_pc).chain(calls(place));
        wanted.extend(all.map(|address| (place.device, address)));
    }
    for (device, row) in contents.devices.iter().zip(0..) {
        wanted.extend(device.grids.iter().map(|grid| (row, grid.entry)));
    }
    wanted
}

fn previous(address: u64) -> u64 {
    address.saturating_sub(INSTRUCTION_BYTES)
}

/// An address within each call, outermost first.
fn calls(place: &WarpPosition) -> impl Iterator<Item = u64> {
    place.returns.iter().rev().map(|after| after - 1)
}

fn wave(place: &WarpPosition, code: &ResolvedCode, can_decode: bool) -> Wave {
    let function = |address| code.function((place.device, address));
    // A warp waits with its counter on the barrier or just past it.
    let barrier = [place.pc, previous(place.pc)]
        .into_iter()
        .find(|&at| can_decode && code.is_barrier((place.device, at)));
    let (state, innermost) = if place.exception != 0 {
        let fault = WaveState::Faulted(exception::in_words(place.exception));
        (fault, place.error_pc.unwrap_or(place.pc))
    } else if place.is_at_barrier.unwrap_or(barrier.is_some()) {
        (WaveState::AtBarrier, barrier.unwrap_or(place.pc))
    } else {
        (WaveState::Running, place.pc)
    };
    // The return addresses say nothing about a function that the warp has left since its fault.
    let has_moved_on = function(innermost) != function(place.pc);
    let calls = Vec::from_iter(calls(place).filter(|_| !has_moved_on));
    let outermost = function(calls.first().copied().unwrap_or(innermost));
    let is_kernel = |entry| function(entry) == outermost;
    let frame = |address, trust| Frame {
        address: code.place((place.device, address)),
        trust,
    };
    let callers = calls.iter().map(|&call| frame(call, Trust::Cfi));
    let kernel = place.kernel.map(|entry| code.place((place.device, entry)));
    Wave {
        kernel: kernel.filter(|entry| entry.module != ModuleId::UNKNOWN),
        frames: (callers.chain([frame(innermost, Trust::Registers)]))
            .filter(|_| innermost != 0)
            .collect(),
        is_cut_short: place.is_cut_short || !place.kernel.map_or(!has_moved_on, is_kernel),
        is_divergent: place.is_divergent,
        state,
    }
}
