//! One breakpoint or watchpoint in one rank: its addresses, its condition and its hits.

use std::cell::LazyCell;
use std::collections::BTreeSet;

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_gpu::amd::control::LoadedCode;
use whyhang_model::Value;
use whyhang_model::debug::{
    Breakpoint, Cause, EvalError, Fact, GpuRefusal, LocationSpec, LogPart, Refusal,
};

use super::catchpoints::Catchpoint;
use super::evaluation::HitExpression;
use super::message;
use super::watch::Watch;
use crate::frames::Frames;
use crate::scripts::ScriptPlaces;
use crate::source::{self, ResolvedLocation, SourceIndex};

/// Gives the frames of the rank's selected thread, in which a kernel's condition is evaluated.
pub type HostFrames<'a> = &'a dyn Fn() -> Option<Frames>;

pub struct BreakpointEntry {
    pub definition: Breakpoint,
    condition: Option<HitExpression>,
    /// Those of the message that it logs.
    arguments: Vec<HitExpression>,
    hits: u64,
    /// With the file filled in. A watchpoint has none.
    pub spec: Option<LocationSpec>,
    pub locations: Vec<ResolvedLocation>,
    /// Those in the code of GPUs.
    pub kernels: Vec<ResolvedLocation>,
    pub script: Option<ScriptPlaces>,
    pub watch: Option<Watch>,
    pub catchpoint: Option<Catchpoint>,
}

impl BreakpointEntry {
    pub fn new(definition: &Breakpoint) -> Self {
        Self {
            definition: definition.clone(),
            condition: None,
            arguments: Vec::new(),
            hits: 0,
            spec: None,
            locations: Vec::new(),
            kernels: Vec::new(),
            script: None,
            watch: None,
            catchpoint: None,
        }
    }

    pub fn set_condition(
        &mut self,
        text: Option<&str>,
        space: &AddressSpace,
    ) -> Result<(), Refusal> {
        let is_only_in_kernels = self.locations.is_empty() && !self.kernels.is_empty();
        let condition = text.map(|text| self.parse(text, space));
        let condition = condition.transpose()?;
        if is_only_in_kernels && text.is_some_and(needs_variables) {
            return Err(GpuRefusal::ConditionNeedsVariables.into());
        }
        (self.condition, self.definition.condition) = (condition, text.map(str::to_owned));
        Ok(())
    }

    fn parse(&self, text: &str, space: &AddressSpace) -> Result<HitExpression, EvalError> {
        match self.may_be_script() {
            true => HitExpression::in_any_language(text),
            false => HitExpression::new(text, &self.locations, space),
        }
    }

    pub fn parse_message(&mut self, space: &AddressSpace) -> Result<(), Refusal> {
        for part in self.definition.log.iter().flatten() {
            if let LogPart::Value(text, _) = part {
                self.arguments.push(self.parse(text, space)?);
            }
        }
        Ok(())
    }

    /// Counts a host thread's hit, if the condition lets it be one, and says why it stops, if it
    /// does. `frames` gives the thread's, and the number of the one to evaluate in.
    pub fn hit(
        &mut self,
        cause: Cause,
        frames: impl FnOnce() -> (Frames, usize),
        logged: &mut Vec<Value>,
    ) -> Option<Cause> {
        let frames = LazyCell::new(frames);
        let holds = (self.condition.as_ref()).map_or(Ok(true), |it| it.holds(&frames.0, frames.1));
        let is_plain = holds.is_ok();
        let cause = self.count_hit(cause, holds.map_err(Refusal::from))?;
        match (&mut self.definition.ignore_count, &self.definition.log) {
            (count @ 1.., _) if is_plain => *count -= 1,
            (_, Some(parts)) if is_plain => {
                let values = self
                    .arguments
                    .iter()
                    .map(|it| it.value(&frames.0, frames.1));
                logged.push(message::format(parts, values));
            }
            _ => return Some(cause),
        }
        None
    }

    /// As `hit`, for a wave.
    pub fn kernel_hit(&mut self, frames: HostFrames) -> Option<Cause> {
        let cause = Cause::Breakpoint(self.definition.number);
        self.count_hit(cause, self.holds_for_waves(frames))
    }

