//! Random instructions, each run by QEMU and by its statements.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use whyhang_debuginfo::arch::aarch64::branches::Branch;

use super::fragments::{Effects, effects};
use super::{NOP, instructions};
use crate::statements::{Address, Operand, Register, Statement, TARGET, TEMPORARIES, extend};

/// As `run_instructions.c` has them.
const WINDOW: u64 = 0x1000_0000;
const WINDOW_BYTES: u64 = 4096;
const CODE: u64 = 0x10_0000_0000;
const CASE_CODE_BYTES: u64 = 20;

/// The fixed and the free bits of groups of instructions.
const COMPARES: [(u32, u32); 5] = [
    (0x3100_0000, 0xc000_1fff),
    (0x2b00_0000, 0xc0df_0fff),
    (0x2b20_0000, 0xc01f_e7ff),
    (0x6a00_0000, 0x80ff_0fff),
    (0x7200_0000, 0x803f_7fff),
];
const CONDITIONAL_COMPARES: [(u32, u32); 2] = [(0x3a40_0000, 0xc01f_fbef), (NOP, 0)];
const CHOICES: [(u32, u32); 1] = [(0x1a80_0000, 0xc01f_f7ff)];
#[rustfmt::skip]
const OTHERS: [(u32, u32); 27] = [
    (0, u32::MAX), (0x1000_0000, 0xe3ff_ffff), (0x0a00_0000, 0xf1ff_ffff),
    (0x9340_0000, 0x603f_ffff), (0x1300_0000, 0x601f_7fff), (0x1ac0_0000, 0x801f_2fff),
    (0x1b00_0000, 0x80bf_ffff), CONDITIONAL_COMPARES[0],
    // Loads and stores.
    (0x0800_0000, 0xf5ff_ffff), (0x3900_0000, 0xc4c0_3fff), (0x2800_0000, 0xc5f3_ffff),
    (0x3800_0000, 0xc4df_ffff), (0x3820_4800, 0xc4df_b3ff), (0x0800_7c00, 0xc0ff_83ff),
    (0x3820_0000, 0xc0df_f3ff), (0x0c00_0000, 0x41e0_ffff),
    // Floating point and vectors.
    (0x0e00_0000, 0xf1ff_ffff), (0x1e20_0000, 0x80df_03ff), (0x1e26_0000, 0x80c9_03ff),
    (0x1e20_0000, 0x00c0_63ff), (0x0e00_2c00, 0x401f_13ff), (0x0ea0_1c00, 0x4001_003f),
    // SVE.
    (0x0400_0000, 0xe1ff_ffff), (0x0420_4000, 0x01df_bfff), (0x0520_8000, 0x20df_3fff),
    (0xe400_e000, 0x01ff_1fff),
    // Hints.
    (NOP, 0x0fe0),
];

struct Random(u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 = (self.0.wrapping_mul(0x5851_f42d_4c95_7f2d)).wrapping_add(0x1405_7b7e_f767_814f);
        self.0 ^ self.0 >> 32
    }

    /// No branch, and no instruction for the system but a hint.
    fn word(&mut self, groups: &[(u32, u32)]) -> u32 {
        let (fixed, free) = groups[self.next() as usize % groups.len()];
        let word = fixed | self.next() as u32 & free;
        match fixed == NOP || word >> 26 & 7 != 5 && Branch::of(word, 0).is_none() {
            true => word,
            false => self.word(groups),
        }
    }

    fn value(&mut self) -> u64 {
        match self.next() % 8 {
            0..4 => WINDOW + WINDOW_BYTES / 2 + 16 * (self.next() % 8),
            4 | 5 => (self.next() % 9).wrapping_sub(3),
            6 => (1u64 << [31, 32, 63][self.next() as usize % 3]).wrapping_sub(self.next() % 2),
            _ => self.next(),
        }
    }
}

/// What is None is unknown.
struct Machine {
    registers: Vec<Option<u64>>,
    stores: Vec<(Option<u64>, u32, Option<u64>)>,
}

