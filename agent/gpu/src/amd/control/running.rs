//! Letting waves run, and finding the one that ends the run.

use std::collections::BTreeSet;
use std::io::Read;
use std::time::{Duration, Instant};

use super::halts::HaltReason;
use super::{AmdError, Gpu};
use crate::amd::library::DbgapiResult;
use crate::amd::library::queries::*;

/// A wave that runs freely ends without an event.
const LIVENESS_INTERVAL: Duration = Duration::from_millis(100);

/// Leads one wave through a command such as `next`.
pub trait WaveStepper {
    /// The address to which the wave runs freely. Without one, it makes a single step.
    fn awaited(&self) -> Option<u64>;
    /// The wave has come to `pc`. Says whether that ends the command.
    fn advance(&mut self, gpu: &mut Gpu, wave: u64, pc: u64) -> Option<WaveStopReason>;
}

#[derive(Default)]
pub struct RunPlan {
    /// The user's current wave. It passes a breakpoint at which it has stopped.
    wave: Option<u64>,
    stepper: Option<Box<dyn WaveStepper>>,
    /// No other wave runs, and none is launched.
    is_locked: bool,
    next_liveness_check: Option<Instant>,
}

#[derive(Clone, Copy)]
pub struct SingleStep {
    pub from: u64,
    pub displacement: Option<u64>,
}

pub struct WaveStop {
    pub wave: u64,
    pub reason: WaveStopReason,
}

#[derive(Clone, Copy)]
pub enum WaveStopReason {
    Breakpoint(u64),
    Instruction,
    /// With the number of inlined calls that have not been entered, if that is settled.
    Step(Option<usize>),
    /// With what it did.
    Fault(&'static str),
    /// The program asks for a debugger.
    DebugTrap,
    /// The wave that was stepped, or the only one that ran.
    Ended,
}

impl RunPlan {
    pub fn new(wave: Option<u64>, stepper: Option<Box<dyn WaveStepper>>, is_locked: bool) -> Self {
        let is_followed = wave.is_some() && (stepper.is_some() || is_locked);
        Self {
            wave,
            stepper,
            is_locked,
            next_liveness_check: is_followed.then(|| Instant::now() + LIVENESS_INTERVAL),
        }
    }

    fn runs(&self, wave: u64) -> bool {
        !self.is_locked || self.wave == Some(wave)
    }

    fn stepper_of(&self, wave: u64) -> Option<&dyn WaveStepper> {
        self.stepper.as_deref().filter(|_| self.wave == Some(wave))
    }
}

impl Gpu {
    /// Stops all waves. They keep their plan.
    pub fn pause(&mut self) -> Result<(), AmdError> {
        if !self.is_paused {
            self.stop_all()?;
            self.traps.remove_all();
            self.is_paused = true;
        }
        Ok(())
    }

    /// Pauses the waves if these are not the addresses that they stop at already.
    pub fn set_breakpoints(&mut self, addresses: BTreeSet<u64>) -> Result<(), AmdError> {
        if addresses != self.breakpoints {
            self.pause()?;
            self.breakpoints = addresses;
        }
        Ok(())
    }

    /// For a stop that has not been reported, because a host thread's came first. It will come again.
    pub fn retract(&mut self, WaveStop { wave, reason }: WaveStop) {
        match reason {
            WaveStopReason::Breakpoint(_) => drop(self.halts.insert(wave, HaltReason::Paused)),
            WaveStopReason::DebugTrap => drop(self.halts.insert(wave, HaltReason::DebugTrap)),
            WaveStopReason::Fault(_) => self.has_reported_fault = false,
            WaveStopReason::Instruction | WaveStopReason::Step(_) | WaveStopReason::Ended => {}
        }
    }

    /// Call it only while paused.
    pub fn set_plan(&mut self, plan: RunPlan) {
        for (&wave, halt) in &mut self.halts {
            if matches!(halt, HaltReason::Paused | HaltReason::Stepped) {
                *halt = if plan.wave == Some(wave) {
                    HaltReason::Seen
                } else {
                    HaltReason::Paused
                };
            }
        }
        self.plan = plan;
        self.passes_faults_on = self.has_reported_fault;
    }

    /// Ends a pause. A stop that was noticed during it comes at once.
    pub fn resume(&mut self) -> Result<Option<WaveStop>, AmdError> {
        if std::mem::take(&mut self.is_paused) {
            self.library.allow_new_waves(!self.plan.is_locked)?;
            for address in self.breakpoints.clone() {
                self.insert_trap(address)?;
            }
        }
        self.poll()
    }

    /// When [`Self::poll`] is due even without a notification.
    pub fn deadline(&self) -> Option<Instant> {
        self.plan.next_liveness_check.filter(|_| !self.is_paused)
    }

    /// Whether [`Self::poll`] is due.
    pub fn is_poll_due(&self) -> bool {
        let notes = std::iter::from_fn(|| (&self.notifier).read(&mut [0; 256]).ok());
        notes.take_while(|&count| count > 0).count() > 0
            || self.deadline().is_some_and(|due| due <= Instant::now())
    }

