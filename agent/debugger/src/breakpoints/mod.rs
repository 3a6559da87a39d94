//! One rank's breakpoints and watchpoints: the user's, and the debugger's own.

mod catchpoints;
mod entry;
mod evaluation;
pub mod message;
mod scripts;
mod watch;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_eval::Watched;
use whyhang_gpu::amd::control::LoadedCode;
use whyhang_model::debug::{Amendment, Breakpoint, Cause, Fact, LocationSpec, Refusal};
use whyhang_model::{Pid, Value};
use whyhang_target::arch::Registers;
use whyhang_target::arch::debugging::{self, WatchedWord};
use whyhang_target::process::maps::Maps;

use self::catchpoints::Catchpoint;
use self::entry::{BreakpointEntry, HostFrames};
use self::watch::Watch;
pub use self::watch::WatchKind;
use crate::control::thread::Access;
use crate::control::threads::Threads;
use crate::frames::{Frames, StopPosition};
use crate::pending_stop::PendingStop;
use crate::program::RankProgram;
use crate::scripts::ScriptPlaces;
use crate::source::{ResolvedLocation, SourceIndex, hooks};

/// A condition needs its own frame, and those above for arguments that have been overwritten.
const CONDITION_FRAMES: usize = 4;

#[derive(Default)]
pub struct Breakpoints {
    entries: BTreeMap<u32, BreakpointEntry>,
    /// The loader calls this function around each change to the libraries.
    pub loader_hook: Option<u64>,
    /// `MPI_Abort`, where a rank always stops.
    pub abort_hook: Option<u64>,
    /// Those in which that was last looked for.
    searched_maps: Option<Arc<Maps>>,
    /// The messages that have not been sent yet.
    pub logged: Vec<Value>,
}

fn have_same_code(one: &Maps, other: &Maps) -> bool {
    let [one, other] = [one, other]
        .map(|maps| (maps.code()).map(|(at, file)| (at.start, at.end, at.offset, file)));
    one.eq(other)
}

impl Breakpoints {
    fn enabled(&self) -> impl Iterator<Item = &BreakpointEntry> {
        self.entries.values().filter(|it| it.definition.is_enabled)
    }

    /// Whether any is set on code, and so has to follow what the rank loads.
    pub fn has_locations(&self) -> bool {
        self.entries.values().any(|entry| entry.spec.is_some())
    }

    /// Those in the host's code.
    pub fn addresses(&self) -> impl Iterator<Item = u64> {
        let locations = self.enabled().flat_map(|entry| &entry.locations);
        let ends = (self.entries.values()).filter_map(|it| it.watch.as_ref()?.return_address());
        let follows_libraries =
            (self.enabled()).any(|it| it.spec.is_some() || it.catchpoint.is_some());
        (locations.map(|location| location.address).chain(ends))
            .chain(self.catchpoints().flat_map(Catchpoint::addresses).copied())
            .chain(self.loader_hook.filter(|_| follows_libraries))
            .chain(self.abort_hook)
    }

    pub fn kernel_addresses(&self, frames: HostFrames) -> BTreeSet<u64> {
        let entries = self.entries.values().filter(|it| it.stops_waves(frames));
        (entries.flat_map(|it| &it.kernels).map(|it| it.address)).collect()
    }

    pub fn watched_words(&self) -> Vec<WatchedWord> {
        let watches = self.enabled().flat_map(|entry| &entry.watch);
        watches.flat_map(Watch::words).collect()
    }

    /// What the user has assigned meanwhile is no change to report.
    pub fn update_watched_values(&mut self, space: &AddressSpace) {
        for watch in self.entries.values_mut().flat_map(|it| &mut it.watch) {
            watch.update(space);
        }
    }

    /// After an `exec`.
    pub fn forget_memory(&mut self) {
        self.entries.retain(|_, entry| entry.watch.is_none());
        (self.loader_hook, self.searched_maps) = (None, None);
    }

