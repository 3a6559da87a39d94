//! Naming what is wrong at a root of the waits.

mod collectives;
mod near_misses;
mod routines;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use whyhang_model::{Communicator, CommunicatorId, Rank, RankSet, Snapshot};

pub use self::collectives::minority;
use self::routines::{Callers, Routine};
use super::Kind;
use crate::stacks::position::Positions;
use crate::waits::graph::Model;
use crate::waits::graph::Need;
use crate::waits::graph::Sites;
use crate::waits::graph::Stray;
use crate::waits::graph::Target;
use crate::waits::graph::What;
use crate::wording::english;
use crate::wording::english::agree;
use crate::wording::english::ranks_are;

const MISSING_MESSAGE: &str =
    "A message is missing, or is on the wrong side of the collective call.";

/// A finding before it has its sites.
pub struct Cause {
    pub kind: Kind,
    pub culprits: RankSet,
    /// The ranks whose needs are the evidence.
    pub witnesses: RankSet,
    pub summary: String,
    pub next_step: &'static str,
    /// Earlier calls that explain it, and what the ranks did with them.
    pub sites: (Sites, &'static str),
    /// The summary says in which function of a library the ranks are.
    pub names_routine: bool,
}

impl Cause {
    pub fn new(kind: Kind, culprits: RankSet, summary: String, next_step: &'static str) -> Self {
        let (witnesses, sites) = (culprits.clone(), Default::default());
        Self {
            kind,
            culprits,
            witnesses,
            summary,
            next_step,
            sites,
            names_routine: false,
        }
    }
}

pub struct Causes<'a> {
    model: &'a Model<'a>,
    strays_to: HashMap<Rank, Vec<&'a Stray>>,
    strays_from: HashMap<Rank, Vec<&'a Stray>>,
    communicators: &'a BTreeMap<CommunicatorId, Communicator>,
    routines: Vec<Routine<'a>>,
    /// The ranks in mpi4py's pickling collectives.
    pickling: RankSet,
    /// By a routine's place in `routines`. Thousands of knots may ask for the same.
    callers: RefCell<HashMap<(usize, CommunicatorId), Callers>>,
}

impl<'a> Causes<'a> {
    pub fn new(snapshot: &'a Snapshot, model: &'a Model<'a>, leading: &Positions<'a>) -> Self {
        // A flood of strays must not make the search quadratic.
        const MAX_STRAYS_EACH: usize = 64;
        let index = |key: fn(&Stray) -> Rank| {
            let mut index = HashMap::<_, Vec<_>>::default();
            for stray in &model.strays {
                let known = index.entry(key(stray)).or_default();
                known.extend((known.len() < MAX_STRAYS_EACH).then_some(stray));
            }
            index
        };
        Self {
            model,
            strays_to: index(|stray| stray.to),
            strays_from: index(|stray| stray.from),
            communicators: match model.is_recorded {
                true => &snapshot.objects,
                false => &snapshot.communicators,
            },
            routines: Routine::all(leading),
            pickling: leading.ranks_where(|position| position.pickling.is_some()),
            callers: RefCell::default(),
        }
    }

    pub fn of_knot(&self, knot: &RankSet) -> Cause {
        // What a rank in a collective has sent is early, and no near miss.
        let (routine, senders) = self.routine(knot).unzip();
        let cause = (self.near_miss(knot, senders.as_ref().unwrap_or(knot)))
            .or_else(|| self.window_lock(knot, knot))
            .or(routine)
            .or_else(|| self.collective(knot, knot));
        cause.unwrap_or_else(|| self.cycle(knot))
    }

    /// `leavers` are in `MPI_Finalize`, and waited for.
    pub fn of_leavers(&self, leavers: &RankSet) -> Cause {
        let (all, groups) = (&self.model.waiters.ranks, self.model.groups.iter());
        let has_leavers: Vec<_> = groups.map(|group| !group.is_disjoint(leavers)).collect();
        let direct = self
            .model
            .waiters
            .needs_of(all)
            .filter(|(_, _, need)| match need.on {
                Target::Rank(rank) => leavers.contains(rank),
                Target::Group(index) => has_leavers[index as usize],
            });
        let mut waiters: RankSet = direct.map(|(rank, ..)| rank).collect();
        for routine in self.routines.iter().filter(|it| it.is_pickling) {
            if !waiters.is_disjoint(&routine.ranks) {
                waiters |= &(&routine.ranks & all);
            }
        }
        let cause = self
            .near_miss(&waiters, &self.model.finalizing)
            .or_else(|| self.window_lock(&waiters, leavers));
        if let Some(cause) = cause.or_else(|| self.collective(&waiters, leavers)) {
            return cause;
        }
        let (calls, gone) = (
            self.calls(&waiters),
            format!("{} reached MPI_Finalize", agree(leavers, "has", "have")),
        );
        // Where most ranks are done, it is the few that still wait which stand out.
        let cause = match self.model.finalizing.len() > all.len() && leavers.len() > 1 {
            true => Cause::new(
                Kind::NoPartner,
                waiters.clone(),
                format!(
                    "{} in {calls}, but {} {gone}",
                    ranks_are(&waiters),
                    english::ranks(leavers)
                ),
                "No other rank makes the matching call. Find out why this one is made, or why they left it out.",
            ),
            false => Cause::new(
                Kind::EarlyLeaver,
                leavers.clone(),
                format!(
                    "{} {gone} while {} still in {calls}",
                    english::ranks(leavers),
                    ranks_are(&waiters)
                ),
                "Find out why it left early. A rank that meets an error should call MPI_Abort.",
            ),
        };
        Cause {
            witnesses: waiters,
            ..cause
        }
    }

