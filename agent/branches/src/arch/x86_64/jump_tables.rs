//! The tables through which a `switch` jumps.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use iced_x86::{Instruction, Mnemonic, OpKind, Register};
use whyhang_debuginfo::elf::Elf;

use super::LOOK_BACK;

const MAX_TABLES: usize = 1024;
const MAX_ENTRIES: u64 = 4096;

struct Table {
    start: u64,
    /// Position-independent code has 32-bit distances from the table's start.
    is_relative: bool,
}

/// The targets of the jumps through tables, by the jumps' indexes in `all`.
pub fn read(elf: &Elf, all: &[Instruction], ranges: &[Range<u64>]) -> BTreeMap<usize, Vec<u64>> {
    let jumps = (0..all.len()).filter(|&index| all[index].is_jmp_near_indirect());
    let tables = (jumps.take(MAX_TABLES)).filter_map(|index| Some((index, table_of(all, index)?)));
    let tables = Vec::from_iter(tables);
    let starts = BTreeSet::from_iter(tables.iter().map(|(_, table)| table.start));
    let targets = |(index, table): &(usize, Table)| {
        // A table ends where the next begins, or with the first entry that leaves the function.
        let width = if table.is_relative { 4 } else { 8 };
        let next = starts.iter().find(|&&start| start > table.start);
        let count = next.map_or(MAX_ENTRIES, |next| (next - table.start) / width);
        let entries = elf.bytes_at(table.start).chunks_exact(width as usize);
        let target = |entry: &[u8]| match entry.try_into() {
            Ok(distance) => {
                Some((table.start).wrapping_add_signed(i32::from_le_bytes(distance).into()))
            }
            Err(_) => entry.try_into().ok().map(u64::from_le_bytes),
        };
        let targets = (entries.take(count.min(MAX_ENTRIES) as usize))
            .map_while(target)
            .take_while(|target| ranges.iter().any(|range| range.contains(target)));
        let targets = Vec::from_iter(BTreeSet::from_iter(targets));
        (!targets.is_empty()).then_some((*index, targets))
    };
    tables.iter().filter_map(targets).collect()
}

fn table_of(all: &[Instruction], index: usize) -> Option<Table> {
    let absolute = |it: &Instruction| {
        (it.memory_base() == Register::None && it.memory_index_scale() == 8).then(|| Table {
            start: it.memory_displacement64(),
            is_relative: false,
        })
    };
    let jump = &all[index];
    if jump.op0_kind() == OpKind::Memory {
        return absolute(jump);
    }
    let mut near = all[..index].iter().rev().take(LOOK_BACK);
    let made = near.find(|it| it.op0_register() == jump.op0_register())?;
    if made.mnemonic() != Mnemonic::Add {
        return absolute(made);
    }
    // The table's address may have been loaded long before, outside a loop.
    let mut loads = all[..index].iter().rev().chain(&all[index..]);
    let load = loads.find(|it| {
        it.mnemonic() == Mnemonic::Lea
            && it.is_ip_rel_memory_operand()
            && [made.op1_register(), made.op0_register()].contains(&it.op0_register())
    })?;
    Some(Table {
        start: load.ip_rel_memory_address(),
        is_relative: true,
    })
}
