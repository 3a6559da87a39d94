//! The breakpoints' part in Python code.

use whyhang_model::ModuleRole;
use whyhang_model::debug::{Cause, PythonRefusal, Refusal};
use whyhang_recorder_abi::python::trace_table::{Filter, MAX_FILTERS};

use super::Breakpoints;
use super::entry::BreakpointEntry;
use crate::frames::Frames;
use crate::pending_stop::PendingStop;
use crate::program::RankProgram;
use crate::scripts::ScriptPlaces;
use crate::source;

/// The other filters are for `advance`.
const MAX_PLACES: usize = MAX_FILTERS - 16;

impl BreakpointEntry {
    /// The C library has a `step` too, and the interpreter a `main`.
    pub(super) fn prefer_script(&mut self) {
        if self
            .script
            .as_ref()
            .is_some_and(|it| !it.targets.is_empty())
        {
            (self.locations).retain(|it| it.place.binary.module.role == ModuleRole::Program);
        }
    }

    /// Whether its expressions may be Python's.
    pub(super) fn may_be_script(&self) -> bool {
        self.script.is_some() && self.locations.is_empty()
    }
}

impl Breakpoints {
    /// `entry` has its spec, and its locations in compiled code.
    pub(super) fn give_script(
        &self,
        entry: &mut BreakpointEntry,
        places: Option<ScriptPlaces>,
        program: &RankProgram,
    ) -> Result<(), Refusal> {
        let is_python = entry.spec.as_ref().is_some_and(source::is_python)
            || places.as_ref().is_some_and(|it| !it.targets.is_empty());
        entry.script = places;
        entry.prefer_script();
        let all = self
            .entries
            .values()
            .chain([&*entry])
            .flat_map(|it| &it.script);
        if all.flat_map(ScriptPlaces::filters).count() > MAX_PLACES {
            return Err(PythonRefusal::TooManyBreakpoints { limit: MAX_PLACES }.into());
        } else if program.trace_table().is_none() {
            entry.script = None;
            if is_python && entry.locations.is_empty() {
                return Err(PythonRefusal::NotTraced.into());
            }
        }
        Ok(())
    }

    pub fn script_filters(&self) -> Vec<Filter> {
        self.enabled()
            .flat_map(|it| &it.script)
            .flat_map(ScriptPlaces::filters)
            .collect()
    }

    /// Deletes those that lie at one of these places, and gives their numbers.
    pub fn clear_script(&mut self, places: &ScriptPlaces) -> Vec<u32> {
        let is_there =
            |own: &ScriptPlaces| own.sites().iter().any(|it| places.sites().contains(it));
        let cleared =
            (self.entries).extract_if(.., |_, it| it.script.as_ref().is_some_and(is_there));
        cleared.map(|(number, _)| number).collect()
    }

    /// As `hit`, for a thread that is about to run a Python line. `flags` are the recorder's.
    pub fn script_hit(
        &mut self,
        frames: &Frames,
        flags: u64,
        program: &RankProgram,
    ) -> Option<PendingStop> {
        let (frame, mut first) = (frames.script(0)?, None);
        self.entries.retain(|&number, entry| {
            let (is_enabled, is_only) = (entry.definition.is_enabled, entry.locations.is_empty());
            let places = entry.script.as_mut().filter(|_| is_enabled);
            if !places.is_some_and(|it| it.is_reached(frame, flags, program, is_only)) {
                return true;
            }
            let hit = entry.hit(
                Cause::Breakpoint(number),
                || (frames.clone(), 0),
                &mut self.logged,
            );
            let Some(cause) = hit else {
                return true;
            };
            first.get_or_insert(PendingStop::new(frames.tid(), cause));
            !entry.definition.is_temporary
        });
        first
    }
}
