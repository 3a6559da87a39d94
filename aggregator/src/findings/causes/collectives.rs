//! Ranks that disagree about a collective call.

use std::collections::{BTreeMap, BTreeSet};

use whyhang_model::{Communicator, MpiCall, Rank, RankSet};

use super::{Cause, Causes};
use crate::findings::Kind;
use crate::waits::graph::Meeting;
use crate::waits::graph::What;
use crate::wording::english;
use crate::wording::english::ranks_are;

pub(super) const SAME_ORDER: &str =
    "All ranks of a communicator must make the same collective calls in the same order.";

impl Causes<'_> {
    /// A mismatch on an object whose members wait in a collective that all of them have called.
    pub fn of_history(&self) -> Option<Cause> {
        let mut objects = self.model.sizes.keys().map(|(object, _)| object);
        Some(self.mismatch(objects.find_map(|object| self.model.mismatches.get(object))?))
    }

    pub fn of_sizes(&self) -> Option<Cause> {
        let (&(object, number), sizes) =
            self.model.sizes.iter().find(|(_, sizes)| sizes.len() > 1)?;
        let sides = sizes.iter().take(3).map(|(&bytes, ranks)| {
            format!(
                "{} gave {}",
                english::ranks(ranks),
                english::count(bytes, "byte")
            )
        });
        let summary = format!(
            "{} (collective call {} on {})",
            Vec::from_iter(sides).join(" while "),
            english::number(number),
            self.model.name(object)
        );
        let next_step = "All ranks must give a collective call the same amount of data.";
        Some(Cause::new(
            Kind::CollectiveMismatch,
            minority(sizes.values()),
            summary,
            next_step,
        ))
    }

    /// `suspects` are the ranks at the root; others who are absent only wait behind them.
    pub(super) fn collective(&self, waiters: &RankSet, suspects: &RankSet) -> Option<Cause> {
        let indexes = self
            .model
            .waiters
            .needs_of(waiters)
            .filter_map(|(_, _, need)| match need.what {
                What::Collective { meeting } => Some(meeting),
                _ => None,
            });
        let mut distinct = BTreeSet::new();
        distinct.extend(indexes);
        let mut meetings: Vec<_> = distinct
            .into_iter()
            .map(|at| &self.model.meetings[at])
            .collect();
        meetings.sort_by_key(|meeting| (meeting.calls.len() < 2, meeting.number));
        let skipped = meetings
            .iter()
            .find_map(|meeting| self.skipped(meeting, suspects));
        let earlier = || {
            let first = meetings.first()?;
            let earlier = self.model.mismatches.get(&first.object)?;
            (earlier.number < first.number).then(|| self.mismatch(earlier))
        };
        skipped.or_else(earlier).or_else(|| match meetings[..] {
            [first, ..] if first.calls.len() > 1 => Some(self.mismatch(first)),
            [_, _, ..] if waiters == suspects => self.different_communicators(&meetings, waiters),
            _ => None,
        })
    }

    fn which(&self, meeting: &Meeting) -> String {
        let on = self.model.name(meeting.object);
        meeting.number.map_or(format!("on {on}"), |number| {
            format!("collective call {} on {on}", english::number(number))
        })
    }

    /// Collective I/O and constructors are left out by ranks that think they have no part in them.
    fn skipped(&self, meeting: &Meeting, suspects: &RankSet) -> Option<Cause> {
        let weighed = meeting
            .calls
            .iter()
            .filter_map(|((call, _), ranks)| Some((skippable(call)?, call, ranks)))
            // A first pickling reduction duplicates its communicator.
            .filter(|(.., ranks)| ranks.is_disjoint(&self.pickling));
        let ((kind, _), call, callers) =
            weighed.max_by_key(|((_, weight), _, ranks)| (*weight, ranks.len()))?;
        let elsewhere = meeting.calls.values().filter(|&ranks| ranks != callers);
        let culprits = RankSet::union_of(elsewhere.chain([&(&meeting.absent & suspects)]));
        let summary = format!(
            "{} never called {}, which {} in ({})",
            english::ranks(&culprits),
            call.name(),
            ranks_are(callers),
            self.which(meeting)
        );
        let next_step = match kind {
            Kind::SkippedCollectiveIo => {
                "Every rank that opened the file must make its collective calls, with a count of 0 if it has no data."
            }
            _ => {
                "Every rank of the parent must call a constructor, even one that will not be a member."
            }
        };
        (!culprits.is_empty()).then(|| Cause {
            witnesses: RankSet::default(),
            ..Cause::new(kind, culprits, summary, next_step)
        })
    }

    fn mismatch(&self, meeting: &Meeting) -> Cause {
        let culprits = minority(meeting.calls.values());
        let mut sides = Vec::from_iter(&meeting.calls);
        sides.sort_by_key(|(_, ranks)| ranks.len());
        let side = |&((call, root), ranks): &(&(MpiCall, Option<Rank>), &RankSet)| {
            let root = root.map_or(String::new(), |root| {
                match self.model.name(meeting.object) {
                    Communicator::WORLD => format!(" with root {root}"),
                    _ => format!(" with world rank {root} as root"),
                }
            });
            let call = self.call_words(call.name(), ranks);
            format!("{} called {call}{root}", english::ranks(ranks))
        };
        let summary = format!(
            "{} while {} ({})",
            side(&sides[0]),
            side(&sides[sides.len() - 1]),
            self.which(meeting)
        );
        let sites = meeting
            .sites
            .iter()
            .map(|(&site, ranks)| (site, ranks & &culprits));
        Cause {
            sites: (sites.collect(), "made that call"),
            witnesses: RankSet::default(),
            ..Cause::new(Kind::CollectiveMismatch, culprits, summary, SAME_ORDER)
        }
    }

    fn different_communicators(&self, meetings: &[&Meeting], knot: &RankSet) -> Option<Cause> {
        let sides = meetings.iter().filter_map(|meeting| {
            let ((call, _), ranks) = meeting.calls.first_key_value()?;
            Some((ranks & knot, call, *meeting))
        });
        let mut sides: Vec<_> = sides.collect();
        sides.sort_by_key(|side| side.0.len());
        let side = |(ranks, call, meeting): &(RankSet, &MpiCall, &Meeting)| {
            format!(
                "{} in {} ({})",
                ranks_are(ranks),
                self.call_words(call.name(), ranks),
                self.which(meeting)
            )
        };
        let summary = format!("{} while {}", side(sides.first()?), side(sides.last()?));
        let cause = Cause::new(
            Kind::CollectiveMismatch,
            minority(sides.iter().map(|side| &side.0)),
            summary,
            SAME_ORDER,
        );
        (RankSet::union_of(sides.iter().map(|side| &side.0)) == *knot).then(|| Cause {
            witnesses: RankSet::default(),
            ..cause
        })
    }
}

/// With a weight: a rank that skips a write is met in the `MPI_File_close` after it.
fn skippable(call: &MpiCall) -> Option<(Kind, u8)> {
    const CONSTRUCTORS: [&str; 8] = [
        "Comm_dup",
        "Comm_idup",
        "Comm_create",
        "Comm_split",
        "Cart_",
        "Graph_",
        "Dist_graph_",
        "Intercomm_",
    ];
    match call.name().trim_start_matches("MPI_") {
        "File_close" => None,
        name if name.starts_with("File_") => Some((
            Kind::SkippedCollectiveIo,
            1 + u8::from(name.contains("write") || name.contains("read")),
        )),
        name if CONSTRUCTORS.iter().any(|start| name.starts_with(start)) => {
            Some((Kind::CommunicatorCreation, 1))
        }
        _ => None,
    }
}

/// All but the largest, or all if none is.
pub fn minority<'a>(sides: impl Iterator<Item = &'a RankSet>) -> RankSet {
    let mut by_size = BTreeMap::<u64, Vec<_>>::new();
    sides.for_each(|side| by_size.entry(side.len()).or_default().push(side));
    if by_size.len() > 1 {
        by_size.pop_last();
    }
    RankSet::union_of(by_size.into_values().flatten())
}
