//! The sentences about one difference between histories. This file has the phrases that they share.

mod details;
mod lines;
mod summary;

use whyhang_analysis::histories::naming::{self, CallNames, NamedCall};
use whyhang_analysis::histories::{Change, Difference, Ending, Rounds, Side};
use whyhang_analysis::stacks::describe;
use whyhang_analysis::stacks::frames::ShownFrame;
use whyhang_analysis::wording::english::{self, count, number};
use whyhang_model::{Communicator, HistoryCall};

use crate::findings::context::Context;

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

    /// `called MPI_Bcast with root 0`, `reached MPI_Finalize`
    fn did(&self, side: &Side, other: &Side, at: u64) -> String {
        let Some(call) = side.history.call(at) else {
            let positions = self.context.job.leading.of(&side.ranks);
            return match side.ending {
                Some(Ending::Finalized) => {
                    format!("reached {}", self.context.waits.finalize_call(&side.ranks))
                }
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
}
