//! What follows the headline: the consequence, the evidence and the next step.

use whyhang_analysis::histories::{Blame, Change, ConflictKind, Difference, Side, agree};
use whyhang_analysis::wording::english::{self, count, number, sentence};

use super::Words;
use crate::findings::Verdict;
use crate::findings::causes::Cause;

impl Words<'_, '_> {
    /// What the calls before the one in which the job stands add to a finding about that one.
    pub fn rounds_before(&self) -> Option<String> {
        match self.difference.change {
            Change::FewerRounds(rounds) | Change::MoreRounds(rounds) => {
                Some(sentence(&self.rounds(rounds)))
            }
            _ => None,
        }
    }

    /// Whether the sides' calls have been out of step since the difference.
    fn is_shifted(&self) -> bool {
        match self.difference.change {
            Change::Swapped | Change::Replaced => false,
            Change::Forgotten { shift, .. } => shift.is_some(),
            _ => true,
        }
    }

    pub fn consequence(&self) -> Option<String> {
        let Difference { odd, usual, .. } = self.difference;
        let both_made = odd.history.length.min(usual.history.length);
        let stop = match self.difference.conflict.kind {
            ConflictKind::Arguments => self.difference.conflict.number,
            _ => (self.difference.awaited)
                .unwrap_or(u64::MAX)
                .min(both_made + 1),
        };
        let since = Some(stop.saturating_sub(self.difference.number)).filter(|&it| it > 0)?;
        let what = match (self.difference.change, since) {
            (Change::Forgotten { .. }, _) if self.is_shifted() => {
                "The collectives since then paired up wrongly".to_owned()
            }
            _ if !self.is_shifted() => "The ranks got past that call".to_owned(),
            (_, 1) => "The next collective paired up wrongly".to_owned(),
            _ => format!("The next {} paired up wrongly", count(since, "collective")),
        };
        let how = match self.context.verdict {
            Verdict::Running | Verdict::Finished | Verdict::Unsafe => {
                return Some(format!("{what}."));
            }
            Verdict::Crash => "failed",
            Verdict::Deadlock | Verdict::Stalled => "stopped",
        };
        Some(format!(
            "{what}, until the job {how}{}.",
            self.where_it_stands()
        ))
    }

    /// ``in `write_frame` ``, with a space before it, or nothing.
    fn where_it_stands(&self) -> String {
        let culprits = &self.difference.odd.ranks;
        let ranks = match culprits.is_subset(&self.context.waits.finalizing) {
            true => &self.difference.usual.ranks,
            false => culprits,
        };
        let positions = self.context.job.leading.of(ranks);
        let commonest = positions.0.iter().max_by_key(|(_, ranks)| ranks.len());
        let function = commonest.and_then(|(position, _)| position.site()?.function);
        function.map_or(String::new(), |function| format!(" in `{function}`"))
    }

    pub fn evidence(&self) -> Vec<String> {
        let (difference, odd) = (self.difference, &self.odd);
        let (conflict, mut all) = (difference.conflict, Vec::new());
        let calls = difference.odd_call().zip(difference.usual_call());
        let is_one_place = calls.is_some_and(|(one, other)| one.path == other.path);
        if !matches!(difference.change, Change::Forgotten { .. }) && !is_one_place {
            let at = number(difference.number);
            all.push(format!("In call {at}, {}.", self.both_places()));
        }
        match conflict.kind {
            ConflictKind::Signature | ConflictKind::Absence
                if conflict.number > difference.number =>
            {
                let (at, contrast) = (number(conflict.number), self.contrast(conflict.number));
                all.push(format!("By call {at}, {odd} {contrast}."));
            }
            _ => {}
        }
        if difference.recurs {
            all.push(sentence(&format!("{odd} did so again later")));
        }
        if !difference.others.is_empty() {
            let others = english::ranks(&difference.others);
            all.push(sentence(&format!("{others} did as neither of these")));
        }
        all.extend(self.doubt());
        all.extend(self.why_blamed());
        all
    }

    /// Why one of two equal sides is blamed.
    fn why_blamed(&self) -> Option<String> {
        let (odd, usual) = (&self.odd, &self.usual);
        match self.difference.blame {
            Blame::Minority | Blame::Unknown => None,
            Blame::Peers => Some(format!(
                "The sides are equally large, but the members of other communicators did as {usual}."
            )),
            Blame::BrokenHabit => Some(format!(
                "The sides are equally large, but it is {odd} that left the usual order of calls."
            )),
        }
    }

    /// It stands below the headline, which would otherwise seem to blame the side that it names first.
    pub fn undecided(&self) -> Option<String> {
        let swap = self
            .possible_swap()
            .filter(|_| self.difference.change != Change::Swapped);
        let swap = swap.map_or(String::new(), |swap| format!(" {swap}"));
        (self.difference.blame == Blame::Unknown)
            .then(|| format!("The calls do not show which side is right.{swap}"))
    }

    /// A side may have got past the call, and come to that of the other side.
    fn possible_swap(&self) -> Option<String> {
        let (difference, at) = (self.difference, self.difference.number);
        let has_made_both = |own: &Side, other: &Side| {
            let [first, second] = [at, at.checked_add(1)?].map(|at| own.history.call(at));
            let (first, second, other) = (first?, second?, other.history.call(at)?);
            (agree(second, other) && !agree(first, other)).then(|| {
                sentence(&format!(
                    "{} went on to call {} too, so the two calls may be swapped",
                    english::ranks(&own.ranks),
                    self.named(second).call
                ))
            })
        };
        has_made_both(&difference.odd, &difference.usual)
            .or_else(|| has_made_both(&difference.usual, &difference.odd))
    }

    /// What else would leave the same histories.
    fn doubt(&self) -> Option<String> {
        let odd = &self.odd;
        Some(match self.difference.change {
            Change::Skipped {
                or_repeated: Some(calls),
                ..
            } => format!(
                "It may instead be that {odd} repeated {}.",
                count(calls, "call")
            ),
            Change::FewerRounds(_) => {
                format!("So {odd} left that loop early, or skipped the call in some round of it.")
            }
            Change::MoreRounds(_) => {
                format!("So {odd} stayed in that loop longer, or repeated the call in some round.")
            }
            Change::Forgotten { .. } => {
                "Those calls are too old to be remembered one by one.".to_owned()
            }
            _ => return None,
        })
    }

    pub fn next_step(&self) -> String {
        let (odd, usual) = (&self.odd, &self.usual);
        let action = match self.difference.change {
            Change::Forgotten { until, .. } => format!(
                "Run the job again, and look at {odd} soon after call {}.",
                number(until)
            ),
            _ if self.difference.blame == Blame::Unknown => {
                format!("Compare the conditions that lead {odd} and {usual} to these calls.")
            }
            Change::Skipped { .. } => format!("Find the condition that took {odd} past this call."),
            Change::Added { .. } => format!("Find the condition that led only {odd} to this call."),
            Change::FewerRounds(_) | Change::MoreRounds(_) => {
                format!("Make {odd} decide about this loop by values that all ranks share.")
            }
            Change::Swapped => format!("Make {odd} keep the order of {usual}."),
            Change::Replaced => format!("Make {odd} give the same call and arguments as {usual}."),
        };
        format!("{action} {}", Cause::SAME_ORDER)
    }
}
