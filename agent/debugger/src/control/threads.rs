//! All threads of one traced rank.

use nix::libc;
use nix::sys::ptrace::{self, Options};
use nix::sys::signal::{Signal, kill};
use whyhang_model::{Gap, Pid};
use whyhang_protocol::RankProcess;
use whyhang_target::arch::debugging;
use whyhang_target::process::task::Task;
use whyhang_target::process::{raw, refusal, tracee};

use super::code_patches::CodePatches;
use super::thread::{Thread, ThreadEvent};

pub struct Threads {
    process: RankProcess,
    all: Vec<Thread>,
    last_number: u32,
}

impl Threads {
    pub fn new(process: RankProcess) -> Self {
        Self {
            process,
            all: Vec::new(),
            last_number: 0,
        }
    }

    /// Starts to trace them. Threads that were known before keep their numbers.
    pub(super) fn seize(&mut self) -> Result<(), Gap> {
        const MAX_ROUNDS: usize = 100;
        let options = Options::PTRACE_O_TRACECLONE
            | Options::PTRACE_O_TRACEFORK
            | Options::PTRACE_O_TRACEVFORK
            | Options::PTRACE_O_TRACEVFORKDONE
            | Options::PTRACE_O_TRACEEXEC
            | Options::PTRACE_O_TRACEEXIT;
        let (pid, mut known) = (self.process.pid, std::mem::take(&mut self.all));
        // A thread that is not seized yet may start another. Those of a seized one come by themselves.
        for _ in 0..MAX_ROUNDS {
            let (before, mut tasks) = (self.all.len(), Task::list(pid, self.process.start_time));
            tasks.sort_by_key(|task| task.tid != pid);
            for task in &tasks {
                if self.get(task.tid).is_some() {
                    continue;
                }
                match ptrace::seize(raw(task.tid), options) {
                    Ok(()) => match known.extract_if(.., |it| it.tid == task.tid).next() {
                        Some(thread) => self.all.push(Thread::new(pid, task.tid, thread.number)),
                        None => self.add(task.tid),
                    },
                    Err(_) if self.all.is_empty() && task.refreshed().is_some() => {
                        return Err(refusal::explain(pid, &tasks));
                    }
                    Err(_) => {}
                }
            }
            if self.all.len() == before {
                break;
            }
        }
        self.all.sort_by_key(|thread| thread.number);
        Ok(())
    }

    /// Waves take their numbers from here too.
    pub fn next_number(&mut self) -> u32 {
        self.last_number += 1;
        self.last_number
    }

    pub fn add(&mut self, tid: Pid) {
        let number = self.next_number();
        self.all.push(Thread::new(self.process.pid, tid, number));
    }

    /// Forgets the others, without detaching from them.
    pub fn retain(&mut self, is_kept: impl FnMut(&Thread) -> bool) {
        self.all.retain(is_kept);
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn get(&self, tid: Pid) -> Option<&Thread> {
        self.iter().find(|thread| thread.tid == tid)
    }

    pub fn get_mut(&mut self, tid: Pid) -> Option<&mut Thread> {
        self.iter_mut().find(|thread| thread.tid == tid)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Thread> {
        self.all.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Thread> {
        self.all.iter_mut()
    }

    pub fn stopped(&self) -> impl Iterator<Item = &Thread> {
        self.iter().filter(|thread| !thread.is_running)
    }

    /// Whether every thread that was asked to stop has done so.
    pub fn have_stopped(&self) -> bool {
        !self.iter().any(|thread| thread.is_stop_requested)
    }

    pub fn are_in_group_stop(&self) -> bool {
        self.iter().any(|thread| thread.in_group_stop)
    }

    /// A thread through which the process can be read.
    pub fn living_tid(&self) -> Pid {
        let living = self.iter().find(|thread| !thread.is_exiting);
        living.map_or(self.process.pid, |thread| thread.tid)
    }

    pub fn signal(&self, signal: Signal) {
        // An untraced rank's pid may have become another's.
        if !Task::list(self.process.pid, self.process.start_time).is_empty() {
            let _ = kill(raw(self.process.pid), signal);
        }
    }

    /// Detaches from one child of `vfork`, with all breakpoints out, and gives its parent.
    pub(super) fn release_vfork_child(&mut self, patches: &mut CodePatches) -> Option<Pid> {
        let is_vfork = |event: &mut ThreadEvent| matches!(event, ThreadEvent::Vforked(_));
        let mut threads = self.iter_mut();
        let (parent, ThreadEvent::Vforked(child)) =
            threads.find_map(|thread| Some((thread.tid, thread.event.take_if(is_vfork)?)))?
        else {
            return None;
        };
        patches.remove_all();
        tracee::restart(libc::PTRACE_DETACH, child, 0);
        Some(parent)
    }

    /// Leaves nothing of ours in the rank, but for the watchpoints of a thread that has not stopped.
    pub fn disarm(&mut self, patches: &mut CodePatches) {
        for thread in &mut self.all {
            let _ = thread.arm(&[]);
            if (patches.handler.as_ref()).is_some_and(|it| it.has_unmasked_invalid) {
                debugging::set_invalid_trap(thread.tid, false);
            }
        }
        patches.remove_all();
        if !self.iter().any(Thread::is_armed) {
            patches.tell_guard_clean();
        }
    }

    /// A thread in uninterruptible sleep stays ours until it stops, or else becomes the guard's.
    pub fn detach_stopped(&mut self, patches: &mut CodePatches) {
        while self.release_vfork_child(patches).is_some() {}
        self.disarm(patches);
        let stopped = self.all.extract_if(.., |thread| !thread.is_running);
        stopped.for_each(|mut thread| thread.detach());
        if let Some(handler) = patches.handler.take_if(|_| self.all.is_empty()) {
            handler.set_debugged(false);
        }
    }
}
