//! Taking the library's events, and knowing why each wave has stopped.

use super::Gpu;
use crate::amd::library;
use crate::amd::library::queries::*;
use crate::amd::library::waves::StoppedWave;
use crate::amd::library::{CodeSource, DbgapiResult, Status};

pub const BREAKPOINT: u32 = 1;
const SINGLE_STEP: u32 = 1 << 2;
const DEBUG_TRAP: u32 = 1 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum HaltReason {
    /// We stopped it. If it is at a breakpoint, it has yet to hit it.
    Paused,
    /// It has hit a breakpoint, and has been set back to it.
    Hit,
    Stepped,
    /// Its stop has been dealt with, so it passes a breakpoint at its place.
    Seen,
    /// The program asks for a debugger.
    DebugTrap,
    /// With what it did, and the exceptions of which the runtime has not been told.
    Faulted(&'static str, u32),
    /// It faulted before we came, and stays as it is.
    Dead,
}

impl Gpu {
    /// Says whether code objects have come or gone. Progress must be forgone.
    pub(super) fn take_events(&mut self) -> DbgapiResult<bool> {
        let mut has_other_code = false;
        while let Some((event, kind)) = self.library.next_event()? {
            let wave = matches!(kind, WAVE_STOP_EVENT | STEP_ENDED_EVENT)
                .then(|| self.library.get(event, EVENT_WAVE));
            let is_restricted = kind == RUNTIME_EVENT
                && self.library.get(event, EVENT_RUNTIME_STATE)? == RUNTIME_RESTRICTED;
            match kind {
                RUNTIME_EVENT => self.runtime_events.push(event),
                _ => self.library.finish_event(event)?,
            }
            if is_restricted {
                return Err(Status::RESTRICTION);
            }
            if let Some(wave) = wave.transpose()? {
                self.note_halt(wave)?;
            }
            has_other_code |= matches!(kind, CODE_EVENT | RUNTIME_EVENT);
        }
        if has_other_code {
            self.refresh_code_objects()?;
        }
        Ok(has_other_code)
    }

    pub(super) fn refresh_code_objects(&mut self) -> DbgapiResult<()> {
        let (before, now) = (&self.objects.uris, library::code_objects(&self.library)?);
        self.traps.forget(|address| {
            let object = before.range(..=address).next_back();
            object.is_none_or(|(start, uri)| now.get(start) != Some(uri))
        });
        self.objects.learn(now);
        Ok(())
    }

    fn note_halt(&mut self, wave: u64) -> DbgapiResult<()> {
        let (library, step) = (&self.library, self.steps.remove(&wave));
        let stopped = match StoppedWave::read(library, wave) {
            Err(Status::NO_SUCH_WAVE) => return Ok(()),
            other => other?,
        };
        let displacement = step.and_then(|step| step.displacement);
        if let Some(id) = displacement {
            library.end_displacement(wave, id)?;
        }
        let has = |reason| stopped.reason & reason != 0;
        // A trap in the copy of an instruction is the program's own.
        let halt = if has(BREAKPOINT) && displacement.is_none() && self.rewind(wave)? {
            match stopped.without(BREAKPOINT).fault() {
                Some(fault) => HaltReason::Faulted(fault, stopped.without(BREAKPOINT).exceptions()),
                None => HaltReason::Hit,
            }
        } else if let Some(fault) = stopped.fault() {
            HaltReason::Faulted(fault, stopped.exceptions())
        } else if has(DEBUG_TRAP) {
            HaltReason::DebugTrap
        } else if let Some(step) = step {
            let has_moved = has(SINGLE_STEP) || library.get(wave, WAVE_PC)? != step.from;
            if has_moved {
                HaltReason::Stepped
            } else {
                HaltReason::Seen
            }
        } else {
            HaltReason::Paused
        };
        self.halts.insert(wave, halt);
        Ok(())
    }

    /// Says whether the trap that the wave ran into is ours.
    fn rewind(&self, wave: u64) -> DbgapiResult<bool> {
        let library = &self.library;
        let architecture = library.get(wave, WAVE_ARCHITECTURE)?;
        let past = library.get(architecture, ARCHITECTURE_PC_ADJUST)?;
        let pc = library.get(wave, WAVE_PC)?.wrapping_sub(past);
        let is_ours = self.traps.original(pc).is_some();
        if is_ours {
            library.set_pc(wave, architecture, pc)?;
        }
        Ok(is_ours)
    }

    /// The queues stay suspended from now on, so no wave is launched.
    pub(super) fn stop_all(&mut self) -> DbgapiResult<()> {
        self.library.allow_progress(false)?;
        // Listing the waves is what suspends the queues.
        let waves = self.library.list(HandleKind::Wave)?;
        self.take_events()?;
        for &wave in waves.iter().filter(|wave| !self.halts.contains_key(wave)) {
            self.library.stop(wave)?;
        }
        self.take_events()?;
        self.halts
            .retain(|wave, _| waves.binary_search(wave).is_ok());
        // Those that were not first to a breakpoint hit it again, if it is still there.
        for halt in self
            .halts
            .values_mut()
            .filter(|halt| **halt == HaltReason::Hit)
        {
            *halt = HaltReason::Paused;
        }
        Ok(())
    }

    /// While we are attached, the driver tells us of a fault and not the runtime.
    pub(super) fn pass_on_faults(&mut self) -> DbgapiResult<()> {
        for (&wave, &halt) in &self.halts {
            if let HaltReason::Faulted(_, exceptions) = halt {
                self.library.pass_on(wave, exceptions)?;
            }
        }
        (self.halts).retain(|_, halt| !matches!(halt, HaltReason::Faulted(..)));
        Ok(())
    }
}
