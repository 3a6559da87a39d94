//! Where ranks stand, in the few words that fit a table's row or a box.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use whyhang_model::{RankSet, SourceLine};

use crate::stacks::describe;
use crate::stacks::position::{Position, Positions};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct PositionLabel {
    /// `in MPI_Recv`, `computing`
    pub activity: String,
    pub function: Option<String>,
    /// `table.c:88`, or `app+0x11a9`
    pub place: Option<String>,
    pub source: Option<SourceLine>,
}

impl PositionLabel {
    pub fn of(position: &Position) -> Self {
        let site = position.site();
        Self {
            activity: describe::activity(position),
            function: site.and_then(|site| site.function).map(str::to_owned),
            place: site.and_then(describe::place),
            source: site.and_then(|site| site.source).cloned(),
        }
    }

    /// The largest group first. Ranks that came to one line by different paths are in one group.
    pub fn groups(positions: &Positions) -> Vec<(Self, RankSet)> {
        let mut groups = BTreeMap::<_, RankSet>::new();
        for (position, ranks) in &positions.0 {
            *groups.entry(Self::of(position)).or_default() |= ranks;
        }
        let mut groups = Vec::from_iter(groups);
        groups.sort_by_cached_key(|(_, ranks)| (Reverse(ranks.len()), ranks.first()));
        groups
    }
}