fn first_content(address: u64) -> Option<u8> {
    (address.wrapping_sub(WINDOW) < WINDOW_BYTES).then(|| (address * 37 + (address >> 8)) as u8)
}

impl Machine {
    fn operand(&self, operand: Operand) -> Option<u64> {
        match operand {
            Operand::Register(register) => self.registers[usize::from(register.0)],
            Operand::Constant(number) | Operand::Address(number) => Some(number),
            Operand::ThreadPointer | Operand::Unknown => None,
        }
    }

    fn address(&self, address: Address) -> Option<u64> {
        let index = address.index.map_or(Some(0), |(index, scale)| {
            Some(
                self.operand(Operand::Register(index))?
                    .wrapping_mul(scale.into()),
            )
        });
        let sum = self.operand(address.base)?.wrapping_add(index?);
        // The processor ignores the top byte.
        Some(sum.wrapping_add_signed(address.offset) << 8 >> 8)
    }

    fn byte(&self, address: u64) -> Option<u8> {
        for &(start, bytes, value) in self.stores.iter().rev() {
            let within = address.wrapping_sub(start?) << 8 >> 8;
            if within < bytes.into() {
                return Some((value? >> (8 * within)) as u8);
            }
        }
        first_content(address)
    }

    fn step(&mut self, statement: Statement) {
        let (to, value): (Register, _) = match statement {
            Statement::Copy(to, from) => (to, self.operand(from)),
            Statement::Extend {
                to,
                from,
                bits,
                is_signed,
            } => {
                assert!([8, 16, 32, 64].contains(&bits));
                (to, self.operand(from).map(|it| extend(it, bits, is_signed)))
            }
            Statement::Compute(to, operator, left, right) => {
                let both = self.operand(left).zip(self.operand(right));
                (
                    to,
                    both.and_then(|(left, right)| operator.apply(left, right)),
                )
            }
            Statement::CopyIf {
                to,
                from,
                condition,
            } => match self.registers[usize::from(condition.0)] {
                Some(0) => return,
                condition => (to, condition.and(self.operand(from))),
            },
            Statement::LoadAddress(to, Address { base, offset, .. }) => (
                to,
                self.operand(base).map(|it| it.wrapping_add_signed(offset)),
            ),
            Statement::Load(to, address, bytes) => {
                let (start, mut offsets) = (self.address(address), (0..bytes.into()).rev());
                let next = |high: u64, at| Some(high << 8 | u64::from(self.byte(start? + at)?));
                (to, offsets.try_fold(0xa5a5_a5a5_a5a5_a5a5, next))
            }
            Statement::Store(address, bytes, from) => {
                return self
                    .stores
                    .push((self.address(address), bytes, self.operand(from)));
            }
            Statement::StoreAnywhere => return self.stores.push((None, 0, None)),
            Statement::ExposeFrame => return,
            _ => unreachable!(),
        };
        self.registers[usize::from(to.0)] = value;
    }
}

