//! The programs that stand between a user and the ranks, by the beginnings of their names, which
//! the kernel cuts at 15 bytes.

const LAUNCHERS: [&str; 6] = ["mpirun", "mpiexec", "orterun", "prterun", "prun", "srun"];
const DAEMONS: [&str; 6] = [
    "hydra_",
    "orted",
    "prte",
    "slurmstepd",
    "flux-shell",
    "palsd",
];
/// Those that are started through a remote shell.
pub const REMOTE_DAEMONS: [&str; 3] = ["hydra_", "orted", "prted"];
const WRAPPERS: [&str; 13] = [
    "sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh", "time", "timeout", "gdb", "strace", "perf",
    "tee",
];

pub fn is_launcher(name: &str) -> bool {
    LAUNCHERS.iter().any(|known| name.starts_with(known))
}

pub fn is_daemon(name: &str) -> bool {
    DAEMONS.iter().any(|known| name.starts_with(known)) && !is_launcher(name)
}

pub fn is_wrapper(name: &str) -> bool {
    WRAPPERS.contains(&name)
}
