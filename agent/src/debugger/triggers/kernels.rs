//! Breakpoints in the code of GPUs.

use std::collections::BTreeSet;

use whyhang_gpu::amd::control::Code;
use whyhang_model::debug::{Cause, LocationSpec, Site};

use super::{Entry, Triggers};
use crate::debugger::places;
use crate::debugger::places::{Atlas, Located};
use crate::debugger::rank::Traced;

const ONLY_RANK: &str =
    "A wave's variables cannot be read, so a condition in a kernel may use only $rank.";

fn needs_variables(condition: &str) -> bool {
    let rest = condition.replace("$rank", " ");
    let mut words = rest.split(|it: char| !it.is_alphanumeric() && !"_$".contains(it));
    words.any(|word| word.starts_with(|it: char| !it.is_ascii_digit()))
}

/// Whether `line` lies before the function to which it has slid, in a file that may have kernels.
/// Their code is loaded only at their first launch, when that function may have run already.
fn may_be_kernels(line: u32, Located { place, hidden, .. }: &Located) -> bool {
    let is_before = || {
        let code = places::code_at(place)?;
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

impl Entry {
    /// Call it whenever the host's locations are fresh.
    pub(super) fn locate_in_kernels(&mut self, atlas: &Atlas, code: &Code) {
        let Some(spot) = &self.spot else {
            return;
        };
        if let &LocationSpec::Line { line, .. } = spot {
            self.locations.retain(|it| !may_be_kernels(line, it));
        }
        self.kernels = atlas.locate_in(code, spot);
        if self.kernels.is_empty() {
            return;
        }
        (self.locations).retain(|it| places::is_programs(it.place.binary.module.role));
        // One file has the code of both sides. On the other side, a line slides to a later one.
        if matches!(spot, LocationSpec::Line { .. }) {
            let line = |it: &Located| atlas.site_of(it).source.map(|source| source.line);
            let least = |all: &[Located]| all.iter().filter_map(line).min();
            match least(&self.locations).zip(least(&self.kernels)) {
                Some((host, gpu)) if host < gpu => self.kernels.clear(),
                Some((host, gpu)) if host > gpu => self.locations.clear(),
                _ => {}
            }
        }
    }

    /// Each once, though every GPU has its own copy of the code.
    pub(super) fn kernel_sites(&self, atlas: &Atlas) -> BTreeSet<Site> {
        self.kernels.iter().map(|it| atlas.site_of(it)).collect()
    }

    pub(super) fn check_for_kernels(&self, condition: Option<&str>) -> whyhang_eval::Outcome<()> {
        let is_in_vain = self.locations.is_empty() && !self.kernels.is_empty();
        match is_in_vain && condition.is_some_and(needs_variables) {
            true => Err(ONLY_RANK.to_owned()),
            false => Ok(()),
        }
    }

    /// Whether the condition holds for the waves of a rank whose threads are stopped.
    fn holds_for_waves(&self, rank: &Traced) -> whyhang_eval::Outcome<bool> {
        let Some((condition, text)) = self
            .condition
            .as_ref()
            .zip(self.definition.condition.as_ref())
        else {
            return Ok(true);
        };
        let frames = rank.frames(rank.current).filter(|_| !needs_variables(text));
        (frames.ok_or(ONLY_RANK)?).evaluate(0, |context| condition.holds(context))
    }

    fn stops_waves(&self, rank: &Traced) -> bool {
        self.definition.is_enabled
            && !self.kernels.is_empty()
            && self.holds_for_waves(rank) != Ok(false)
    }
}

impl Triggers {
    pub fn has_spots(&self) -> bool {
        self.entries.values().any(|entry| entry.spot.is_some())
    }
}

impl Traced {
    pub fn locate_in_kernels(&mut self) {
        if self.triggers.has_spots() {
            let code = self.gpu_code();
            (self.triggers.entries.values_mut())
                .for_each(|it| it.locate_in_kernels(&self.atlas, &code));
        }
    }

    /// Those in kernels come first.
    pub fn locate_anywhere(&mut self, spot: &LocationSpec) -> Vec<Located> {
        let code = self.gpu_code();
        [
            self.atlas.locate_in(&code, spot),
            self.atlas.locate(&self.space, spot),
        ]
        .concat()
    }

    pub fn kernel_addresses(&self) -> BTreeSet<u64> {
        let entries = self
            .triggers
            .entries
            .values()
            .filter(|it| it.stops_waves(self));
        entries
            .flat_map(|it| &it.kernels)
            .map(|it| it.address)
            .collect()
    }

    /// For a wave that has come to an address. All breakpoints there count; the first is named.
    pub fn kernel_hit(&mut self, address: u64) -> Option<(Cause, Located)> {
        let (mut entries, mut first) = (std::mem::take(&mut self.triggers.entries), None);
        entries.retain(|&number, entry| {
            let found = entry.kernels.iter().find(|it| it.address == address);
            let Some(location) = found.filter(|_| entry.stops_waves(self)).cloned() else {
                return true;
            };
            let cause = match entry.holds_for_waves(self) {
                Ok(_) => Cause::Breakpoint(number),
                Err(why) => {
                    Cause::BadCondition(number, whyhang_model::debug::Refusal::Text(why).into())
                }
            };
            entry.hits += 1;
            first.get_or_insert((cause, location));
            !entry.definition.is_temporary
        });
        self.triggers.entries = entries;
        first
    }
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
