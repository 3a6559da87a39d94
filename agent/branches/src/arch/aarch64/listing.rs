//! A function's instructions, and which of them may have made the value of a register.

use std::cell::Cell;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;

use whyhang_debuginfo::arch::aarch64::branches::Branch;
use whyhang_debuginfo::arch::aarch64::{decode, words};
use whyhang_debuginfo::elf::Elf;
use whyhang_target::arch::aarch64::INSTRUCTION_BYTES;
use yaxpeax_arm::armv8::a64::{Instruction, Opcode, Operand, ShiftStyle};

use super::{LOOK_BACK, Writes};

/// Of instructions passed, in all searches of one function.
const MAX_STEPS: u32 = 1 << 22;
/// `adrp`, `add` and some copies.
const MAX_ADDRESS_PARTS: u32 = 5;

/// The instructions in `range`, each with its address.
pub fn instructions(elf: &Elf, range: Range<u64>) -> impl Iterator<Item = (u64, u32)> {
    let length = range.end.saturating_sub(range.start) as usize;
    let code = elf.bytes_at(range.start).get(..length).unwrap_or_default();
    (range.step_by(INSTRUCTION_BYTES as usize).zip(words(code)))
        .map(|(address, word)| (address, displaced(elf, address, word).unwrap_or(word)))
}

/// To work around the Cortex-A53's erratum 843419, linkers replace a load or store at the start of a
/// page with a jump to a copy, which jumps back.
fn displaced(elf: &Elf, address: u64, word: u32) -> Option<u32> {
    (address & 0xfff <= 8).then_some(())?;
    let Branch::Jump(copy) = Branch::of(word, address)? else {
        return None;
    };
    let mut code = words(elf.bytes_at(copy));
    let moved = code.next().filter(|it| it & 0x3b00_0000 == 0x3900_0000)?;
    let back = Branch::of(code.next()?, copy.wrapping_add(INSTRUCTION_BYTES))?;
    (back == Branch::Jump(address + INSTRUCTION_BYTES)).then_some(moved)
}

/// Instructions are named by their indexes in `all`.
pub struct Listing {
    pub all: Vec<(u64, u32)>,
    pub computed_jumps: Vec<usize>,
    jumps_to: HashMap<u64, Vec<usize>>,
    steps: Cell<u32>,
}

impl Listing {
    pub fn new(elf: &Elf, ranges: &[Range<u64>]) -> Self {
        let all = Vec::from_iter((ranges.iter()).flat_map(|it| instructions(elf, it.clone())));
        let (mut jumps_to, mut computed_jumps) = (HashMap::<_, Vec<_>>::new(), Vec::new());
        for (index, &(address, word)) in all.iter().enumerate() {
            match Branch::of(word, address) {
                Some(Branch::Jump(target) | Branch::Conditional(target)) => {
                    jumps_to.entry(target).or_default().push(index);
                }
                Some(Branch::IndirectJump(_)) => computed_jumps.push(index),
                _ => {}
            }
        }
        Self {
            all,
            computed_jumps,
            jumps_to,
            steps: Cell::new(MAX_STEPS),
        }
    }

    /// The targets of direct jumps.
    pub fn labels(&self) -> impl Iterator<Item = u64> {
        self.jumps_to.keys().copied()
    }

    pub fn branch(&self, index: usize) -> Option<Branch> {
        Branch::of(self.all[index].1, self.all[index].0)
    }

    pub fn decoded(&self, index: usize) -> Option<Instruction> {
        decode(self.all[index].1)
    }

    pub fn writes(&self, index: usize) -> Writes {
        Writes::of(self.all[index].1)
    }

    /// The few that lie just before it, the nearest first.
    pub fn near(&self, index: usize) -> impl Iterator<Item = usize> + Clone + use<> {
        (index.saturating_sub(LOOK_BACK)..index).rev()
    }

