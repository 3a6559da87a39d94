//! Telling a loop that is stuck from a main loop or a long solve, by its counters.

use std::collections::BTreeSet;
use std::time::Duration;

use whyhang_model::{
    Branch, Decision, EarlierRuns, Reading, Repetition, Trend, Variable, VariableRole,
};

use super::culprits;

const LONGEST_ROUND: Duration = Duration::from_secs(1);
/// The readings of a loop that has never ended are 100 ms apart, and must be of different rounds.
const LONGEST_UNKNOWN_ROUND: Duration = Duration::from_millis(50);

pub struct StuckLoop<'a> {
    pub repetition: &'a Repetition,
    pub decision: &'a Decision,
    pub exit: &'a Branch,
    /// That of a loop around it, if it was seen to stand still.
    pub outer_counter: Option<&'a Variable>,
    pub sign: Sign,
}

/// What tells the loop from a healthy one.
#[derive(Clone, Copy, PartialEq)]
pub enum Sign {
    /// It used to end far sooner.
    Overdue,
    /// It has never ended, but what its exit tests has stopped changing.
    Stopped,
    /// It has never ended, and its rounds have been alike from the first.
    NeverMoved,
}

impl<'a> StuckLoop<'a> {
    /// `wider` is for the loop that also holds the call which used to come between.
    pub fn confirm(
        repetition: &'a Repetition,
        decision: &'a Decision,
        wider: Option<&Decision>,
    ) -> Option<Self> {
        let exit = decision.branches.first()?;
        let variables = BTreeSet::from_iter(decision.values.keys().map(|it| &it.0));
        let with_role = |role| variables.iter().copied().filter(move |it| it.role == role);
        let is_operand = |counter: &Variable| {
            with_role(VariableRole::Operand)
                .any(|it| it.name == counter.name && it.function == counter.function)
        };
        let is_own = |counter: &&Variable| {
            let head = with_role(VariableRole::InLoop).next().map(|it| &it.line);
            head.map_or_else(|| is_operand(counter), |head| *head == counter.line)
        };
        let (own, outer): (Vec<_>, Vec<_>) = with_role(VariableRole::LoopCounter).partition(is_own);
        let trend = |variable: &Variable| decision.trends.get(variable).copied();
        let is_steady = |variable: &Variable| trend(variable) == Some(Trend::Steady);

        // If a counter around it moves, the loop is left and entered again. If that stands at 0 or
        // 1, this may be the first time.
        let known = || outer.iter().copied().filter(|it| trend(it).is_some());
        let is_later = |value: f64| value > 1.0 || value.fract() > 0.0;
        let is_past_start = |it: &&Variable| readings(decision, it).any(is_later);
        let outer_counter = known().find(is_past_start);
        let is_nested = match wider {
            Some(wider) if wider.branches == decision.branches => false,
            _ if known().next().is_some() => known().all(is_steady),
            Some(wider) => !wider.branches.is_empty() && !decision.trends.is_empty(),
            None => false,
        };
        let was_left = outer_counter.is_some()
            || matches!(
                repetition.earlier,
                EarlierRuns::OtherCall {
                    has_recurred: true,
                    ..
                }
            );

        // An exit comes nearer if it tests a counter, or a value that moves one way.
        let comes_nearer = |exit: &Branch| {
            let mut operands = with_role(VariableRole::Operand).filter(|it| it.line == exit.line);
            operands.any(|operand| {
                let is_counter = own.iter().any(|it| it.name == operand.name);
                trend(operand) == Some(Trend::Advancing) || (is_counter && !is_steady(operand))
            })
        };
        let is_bounded = decision.branches.iter().any(comes_nearer);
        // A limit on the rounds does not clear a loop that used to end long before it, and whose
        // reductions now give the same in every round.
        let is_stagnant = repetition.has_steady_results
            && !decision.branches.iter().all(comes_nearer)
            && outer_counter.is_some_and(|it| readings(decision, it).any(|it| it > 2.0));
        let is_stuck = is_nested && was_left && (!is_bounded || is_stagnant);
        // A main loop has never ended. But once its step is zero, the time that it tests stands
        // still, over readings that are more than a round apart.
        let is_real = |it: &Variable| readings(decision, it).any(|value| value.fract() != 0.0);
        // A condition that calls a function may change though its variables do not.
        let is_wholly_read = with_role(VariableRole::Condition).any(is_steady)
            || own.iter().copied().any(is_operand);
        let has_stopped = decision.branches.len() == 1
            && is_wholly_read
            && with_role(VariableRole::Operand).all(is_steady)
            && with_role(VariableRole::Operand).any(is_real)
            && repetition.has_steady_results
            && matches!(repetition.earlier, EarlierRuns::OtherResult { .. })
            && repetition.time_before() <= LONGEST_ROUND;
        // The agents read no condition that a counter can change.
        let counts_rounds = |variable: &Variable| own.iter().any(|it| it.name == variable.name);
        // A healthy loop may reduce the same flag for hours. But something in it then advances, and
        // no rank has a lasting value that holds up the rest.
        let is_held_up = !is_bounded
            // A rank that is within a reduction may hold a partial result, so the exit's own values
            // need not be steady.
            && with_role(VariableRole::Condition).any(|it| trend(it).is_some())
            && repetition.has_steady_results
            && round_time(repetition) <= LONGEST_UNKNOWN_ROUND
            && known().all(is_steady)
            && with_role(VariableRole::InLoop)
                .all(|it| is_steady(it) || counts_rounds(it) || trend(it).is_none())
            && culprits::has_obstacle(decision);
        let sign = match repetition.earlier {
            // A flag is no sign here: one rank may well feed the others from the first round on.
            EarlierRuns::OtherResult { longest: 0 } => {
                (is_held_up && culprits::tests_nan(decision)).then_some(Sign::NeverMoved)
            }
            _ if is_stuck => Some(Sign::Overdue),
            _ if has_stopped => Some(Sign::Stopped),
            EarlierRuns::OtherResult { .. } => is_held_up.then_some(Sign::Stopped),
            EarlierRuns::OtherCall { .. } => None,
        };
        sign.map(|sign| Self {
            sign,
            repetition,
            decision,
            exit: (decision.branches.iter().find(|it| !comes_nearer(it))).unwrap_or(exit),
            outer_counter,
        })
    }
}

/// If each of its calls is made once in a round.
fn round_time(repetition: &Repetition) -> Duration {
    let rounds = repetition.length / repetition.paths.len().max(1) as u64;
    repetition.duration / rounds.clamp(1, u32::MAX.into()) as u32
}

fn readings(decision: &Decision, variable: &Variable) -> impl Iterator<Item = f64> {
    let own = decision.values.keys().filter(move |it| it.0 == *variable);
    own.filter_map(|(_, reading)| Reading::number(*reading))
}
