//! What a branch compares, and where those operands come from.

use gimli::{AArch64, Register};
use whyhang_debuginfo::arch::aarch64::branches::Branch;
use whyhang_debuginfo::binary::Binary;
use whyhang_eval::Storage;
use whyhang_target::arch::aarch64::INSTRUCTION_BYTES;
use whyhang_target::arch::{Architecture, Registers};
use whyhang_target::memory::Copies;
use yaxpeax_arm::armv8::a64::{Instruction, Opcode, Operand};

use super::Access;
use super::listing::{Listing, copied, own_address};

/// The address of a global is looked for this far from a compare.
const REACH_BYTES: u64 = 16 << 10;
/// Of those that one branch tests, through `ccmp` and `cset`.
const MAX_COMPARES: usize = 8;

/// The instruction whose result the branch at `index` tests. `cbz` and `tbz` are their own.
pub fn of_branch(listing: &Listing, index: usize) -> usize {
    let tests_flags = listing.all[index].1 >> 24 == 0x54;
    let is_table = matches!(listing.branch(index), Some(Branch::IndirectJump(_)));
    let compare = (tests_flags || is_table).then(|| flags_of(listing, index));
    compare.flatten().unwrap_or(index)
}

fn flags_of(listing: &Listing, index: usize) -> Option<usize> {
    let setter = listing.near(index).find(|&it| listing.writes(it).flags);
    setter.filter(|&it| listing.branch(it).is_none())
}

pub fn counts_to_constant(listing: &Listing, compare: usize) -> bool {
    let counter = || {
        let it = listing.decoded(compare)?;
        match (it.opcode, it.operands) {
            (Opcode::CBZ | Opcode::CBNZ, [counter, ..]) => general(counter),
            (Opcode::SUBS | Opcode::ADDS, [_, counter, limit, _]) if is_constant(limit) => {
                general(counter)
            }
            _ => None,
        }
    };
    counter().is_some_and(|counter| is_stepped(listing, compare + 1, counter).is_some())
}

/// Whether `register` has got a constant added, just before `index`. Unoptimised code stores a
/// counter and loads it again.
fn is_stepped(listing: &Listing, index: usize, register: u16) -> Option<()> {
    let writer = |index, register| {
        let found = (listing.near(index)).find(|&it| listing.writes(it).has_general(register))?;
        Some((found, listing.decoded(found)?))
    };
    let (at, mut made) = writer(index, register)?;
    if let Some(load) = Access::of(&made) {
        let access = |at| Some((at, Access::of(&listing.decoded(at)?)?));
        let mut accesses = listing.near(at).filter_map(access);
        let (at, store) = accesses.find(|(_, it)| !it.is_load && it.address == load.address)?;
        made = writer(at, general(store.first)?)?.1;
    }
    let [to, from, step, _] = made.operands;
    let adds = matches!(
        made.opcode,
        Opcode::ADD | Opcode::ADDS | Opcode::SUB | Opcode::SUBS
    );
    (adds && general(to) == general(from) && is_constant(step)).then_some(())
}

fn is_constant(operand: Operand) -> bool {
    matches!(operand, Operand::Immediate(_) | Operand::ImmShift(..))
}

fn general(operand: Operand) -> Option<u16> {
    match operand {
        Operand::Register(_, number @ ..31)
        | Operand::RegisterOrSP(_, number @ ..31)
        | Operand::RegShift(.., number @ ..31) => Some(number),
        _ => None,
    }
}

fn dwarf_number(operand: Operand) -> Option<u16> {
    match operand {
        Operand::SIMDRegister(_, number) => Some(AArch64::V0.0 + number),
        _ => general(operand),
    }
}

pub fn compared(binary: &Binary, start: u64, compare: u64) -> Vec<(u64, Storage)> {
    let function = binary.unwind_rule(compare).map(|it| it.function.clone());
    let function = function.unwrap_or(start..compare.saturating_add(INSTRUCTION_BYTES));
    let around = function.start.max(compare.saturating_sub(REACH_BYTES))
        ..function.end.min(compare.saturating_add(REACH_BYTES));
    let search = OperandSearch {
        binary,
        listing: Listing::new(&binary.elf, &[around]),
        start,
    };
    let mut open = Vec::from_iter(search.listing.all.iter().position(|it| it.0 == compare));
    let mut found = Vec::new();
    for _ in 0..MAX_COMPARES {
        let Some(index) = open.pop() else { break };
        // Those that come first in the code are found last.
        found.splice(..0, search.operands(index, &mut open).unwrap_or_default());
    }
    found
}

struct OperandSearch<'a> {
    binary: &'a Binary,
    listing: Listing,
    /// Of the compare's block.
    start: u64,
}

