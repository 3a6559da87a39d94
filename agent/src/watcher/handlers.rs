//! Telling from `/proc` alone that a rank may be stuck in the handler of a fatal signal.

use std::time::Duration;

use nix::libc;
use whyhang_model::Pid;
use whyhang_target::process::task::{Task, list_ids};

use crate::sampling::earlier_failures::signals::{FATAL, bit, blocked_by};

/// A handler that recovers may wait a while for another thread, and may take a nap.
const AFTER_WAITING: Duration = Duration::from_secs(2);
const AFTER_ANYTHING: Duration = Duration::from_secs(10);
/// Their signal masks are read at every tick of a standstill.
const MAX_THREADS: usize = 64;

/// A cheap guess that needs no stack: a signal is blocked while its handler runs.
pub fn may_be_stuck(pid: Pid, standstill: Duration) -> bool {
    if standstill < AFTER_WAITING {
        return false;
    }
    let fatal = FATAL.into_iter().fold(0, |mask, signal| mask | bit(signal));
    let is_stuck = |tid| {
        let blocked = blocked_by(pid, tid).unwrap_or(0) & fatal;
        // Helper threads often block all signals for good.
        let is_in_handler = blocked != 0 && (blocked != fatal || tid == pid);
        is_in_handler && (standstill >= AFTER_ANYTHING || waits_without_timeout(pid, tid))
    };
    let threads = list_ids(&format!("/proc/{pid}/task")).unwrap_or_default();
    threads.into_iter().take(MAX_THREADS).any(is_stuck)
}

fn waits_without_timeout(pid: Pid, tid: Pid) -> bool {
    let state = b'S';
    match (Task { pid, tid, state }.kernel_entry()).and_then(|entry| entry.portable_call()) {
        Some((libc::SYS_futex, [_, _, _, timeout, ..])) => timeout == 0,
        Some((number, _)) => [libc::SYS_rt_sigsuspend, libc::SYS_read].contains(&number),
        None => false,
    }
}