    /// Finds the addresses anew, since the libraries may have changed. Says whether they have.
    pub fn locate_in_host(&mut self, program: &RankProgram) -> bool {
        let space = &program.space;
        let is_new =
            (self.searched_maps.as_ref()).is_none_or(|maps| !have_same_code(maps, &space.maps));
        if is_new {
            (self.entries.values_mut().flat_map(|it| &mut it.catchpoint))
                .for_each(|it| it.locate(space));
            self.abort_hook = hooks::mpi_abort(space);
            self.searched_maps = Some(Arc::clone(&space.maps));
        }
        for entry in self.entries.values_mut() {
            if let Some(spec) = &entry.spec {
                entry.locations = program.locate(spec);
                entry.prefer_script();
                self.loader_hook = self.loader_hook.or_else(|| hooks::loader(space));
            }
        }
        is_new
    }

    /// Call it after `locate_in_host`.
    pub fn locate_in_kernels(&mut self, sources: &SourceIndex, code: &LoadedCode) {
        (self.entries.values_mut()).for_each(|it| it.locate_in_kernels(sources, code));
    }

    /// `spec` has its file filled in. `gpu_code` is None in a rank without a GPU runtime.
    pub fn add_breakpoint(
        &mut self,
        definition: &Breakpoint,
        (spec, script): (LocationSpec, Option<ScriptPlaces>),
        program: &RankProgram,
        gpu_code: Option<LoadedCode>,
    ) -> Result<Fact, Refusal> {
        let RankProgram { space, sources, .. } = program;
        let mut entry = BreakpointEntry::new(definition);
        entry.locations = program.locate(&spec);
        if entry.locations.is_empty() {
            sources.check_could_load(space, &spec, gpu_code.is_some())?;
        }
        self.loader_hook = self.loader_hook.or_else(|| hooks::loader(space));
        entry.spec = Some(spec);
        self.give_script(&mut entry, script, program)?;
        entry.locate_in_kernels(sources, &gpu_code.unwrap_or_default());
        self.insert(entry, program)
    }

    /// `frames` are those in which `watched` was evaluated.
    pub fn add_watchpoint(
        &mut self,
        definition: &Breakpoint,
        (watched, kind): (Watched, WatchKind),
        frames: &Frames,
        threads: &mut Threads,
        program: &RankProgram,
    ) -> Result<Fact, Refusal> {
        let others = self.entries.values().flat_map(|entry| &entry.watch);
        let mut words = Vec::from_iter(others.flat_map(Watch::words));
        words.extend(kind.words(&watched));
        let room = debugging::watchable_words(frames.tid());
        if words.len() > room {
            return Err(Refusal::TooManyWatchedWords(room as u32));
        }
        if let Some(thread) = threads.get_mut(frames.tid()) {
            let tried = thread.arm(&words).and(thread.arm(&[]));
            tried.map_err(|error| Refusal::NoHardwareWatchpoint(error.to_string()))?;
        }
        let mut entry = BreakpointEntry::new(definition);
        entry.watch = Some(Watch::new(watched, kind, frames));
        self.insert(entry, program)
    }

    fn insert(
        &mut self,
        mut entry: BreakpointEntry,
        program: &RankProgram,
    ) -> Result<Fact, Refusal> {
        let condition = entry.definition.condition.clone();
        entry.set_condition(condition.as_deref(), &program.space)?;
        entry.parse_message(&program.space)?;
        let fact = entry.describe(&program.sources);
        self.entries.insert(entry.definition.number, entry);
        Ok(fact)
    }

    /// Gives the numbers that it has applied to.
    pub fn amend(
        &mut self,
        numbers: &[u32],
        amendment: &Amendment,
        space: &AddressSpace,
    ) -> Result<Vec<u32>, Refusal> {
        let mut meant = Vec::from_iter(self.entries.keys().copied());
        meant.retain(|number| numbers.is_empty() || numbers.contains(number));
        for number in &meant {
            match (amendment, self.entries.get_mut(number)) {
                (Amendment::Enable(is_on), Some(entry)) => entry.definition.is_enabled = *is_on,
                (&Amendment::Ignore(count), Some(entry)) => entry.definition.ignore_count = count,
                (Amendment::Condition(text), Some(entry)) => {
                    entry.set_condition(text.as_deref(), space)?;
                }
                _ => drop(self.entries.remove(number)),
            }
        }
        Ok(meant)
    }

