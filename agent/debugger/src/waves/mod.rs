//! The waves on a rank's AMD GPUs, as further threads of the rank. They stop and run with it.

mod frames;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use whyhang_gpu::amd::control::{
    self, AmdError, CodeObjectCache, Gpu, LoadedCode, RunPlan, WaveStepper, WaveStop,
};
use whyhang_model::WaveId;
use whyhang_model::debug::{
    Cause, Fact, GpuRefusal, Locking, Note, Refusal, ResumeKind, Stop, ThreadLocation,
};

use self::frames::{WaveFrame, WavePosition};
use crate::control::RunControl;
use crate::control::threads::Threads;
use crate::pending_stop::PendingStop;
use crate::program::RankProgram;
use crate::selection::Selection;
use crate::source::SourceIndex;
use crate::stepping::wave::{InstructionStepper, LineStepper, out_of_reach};

/// A GPU holds up to about 10,000.
const MAX_LISTED_WAVES: usize = 16_384;

pub struct Waves {
    cache: Arc<CodeObjectCache>,
    /// None until the rank has loaded AMD's runtime.
    gpu: Option<Result<Gpu, AmdError>>,
    /// The thread number of each wave that the user has seen.
    numbers: BTreeMap<u64, u32>,
    /// Set if the selected thread is a wave.
    selected: Option<WavePosition>,
    /// It waits for the host's threads to stop.
    stop: Option<WaveStop>,
}

/// What is left to do for a command that resumes a rank.
pub enum WaveResume {
    /// The command is for a thread of the host.
    HostThread,
    /// The selected wave has its plan, and the rank is to be resumed.
    Planned,
    /// The step is over without anything having run.
    Done(Box<PendingStop>),
}

impl Waves {
    pub fn new(cache: &Arc<CodeObjectCache>) -> Self {
        Self {
            cache: Arc::clone(cache),
            gpu: None,
            numbers: BTreeMap::new(),
            selected: None,
            stop: None,
        }
    }

    pub fn gpu(&self) -> Option<&Gpu> {
        self.gpu.as_ref()?.as_ref().ok()
    }

    /// None in a rank without the runtime.
    pub fn gpu_mut(&mut self) -> Option<Result<&mut Gpu, AmdError>> {
        Some(self.gpu.as_mut()?.as_mut().map_err(|error| error.clone()))
    }

    pub fn require_gpu(&mut self) -> Result<&mut Gpu, Refusal> {
        (self.gpu_mut().ok_or(GpuRefusal::NoRuntime)?).map_err(out_of_reach)
    }

    /// Whether code may yet come that no library of the host's has.
    pub fn has_runtime(&self) -> bool {
        self.gpu.is_some()
    }

    pub fn code(&mut self) -> LoadedCode {
        self.require_gpu().map(Gpu::code).unwrap_or_default()
    }

    pub fn host_breakpoints(&self) -> Vec<u64> {
        self.gpu().map(Gpu::host_breakpoints).unwrap_or_default()
    }

    /// For a rank that is halted, and whose libraries may have changed.
    pub fn attach_if_loaded(&mut self, program: &RankProgram) {
        if self.gpu.is_none() && control::has_runtime(&program.space) {
            self.gpu = Some(Gpu::attach(
                program.process.pid,
                &program.space,
                &self.cache,
            ));
        }
    }

    /// Lets the waves go. Call it while the rank is still traced.
    pub fn release(&mut self) {
        *self = Self::new(&self.cache);
    }

    /// For a rank that another debugger gets. Only the rank's tracer can resume waves, so if they
    /// stayed stopped meanwhile, our end would leave them halted.
    pub fn lend(&mut self) -> Option<Fact> {
        let has_some = !self.numbers.is_empty();
        self.release();
        has_some.then_some(Fact::Note(Note::WavesRunOn))
    }

    /// A failure lets the waves go, and stops a running rank to say so.
    fn control<T>(
        &mut self,
        run: &mut RunControl,
        work: impl FnOnce(&mut Gpu) -> Result<T, AmdError>,
    ) -> Option<T> {
        let error = match work(self.gpu_mut()?.ok()?) {
            Ok(result) => return Some(result),
            Err(error) => error,
        };
        self.release();
        self.gpu = Some(Err(error.clone()));
        if run.is_running() {
            run.requested_stop = Some(Cause::GpuLost(error.gap().reason.into()));
            run.halt();
        }
        None
    }

