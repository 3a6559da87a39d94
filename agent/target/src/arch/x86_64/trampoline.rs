//! The code that makes a system call for the rest of a transfer, and adds the two counts.

use whyhang_model::Pid;

use super::SYSCALL_BYTES;
use super::stopped_thread::{self, RawRegisters};
use crate::memory::{Memory, PAGE};

#[rustfmt::skip]
pub(crate) const CODE: [u8; 32] = [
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
/// It lies at the end of a page, so most addresses are ruled out without a read.
pub(crate) const PAGE_OFFSET: u64 = PAGE - CODE.len() as u64;

/// In the order of the pops: the count so far, six arguments, and the caller's pc and stack pointer.
pub(crate) type Frame = [u64; 9];

/// The program's own call, as the frame keeps it.
pub(crate) struct SavedCall {
    done: u64,
    pub arguments: [u64; 6],
    pub program_counter: u64,
    pub stack_pointer: u64,
}

/// For a thread on its way out of the program's own call.
pub(crate) fn frame(_: Pid, called: &RawRegisters) -> Option<Frame> {
    let [a, b, c, d, e, f] = stopped_thread::arguments(called);
    Some([called.rax, a, b, c, d, e, f, called.rip, called.rsp])
}

/// The registers that send such a thread through the code, to make its call with `arguments`.
pub(crate) fn enter(
    mut all: RawRegisters,
    code_address: u64,
    frame_address: u64,
    arguments: [u64; 6],
) -> RawRegisters {
    stopped_thread::set_arguments(&mut all, arguments);
    (all.rip, all.rsp) = (code_address, frame_address);
    (all.rax, all.orig_rax) = (all.orig_rax, u64::MAX);
    all
}

/// For a thread that is before or in the call for the rest.
pub(crate) fn saved_call(memory: &impl Memory, pc: u64, stack_pointer: u64) -> Option<SavedCall> {
    let offset = (pc % PAGE).checked_sub(PAGE_OFFSET)?;
    (offset <= SYSCALL_BYTES && memory.array(pc - offset) == Some(CODE)).then_some(())?;
    let bytes: [u8; size_of::<Frame>()] = memory.array(stack_pointer)?;
    let words = bytes.as_chunks().0;
    let frame: Frame = std::array::from_fn(|at| u64::from_le_bytes(words[at]));
    let [done, arguments @ .., program_counter, stack_pointer] = frame;
    Some(SavedCall {
        done,
        arguments,
        program_counter,
        stack_pointer,
    })
}

/// A thread's registers as if it were still in the program's own call.
pub(crate) fn as_called(memory: &impl Memory, mut all: RawRegisters) -> RawRegisters {
    if let Some(saved) = saved_call(memory, all.rip, all.rsp) {
        (all.orig_rax, all.rax) = match all.rip % PAGE {
            PAGE_OFFSET => (all.rax, saved.done),
            _ => (
                all.orig_rax,
                (saved.done).wrapping_add_signed((all.rax as i64).max(0)),
            ),
        };
        stopped_thread::set_arguments(&mut all, saved.arguments);
        (all.rip, all.rsp) = (saved.program_counter, saved.stack_pointer);
        all.rcx = all.rip;
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::Copies;

    #[test]
    fn a_thread_in_the_trampoline_looks_as_if_it_were_in_its_own_call() {
        let called = stopped_thread::tests::distinct();
        let frame = |all: &RawRegisters| frame(Pid(0), all).unwrap();
        let (code, stack, mut memory) = (PAGE + PAGE_OFFSET, 8 * PAGE, Copies::default());
        memory.insert(code, CODE.to_vec());
        let saved = frame(&called).map(u64::to_le_bytes);
        memory.insert(stack, saved.as_flattened().to_vec());
        let seen = |all| {
            let all = as_called(&memory, all);
            (all.orig_rax, frame(&all))
        };

        let mut all = enter(called, code, stack, [99; 6]);
        assert_eq!(seen(all), (called.orig_rax, frame(&called)));
        // The call for the rest has moved 5 more bytes.
        (all.orig_rax, all.rax, all.rip) = (all.rax, 5, code + SYSCALL_BYTES);
        let mut longer = frame(&called);
        longer[0] += 5;
        assert_eq!(seen(all), (called.orig_rax, longer));
    }
}