    /// Deletes those that were set as `spec` or lie at one of its `locations`, and gives their numbers.
    pub fn clear(&mut self, spec: &LocationSpec, locations: &[ResolvedLocation]) -> Vec<u32> {
        let is_there =
            |own: &ResolvedLocation| locations.iter().any(|it| it.address == own.address);
        let cleared = self.entries.extract_if(.., |_, entry| {
            entry.spec.as_ref() == Some(spec)
                || entry.locations.iter().chain(&entry.kernels).any(is_there)
        });
        cleared.map(|(number, _)| number).collect()
    }

    pub fn describe(&self, sources: &SourceIndex) -> Vec<Fact> {
        (self.entries.values().map(|it| it.describe(sources))).collect()
    }

    /// For a thread that has come to an address. All breakpoints there count; the first is named.
    pub fn hit(
        &mut self,
        tid: Pid,
        registers: Registers,
        program: &RankProgram,
    ) -> Option<PendingStop> {
        let (pc, mut stops) = (registers.pc(), Vec::new());
        self.entries.retain(|&number, entry| {
            if (entry.watch.as_ref()).is_some_and(|it| it.is_out_of_scope(tid, &registers)) {
                let stop = PendingStop::new(tid, Cause::WatchEnded(number));
                stops.extend(entry.definition.is_enabled.then_some(stop));
                return false;
            }
            let found = entry.locations.iter().find(|it| it.address == pc);
            let Some(location) = found.filter(|_| entry.definition.is_enabled) else {
                return true;
            };
            let position = StopPosition {
                hidden: Some(location.hidden),
                source: location.source.clone(),
                ..StopPosition::at(tid, pc)
            };
            let frames = || {
                (
                    Frames::unwind(program, registers, &position, CONDITION_FRAMES),
                    0,
                )
            };
            let Some(cause) = entry.hit(Cause::Breakpoint(number), frames, &mut self.logged) else {
                return true;
            };
            stops.push(PendingStop {
                hidden: position.hidden,
                source: position.source,
                ..PendingStop::new(tid, cause)
            });
            !entry.definition.is_temporary
        });
        stops.into_iter().next()
    }

    /// For a thread that may have touched watched memory. All hits count; the first is named.
    pub fn watch_hit(
        &mut self,
        tid: Pid,
        registers: Registers,
        touched: &Access,
        program: &RankProgram,
    ) -> Option<PendingStop> {
        let enabled = self
            .entries
            .iter_mut()
            .filter(|it| it.1.definition.is_enabled);
        let stops = Vec::from_iter(enabled.filter_map(|(&number, entry)| {
            let watch = entry.watch.as_mut()?;
            let values = watch.hit(touched, registers.pc(), &program.space)?;
            let position = StopPosition::at(tid, registers.pc());
            let frames = || {
                (
                    Frames::unwind(program, registers, &position, CONDITION_FRAMES),
                    0,
                )
            };
            let stop = PendingStop::new(
                tid,
                entry.hit(Cause::Watchpoint(number), frames, &mut self.logged)?,
            );
            Some(PendingStop { values, ..stop })
        }));
        stops.into_iter().next()
    }

    /// As `hit`, for a wave.
    pub fn kernel_hit(
        &mut self,
        address: u64,
        frames: HostFrames,
    ) -> Option<(Cause, ResolvedLocation)> {
        let mut first = None;
        self.entries.retain(|_, entry| {
            let found = entry.kernels.iter().find(|it| it.address == address);
            let Some(location) = found.filter(|_| entry.definition.is_enabled).cloned() else {
                return true;
            };
            let Some(cause) = entry.kernel_hit(frames) else {
                return true;
            };
            first.get_or_insert((cause, location));
            !entry.definition.is_temporary
        });
        first
    }
}
