//! The memory that a watchpoint covers, and what it held last.

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::arch::operations;
use whyhang_eval::Watched;
use whyhang_model::{Pid, Value};
use whyhang_target::arch::debugging::{self, WatchedWord};
use whyhang_target::arch::{Architecture, Registers};
use whyhang_target::memory::Memory;

use crate::control::thread::Access;
use crate::frames::Frames;

/// Decoding a longer function for each hit would take too long.
const MAX_FUNCTION_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum WatchKind {
    Change,
    Read,
    Access,
}

pub struct Watch {
    watched: Watched,
    kind: WatchKind,
    bytes: Vec<u8>,
    pub value: Value,
    /// For a local variable: its thread, and the address and stack pointer that its frame returns to.
    until: Option<(Pid, u64, u64)>,
}

impl WatchKind {
    pub fn words(self, watched: &Watched) -> Vec<WatchedWord> {
        debugging::words_to_watch(watched.address, watched.length, self != Self::Change)
    }
}

impl Watch {
    /// `frames` are those of the thread whose local variable it may be.
    pub fn new(watched: Watched, kind: WatchKind, frames: &Frames) -> Self {
        let real = frames.stack.iter().map(|frame| &frame.registers);
        let mut real = real.filter(|registers| registers.sp() != 0);
        let lowest = real.next().map_or(0, |it| {
            it.sp().saturating_sub(Architecture::HOST.red_zone())
        });
        let caller = real.find(|it| (lowest..it.sp()).contains(&watched.address));
        let mut watch = Self {
            watched,
            kind,
            bytes: Vec::new(),
            value: Value::default(),
            until: caller.map(|caller| (frames.tid(), caller.pc(), caller.sp())),
        };
        watch.update(&frames.space);
        watch
    }

    pub fn words(&self) -> Vec<WatchedWord> {
        self.kind.words(&self.watched)
    }

    /// Where the frame of a local variable returns to.
    pub fn return_address(&self) -> Option<u64> {
        Some(self.until?.1)
    }

    /// Whether this thread has just returned from the variable's frame.
    pub fn is_out_of_scope(&self, tid: Pid, registers: &Registers) -> bool {
        (self.until)
            .is_some_and(|(own, to, sp)| (own, to) == (tid, registers.pc()) && registers.sp() >= sp)
    }

    /// The values to show, if this is a hit. The thread is at `pc`.
    pub fn hit(
        &mut self,
        touched: &Access,
        pc: u64,
        space: &AddressSpace,
    ) -> Option<Vec<(&'static str, Value)>> {
        let old = self.update(space);
        let is_touched = self.words().iter().any(|word| touched.words.contains(word));
        match (self.kind, old) {
            (WatchKind::Change | WatchKind::Access, Some(old)) => {
                return Some(vec![("Old value", old), ("New value", self.value.clone())]);
            }
            (WatchKind::Change, None) => false,
            (WatchKind::Access, None) => is_touched,
            // The processor traps writes too. A changed value proves none: MPI may have changed it.
            (WatchKind::Read, old) => {
                is_touched && has_read(touched, pc, space).unwrap_or(old.is_none())
            }
        }
        .then(|| vec![("Value", self.value.clone())])
    }

    /// Gives the earlier value, if it has changed.
    pub fn update(&mut self, space: &AddressSpace) -> Option<Value> {
        let bytes = (space.memory).bytes(self.watched.address, self.watched.length as usize);
        (std::mem::replace(&mut self.bytes, bytes) != self.bytes)
            .then(|| std::mem::replace(&mut self.value, self.watched.value(space)))
    }
}

/// Whether the instruction that has made the access reads memory, if that can be told.
fn has_read(access: &Access, pc: u64, space: &AddressSpace) -> Option<bool> {
    let architecture = space.architecture();
    if let Some((at, length)) = access.at.zip(operations::fixed_length(architecture)) {
        let place = space.place(at)?;
        return operations::last_reads_memory(architecture, place.code().get(..length as usize)?);
    }
    let place = space.place(pc)?;
    let start = place.function()?.start;
    let length = Some(place.offset - start).filter(|&it| it <= MAX_FUNCTION_BYTES)?;
    operations::last_reads_memory(
        architecture,
        place.binary.elf.bytes_at(start).get(..length as usize)?,
    )
}
