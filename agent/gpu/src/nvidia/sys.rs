//! The calls here that need `unsafe`.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use memmap2::Mmap;
use nix::errno::Errno;
use nix::libc::{self, sock_filter};
use nix::sys::prctl;
use nix::sys::signal::SigSet;
use whyhang_model::Pid;
use whyhang_target::process::owner::Owner;

pub fn map(file: &File) -> io::Result<Mmap> {
    // SAFETY: the mapping is only read, through bounds-checked slices. A file that is cut short
    // meanwhile ends this process with SIGBUS, and harms no rank.
    unsafe { Mmap::map(file) }
}

pub fn at_exit(work: extern "C" fn()) {
    // SAFETY: a function of the program itself lives as long as the process.
    unsafe { libc::atexit(work) };
}

/// Has `command` run as `owner`, and die if it tries to kill `rank`. That is what cuda-gdb does to
/// its target when the driver's debugger interface fails to start.
pub fn confine(command: &mut Command, owner: &Owner, rank: Pid) {
    owner.drop_privileges(command);
    let mut filter = kill_filter(rank);
    let prepare = move || {
        SigSet::empty().thread_set_mask()?;
        prctl::set_no_new_privs()?;
        let program = libc::sock_fprog {
            len: filter.len() as u16,
            filter: filter.as_mut_ptr(),
        };
        let mode = libc::SECCOMP_MODE_FILTER as libc::c_ulong;
        // SAFETY: the kernel copies the program, which is valid for the length that it states.
        Errno::result(unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) })?;
        Ok(())
    };
    // SAFETY: between fork and exec it only makes system calls, and allocates nothing.
    unsafe { command.pre_exec(prepare) };
}

/// gdb ends its own helpers with `kill`, and a target with any of these.
fn kill_filter(rank: Pid) -> Vec<sock_filter> {
    let (rank, sigkill) = (rank.0 as u32, libc::SIGKILL as u32);
    let forbidden: [(libc::c_long, &[(u32, u32)]); 4] = [
        (libc::SYS_kill, &[(0, rank), (1, sigkill)]),
        (libc::SYS_tkill, &[(1, sigkill)]),
        (libc::SYS_tgkill, &[(0, rank), (2, sigkill)]),
        (libc::SYS_ptrace, &[(0, libc::PTRACE_KILL), (1, rank)]),
    ];
    let step = |code: u32, k, skipped: usize| sock_filter {
        code: code as u16,
        jt: 0,
        jf: skipped as u8,
        k,
    };
    let mut filter = Vec::new();
    for (call, arguments) in forbidden {
        // `seccomp_data` has the call's number at 0, and its arguments from 16 on.
        let arguments = arguments.iter().map(|&(index, is)| (16 + 8 * index, is));
        let tests = Vec::from_iter([(0, call as u32)].into_iter().chain(arguments));
        for (&(offset, value), later) in tests.iter().zip((0..tests.len()).rev()) {
            filter.push(step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset, 0));
            filter.push(step(libc::BPF_JMP | libc::BPF_JEQ, value, 2 * later + 1));
        }
        filter.push(step(libc::BPF_RET, libc::SECCOMP_RET_KILL_PROCESS, 0));
    }
    filter.push(step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0));
    filter
}
