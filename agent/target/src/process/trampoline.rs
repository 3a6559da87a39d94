//! Having a thread finish a transfer that a stop has cut short, and return the whole count.
//!
//! The kernel cannot restart such a call, since it would move the first part twice. So the thread
//! is sent through a few instructions that make the call for the rest and add the two counts. They
//! lie in the padding of its vDSO, and their frame below its stack pointer, where a signal's would.
//! One change of its registers commits it, and from then on it needs no tracer.

use std::io::IoSlice;

use nix::libc::user_regs_struct;
use nix::sys::ptrace;
use nix::sys::uio::{RemoteIoVec, process_vm_writev};
use object::elf::FileHeader64;
use object::read::elf::FileHeader;
use object::{LittleEndian, pod};
use whyhang_model::Pid;

use super::task::KernelEntry;
use super::transfer::Transfer;
use super::{LiveMemory, raw};
use crate::arch::RED_ZONE;
use crate::memory::{Memory, PAGE};

#[rustfmt::skip]
const CODE: [u8; 32] = [
    0x0f, 0x05,                         // syscall
    0x31, 0xc9,                         // xor ecx, ecx
    0x48, 0x85, 0xc0,                   // test rax, rax
    0x48, 0x0f, 0x48, 0xc1,             // cmovs rax, rcx: an error leaves the first count
    0x59,                               // pop rcx
    0x48, 0x01, 0xc8,                   // add rax, rcx
    0x5f, 0x5e, 0x5a,                   // pop rdi; pop rsi; pop rdx
    0x41, 0x5a, 0x41, 0x58, 0x41, 0x59, // pop r10; pop r8; pop r9
    0x59, 0x5c,                         // pop rcx; pop rsp
    0x3e, 0xff, 0xe1,                   // notrack jmp rcx
    0xcc, 0xcc, 0xcc,
];
const SYSCALL_BYTES: u64 = 2;
/// It lies at the end of a page, so most addresses are ruled out without a read.
const PAGE_OFFSET: u64 = PAGE - CODE.len() as u64;

/// In the order of the pops: the count so far, six arguments, and the caller's pc and stack pointer.
type Frame = [u64; 9];

/// `called` is from [`as_called`], and `stack_pointer` the thread's real one.
pub fn finish(tid: Pid, called: &user_regs_struct, stack_pointer: u64, transfer: &Transfer) {
    let commit = || {
        // A transfer can be cut again. The frame in use must stay whole until the new one counts.
        let size = (size_of::<Frame>() + 8 * transfer.room) as u64;
        let upper = called.rsp.checked_sub(RED_ZONE + size)? & !7;
        let address = upper.checked_sub(if stack_pointer == upper { size } else { 0 })?;
        let (arguments, data) = transfer.rest(address + size_of::<Frame>() as u64);
        let mut all = *called;
        let frame: Frame = [
            all.rax, all.rdi, all.rsi, all.rdx, all.r10, all.r8, all.r9, all.rip, all.rsp,
        ];
        let bytes = Vec::from_iter(frame.iter().chain(&data).flat_map(|it| it.to_le_bytes()));
        let remote = RemoteIoVec {
            base: address as usize,
            len: bytes.len(),
        };
        // Unlike ptrace, this does not write through a guard page.
        let written = process_vm_writev(raw(tid), &[IoSlice::new(&bytes)], &[remote]);
        (written == Ok(bytes.len())).then_some(())?;
        [all.rdi, all.rsi, all.rdx, all.r10, all.r8, all.r9] = arguments;
        (all.rip, all.rsp) = (install(tid)?, address);
        (all.rax, all.orig_rax) = (all.orig_rax, u64::MAX);
        ptrace::setregs(raw(tid), all).ok()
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

/// For a thread that is before or in the call for the rest.
fn frame(tid: Pid, pc: u64, stack_pointer: u64) -> Option<Frame> {
    let offset = (pc % PAGE).checked_sub(PAGE_OFFSET)?;
    let memory = LiveMemory(tid);
    (offset <= SYSCALL_BYTES && memory.array(pc - offset) == Some(CODE)).then_some(())?;
    let bytes: [u8; size_of::<Frame>()] = memory.array(stack_pointer)?;
    let words = bytes.as_chunks().0;
    Some(std::array::from_fn(|at| u64::from_le_bytes(words[at])))
}

/// A thread's registers as if it were still in the program's own call.
pub fn as_called(tid: Pid, mut all: user_regs_struct) -> user_regs_struct {
    if let Some([done, rest @ ..]) = frame(tid, all.rip, all.rsp) {
        (all.orig_rax, all.rax) = match all.rip % PAGE {
            PAGE_OFFSET => (all.rax, done),
            _ => (
                all.orig_rax,
                done.wrapping_add_signed((all.rax as i64).max(0)),
            ),
        };
        [
            all.rdi, all.rsi, all.rdx, all.r10, all.r8, all.r9, all.rip, all.rsp,
        ] = rest;
    }
    all
}

/// The same, for a thread that is not stopped.
pub fn as_entered(tid: Pid, entry: KernelEntry) -> KernelEntry {
    match frame(tid, entry.program_counter, entry.stack_pointer) {
        Some([_, arguments @ .., program_counter, stack_pointer]) => KernelEntry {
            call: entry.call.map(|(number, _)| (number, arguments)),
            stack_pointer,
            program_counter,
        },
        None => entry,
    }
}
