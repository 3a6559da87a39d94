//! One breakpoint or watchpoint in one rank: its addresses, its condition and its hits.

use std::collections::BTreeSet;

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_eval::Expression;
use whyhang_gpu::amd::control::LoadedCode;
use whyhang_model::debug::{Breakpoint, Cause, Fact, GpuRefusal, LocationSpec, Refusal};

use super::watch::Watch;
use crate::frames::Frames;
use crate::source::{self, ResolvedLocation, SourceIndex};

/// Gives the frames of the rank's selected thread, in which a kernel's condition is evaluated.
pub type HostFrames<'a> = &'a dyn Fn() -> Option<Frames>;

pub struct BreakpointEntry {
    pub definition: Breakpoint,
    condition: Option<Expression>,
    hits: u64,
    /// With the file filled in. A watchpoint has none.
    pub spec: Option<LocationSpec>,
    pub locations: Vec<ResolvedLocation>,
    /// Those in the code of GPUs.
    pub kernels: Vec<ResolvedLocation>,
    pub watch: Option<Watch>,
}

impl BreakpointEntry {
    pub fn new(definition: &Breakpoint) -> Self {
        Self {
            definition: definition.clone(),
            condition: None,
            hits: 0,
            spec: None,
            locations: Vec::new(),
            kernels: Vec::new(),
            watch: None,
        }
    }

    pub fn set_condition(
        &mut self,
        text: Option<&str>,
        space: &AddressSpace,
    ) -> Result<(), Refusal> {
        let condition = text.map(Expression::parse).transpose()?;
        let is_only_in_kernels = self.locations.is_empty() && !self.kernels.is_empty();
        if is_only_in_kernels && text.is_some_and(needs_variables) {
            return Err(GpuRefusal::ConditionNeedsVariables.into());
        }
        if let Some(condition) = &condition {
            let checks = (self.locations.iter()).map(|it| condition.check_names(space, &it.place));
            checks.reduce(Result::or).unwrap_or(Ok(()))?;
        }
        (self.condition, self.definition.condition) = (condition, text.map(str::to_owned));
        Ok(())
    }

    /// Counts a host thread's hit, if the condition lets it be one.
    pub fn hit(&mut self, cause: Cause, frames: impl FnOnce() -> Frames) -> Option<Cause> {
        let holds = match &self.condition {
            Some(condition) => frames().evaluate(0, |context| condition.holds(context)),
            None => Ok(true),
        };
        self.count_hit(cause, holds.map_err(Refusal::from))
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
        let (Some(condition), Some(text)) = (&self.condition, &self.definition.condition) else {
            return Ok(true);
        };
        let frames = frames().filter(|_| !needs_variables(text));
        let frames = frames.ok_or(GpuRefusal::ConditionNeedsVariables)?;
        Ok(frames.evaluate(0, |context| condition.holds(context))?)
    }

    pub fn stops_waves(&self, frames: HostFrames) -> bool {
        self.definition.is_enabled
            && !self.kernels.is_empty()
            && self.holds_for_waves(frames) != Ok(false)
    }

    /// Call it whenever the host's locations are fresh.
    pub fn locate_in_kernels(&mut self, sources: &SourceIndex, code: &LoadedCode) {
        let Some(spec) = &self.spec else {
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
        Fact::Breakpoint {
            definition: self.definition.clone(),
            sites: self.locations.iter().map(site).chain(in_kernels).collect(),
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