    /// Those that may run just before it. None once the searches have taken too many steps.
    pub fn predecessors(&self, index: usize) -> Option<Vec<usize>> {
        let address = self.all[index].0;
        let above = index.checked_sub(1).filter(|&above| {
            use Branch::{Call, Conditional, IndirectCall};
            let branch = self.branch(above);
            self.all[above].0 + INSTRUCTION_BYTES == address
                && matches!(
                    branch,
                    None | Some(Conditional(_) | Call(_) | IndirectCall(_))
                )
        });
        let jumps = self.jumps_to.get(&address).into_iter().flatten();
        let mut found = Vec::from_iter(above.into_iter().chain(jumps.copied()));
        if found.is_empty() && index > 0 {
            found.clone_from(&self.computed_jumps);
        }
        let steps = self.steps.get().checked_sub(found.len() as u32 + 1);
        self.steps.set(steps.unwrap_or(0));
        steps.map(|_| found)
    }

    /// Those whose result may be in the general `register` when the one at `index` runs. The path
    /// through a call that never returns may add one too many.
    pub fn definitions(&self, index: usize, register: u16) -> Option<Vec<usize>> {
        let (mut found, mut seen, mut open) = (Vec::new(), HashSet::new(), vec![index]);
        while let Some(index) = open.pop() {
            for before in self.predecessors(index)? {
                match seen.insert(before) {
                    true if self.writes(before).has_general(register) => found.push(before),
                    true => open.push(before),
                    false => {}
                }
            }
        }
        Some(found)
    }

    pub fn definition(&self, index: usize, register: u16) -> Option<(usize, Instruction)> {
        match self.definitions(index, register)?[..] {
            [only] => Some((only, self.decoded(only)?)),
            _ => None,
        }
    }

    /// The link-time addresses that `register` may hold there, besides any other values.
    pub fn addresses(&self, index: usize, register: u16) -> BTreeSet<u64> {
        self.addresses_within(index, register, MAX_ADDRESS_PARTS)
    }

    fn addresses_within(&self, index: usize, register: u16, parts: u32) -> BTreeSet<u64> {
        let made_by = |index: usize| {
            let (address, it) = (self.all[index].0, self.decoded(index)?);
            let (starts, offset) = match (it.opcode, it.operands[1], it.operands[2]) {
                (Opcode::ADR, Operand::PCOffset(offset), _) => ([address].into(), offset),
                (Opcode::ADRP, Operand::PCOffset(offset), _) => ([address & !0xfff].into(), offset),
                (
                    Opcode::ADD,
                    Operand::RegisterOrSP(_, from @ ..31),
                    Operand::Immediate(offset),
                ) => {
                    let starts = self.addresses_within(index, from, parts.checked_sub(1)?);
                    (starts, offset.into())
                }
                _ => {
                    let from = copied(&it)?;
                    (self.addresses_within(index, from, parts.checked_sub(1)?), 0)
                }
            };
            Some((starts.into_iter()).map(move |start| start.wrapping_add_signed(offset)))
        };
        let definitions = self.definitions(index, register).into_iter().flatten();
        definitions.filter_map(made_by).flatten().collect()
    }
}

/// What a slot of the global offset table leads to, if that lies in the same binary. Linkers for
/// aarch64 leave such loads as they are. The slot of an import holds zero.
pub fn own_address(elf: &Elf, slot: u64) -> Option<u64> {
    let within = slot.checked_sub(elf.section(".got")?.sh_addr.get(object::LittleEndian))?;
    let entry = elf.section_bytes(".got")?.get(within as usize..)?;
    Some(u64::from_le_bytes(*entry.first_chunk()?)).filter(|&address| address != 0)
}

/// The register that a `mov` copies.
pub fn copied(instruction: &Instruction) -> Option<u16> {
    match (instruction.opcode, &instruction.operands[1..3]) {
        (
            Opcode::ORR,
            &[
                Operand::Register(_, 31),
                Operand::RegShift(ShiftStyle::LSL, 0, _, from @ ..31),
            ],
        ) => Some(from),
        _ => None,
    }
}
