//! The headline of a difference.

use whyhang_analysis::histories::{Blame, Change, agree};
use whyhang_analysis::wording::english::{count, number};

use super::{Words, subject};

impl Words<'_, '_> {
    fn the_subject(&self) -> String {
        let is_pickling = |call| self.named(call).is_pickling;
        match subject(self.difference).is_none_or(is_pickling) {
            true => self.subject(),
            false => format!("the {}", self.subject()),
        }
    }

    fn calls_agree(&self) -> bool {
        let calls = (self.difference.odd_call()).zip(self.difference.usual_call());
        calls.is_some_and(|(one, other)| agree(one, other))
    }

    fn kinds_differ(&self) -> bool {
        let calls = [self.difference.odd_call(), self.difference.usual_call()];
        calls[0].map(|it| &it.call) != calls[1].map(|it| &it.call)
    }

    /// One sentence, without a capital or a full stop.
    pub fn summary(&self) -> String {
        let (odd, usual, at) = (&self.odd, &self.usual, self.difference.number);
        let (which, contrast) = (self.which(at), self.contrast(at));
        let and_contrast = match self.calls_agree() {
            true => String::new(),
            false => format!(", and {contrast}"),
        };
        let is_decided = self.difference.blame != Blame::Unknown;
        match self.difference.change {
            Change::Forgotten {
                after,
                until,
                shift,
            } => {
                let (first, last, on) = (number(after + 1), number(until), self.on_object());
                let what = match shift.map(|it| (it > 0, count(it.unsigned_abs(), "collective"))) {
                    Some((true, calls)) => format!("skipped {calls} that {usual} made"),
                    Some((false, calls)) => format!("made {calls} more than {usual}"),
                    None => format!("made another collective call than {usual}"),
                };
                format!("{odd} {what}, between calls {first} and {last} {on}")
            }
            Change::FewerRounds(rounds) | Change::MoreRounds(rounds) => match self.calls_agree() {
                true => format!("{} (they part at {which})", self.rounds(rounds)),
                false => format!("{}: {odd} {contrast} ({which})", self.rounds(rounds)),
            },
            Change::Skipped { calls: 1, .. } if is_decided => {
                format!(
                    "{odd} skipped {}{and_contrast} ({which})",
                    self.the_subject()
                )
            }
            Change::Skipped { calls, .. } if is_decided => format!(
                "{odd} skipped {}, beginning with {}{and_contrast} ({which})",
                count(calls, "collective"),
                self.the_subject()
            ),
            Change::Added { calls: 1 } if is_decided && self.kinds_differ() => format!(
                "{odd} made an extra call of {} while {usual} {} ({which})",
                self.subject(),
                self.did(&self.difference.usual, &self.difference.odd, at)
            ),
            Change::Added { calls: 1 } if is_decided => format!(
                "{odd} made an extra call of {}{and_contrast} ({which})",
                self.subject()
            ),
            Change::Added { calls } if is_decided => format!(
                "{odd} made {}, beginning with {}{and_contrast} ({which})",
                count(calls, "extra call"),
                self.the_subject()
            ),
            Change::Swapped => {
                format!("{odd} {contrast} ({which}): they make these calls in opposite orders")
            }
            _ if self.calls_agree() => format!("{} ({which})", self.both_places()),
            _ => format!("{odd} {contrast} ({which})"),
        }
    }
}
