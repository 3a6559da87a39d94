//! Naming a recorded MPI call that was made through a pointer, as ctypes, cffi and Python's exit
//! handlers make theirs. The recorder's stub has left the stack by a jump, and no
//! call instruction names it.

use whyhang_debuginfo::binary::{BinaryAddress, role};
use whyhang_debuginfo::unwind::{Frame, Stack};
use whyhang_model::Trust;
use whyhang_target::arch::Registers;
use whyhang_target::memory::Memory;

use crate::arch;

pub fn name_indirect_calls(stack: &mut Stack, memory: &impl Memory) {
    let is_recorders = |frame: &Frame| {
        let place = frame.place.as_ref();
        place.is_some_and(|place| role::is_recorder(place.binary.module.name()))
    };
    for index in (1..stack.frames.len()).rev() {
        let [entry, caller] = [&stack.frames[index - 1], &stack.frames[index]];
        if is_recorders(entry)
            && !is_recorders(caller)
            && let Some(stub) = stub_of(entry, memory)
        {
            stack.frames.insert(index, stub);
        }
    }
}

fn stub_of(entry: &Frame, memory: &impl Memory) -> Option<Frame> {
    let place = (entry.place.as_ref()).filter(|_| !entry.interrupted)?;
    memchr::memmem::find(place.function()?.name, b"5enter")?;
    // Each stub passes its number to `enter`, which keeps it at its stack pointer.
    let number = u16::from_le_bytes(memory.array(entry.registers.sp())?);
    let elf = &place.binary.elf;
    let code = arch::recorder_stub_code(elf.architecture(), number);
    let stub = memchr::memmem::find_iter(elf.bytes(), &code).find_map(|in_file| {
        let stub = BinaryAddress {
            binary: place.binary.clone(),
            offset: elf.address_of_code(in_file as u64)?,
        };
        (stub.function()?.start == stub.offset).then_some(stub)
    })?;
    let mut frame = entry.clone();
    frame.address = (entry.address.wrapping_sub(place.offset)).wrapping_add(stub.offset);
    (frame.registers, frame.trust) = (
        Registers::unknown(entry.registers.architecture()),
        Trust::TailCall,
    );
    frame.place = Some(stub);
    Some(frame)
}
