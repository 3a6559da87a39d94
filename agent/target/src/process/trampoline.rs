//! Having a thread finish a transfer that a stop has cut short, and return the whole count.
//!
//! The kernel cannot restart such a call, since it would move the first part twice. So the thread
//! is sent through a few instructions that make the call for the rest and add the two counts. They
//! lie in the padding of its vDSO, and their frame below its stack pointer, where a signal's would.
//! One change of its registers commits it, and from then on it needs no tracer.

use std::io::IoSlice;

use nix::sys::ptrace;
use nix::sys::uio::{RemoteIoVec, process_vm_writev};
use object::elf::FileHeader64;
use object::read::elf::FileHeader;
use object::{LittleEndian, pod};
use whyhang_model::Pid;

use super::task::KernelEntry;
use super::transfer::Transfer;
use super::{LiveMemory, raw};
use crate::arch::trampoline::{self, CODE, Frame, PAGE_OFFSET};
use crate::arch::{Architecture, RawRegisters, Registers, stopped_thread};
use crate::memory::{Memory, PAGE};

/// `called` is from [`as_called`], and `stack_pointer` the thread's real one.
pub(super) fn finish(tid: Pid, called: &RawRegisters, stack_pointer: u64, transfer: &Transfer) {
    let commit = || {
        // A transfer can be cut again. The frame in use must stay whole until the new one counts.
        let size = (size_of::<Frame>() + 8 * transfer.room).next_multiple_of(16) as u64;
        let below = Architecture::HOST.red_zone() + size;
        let upper = Registers::from(called).sp().checked_sub(below)? & !15;
        let address = upper.checked_sub(if stack_pointer == upper { size } else { 0 })?;
        let (arguments, data) = transfer.rest(address + size_of::<Frame>() as u64);
        let frame = trampoline::frame(tid, called)?;
        let bytes = Vec::from_iter(frame.iter().chain(&data).flat_map(|it| it.to_le_bytes()));
        let remote = RemoteIoVec {
            base: address as usize,
            len: bytes.len(),
        };
        // Unlike ptrace, this does not write through a guard page.
        let written = process_vm_writev(raw(tid), &[IoSlice::new(&bytes)], &[remote]);
        (written == Ok(bytes.len())).then_some(())?;
        let all = trampoline::enter(*called, install(tid)?, address, arguments);
        stopped_thread::write(tid, &all).ok()
    };
    // Failing that, the count stays short, as after a signal.
    commit();
}

/// Gives the address of the code. The process gets its own copy of that page.
fn install(tid: Pid) -> Option<u64> {
    let auxiliary = procfs::process::Process::new(tid.0).ok()?.auxv().ok()?;
    let (memory, vdso) = (
        LiveMemory(tid),
        *auxiliary.get(&nix::libc::AT_SYSINFO_EHDR)?,
    );
    let bytes = memory.bytes(vdso, size_of::<FileHeader64<LittleEndian>>());
    let (header, _) = pod::from_bytes::<FileHeader64<LittleEndian>>(&bytes).ok()?;
    // The section headers come last in its image.
    let headers =
        u64::from(header.e_shnum(LittleEndian)) * u64::from(header.e_shentsize(LittleEndian));
    let end = (vdso.checked_add(header.e_shoff(LittleEndian))?).checked_add(headers)?;
    let address = (end.checked_sub(1)? & !(PAGE - 1)) + PAGE_OFFSET;
    let there: [u8; CODE.len()] = memory.array(address)?;
    // A tracer that was killed may have written a part.
    let is_free = (there.iter().zip(CODE)).all(|(&byte, own)| byte == 0 || byte == own);
    (headers > 0 && address >= end && is_free).then_some(())?;
    for (word, at) in CODE.as_chunks().0.iter().zip((address..).step_by(8)) {
        ptrace::write(raw(tid), at as _, i64::from_le_bytes(*word)).ok()?;
    }
    Some(address)
}

/// A thread's registers as if it were still in the program's own call.
pub fn as_called(tid: Pid, all: RawRegisters) -> RawRegisters {
    trampoline::as_called(&LiveMemory(tid), all)
}

/// The same, for a thread that is not stopped.
pub(super) fn as_entered(tid: Pid, entry: KernelEntry) -> KernelEntry {
    match trampoline::saved_call(&LiveMemory(tid), entry.program_counter, entry.stack_pointer) {
        Some(saved) => KernelEntry {
            call: entry.call.map(|(number, _)| (number, saved.arguments)),
            stack_pointer: saved.stack_pointer,
            program_counter: saved.program_counter,
        },
        None => entry,
    }
}
