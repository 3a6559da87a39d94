//! x86-64: the results of small functions, worked out from their code, and the causes of traps.

use std::collections::HashMap;

use gimli::X86_64;
use iced_x86::{Decoder, Instruction, Mnemonic, OpKind, Register};
use nix::libc::{self, SIGBUS, SIGFPE, SIGILL, SIGSEGV};
use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::unwind::Frame;
use whyhang_target::memory::Memory;

use super::{IMAGINED_STACK, MAX_INSTRUCTIONS};

const SYSCALL: [u8; 2] = [0x0f, 0x05];

pub fn result_of(space: &AddressSpace, function: u64, argument: u64) -> Option<u64> {
    Accessor::new(space, (Register::RDI, argument)).run(function)
}

pub fn thread_local_result(space: &AddressSpace, function: u64, pointer: u64) -> Option<u64> {
    Accessor::new(space, (Register::FS, pointer)).run(function)
}

struct Accessor<'a> {
    space: &'a AddressSpace,
    registers: HashMap<Register, u64>,
    written: HashMap<u64, Option<u64>>,
}

impl<'a> Accessor<'a> {
    fn new(space: &'a AddressSpace, known: (Register, u64)) -> Self {
        Self {
            space,
            registers: [known, (Register::RSP, IMAGINED_STACK)].into(),
            written: HashMap::new(),
        }
    }

    /// It gives up at any instruction that such a function has no need of.
    fn run(mut self, mut at: u64) -> Option<u64> {
        for _ in 0..MAX_INSTRUCTIONS {
            let next = instruction_at(self.space, at)?;
            at = next.next_ip();
            let [first, second] = [0, 1].map(|operand| self.read(&next, operand));
            let both = first.zip(second);
            match next.mnemonic() {
                Mnemonic::Nop | Mnemonic::Endbr64 => {}
                Mnemonic::Mov => self.write(&next, second)?,
                Mnemonic::Lea => self.write(&next, self.address(&next, 1))?,
                Mnemonic::Add => self.write(&next, both.map(|(a, b)| a.wrapping_add(b)))?,
                Mnemonic::Sub => self.write(&next, both.map(|(a, b)| a.wrapping_sub(b)))?,
                Mnemonic::Push => self.push(first)?,
                Mnemonic::Pop => {
                    let value = self.pop();
                    self.write(&next, value)?;
                }
                Mnemonic::Leave => {
                    self.set(Register::RSP, self.get(Register::RBP));
                    let value = self.pop();
                    self.set(Register::RBP, value);
                }
                Mnemonic::Jmp => at = first?,
                // The only function that it can call is `__tls_get_addr`.
                Mnemonic::Call if self.get(Register::FS).is_some() => {
                    self.set(Register::RAX, self.thread_local());
                }
                Mnemonic::Call => {
                    self.push(Some(at))?;
                    at = first?;
                }
                Mnemonic::Ret if self.get(Register::RSP)? == IMAGINED_STACK => {
                    return self.get(Register::RAX);
                }
                Mnemonic::Ret => at = self.pop()?,
                _ => break,
            }
        }
        None
    }

    /// glibc's table of a thread's blocks has entries of two words, and its length before them.
    fn thread_local(&self) -> Option<u64> {
        let word = |base: u64, offset: u64| self.space.memory.word(base.wrapping_add(offset));
        let (index, table) = (self.get(Register::RDI)?, word(self.get(Register::FS)?, 8)?);
        let module = word(index, 0).filter(|&it| Some(it) <= word(table.wrapping_sub(16), 0))?;
        let block = word(table, module.checked_mul(16)?).filter(|&it| it != 0 && it != u64::MAX)?;
        block.checked_add(word(index, 8)?)
    }

    fn get(&self, register: Register) -> Option<u64> {
        self.registers.get(&register).copied()
    }