/// Gives how many cases the processor has run, and in how many of those all registers were known.
fn compare_with_qemu(count: u64) -> (usize, usize) {
    let mut random = Random(count);
    let cases = Vec::from_iter((0..count).map(|index| {
        let groups: [&[_]; 4] = [&COMPARES, &CONDITIONAL_COMPARES, &OTHERS, &CHOICES];
        let mut registers = Vec::from_iter((0..64).map(|_| random.value()));
        registers[30] = CODE + index * CASE_CODE_BYTES;
        (groups.map(|it| random.word(it)), registers)
    }));
    let input = cases.iter().flat_map(|(words, registers)| {
        let words = words.iter().flat_map(|it| it.to_le_bytes());
        words.chain(registers.iter().flat_map(|it| it.to_le_bytes()))
    });
    let folder = tempfile::tempdir().unwrap();
    let [program, file] = ["program", "cases"].map(|name| folder.path().join(name));
    fs::write(&file, Vec::from_iter(input)).unwrap();
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/run_instructions.c");
    let mut compiler = Command::new("aarch64-linux-gnu-gcc");
    assert!(
        compiler
            .args(["-O1", "-o"])
            .args([&program, &source])
            .status()
            .unwrap()
            .success()
    );
    let mut qemu = Command::new("qemu-aarch64");
    qemu.args([
        "-cpu",
        "max,pauth-impdef=on",
        "-L",
        "/usr/aarch64-linux-gnu",
    ]);
    let ran = qemu
        .arg(program)
        .stdin(File::open(file).unwrap())
        .output()
        .unwrap();
    assert!(ran.status.success(), "{}", ran.status);

    let mut output = ran
        .stdout
        .as_chunks()
        .0
        .iter()
        .map(|it| u64::from_le_bytes(*it));
    let (mut completed, mut followed) = (0, 0);
    while let Some(index) = output.next() {
        let (words, registers) = &cases[index as usize];
        let block = Vec::from_iter((registers[30]..).step_by(4).zip(*words));
        let mut statements = Vec::new();
        instructions::lift(&block, |_| &[], &mut statements);
        let mut machine = Machine {
            registers: registers.iter().copied().map(Some).collect(),
            stores: Vec::new(),
        };
        machine
            .registers
            .resize(usize::from(TARGET.0) + TEMPORARIES, None);
        statements.into_iter().for_each(|it| machine.step(it));
        for (number, real) in (0..64).zip(&mut output) {
            let found = machine.registers[number];
            assert!(
                found.is_none_or(|it| it == real),
                "{words:08x?}: register {number}: {found:x?} for {real:x}"
            );
        }
        let changes = output.next().unwrap() as usize;
        let changes = Vec::from_iter((&mut output).take(changes).map(|it| (it >> 8, it as u8)));
        let stored = machine.stores.iter().filter(|it| it.2.is_some());
        let stored = stored.flat_map(|&(start, bytes, _)| {
            start
                .into_iter()
                .flat_map(move |it| it..it + u64::from(bytes))
        });
        for address in changes.iter().map(|it| it.0).chain(stored) {
            let changed = changes.iter().find(|it| it.0 == address).map(|it| it.1);
            let (found, real) = (machine.byte(address), changed.or(first_content(address)));
            assert!(
                found.is_none() || found == real,
                "{words:08x?}: byte at {address:x}"
            );
        }
        completed += 1;
        followed += usize::from(machine.registers[..64].iter().all(Option::is_some));
    }
    eprintln!("{completed} of {count} cases ran, and {followed} were followed exactly");
    (completed, followed)
}

#[test]
fn statements_do_what_the_processor_does_or_say_that_it_is_unknown() {
    let (completed, followed) = compare_with_qemu(8000);
    assert!(completed > 3000 && followed > 800);
}

#[test]
#[ignore = "soak"]
fn many_more_instructions_agree_with_the_processor() {
    compare_with_qemu(300_000);
}

/// The low ten bits name registers, or are part of a constant.
#[test]
#[ignore = "soak"]
fn no_word_makes_the_decoder_or_the_lifter_panic() {
    let (mut random, mut statements) = (Random(1), Vec::new());
    for high in 0..1 << 22 {
        let words = [0, 0x3ff, random.next() as u32 & 0x3ff].map(|low| (0, high << 10 | low));
        instructions::lift(&words, |_| &[], &mut statements);
        statements.clear();
    }
}

#[test]
fn a_fragment_is_told_from_a_function() {
    let of = |words: &[u32]| {
        effects(&Vec::from_iter(
            words.iter().flat_map(|it| it.to_le_bytes()),
        ))
    };
    // mov w20, w0; add x1, sp, #8; ldr w1, [sp, #8]; stp x20, x19, [sp, #-16]!
    let (keep, point, load, push) = (0x2a00_03f4, 0x9100_23e1, 0xb940_0be1, 0xa9bf_4ff4);
    let (ret, jump) = (0xd65f_03c0, 0x1400_0100);
    assert_eq!(
        of(&[keep, load, jump]),
        Effects {
            registers: 1 << 20,
            reaches_frame: false
        }
    );
    assert!(of(&[point, ret]).reaches_frame);
    assert_eq!(of(&[push, keep, point, ret]), Effects::default());
}
