//! Catchpoints: stops at C++ exceptions, and at invalid floating-point operations.

use regex_lite::Regex;
use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_model::debug::{Breakpoint, Catch, Caught, Cause, ExceptionEvent, Fact, Refusal};
use whyhang_model::{MAX_FRAMES, Pid};
use whyhang_target::arch::Registers;

use super::Breakpoints;
use super::entry::BreakpointEntry;
use crate::frames::{Frames, StopPosition};
use crate::pending_stop::PendingStop;
use crate::program::RankProgram;
use crate::source::hooks;

pub enum Catchpoint {
    Exception {
        event: ExceptionEvent,
        pattern: Option<Regex>,
        /// Those of the C++ runtime's function for the event.
        addresses: Vec<u64>,
    },
    Nan,
}

impl Catchpoint {
    fn new(catch: &Catch) -> Result<Self, Refusal> {
        let Catch::Exception(event, pattern) = catch else {
            return Ok(Self::Nan);
        };
        let pattern = pattern.as_deref().map(Regex::new).transpose();
        Ok(Self::Exception {
            event: *event,
            pattern: pattern.map_err(|error| Refusal::InvalidPattern(error.to_string()))?,
            addresses: Vec::new(),
        })
    }

    pub fn addresses(&self) -> &[u64] {
        match self {
            Self::Exception { addresses, .. } => addresses,
            Self::Nan => &[],
        }
    }

    pub fn locate(&mut self, space: &AddressSpace) {
        if let Self::Exception {
            event, addresses, ..
        } = self
        {
            *addresses = hooks::exception_functions(space, *event);
        }
    }

    fn wants(&self, caught: &Caught) -> bool {
        match (self, caught) {
            (Self::Nan, Caught::Nan(_)) => true,
            (
                Self::Exception { event, pattern, .. },
                Caught::Exception {
                    event: seen,
                    type_name,
                    ..
                },
            ) => {
                // A type that cannot be read may be the one.
                let both = pattern.as_ref().zip(type_name.as_ref());
                event == seen && both.is_none_or(|(pattern, name)| pattern.is_match(name))
            }
            _ => false,
        }
    }
}

impl Breakpoints {
    pub fn add_catchpoint(
        &mut self,
        definition: &Breakpoint,
        catch: &Catch,
        program: &RankProgram,
    ) -> Result<Fact, Refusal> {
        let (mut entry, mut catchpoint) =
            (BreakpointEntry::new(definition), Catchpoint::new(catch)?);
        catchpoint.locate(&program.space);
        entry.catchpoint = Some(catchpoint);
        self.loader_hook = self.loader_hook.or_else(|| hooks::loader(&program.space));
        self.insert(entry, program)
    }

    pub(super) fn catchpoints(&self) -> impl Iterator<Item = &Catchpoint> {
        self.enabled().flat_map(|entry| &entry.catchpoint)
    }

    pub fn catches_nans(&self) -> bool {
        self.catchpoints().any(|it| matches!(it, Catchpoint::Nan))
    }

    /// What happens to an exception at this address, if a catchpoint waits for that.
    pub fn exception_event_at(&self, address: u64) -> Option<ExceptionEvent> {
        self.catchpoints().find_map(|it| match it {
            Catchpoint::Exception {
                event, addresses, ..
            } => addresses.contains(&address).then_some(*event),
            Catchpoint::Nan => None,
        })
    }

    /// As `hit`. Conditions are evaluated in the user's frame.
    pub fn catchpoint_hit(
        &mut self,
        tid: Pid,
        registers: Registers,
        program: &RankProgram,
        caught: &Caught,
    ) -> Option<PendingStop> {
        let frames = || {
            let position = StopPosition::at(tid, registers.pc());
            let frames = Frames::unwind(program, registers, &position, MAX_FRAMES);
            let number = frames.users_frame();
            (frames, number)
        };
        let mut first = None;
        self.entries.retain(|&number, entry| {
            let is_wanted = entry.catchpoint.as_ref().is_some_and(|it| it.wants(caught));
            let cause = Cause::Catchpoint(number, caught.clone());
            let stops = (is_wanted && entry.definition.is_enabled)
                .then(|| entry.hit(cause, frames, &mut self.logged))
                .flatten();
            let is_spent = stops.is_some() && entry.definition.is_temporary;
            first = first.take().or(stops);
            !is_spent
        });
        Some(PendingStop::new(tid, first?))
    }
}