    fn calls(&self, ranks: &RankSet) -> String {
        let (mut calls, others) = (BTreeSet::new(), ranks - &self.pickling);
        calls.extend((self.model.waiters.needs_of(&others)).map(|(_, call, _)| call.call));
        let pickling =
            (self.routines.iter()).filter(|it| it.is_pickling && !ranks.is_disjoint(&it.ranks));
        let all = (pickling.map(Routine::words)).chain(calls.into_iter().map(str::to_owned));
        Vec::from_iter(all.take(3)).join(" or ")
    }

    fn window_lock(&self, waiters: &RankSet, holders: &RankSet) -> Option<Cause> {
        let locks = self
            .model
            .waiters
            .needs_of(waiters)
            .filter_map(|(rank, _, need)| match (need.what, need.on) {
                (What::Lock { target }, Target::Rank(holder)) if holders.contains(holder) => {
                    Some((rank, holder, target))
                }
                _ => None,
            });
        let locks: Vec<_> = locks.collect();
        let &(_, holder, target) = locks.first()?;
        let witnesses: RankSet = locks.iter().map(|lock| lock.0).collect();
        let doing = Some(self.calls(&holder.into())).filter(|calls| !calls.is_empty());
        let summary = format!(
            "rank {holder} holds the lock on the window of {} while it is in {}, and {} {} for that lock",
            english::peer(target),
            doing.as_deref().unwrap_or("MPI_Finalize"),
            english::ranks(&witnesses),
            agree(&witnesses, "waits", "wait"),
        );
        let culprits = locks.iter().map(|lock| lock.1).collect();
        let cause = Cause::new(
            Kind::WindowLock,
            culprits,
            summary,
            "Unlock the window before a call that waits for other ranks.",
        );
        Some(Cause { witnesses, ..cause })
    }

    fn cycle(&self, knot: &RankSet) -> Cause {
        let needs = || self.model.waiters.needs_of(knot);
        let in_collective = |need: &Need| matches!(need.what, What::Collective { .. });
        let collecting: RankSet = needs()
            .filter(|(.., need)| in_collective(need))
            .map(|(rank, ..)| rank)
            .collect();
        let (others, calls) = (knot - &collecting, self.calls(knot));
        let each = match knot.len() {
            1 => format!("{} waits for itself", english::ranks(knot)),
            _ => format!("{} wait for each other", english::ranks(knot)),
        };
        let polling: RankSet = needs()
            .filter(|(_, call, _)| call.polls)
            .map(|(rank, ..)| rank)
            .collect();
        if !polling.is_empty() {
            let summary = format!(
                "{} {} with {} for something that no rank is about to do",
                english::ranks(&polling),
                agree(&polling, "polls", "poll"),
                self.calls(&polling)
            );
            return Cause::new(
                Kind::Polling,
                polling,
                summary,
                "Find the rank that should send it, and why it does not.",
            );
        }
        if !collecting.is_empty() && !others.is_empty() {
            let summary = format!(
                "{} in {} while {} in {}, and each side waits for the other",
                ranks_are(&others),
                self.calls(&others),
                ranks_are(&collecting),
                self.calls(&collecting)
            );
            let culprits = if collecting.len() < others.len() {
                collecting
            } else {
                others.clone()
            };
            let cause = Cause::new(Kind::WaitCycle, culprits, summary, MISSING_MESSAGE);
            return Cause {
                witnesses: others,
                ..cause
            };
        }
        let sizes = needs().map(|(.., need)| match need.what {
            What::Send {
                standard: true,
                bytes,
                ..
            } => bytes,
            _ => None,
        });
        let (kind, summary, next_step) = match sizes.collect::<Option<BTreeSet<_>>>() {
            Some(sizes) => (
                Kind::SendCycle,
                format!(
                    "{each} in {calls}, to take {}: each sends before it receives",
                    english::count(sizes.last().copied().unwrap_or(0), "byte")
                ),
                "MPI buffers smaller messages, which hid this; it does not have to. Use MPI_Sendrecv, or post the receive first with MPI_Irecv.",
            ),
            None if needs().all(|(_, call, _)| call.is_on_window()) => (
                Kind::WaitCycle,
                format!("{each} in {calls}"),
                "MPI_Win_start needs the target's MPI_Win_post, and MPI_Win_wait each origin's MPI_Win_complete. Post first, and wait last.",
            ),
            None if needs().all(|(.., need)| matches!(need.what, What::Receive { .. })) => (
                Kind::ReceiveCycle,
                format!("{each} in {calls}: each receives before it sends"),
                "Let one rank send first, or use MPI_Sendrecv or MPI_Irecv.",
            ),
            None => (
                Kind::WaitCycle,
                format!("{each} in {calls}"),
                "Reorder these calls, or make them nonblocking, so that one rank can go on.",
            ),
        };
        Cause::new(kind, knot.clone(), summary, next_step)
    }
}
