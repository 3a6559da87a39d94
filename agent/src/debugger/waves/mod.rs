//! The waves on a rank's AMD GPUs, as further threads of the rank. They stop and run with it.

mod answers;
mod frames;
mod pilot;

use std::collections::BTreeMap;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Instant;

use nix::poll::PollTimeout;
use whyhang_gpu::amd::control;
use whyhang_gpu::amd::control::{
    AmdError, Code, CodeObjectCache, Course, Gpu, HostWaves, Pilot, Reason,
};
use whyhang_model::debug::{Cause, Locking, ResumeKind, Stop};
use whyhang_model::{Pid, RankSet, SourceLine};

use self::pilot::{LinePilot, OneInstruction};
use super::judge::Outcome;
use super::rank::{Mode, Traced};
use super::tracer::Tracer;

pub struct Waves {
    store: Arc<CodeObjectCache>,
    /// None until the rank has loaded AMD's runtime.
    gpu: Option<Result<Gpu, AmdError>>,
    /// The thread number of each wave that the user has seen.
    numbers: BTreeMap<u64, u32>,
    /// Set if the current thread is a wave.
    current: Option<Arrival>,
    /// It waits for the host's threads to stop.
    stop: Option<control::Stop>,
}

/// Like that of a host thread.
#[derive(Clone, Default)]
pub struct Arrival {
    wave: u64,
    hidden: Option<usize>,
    source: Option<SourceLine>,
}

fn explain(trouble: AmdError) -> String {
    let gap = trouble.gap();
    format!(
        "The waves are out of reach: {}. {}",
        gap.why(),
        gap.remedy()
    )
}

impl Waves {
    pub fn new(store: &Arc<CodeObjectCache>) -> Self {
        Self {
            store: Arc::clone(store),
            gpu: None,
            numbers: BTreeMap::new(),
            current: None,
            stop: None,
        }
    }

    pub fn gpu(&self) -> Option<&Gpu> {
        self.gpu.as_ref()?.as_ref().ok()
    }

    /// Lets the waves go. Call it while the rank is still traced.
    pub fn release(&mut self) {
        *self = Self::new(&self.store);
    }

    pub fn is_current(&self) -> bool {
        self.current.is_some()
    }

    /// Whether code may yet come that no library of the host's has.
    pub fn has_runtime(&self) -> bool {
        self.gpu.is_some()
    }

    pub fn notifier(&self) -> Option<BorrowedFd<'_>> {
        Some(self.gpu()?.notifier())
    }

    pub fn check_none_is_current(&self) -> whyhang_eval::Outcome<()> {
        match self.current {
            Some(_) => Err(
                "The current thread is a wave, whose variables whyhang cannot read. \
                            `thread 1` goes to the host's."
                    .to_owned(),
            ),
            None => Ok(()),
        }
    }

    pub fn host_breakpoints(&self) -> Vec<u64> {
        self.gpu().map(Gpu::host_breakpoints).unwrap_or_default()
    }
}

impl Traced {
    /// A failure lets the waves go, and stops a running rank to say so.
    fn steer<T>(&mut self, work: impl FnOnce(&mut Gpu) -> Result<T, AmdError>) -> Option<T> {
        let trouble = match work(self.waves.gpu.as_mut()?.as_mut().ok()?) {
            Ok(result) => return Some(result),
            Err(trouble) => trouble,
        };
        self.waves.release();
        self.waves.gpu = Some(Err(trouble.clone()));
        if self.is_running() {
            self.wanted_stop = Some(Cause::GpuLost(trouble.gap().reason.into()));
            self.halt();
        }
        None
    }

    /// For a rank that is halted, and whose libraries may have changed.
    pub fn follow_gpu(&mut self) {
        if self.waves.gpu.is_none() && control::has_runtime(&self.space) {
            self.waves.gpu = Some(Gpu::attach(
                self.process.pid,
                &self.space,
                &self.waves.store,
            ));
        }
    }

    /// They go on with the rank's threads.
    pub fn pause_waves(&mut self) {
        self.steer(Gpu::pause);
    }

    /// Says whether the rank can go on.
    pub fn let_waves_go(&mut self) -> bool {
        if self.waves.gpu().is_some() {
            let addresses = self.kernel_addresses();
            let stop = self.steer(|gpu| gpu.set_breakpoints(addresses).and_then(|()| gpu.go_on()));
            self.note_wave_stop(stop.flatten());
        }
        self.halting.is_none()
    }

