//! Stopping all threads of a rank together, and letting them go on.
//!
//! Breakpoints are in a rank's memory and its debug registers only while it runs. So if this
//! process is killed while the rank is held, the kernel resumes a rank that has none. For one that
//! runs, see `trap_handler.rs` and `guard.rs`.

pub mod code_patches;
pub mod guard;
pub mod handover;
mod single_step;
pub mod thread;
pub mod threads;
mod trap_handler;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use nix::libc::SIGFPE;
use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_model::debug::{Cause, Ending, Locking, Refusal, Stop};
use whyhang_model::{Gap, Pid, Value};
use whyhang_protocol::RankProcess;
use whyhang_target::arch::debugging::{self, WatchedWord};
use whyhang_target::process::{refusal, tracee};

use self::code_patches::CodePatches;
use self::guard::GuardMessage;
use self::single_step::SingleStep;
use self::thread::Thread;
use self::threads::Threads;

/// A thread in uninterruptible sleep never stops. After this long, the others count as the rank.
pub const STOP_TIMEOUT: Duration = Duration::from_secs(3);

/// A rank's threads, and which of them may run. `selected` is always the thread that the user has
/// selected, or None if that is a wave.
pub struct RunControl {
    pub threads: Threads,
    mode: RankMode,
    /// The launcher has yet to hear of the mode.
    is_unreported: bool,
    pub locking: Locking,
    /// Since when all threads are being stopped.
    halting_since: Option<Instant>,
    /// The one thread that runs while a breakpoint is taken out.
    pub runs_alone: Option<Pid>,
    /// Threads that stop stay stopped, for the tracer to look at them.
    pub is_pinned: bool,
    /// Unless a thread has a reason of its own, the next halt ends in a stop with this cause.
    pub requested_stop: Option<Cause>,
    /// With a child of `vfork`.
    pub shares_memory: bool,
    /// Whether invalid floating-point operations trap in the threads that run.
    pub traps_invalid: bool,
}

