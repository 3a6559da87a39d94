//! Collectives that a binding or a library builds from sends and receives. A rank inside one waits
//! for that collective, and its messages are not the program's.

use std::cmp::{Ordering, Reverse};
use std::collections::BTreeMap;
use std::fmt;

use whyhang_model::{CommunicatorId, RankSet};

use super::collectives::find_out_why;
use super::{Cause, CauseFinder, minority, missing_message};
use crate::findings::FindingKind;
use whyhang_analysis::stacks::describe;
use whyhang_analysis::stacks::position::Positions;
use whyhang_analysis::waits::calls;
use whyhang_analysis::waits::graph::Need;
use whyhang_analysis::waits::graph::NeedKind;
use whyhang_analysis::waits::graph::WaitTarget;
use whyhang_analysis::wording::english;
use whyhang_analysis::wording::english::ranks_are;

/// Each is tried on every cycle.
const MAX_ROUTINES: usize = 32;

pub struct Routine<'a> {
    name: &'a str,
    /// It is a pickling collective of mpi4py. Of a library's function, nothing is known.
    pub is_pickling: bool,
    pub ranks: RankSet,
}

/// The members of a communicator that have called a routine.
pub struct Callers {
    inside: RankSet,
    /// With those whose unreceived messages show that they have been there.
    count: u64,
    members: u64,
}

impl<'a> Routine<'a> {
    /// Pickling collectives first, then those with the most ranks, then the outermost.
    pub fn all(leading: &Positions<'a>) -> Vec<Self> {
        let mut found = BTreeMap::<_, (usize, RankSet)>::new();
        for (position, ranks) in &leading.0 {
            let pickling = position.pickling.map(|name| (true, 0, name));
            let entries = (position.library_entries()).map(|(depth, name)| (false, depth, name));
            for (is_pickling, depth, name) in pickling.into_iter().chain(entries) {
                let known = found.entry((is_pickling, name));
                known.or_insert((depth, RankSet::default())).1 |= ranks;
            }
        }
        let mut found = Vec::from_iter(found);
        found.sort_by_key(|((is_pickling, _), (depth, ranks))| {
            (!is_pickling, Reverse(ranks.len()), *depth)
        });
        let routines = found.into_iter().take(MAX_ROUTINES);
        Vec::from_iter(routines.map(|((is_pickling, name), (_, ranks))| Self {
            name,
            is_pickling,
            ranks,
        }))
    }

    pub fn words(&self) -> String {
        match self.is_pickling {
            true => describe::pickling(self.name),
            false => self.name.to_owned(),
        }
    }

    /// Whether a rank may return from it before all have called it.
    fn lets_ranks_run_ahead(&self) -> bool {
        self.is_pickling && !self.name.starts_with("all")
    }
}

/// A call as the program has made it.
#[derive(Clone, Copy)]
pub enum ShownCall<'a> {
    Mpi(&'a str),
    Routine(&'a Routine<'a>),
}

impl ShownCall<'_> {
    pub fn is_finalize(self) -> bool {
        matches!(self, Self::Mpi(calls::FINALIZE | calls::FINALIZE_SESSION))
    }
}

impl fmt::Display for ShownCall<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Mpi(name) => f.write_str(name),
            Self::Routine(routine) => f.write_str(&routine.words()),
        }
    }
}

fn is_message(need: &Need) -> bool {
    matches!(need.kind, NeedKind::Send { .. } | NeedKind::Receive { .. })
}