    /// Once the host's breakpoints are in place.
    pub fn let_gpu_runtime_start(&mut self) {
        self.steer(Gpu::let_runtime_start);
    }

    pub fn poll_waves(&mut self) {
        if self.waves.gpu().is_some_and(Gpu::has_news) {
            let stop = self.steer(Gpu::poll);
            self.note_wave_stop(stop.flatten());
            if self.waves.gpu().is_some_and(Gpu::is_runtime_waiting) {
                self.halt();
            }
        }
    }

    fn note_wave_stop(&mut self, stop: Option<control::Stop>) {
        if stop.is_some() {
            self.waves.stop = stop;
            self.halt();
        }
    }

    /// For a host thread that has come to a breakpoint.
    pub fn note_gpu_code(&mut self, pc: u64) {
        if self.steer(|gpu| gpu.report_host_breakpoint(pc)) == Some(true)
            && self.triggers.has_spots()
        {
            self.note_libraries();
        }
    }

    /// A host thread's reason to stop comes first.
    pub fn judge_waves(&mut self, of_host: Option<Outcome>) -> Option<Outcome> {
        let Some(stop) = self.waves.stop.take() else {
            return of_host;
        };
        if of_host.is_some() {
            if let Ok(gpu) = self.reach_gpu() {
                gpu.retract(stop);
            }
            return of_host;
        }
        let mut outcome = Outcome::new(self.current, Cause::Step);
        outcome.wave = Some(stop.wave);
        match stop.reason {
            Reason::Breakpoint(address) => {
                let (cause, location) = self.kernel_hit(address)?;
                (outcome.cause, outcome.hidden, outcome.source) =
                    (cause, Some(location.hidden), location.source);
            }
            Reason::Instruction => outcome.is_exact = true,
            Reason::Step(hidden) => outcome.hidden = hidden,
            Reason::Fault(fault) => outcome.cause = Cause::Signal(format!("GPU {fault}")),
            Reason::DebugTrap => outcome.cause = Cause::Signal("GPU debug trap".to_owned()),
            Reason::Ended => (outcome.cause, outcome.wave) = (Cause::ThreadEnded, None),
        }
        Some(outcome)
    }

    /// Stops the waves. If the stop is a wave's, holds the rank at that wave and says so.
    pub fn hold_waves(&mut self, outcome: &Outcome) -> bool {
        self.pause_waves();
        self.number_waves();
        let interrupted = self
            .waves
            .current
            .take()
            .filter(|_| outcome.cause == Cause::Interrupt);
        let wave = outcome.wave.or(interrupted.map(|it| it.wave));
        let Some((wave, &number)) =
            wave.and_then(|wave| Some((wave, self.waves.numbers.get(&wave)?)))
        else {
            return false;
        };
        let arrival = Arrival {
            wave,
            hidden: outcome.hidden,
            source: outcome.source.clone(),
        };
        let stop = Stop {
            cause: outcome.cause.clone(),
            standing: self.wave_standing(&arrival, outcome.is_exact),
            thread: Some(number),
        };
        self.waves.current = Some(arrival);
        self.set_mode(Mode::Held(stop, Vec::new()));
        true
    }

    fn number_waves(&mut self) {
        let all = self.waves.gpu().map(Gpu::waves).unwrap_or_default();
        (self.waves.numbers).retain(|wave, _| all.binary_search(wave).is_ok());
        for &wave in &all {
            self.waves.numbers.entry(wave).or_insert_with(|| {
                self.threads_seen += 1;
                self.threads_seen
            });
        }
    }

    fn check_lockable(&self) -> whyhang_eval::Outcome<()> {
        match self.waves.gpu().and_then(Gpu::unlockable) {
            Some(name) => Err(format!(
                "Scheduler locking halts new waves as they are launched, and before gfx90a that can \
                 deadlock the device. This GPU is a {name}. Step with `set scheduler-locking off`."
            )),
            None => Ok(()),
        }
    }

