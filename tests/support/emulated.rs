//! An aarch64 program in QEMU's emulator of one process, which starts far sooner than a machine.
//! The program's memory lies in the emulator's, at its own addresses.

use gimli::{AArch64, Register};
use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_target::arch::{Architecture, Registers};
use whyhang_target::memory::Memory;
use whyhang_target::process::maps::{Mapping, Maps};

/// The emulator's, but with the program's code as the only code. That begins each of its files.
pub fn maps(emulator: &AddressSpace) -> Maps {
    const MACHINE: (u64, [u8; 2]) = (18, [183, 0]);
    let pid = emulator.live_thread().unwrap();
    let text = std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let starts = text.lines().map(|line| line.split('-').next().unwrap());
    let all = starts.filter_map(|it| emulator.maps.find(u64::from_str_radix(it, 16).unwrap()));
    Maps::new(Vec::from_iter(all.map(|it| Mapping {
        executable: it.file.is_some()
            && it.offset == 0
            && emulator.memory.array(it.start + MACHINE.0) == Some(MACHINE.1),
        file: it.file.clone(),
        ..*it
    })))
}

/// With the thread pointer. `numbers` are those that `tests/programs/show_registers.h` prints.
pub fn registers(numbers: &str) -> (Registers, u64) {
    let mut numbers = numbers
        .split(' ')
        .map(|it| u64::from_str_radix(it, 16).unwrap());
    let mut registers = Registers::unknown(Architecture::Aarch64);
    for number in (0..=AArch64::PC.0).chain(AArch64::V8.0..=AArch64::V15.0) {
        registers.set(Register(number), numbers.next());
    }
    (registers, numbers.next().unwrap())
}
