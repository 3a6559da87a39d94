//! The process for which a thread waits, and what that is doing in turn.

use std::fs;

use procfs::process::Process;
use whyhang_model::{AwaitedProcess, Pid, ProcessActivity, ProcessRelation, WaitObject};
use whyhang_target::arch::syscall::SLEEPS;
use whyhang_target::process::task::{Stat, Task};

use super::calls::{Awaited, BlockingCall};

/// A shell, a script, its tool, and one more.
const MAX_CHAIN: usize = 4;
/// The threads of a process that are asked for their children.
const MAX_PARENTS: usize = 256;

pub fn follow(task: Task, call: BlockingCall) -> (Vec<WaitObject>, Vec<AwaitedProcess>) {
    let (objects, mut next) = awaited(task, call);
    let (mut chain, mut seen) = (Vec::new(), vec![task.pid]);
    while let Some(pid) = next.take().filter(|_| chain.len() < MAX_CHAIN) {
        let Some(stat) = Stat::read(&format!("/proc/{pid}/stat")) else {
            break;
        };
        let relation = match seen.last().copied() {
            Some(waiter) if waiter == pid => ProcessRelation::Itself,
            Some(waiter) if waiter == stat.parent => ProcessRelation::Child,
            _ => ProcessRelation::Other(pid),
        };
        let (activity, behind) = activity(Task {
            pid,
            tid: pid,
            state: stat.state,
        });
        next = behind.filter(|_| !seen.contains(&pid));
        seen.push(pid);
        chain.push(AwaitedProcess {
            program: program(pid, stat.name),
            relation,
            activity,
        });
    }
    (objects, chain)
}

/// The living ones, oldest first for each thread.
pub fn children(pid: Pid) -> Vec<Pid> {
    let tasks = Process::new(pid.0).and_then(|process| process.tasks());
    let tasks = tasks.into_iter().flatten().flatten().take(MAX_PARENTS);
    let children = tasks.flat_map(|task| task.children().unwrap_or_default());
    let lives =
        |pid: &Pid| Stat::read(&format!("/proc/{pid}/stat")).is_some_and(|it| !it.is_dead());
    Vec::from_iter(children.map(|child| Pid(child as i32)).filter(lives))
}

/// The distinct objects, and the process behind the first.
fn awaited(task: Task, call: BlockingCall) -> (Vec<WaitObject>, Option<Pid>) {
    let mut all: Vec<Awaited> = call.awaited(task);
    // An event loop wakes itself through a pipe of its own.
    all.sort_by_key(|(_, process)| process.is_none_or(|pid| pid == task.pid));
    let process = all.first().and_then(|&(_, process)| process);
    let mut objects = Vec::new();
    for (object, _) in all {
        if !objects.contains(&object) {
            objects.push(object);
        }
    }
    (objects, process)
}

/// Of a process's main thread, with the process for which that waits.
fn activity(task: Task) -> (ProcessActivity, Option<Pid>) {
    match task.state {
        b'R' => return (ProcessActivity::Computing, None),
        b'T' | b't' => return (ProcessActivity::Stopped, None),
        b'D' => return (ProcessActivity::Uninterruptible, None),
        _ => {}
    }
    let Some(syscall) = task.kernel_entry().and_then(|entry| entry.portable_call()) else {
        return (ProcessActivity::Unknown, None);
    };
    let call = BlockingCall::of(syscall);
    if SLEEPS.contains(&syscall.0) || call.is_some_and(BlockingCall::only_sleeps) {
        return (ProcessActivity::Asleep, None);
    }
    let (objects, process) = call.map(|call| awaited(task, call)).unwrap_or_default();
    let object = objects.into_iter().next();
    let activity = object.map_or(ProcessActivity::Unknown, ProcessActivity::Waiting);
    (activity, process)
}

/// The kernel's `name` for a process is that of its script, if it runs one, but is cut short.
fn program(pid: Pid, name: String) -> String {
    const KEPT_BYTES: usize = 15;
    let executable = fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
    let whole = executable.file_name().unwrap_or_default().to_string_lossy();
    match name.len() == KEPT_BYTES && whole.starts_with(&name) {
        true => whole.into_owned(),
        false => name,
    }
}
