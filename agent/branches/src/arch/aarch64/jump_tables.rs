//! The tables through which a `switch` jumps.
//!
//! An entry has one, two or four bytes, and gives a distance from a label. Nearly any byte would
//! lead into the function, so a table's length is taken from the check of its index.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use whyhang_debuginfo::arch::aarch64::branches::Branch;
use whyhang_debuginfo::elf::Elf;
use whyhang_target::arch::aarch64::INSTRUCTION_BYTES;
use yaxpeax_arm::armv8::a64::{Opcode, Operand, ShiftStyle, SizeCode};

use super::Access;
use super::listing::{Listing, copied};

const MAX_TABLES: usize = 1024;
const MAX_ENTRIES: u64 = 4096;
/// Of instructions passed on all ways back from a table to the checks of its index.
const MAX_CHECK_STEPS: u32 = 256;
const FIRST_PRESERVED: u16 = 19;

struct Table {
    /// There are several only if it is not certain which is meant.
    starts: BTreeSet<u64>,
    label: u64,
    count: Option<u64>,
    bytes: u8,
    is_signed: bool,
    shift: u8,
}

/// The targets of the jumps through tables, by the jumps' indexes.
pub fn read(elf: &Elf, listing: &Listing, ranges: &[Range<u64>]) -> BTreeMap<usize, Vec<u64>> {
    let jumps = listing.computed_jumps.iter().take(MAX_TABLES);
    let tables = Vec::from_iter(jumps.filter_map(|&jump| Some((jump, table_of(listing, jump)?))));
    let starts = BTreeSet::from_iter(tables.iter().flat_map(|(_, table)| &table.starts));
    let targets = |(jump, table): &(usize, Table)| {
        let from = |&start: &u64| {
            let next = starts.iter().find(|&&&next| next > start);
            let room = next.map_or(MAX_ENTRIES, |&&next| {
                (next - start) / u64::from(table.bytes)
            });
            table.targets(elf.bytes_at(start), room.min(MAX_ENTRIES), ranges)
        };
        let targets = BTreeSet::from_iter(table.starts.iter().filter_map(from).flatten());
        (!targets.is_empty()).then(|| (*jump, Vec::from_iter(targets)))
    };
    tables.iter().filter_map(targets).collect()
}

impl Table {
    /// `room` is the number of entries that fit before the next table.
    fn targets(&self, data: &[u8], room: u64, ranges: &[Range<u64>]) -> Option<Vec<u64>> {
        let target = |entry: &[u8]| {
            let is_negative = self.is_signed && entry.last().is_some_and(|&high| high >= 0x80);
            let mut distance = [if is_negative { 0xff } else { 0 }; 8];
            distance[..entry.len()].copy_from_slice(entry);
            (self.label).wrapping_add(u64::from_le_bytes(distance) << self.shift)
        };
        let is_inside = |target: &u64| {
            target.is_multiple_of(INSTRUCTION_BYTES) && ranges.iter().any(|it| it.contains(target))
        };
        let entries = data.chunks_exact(self.bytes.into()).map(target);
        let Some(count) = self.count.filter(|&count| count <= MAX_ENTRIES) else {
            let all = entries.take(room as usize).take_while(is_inside);
            return (self.bytes == 4 && self.count.is_none()).then(|| all.collect());
        };
        let mut all = Vec::from_iter(entries.take(count as usize));
        // A case that cannot occur has no code, and may lie at the very end.
        all.retain(|target| is_inside(target) || ranges.iter().all(|it| it.end != *target));
        all.iter().all(is_inside).then_some(all)
    }
}

/// `ldrb entry, [start, index]`, `add target, label, entry, sxtb 2`, and then `br target`.
fn table_of(listing: &Listing, jump: usize) -> Option<Table> {
    let Branch::IndirectJump(target) = listing.branch(jump)? else {
        return None;
    };
    let (at, sum) = listing.definition(jump, target as u16)?;
    let (
        Opcode::ADD,
        Operand::Register(SizeCode::X, left) | Operand::RegisterOrSP(SizeCode::X, left),
        Operand::RegShift(style, shift, _, right),
    ) = (sum.opcode, sum.operands[1], sum.operands[2])
    else {
        return None;
    };
    let table = |label, entry| {
        let (loaded_at, load) = listing.definition(at, entry)?;
        let load = Access::of(&load).filter(|it| it.is_load && it.bytes <= 4)?;
        let Operand::RegRegOffset(start, index, ..) = load.address else {
            return None;
        };
        let is_signed = match (style, load.bytes) {
            (ShiftStyle::SXTB, 1) | (ShiftStyle::SXTH, 2) | (ShiftStyle::SXTW, 4) => true,
            (ShiftStyle::LSL, _) => load.is_signed,
            _ => return None,
        };
        let mut labels = listing.addresses(at, label);
        let (search, mut steps) = (CheckSearch::new(index), MAX_CHECK_STEPS);
        Some(Table {
            starts: listing.addresses(loaded_at, start),
            label: labels.pop_first().filter(|_| labels.is_empty())?,
            count: search.before(listing, loaded_at, &mut steps),
            bytes: load.bytes,
            is_signed,
            shift,
        })
    };
    table(left, right).or_else(|| table(right, left).filter(|_| shift == 0))
}

