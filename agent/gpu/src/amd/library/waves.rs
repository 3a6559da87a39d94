//! Where each stopped wave is, and in what state.

use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use whyhang_model::WaveState;
use whyhang_model::gap::AmdError;

use super::CodeSource;
use super::dbgapi::{DbgapiResult, Library};
use super::queries::*;
use crate::amd::link::{CodeLookup, RawWave, RawWaves};
use crate::amd::unwind::{Caller, FrameWalk, UnwindRow, WaveStorage};

/// After this, the remaining waves get no callers, so that the GPU can go on.
const UNWIND_TIMEOUT: Duration = Duration::from_secs(4);
const MAX_FRAMES: usize = 128;
/// Calls and barriers have this size.
const WORD: u64 = 4;
/// Enough to tell whether a file still holds the code.
const COMPARED_BYTES: usize = 64;
const GLOBAL_SPACE: u64 = 0;

const ABORT: u32 = 1;
const TRAP: u32 = 1 << 1;
const MATH_ERROR: u32 = 1 << 2;
/// Breakpoints and plain traps, which the library resumes when it detaches.
const RESUMABLE_REASONS: u32 = 1 | 1 << 12;
/// A bit of the stop reason, its name, and the exception that the runtime knows it as.
const FAULTS: [(u32, &str, u32); 15] = [
    (13, "memory violation", 1 << 4),
    (14, "address error", 1 << 5),
    (15, "illegal instruction", 1 << 3),
    (16, "ECC error", ABORT),
    (17, "fatal halt", ABORT),
    (11, "assert trap", TRAP),
    (12, "trap", TRAP),
    (0, "breakpoint trap", TRAP),
    (9, "integer division by zero", MATH_ERROR),
    (4, "floating-point division by zero", MATH_ERROR),
    (8, "invalid floating-point operation", MATH_ERROR),
    (5, "floating-point overflow", MATH_ERROR),
    (6, "floating-point underflow", MATH_ERROR),
    (3, "denormal floating-point input", MATH_ERROR),
    (7, "inexact floating-point result", MATH_ERROR),
];

pub struct StoppedWave {
    pub handle: u64,
    pub reason: u32,
}

impl StoppedWave {
    pub fn read(library: &Library, handle: u64) -> DbgapiResult<Self> {
        let reason = library.get(handle, WAVE_STOP_REASON)?;
        Ok(Self { handle, reason })
    }

    pub fn without(&self, reasons: u32) -> Self {
        let reason = self.reason & !reasons;
        Self { reason, ..*self }
    }

    fn faults(&self) -> impl Iterator<Item = &(u32, &'static str, u32)> {
        FAULTS
            .iter()
            .filter(|(bit, ..)| self.reason >> bit & 1 == 1)
    }

    pub fn fault(&self) -> Option<&'static str> {
        self.faults().next().map(|&(_, name, _)| name)
    }

    pub fn exceptions(&self) -> u32 {
        self.faults()
            .fold(0, |all, (.., exception)| all | exception)
    }

    pub fn is_resumable(&self) -> bool {
        self.reason & !RESUMABLE_REASONS == 0
    }
}

struct WaveAccess<'a> {
    library: &'a Library,
    handle: u64,
    architecture: u64,
}

impl WaveAccess<'_> {
    fn code(&self, address: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        let read = (self.library).read_memory(
            self.handle,
            self.architecture,
            GLOBAL_SPACE,
            address,
            &mut bytes,
        );
        bytes.truncate(read.unwrap_or(0));
        bytes
    }

    /// A wave that waits at a barrier may have its program counter on it or just past it.
    fn barrier_near(&self, pc: u64) -> Option<u64> {
        let name = self
            .library
            .text(self.architecture, ARCHITECTURE_NAME)
            .ok()?;
        let opcode = match name.split_once("gfx")?.1.as_bytes() {
            [b'9', ..] | [b'1', b'0', ..] => 0x8a,
            [b'1', b'1', ..] => 0xbd,
            [b'1', b'2', ..] => 0x94,
            _ => return None,
        };
        let is_barrier = |&at: &u64| self.code(at, WORD as usize).ends_with(&[opcode, 0xbf]);
        [pc, pc.wrapping_sub(WORD)].into_iter().find(is_barrier)
    }

    /// Whether lanes are off that were on at launch. The end of a workgroup may not fill a wave.
    fn is_divergent(&self, dispatch: Option<u64>) -> DbgapiResult<bool> {
        let (library, wave) = (self.library, self.handle);
        let (mask, lanes) = (
            library.get(wave, WAVE_EXEC_MASK)?,
            library.get(wave, WAVE_LANES)?,
        );
        let active = u64::from(mask.count_ones());
        let launched = || {
            let group = library
                .get(dispatch?, DISPATCH_WORKGROUP)
                .ok()?
                .map(u64::from);
            let grid = library.get(dispatch?, DISPATCH_GRID).ok()?.map(u64::from);
            let at = library.get(wave, WAVE_WORKGROUP).ok()?.map(u64::from);
            let sides = (0..3).map(|i| group[i].min(grid[i].saturating_sub(at[i] * group[i])));
            let before = u64::from(library.get(wave, WAVE_NUMBER).ok()?) * lanes;
            Some(sides.product::<u64>().saturating_sub(before))
        };
        let has_holes = mask.count_ones() != mask.trailing_ones();
        Ok(active < lanes && launched().map_or(has_holes, |launched| active < launched))
    }
}

