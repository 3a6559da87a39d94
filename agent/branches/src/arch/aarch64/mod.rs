//! Where aarch64 instructions lead.

mod accesses;
mod compares;
mod jump_tables;
mod listing;
mod writes;

use std::collections::BTreeSet;
use std::ops::Range;

use whyhang_debuginfo::arch::BranchTarget;
use whyhang_debuginfo::arch::aarch64::branches::{self, Branch};
use whyhang_debuginfo::arch::aarch64::words;
use whyhang_debuginfo::elf::Elf;
use whyhang_target::arch::aarch64::INSTRUCTION_BYTES;

pub use self::accesses::Access;
pub use self::compares::compared;
pub use self::listing::instructions;
use self::listing::{Listing, own_address};
pub use self::writes::{Stored, Writes};
use super::{Callee, Flow, LOOK_BACK};

/// `stp x16, x30, [sp, #-16]!`
const PUSH_FOR_LOADER: u32 = 0xa9bf_7bf0;

pub fn decode(elf: &Elf, ranges: &[Range<u64>]) -> Vec<(Range<u64>, Flow)> {
    let listing = Listing::new(elf, ranges);
    let mut tables = jump_tables::read(elf, &listing, ranges);
    let mut labels = BTreeSet::from_iter(listing.labels());
    labels.extend(tables.values().flatten());
    labels.extend(ranges.iter().map(|range| range.start));
    let direct = |target| match ranges.iter().any(|range| range.contains(&target)) {
        true => target,
        false => behind_veneer(elf, target),
    };
    let flow = |(index, &(address, word)): (usize, &(u64, u32))| {
        let end = address + INSTRUCTION_BYTES;
        // Another path may bring another value, so only the code since the last label counts.
        let loaded = |register| {
            let start = *labels.range(..=address).next_back()?;
            let code = elf.bytes_at(start).get(..(end - start) as usize)?;
            branches::loaded_target(code, end, register)
        };
        let callee = |register| match loaded(register) {
            Some(BranchTarget::Direct(target)) => Callee::Direct(target),
            Some(BranchTarget::Slot(slot)) => {
                own_address(elf, slot).map_or(Callee::Slot(slot), Callee::Direct)
            }
            None => Callee::Unknown,
        };
        let flow = match Branch::of(word, address) {
            None => Flow::Next,
            Some(Branch::Call(target)) => Flow::Call(Callee::Direct(direct(target))),
            Some(Branch::IndirectCall(register)) => Flow::Call(callee(register)),
            Some(Branch::Jump(target)) => Flow::Jump(Callee::Direct(direct(target))),
            Some(Branch::IndirectJump(register)) => match tables.remove(&index) {
                Some(table) => branch(&listing, index, table),
                None => Flow::Jump(callee(register)),
            },
            Some(Branch::Conditional(target)) => branch(&listing, index, vec![target, end]),
            Some(Branch::Return) => Flow::Return,
            Some(Branch::Trap) => Flow::Trap,
        };
        (address..end, flow)
    };
    listing.all.iter().enumerate().map(flow).collect()
}

pub fn stub_slot(elf: &Elf, address: u64) -> Option<u64> {
    // Imports that are not yet bound lead to the table's first entry, which calls the loader.
    let code = elf.bytes_at(address);
    (words(code).take(2).all(|word| word != PUSH_FOR_LOADER)).then_some(())?;
    match branches::stub(code, address)?.target {
        BranchTarget::Slot(slot) => Some(slot),
        BranchTarget::Direct(_) => None,
    }
}

/// A call reaches 128 MiB. The linker takes it further through a veneer.
fn behind_veneer(elf: &Elf, address: u64) -> u64 {
    match branches::stub(elf.bytes_at(address), address).map(|stub| stub.target) {
        Some(BranchTarget::Direct(target)) => target,
        _ => address,
    }
}

fn branch(listing: &Listing, index: usize, targets: Vec<u64>) -> Flow {
    let compare = compares::of_branch(listing, index);
    Flow::Branch {
        targets,
        compare: listing.all[compare].0,
        counts_to_constant: compares::counts_to_constant(listing, compare),
    }
}
