//! Telling from bytecode whether a nap belongs to a loop that polls MPI, such as
//! `while not request.Test(): time.sleep(0.01)`.

use std::ops::RangeInclusive;

use whyhang_model::{CallKind, MpiCall};
use whyhang_target::memory::Memory;

use super::objects::ObjectReader;
use super::threads::RawFrame;

/// The instructions that matter, with the forms that a running interpreter turns them into.
struct Opcodes {
    extend: u8,
    jumps: &'static [u8],
    attribute_loads: &'static [RangeInclusive<u8>],
}

fn opcodes(minor: u8) -> Opcodes {
    let (extend, jumps, attribute_loads): (_, &[u8], &[_]) = match minor {
        ..=10 => (144, &[113, 114, 115], &[106..=106, 160..=160]),
        11 => (
            144,
            &[38, 140, 173, 174, 175, 176],
            &[39..=43, 56..=59, 62..=63, 106..=106, 160..=160],
        ),
        12 => (144, &[140], &[70..=70, 72..=73, 76..=82, 106..=106]),
        13 => (71, &[77], &[82..=82, 191..=202]),
        _ => (69, &[75, 175, 176], &[80..=80, 177..=189]),
    };
    Opcodes {
        extend,
        jumps,
        attribute_loads,
    }
}

impl<M: Memory> ObjectReader<'_, M> {
    /// Whether the innermost loop around the frame's instruction calls a method like `Test`.
    pub fn polls(&self, frame: &RawFrame) -> Option<bool> {
        let (layout, code) = (self.layout, frame.code.address);
        let bytecode = match layout.minor {
            ..11 => self.bytes(self.word(code, layout.code.bytecode)?),
            _ => self.exactly(
                code,
                layout.code.bytecode,
                self.length(code)?.checked_mul(2)?,
            ),
        }?;
        let names = self.tuple(self.word(code, layout.code.names)?)?;
        let is_poll = |index: usize| {
            let call = MpiCall::from_symbol(&format!("MPI_{}", self.text(*names.get(index)?)?))?;
            // `kind` goes by prefixes, and programs have a `test_data` of their own.
            let rest = call.name().strip_prefix("MPI_Test").unwrap_or_default();
            Some(call.kind() == CallKind::Polling && ["", "all", "any", "some"].contains(&rest))
        };
        let mut used = attributes_in_loop(layout.minor, &bytecode, frame.instruction? as usize / 2);
        used.sort_unstable();
        used.dedup();
        Some(used.into_iter().any(|index| is_poll(index) == Some(true)))
    }
}

/// Indexes into the code's names. The caches between instructions are read as instructions too,
/// and seldom look like one of these.
fn attributes_in_loop(minor: u8, bytecode: &[u8], current: usize) -> Vec<usize> {
    let (opcodes, mut extended) = (opcodes(minor), 0u32);
    let instructions = bytecode.as_chunks().0.iter().map(|&[opcode, low]| {
        let argument = extended << 8 | u32::from(low);
        extended = if opcode == opcodes.extend {
            argument
        } else {
            0
        };
        (opcode, argument as usize)
    });
    let instructions = Vec::from_iter(instructions);
    let later = instructions.iter().enumerate().skip(current);
    let jumps = later.filter(|(_, (opcode, _))| opcodes.jumps.contains(opcode));
    let loops = jumps.filter_map(|(at, &(_, argument))| {
        let start = match minor {
            9 => argument / 2,
            10 => argument,
            11 | 12 => (at + 1).checked_sub(argument)?,
            _ => (at + 2).checked_sub(argument)?,
        };
        (start <= current).then_some((start, at))
    });
    let body = loops
        .max()
        .map_or(&[][..], |(start, end)| &instructions[start..end]);
    let loads = body.iter().filter(|(opcode, _)| {
        let mut ranges = opcodes.attribute_loads.iter();
        ranges.any(|range| range.contains(opcode))
    });
    // From 3.12 on, the lowest bit says whether it is a method.
    (loads.map(|(_, argument)| argument >> u8::from(minor >= 12))).collect()
}