    fn count_hit(&mut self, cause: Cause, holds: Result<bool, Refusal>) -> Option<Cause> {
        let cause = match holds {
            Ok(false) => return None,
            Ok(true) => cause,
            Err(refusal) => Cause::BadCondition(self.definition.number, refusal.into()),
        };
        self.hits += 1;
        Some(cause)
    }

    /// Whether the condition holds for the waves of a rank whose threads are stopped.
    fn holds_for_waves(&self, frames: HostFrames) -> Result<bool, Refusal> {
        let Some(condition) = &self.condition else {
            return Ok(true);
        };
        let frames = frames().filter(|_| !needs_variables(&condition.text));
        let frames = frames.ok_or(GpuRefusal::ConditionNeedsVariables)?;
        Ok(condition.holds(&frames, 0)?)
    }

    pub fn stops_waves(&self, frames: HostFrames) -> bool {
        self.definition.is_enabled
            && !self.kernels.is_empty()
            && self.holds_for_waves(frames) != Ok(false)
    }

    /// Call it whenever the host's locations are fresh.
    pub fn locate_in_kernels(&mut self, sources: &SourceIndex, code: &LoadedCode) {
        let (Some(spec), None) = (&self.spec, &self.definition.log) else {
            return;
        };
        if let &LocationSpec::Line { line, .. } = spec {
            self.locations.retain(|it| !may_be_kernels(line, it));
        }
        self.kernels = sources.locate_in(code, spec);
        if self.kernels.is_empty() {
            return;
        }
        (self.locations).retain(|it| source::is_programs(it.place.binary.module.role));
        // One file has the code of both sides. On the other side, a line slides to a later one.
        if matches!(spec, LocationSpec::Line { .. }) {
            let line = |it: &ResolvedLocation| sources.site_of(it).source.map(|source| source.line);
            let least = |all: &[ResolvedLocation]| all.iter().filter_map(line).min();
            match least(&self.locations).zip(least(&self.kernels)) {
                Some((host, gpu)) if host < gpu => self.kernels.clear(),
                Some((host, gpu)) if host > gpu => self.locations.clear(),
                _ => {}
            }
        }
    }

    pub fn describe(&self, sources: &SourceIndex) -> Fact {
        let site = |location| sources.site_of(location);
        // Each once, though every GPU has its own copy of the code.
        let in_kernels = BTreeSet::from_iter(self.kernels.iter().map(site));
        let others = self.script.iter().flat_map(|it| it.sites().to_vec());
        let others = others.chain(in_kernels);
        Fact::Breakpoint {
            definition: self.definition.clone(),
            sites: self.locations.iter().map(site).chain(others).collect(),
            hits: self.hits,
        }
    }
}

fn needs_variables(condition: &str) -> bool {
    let rest = condition.replace("$rank", " ");
    let mut words = rest.split(|it: char| !it.is_alphanumeric() && !"_$".contains(it));
    words.any(|word| word.starts_with(|it: char| !it.is_ascii_digit()))
}

/// Whether `line` lies before the function to which it has slid, in a file that may have kernels.
/// Their code is loaded only at their first launch, when that function may have run already.
fn may_be_kernels(line: u32, ResolvedLocation { place, hidden, .. }: &ResolvedLocation) -> bool {
    let is_before = || {
        let code = source::code_at(place)?;
        let name = &code.scopes[*code.functions_at(place.offset).iter().nth_back(*hidden)?].name;
        let language = name.language?.static_string();
        let is_hip = language.is_none_or(|it| it.contains("plus_plus") || it.contains("HIP"));
        Some(is_hip && name.line? > line.into())
    };
    is_before() == Some(true)
        && place
            .binary
            .symbols()
            .functions_with("__device_stub__")
            .next()
            .is_some()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_names_other_than_the_rank_are_variables() {
        let conditions = ["$rank % 2 == 0x1", "$rank == n", "$ranks", "_i"];
        assert_eq!(
            conditions.map(super::needs_variables),
            [false, true, true, true]
        );
    }
}
