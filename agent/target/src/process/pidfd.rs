//! Learning when and how a process ends that is not our child.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use nix::libc;
use whyhang_model::{ExitStatus, Pid};

/// It becomes readable when the process has ended.
pub struct PidFd(Pid, OwnedFd);

impl PidFd {
    /// None before Linux 5.3, too.
    pub fn open(pid: Pid) -> Option<Self> {
        // SAFETY: it takes two numbers.
        let file = unsafe { libc::syscall(libc::SYS_pidfd_open, pid.0, 0) };
        // SAFETY: the descriptor is new, and nothing else owns it.
        (file >= 0).then(|| Self(pid, unsafe { OwnedFd::from_raw_fd(file as i32) }))
    }

    /// Of a process that has just ended. Before Linux 6.15, it is lost once the parent has taken it.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        let status = self.status_of_zombie().or_else(|| self.kept_status())?;
        Some(match libc::WIFSIGNALED(status) {
            true => ExitStatus::Signal(libc::WTERMSIG(status)),
            false => ExitStatus::Code(libc::WEXITSTATUS(status)),
        })
    }

    fn status_of_zombie(&self) -> Option<i32> {
        let stat = procfs::process::Process::new(self.0.0).and_then(|process| process.stat());
        // The kernel shows 0 to those who may not know.
        (stat.ok().filter(|stat| stat.state == 'Z')?.exit_code).filter(|&status| status != 0)
    }

    fn kept_status(&self) -> Option<i32> {
        let wanted = u64::from(libc::PIDFD_INFO_EXIT);
        // SAFETY: all zeros is a valid `pidfd_info`, and the request tells the kernel its size.
        let (result, info) = unsafe {
            let mut info: libc::pidfd_info = std::mem::zeroed();
            info.mask = wanted;
            let result = libc::ioctl(self.1.as_raw_fd(), libc::PIDFD_GET_INFO, &raw mut info);
            (result, info)
        };
        (result == 0 && info.mask & wanted != 0).then_some(info.exit_code)
    }
}

impl AsFd for PidFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.1.as_fd()
    }
}