impl WaveStorage for WaveAccess<'_> {
    fn register(&self, number: u64, offset: u64, buffer: &mut [u8]) -> Option<()> {
        (self
            .library
            .read_register(self.handle, self.architecture, number, offset, buffer))
        .ok()
    }

    fn memory(&self, space: u64, address: u64, buffer: &mut [u8]) -> Option<()> {
        let read =
            (self.library).read_memory(self.handle, self.architecture, space, address, buffer);
        (read.ok()? == buffer.len()).then_some(())
    }
}

struct Unwinder<'a> {
    source: &'a mut dyn CodeSource,
    /// The outer `None` is for an address that holds no known code.
    rows: HashMap<u64, Option<Option<Rc<UnwindRow>>>>,
}

impl Unwinder<'_> {
    fn row(&mut self, wave: &WaveAccess, address: u64) -> Option<Option<Rc<UnwindRow>>> {
        let ask = || match self
            .source
            .look_up(address, wave.code(address, COMPARED_BYTES))
        {
            CodeLookup::Unknown => None,
            CodeLookup::WithoutRules => Some(None),
            CodeLookup::WithRules(row) => Some(Some(Rc::new(row))),
        };
        self.rows.entry(address).or_insert_with(ask).clone()
    }

    /// Adds the calls that led to `pc`, and says whether they go back to the kernel.
    fn add_callers(&mut self, wave: &WaveAccess, pc: u64, addresses: &mut Vec<u64>) -> bool {
        let (mut walk, mut next) = (FrameWalk::new(wave), self.row(wave, pc).flatten());
        while let Some(row) = next.filter(|_| addresses.len() < MAX_FRAMES) {
            let call = match walk.leave(row) {
                Caller::ReturnsTo(address) if address % WORD == 0 => address.wrapping_sub(WORD),
                caller => return caller == Caller::Nobody,
            };
            let Some(row) = self.row(wave, call) else {
                return false;
            };
            addresses.push(call);
            next = row;
        }
        false
    }
}

/// A wave's program counter and the calls that led there.
pub fn stack(
    library: &Library,
    handle: u64,
    source: &mut dyn CodeSource,
) -> DbgapiResult<Vec<u64>> {
    let (architecture, pc) = (
        library.get(handle, WAVE_ARCHITECTURE)?,
        library.get(handle, WAVE_PC)?,
    );
    let wave = WaveAccess {
        library,
        handle,
        architecture,
    };
    let (mut addresses, rows) = (vec![pc], HashMap::new());
    Unwinder { source, rows }.add_callers(&wave, pc, &mut addresses);
    Ok(addresses)
}

pub fn describe(
    library: &Library,
    waves: &[StoppedWave],
    source: &mut dyn CodeSource,
    reading: &mut RawWaves,
) -> DbgapiResult<()> {
    let (start, mut barriers, rows) = (Instant::now(), HashMap::new(), HashMap::new());
    let (mut unwinder, mut has_time) = (Unwinder { source, rows }, true);
    for stopped in waves {
        let handle = stopped.handle;
        let architecture = library.get(handle, WAVE_ARCHITECTURE)?;
        let wave = WaveAccess {
            library,
            handle,
            architecture,
        };
        let (pc, dispatch) = (
            library.get(handle, WAVE_PC)?,
            library.get(handle, WAVE_DISPATCH).ok(),
        );
        let barrier = *barriers.entry(pc).or_insert_with(|| wave.barrier_near(pc));
        let (state, innermost) = match (stopped.fault(), barrier) {
            (Some(fault), _) => (WaveState::Faulted(fault.to_owned()), pc),
            (None, Some(barrier)) => (WaveState::AtBarrier, barrier),
            (None, None) => (WaveState::Running, pc),
        };
        has_time = has_time && start.elapsed() < UNWIND_TIMEOUT;
        let mut addresses = vec![innermost];
        let is_whole = has_time && unwinder.add_callers(&wave, pc, &mut addresses);
        let raw = RawWave {
            kernel: dispatch.and_then(|dispatch| library.get(dispatch, DISPATCH_ENTRY).ok()),
            addresses,
            is_cut_short: !is_whole,
            is_divergent: wave.is_divergent(dispatch)?,
            state,
        };
        *reading.waves.entry(raw).or_default() += 1;
    }
    reading
        .errors
        .extend((!has_time).then_some(AmdError::OutOfTimeToUnwind));
    Ok(())
}
