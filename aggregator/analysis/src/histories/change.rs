//! What the odd ranks did at the first difference, compared with the others.

use super::alignment::{Edit, EditKind};
use super::conflict::{first_differing_checkpoint, has_forgotten};
use super::sequence::Sequence;
use super::walk::Budget;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Skipped {
        calls: u64,
        /// Only earlier rounds suggest it, and they fit as well with so many calls made twice.
        or_repeated: Option<u64>,
    },
    Added {
        calls: u64,
    },
    /// They went round a loop less often than the others. Which round is missing cannot be told.
    FewerRounds(Rounds),
    MoreRounds(Rounds),
    Swapped,
    /// Their call is of another kind, root or operation, or they have made none.
    Replaced,
    /// It happened after the call `after` and no later than `until`, among forgotten calls.
    Forgotten {
        after: u64,
        until: u64,
        /// How many calls they have been ahead of the others since, if that is known.
        shift: Option<i64>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rounds {
    /// Of the side that left the loop first. None if its start is forgotten.
    pub fewer: Option<u64>,
    /// How many more the other side made.
    pub surplus: u64,
    /// That side may still be in the loop.
    pub is_open: bool,
}

/// `odd` is the side of the edit that is blamed.
pub fn describe(sides: [&Sequence; 2], odd: usize, edit: Edit, budget: &Budget) -> Change {
    let (own, usual, number) = (sides[odd], sides[1 - odd], edit.number);
    match edit.kind {
        EditKind::Swap => Change::Swapped,
        EditKind::Gap { side, calls } => {
            let is_added = side == odd;
            if let Some((after, until)) = bracket(sides, side, calls, edit, budget) {
                let shift = Some(calls as i64 * if is_added { -1 } else { 1 });
                return Change::Forgotten {
                    after,
                    until,
                    shift,
                };
            }
            // The others may have stopped too soon to show the call that the odd ranks went on to.
            if is_added
                && let skip @ Change::Skipped { calls, .. } =
                    from_earlier_rounds(own, usual, number, budget)
                && fits_skip(own, usual, number, calls)
            {
                return skip;
            }
            let rounds = rounds(sides[side], number, budget);
            match (rounds.filter(|&(_, period)| calls >= period), is_added) {
                (Some((rounds, _)), true) => Change::MoreRounds(rounds),
                (Some((rounds, _)), false) => Change::FewerRounds(rounds),
                (None, true) => Change::Added { calls },
                (None, false) => Change::Skipped {
                    calls,
                    or_repeated: None,
                },
            }
        }
        EditKind::Replacement => from_earlier_rounds(own, usual, number, budget),
    }
}

/// Whether the few calls that both have made since then agree with a skip of so many.
fn fits_skip(own: &Sequence, usual: &Sequence, number: u64, calls: u64) -> bool {
    const MAX_CALLS_SINCE: u64 = 4096;
    let last = own.last().min(usual.last().saturating_sub(calls));
    last < number + MAX_CALLS_SINCE
        && (number..=last).all(|at| own.get(at) == usual.get(at + calls))
}

/// What follows the difference is not known, so only what came before can tell.
fn from_earlier_rounds(own: &Sequence, usual: &Sequence, number: u64, budget: &Budget) -> Change {
    let places = [own, usual].map(|side| Some(side.get(number)?.place()));
    if places[0] == places[1] {
        return Change::Replaced;
    }
    // How many calls after `from`'s present one `to`'s came, the last time.
    let distance = |from: &Sequence, to: &Sequence| {
        let start = number - from.distance_back(number, from.get(number)?, budget)?;
        let mut since = to.scan(start + 1..number, budget);
        let (at, _) = since.find(|&(_, symbol)| Some(symbol) == to.get(number))?;
        Some(at - start)
    };
    let skipped = distance(usual, own);
    let stays = rounds(own, number, budget).filter(|_| distance(own, usual).is_none());
    let repeated = (own.get(number)).and_then(|call| own.distance_back(number, call, budget));
    match (stays, skipped, rounds(usual, number, budget)) {
        (Some((rounds, _)), ..) if skipped.is_none() || rounds.fewer != Some(1) => {
            Change::MoreRounds(rounds)
        }
        (_, Some(calls), _) => Change::Skipped {
            calls,
            or_repeated: repeated.filter(|&repeated| repeated <= calls),
        },
        (.., Some((rounds, _))) => Change::FewerRounds(rounds),
        _ => Change::Replaced,
    }
}

/// If the call with this number begins another round of a loop: the rounds, and their length.
fn rounds(longer: &Sequence, number: u64, budget: &Budget) -> Option<(Rounds, u64)> {
    let period = longer.distance_back(number, longer.get(number)?, budget)?;
    let (before, has_start) = longer.repeats(number - 1, period, true, budget);
    let (after, has_end) = longer.repeats(number, period, false, budget);
    if has_end && after < period && before == 0 {
        return None;
    }
    let rounds = Rounds {
        fewer: has_start.then_some(1 + before / period),
        surplus: after.div_ceil(period),
        is_open: !has_end,
    };
    Some((rounds, period))
}

/// The bounds of a gap that may lie among forgotten calls, and only shows where memory resumes.
fn bracket(
    sides: [&Sequence; 2],
    longer: usize,
    calls: u64,
    edit: Edit,
    budget: &Budget,
) -> Option<(u64, u64)> {
    let histories = sides.map(|side| side.history);
    let (slack, _) = sides[longer].repeats(edit.number - 1 + calls, calls, true, budget);
    let earliest = edit.number.saturating_sub(slack);
    if !has_forgotten(histories, earliest.checked_sub(2)?, earliest - 1, budget) {
        return None;
    }
    match first_differing_checkpoint(histories, |it| it.paths, budget) {
        // The paths were equal beyond what is forgotten.
        Some((after, _)) if after + 1 >= earliest => None,
        // Digests that differ from the start may only show a root's own lines.
        Some((after, until)) if after > 0 && !edit.follows_other_lines => {
            Some((after, until.min(edit.number)))
        }
        Some((after, _)) => Some((after, edit.number)),
        None => {
            let reach = histories.map(|it| it.checkpoints.last().map_or(0, |last| last.number));
            let after = reach[0].min(reach[1]);
            (after < earliest - 1).then_some((after, edit.number))
        }
    }
}
