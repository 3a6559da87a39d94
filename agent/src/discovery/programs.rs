//! The programs that stand between a user and the ranks, by the beginnings of their names, which
//! the kernel cuts at 15 bytes.

use crate::schedulers::{self, pals};

/// Each scheduler adds its own launcher and daemon to these two lists.
const LAUNCHERS: [&str; 5] = ["mpirun", "mpiexec", "orterun", "prterun", "prun"];
const DAEMONS: [&str; 5] = ["hydra_", "orted", "prte", "flux-broker", pals::DAEMON];
/// Those that are started through a remote shell.
pub const REMOTE_DAEMONS: [&str; 3] = ["hydra_", "orted", "prted"];
const WRAPPERS: [&str; 13] = [
    "sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh", "time", "timeout", "gdb", "strace", "perf",
    "tee",
];

/// What container runtimes keep running above a rank, or beside it.
const CONTAINER_HELPERS: [&str; 9] = [
    "starter",
    "starter-suid",
    "appinit",
    "sinit",
    "squashfuse",
    "squashfuse_ll",
    "fuse-overlayfs",
    "bwrap",
    "unshare",
];

pub fn is_launcher(name: &str) -> bool {
    let of_schedulers = schedulers::task_infos().map(|it| &it.launcher);
    LAUNCHERS
        .iter()
        .chain(of_schedulers)
        .any(|known| name.starts_with(known))
}

pub fn is_daemon(name: &str) -> bool {
    let of_schedulers = schedulers::task_infos().map(|it| &it.daemon);
    DAEMONS
        .iter()
        .chain(of_schedulers)
        .any(|known| name.starts_with(known))
        && !is_launcher(name)
}

pub fn is_wrapper(name: &str) -> bool {
    WRAPPERS.contains(&name) || is_container_helper(name)
}

pub fn is_container_helper(name: &str) -> bool {
    CONTAINER_HELPERS.contains(&name)
}
