//! The memory that a watchpoint covers, and what it held last.

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_eval::Watched;
use whyhang_model::{Pid, Value};
use whyhang_target::arch::debugging::{self, WatchedWord};
use whyhang_target::arch::{RED_ZONE, Registers};
use whyhang_target::memory::Memory;

use crate::frames::Frames;

pub struct Watch {
    watched: Watched,
    bytes: Vec<u8>,
    pub value: Value,
    /// For a local variable: its thread, and the address and stack pointer that its frame returns to.
    until: Option<(Pid, u64, u64)>,
}

impl Watch {
    /// `frames` are those of the thread whose local variable it may be.
    pub fn new(watched: Watched, frames: &Frames) -> Self {
        let real = frames.stack.iter().map(|frame| &frame.registers);
        let mut real = real.filter(|registers| registers.sp() != 0);
        let lowest = real.next().map_or(0, |it| it.sp().saturating_sub(RED_ZONE));
        let caller = real.find(|it| (lowest..it.sp()).contains(&watched.address));
        let mut watch = Self {
            watched,
            bytes: Vec::new(),
            value: Value::default(),
            until: caller.map(|caller| (frames.tid(), caller.pc(), caller.sp())),
        };
        watch.update(&frames.space);
        watch
    }

    pub fn words(&self) -> Vec<WatchedWord> {
        debugging::words_to_watch(self.watched.address, self.watched.length)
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

    /// Gives the earlier value, if it has changed.
    pub fn update(&mut self, space: &AddressSpace) -> Option<Value> {
        let bytes = (space.memory).bytes(self.watched.address, self.watched.length as usize);
        (std::mem::replace(&mut self.bytes, bytes) != self.bytes)
            .then(|| std::mem::replace(&mut self.value, self.watched.value(space)))
    }
}
