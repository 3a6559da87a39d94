//! Letting waves run, and finding the one that ends the run.

use std::collections::BTreeSet;
use std::io::Read;
use std::time::{Duration, Instant};

use super::halts::Halt;
use super::{AmdError, Gpu};
use crate::amd::library::DbgapiResult;
use crate::amd::library::queries::*;

/// A wave that runs freely ends without an event.
const ROLL_CALL_INTERVAL: Duration = Duration::from_millis(100);

/// Leads one wave through a command such as `next`.
pub trait Pilot {
    /// The address to which the wave runs freely. Without one, it makes a single step.
    fn awaited(&self) -> Option<u64>;
    /// The wave has come to `pc`. Says whether that ends the command.
    fn advance(&mut self, gpu: &mut Gpu, wave: u64, pc: u64) -> Option<Reason>;
}

#[derive(Default)]
pub struct Course {
    /// The user's current wave. It passes a breakpoint at which it stands.
    wave: Option<u64>,
    pilot: Option<Box<dyn Pilot>>,
    /// No other wave runs, and none is launched.
    is_locked: bool,
    next_roll_call: Option<Instant>,
}

#[derive(Clone, Copy)]
pub struct Step {
    pub from: u64,
    pub displacement: Option<u64>,
}

pub struct Stop {
    pub wave: u64,
    pub reason: Reason,
}

#[derive(Clone, Copy)]
pub enum Reason {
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

impl Course {
    pub fn new(wave: Option<u64>, pilot: Option<Box<dyn Pilot>>, is_locked: bool) -> Self {
        let is_followed = wave.is_some() && (pilot.is_some() || is_locked);
        Self {
            wave,
            pilot,
            is_locked,
            next_roll_call: is_followed.then(|| Instant::now() + ROLL_CALL_INTERVAL),
        }
    }

    fn runs(&self, wave: u64) -> bool {
        !self.is_locked || self.wave == Some(wave)
    }