pub enum RankMode {
    Running,
    /// With the values that belong to the stop.
    Held(Stop, Vec<(&'static str, Value)>),
    /// Another debugger has it.
    Lent,
    Gone(Ending),
}

impl RunControl {
    pub fn new(process: RankProcess) -> Self {
        Self {
            threads: Threads::new(process),
            mode: RankMode::Running,
            is_unreported: true,
            locking: Locking::All,
            halting_since: None,
            runs_alone: None,
            is_pinned: false,
            requested_stop: None,
            shares_memory: false,
            traps_invalid: false,
        }
    }

    /// Starts to trace the rank, which begins to stop.
    pub fn seize(&mut self) -> Result<(), Gap> {
        self.threads.seize()?;
        self.set_mode(RankMode::Running);
        self.halt();
        let first = self.threads.iter().next();
        first.map(drop).ok_or_else(refusal::exited)
    }

    pub fn is_running(&self) -> bool {
        matches!(self.mode, RankMode::Running)
    }

    pub fn is_gone(&self) -> bool {
        matches!(self.mode, RankMode::Gone(_))
    }

    pub fn is_halting(&self) -> bool {
        self.halting_since.is_some()
    }

    pub fn check_held(&self) -> Result<(), Refusal> {
        match self.mode {
            RankMode::Held(..) => Ok(()),
            _ => Err(Refusal::Running),
        }
    }

    pub fn set_mode(&mut self, mode: RankMode) {
        (self.mode, self.is_unreported) = (mode, true);
    }

    pub fn end(&mut self, ending: Ending) {
        self.halting_since = None;
        self.set_mode(RankMode::Gone(ending));
    }

    /// The mode, if it has been set since the last call.
    pub fn take_mode_change(&mut self) -> Option<&RankMode> {
        std::mem::take(&mut self.is_unreported).then_some(&self.mode)
    }

    /// Asks all threads to stop.
    pub fn halt(&mut self) {
        if self.is_running() {
            self.halting_since.get_or_insert_with(Instant::now);
            self.threads.iter_mut().for_each(Thread::request_stop);
        }
    }

    /// Says whether a halt has just become complete. The caller then holds or resumes the rank.
    pub fn finish_halt(&mut self) -> bool {
        let is_over =
            |since: Instant| self.threads.have_stopped() || since.elapsed() > STOP_TIMEOUT;
        let is_dying = self.threads.iter().all(|thread| thread.is_exiting);
        let is_complete = !self.is_pinned && !is_dying && self.halting_since.is_some_and(is_over);
        self.halting_since.take_if(|_| is_complete).is_some()
    }

    /// Whether the user lets this thread run.
    pub fn may_run(&self, tid: Pid, selected: Option<Pid>) -> bool {
        self.is_running() && (self.locking == Locking::All || selected == Some(tid))
    }

    /// Resumes the stopped threads that may run, watching `words`.
    pub fn resume_threads(
        &mut self,
        selected: Option<Pid>,
        words: &[WatchedWord],
        patches: &mut CodePatches,
    ) {
        if self.is_halting() || self.is_pinned {
            return;
        }
        let has_passage = self.threads.iter().any(Thread::has_passage);
        if self.is_running() && (has_passage || !words.is_empty()) {
            patches.tell_guard(GuardMessage::Watched);
        }
        let is_due =
            |&tid: &Pid| (self.runs_alone).map_or(self.may_run(tid, selected), |it| it == tid);
        let due = Vec::from_iter(self.threads.stopped().map(|it| it.tid).filter(is_due));
        for thread in self.threads.iter_mut().filter(|it| due.contains(&it.tid)) {
            // That it works was tried when the watchpoint was set.
            let _ = thread.arm(if thread.passes_watch() { &[] } else { words });
            if patches
                .handler
                .as_ref()
                .is_some_and(|it| it.has_unmasked_invalid)
            {
                let passes = thread.passes_invalid && thread.is_stepping;
                let traps = self.traps_invalid && !passes;
                // The recorder's handler cannot save a thread that has got round it to block SIGFPE.
                if !traps || !tracee::blocks(thread.tid, SIGFPE) {
                    debugging::set_invalid_trap(thread.tid, traps);
                }
            }
            thread.resume(patches.handler.as_ref());
        }
    }

    /// Lets `traps_invalid` take effect in a rank whose threads are stopped.
    pub fn prepare_invalid_trap(&self, patches: &mut CodePatches) -> Result<(), Refusal> {
        if !debugging::can_trap_invalid() {
            return Err(Refusal::NoInvalidTrap);
        }
        let is_guarded = self.threads.stopped().take(1).any(|it| it.handles(SIGFPE));
        let handler = patches.handler.as_mut().filter(|_| is_guarded);
        let handler = handler.ok_or(Refusal::CannotTrapInvalid)?;
        // A program that has turned the trap on in the vector unit alone gets its signal as before.
        let mut threads = self.threads.stopped().map(|it| it.tid);
        if !threads.any(|it| debugging::traps_invalid(it) && !debugging::program_traps_invalid(it))
        {
            handler.note_unmasking();
        }
        Ok(())
    }

    /// Says whether there was a child of `vfork` to release. It runs in this very memory, untraced.
    /// Until it has its own, there must be no breakpoints, and so only its parent may run.
    pub fn release_vfork_child(&mut self, patches: &mut CodePatches) -> bool {
        let Some(parent) = self.threads.release_vfork_child(patches) else {
            return false;
        };
        (self.runs_alone, self.shares_memory) = (Some(parent), true);
        true
    }

    /// Inserts `breakpoints` into a rank whose threads are all stopped, and chooses the thread that
    /// makes a single step: `stepped`, or one that has to get past a breakpoint.
    pub fn prepare_to_resume(
        &mut self,
        selected: Option<Pid>,
        stepped: Option<Pid>,
        mut breakpoints: BTreeSet<u64>,
        patches: &mut CodePatches,
        space: &AddressSpace,
    ) {
        breakpoints.extend(self.threads.iter().filter_map(|thread| thread.retry));
        let step = self.choose_step(selected, stepped, &breakpoints, patches, space);
        step.iter().for_each(|it| it.clear_way(&mut breakpoints));
        breakpoints.retain(|_| !self.shares_memory);
        patches.set_breakpoints(&breakpoints);
        // Code that cannot be written, such as a shared mapping's, lets the thread run on.
        let is_fenced = |step: &SingleStep| step.ends().iter().all(|&end| patches.has(end));
        let alone = (step.as_ref()).filter(|it| !it.waits && (self.shares_memory || is_fenced(it)));
        self.runs_alone = alone.map(|it| it.tid);
        let runs_on = |it: &Thread| self.runs_alone.is_none() && self.may_run(it.tid, selected);
        let runs_on = Vec::from_iter(self.threads.iter().map(runs_on));
        for (thread, runs_on) in self.threads.iter_mut().zip(runs_on) {
            let own = step.as_ref().filter(|it| it.tid == thread.tid);
            thread.is_stepping = own.is_some();
            thread.set_passage(own.and_then(|it| it.passage.clone()), !runs_on);
            thread.skips_breakpoint_at = thread.skips_breakpoint_at.filter(|_| !runs_on);
        }
    }

    fn choose_step(
        &self,
        selected: Option<Pid>,
        stepped: Option<Pid>,
        breakpoints: &BTreeSet<u64>,
        patches: &CodePatches,
        space: &AddressSpace,
    ) -> Option<SingleStep> {
        let free = || (self.threads.stopped()).filter(|it| self.may_run(it.tid, selected));
        let own = free().find(|it| Some(it.tid) == stepped);
        let own = own.and_then(|thread| SingleStep::of(thread, breakpoints, patches, space));
        if own.as_ref().is_some_and(|it| !it.waits) {
            return own;
        }
        // While that one waits, the others must still get past the breakpoints, and past its own.
        let mut obstacles = breakpoints.clone();
        obstacles.extend(own.iter().flat_map(SingleStep::ends));
        let other = free().find(|it| Some(it.tid) != stepped && it.has_to_pass(&obstacles));
        let other = other.and_then(|thread| SingleStep::of(thread, &obstacles, patches, space));
        // If that step waited too, the stepped thread would run with nothing to stop it.
        other.filter(|it| !it.waits || own.is_none()).or(own)
    }
}
