//! One rank's breakpoints and watchpoints.

mod kernels;

use std::collections::BTreeMap;

use nix::libc::user_regs_struct;
use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_eval::{Expression, Watched};
use whyhang_model::debug::{Amendment, Breakpoint, Cause, Fact, LocationSpec, Trigger};
use whyhang_model::{Pid, Value};
use whyhang_target::arch::RED_ZONE;
use whyhang_target::memory::Memory;

use super::frames::{Arrival, Frames};
use super::judge::Outcome;
use super::places::{self, Located};
use super::rank::Traced;
use super::scripts;
use super::thread::{self, DEBUG_REGISTERS, WatchedWords};

/// A condition needs its own frame, and those above for arguments that have been overwritten.
const CONDITION_FRAMES: usize = 4;
const NO_PYTHON: &str =
    "Python code takes no breakpoints. Set one on an MPI function, or in a compiled extension.";

#[derive(Default)]
pub struct Triggers {
    entries: BTreeMap<u32, Entry>,
    /// The loader calls this function around each change to the libraries.
    pub loader_hook: Option<u64>,
    /// `MPI_Abort`, where a rank always stops.
    pub abort_hook: Option<u64>,
}

struct Entry {
    definition: Breakpoint,
    condition: Option<Expression>,
    hits: u64,
    /// With the file filled in.
    spot: Option<LocationSpec>,
    locations: Vec<Located>,
    /// Those in the code of GPUs.
    kernels: Vec<Located>,
    watch: Option<Watch>,
}

struct Watch {
    watched: Watched,
    bytes: Vec<u8>,
    value: Value,
    /// For a local variable: its thread, and the address and stack pointer that its frame returns to.
    until: Option<(Pid, u64, u64)>,
}

impl Watch {
    /// Gives the earlier value, if it has changed.
    fn update(&mut self, space: &AddressSpace) -> Option<Value> {
        let bytes = (space.memory).bytes(self.watched.address, self.watched.length as usize);
        (std::mem::replace(&mut self.bytes, bytes) != self.bytes)
            .then(|| std::mem::replace(&mut self.value, self.watched.value(space)))
    }
}

impl Entry {
    fn words(&self) -> WatchedWords {
        let watched = self.watch.iter().map(|watch| &watch.watched);
        (watched.flat_map(|it| thread::words(it.address, it.length))).collect()
    }

    fn set_condition(
        &mut self,
        text: Option<&str>,
        space: &AddressSpace,
    ) -> whyhang_eval::Outcome<()> {
        let condition = text.map(Expression::parse).transpose()?;
        self.check_for_kernels(text)?;
        if let Some(condition) = &condition {
            let checks = (self.locations.iter()).map(|it| condition.check_names(space, &it.place));
            checks.reduce(Result::or).unwrap_or(Ok(()))?;
        }
        (self.condition, self.definition.condition) = (condition, text.map(str::to_owned));
        Ok(())
    }

    /// Counts a hit, if the condition lets it be one.
    fn hit(&mut self, cause: Cause, frames: impl FnOnce() -> Frames) -> Option<Cause> {
        let holds = match &self.condition {
            Some(condition) => frames().evaluate(0, |context| condition.holds(context)),
            None => Ok(true),
        };
        let cause = match holds {
            Ok(false) => return None,
            Ok(true) => cause,
            Err(why) => Cause::BadCondition(
                self.definition.number,
                Box::new(whyhang_model::debug::Refusal::Text(why)),
            ),
        };
        self.hits += 1;
        Some(cause)
    }
}

impl Triggers {
    fn enabled(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values().filter(|it| it.definition.is_enabled)
    }

    pub fn addresses(&self) -> impl Iterator<Item = u64> {
        let locations = self.enabled().flat_map(|entry| &entry.locations);
        let ends = (self.entries.values()).filter_map(|it| Some(it.watch.as_ref()?.until?.1));
        let follows_libraries = self.enabled().any(|entry| entry.spot.is_some());
        (locations.map(|location| location.address).chain(ends))
            .chain(self.loader_hook.filter(|_| follows_libraries))
            .chain(self.abort_hook)
    }

    pub fn watched_words(&self) -> WatchedWords {
        self.enabled().flat_map(Entry::words).collect()
    }