    fn pilot_of(&self, wave: u64) -> Option<&dyn Pilot> {
        self.pilot.as_deref().filter(|_| self.wave == Some(wave))
    }
}

impl Gpu {
    /// Stops all waves. They keep their course.
    pub fn pause(&mut self) -> Result<(), AmdError> {
        if !self.is_paused {
            self.stop_all()?;
            self.traps.lift_all();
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
    pub fn retract(&mut self, Stop { wave, reason }: Stop) {
        match reason {
            Reason::Breakpoint(_) => drop(self.halts.insert(wave, Halt::Paused)),
            Reason::DebugTrap => drop(self.halts.insert(wave, Halt::DebugTrap)),
            Reason::Fault(_) => self.has_reported_fault = false,
            Reason::Instruction | Reason::Step(_) | Reason::Ended => {}
        }
    }

    /// Call it only while paused.
    pub fn set_course(&mut self, course: Course) {
        for (&wave, halt) in &mut self.halts {
            if matches!(halt, Halt::Paused | Halt::Stepped) {
                *halt = if course.wave == Some(wave) {
                    Halt::Seen
                } else {
                    Halt::Paused
                };
            }
        }
        self.course = course;
        self.passes_faults_on = self.has_reported_fault;
    }

    /// Ends a pause. A stop that was noticed during it comes at once.
    pub fn go_on(&mut self) -> Result<Option<Stop>, AmdError> {
        if std::mem::take(&mut self.is_paused) {
            self.library.allow_new_waves(!self.course.is_locked)?;
            for address in self.breakpoints.clone() {
                self.plant(address)?;
            }
        }
        self.poll()
    }

    /// When [`Self::poll`] is due even without a notification.
    pub fn deadline(&self) -> Option<Instant> {
        self.course.next_roll_call.filter(|_| !self.is_paused)
    }

    /// Whether [`Self::poll`] is due.
    pub fn has_news(&self) -> bool {
        let notes = std::iter::from_fn(|| (&self.notifier).read(&mut [0; 256]).ok());
        notes.take_while(|&count| count > 0).count() > 0
            || self.deadline().is_some_and(|due| due <= Instant::now())
    }

    /// Acts on what has happened. After a stop, all waves are paused.
    pub fn poll(&mut self) -> Result<Option<Stop>, AmdError> {
        self.library.allow_progress(false)?;
        if self.deadline().is_some_and(|due| due <= Instant::now()) {
            self.course.next_roll_call = Some(Instant::now() + ROLL_CALL_INTERVAL);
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

    fn plant(&mut self, address: u64) -> DbgapiResult<()> {
        if let Ok(place) = self.objects.place(address, &[])
            && let Some(architecture) = self.library.architecture_of(place.binary.elf.bytes())
        {
            let instruction = self.library.breakpoint_instruction(architecture)?;
            self.traps.plant(address, place.code(), instruction);
        }
        Ok(())
    }

    fn find_stop(&mut self) -> DbgapiResult<Option<Stop>> {
        let followed = self
            .course
            .wave
            .filter(|_| self.course.next_roll_call.is_some());
        if let Some(wave) = followed.filter(|&wave| self.library.get(wave, WAVE_STATE).is_err()) {
            self.library.check()?;
            return Ok(Some(Stop {
                wave,
                reason: Reason::Ended,
            }));
        }
        let others = self
            .halts
            .keys()
            .copied()
            .filter(|&wave| self.course.runs(wave));
        for wave in Vec::from_iter(followed.into_iter().chain(others)) {
            if let Some(reason) = self.judge(wave)? {
                return Ok(Some(Stop { wave, reason }));
            }
        }
        Ok(None)
    }

    fn judge(&mut self, wave: u64) -> DbgapiResult<Option<Reason>> {
        let is_piloted = self.course.pilot_of(wave).is_some();
        match self.halts.get(&wave) {
            Some(&Halt::Faulted(fault, _)) => {
                self.has_reported_fault = true;
                return Ok(Some(Reason::Fault(fault)));
            }
            Some(Halt::DebugTrap) => {
                self.halts.insert(wave, Halt::Seen);
                return Ok(Some(Reason::DebugTrap));
            }
            Some(Halt::Hit) => {}
            Some(Halt::Stepped) if is_piloted => {}
            _ => return Ok(None),
        }
        self.halts.insert(wave, Halt::Seen);
        let pc = self.library.get(wave, WAVE_PC)?;
        if self.breakpoints.contains(&pc) {
            return Ok(Some(Reason::Breakpoint(pc)));
        }
        let Some(mut pilot) = self.course.pilot.take_if(|_| is_piloted) else {
            return Ok(None);
        };
        let awaited = pilot.awaited();
        let arrival = pilot.advance(self, wave, pc);
        if let Some(address) = awaited.filter(|_| pilot.awaited() != awaited) {
            self.lift_unless_breakpoint(address)?;
        }
        self.course.pilot = Some(pilot);
        Ok(arrival)
    }

    /// Waves on other queues may be running into it, and have to be set back first.
    fn lift_unless_breakpoint(&mut self, address: u64) -> DbgapiResult<()> {
        if !self.breakpoints.contains(&address) {
            self.library.list(HandleKind::Wave)?;
            self.take_events()?;
            self.traps.lift(address);
        }
        Ok(())
    }

    fn resume_waves(&mut self) -> DbgapiResult<()> {
        let awaited = self.course.pilot.as_deref().and_then(Pilot::awaited);
        if let Some(address) = awaited {
            self.plant(address)?;
        }
        for (wave, halt) in self.halts.clone() {
            let is_ready = matches!(halt, Halt::Paused | Halt::Stepped | Halt::Seen | Halt::Hit);
            if !is_ready || !self.course.runs(wave) {
                continue;
            }
            let from = self.library.get(wave, WAVE_PC)?;
            let passed = self.traps.original(from).filter(|_| halt == Halt::Seen);
            let displacement = passed
                .map(|original| self.library.displace(wave, original))
                .transpose()?;
            let is_step =
                passed.is_some() || (awaited.is_none() && self.course.pilot_of(wave).is_some());
            if is_step {
                self.steps.insert(wave, Step { from, displacement });
            }
            self.library.resume(wave, is_step)?;
            self.halts.remove(&wave);
        }
        self.library.allow_progress(true)
    }
}