    /// Acts on what has happened. After a stop, all waves are paused.
    pub fn poll(&mut self) -> Result<Option<WaveStop>, AmdError> {
        self.library.allow_progress(false)?;
        if self.deadline().is_some_and(|due| due <= Instant::now()) {
            self.plan.next_liveness_check = Some(Instant::now() + LIVENESS_INTERVAL);
            self.library.list(HandleKind::Wave)?;
        }
        self.take_events()?;
        if self.is_paused {
            return Ok(None);
        }
        if self.passes_faults_on {
            self.pass_on_faults()?;
        }
        let stop = self.find_stop()?;
        match stop {
            Some(_) => self.pause()?,
            None => self.resume_waves()?,
        }
        Ok(stop)
    }

    fn insert_trap(&mut self, address: u64) -> DbgapiResult<()> {
        if let Ok(place) = self.objects.place(address, &[])
            && let Some(architecture) = self.library.architecture_of(place.binary.elf.bytes())
        {
            let instruction = self.library.breakpoint_instruction(architecture)?;
            self.traps.insert(address, place.code(), instruction);
        }
        Ok(())
    }

    fn find_stop(&mut self) -> DbgapiResult<Option<WaveStop>> {
        let followed = self
            .plan
            .wave
            .filter(|_| self.plan.next_liveness_check.is_some());
        if let Some(wave) = followed.filter(|&wave| self.library.get(wave, WAVE_STATE).is_err()) {
            self.library.check()?;
            return Ok(Some(WaveStop {
                wave,
                reason: WaveStopReason::Ended,
            }));
        }
        let others = self
            .halts
            .keys()
            .copied()
            .filter(|&wave| self.plan.runs(wave));
        for wave in Vec::from_iter(followed.into_iter().chain(others)) {
            if let Some(reason) = self.stop_reason(wave)? {
                return Ok(Some(WaveStop { wave, reason }));
            }
        }
        Ok(None)
    }

    fn stop_reason(&mut self, wave: u64) -> DbgapiResult<Option<WaveStopReason>> {
        let is_stepped = self.plan.stepper_of(wave).is_some();
        match self.halts.get(&wave) {
            Some(&HaltReason::Faulted(fault, _)) => {
                self.has_reported_fault = true;
                return Ok(Some(WaveStopReason::Fault(fault)));
            }
            Some(HaltReason::DebugTrap) => {
                self.halts.insert(wave, HaltReason::Seen);
                return Ok(Some(WaveStopReason::DebugTrap));
            }
            Some(HaltReason::Hit) => {}
            Some(HaltReason::Stepped) if is_stepped => {}
            _ => return Ok(None),
        }
        self.halts.insert(wave, HaltReason::Seen);
        let pc = self.library.get(wave, WAVE_PC)?;
        if self.breakpoints.contains(&pc) {
            return Ok(Some(WaveStopReason::Breakpoint(pc)));
        }
        let Some(mut stepper) = self.plan.stepper.take_if(|_| is_stepped) else {
            return Ok(None);
        };
        let awaited = stepper.awaited();
        let reason = stepper.advance(self, wave, pc);
        if let Some(address) = awaited.filter(|_| stepper.awaited() != awaited) {
            self.remove_unless_breakpoint(address)?;
        }
        self.plan.stepper = Some(stepper);
        Ok(reason)
    }

    /// Waves on other queues may be running into it, and have to be set back first.
    fn remove_unless_breakpoint(&mut self, address: u64) -> DbgapiResult<()> {
        if !self.breakpoints.contains(&address) {
            self.library.list(HandleKind::Wave)?;
            self.take_events()?;
            self.traps.remove(address);
        }
        Ok(())
    }

    fn resume_waves(&mut self) -> DbgapiResult<()> {
        let awaited = self.plan.stepper.as_deref().and_then(WaveStepper::awaited);
        if let Some(address) = awaited {
            self.insert_trap(address)?;
        }
        for (wave, halt) in self.halts.clone() {
            let is_ready = matches!(
                halt,
                HaltReason::Paused | HaltReason::Stepped | HaltReason::Seen | HaltReason::Hit
            );
            if !is_ready || !self.plan.runs(wave) {
                continue;
            }
            let from = self.library.get(wave, WAVE_PC)?;
            let passed = self
                .traps
                .original(from)
                .filter(|_| halt == HaltReason::Seen);
            let displacement = passed
                .map(|original| self.library.displace(wave, original))
                .transpose()?;
            let is_step =
                passed.is_some() || (awaited.is_none() && self.plan.stepper_of(wave).is_some());
            if is_step {
                self.steps.insert(wave, SingleStep { from, displacement });
            }
            self.library.resume(wave, is_step)?;
            self.halts.remove(&wave);
        }
        self.library.allow_progress(true)
    }
}
