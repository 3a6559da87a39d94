//! The few ranks whose value of a loop's variable stands out.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use whyhang_model::{Decision, RankSet, Reading, Trend, Variable, VariableRole};

/// How many times as large as all others an outlier is.
const OUTLIER_FACTOR: f64 = 100.0;
/// Parts of the names of variables that tell a rank's place in the job, and not its state.
const PLACE_WORDS: [&str; 9] = [
    "rank", "root", "master", "neighbo", "peer", "partner", "myid", "proc", "dest",
];
/// These do so only if the values could be neighbours: `left` may be the work that is left.
const NEIGHBOUR_WORDS: [&str; 4] = ["left", "right", "prev", "next"];

/// From the weakest reason to the strongest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Oddness {
    /// All other ranks agree.
    Differs,
    Outlier,
    /// Only these ranks have it set, or only they have it clear.
    Flag,
    /// It has the value that the loop's exit tests, as the input of a reduction would.
    Decides,
    NotFinite,
}

pub fn find(decision: &Decision) -> Option<(&Variable, RankSet)> {
    oddest(decision).map(|(_, variable, ranks)| (variable, ranks))
}

pub fn tests_nan(decision: &Decision) -> bool {
    (decision.values.keys()).any(|(variable, reading)| {
        variable.role == VariableRole::Operand && reading.number().is_some_and(f64::is_nan)
    })
}

/// Whether a value explains why the loop's exit is not taken. That is a NaN, or the very count or
/// flag that the exit tests, which only a few ranks have while the others agree on 0 or 1.
pub fn has_obstacle(decision: &Decision) -> bool {
    let numbers = || {
        decision
            .values
            .keys()
            .filter_map(|it| Some((&it.0, it.1.number()?)))
    };
    tests_nan(decision)
        || oddest(decision).is_some_and(|(oddness, variable, _)| {
            let mut values = Vec::from_iter(numbers().filter(|it| it.0 == variable).map(|it| it.1));
            values.sort_by(f64::total_cmp);
            let is_tested =
                |value| numbers().any(|it| it.0.role == VariableRole::Operand && it.1 == value);
            oddness == Oddness::Decides
                && matches!(values[..], [0.0, other] if other == 1.0 || is_tested(other))
        })
}

fn oddest(decision: &Decision) -> Option<(Oddness, &Variable, RankSet)> {
    let mut variables = BTreeMap::<_, Vec<_>>::new();
    for ((variable, reading), ranks) in &decision.values {
        let number = reading
            .number()
            .or((*reading == Reading::Null).then_some(0.0));
        (variables.entry(variable).or_default()).extend(number.map(|it| (it, ranks)));
    }
    let mut operands = variables.clone();
    operands.retain(|variable, _| variable.role == VariableRole::Operand);
    // A rank that is within a reduction may hold a partial result.
    let commonest = (operands.values()).filter_map(|all| all.iter().max_by_key(|it| it.1.len()));
    let tested = Vec::from_iter(commonest.map(|it| it.0));
    let is_tested = |variable: &Variable| operands.keys().any(|it| it.name == variable.name);
    let candidates = variables.iter().filter_map(|(&variable, groups)| {
        // What only the exit uses is the result of a reduction, or never changes.
        let is_in_loop = matches!(
            variable.role,
            VariableRole::InLoop | VariableRole::LoopCounter
        );
        let is_state = is_in_loop && !tells_place(variable, groups);
        let (oddness, ranks) = is_state.then(|| odd_group(groups, &tested))??;
        // Ranks are not all read in the same round.
        let is_steady = decision.trends.get(variable) == Some(&Trend::Steady);
        let is_lasting = is_steady || matches!(oddness, Oddness::NotFinite | Oddness::Outlier);
        is_lasting.then_some((oddness, variable, ranks))
    });
    candidates.min_by_key(|(oddness, variable, ranks)| {
        (is_tested(variable), Reverse(*oddness), ranks.len())
    })
}

fn tells_place(variable: &Variable, groups: &[(f64, &RankSet)]) -> bool {
    let total: u64 = groups.iter().map(|it| it.1.len()).sum();
    let may_be_neighbours = 2 * groups.len() as u64 > total && !groups.iter().any(is_own_number);
    let name = variable.name.to_lowercase();
    let own = name.split('[').next().unwrap_or_default();
    let own = own.rsplit(['.', '>', '%']).next().unwrap_or_default();
    matches!(own, "me" | "id" | "r" | "up" | "down")
        || PLACE_WORDS.iter().any(|it| own.contains(it))
        || (may_be_neighbours && NEIGHBOUR_WORDS.iter().any(|it| own.contains(it)))
}

fn is_own_number(&(value, ranks): &(f64, &RankSet)) -> bool {
    ranks.len() == 1 && ranks.first().is_some_and(|rank| f64::from(rank.0) == value)
}

fn odd_group(groups: &[(f64, &RankSet)], tested: &[f64]) -> Option<(Oddness, RankSet)> {
    let total: u64 = groups.iter().map(|it| it.1.len()).sum();
    let those = |is_odd: &dyn Fn(f64) -> bool| {
        RankSet::union_of(groups.iter().filter(|it| is_odd(it.0)).map(|it| it.1))
    };
    let mut sizes = Vec::from_iter(groups.iter().map(|it| it.0.abs()));
    sizes.sort_by(f64::total_cmp);
    let usual_size = *sizes.get(sizes.len().checked_sub(1)? / 2)?;
    let (commonest, most) = groups.iter().max_by_key(|it| (it.1.len(), it.0 == 0.0))?;
    // Work is often shared out so that some ranks have one more.
    let is_remainder = |it: f64| (it - commonest).abs() == 1.0;
    let has_majority = 2 * most.len() > total;
    let is_flag = groups.len() == 2 && groups.iter().any(|it| it.0 == 0.0);
    // Of two ranks, the second may have a flag set.
    if groups.len() > 2 && groups.iter().all(is_own_number) {
        return None;
    }
    let reasons: [(_, &dyn Fn(f64) -> bool); 5] = [
        (Oddness::NotFinite, &|it| !it.is_finite()),
        (Oddness::Decides, &|it| tested.contains(&it)),
        (Oddness::Flag, &|it| is_flag && it != *commonest),
        (Oddness::Outlier, &|it| {
            it.abs() > OUTLIER_FACTOR * usual_size && usual_size > 0.0
        }),
        (Oddness::Differs, &|it| {
            has_majority && it != *commonest && !is_remainder(it)
        }),
    ];
    let mut found = reasons
        .into_iter()
        .map(|(why, is_odd)| (why, those(is_odd)));
    found.find(|(_, ranks)| !ranks.is_empty() && 2 * ranks.len() <= total)
}
