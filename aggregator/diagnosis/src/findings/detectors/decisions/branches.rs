//! Choosing among the branches that the code allows, by the values of their conditions.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use whyhang_analysis::wording::english::{self, agree};
use whyhang_model::{
    Branch, BranchKind, Decision, Divergence, RankSet, Reading, Variable, VariableRole,
};

use crate::findings::causes::Cause;
use crate::findings::context::Context;
use crate::findings::{Finding, FindingKind, Mention, OddPath};

/// What the present values say of a branch. They may have changed since, so they prove nothing.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Support {
    /// It ends a counted loop, whose bound is the same in all ranks.
    SameBound,
    None,
    OperandDiffers,
    ConditionDiffers,
}

pub fn likeliest_first<'a>(decision: &'a Decision, culprits: &RankSet) -> Vec<&'a Branch> {
    let differences = differences(decision, culprits);
    let is_counter = |name: &str| {
        (differences.keys()).any(|it| it.role == VariableRole::LoopCounter && it.name == name)
    };
    let support = |branch: &Branch| {
        let of_role = |role| {
            let own = move |it: &Variable| it.line == branch.line && it.role == role;
            differences.iter().filter(move |(it, _)| own(it))
        };
        // A loop's counter differs whichever exit was taken.
        let mut operands = of_role(VariableRole::Operand).filter(|(it, _)| !is_counter(&it.name));
        let is_bound = |condition: &Variable| {
            let mut readings = decision.values.keys().filter(|(it, _)| it == condition);
            branch.kind != BranchKind::Condition
                && !readings.any(|(_, reading)| matches!(reading, Reading::Bool(_)))
        };
        match of_role(VariableRole::Condition).next() {
            Some((_, Some(true))) => Support::ConditionDiffers,
            Some((condition, Some(false))) if is_bound(condition) => Support::SameBound,
            _ if operands.any(|(_, differs)| *differs == Some(true)) => Support::OperandDiffers,
            _ => Support::None,
        }
    };
    let mut branches = Vec::from_iter(&decision.branches);
    branches.sort_by_cached_key(|branch| Reverse(support(branch)));
    branches
}

/// Whether the first branch tests a variable in which these ranks differ from the rest, or may.
pub fn may_set_apart(decision: &Decision, ranks: &RankSet) -> bool {
    let Some(first) = likeliest_first(decision, ranks).first().copied() else {
        return false;
    };
    differences(decision, ranks)
        .iter()
        .any(|(variable, differs)| {
            let mut readings = decision
                .values
                .iter()
                .filter(|((it, _), _)| it == *variable);
            let is_gone = |((_, reading), own): (&(_, Reading), &RankSet)| {
                *reading == Reading::FrameReturned && !own.is_disjoint(ranks)
            };
            let is_data = variable.line == first.line && variable.role == VariableRole::Operand;
            is_data
                && !variable.name.contains("rank")
                && (*differs == Some(true) || readings.any(is_gone))
        })
}

/// Whether the culprits have other values than all the rest. None if either side has no known one.
fn differences<'a>(
    decision: &'a Decision,
    culprits: &RankSet,
) -> BTreeMap<&'a Variable, Option<bool>> {
    let states = (decision.values.iter()).filter(|((variable, reading), ranks)| {
        variable.role == VariableRole::Condition || !reading.is_rank_number(ranks)
    });
    let states = BTreeSet::from_iter(states.map(|((variable, _), _)| variable));
    let mut sides = BTreeMap::<_, [BTreeSet<Reading>; 2]>::new();
    for ((variable, reading), ranks) in &decision.values {
        let [odd, usual] = sides.entry(variable).or_default();
        // A rank's own number differs whichever branch was taken.
        if reading.is_known() && states.contains(variable) {
            odd.extend((!ranks.is_disjoint(culprits)).then_some(reading));
            usual.extend((!ranks.is_subset(culprits)).then_some(reading));
        }
    }
    let differ = |[odd, usual]: [BTreeSet<Reading>; 2]| match (odd.len(), usual.len()) {
        (0, _) | (1, 0) => None,
        // All ranks are blamed.
        (_, 0) => Some(true),
        _ => Some(odd.is_disjoint(&usual)),
    };
    BTreeMap::from_iter(sides.into_iter().map(|(it, sides)| (it, differ(sides))))
}

/// The first branch leads the finding. It is stated as a fact only if there is no other.
pub fn mention<'a>(context: &Context<'a, '_>, ranked: &[&'a Branch], finding: &mut Finding<'a>) {
    let Some((first, others)) = ranked.split_first() else {
        return;
    };
    let is_loop = matches!(finding.divergence, Some(Divergence::Loop { .. }));
    let ranks = match is_loop {
        true => &RankSet::union_of([&finding.culprits, &finding.waiting]),
        false => &finding.culprits,
    };
    let ranks = if ranks.is_empty() {
        &context.job.observed
    } else {
        ranks
    };
    let has_both_sides = (finding.waiting.is_empty() && finding.culprits.len() > 1)
        || finding.odd_path == OddPath::Both;
    let kind = match (first.kind, finding.odd_path) {
        (BranchKind::LoopExit, OddPath::Partner) => BranchKind::LoopRepeat,
        (BranchKind::LoopRepeat, OddPath::Partner) => BranchKind::LoopExit,
        (kind, _) => kind,
    };
    let (verb, other_verb) = match (kind, others.is_empty()) {
        _ if is_loop => (
            agree(
                ranks,
                "does not take the loop's exit",
                "do not take the loop's exit",
            ),
            agree(
                ranks,
                "does not take its other exit",
                "do not take its other exit",
            ),
        ),
        (_, true) if has_both_sides => ("went different ways", ""),
        (_, false) if has_both_sides => ("probably went different ways", "may instead have parted"),
        (kind, is_certain) => (verb(kind, is_certain), "may instead have left the others"),
    };
    let at = |branch: &'a Branch, verb| Mention {
        ranks: ranks.clone(),
        line: &branch.line,
        function: branch.function.as_deref(),
        verb,
    };
    finding.origins.insert(0, at(first, verb));
    // A rank that has left a loop of collectives has met no error.
    let has_left_loop = finding.kind == FindingKind::EarlyLeaver
        && kind == BranchKind::LoopExit
        && matches!(
            finding.divergence,
            Some(Divergence::Paths {
                last_common: Some(_),
                ..
            })
        );
    if finding.kind == FindingKind::CollectiveMismatch || has_left_loop {
        finding.next_step = format!(
            "Make {} go the same way {}at {}:{}, by testing a value that all ranks share. {}",
            english::ranks(ranks),
            if has_both_sides { "" } else { "as the others " },
            first.line.file_name(),
            first.line.line,
            Cause::SAME_ORDER
        );
    }
    (finding.mentions).extend(others.iter().map(|branch| at(branch, other_verb)));
}

fn verb(kind: BranchKind, is_certain: bool) -> &'static str {
    match (kind, is_certain) {
        (BranchKind::Condition, true) => "took another branch",
        (BranchKind::Condition, false) => "probably took another branch",
        (BranchKind::LoopExit, true) => "left the loop",
        (BranchKind::LoopExit, false) => "probably left the loop",
        (BranchKind::LoopRepeat, true) => "stayed in the loop",
        (BranchKind::LoopRepeat, false) => "probably stayed in the loop",
    }
}
