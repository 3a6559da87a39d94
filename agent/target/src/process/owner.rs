//! Acting with no more rights than the user who owns a rank.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::libc::{self, c_int, c_uint};
use nix::sys::resource::{Resource, getrlimit};
use nix::unistd::{Gid, Uid, geteuid, setfsgid, setfsuid, setgid, setgroups, setuid};
use procfs::process::Status;
use whyhang_model::Pid;

use crate::workers::WORKERS;

/// The first after the standard streams.
const FIRST_DESCRIPTOR: c_int = 3;
/// Linux's default for `fs.nr_open`. A limit of a billion would take minutes to go through.
const MAX_DESCRIPTORS: u64 = 1 << 20;
/// Enough for the 65,536 groups that a process may have.
const MAX_STATUS_BYTES: u64 = 1 << 20;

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
        // The general parser costs three times the read, and this is asked for each rank.
        let mut status = Vec::with_capacity(4096);
        let file = File::open(format!("/proc/{pid}/status")).ok()?;
        file.take(MAX_STATUS_BYTES).read_to_end(&mut status).ok()?;
        let numbers = |name: &[u8]| {
            let mut lines = status.split(|&byte| byte == b'\n');
            let text = str::from_utf8(lines.find_map(|line| line.strip_prefix(name))?).ok()?;
            let words = text.split_ascii_whitespace();
            words.map(|it| it.parse().ok()).collect::<Option<Vec<_>>>()
        };
        Some(Self {
            uid: *numbers(b"Uid:")?.first()?,
            gid: *numbers(b"Gid:")?.first()?,
            groups: numbers(b"Groups:")?,
        })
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
        // Threads that work for this one must have the same rights.
        WORKERS.reuse_threads(false);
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

#[cfg(test)]
mod tests {
    use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

    use nix::fcntl::{FcntlArg, fcntl};

    use super::*;

    /// Whether a shell that `prepare` has set up has a descriptor that lacks `FD_CLOEXEC` here.
    fn inherits(prepare: impl FnOnce(&mut Command)) -> bool {
        let (limit, _) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
        let high = limit.min(2048) as c_int - 8;
        let copy = fcntl(File::open("/dev/null").unwrap(), FcntlArg::F_DUPFD(high)).unwrap();
        // SAFETY: the descriptor is new, and nothing else owns it.
        let copy = unsafe { OwnedFd::from_raw_fd(copy) };
        let mut shell = Command::new("/bin/sh");
        let script = "test -e /proc/$$/fd/1 || exit 2; test -e /proc/$$/fd/$0";
        (shell.args(["-c", script, &copy.as_raw_fd().to_string()])).current_dir("/");
        prepare(&mut shell);
        match shell.status().unwrap().code() {
            Some(0) => true,
            Some(1) => false,
            other => panic!("the shell ended with {other:?}"),
        }
    }

    #[test]
    fn inherited_descriptors_are_closed_on_new_and_old_kernels() {
        assert!(inherits(|_| {}));
        assert!(!inherits(close_inherited_descriptors));
        assert!(!inherits(|shell| {
            let mark = || {
                mark_each();
                Ok(())
            };
            // SAFETY: the closure makes only system calls.
            unsafe { shell.pre_exec(mark) };
        }));
    }

    #[test]
    fn another_owner_gets_its_own_ids_and_no_descriptor_or_no_process_at_all() {
        let myself = Owner::of(Pid(std::process::id() as i32)).unwrap();
        let status = procfs::process::Process::myself().unwrap().status();
        assert!(myself == Owner::from(&status.unwrap()));
        assert!(inherits(|shell| myself.drop_privileges(shell)));
        let other = Owner {
            uid: 65533,
            gid: 65532,
            groups: vec![65531],
        };
        let mut ids = Command::new("/bin/sh");
        ids.args(["-c", "id -u; id -G"]).current_dir("/");
        other.drop_privileges(&mut ids);
        match ids.output() {
            Ok(output) => {
                assert_eq!(output.stdout, b"65533\n65532 65531\n");
                assert!(!inherits(|shell| other.drop_privileges(shell)));
            }
            // Only root may change its user, and in a user namespace only to one that is mapped.
            Err(error) => assert!(matches!(
                error.raw_os_error(),
                Some(libc::EPERM | libc::EINVAL)
            )),
        }
    }
}