    /// They go on with the rank's threads.
    pub fn pause(&mut self, run: &mut RunControl) {
        self.control(run, Gpu::pause);
    }

    /// If a wave stops at once, the rank is halted.
    pub fn resume(&mut self, run: &mut RunControl, breakpoints: BTreeSet<u64>) {
        let stop = self.control(run, |gpu| {
            gpu.set_breakpoints(breakpoints).and_then(|()| gpu.resume())
        });
        self.keep_stop(run, stop.flatten());
    }

    /// Once the host's breakpoints are in place.
    pub fn let_runtime_start(&mut self, run: &mut RunControl) {
        self.control(run, Gpu::let_runtime_start);
    }

    pub fn poll(&mut self, run: &mut RunControl) {
        if self.gpu().is_some_and(Gpu::is_poll_due) {
            let stop = self.control(run, Gpu::poll);
            self.keep_stop(run, stop.flatten());
            if self.gpu().is_some_and(Gpu::is_runtime_waiting) {
                run.halt();
            }
        }
    }

    fn keep_stop(&mut self, run: &mut RunControl, stop: Option<WaveStop>) {
        if stop.is_some() {
            self.stop = stop;
            run.halt();
        }
    }

    /// For a host thread that has come to a breakpoint. Says whether code objects have come or gone.
    pub fn report_host_breakpoint(&mut self, run: &mut RunControl, pc: u64) -> bool {
        self.control(run, |gpu| gpu.report_host_breakpoint(pc)) == Some(true)
    }

    pub fn take_stop(&mut self) -> Option<WaveStop> {
        self.stop.take()
    }

    /// For a stop that a host thread's comes before. It will happen again.
    pub fn retract_stop(&mut self) {
        if let (Some(stop), Some(Ok(gpu))) = (self.take_stop(), self.gpu_mut()) {
            gpu.retract(stop);
        }
    }

    /// Stops the waves. If `pending` is a wave's, selects that wave and gives the stop to report.
    pub fn hold(
        &mut self,
        pending: &PendingStop,
        run: &mut RunControl,
        sources: &SourceIndex,
    ) -> Option<Stop> {
        self.pause(run);
        self.assign_numbers(&mut run.threads);
        let interrupted = (self.selected.take()).filter(|_| pending.cause == Cause::Interrupt);
        let wave = pending.wave.or(interrupted.map(|it| it.wave))?;
        let number = *self.numbers.get(&wave)?;
        let position = WavePosition {
            wave,
            hidden: pending.hidden,
            source: pending.source.clone(),
        };
        let location = self.location(&position, sources, pending.is_exact);
        self.selected = Some(position);
        Some(Stop {
            cause: pending.cause.clone(),
            location,
            thread: Some(number),
        })
    }

    fn assign_numbers(&mut self, threads: &mut Threads) {
        let all = self.gpu().map(Gpu::waves).unwrap_or_default();
        (self.numbers).retain(|wave, _| all.binary_search(wave).is_ok());
        for wave in all {
            (self.numbers.entry(wave)).or_insert_with(|| threads.next_number());
        }
    }

    pub fn check_lockable(&self) -> Result<(), Refusal> {
        match self.gpu().and_then(Gpu::unlockable) {
            Some(architecture) => Err(GpuRefusal::UnsafeLocking { architecture }.into()),
            None => Ok(()),
        }
    }

