//! Copying a thread's registers and stack.

use std::thread;
use std::time::Duration;

use whyhang_model::{Pid, ThreadState};

use super::maps::Maps;
use super::task::{KernelEntry, Task};
use super::{LiveMemory, sys, trampoline};
use crate::arch::syscall::{self, Syscall};
use crate::arch::{Architecture, DumpedRegisters, RawRegisters, Registers, stopped_thread};
use crate::memory::{Copies, Memory, PAGE};

/// Most stacks are a tenth of this. Of larger ones, only the pages that prove useful are copied.
const STACK_WINDOW: u64 = 128 << 10;

pub struct Capture {
    pub tid: Pid,
    pub state: ThreadState,
    pub registers: Registers,
    /// The system call that the thread is in, as [`syscall::portable`] gives it.
    pub call: Option<Syscall>,
    pub stack: Copies,
    /// Where its thread-local variables are found.
    pub thread_pointer: Option<u64>,
}

impl Capture {
    pub fn of_stopped(task: Task, all: &RawRegisters, maps: &Maps, pages: &[u64]) -> Self {
        let all = &trampoline::as_called(task.tid, *all);
        let registers = stopped_thread::as_sampled(all);
        Self {
            tid: task.tid,
            state: task.thread_state(),
            registers,
            call: stopped_thread::current_call(all).map(portable),
            stack: copy_stack(task, registers.sp(), maps, pages),
            thread_pointer: Some(stopped_thread::thread_pointer(all)),
        }
    }

    /// Of a thread in a core file, whose stack needs no copy.
    pub fn of_dumped(tid: Pid, dumped: &DumpedRegisters, memory: &impl Memory) -> Self {
        let call = dumped.interrupted_call(memory);
        Self {
            tid,
            state: match call {
                Some(_) => ThreadState::Sleeping,
                None => ThreadState::Running,
            },
            registers: dumped.registers,
            call: call.map(|call| syscall::portable(dumped.registers.architecture(), call)),
            stack: Copies::default(),
            thread_pointer: dumped.thread_pointer,
        }
    }

    /// Reads a thread as it sleeps. The copy counts if the thread is in the same place after it.
    pub fn of_sleeping(task: Task, maps: &Maps, pages: &[u64]) -> Option<Self> {
        const TRIES: usize = 50;
        for _ in 0..TRIES {
            if let Some(entry) = task.kernel_entry() {
                let stack = copy_stack(task, entry.stack_pointer, maps, pages);
                if task.kernel_entry().as_ref() == Some(&entry) {
                    return Self::from_entry(task, &entry, stack);
                }
            }
            task.refreshed()?;
            thread::sleep(Duration::from_micros(200));
        }
        None
    }

    fn from_entry(task: Task, entry: &KernelEntry, stack: Copies) -> Option<Self> {
        let task = match task.state {
            b'R' => task.refreshed()?,
            _ => task,
        };
        let arguments = entry.call.map(|(_, arguments)| arguments);
        Some(Self {
            tid: task.tid,
            state: task.thread_state(),
            registers: stopped_thread::with_host_defaults(Registers::at_kernel_entry(
                entry.program_counter,
                entry.stack_pointer,
                arguments,
            )),
            call: entry.portable_call(),
            stack,
            thread_pointer: thread_pointer_of_sleeping(task.tid),
        })
    }
}

fn portable(call: Syscall) -> Syscall {
    syscall::portable(Architecture::HOST, call)
}

/// glibc tells the kernel of a list in each thread's descriptor.
fn thread_pointer_of_sleeping(tid: Pid) -> Option<u64> {
    stopped_thread::thread_pointer_near(sys::robust_list(tid)?, &LiveMemory(tid))
}

fn copy_stack(task: Task, stack_pointer: u64, maps: &Maps, pages: &[u64]) -> Copies {
    let (memory, mut copies) = (LiveMemory(task.tid), Copies::default());
    // A stack may have grown, or been made, since the maps were read.
    let bounds = (maps.find(stack_pointer)).map_or(0..u64::MAX, |m| m.start..m.end);
    let start = stack_pointer.saturating_sub(Architecture::HOST.red_zone());
    let start = start.max(bounds.start);
    copies.add(&memory, start, STACK_WINDOW.min(bounds.end - start));
    for &page in pages {
        copies.add(&memory, page, PAGE);
    }
    copies
}