    /// What the user has assigned meanwhile is no change to report.
    pub fn note_watched_values(&mut self, space: &AddressSpace) {
        for watch in self.entries.values_mut().flat_map(|it| &mut it.watch) {
            watch.update(space);
        }
    }

    /// After an `exec`.
    pub fn forget_memory(&mut self) {
        self.entries.retain(|_, entry| entry.watch.is_none());
        self.loader_hook = None;
    }
}

impl Traced {
    pub fn note_libraries(&mut self) {
        let living = self.threads.iter().find(|thread| !thread.is_exiting);
        self.space = (self.space).through(living.map_or(self.process.pid, |thread| thread.tid));
        self.patches.forget(|address| !self.space.is_code(address));
        self.patches.find_handler(&self.space);
        self.triggers.abort_hook = places::abort_hook(&self.space);
        for entry in self.triggers.entries.values_mut() {
            if let Some(spot) = &entry.spot {
                entry.locations = self.atlas.locate(&self.space, spot);
                let hook = &mut self.triggers.loader_hook;
                *hook = hook.or_else(|| places::loader_hook(&self.space));
            }
        }
        self.follow_gpu();
        self.locate_in_kernels();
    }

    pub fn set_trigger(&mut self, definition: &Breakpoint) -> whyhang_eval::Outcome<Fact> {
        let mut entry = Entry {
            definition: definition.clone(),
            condition: None,
            hits: 0,
            spot: None,
            locations: Vec::new(),
            kernels: Vec::new(),
            watch: None,
        };
        match &definition.trigger {
            Trigger::Reach(spot) => {
                if self.is_running() {
                    self.note_libraries();
                }
                let spot = self.complete(spot)?;
                entry.locations = self.atlas.locate(&self.space, &spot);
                if entry.locations.is_empty() && scripts::is_python(&spot) {
                    return Err(NO_PYTHON.to_owned());
                }
                if entry.locations.is_empty() && !self.waves.has_runtime() {
                    self.atlas.check_could_load(&self.space, &spot)?;
                }
                let hook = &mut self.triggers.loader_hook;
                *hook = hook.or_else(|| places::loader_hook(&self.space));
                entry.spot = Some(spot);
                let code = self.gpu_code();
                entry.locate_in_kernels(&self.atlas, &code);
            }
            Trigger::Change(text) => entry.watch = Some(self.new_watch(text)?),
        }
        entry.set_condition(definition.condition.as_deref(), &self.space)?;
        let fact = self.describe(&entry);
        self.triggers.entries.insert(definition.number, entry);
        Ok(fact)
    }

    fn new_watch(&mut self, text: &str) -> whyhang_eval::Outcome<Watch> {
        let (frames, chosen) = self.chosen_frame()?;
        let expression = Expression::parse(text)?;
        let watched = frames.evaluate(chosen, |context| expression.watched(context))?;
        let mut words = Vec::from_iter(self.triggers.entries.values().flat_map(Entry::words));
        words.extend(thread::words(watched.address, watched.length));
        if words.len() > DEBUG_REGISTERS {
            return Err(
                "The processor watches four aligned pieces of up to 8 bytes in all. \
                        Watch one element or member, or delete another watchpoint."
                    .to_owned(),
            );
        }
        if let Some(thread) = self.thread_mut(self.current) {
            thread.arm(&words).and(thread.arm(&[])).map_err(|error| {
                format!(
                    "The kernel gives no hardware watchpoint there ({error}). Use `break ... if`."
                )
            })?;
        }
        let real = frames.stack.iter().map(|frame| &frame.registers);
        let mut real = real.filter(|registers| registers.sp() != 0);
        let lowest = real.next().map_or(0, |it| it.sp().saturating_sub(RED_ZONE));
        let caller = real.find(|it| (lowest..it.sp()).contains(&watched.address));
        let mut watch = Watch {
            watched,
            bytes: Vec::new(),
            value: Value::default(),
            until: caller.map(|caller| (self.current, caller.pc(), caller.sp())),
        };
        watch.update(&self.space);
        Ok(watch)
    }

