//! The work of a thread that sleeps in a system call: the data that it moves, and what the child
//! processes that it waits for do.

use nix::libc;
use procfs::process::Process;
use whyhang_model::Pid;

const MAX_DESCENDANTS: usize = 64;

/// A number that grows with that work. None for a call that does none.
pub fn count(tid: Pid, call: i64) -> Option<u64> {
    const WORKING: [i64; 6] = [
        libc::SYS_read,
        libc::SYS_readv,
        libc::SYS_write,
        libc::SYS_writev,
        libc::SYS_wait4,
        libc::SYS_waitid,
    ];
    WORKING.contains(&call).then_some(())?;
    let thread = |pid: i32| Process::new(pid).ok()?.task_from_tid(pid).ok();
    let children = |pid: i32| {
        thread(pid)
            .and_then(|it| it.children().ok())
            .unwrap_or_default()
    };
    let io = thread(tid.0)?.io().ok()?;
    let (mut sum, mut pending) = (io.rchar.wrapping_add(io.wchar), children(tid.0));
    for _ in 0..MAX_DESCENDANTS {
        let Some(child) = pending.pop() else { break };
        sum = sum.wrapping_add(of_process(child as i32).unwrap_or(0));
        pending.extend(children(child as i32));
    }
    Some(sum)
}

fn of_process(pid: i32) -> Option<u64> {
    let process = Process::new(pid).ok()?;
    let (stat, io) = (process.stat().ok()?, process.io().ok()?);
    Some(
        [stat.utime, stat.stime, io.rchar, io.wchar]
            .into_iter()
            .fold(0, u64::wrapping_add),
    )
}