impl CauseFinder<'_> {
    /// If ranks of the cycle wait for messages inside a routine: the cause, and the ranks of the
    /// cycle that are elsewhere.
    pub(super) fn routine(&self, cycle: &RankSet) -> Option<(Cause, RankSet)> {
        self.routines
            .iter()
            .enumerate()
            .find_map(|(index, routine)| {
                let (inside, outside) = (cycle & &routine.ranks, cycle - &routine.ranks);
                let (.., need) =
                    (self.waits.waiters.needs_of(&inside)).find(|it| is_message(it.2))?;
                let cause = match outside.is_empty() {
                    true => routine.is_pickling.then(|| self.within(routine, cycle))?,
                    false => {
                        let mut known = self.callers.borrow_mut();
                        let callers = (known.entry((index, need.object)))
                            .or_insert_with(|| self.find_callers(routine, need.object));
                        self.across(routine, callers, (&inside, &outside))?
                    }
                };
                Some((cause, outside))
            })
    }

    fn find_callers(&self, routine: &Routine, object: CommunicatorId) -> Callers {
        let members = (self.waits.communicators.get(&object)).map(|(_, it)| it.members());
        let members = members.unwrap_or_default();
        let inside = &members & &routine.ranks;
        let mut all = inside.clone();
        if routine.lets_ranks_run_ahead() {
            let unmatched = inside
                .iter()
                .filter_map(|rank| self.unmatched().to.get(&rank));
            let unmatched = unmatched
                .flatten()
                .filter(|message| message.object == object);
            unmatched.for_each(|message| all.insert(message.from));
        }
        Callers {
            inside,
            count: all.len(),
            members: members.len(),
        }
    }

    fn across(
        &self,
        routine: &Routine,
        callers: &Callers,
        (inside, outside): (&RankSet, &RankSet),
    ) -> Option<Cause> {
        let peers = (self.waits.waiters.needs_of(inside)).filter_map(|(.., need)| match need.on {
            WaitTarget::Rank(peer) if outside.contains(peer) => Some(peer),
            _ => None,
        });
        // Where ranks may have run ahead, only those that are waited for have surely skipped it.
        let awaited = Some(RankSet::from_iter(peers)).filter(|awaited| {
            routine.lets_ranks_run_ahead() && (1..callers.count).contains(&awaited.len())
        });
        let (outside, absent) = match &awaited {
            Some(awaited) => (awaited, awaited.len()),
            None => (outside, callers.members.saturating_sub(callers.count)),
        };
        let culprits = match absent.cmp(&callers.count) {
            Ordering::Less => outside.clone(),
            // That most ranks are in it is all that makes a library's function look collective.
            _ if !routine.is_pickling => return None,
            Ordering::Equal => RankSet::union_of([inside, outside]),
            Ordering::Greater => inside.clone(),
        };
        let mut needs = self.waits.waiters.needs_of(outside);
        let (kind, next_step) =
            match needs.any(|(rank, _, need)| is_message(need) && !self.pickling.contains(rank)) {
                true => (FindingKind::WaitCycle, missing_message(outside)),
                false => (FindingKind::CollectiveMismatch, find_out_why(&culprits)),
            };
        let summary = format!(
            "{} in {} while {} in {}, and each side waits for the other",
            ranks_are(outside),
            self.calls(outside),
            ranks_are(&callers.inside),
            routine.words(),
        );
        Some(Cause {
            witnesses: outside.clone(),
            names_routine: true,
            names_finalize: self.shown_calls(outside).any(ShownCall::is_finalize),
            ..Cause::new(kind, culprits, summary, next_step)
        })
    }

    /// All of the cycle is inside the routine.
    fn within(&self, routine: &Routine, cycle: &RankSet) -> Cause {
        let mut sides = BTreeMap::<_, RankSet>::new();
        for (rank, _, need) in self.waits.waiters.needs_of(cycle) {
            sides.entry(need.object).or_default().insert(rank);
        }
        let summary = format!(
            "{} wait for each other in {}, so their calls differ in {}",
            english::ranks(cycle),
            routine.words(),
            match sides.len() {
                1 => "root or order",
                _ => "communicator",
            }
        );
        let culprits = minority(sides.values());
        Cause::new(
            FindingKind::CollectiveMismatch,
            culprits.clone(),
            summary,
            find_out_why(&culprits),
        )
    }

    /// The call as the program has made it, if one of `ranks` is still in it.
    pub(super) fn shown_call<'c>(&'c self, call: &'c str, ranks: &RankSet) -> ShownCall<'c> {
        let is_in_call =
            |rank| (self.waits.waiters.calls_of(rank)).any(|(own, _)| own.call == call);
        let mut pickling = self.routines.iter().take_while(|it| it.is_pickling);
        let routine = pickling.find(|routine| (ranks & &routine.ranks).iter().any(is_in_call));
        routine.map_or(ShownCall::Mpi(call), ShownCall::Routine)
    }
}
