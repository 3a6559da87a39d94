//! Where a step over or into one source line ends. The rules are those that gdb's users know.
//!
//! The line is not stepped by instructions, since one line may be a loop over a whole array.
//! Its code is followed to every way out, and the thread runs to a breakpoint at one of them.

use std::collections::HashSet;
use std::sync::Arc;

use whyhang_debuginfo::arch::control_flow::{ControlFlow, control_flow};
use whyhang_debuginfo::binary::{Binary, BinaryAddress};
use whyhang_debuginfo::dwarf::code::UnitCode;
use whyhang_debuginfo::dwarf::line_table::FileLine;

/// Past this, the thread stops at the edge of what was followed, and the step is planned anew from there.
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
    pub mode: StepMode,
    /// For `until`: nothing in the function up to this address ends the step.
    pub passes_up_to: Option<u64>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum StepMode {
    Over,
    Into,
    /// Out of an inlined function.
    Out,
}

#[derive(PartialEq)]
pub enum LineDecision {
    Stop {
        hidden: usize,
    },
    Continue,
    /// The thread is in the middle of another line, which it has to finish.
    SwitchLine,
}

/// An instruction that is stepped alone, since only that shows where it leads.
#[derive(Clone, Copy, PartialEq)]
pub enum Transfer {
    Call,
    Jump,
    Return,
}

#[derive(Default)]
pub struct LineExits {
    /// Where the step may end.
    pub possible_ends: Vec<u64>,
    pub others: Vec<u64>,
}

impl LineStep {
    /// For the function at `place` that has `below` others inlined into it there.
    pub fn new(place: &BinaryAddress, code: Arc<UnitCode>, below: usize, mode: StepMode) -> Self {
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
            mode,
            passes_up_to: None,
        }
    }

    pub fn is_in_function(&self, address: u64) -> bool {
        self.code.scopes[self.functions[0]].holds(address)
    }

    pub fn row_of(&self, address: u64) -> Option<u64> {
        let row = self.code.lines.at(address).map(|row| row.address);
        row.filter(|_| self.mode != StepMode::Out)
    }

    pub fn decide(&self, address: u64) -> LineDecision {
        let all = self.code.functions_at(address);
        let hidden = self.code.unentered(&all, address);
        let entered = &all[..all.len() - hidden];
        let (is_same, stop) = (entered == self.functions, LineDecision::Stop { hidden });
        let is_into = self.mode == StepMode::Into;
        let Some(row) = self.code.lines.at(address) else {
            return stop;
        };
        let begins_other = row.address == address && row.line != self.line;
        match () {
            () if self.mode == StepMode::Out && all.starts_with(&self.functions) => {
                LineDecision::Continue
            }
            () if self.mode == StepMode::Out => stop,
            () if self.passes_up_to >= Some(address) && all.starts_with(&self.functions) => {
                LineDecision::Continue
            }
            () if is_same && hidden > 0 => {
                match (
                    self.code.scopes[all[entered.len()]].call == self.line,
                    is_into,
                ) {
                    (true, true) => LineDecision::Stop { hidden: hidden - 1 },
                    (true, false) => LineDecision::Continue,
                    (false, _) => stop,
                }
            }
            () if !is_same && entered.starts_with(&self.functions) => match is_into {
                true => stop,
                false => LineDecision::Continue,
            },
            () if begins_other && row.starts_statement => stop,
            () if is_same && (begins_other || row.line == self.line) => LineDecision::Continue,
            () => LineDecision::SwitchLine,
        }
    }

    pub fn switch_line(&mut self, address: u64) {
        self.functions = self.code.functions_at(address);
        let entered = self.functions.len() - self.code.unentered(&self.functions, address);
        self.line = match self.functions.split_off(entered).first() {
            Some(&callee) => self.code.scopes[callee].call,
            None => self.code.lines.at(address).and_then(|row| row.line),
        };
    }

    fn decode(&self, address: u64) -> (ControlFlow, u64) {
        let elf = &self.binary.elf;
        let at = |address| control_flow(elf.architecture(), elf.bytes_at(address), address);
        // To avoid an erratum, a linker moves one instruction out of its function, and jumps back.
        let is_detour = |to, back| {
            !self.is_in_function(to)
                && matches!(at(to), (ControlFlow::Next, next) if at(next).0 == ControlFlow::Jump(back))
        };
        match at(address) {
            (ControlFlow::Jump(to), next) if self.is_in_function(next) && is_detour(to, next) => {
                (ControlFlow::Next, next)
            }
            decoded => decoded,
        }
    }

    pub fn transfer(&self, address: u64) -> Option<Transfer> {
        match self.decode(address).0 {
            ControlFlow::Return => Some(Transfer::Return),
            ControlFlow::Call => (self.mode == StepMode::Into).then_some(Transfer::Call),
            ControlFlow::Unknown => Some(Transfer::Jump),
            ControlFlow::Jump(to) | ControlFlow::Branch(to) => {
                (!self.is_in_function(to)).then_some(Transfer::Jump)
            }
            ControlFlow::Next => None,
        }
    }

    /// For a thread at `start`, whose instruction need not be stepped alone.
    pub fn exits(&self, start: u64) -> LineExits {
        let (mut exits, mut seen, mut work) =
            (LineExits::default(), HashSet::from([start]), vec![start]);
        while let Some(address) = work.pop() {
            let successors = match self.decode(address) {
                (ControlFlow::Jump(to), _) => [Some(to), None],
                (ControlFlow::Branch(to), next) => [Some(to), Some(next)],
                (_, next) => [Some(next), None],
            };
            let row = self.row_of(address);
            for to in successors.into_iter().flatten() {
                let is_new_row = row.is_none() || self.row_of(to) != row;
                if !self.is_in_function(to) {
                    // After a call that never returns.
                } else if is_new_row && self.decide(to) != LineDecision::Continue {
                    exits.possible_ends.push(to);
                } else if !seen.insert(to) {
                } else if seen.len() > MAX_INSTRUCTIONS || self.transfer(to).is_some() {
                    exits.others.push(to);
                } else {
                    work.push(to);
                }
            }
        }
        exits
    }
}
