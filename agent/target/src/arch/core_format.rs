//! The notes in which a core file has a thread's registers.

use super::syscall::Syscall;
use super::{Architecture, Registers, aarch64, x86_64};
use crate::memory::Memory;

pub struct DumpedRegisters {
    pub registers: Registers,
    pub thread_pointer: Option<u64>,
    /// Where the registers alone show it.
    pub(super) interrupted_call: Option<Syscall>,
}

impl DumpedRegisters {
    /// From `pr_reg` of an `elf_prstatus`, with which `bytes` begins.
    pub(crate) fn parse(architecture: Architecture, bytes: &[u8]) -> Option<Self> {
        match architecture {
            Architecture::X86_64 => Some(x86_64::core_format::parse(words(bytes)?)),
            Architecture::Aarch64 => Some(Self {
                registers: Registers::numbered(architecture, &words::<33>(bytes)?),
                thread_pointer: None,
                interrupted_call: None,
            }),
        }
    }

    /// Takes what it needs from one of the notes that follow. `start` reads its first bytes.
    pub(crate) fn add_note(&mut self, kind: u32, start: impl Fn(usize) -> Vec<u8>) {
        if self.registers.architecture() == Architecture::Aarch64 {
            aarch64::register_sets::add(&mut self.registers, &mut self.thread_pointer, kind, start);
        }
    }

    /// The call in which the thread slept until the dump woke it.
    pub fn interrupted_call(&self, memory: &impl Memory) -> Option<Syscall> {
        match self.registers.architecture() {
            Architecture::X86_64 => self.interrupted_call,
            Architecture::Aarch64 => aarch64::syscall::interrupted(&self.registers, memory),
        }
    }
}

pub(super) fn words<const N: usize>(bytes: &[u8]) -> Option<[u64; N]> {
    Some(bytes.as_chunks().0.first_chunk()?.map(u64::from_le_bytes))
}