/// A walk backward from the load of an entry.
#[derive(Clone, Copy)]
struct CheckSearch {
    /// The register from which the index comes.
    index: u16,
    check: Check,
}

#[derive(Clone, Copy)]
enum Check {
    NotSeen,
    /// A branch has required that something is below a limit, or else at most as high.
    Required {
        includes_limit: bool,
    },
    /// What is in `register` has been found below `count`.
    Compared {
        register: u16,
        count: u64,
    },
}

impl CheckSearch {
    fn new(index: u16) -> Self {
        let check = Check::NotSeen;
        Self { index, check }
    }

    /// How many values the index can have, if that is checked on every way to the instruction `at`.
    fn before(self, listing: &Listing, at: usize, steps: &mut u32) -> Option<u64> {
        if let Check::Compared { register, count } = self.check
            && register == self.index
        {
            return Some(count);
        }
        *steps = steps.checked_sub(1)?;
        // No index comes in a register that a call has changed, so that call never returns.
        let ways = listing.predecessors(at)?.into_iter().filter(|&from| {
            self.index >= FIRST_PRESERVED || !matches!(listing.branch(from), Some(Branch::Call(_)))
        });
        let counts = ways.map(|from| self.across(listing, from, listing.all[at].0, steps));
        counts.collect::<Option<Vec<_>>>()?.into_iter().max()
    }

    /// The instruction `at` has led to the address `next`.
    fn across(mut self, listing: &Listing, at: usize, next: u64, steps: &mut u32) -> Option<u64> {
        let (writes, instruction) = (listing.writes(at), listing.decoded(at));
        let parts = instruction.map(|it| (it.opcode, it.operands));
        match (&mut self.check, parts) {
            (Check::NotSeen, Some((Opcode::Bcc(condition), _))) => {
                let is_taken = listing.branch(at) == Some(Branch::Conditional(next));
                // `lo` and `ls`.
                if let holding @ (3 | 9) = condition ^ u8::from(!is_taken) {
                    let includes_limit = holding == 9;
                    self.check = Check::Required { includes_limit };
                }
            }
            (&mut Check::Required { includes_limit }, _) if writes.flags => {
                let (Opcode::SUBS, [_, Operand::RegisterOrSP(_, register), limit, _]) = parts?
                else {
                    return None;
                };
                let (Operand::Immediate(limit), 0) = (limit, writes.general) else {
                    return None;
                };
                let count = u64::from(limit) + u64::from(includes_limit);
                self.check = Check::Compared { register, count };
            }
            (Check::Compared { register, .. }, _) if writes.has_general(*register) => {
                *register = source(listing, at)?.0;
            }
            _ => {}
        }
        if !writes.has_general(self.index) {
            return self.before(listing, at, steps);
        }
        let (index, mask) = source(listing, at)?;
        let by_mask = (mask < 0xff).then(|| mask + 1);
        Self { index, ..self }
            .before(listing, at, steps)
            .or(by_mask)
    }
}

/// The register of which the instruction copies the low bits, and a mask of those.
fn source(listing: &Listing, at: usize) -> Option<(u16, u64)> {
    use Operand::{Imm64, Immediate, Register};
    let it = listing.decoded(at)?;
    let (from, mask) = match (it.opcode, &it.operands[1..]) {
        (Opcode::AND, &[Register(_, from), Immediate(mask), _]) => (from, mask.into()),
        (Opcode::AND, &[Register(_, from), Imm64(mask), _]) => (from, mask),
        (Opcode::UBFM, &[Register(_, from), Immediate(0), Immediate(top)]) => {
            (from, u64::MAX >> (63 - top))
        }
        (Opcode::SBFM, &[Register(_, from), Immediate(0), _]) => (from, u64::MAX),
        _ => (copied(&it)?, u64::MAX),
    };
    (mask & mask.wrapping_add(1) == 0).then_some((from, mask))
}
