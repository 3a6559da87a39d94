//! Giving a rank up: for good, or for a while to another debugger.

use std::time::{Duration, Instant};

use nix::libc;
use nix::sys::signal::Signal;
use whyhang_model::debug::{Cause, Ending, Loss, Refusal};
use whyhang_target::process::task::Task;
use whyhang_target::process::tracee;

use super::code_patches::CodePatches;
use super::guard::GuardMessage;
use super::thread::Thread;
use super::threads::Threads;
use super::{RankMode, RunControl, STOP_TIMEOUT};

#[derive(Default)]
pub struct Handover {
    /// We have stopped the rank by a signal, and must not leave it so.
    is_suspended: bool,
}

impl Handover {
    /// Stops tracing a held rank, without letting it run.
    pub fn lend(&mut self, run: &mut RunControl, patches: &mut CodePatches) -> Result<(), Refusal> {
        if run.threads.iter().any(|it| it.is_running && !it.is_exiting) {
            return Err(Refusal::UninterruptibleThread);
        }
        run.threads.iter_mut().for_each(Thread::put_signal_back);
        // Someone else's stop is not ours to end.
        self.is_suspended = !run.threads.are_in_group_stop();
        if self.is_suspended {
            patches.tell_guard(GuardMessage::Suspended);
        }
        // Once one thread is in a group stop, the others join it as they are let go.
        for (index, thread) in run.threads.stopped().enumerate() {
            let (pid, tid) = (thread.pid, thread.tid);
            let begins = index == 0 && !thread.in_group_stop;
            if begins {
                tracee::signal_thread(pid, tid, libc::SIGSTOP);
            }
            tracee::restart(libc::PTRACE_DETACH, tid, 0);
            let (task, since) = (Task { pid, tid, state: 0 }, Instant::now());
            while task.refreshed().is_some_and(|task| task.state != b'T')
                && since.elapsed() < STOP_TIMEOUT
            {
                std::thread::sleep(Duration::from_micros(200));
            }
        }
        run.mode = RankMode::Lent;
        Ok(())
    }

    /// Traces a lent rank again.
    pub fn reclaim(&mut self, run: &mut RunControl, patches: &mut CodePatches) {
        if !matches!(run.mode, RankMode::Lent) {
            return;
        }
        match run.seize() {
            Ok(()) => run.requested_stop = Some(Cause::Interrupt),
            Err(gap) => {
                self.end_group_stop(&mut run.threads);
                run.threads.retain(|_| false);
                run.threads.disarm(patches);
                let loss = Loss::CannotAttach(gap.reason.into());
                run.set_mode(RankMode::Gone(Ending::Lost(loss)));
            }
        }
    }

    /// For a rank that has been halted.
    pub fn detach(&mut self, run: &mut RunControl, patches: &mut CodePatches) {
        self.end_own_group_stop(&mut run.threads);
        match run.mode {
            RankMode::Gone(_) => return,
            RankMode::Lent => run.threads.retain(|_| false),
            _ => {}
        }
        run.end(Ending::Detached);
        run.threads.detach_stopped(patches);
    }

    /// Ends the stop that lending has begun, if it has.
    pub fn end_own_group_stop(&mut self, threads: &mut Threads) {
        if self.is_suspended {
            self.end_group_stop(threads);
        }
    }

    /// Ends a stop by job control, whoever has begun it.
    pub fn end_group_stop(&mut self, threads: &mut Threads) {
        if std::mem::take(&mut self.is_suspended) || threads.are_in_group_stop() {
            threads.signal(Signal::SIGCONT);
            (threads.iter_mut()).for_each(|thread| thread.in_group_stop = false);
        }
    }
}