    fn set(&mut self, register: Register, value: Option<u64>) {
        self.registers.remove(&register);
        self.registers.extend(value.map(|value| (register, value)));
    }

    fn push(&mut self, value: Option<u64>) -> Option<()> {
        let top = self.get(Register::RSP)?.wrapping_sub(8);
        self.written.insert(top, value);
        self.set(Register::RSP, Some(top));
        Some(())
    }

    fn pop(&mut self) -> Option<u64> {
        let top = self.get(Register::RSP)?;
        self.set(Register::RSP, Some(top.wrapping_add(8)));
        self.load(top)
    }

    fn load(&self, address: u64) -> Option<u64> {
        let written = self.written.get(&address).copied();
        written.unwrap_or_else(|| self.space.memory.word(address))
    }

    fn address(&self, instruction: &Instruction, operand: u32) -> Option<u64> {
        instruction.try_virtual_address(operand, 0, |register, _, _| match register {
            Register::DS | Register::SS => Some(0),
            _ => self.get(register),
        })
    }

    fn read(&self, instruction: &Instruction, operand: u32) -> Option<u64> {
        (operand < instruction.op_count()).then_some(())?;
        match instruction.op_kind(operand) {
            OpKind::Register => self.get(instruction.op_register(operand)),
            OpKind::NearBranch64 => Some(instruction.near_branch_target()),
            OpKind::Memory if instruction.memory_size().size() == 8 => {
                self.load(self.address(instruction, operand)?)
            }
            _ => instruction.try_immediate(operand).ok(),
        }
    }

    fn write(&mut self, instruction: &Instruction, value: Option<u64>) -> Option<()> {
        match (instruction.op0_kind(), instruction.op0_register()) {
            (OpKind::Register, register) if register.size() == 8 => self.set(register, value),
            (OpKind::Register, register) if register.size() == 4 => {
                let low_half = value.map(|value| value & u64::from(u32::MAX));
                self.set(register.full_register(), low_half);
            }
            (OpKind::Memory, _) if instruction.memory_size().size() == 8 => {
                self.written.insert(self.address(instruction, 0)?, value);
            }
            _ => return None,
        }
        Some(())
    }
}

fn instruction_at(space: &AddressSpace, address: u64) -> Option<Instruction> {
    Some(Decoder::with_ip(64, space.place(address)?.code(), address, 0).decode())
}

pub fn follows_system_call(space: &AddressSpace, frame: &Frame) -> bool {
    let before = space.place(frame.registers.pc().wrapping_sub(SYSCALL.len() as u64));
    before.is_some_and(|place| place.code().starts_with(&SYSCALL))
}

pub fn signal_sent_by(space: &AddressSpace, frame: &Frame, tid: u64) -> Option<i32> {
    let [first, second] = [X86_64::RDI, X86_64::RSI].map(|it| frame.registers.get(it));
    follows_system_call(space, frame).then_some(())?;
    let is_kill = |name: &[u8]| name == b"kill";
    let signal = match frame.place.as_ref()?.function() {
        Some(function) if is_kill(function.name) => second?,
        _ if first? > 0 && second? == tid => frame.registers.get(X86_64::RDX)?,
        _ => return None,
    };
    libc::c_int::try_from(signal).ok()
}

/// A thread that has never had a trap shows that of a division.
pub fn signals_of_trap(space: &AddressSpace, frame: &Frame, trap: u64) -> &'static [i32] {
    let is_division = || {
        let instruction = instruction_at(space, frame.registers.pc());
        instruction.is_some_and(|it| matches!(it.mnemonic(), Mnemonic::Div | Mnemonic::Idiv))
    };
    match trap {
        0 if is_division() => &[SIGFPE],
        6 => &[SIGILL],
        12 | 17 => &[SIGBUS],
        13 => &[SIGSEGV],
        14 => &[SIGSEGV, SIGBUS],
        16 | 19 => &[SIGFPE],
        _ => &[],
    }
}
