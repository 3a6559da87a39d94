//! Where a step over or into one source line ends. The rules are those that gdb's users know.
//!
//! The line is not stepped by instructions, since one line may be a loop over a whole array.
//! Its code is followed to every way out, and the thread runs to a breakpoint at one of them.

use std::collections::HashSet;
use std::sync::Arc;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction};
use whyhang_debuginfo::binary::{Binary, BinaryAddress};
use whyhang_debuginfo::dwarf::code::UnitCode;
use whyhang_debuginfo::dwarf::line_table::FileLine;

/// Past this, the thread stops at the edge of what was followed, and is led on from there.
const MAX_INSTRUCTIONS: usize = 20_000;

/// All addresses here are link-time ones.
#[derive(Clone)]
pub struct LineStep {
    pub binary: Arc<Binary>,
    pub code: Arc<UnitCode>,
    /// The function that is stepped in, after those that it is inlined into.
    pub functions: Vec<usize>,
    pub line: Option<FileLine>,
    /// The start of the row that the thread is in. Nothing is decided within it.
    pub row: Option<u64>,
    pub manner: Manner,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Manner {
    Over,
    Into,
    /// Out of an inlined function.
    Out,
}

#[derive(PartialEq)]
pub enum Verdict {
    Stop {
        hidden: usize,
    },
    GoOn,
    /// The thread is in the middle of another line, which it has to finish.
    Adopt,
}

/// An instruction that is stepped alone, since only that shows where it leads.
#[derive(Clone, Copy, PartialEq)]
pub enum Leap {
    Call,
    Jump,
    Return,
}

#[derive(Default)]
pub struct Exits {
    /// Where a verdict is due.
    pub judged: Vec<u64>,
    pub others: Vec<u64>,
}

impl LineStep {
    /// For the function at `place` that has `below` others inlined into it there.
    pub fn new(place: &BinaryAddress, code: Arc<UnitCode>, below: usize, manner: Manner) -> Self {
        let mut functions = code.functions_at(place.offset);
        let callees = functions.split_off(functions.len().saturating_sub(below).max(1));
        let row = code.lines.at(place.offset);
        Self {
            binary: Arc::clone(&place.binary),
            line: match callees.first() {
                Some(&callee) => code.scopes[callee].call,
                None => row.and_then(|row| row.line),
            },
            row: row.map(|row| row.address),
            functions,
            code,
            manner,
        }
    }

    pub fn is_in_function(&self, address: u64) -> bool {
        self.code.scopes[self.functions[0]].holds(address)
    }

    pub fn row_of(&self, address: u64) -> Option<u64> {
        let row = self.code.lines.at(address).map(|row| row.address);
        row.filter(|_| self.manner != Manner::Out)
    }

    pub fn verdict(&self, address: u64) -> Verdict {
        let all = self.code.functions_at(address);
        let hidden = self.code.unentered(&all, address);
        let entered = &all[..all.len() - hidden];
        let (is_same, stop) = (entered == self.functions, Verdict::Stop { hidden });
        let is_into = self.manner == Manner::Into;
        let Some(row) = self.code.lines.at(address) else {
            return stop;
        };
        let begins_other = row.address == address && row.line != self.line;
        match () {
            () if self.manner == Manner::Out && all.starts_with(&self.functions) => Verdict::GoOn,
            () if self.manner == Manner::Out => stop,
            () if is_same && hidden > 0 => {
                match (
                    self.code.scopes[all[entered.len()]].call == self.line,
                    is_into,
                ) {
                    (true, true) => Verdict::Stop { hidden: hidden - 1 },
                    (true, false) => Verdict::GoOn,
                    (false, _) => stop,
                }
            }
            () if !is_same && entered.starts_with(&self.functions) => match is_into {
                true => stop,
                false => Verdict::GoOn,
            },
            () if begins_other && row.starts_statement => stop,
            () if is_same && (begins_other || row.line == self.line) => Verdict::GoOn,
            () => Verdict::Adopt,
        }
    }

    pub fn adopt(&mut self, address: u64) {
        self.functions = self.code.functions_at(address);
        let entered = self.functions.len() - self.code.unentered(&self.functions, address);
        self.line = match self.functions.split_off(entered).first() {
            Some(&callee) => self.code.scopes[callee].call,
            None => self.code.lines.at(address).and_then(|row| row.line),
        };
    }

    fn decode(&self, address: u64) -> Instruction {
        let bytes = self.binary.elf.bytes_at(address);
        let bytes = &bytes[..bytes.len().min(16)];
        Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode()
    }

    pub fn leap(&self, address: u64) -> Option<Leap> {
        let instruction = self.decode(address);
        let is_call = instruction.is_call_near() || instruction.is_call_near_indirect();
        match instruction.flow_control() {
            FlowControl::Return => Some(Leap::Return),
            _ if is_call => (self.manner == Manner::Into).then_some(Leap::Call),
            // The decoder does not know every instruction that a processor does.
            FlowControl::IndirectBranch | FlowControl::Exception => Some(Leap::Jump),
            FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch => {
                (!self.is_in_function(instruction.near_branch_target())).then_some(Leap::Jump)
            }
            _ => None,
        }
    }

    /// For a thread at `start`, which is no leap.
    pub fn exits(&self, start: u64) -> Exits {
        let (mut exits, mut seen, mut work) =
            (Exits::default(), HashSet::from([start]), vec![start]);
        while let Some(address) = work.pop() {
            let instruction = self.decode(address);
            let (next, target) = (instruction.next_ip(), instruction.near_branch_target());
            let successors = match instruction.flow_control() {
                FlowControl::UnconditionalBranch => [Some(target), None],
                FlowControl::ConditionalBranch => [Some(target), Some(next)],
                _ => [Some(next), None],
            };
            let row = self.row_of(address);
            for to in successors.into_iter().flatten() {
                let is_new_row = row.is_none() || self.row_of(to) != row;
                if !self.is_in_function(to) {
                    // After a call that never returns.
                } else if is_new_row && self.verdict(to) != Verdict::GoOn {
                    exits.judged.push(to);
                } else if !seen.insert(to) {
                } else if seen.len() > MAX_INSTRUCTIONS || self.leap(to).is_some() {
                    exits.others.push(to);
                } else {
                    work.push(to);
                }
            }
        }
        exits
    }
}
