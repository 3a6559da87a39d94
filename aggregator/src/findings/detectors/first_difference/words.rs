//! The sentences about one difference between histories.

use whyhang_analysis::histories::naming::{self, CallNames, NamedCall};
use whyhang_analysis::histories::{
    Blame, Change, ConflictKind, Difference, Ending, Rounds, Side, agree,
};
use whyhang_analysis::stacks::describe;
use whyhang_analysis::stacks::frames::ShownFrame;
use whyhang_analysis::wording::english::{self, count, number, sentence};
use whyhang_model::{Communicator, HistoryCall, RankSet};

use crate::findings::causes::Cause;
use crate::findings::context::Context;
use crate::findings::{Mention, Verdict};

pub struct Words<'a, 'c> {
    context: &'c Context<'a, 'c>,
    difference: &'c Difference<'a>,
    names: CallNames<'a>,
    /// `rank 1`, `ranks 0,2-3`
    odd: String,
    usual: String,
}

/// The call that the difference is about.
pub fn subject<'a>(difference: &Difference<'a>) -> Option<&'a HistoryCall> {
    match difference.change {
        Change::Skipped { .. } | Change::FewerRounds(_) => difference.usual_call(),
        Change::Forgotten { .. } => None,
        _ => difference.odd_call().or(difference.usual_call()),
    }
}

/// ``MPI_Allreduce in `sweep` ``, ``MPI_Allreduce of VecNorm in `solve` ``
fn with_function(named: &NamedCall) -> String {
    let function = |frame: &Option<ShownFrame>| Some(format!("`{}`", frame.as_ref()?.function?));
    let library = named.library.map(|name| format!(" of {name}"));
    let place = match (function(&named.site), function(&named.wrapper)) {
        (Some(site), Some(wrapper)) if site != wrapper => format!(" in {site} through {wrapper}"),
        (Some(site), _) => format!(" in {site}"),
        (None, _) => String::new(),
    };
    format!("{}{}{place}", named.call, library.unwrap_or_default())
}

impl<'a, 'c> Words<'a, 'c> {
    pub fn new(context: &'c Context<'a, 'c>, difference: &'c Difference<'a>) -> Self {
        let histories = [difference.odd.history, difference.usual.history];
        Self {
            context,
            difference,
            names: CallNames::new(&context.snapshot.symbols, histories),
            odd: english::ranks(&difference.odd.ranks),
            usual: english::ranks(&difference.usual.ranks),
        }
    }

    fn object(&self) -> &str {
        self.context.waits.name(self.difference.odd.history.object)
    }

    /// `on MPI_COMM_WORLD`
    fn on_object(&self) -> String {
        naming::on_object(self.object(), self.difference.odd.history.is_pickling)
    }

    /// `collective call 15 on MPI_COMM_WORLD`
    fn which(&self, call: u64) -> String {
        format!("collective call {} {}", number(call), self.on_object())
    }

