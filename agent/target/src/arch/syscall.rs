//! System calls, which each processor numbers differently.

use nix::libc;
use syscalls::{Sysno, aarch64, x86_64};

use super::Architecture;

/// A call's number and arguments.
pub type Syscall = (i64, [u64; 6]);

/// The portable calls that do nothing but sleep. A timed sleep goes on as `restart_syscall` once
/// it has been stopped.
pub const SLEEPS: [i64; 4] = [
    libc::SYS_nanosleep,
    libc::SYS_clock_nanosleep,
    libc::SYS_restart_syscall,
    libc::SYS_rt_sigsuspend,
];

/// The call as one that all processors have, with this host's number. `pause` becomes
/// `rt_sigsuspend`. Timeouts and flags are not converted.
pub fn portable(architecture: Architecture, (number, arguments): Syscall) -> Syscall {
    use x86_64::Sysno as Old;
    let [path, ..] = arguments;
    let in_working_folder = [libc::AT_FDCWD as u64, path, 0, 0, 0, 0];
    let name = match architecture {
        Architecture::X86_64 => match Old::new(number as usize) {
            Some(Old::open | Old::creat) => return (libc::SYS_openat, in_working_folder),
            Some(Old::stat | Old::lstat | Old::access) => {
                return (libc::SYS_newfstatat, in_working_folder);
            }
            Some(Old::poll) => Some("ppoll"),
            Some(Old::select) => Some("pselect6"),
            Some(Old::epoll_wait) => Some("epoll_pwait"),
            Some(Old::pause) => Some("rt_sigsuspend"),
            other => other.map(|call| call.name()),
        },
        Architecture::Aarch64 => match (aarch64::Sysno::new(number as usize), arguments) {
            (Some(aarch64::Sysno::ppoll), [_, 0, 0, ..]) => Some("rt_sigsuspend"),
            (other, _) => other.map(|call| call.name()),
        },
    };
    let here = name.and_then(|name| name.parse::<Sysno>().ok());
    let unknown = match architecture {
        Architecture::HOST => number,
        _ => i64::MAX,
    };
    (here.map_or(unknown, |call| call.id().into()), arguments)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_processors_calls_get_this_hosts_numbers() {
        use Architecture::{Aarch64, X86_64};
        for (architecture, call, expected) in [
            (X86_64, (202, [1; 6]), libc::SYS_futex),
            (Aarch64, (98, [1; 6]), libc::SYS_futex),
            (X86_64, (7, [1; 6]), libc::SYS_ppoll),
            (Aarch64, (73, [1; 6]), libc::SYS_ppoll),
            (X86_64, (34, [0; 6]), libc::SYS_rt_sigsuspend),
            (Aarch64, (73, [0; 6]), libc::SYS_rt_sigsuspend),
        ] {
            assert_eq!(portable(architecture, call), (expected, call.1));
        }
    }
}
