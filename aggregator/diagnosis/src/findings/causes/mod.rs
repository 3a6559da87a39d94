//! Names what is wrong at a cycle or a sink of the wait-for graph.

mod collectives;
pub mod evidence;
mod held_locks;
pub mod lock_cycles;
mod matched_calls;
mod near_misses;
mod persistent;
mod routines;
pub mod search;

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeSet;

use foldhash::HashMap;
use whyhang_model::{CommunicatorId, Rank, RankSet};

pub use self::collectives::minority;
use self::routines::{Callers, Routine, ShownCall};
use super::FindingKind;
use whyhang_analysis::stacks::position::Positions;
use whyhang_analysis::waits::graph::Need;
use whyhang_analysis::waits::graph::NeedKind;
use whyhang_analysis::waits::graph::Sites;
use whyhang_analysis::waits::graph::UnmatchedMessage;
use whyhang_analysis::waits::graph::WaitGraph;
use whyhang_analysis::waits::graph::WaitTarget;
use whyhang_analysis::wording::english;
use whyhang_analysis::wording::english::agree;
use whyhang_analysis::wording::english::ranks_are;

/// The next step where `waiting` wait for a message, and the others are in a collective.
fn missing_message(waiting: &RankSet) -> String {
    format!(
        "Find the counterpart of the message that {} {} for. It is missing, or is on the wrong side of the collective call.",
        english::ranks(waiting),
        agree(waiting, "waits", "wait")
    )
}

/// A finding before it has its sites.
pub struct Cause {
    pub kind: FindingKind,
    pub culprits: RankSet,
    /// The ranks whose needs are the evidence.
    pub witnesses: RankSet,
    pub summary: String,
    pub next_step: String,
    /// Earlier calls that explain it, and what the ranks did with them.
    pub sites: (Sites, &'static str),
    /// The summary says in which function of a library the ranks are.
    pub names_routine: bool,
    /// `MPI_Finalize` is one of the mismatched calls that the summary names.
    pub names_finalize: bool,
}

impl Cause {
    pub fn new(
        kind: FindingKind,
        culprits: RankSet,
        summary: String,
        next_step: impl Into<String>,
    ) -> Self {
        let (witnesses, sites) = (culprits.clone(), Default::default());
        Self {
            kind,
            culprits,
            witnesses,
            summary,
            next_step: next_step.into(),
            sites,
            names_routine: false,
            names_finalize: false,
        }
    }
}

/// The unmatched messages, by receiver and by sender.
struct Unmatched<'a> {
    to: HashMap<Rank, Vec<&'a UnmatchedMessage>>,
    from: HashMap<Rank, Vec<&'a UnmatchedMessage>>,
}

pub struct CauseFinder<'a> {
    waits: &'a WaitGraph<'a>,
    unmatched: OnceCell<Unmatched<'a>>,
    routines: Vec<Routine<'a>>,
    /// The ranks in mpi4py's pickling collectives.
    pickling: RankSet,
    /// By a routine's place in `routines`. Thousands of cycles may ask for the same.
    callers: RefCell<HashMap<(usize, CommunicatorId), Callers>>,
}

impl<'a> CauseFinder<'a> {
    pub fn new(waits: &'a WaitGraph<'a>, leading: &Positions<'a>) -> Self {
        Self {
            waits,
            unmatched: OnceCell::new(),
            routines: Routine::all(leading),
            pickling: leading.ranks_where(|position| position.pickling.is_some()),
            callers: RefCell::default(),
        }
    }