impl OperandSearch<'_> {
    /// Adds the earlier compares whose results it uses to `open`.
    fn operands(&self, index: usize, open: &mut Vec<usize>) -> Option<Vec<(u64, Storage)>> {
        use Opcode::*;
        let (listing, compare) = (&self.listing, self.listing.decoded(index)?);
        let read = match compare.opcode {
            CBZ | CBNZ | TBZ | TBNZ => &compare.operands[..1],
            CCMP | CCMN | FCMP | FCMPE | FCCMP | FCCMPE => &compare.operands[..2],
            SUBS | ADDS | ANDS | BICS => &compare.operands[1..3],
            _ => return None,
        };
        if matches!(compare.opcode, CCMP | CCMN | FCCMP | FCCMPE) {
            open.extend(flags_of(listing, index));
        }
        let mut found = Vec::new();
        for register in read.iter().filter_map(|&it| dwarf_number(it)) {
            found.push((listing.all[index].0, Storage::Register(register)));
            match self.origin(index, register, &mut found) {
                Some((at, _, made)) if made.opcode == CSINC => open.extend(flags_of(listing, at)),
                Some((at, register, made)) => {
                    let storage = self.loaded(at, register, &made);
                    found.extend(storage.map(|it| (listing.all[at].0, it)));
                }
                None => {}
            }
        }
        Some(found)
    }

    /// The instruction of the block that has made the value in `register`, and where it has put
    /// that. Masks and copies are passed over. A variable may lie at either end of a copy, so both
    /// are added to `found`.
    fn origin(
        &self,
        index: usize,
        mut register: u16,
        found: &mut Vec<(u64, Storage)>,
    ) -> Option<(usize, u16, Instruction)> {
        let listing = &self.listing;
        let mut block = (0..index)
            .rev()
            .take_while(|&it| listing.all[it].0 >= self.start);
        loop {
            let mut passed = block.by_ref().inspect(|&at| {
                let copy = listing
                    .decoded(at)
                    .filter(|it| copied(it) == Some(register));
                let to = copy.and_then(|it| general(it.operands[0]));
                found.extend(to.map(|to| (listing.all[at + 1].0, Storage::Register(to))));
            });
            let at = passed.find(|&it| match register.checked_sub(AArch64::V0.0) {
                Some(vector) => listing.writes(it).vectors >> vector & 1 != 0,
                None => listing.writes(it).has_general(register),
            })?;
            let made = listing.decoded(at)?;
            let masked = match (made.opcode, made.operands[2]) {
                (Opcode::AND | Opcode::EOR, Operand::Immediate(_) | Operand::Imm64(_)) => {
                    general(made.operands[1])
                }
                _ => None,
            };
            match masked.or(copied(&made)) {
                Some(source) => {
                    // A variable often comes to life only with the copy.
                    let held_at = at + usize::from(source != register);
                    found.push((listing.all[held_at].0, Storage::Register(source)));
                    register = source;
                }
                None => return Some((at, register, made)),
            }
        }
    }

    /// From where the instruction at `index` loads `register`.
    fn loaded(&self, index: usize, register: u16, load: &Instruction) -> Option<Storage> {
        let load = Access::of(load).filter(|it| it.is_load)?;
        let (_, within) = (load.registers()).find(|it| dwarf_number(it.0) == Some(register))?;
        let Operand::RegPreIndex(base, offset, false) = load.address else {
            return None;
        };
        let offset = within + i64::from(offset);
        if !matches!(Register(base), AArch64::SP | AArch64::X29) {
            let address = self.address(index, base)?;
            return Some(Storage::Static(address.wrapping_add_signed(offset)));
        }
        let mut registers = Registers::unknown(Architecture::Aarch64);
        registers.set(Register(base), Some(0));
        let rule = self.binary.unwind_rule(self.listing.all[index].0);
        let cfa = rule.and_then(|rule| rule.cfa(&registers, &Copies::default()));
        Some(Storage::Frame {
            base,
            from_base: offset,
            from_cfa: cfa.map(|cfa| offset.wrapping_sub_unsigned(cfa)),
        })
    }

    /// The link-time address in `register`, which the code has made or has taken from the global
    /// offset table.
    fn address(&self, index: usize, register: u16) -> Option<u64> {
        let only = |index, register| {
            let mut all = self.listing.addresses(index, register);
            all.pop_first().filter(|_| all.is_empty())
        };
        let (at, made) = self.listing.definition(index, register)?;
        let Some(Operand::RegPreIndex(table, offset, false)) =
            Access::of(&made).map(|it| it.address)
        else {
            return only(index, register);
        };
        let slot = only(at, table)?.wrapping_add_signed(offset.into());
        own_address(&self.binary.elf, slot)
    }
}