    /// Sets the waves' course. Says whether a wave is current, and the rank has thus been resumed.
    pub fn resume_waves(
        &mut self,
        pace: ResumeKind,
        locking: Locking,
    ) -> whyhang_eval::Outcome<bool> {
        if self.waves.gpu().is_none() || (self.is_running() && pace != ResumeKind::Continue) {
            return Ok(false);
        }
        let is_locked = locking == Locking::OnlyCurrent;
        if is_locked {
            self.check_lockable()?;
        }
        let wave = self.waves.current.as_ref().map(|it| it.wave);
        let pilot: Option<Box<dyn Pilot>> = match (wave, pace) {
            (None, _) | (_, ResumeKind::Continue) => None,
            (_, ResumeKind::Instruction) => Some(Box::new(OneInstruction)),
            (Some(wave), _) => {
                let (frames, chosen) = self.wave_frames()?;
                let (depth, below) = frames[chosen].level;
                // The inlined call begins at this very instruction.
                if let (ResumeKind::Step, 0, Some(hidden)) = (pace, chosen, below.checked_sub(1)) {
                    let (wave, hidden) = (Some(wave), Some(hidden));
                    self.hold(Outcome {
                        wave,
                        hidden,
                        ..Outcome::new(self.current, Cause::Step)
                    });
                    return Ok(true);
                }
                Some(Box::new(LinePilot::new(
                    self.reach_gpu()?,
                    wave,
                    pace,
                    (depth, below),
                )?))
            }
        };
        if pilot.is_none() && !is_locked {
            self.waves.current = None;
        }
        // A wave that was only paused has not yet hit a breakpoint at its place.
        let wave = wave.filter(|_| is_locked || !self.is_running());
        (self.reach_gpu()?).set_course(Course::new(wave, pilot, is_locked));
        let is_ours = wave.is_some() && !self.is_running();
        if is_ours {
            self.locking = locking;
            self.start();
        }
        Ok(is_ours)
    }

    fn reach_gpu(&mut self) -> whyhang_eval::Outcome<&mut Gpu> {
        match &mut self.waves.gpu {
            Some(gpu) => gpu.as_mut().map_err(|trouble| explain(trouble.clone())),
            None => Err("The rank has not loaded AMD's GPU runtime.".to_owned()),
        }
    }

    pub fn gpu_code(&mut self) -> Code {
        self.reach_gpu().map(Gpu::code).unwrap_or_default()
    }
}

impl Tracer {
    /// Shortens the tracer's sleep for what no signal announces.
    pub fn wave_timeout(&self, otherwise: PollTimeout) -> PollTimeout {
        let now = Instant::now();
        let due = |rank: &Traced| {
            // The host's threads stood already when a wave stopped.
            let is_halted = rank.halting.is_some() && rank.threads.iter().all(|it| !it.is_running);
            is_halted
                .then_some(now)
                .or_else(|| rank.waves.gpu()?.deadline())
        };
        let rest = self.ranks.iter().filter_map(due).min().map(|due| due - now);
        let rest =
            rest.and_then(|rest| PollTimeout::try_from(rest.as_micros().div_ceil(1000)).ok());
        rest.filter(|&rest| otherwise.is_none() || rest < otherwise)
            .unwrap_or(otherwise)
    }

    /// With a process of the job's, whose owner's source files may be quoted.
    pub fn look_at_waves(&mut self, ranks: &RankSet) -> (HostWaves, Option<Pid>) {
        let halt = |rank: &mut Traced| {
            let is_meant = ranks.contains(rank.process.rank)
                && (rank.waves.has_runtime()
                    || (rank.is_running() && control::has_runtime(&rank.space.refreshed())));
            is_meant.then(|| rank.halt()).is_some()
        };
        self.pinned(halt, |tracer| {
            let (mut summary, mut process) = (HostWaves::default(), None);
            for rank in tracer.ranks.iter_mut().filter(|rank| rank.is_pinned) {
                if !rank.waves.has_runtime() && rank.is_running() {
                    rank.note_libraries();
                }
                rank.pause_waves();
                if let Some(gpu) = &mut rank.waves.gpu {
                    let gpu = gpu.as_mut().map_err(|trouble| trouble.clone());
                    summary.add(rank.process.rank, gpu.and_then(Gpu::inquire));
                    process = Some(rank.process.pid);
                }
            }
            (summary, process)
        })
    }
}
