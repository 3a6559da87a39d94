//! Acting with no more rights than the user who owns a rank.
#![allow(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::libc::{self, c_int, c_uint};
use nix::sys::resource::{Resource, getrlimit};
use nix::unistd::{Gid, Uid, geteuid, setfsgid, setfsuid, setgid, setgroups, setuid};
use procfs::process::{Process, Status};
use whyhang_model::Pid;

/// The first after the standard streams.
const FIRST_DESCRIPTOR: c_int = 3;
/// Linux's default for `fs.nr_open`. A limit of a billion would take minutes to go through.
const MAX_DESCRIPTORS: u64 = 1 << 20;

#[derive(Clone, PartialEq, Eq)]
pub struct Owner {
    pub uid: u32,
    gid: u32,
    groups: Vec<u32>,
}

impl From<&Status> for Owner {
    fn from(status: &Status) -> Self {
        Self {
            uid: status.ruid,
            gid: status.rgid,
            groups: status.groups.clone(),
        }
    }
}

impl Owner {
    pub fn of(pid: Pid) -> Option<Self> {
        Some(Self::from(&Process::new(pid.0).ok()?.status().ok()?))
    }

    pub fn is_this_user(&self) -> bool {
        self.uid == geteuid().as_raw()
    }

    /// Has `command` run as the owner, if that is another user. It then inherits no descriptor but
    /// its standard streams, since what root's shell left open is not the owner's to use.
    pub fn drop_privileges(&self, command: &mut Command) {
        if self.is_this_user() {
            return;
        }
        let (uid, gid) = (Uid::from_raw(self.uid), Gid::from_raw(self.gid));
        let groups = Vec::from_iter(self.groups.iter().copied().map(Gid::from_raw));
        let become_owner = move || {
            setgroups(&groups)?;
            setgid(gid)?;
            Ok(setuid(uid)?)
        };
        // SAFETY: the closure makes only system calls, on data that was prepared before the fork.
        unsafe { command.pre_exec(become_owner) };
        close_inherited_descriptors(command);
    }

    /// Until the result is dropped, this thread has only the owner's rights to files.
    pub fn restrict_file_access(&self) -> impl Drop + use<> {
        struct Restore(Gid, Uid);
        impl Drop for Restore {
            fn drop(&mut self) {
                setfsuid(self.1);
                setfsgid(self.0);
            }
        }
        Restore(setfsgid(self.gid.into()), setfsuid(self.uid.into()))
    }
}

/// They close at the exec, because the pipe on which a failed exec is reported is among them.
fn close_inherited_descriptors(command: &mut Command) {
    let mark = || {
        if !mark_range() {
            mark_each();
        }
        Ok(())
    };
    // SAFETY: the closure makes only system calls.
    unsafe { command.pre_exec(mark) };
}

/// It fails before Linux 5.11, and under some seccomp filters.
fn mark_range() -> bool {
    let flags = libc::CLOSE_RANGE_CLOEXEC;
    // SAFETY: setting a flag on descriptors touches no memory.
    unsafe { libc::syscall(libc::SYS_close_range, FIRST_DESCRIPTOR, c_uint::MAX, flags) == 0 }
}

fn mark_each() {
    // The soft limit may have been lowered since a descriptor was opened.
    let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(_, hard)| hard);
    for descriptor in FIRST_DESCRIPTOR..limit.min(MAX_DESCRIPTORS) as c_int {
        // SAFETY: setting a flag on a descriptor, open or not, touches no memory.
        unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
}
