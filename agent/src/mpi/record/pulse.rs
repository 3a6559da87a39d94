//! The small, fixed part of a record: enough to tell whether the rank moves.

use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use whyhang_model::{Pid, ProgressBaseline, Standstill};
use whyhang_recorder_abi::calls::{CALLS, CallKind, WaitMode};
use whyhang_recorder_abi::layout;
use whyhang_recorder_abi::layout::{
    CallSlot, Channel, MAX_THREADS, MpiObject, Operation, RawArray, RecordHeader,
};
use whyhang_target::memory::Memory;

/// # Safety
/// Any bytes must be a valid value.
#[allow(unsafe_code)]
pub unsafe trait Plain: Copy {}

macro_rules! plain {
    ($($type:ty),*) => {$(
        #[allow(unsafe_code)]
        // SAFETY: it is made of plain numbers.
        unsafe impl Plain for $type {}
    )*};
}
plain!(
    i32,
    u64,
    RecordHeader,
    CallSlot,
    MpiObject,
    Operation,
    Channel
);

/// All of the table, or nothing. The recorder's own limits are below `limit`.
pub fn read_table<T: Plain>(memory: &impl Memory, table: RawArray, limit: usize) -> Option<Vec<T>> {
    let length = usize::try_from(table.length)
        .ok()
        .filter(|&length| length <= limit)?;
    let bytes = memory.bytes(table.address, length * size_of::<T>());
    #[allow(unsafe_code)]
    // SAFETY: each chunk is as long as a `T`, and any bytes are one.
    let value = |chunk: &[u8]| unsafe { chunk.as_ptr().cast::<T>().read_unaligned() };
    let items: Vec<_> = bytes.chunks_exact(size_of::<T>()).map(value).collect();
    (items.len() == length).then_some(items)
}

pub struct RecordSummary {
    pub(super) header: RecordHeader,
    pub(super) slots: Vec<CallSlot>,
}

impl RecordSummary {
    /// None before `MPI_Init`, and for the recorder of another release.
    pub fn read(memory: &impl Memory, address: u64) -> Option<Self> {
        let header =
            read_table::<RecordHeader>(memory, RawArray { address, length: 1 }, 1)?.pop()?;
        let slots = RawArray {
            address: address.checked_add(size_of::<RecordHeader>() as u64)?,
            length: (header.magic == layout::MAGIC).then_some(header.threads)?,
        };
        let slots = read_table(memory, slots, MAX_THREADS)?;
        Some(Self { header, slots })
    }

    pub fn moves(&self) -> u64 {
        self.slots
            .iter()
            .fold(0, |sum, slot| sum.wrapping_add(slot.moves))
    }

    pub fn polls(&self) -> u64 {
        self.slots
            .iter()
            .fold(0, |sum, slot| sum.wrapping_add(slot.polls))
    }

    /// Whether it is in or past `MPI_Finalize`, and that has run all of the program's callbacks.
    pub fn is_finalizing(&self) -> bool {
        self.header.flags & RecordHeader::PAST_CALLBACKS != 0
    }

    /// The addresses of functions that the program has given MPI to call.
    pub fn callbacks(&self) -> impl Iterator<Item = u64> {
        self.header
            .callbacks
            .into_iter()
            .filter(|&address| address != 0)
    }

    pub fn runtime_signals(&self) -> u64 {
        self.header.runtime_signals
    }

    /// For each interval timer, whether it may yet expire. None if it was never seen to be set.
    pub fn armed_timers(&self) -> [Option<bool>; layout::TIMERS] {
        let now = clock_gettime(ClockId::CLOCK_MONOTONIC).map_or(0, |now| now.tv_sec());
        (self.header.timers).map(|until| (until != 0).then_some(until > now.unsigned_abs()))
    }

    /// Whether a thread is inside a call that waits.
    pub fn is_waiting(&self) -> bool {
        (self.slots.iter()).any(|slot| slot.inside != 0 && !traits(slot).1)
    }

    pub fn baseline(&self, pid: Pid) -> ProgressBaseline {
        let clock = |id| clock_gettime(id).map_or(Duration::ZERO, Duration::from);
        let own_clock = ClockId::pid_cpu_clock_id(nix::unistd::Pid::from_raw(pid.0));
        let io = procfs::process::Process::new(pid.0).and_then(|process| process.io());
        ProgressBaseline {
            moves: self.moves(),
            polls: self.polls(),
            since_boot: clock(ClockId::CLOCK_MONOTONIC),
            processor_time: own_clock.map_or(Duration::ZERO, clock),
            io_bytes: io.map_or(0, |io| io.rchar.wrapping_add(io.wchar)),
        }
    }

    pub fn quiet_since(&self, pid: Pid, then: &ProgressBaseline) -> Option<Standstill> {
        let now = (self.moves() == then.moves).then(|| self.baseline(pid))?;
        Some(Standstill {
            duration: now.since_boot.saturating_sub(then.since_boot),
            processor_time: now.processor_time.saturating_sub(then.processor_time),
            did_io: now.io_bytes != then.io_bytes,
        })
    }
}

/// Whether one operation is enough for the slot's call, and whether it only polls.
pub(super) fn traits(slot: &CallSlot) -> (bool, bool) {
    match CALLS.get(slot.call as usize).map(|call| call.1) {
        Some(CallKind::Complete { which, polls }) => {
            (matches!(which, WaitMode::Any | WaitMode::Several), polls)
        }
        Some(CallKind::Probe { polls, .. } | CallKind::CloseEpoch { polls, .. }) => (false, polls),
        _ => (false, false),
    }
}
