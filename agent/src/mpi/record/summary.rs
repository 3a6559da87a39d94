//! The small, fixed part of a record: enough to tell whether the rank moves.

use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_model::{Pid, ProgressBaseline, Standstill};
use whyhang_recorder_abi::calls::{CALLS, CallKind, WaitMode};
use whyhang_recorder_abi::layout;
use whyhang_recorder_abi::layout::{CallSlot, MAX_THREADS, RawArray, RecordHeader};
use whyhang_target::memory::Memory;

use super::plain::{plain, read_one, read_table};
use crate::clock::processor_time;

/// The header, and a slot for each thread that has called MPI.
pub struct RecordSummary {
    pub header: RecordHeader,
    pub slots: Vec<CallSlot>,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Start {
    header: RecordHeader,
    first: CallSlot,
}
plain!(Start);

impl RecordSummary {
    /// None before MPI has started, and for the recorder of another release.
    pub fn read(memory: &impl Memory, address: u64) -> Option<Self> {
        // Most ranks have one slot, so one read does for them.
        let Start { header, first } = read_one(memory, address)?;
        let slots = RawArray {
            address: address.checked_add(size_of::<RecordHeader>() as u64)?,
            length: (header.magic == layout::MAGIC).then_some(header.threads)?,
        };
        let slots = match slots.length {
            0 => Vec::new(),
            1 => vec![first],
            _ => read_table(memory, slots, MAX_THREADS)?,
        };
        Some(Self { header, slots })
    }

    /// None without the recorder, too.
    pub fn of(space: &AddressSpace) -> Option<Self> {
        Self::read(&space.memory, super::locate(space)?)
    }

    /// How many calls the rank has made, but for polls that found nothing.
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

    /// Whether it is in or past the call that ends MPI, and that has run all of the program's callbacks.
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
        (self.slots.iter()).any(|slot| slot.inside != 0 && !polls(slot))
    }

    pub fn baseline(&self, pid: Pid) -> ProgressBaseline {
        let io = procfs::process::Process::new(pid.0).and_then(|process| process.io());
        ProgressBaseline {
            moves: self.moves(),
            polls: self.polls(),
            since_boot: clock_gettime(ClockId::CLOCK_MONOTONIC)
                .map_or(Duration::ZERO, Duration::from),
            processor_time: processor_time(pid).unwrap_or_default(),
            io_bytes: io.map_or(0, |io| io.rchar.wrapping_add(io.wchar)),
        }
    }

    /// None if the rank has made progress.
    pub fn standstill_since(&self, pid: Pid, then: &ProgressBaseline) -> Option<Standstill> {
        let now = (self.moves() == then.moves).then(|| self.baseline(pid))?;
        Some(Standstill {
            duration: now.since_boot.saturating_sub(then.since_boot),
            processor_time: now.processor_time.saturating_sub(then.processor_time),
            did_io: now.io_bytes != then.io_bytes,
        })
    }
}

pub(super) fn kind(slot: &CallSlot) -> Option<CallKind> {
    Some(CALLS.get(slot.call as usize)?.1)
}

/// Whether the slot's call returns at once if it finds nothing.
pub(super) fn polls(slot: &CallSlot) -> bool {
    matches!(
        kind(slot),
        Some(
            CallKind::Complete { polls: true, .. }
                | CallKind::Probe { polls: true, .. }
                | CallKind::CloseEpoch { polls: true, .. }
        )
    )
}

/// Whether one of its operations is enough for the slot's call.
pub(super) fn waits_for_any(slot: &CallSlot) -> bool {
    matches!(
        kind(slot),
        Some(CallKind::Complete {
            which: WaitMode::Any | WaitMode::Several,
            ..
        })
    )
}
