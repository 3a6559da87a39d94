//! Live processes: their memory, their threads, and stopping them for a moment.

pub mod capture;
pub mod child;
pub mod hold;
pub mod interrupted;
pub mod maps;
pub mod refusal;
pub mod spare;
mod sys;
pub mod task;
pub mod trampoline;
mod transfer;

use std::io::IoSliceMut;

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use whyhang_protocol::Pid;

use crate::memory::Memory;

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
}

pub fn raw(pid: Pid) -> nix::unistd::Pid {
    nix::unistd::Pid::from_raw(pid.0)
}