    /// Gives the numbers that it has applied to.
    pub fn amend(
        &mut self,
        numbers: &[u32],
        amendment: &Amendment,
    ) -> whyhang_eval::Outcome<Vec<u32>> {
        let entries = &mut self.triggers.entries;
        let mut meant = Vec::from_iter(entries.keys().copied());
        meant.retain(|number| numbers.is_empty() || numbers.contains(number));
        for number in &meant {
            match (amendment, entries.get_mut(number)) {
                (Amendment::Enable(is_on), Some(entry)) => entry.definition.is_enabled = *is_on,
                (Amendment::Condition(text), Some(entry)) => {
                    entry.set_condition(text.as_deref(), &self.space)?;
                }
                _ => drop(entries.remove(number)),
            }
        }
        Ok(meant)
    }

    /// Deletes the breakpoints at a spot, and gives their numbers.
    pub fn clear(&mut self, spot: &LocationSpec) -> whyhang_eval::Outcome<Vec<u32>> {
        let spot = self.complete(spot)?;
        let there = self.locate_anywhere(&spot);
        let is_there = |own: &Located| there.iter().any(|it| it.address == own.address);
        let cleared = self.triggers.entries.extract_if(.., |_, entry| {
            entry.spot.as_ref() == Some(&spot)
                || entry.locations.iter().chain(&entry.kernels).any(is_there)
        });
        Ok(cleared.map(|(number, _)| number).collect())
    }

    pub fn breakpoints(&self) -> Vec<Fact> {
        (self.triggers.entries.values().map(|it| self.describe(it))).collect()
    }

    fn describe(&self, entry: &Entry) -> Fact {
        let sites = entry.locations.iter().map(|it| self.atlas.site_of(it));
        Fact::Breakpoint {
            definition: entry.definition.clone(),
            sites: sites.chain(entry.kernel_sites(&self.atlas)).collect(),
            hits: entry.hits,
        }
    }

    /// For a thread that has come to an address. All breakpoints there count; the first is named.
    pub fn breakpoint_outcome(
        &mut self,
        tid: Pid,
        registers: &user_regs_struct,
    ) -> Option<Outcome> {
        let (pc, mut outcomes) = (registers.rip, Vec::new());
        let is_over = |watch: &Watch| {
            (watch.until).is_some_and(|(own, to, sp)| (own, to) == (tid, pc) && registers.rsp >= sp)
        };
        let mut entries = std::mem::take(&mut self.triggers.entries);
        entries.retain(|&number, entry| {
            if entry.watch.as_ref().is_some_and(is_over) {
                let outcome = Outcome::new(tid, Cause::WatchEnded(number));
                outcomes.extend(entry.definition.is_enabled.then_some(outcome));
                return false;
            }
            let found = entry.locations.iter().find(|it| it.address == pc);
            let Some(location) = found.filter(|_| entry.definition.is_enabled) else {
                return true;
            };
            let arrival = Arrival {
                tid,
                pc,
                hidden: Some(location.hidden),
                source: location.source.clone(),
            };
            let frames = || Frames::innermost(self, registers, &arrival, CONDITION_FRAMES);
            let Some(cause) = entry.hit(Cause::Breakpoint(number), frames) else {
                return true;
            };
            outcomes.push(Outcome {
                hidden: arrival.hidden,
                source: arrival.source,
                ..Outcome::new(tid, cause)
            });
            !entry.definition.is_temporary
        });
        self.triggers.entries = entries;
        outcomes.into_iter().next()
    }

    pub fn watch_outcome(&mut self, tid: Pid, registers: &user_regs_struct) -> Option<Outcome> {
        let mut entries = std::mem::take(&mut self.triggers.entries);
        let enabled = entries.iter_mut().filter(|it| it.1.definition.is_enabled);
        let outcomes = Vec::from_iter(enabled.filter_map(|(&number, entry)| {
            let watch = entry.watch.as_mut()?;
            let old = watch.update(&self.space)?;
            let values = vec![("Old value", old), ("New value", watch.value.clone())];
            let arrival = Arrival {
                tid,
                pc: registers.rip,
                hidden: None,
                source: None,
            };
            let frames = || Frames::innermost(self, registers, &arrival, CONDITION_FRAMES);
            let cause = entry.hit(Cause::Watchpoint(number), frames)?;
            let outcome = Outcome::new(tid, cause);
            Some(Outcome { values, ..outcome })
        }));
        self.triggers.entries = entries;
        outcomes.into_iter().next()
    }
}
