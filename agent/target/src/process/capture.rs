//! Copying a thread's registers and stack.

use std::thread;
use std::time::Duration;

use nix::libc::user_regs_struct;
use whyhang_model::{Pid, ThreadState};

use super::maps::Maps;
use super::task::{KernelEntry, Task};
use super::{LiveMemory, trampoline};
use crate::arch::{RED_ZONE, Registers};
use crate::memory::{Copies, PAGE};

/// Most stacks are a tenth of this. Of larger ones, only the pages that prove useful are copied.
const STACK_WINDOW: u64 = 128 << 10;

pub struct Capture {
    pub tid: Pid,
    pub state: ThreadState,
    pub registers: Registers,
    /// The system call that the thread is in, and its arguments.
    pub call: Option<(i64, [u64; 6])>,
    pub stack: Copies,
}

impl Capture {
    pub fn of_stopped(task: Task, all: &user_regs_struct, maps: &Maps, pages: &[u64]) -> Self {
        let all = &trampoline::as_called(task.tid, *all);
        let in_call = all.orig_rax as i64 >= 0;
        Self {
            tid: task.tid,
            state: task.thread_state(),
            registers: Registers::from(all),
            call: in_call.then_some((
                all.orig_rax as i64,
                [all.rdi, all.rsi, all.rdx, all.r10, all.r8, all.r9],
            )),
            stack: copy_stack(task, all.rsp, maps, pages),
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
            registers: Registers::at_kernel_entry(
                entry.program_counter,
                entry.stack_pointer,
                arguments,
            ),
            call: entry.call,
            stack,
        })
    }
}

fn copy_stack(task: Task, stack_pointer: u64, maps: &Maps, pages: &[u64]) -> Copies {
    let (memory, mut copies) = (LiveMemory(task.tid), Copies::default());
    // A stack may have grown, or been made, since the maps were read.
    let bounds = (maps.find(stack_pointer)).map_or(0..u64::MAX, |m| m.start..m.end);
    let start = stack_pointer.saturating_sub(RED_ZONE).max(bounds.start);
    copies.add(&memory, start, STACK_WINDOW.min(bounds.end - start));
    for &page in pages {
        copies.add(&memory, page, PAGE);
    }
    copies
}