    fn unmatched(&self) -> &Unmatched<'a> {
        // A flood of unmatched messages must not make the search quadratic.
        const MAX_UNMATCHED_EACH: usize = 64;
        let index = |key: fn(&UnmatchedMessage) -> Rank| {
            let mut index = HashMap::<_, Vec<_>>::default();
            for message in self.waits.unmatched() {
                let known = index.entry(key(message)).or_default();
                known.extend((known.len() < MAX_UNMATCHED_EACH).then_some(message));
            }
            index
        };
        self.unmatched.get_or_init(|| Unmatched {
            to: index(|message| message.to),
            from: index(|message| message.from),
        })
    }

    pub fn of_cycle(&self, cycle: &RankSet) -> Cause {
        // What a rank in a collective has sent is early, and no near miss.
        let (routine, senders) = self.routine(cycle).unzip();
        let cause = (self.near_miss(cycle, senders.as_ref().unwrap_or(cycle)))
            .or_else(|| self.window_lock(cycle, cycle))
            .or_else(|| self.partition(cycle, cycle))
            .or_else(|| self.unstarted(cycle, cycle))
            .or(routine)
            .or_else(|| self.collective(cycle, cycle));
        cause.unwrap_or_else(|| self.plain_cycle(cycle))
    }

    /// `leavers` are in `MPI_Finalize`, and waited for.
    pub fn of_leavers(&self, leavers: &RankSet) -> Cause {
        let (all, groups) = (&self.waits.waiters.ranks, self.waits.groups.iter());
        let has_leavers: Vec<_> = groups.map(|group| !group.is_disjoint(leavers)).collect();
        let direct = self
            .waits
            .waiters
            .needs_of(all)
            .filter(|(_, _, need)| match need.on {
                WaitTarget::Rank(rank) => leavers.contains(rank),
                WaitTarget::Group(index) => has_leavers[index as usize],
            });
        let mut waiters: RankSet = direct.map(|(rank, ..)| rank).collect();
        for routine in self.routines.iter().filter(|it| it.is_pickling) {
            if !waiters.is_disjoint(&routine.ranks) {
                waiters |= &(&routine.ranks & all);
            }
        }
        let cause = self
            .near_miss(&waiters, &self.waits.finalizing)
            .or_else(|| self.window_lock(&waiters, leavers))
            .or_else(|| self.partition(&waiters, leavers))
            .or_else(|| self.unstarted(&waiters, leavers));
        if let Some(cause) = cause.or_else(|| self.collective(&waiters, leavers)) {
            return cause;
        }
        let (calls, gone) = (
            self.calls(&waiters),
            format!(
                "{} reached {}",
                agree(leavers, "has", "have"),
                self.waits.finalize_call(leavers)
            ),
        );
        // Where most ranks are done, it is the few that still wait which stand out.
        let cause = match self.waits.finalizing.len() > all.len() && leavers.len() > 1 {
            true => Cause::new(
                FindingKind::NoPartner,
                waiters.clone(),
                format!(
                    "{} in {calls}, but {} {gone}",
                    ranks_are(&waiters),
                    english::ranks(leavers)
                ),
                format!(
                    "No other rank makes the matching call. Find out why {} made this one, or why the others left it out.",
                    english::ranks(&waiters)
                ),
            ),
            false => Cause::new(
                FindingKind::EarlyLeaver,
                leavers.clone(),
                format!(
                    "{} {gone} while {} still in {calls}",
                    english::ranks(leavers),
                    ranks_are(&waiters)
                ),
                format!(
                    "Find out why {} left early. A rank that meets an error should call MPI_Abort.",
                    english::ranks(leavers)
                ),
            ),
        };
        Cause {
            witnesses: waiters,
            ..cause
        }
    }

    /// The first few calls in which these ranks are blocked.
    fn shown_calls(&self, ranks: &RankSet) -> impl Iterator<Item = ShownCall<'_>> {
        let (mut calls, others) = (BTreeSet::new(), ranks - &self.pickling);
        calls.extend((self.waits.waiters.needs_of(&others)).map(|(_, call, _)| call.call));
        let pickling =
            (self.routines.iter()).filter(|it| it.is_pickling && !ranks.is_disjoint(&it.ranks));
        (pickling.map(ShownCall::Routine))
            .chain(calls.into_iter().map(ShownCall::Mpi))
            .take(3)
    }

    /// `MPI_Recv or MPI_Send`
    fn calls(&self, ranks: &RankSet) -> String {
        Vec::from_iter(self.shown_calls(ranks).map(|call| call.to_string())).join(" or ")
    }

    fn window_lock(&self, waiters: &RankSet, holders: &RankSet) -> Option<Cause> {
        let locks = self
            .waits
            .waiters
            .needs_of(waiters)
            .filter_map(|(rank, _, need)| match (need.kind, need.on) {
                (NeedKind::Lock { target }, WaitTarget::Rank(holder))
                    if holders.contains(holder) =>
                {
                    Some((rank, holder, target))
                }
                _ => None,
            });
        let locks: Vec<_> = locks.collect();
        let &(_, holder, target) = locks.first()?;
        let witnesses: RankSet = locks.iter().map(|lock| lock.0).collect();
        let summary = format!(
            "rank {holder} holds the lock on the window of {} while it is in {}, and {} {} for that lock",
            english::peer(target),
            self.doing(&holder.into()),
            english::ranks(&witnesses),
            agree(&witnesses, "waits", "wait"),
        );
        let culprits = locks.iter().map(|lock| lock.1).collect();
        let cause = Cause::new(
            FindingKind::WindowLock,
            culprits,
            summary,
            format!(
                "Make rank {holder} unlock the window before a call that waits for other ranks."
            ),
        );
        Some(Cause { witnesses, ..cause })
    }

    fn plain_cycle(&self, cycle: &RankSet) -> Cause {
        let needs = || self.waits.waiters.needs_of(cycle);
        let in_collective = |need: &Need| matches!(need.kind, NeedKind::Collective { .. });
        let collecting: RankSet = needs()
            .filter(|(.., need)| in_collective(need))
            .map(|(rank, ..)| rank)
            .collect();
        let (others, calls) = (cycle - &collecting, self.calls(cycle));
        let each = match cycle.len() {
            1 => format!("{} waits for itself", english::ranks(cycle)),
            _ => format!("{} wait for each other", english::ranks(cycle)),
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
            let next_step = format!(
                "Find the rank that should send it to {}, and why it does not.",
                english::ranks(&polling)
            );
            return Cause::new(FindingKind::Polling, polling, summary, next_step);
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
            let next_step = missing_message(&others);
            let cause = Cause::new(FindingKind::WaitCycle, culprits, summary, next_step);
            return Cause {
                witnesses: others,
                ..cause
            };
        }
        let sizes = needs().map(|(.., need)| match need.kind {
            NeedKind::Send {
                standard: true,
                bytes,
                ..
            } => Some(bytes),
            _ => None,
        });
        let one = english::ranks(&RankSet::from_iter(cycle.first()));
        // Without its queues, a rank may have begun the other direction before.
        let order = |words| match cycle.is_disjoint(&self.waits.from_arguments) {
            true => words,
            false => "",
        };
        let (kind, summary, next_step) = match sizes.collect::<Option<BTreeSet<_>>>() {
            Some(sizes) => (
                FindingKind::SendCycle,
                format!(
                    "{each} in {calls}{}{}",
                    (sizes.last().copied().flatten()).map_or(String::new(), |bytes| {
                        format!(", to take {}", english::count(bytes, "byte"))
                    }),
                    order(": each sends before it receives")
                ),
                format!(
                    "Use MPI_Sendrecv on {}, or post the receive first with MPI_Irecv. MPI buffers smaller messages, which hid this; it does not have to.",
                    english::ranks(cycle)
                ),
            ),
            None if needs().all(|(_, call, _)| call.is_on_window()) => (
                FindingKind::WaitCycle,
                format!("{each} in {calls}"),
                format!(
                    "Make {} post first, and wait last. MPI_Win_start needs the target's MPI_Win_post, and MPI_Win_wait each origin's MPI_Win_complete.",
                    english::ranks(cycle)
                ),
            ),
            None if needs().all(|(.., need)| matches!(need.kind, NeedKind::Receive { .. })) => (
                FindingKind::ReceiveCycle,
                format!(
                    "{each} in {calls}{}",
                    order(": each receives before it sends")
                ),
                format!("Let {one} send first, or use MPI_Sendrecv or MPI_Irecv."),
            ),
            None => (
                FindingKind::WaitCycle,
                format!("{each} in {calls}"),
                format!("Reorder these calls, or make them nonblocking, so that {one} can go on."),
            ),
        };
        Cause::new(kind, cycle.clone(), summary, next_step)
    }
}
