//! Passing what the kernel reports of a thread on to the parts of its rank.

use nix::libc;
use nix::sys::ptrace;
use nix::sys::signal::Signal;
use whyhang_debugger::control::code_patches::CodePatches;
use whyhang_debugger::control::thread::ThreadEvent;
use whyhang_model::Pid;
use whyhang_model::debug::{Cause, Ending, Locking};
use whyhang_target::process::raw;
use whyhang_target::process::tracee::{self, WaitStatus};

use super::TracedRank;

/// Waits for the first stop of a new thread or child.
type FirstStop<'a> = &'a mut dyn FnMut(Pid) -> Option<WaitStatus>;

pub fn signal_name(number: i32) -> String {
    Signal::try_from(number).map_or(format!("signal {number}"), |it| it.as_str().to_owned())
}

pub fn handle(rank: &mut TracedRank, tid: Pid, status: WaitStatus, first_stop: FirstStop) {
    let (signal, event) = match status {
        WaitStatus::Exited(code) => return on_end(rank, tid, Ending::Exited(code)),
        WaitStatus::Killed(signal) => {
            return on_end(rank, tid, Ending::Killed(signal_name(signal)));
        }
        WaitStatus::Stopped { signal, event } => (signal, event),
    };
    let Some(thread) = rank.run.threads.get_mut(tid) else {
        return;
    };
    if !thread.accept_stop(signal, event) {
        return;
    }
    match event {
        0 => thread.classify_signal(&rank.patches),
        libc::PTRACE_EVENT_CLONE | libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_VFORK => {
            on_child(rank, tid, event, first_stop);
        }
        libc::PTRACE_EVENT_VFORK_DONE => {
            rank.run.shares_memory = false;
            rank.run.halt();
        }
        libc::PTRACE_EVENT_EXEC => on_exec(rank),
        libc::PTRACE_EVENT_EXIT => {
            (thread.is_exiting, thread.is_running, thread.event) = (true, true, None);
            tracee::restart(libc::PTRACE_CONT, tid, 0);
            halt_if_awaited(rank, tid);
        }
        _ => {}
    }
    if rank.run.is_gone() {
        rank.run.threads.detach_stopped(&mut rank.patches);
    } else if (rank.run.threads.get(tid)).is_some_and(|thread| thread.event.is_some()) {
        rank.run.halt();
    } else {
        rank.resume_threads();
    }
}

fn on_child(rank: &mut TracedRank, tid: Pid, event: i32, first_stop: FirstStop) {
    let Ok(child) = ptrace::getevent(raw(tid)).map(|child| Pid(child as i32)) else {
        return;
    };
    let Some(status @ WaitStatus::Stopped { .. }) = first_stop(child) else {
        return;
    };
    match (event, rank.run.threads.get_mut(tid)) {
        (libc::PTRACE_EVENT_CLONE, _) => {
            rank.run.threads.add(child);
            handle(rank, child, status, first_stop);
        }
        (libc::PTRACE_EVENT_VFORK, Some(parent)) => {
            parent.event = Some(ThreadEvent::Vforked(child))
        }
        _ => {
            rank.patches.remove_from(child);
            tracee::restart(libc::PTRACE_DETACH, child, 0);
        }
    }
}

/// The other threads are gone, and so is the memory.
fn on_exec(rank: &mut TracedRank) {
    let pid = rank.program.process.pid;
    rank.run.threads.retain(|thread| thread.tid == pid);
    for thread in rank.run.threads.iter_mut() {
        (
            thread.is_exiting,
            thread.is_stepping,
            thread.skips_breakpoint_at,
        ) = (false, false, None);
        thread.retry = None;
    }
    (rank.selection.thread, rank.step) = (pid, None);
    match CodePatches::new(pid) {
        Ok(patches) => rank.patches = patches,
        Err(_) => {
            rank.patches.handler = None;
            rank.patches.forget(|_| true);
        }
    }
    rank.waves.release();
    rank.breakpoints.forget_memory();
    (rank.program.python, rank.trace_writer) = Default::default();
    rank.refresh_libraries();
    rank.run.halt();
}

fn on_end(rank: &mut TracedRank, tid: Pid, ending: Ending) {
    rank.run.threads.retain(|thread| thread.tid != tid);
    if rank.run.is_gone() {
        rank.run.threads.detach_stopped(&mut rank.patches);
    } else if rank.run.threads.is_empty() {
        rank.waves.release();
        rank.run.end(ending);
    } else {
        halt_if_awaited(rank, tid);
    }
}

/// For a thread that has ended, and may have been the one that all others waited for.
fn halt_if_awaited(rank: &mut TracedRank, tid: Pid) {
    let was_stepped = rank.step.take_if(|step| step.tid == tid).is_some();
    let was_alone = rank.run.locking == Locking::OnlyCurrent && rank.selection.thread == tid;
    if was_alone {
        rank.run.requested_stop = Some(Cause::ThreadEnded);
    }
    if was_stepped || was_alone || rank.run.runs_alone == Some(tid) {
        rank.run.halt();
    }
}
