//! One traced rank: its parts, and the order in which they act when it is held or resumed.

mod catches;
mod fatal;
mod python;
pub mod statuses;
mod stops;

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use whyhang_debugger::breakpoints::Breakpoints;
use whyhang_debugger::control::code_patches::CodePatches;
use whyhang_debugger::control::handover::Handover;
use whyhang_debugger::control::{RankMode, RunControl};
use whyhang_debugger::frames::{Frames, StopPosition};
use whyhang_debugger::pending_stop::{Finished, PendingStop};
use whyhang_debugger::program::RankProgram;
use whyhang_debugger::scripts::TraceWriter;
use whyhang_debugger::selection::Selection;
use whyhang_debugger::source::SourceIndex;
use whyhang_debugger::stepping::StepPlan;
use whyhang_debugger::waves::Waves;
use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::Catalog;
use whyhang_gpu::amd::control::CodeObjectCache;
use whyhang_model::debug::{Caught, Cause, GpuRefusal, Locking, Refusal, Stop, ThreadLocation};
use whyhang_model::{Gap, Pid};
use whyhang_protocol::RankProcess;
use whyhang_target::process::refusal;
use whyhang_target::process::task::Task;

use self::fatal::FatalStops;

pub struct TracedRank {
    pub program: RankProgram,
    pub run: RunControl,
    pub patches: CodePatches,
    trace_writer: TraceWriter,
    pub handover: Handover,
    pub breakpoints: Breakpoints,
    /// Logged messages that the launcher has yet to hear were not sent.
    pub dropped_messages: u64,
    pub fatal: FatalStops,
    /// The step in progress.
    pub step: Option<StepPlan>,
    pub selection: Selection,
    pub examined: whyhang_eval::Examined,
    pub waves: Waves,
}

impl TracedRank {
    /// The rank begins to stop.
    pub fn attach(
        process: RankProcess,
        catalog: &Arc<Catalog>,
        sources: &Rc<SourceIndex>,
        gpu_code: &Arc<CodeObjectCache>,
    ) -> Result<Self, Gap> {
        let tasks = Task::list(process.pid, process.start_time);
        let first = tasks.first().ok_or_else(refusal::exited)?.tid;
        let refused = |_| refusal::explain(process.pid, &tasks);
        let mut rank = Self {
            program: RankProgram {
                process,
                space: AddressSpace::read(first, catalog).map_err(refused)?,
                python: None,
                sources: Rc::clone(sources),
                print_elements: None,
            },
            run: RunControl::new(process),
            patches: CodePatches::new(first).map_err(refused)?,
            trace_writer: TraceWriter::default(),
            handover: Handover::default(),
            breakpoints: Breakpoints::default(),
            dropped_messages: 0,
            fatal: FatalStops::default(),
            step: None,
            selection: Selection::new(first),
            examined: whyhang_eval::Examined::default(),
            waves: Waves::new(gpu_code),
        };
        rank.run.seize()?;
        rank.patches.find_handler(&rank.program.space);
        Ok(rank)
    }

    /// None if a wave is selected.
    pub fn selected_thread(&self) -> Option<Pid> {
        Some(self.selection.thread).filter(|_| self.waves.selected().is_none())
    }

    /// Whether the user lets this thread run.
    pub fn may_run(&self, tid: Pid) -> bool {
        self.run.may_run(tid, self.selected_thread())
    }

    /// Whether it has stopped where it would end the job, and has gone on from there.
    pub fn was_let_die(&self) -> bool {
        (self.fatal.is_dying && self.run.check_held().is_err())
            || (self.fatal.last_fault.is_some() && self.run.is_gone())
    }

    /// None unless the thread is stopped.
    pub fn frames(&self, tid: Pid) -> Option<Frames> {
        self.selection
            .frames_of(tid, &self.run.threads, &self.program)
    }

    /// The selected thread's frames, and the number of the one that commands act in.
    pub fn selected_frame(&self) -> Result<(Frames, usize), Refusal> {
        self.run.check_held()?;
        let tid = self.selected_thread().ok_or(GpuRefusal::WaveVariables)?;
        let frames = self.frames(tid).ok_or(Refusal::ThreadNotStopped)?;
        let number = self.selection.frame_among(frames.logical.len());
        let number = number.unwrap_or(frames.default_frame());
        Ok((frames, number))
    }

    /// Reads which libraries the rank has, and moves all that depends on them.
    pub fn refresh_libraries(&mut self) {
        let program = &mut self.program;
        program.space = program.space.through(self.run.threads.living_tid());
        self.patches
            .forget(|address| !program.space.is_code(address));
        self.patches.find_handler(&program.space);
        if self.breakpoints.locate_in_host(program) {
            self.fatal.locate(program);
            python::find(program);
        }
        self.waves.attach_if_loaded(program);
        if self.breakpoints.has_locations() {
            (self.breakpoints).locate_in_kernels(&program.sources, &self.waves.code());
        }
    }

    /// Once a halt is complete, holds the rank or lets it go on.
    pub fn finish_halt(&mut self) {
        if !self.run.finish_halt() {
            return;
        }
        self.handover.end_own_group_stop(&mut self.run.threads);
        if self.run.release_vfork_child(&mut self.patches) {
            return self.resume_threads();
        }
        match stops::find_stop(self) {
            Some(stop) => self.hold(stop),
            None => self.resume_after_halt(),
        }
    }