    fn named(&self, call: &HistoryCall) -> NamedCall<'a> {
        let mut calls =
            (self.difference.odd_call().into_iter()).chain(self.difference.usual_call());
        (self.names).name(call, calls.find(|&other| !std::ptr::eq(other, call)))
    }

    fn subject(&self) -> String {
        let call = subject(self.difference).map(|call| with_function(&self.named(call)));
        call.unwrap_or("a collective".to_owned())
    }

    fn the_subject(&self) -> String {
        let is_pickling = |call| self.named(call).is_pickling;
        match subject(self.difference).is_none_or(is_pickling) {
            true => self.subject(),
            false => format!("the {}", self.subject()),
        }
    }

    /// `called MPI_Bcast with root 0`, `reached MPI_Finalize`
    fn did(&self, side: &Side, other: &Side, at: u64) -> String {
        let Some(call) = side.history.call(at) else {
            let positions = self.context.job.leading.of(&side.ranks);
            return match side.ending {
                Some(Ending::Finalized) => "reached MPI_Finalize".to_owned(),
                _ if positions.0.is_empty() => "made no such call".to_owned(),
                _ => format!(
                    "{} {}",
                    english::agree(&side.ranks, "is", "are"),
                    describe::activities(&positions)
                ),
            };
        };
        let other = other.history.call(at);
        let mut text = format!("called {}", self.names.name(call, other).call);
        match call.root {
            Some(root) if self.object() == Communicator::WORLD => {
                text += &format!(" with root {root}");
            }
            Some(root) => text += &format!(" with world rank {root} as root"),
            None => {}
        }
        let rival = other.filter(|it| it.call == call.call && it.root == call.root);
        if let Some(operation) = &call.operation
            && rival.is_some_and(|it| it.operation != call.operation)
        {
            text += &format!(" with {operation}");
        }
        text
    }

    /// `called MPI_Barrier while ranks 0,2 called MPI_Allreduce`
    fn contrast(&self, at: u64) -> String {
        let Difference { odd, usual, .. } = self.difference;
        let (own, other) = (self.did(odd, usual, at), self.did(usual, odd, at));
        format!("{own} while {} {other}", self.usual)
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

    /// ``rank 1 called MPI_Allreduce in `energy` while ranks 0,2 called MPI_Allreduce in `sweep` ``
    fn both_places(&self) -> String {
        let Difference { odd, usual, .. } = self.difference;
        let did = |side: &Side, other| match side.history.call(self.difference.number) {
            Some(call) => format!("called {}", with_function(&self.named(call))),
            None => self.did(side, other, self.difference.number),
        };
        let (mut own, mut other) = (did(odd, usual), did(usual, odd));
        if own == other {
            for (text, side) in [(&mut own, odd), (&mut other, usual)] {
                let call = side.history.call(self.difference.number);
                let site = call.and_then(|call| self.named(call).site);
                text.extend(site.as_ref().and_then(describe::at_frame));
            }
        }
        format!("{} {own} while {} {other}", self.odd, self.usual)
    }

    /// ``rank 1 made 19 calls of MPI_Allreduce in `solve` where ranks 0,2 made at least 20``
    fn rounds(&self, rounds: Rounds) -> String {
        let (odd, usual, call) = (&self.odd, &self.usual, self.subject());
        let at_least = if rounds.is_open { "at least " } else { "" };
        let has_fewer = matches!(self.difference.change, Change::FewerRounds(_));
        let more = rounds.fewer.map(|fewer| fewer + rounds.surplus);
        match (rounds.fewer.zip(more), has_fewer) {
            (Some((fewer, more)), true) => format!(
                "{odd} made {} of {call} where {usual} made {at_least}{}",
                count(fewer, "call"),
                number(more)
            ),
            (Some((fewer, more)), false) => format!(
                "{odd} made {at_least}{} of {call} where {usual} made {}",
                count(more, "call"),
                number(fewer)
            ),
            (None, true) => format!("{odd} made fewer calls of {call} than {usual}"),
            (None, false) => format!("{odd} made more calls of {call} than {usual}"),
        }
    }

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
            Verdict::Running | Verdict::Finished => return Some(format!("{what}.")),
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
        let (difference, odd, usual) = (self.difference, &self.odd, &self.usual);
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
        all.extend(match difference.blame {
            Blame::Minority => None,
            Blame::Peers => Some(format!(
                "The sides are equally large, but the members of other communicators did as {usual}."
            )),
            Blame::BrokenHabit => Some(format!(
                "The sides are equally large, but it is {odd} that left the usual order of calls."
            )),
            Blame::Unknown => Some("The calls do not show which side is right.".to_owned()),
        });
        all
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

    /// The line of the call that it is about, and the other lines of the two calls.
    pub fn lines(&self) -> (Vec<Mention<'a>>, Vec<Mention<'a>>) {
        let difference = self.difference;
        let Some(subject) = subject(difference) else {
            return Default::default();
        };
        let mention = |frame: Option<ShownFrame<'a>>, ranks: &RankSet, verb| {
            let frame = frame?;
            Some(Mention {
                ranks: ranks.clone(),
                line: frame.source?,
                function: frame.function,
                verb,
            })
        };
        let is_own = (difference.odd_call()).is_some_and(|call| std::ptr::eq(call, subject));
        let (counterpart, callers, others) = match is_own {
            true => (difference.usual_call(), &difference.odd, &difference.usual),
            false => (difference.odd_call(), &difference.usual, &difference.odd),
        };
        let (side, verb) = match difference.change {
            _ if difference.blame == Blame::Unknown => (callers, "made the call"),
            Change::Skipped { .. } => (&difference.odd, "skipped the call"),
            Change::Added { .. } => (callers, "made the extra call"),
            Change::FewerRounds(_) => (&difference.odd, "made fewer calls"),
            Change::MoreRounds(_) => (callers, "made more calls"),
            _ => (callers, "made the call"),
        };
        let named = self.named(subject);
        let other = (counterpart.and_then(|call| self.named(call).site))
            .filter(|site| Some(site) != named.site.as_ref());
        let mentions = [
            mention(named.wrapper, &callers.ranks, "made the MPI call"),
            mention(other, &others.ranks, "made the other call"),
        ];
        let origin = mention(named.site, &side.ranks, verb);
        (
            Vec::from_iter(origin),
            mentions.into_iter().flatten().collect(),
        )
    }
}
