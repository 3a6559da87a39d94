//! What `whyhang doctor` tries on this machine. Whatever loads a library belongs in a process that
//! may crash or hang.

pub mod gpu;
mod library;
pub mod mpi;

use std::sync::Arc;

use nix::sys::ptrace::{self, Options};
use nix::sys::wait::waitpid;
use whyhang_debuginfo::binary::role::is_recorder_file;
use whyhang_model::{Gap, Pid};
use whyhang_target::arch::{Registers, stopped_thread};
use whyhang_target::memory::Memory;
use whyhang_target::process::maps::Maps;
use whyhang_target::process::{LiveMemory, refusal};

pub use self::library::{LibraryCheck, LibraryError, LibraryInfo};

/// Stops a process, reads a word of its stack, and lets it go.
pub fn trace(pid: Pid) -> Result<(), Gap> {
    let tracee = nix::unistd::Pid::from_raw(pid.0);
    let read = || {
        ptrace::seize(tracee, Options::empty())?;
        ptrace::interrupt(tracee)?;
        waitpid(tracee, None)?;
        let count = stopped_thread::read(pid, &LiveMemory(pid))
            .map(|all| LiveMemory(pid).read(Registers::from(&all).sp(), &mut [0; 8]));
        ptrace::detach(tracee, None).and(count)
    };
    match read() {
        Ok(1..) => Ok(()),
        _ => Err(refusal::explain(pid, &[])),
    }
}

/// Whether the loader has put the recorder into this process.
pub fn has_recorder() -> bool {
    own_maps().is_some_and(|maps| (maps.code()).any(|(_, file)| is_recorder_file(file)))
}

fn own_maps() -> Option<Maps> {
    Maps::read(Pid(std::process::id() as i32), Arc::new).ok()
}