    /// Resumes the threads that stopped for no reason of ours, or to be sampled.
    pub fn resume_threads(&mut self) {
        let (selected, words) = (self.selected_thread(), self.breakpoints.watched_words());
        self.run.traps_invalid = self.breakpoints.catches_nans();
        self.run.resume_threads(selected, &words, &mut self.patches);
    }

    /// All threads are stopped.
    fn resume_after_halt(&mut self) {
        if self.waves.gpu().is_some() {
            let addresses =
                (self.breakpoints).kernel_addresses(&|| self.frames(self.selection.thread));
            self.waves.resume(&mut self.run, addresses);
        }
        if self.run.is_halting() {
            return;
        }
        let mut addresses = BTreeSet::from_iter(self.breakpoints.addresses());
        addresses.extend(self.fatal.addresses());
        addresses.extend(self.waves.host_breakpoints());
        addresses.extend(python::prepare_to_resume(self));
        addresses.extend(self.step.iter().flat_map(StepPlan::addresses));
        let stepped = self.step.as_ref().and_then(StepPlan::single_stepped_thread);
        let selected = self.selected_thread();
        let (patches, space) = (&mut self.patches, &self.program.space);
        (self.run).prepare_to_resume(selected, stepped, addresses, patches, space);
        self.waves.let_runtime_start(&mut self.run);
        self.resume_threads();
    }

    /// For a rank that is held.
    pub fn resume(&mut self, locking: Locking) {
        self.run.locking = locking;
        self.handover.end_group_stop(&mut self.run.threads);
        self.breakpoints.update_watched_values(&self.program.space);
        (self.selection.frame, self.selection.position) = (None, None);
        self.run.set_mode(RankMode::Running);
        self.resume_after_halt();
    }

    /// Keeps a halted rank stopped, with nothing of ours in it, until the user resumes it.
    pub fn hold(&mut self, mut pending: PendingStop) {
        (self.step, self.selection.frame) = (None, None);
        (self.run.requested_stop, self.run.runs_alone) = (None, None);
        self.run.threads.disarm(&mut self.patches);
        self.refresh_libraries();
        if let Some(stop) = (self.waves).hold(&pending, &mut self.run, &self.program.sources) {
            return self.run.set_mode(RankMode::Held(stop, Vec::new()));
        }
        let threads = &mut self.run.threads;
        if pending.cause == Cause::Interrupt && threads.are_in_group_stop() {
            pending.cause = Cause::Suspended;
        }
        let own = threads.stopped().find(|it| it.tid == pending.tid);
        let thread = own.or(threads.stopped().next());
        let (tid, number) = thread.map_or((pending.tid, 1), |it| (it.tid, it.number));
        let pc = thread.and_then(|thread| Some(thread.registers()?.pc()));
        self.selection.thread = tid;
        self.selection.position = pc.map(|pc| StopPosition {
            tid,
            pc,
            hidden: pending.hidden,
            source: pending.source,
        });
        // A breakpoint that is set where the thread has stopped is for the next time round.
        // But `break main` is typed at the start, and means this time.
        if let Some(thread) = threads.get_mut(tid)
            && !matches!(pending.cause, Cause::Signal(_) | Cause::Watchpoint(_))
        {
            thread.skips_breakpoint_at = pc.filter(|_| pending.cause != Cause::Start);
        }
        let frames = self.frames(tid);
        let returned = |(frames, callee): (&Frames, Finished)| {
            frames.evaluate(0, |context| {
                whyhang_eval::returned(&callee.function, callee.result_address, context)
            })
        };
        let value = frames.as_ref().zip(pending.finished).and_then(returned);
        (pending.values).extend(value.map(|value| ("Value returned", value)));
        let location = frames.map(|frames| match &pending.cause {
            cause @ (Cause::Catchpoint(..) | Cause::Fatal(_)) => {
                self.select_users_frame(&frames, cause)
            }
            _ => frames.location(pending.is_exact),
        });
        if let Some(callee) = location.as_ref().and_then(|it| it.inside.as_ref()) {
            self.fatal.note_call(callee);
        }
        let stop = Stop {
            cause: pending.cause,
            location: location.unwrap_or_default(),
            thread: (number > 1).then_some(number),
        };
        self.run.set_mode(RankMode::Held(stop, pending.values));
    }

    fn select_users_frame(&mut self, frames: &Frames, cause: &Cause) -> ThreadLocation {
        let number = frames.users_frame();
        self.selection.frame = Some(number).filter(|&it| it != frames.default_frame());
        let mut location = frames.location(false);
        if self.selection.frame.is_some() {
            let inside = number
                .checked_sub(1)
                .and_then(|callee| frames.site(callee).function);
            location = ThreadLocation {
                site: frames.site(number),
                inside,
            };
        }
        // Other causes say themselves what has been called.
        location
            .inside
            .take_if(|_| !matches!(cause, Cause::Catchpoint(_, Caught::Nan(_))));
        location
    }

    /// For a rank that has been halted.
    pub fn detach(&mut self) {
        self.waves.release();
        self.handover.detach(&mut self.run, &mut self.patches);
    }
}
