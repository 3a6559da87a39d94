//! Live processes: their memory, their threads, and stopping them for a moment.

pub mod capture;
pub mod child;
pub mod hold;
pub mod interrupted;
mod map_query;
pub mod maps;
pub mod namespaces;
pub mod owner;
pub mod pidfd;
pub mod refusal;
mod sys;
pub mod task;
pub mod tracee;
pub mod trampoline;
mod transfer;
pub mod unstoppable;

use std::io::IoSliceMut;
use std::ops::Range;

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use whyhang_model::Pid;

use crate::memory::Memory;

/// Linux allows an environment of a quarter of the stack limit, and 6 MiB at most.
pub const MAX_ENVIRONMENT_BYTES: u64 = 8 << 20;

/// What `ps` calls an agent.
pub const AGENT_NAME: &std::ffi::CStr = c"whyhang-agent";

/// The memory of the process that has this thread. Reading it stops nothing.
#[derive(Clone, Copy)]
pub struct LiveMemory(pub Pid);

impl Memory for LiveMemory {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let remote = RemoteIoVec {
            base: address as usize,
            len: buffer.len(),
        };
        process_vm_readv(raw(self.0), &mut [IoSliceMut::new(buffer)], &[remote]).unwrap_or(0)
    }

    fn gather(&self, ranges: &[Range<u64>], buffer: &mut [u8]) -> bool {
        let remote = Vec::from_iter(ranges.iter().map(|range| RemoteIoVec {
            base: range.start as usize,
            len: (range.end - range.start) as usize,
        }));
        let length = buffer.len();
        process_vm_readv(raw(self.0), &mut [IoSliceMut::new(buffer)], &remote) == Ok(length)
    }
}

pub fn raw(pid: Pid) -> nix::unistd::Pid {
    nix::unistd::Pid::from_raw(pid.0)
}
