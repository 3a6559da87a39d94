//! Which variables a finding shows.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use whyhang_model::{Branch, Decision, RankSet, Trend, VariableRole};

use crate::findings::ShownVariable;

const MAX_VARIABLES: usize = 8;

/// Those of the branch's condition, and then the loop's counters and variables that differ.
pub fn to_show<'a>(
    decision: &'a Decision,
    branch: Option<&Branch>,
    culprits: &RankSet,
) -> Vec<ShownVariable<'a>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for ((variable, reading), ranks) in &decision.values {
        groups.entry(variable).or_default().push((*reading, ranks));
    }
    let all = (groups.into_iter()).map(|(variable, groups)| ShownVariable {
        variable,
        is_changing: decision
            .trends
            .get(variable)
            .is_some_and(|it| *it != Trend::Steady),
        groups,
    });
    let mut shown = Vec::from_iter(all.filter(|it| match it.variable.role {
        VariableRole::Condition => false,
        VariableRole::Operand => branch.is_some_and(|branch| branch.line == it.variable.line),
        VariableRole::LoopCounter | VariableRole::InLoop => {
            known_values(it) > 1 && !it.is_rank_number()
        }
    }));
    // One in which few ranks stand out says more than one that differs everywhere.
    shown.sort_by_key(|it| match it.variable.role {
        VariableRole::InLoop => (it.variable.role, it.groups.len()),
        role => (role, 0),
    });
    let mut seen = BTreeSet::new();
    shown.retain(|it| seen.insert((&it.variable.function, &it.variable.name)));
    shown.truncate(MAX_VARIABLES);
    for it in &mut shown {
        (it.groups).sort_by_cached_key(|(_, ranks)| {
            (
                ranks.is_disjoint(culprits),
                Reverse(ranks.len()),
                ranks.first(),
            )
        });
    }
    shown
}

fn known_values(variable: &ShownVariable) -> usize {
    let readings = variable.groups.iter().map(|(reading, _)| reading);
    readings.filter(|reading| reading.is_known()).count()
}