    /// Sets what the waves do when the rank runs.
    pub fn plan_resume(
        &mut self,
        kind: ResumeKind,
        locking: Locking,
        run: &RunControl,
        selection: &Selection,
        sources: &SourceIndex,
    ) -> Result<WaveResume, Refusal> {
        if self.gpu().is_none() || (run.is_running() && kind != ResumeKind::Continue) {
            return Ok(WaveResume::HostThread);
        }
        let is_locked = locking == Locking::OnlyCurrent;
        if is_locked {
            self.check_lockable()?;
        }
        let wave = self.selected();
        let stepper: Option<Box<dyn WaveStepper>> = match (wave, kind) {
            (None, _) | (_, ResumeKind::Continue) => None,
            (_, ResumeKind::Instruction) => Some(Box::new(InstructionStepper)),
            (Some(wave), _) => {
                let (frames, number) = self.selected_frame(run, selection, sources)?;
                let (depth, below) = frames[number].level;
                // The inlined call begins at this very instruction.
                if let (ResumeKind::Step, 0, Some(hidden)) = (kind, number, below.checked_sub(1)) {
                    return Ok(WaveResume::Done(Box::new(PendingStop {
                        wave: Some(wave),
                        hidden: Some(hidden),
                        ..PendingStop::new(selection.thread, Cause::Step)
                    })));
                }
                let gpu = self.require_gpu()?;
                Some(Box::new(LineStepper::new(gpu, wave, kind, (depth, below))?))
            }
        };
        if stepper.is_none() && !is_locked {
            self.selected = None;
        }
        // A wave that was only paused has not yet hit a breakpoint at its place.
        let wave = wave.filter(|_| is_locked || !run.is_running());
        (self.require_gpu()?).set_plan(RunPlan::new(wave, stepper, is_locked));
        Ok(match wave.is_some() && !run.is_running() {
            true => WaveResume::Planned,
            false => WaveResume::HostThread,
        })
    }

    pub fn selected(&self) -> Option<u64> {
        Some(self.selected.as_ref()?.wave)
    }

    pub fn selected_number(&self) -> Option<u32> {
        self.numbers.get(&self.selected()?).copied()
    }

    pub fn selected_id(&self) -> Option<WaveId> {
        self.gpu()?.id(self.selected()?).ok()
    }

    pub fn with_number(&self, number: u32) -> Option<u64> {
        Some(*self.numbers.iter().find(|it| *it.1 == number)?.0)
    }

    /// None goes back to the selected thread of the host.
    pub fn select(&mut self, wave: Option<u64>, selection: &mut Selection) {
        if self.selected() != wave {
            (self.selected, selection.frame) = (wave.map(WavePosition::of), None);
        }
    }

    /// The selected wave's frames, innermost first, and the number of the one that commands act in.
    pub fn selected_frame(
        &mut self,
        run: &RunControl,
        selection: &Selection,
        sources: &SourceIndex,
    ) -> Result<(Vec<WaveFrame>, usize), Refusal> {
        run.check_held()?;
        let position = self.selected.clone().unwrap_or_default();
        let frames = position
            .frames(self.require_gpu()?, sources)
            .map_err(out_of_reach)?;
        let number = selection.frame_among(frames.len()).unwrap_or(0);
        Ok((frames, number))
    }

    fn location(
        &mut self,
        position: &WavePosition,
        sources: &SourceIndex,
        is_exact: bool,
    ) -> ThreadLocation {
        let location = |gpu| position.location(gpu, sources, is_exact);
        self.require_gpu().map(location).unwrap_or_default()
    }

    pub fn describe(&mut self, wave: u64, run: &RunControl, sources: &SourceIndex) -> Option<Fact> {
        let own = self.selected.clone().filter(|it| it.wave == wave);
        let is_current = own.is_some();
        let position = (own.filter(|_| !run.is_running())).unwrap_or(WavePosition::of(wave));
        let mut location = self.location(&position, sources, false);
        location.site.text = None;
        Some(Fact::Wave {
            number: *self.numbers.get(&wave)?,
            id: self.gpu()?.id(wave).ok()?,
            is_current,
            location,
        })
    }

    pub fn describe_all(&mut self, run: &mut RunControl, sources: &SourceIndex) -> Vec<Fact> {
        self.assign_numbers(&mut run.threads);
        let (all, limit) = (
            Vec::from_iter(self.numbers.keys().copied()),
            MAX_LISTED_WAVES,
        );
        let listed = all.iter().take(limit);
        let mut facts =
            Vec::from_iter(listed.filter_map(|&wave| self.describe(wave, run, sources)));
        facts.extend((all.len() > limit).then_some(Fact::Note(Note::WaveListCut { limit })));
        facts.extend(self.describe_error());
        facts
    }

    /// Why the rank's waves are not under control, if they should be.
    pub fn describe_error(&self) -> Option<Fact> {
        let error = self.gpu.as_ref()?.as_ref().err()?.clone();
        Some(Fact::Note(Note::WavesUnreachable(
            error.gap().reason.into(),
        )))
    }
}
