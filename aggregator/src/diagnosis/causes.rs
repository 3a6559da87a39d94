//! Naming what is wrong at a root of the waits.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use whyhang_protocol::{CodeAddress, MpiCall, Peer, Rank, RankSet, Tag};

use super::Kind;
use super::model::{Meeting, Model, Need, Stray, Target, What};
use crate::phrase::{self, agree, ranks_are};

/// A finding before it has its sites.
pub struct Cause {
    pub kind: Kind,
    pub culprits: RankSet,
    /// The ranks whose needs are the evidence.
    pub witnesses: RankSet,
    pub summary: String,
    pub next_step: &'static str,
    /// Earlier calls that explain it, and what each did.
    pub sites: Vec<(Rank, CodeAddress, &'static str)>,
}

impl Cause {
    pub fn new(kind: Kind, culprits: RankSet, summary: String, next_step: &'static str) -> Self {
        let (witnesses, sites) = (culprits.clone(), Vec::new());
        Self {
            kind,
            culprits,
            witnesses,
            summary,
            next_step,
            sites,
        }
    }
}

const SAME_ORDER: &str =
    "All ranks of a communicator must make the same collective calls in the same order.";

pub struct Causes<'a> {
    model: &'a Model,
    strays_to: HashMap<Rank, Vec<&'a Stray>>,
    strays_from: HashMap<Rank, Vec<&'a Stray>>,
}

impl<'a> Causes<'a> {
    pub fn new(model: &'a Model) -> Self {
        // A flood of strays must not make the search quadratic.
        const MAX_STRAYS_EACH: usize = 64;
        let index = |key: fn(&Stray) -> Rank| {
            let mut index = HashMap::<_, Vec<_>>::new();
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
        }
    }

    pub fn of_knot(&self, knot: &RankSet) -> Cause {
        let cause = (self.near_miss(knot, knot))
            .or_else(|| self.window_lock(knot, knot))
            .or_else(|| self.collective(knot, knot));
        cause.unwrap_or_else(|| self.cycle(knot))
    }

    /// `leavers` are in `MPI_Finalize`, and waited for.
    pub fn of_leavers(&self, leavers: &RankSet) -> Cause {
        let (all, mut needs_them) = (self.model.waiters.keys().copied().collect(), HashMap::new());
        let direct = self.model.needs_of(&all).filter(|(_, _, need)| {
            *needs_them
                .entry(need.on)
                .or_insert_with(|| !(&*self.model.ranks(need.on) & leavers).is_empty())
        });
        let waiters: RankSet = direct.map(|(rank, ..)| rank).collect();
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
                    phrase::ranks(leavers)
                ),
                "No other rank makes the matching call. Find out why this one is made, or why they left it out.",
            ),
            false => Cause::new(
                Kind::EarlyLeaver,
                leavers.clone(),
                format!(
                    "{} {gone} while {} still in {calls}",
                    phrase::ranks(leavers),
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

    pub fn of_sizes(&self) -> Option<Cause> {
        let (&(object, number), sizes) =
            self.model.sizes.iter().find(|(_, sizes)| sizes.len() > 1)?;
        let sides = sizes.iter().take(3).map(|(&bytes, ranks)| {
            format!(
                "{} gave {}",
                phrase::ranks(ranks),
                phrase::count(bytes, "byte")
            )
        });
        let summary = format!(
            "{} (collective call {} on {})",
            Vec::from_iter(sides).join(" while "),
            phrase::number(number),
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

    fn calls(&self, ranks: &RankSet) -> String {
        let calls: BTreeSet<_> = self
            .model
            .needs_of(ranks)
            .map(|(_, call, _)| call.call.name())
            .collect();
        Vec::from_iter(calls.into_iter().take(3)).join(" or ")
    }

    /// Only a message of one of `senders` counts: one from a rank further back is just early.
    fn near_miss(&self, receivers: &RankSet, senders: &RankSet) -> Option<Cause> {
        let misses = self
            .model
            .needs_of(receivers)
            .filter_map(|(rank, _, need)| {
                let What::Receive { from, tag, .. } = need.what else {
                    return None;
                };
                let peers = match from {
                    Peer::Rank(from) => self.strays_from.get(&from),
                    _ => None,
                };
                let candidates = self.strays_to.get(&rank).into_iter().chain(peers).flatten();
                let near = candidates
                    .filter(|stray| senders.contains(stray.from))
                    .filter_map(|stray| {
                        let differences = [
                            tag != Tag::Any && tag != Tag::Value(stray.tag),
                            need.object != stray.object,
                            stray.to != rank,
                            from != Peer::Any && from != Peer::Rank(stray.from),
                        ];
                        let field = differences.iter().position(|&differs| differs)?;
                        (!differences[field + 1..].contains(&true))
                            .then_some((field, rank, need, *stray))
                    });
                near.min_by_key(|miss| miss.0)
            });
        let misses: Vec<_> = misses.collect();
        let &(field, rank, need, stray) = misses.iter().min_by_key(|miss| miss.0)?;
        let alike = || misses.iter().filter(|miss| miss.0 == field);
        let culprits: RankSet = alike()
            .flat_map(|&(_, rank, _, stray)| [rank, stray.from])
            .collect();
        let mut summary = self.describe_miss(field, rank, need, stray);
        if let more @ 2.. = alike().count() as u64 {
            summary += &format!(" (one of {} such receives)", phrase::number(more));
        }
        Some(Cause {
            witnesses: alike().map(|miss| miss.1).collect(),
            sites: alike()
                .filter_map(|&(.., stray)| Some((stray.from, stray.site?, "sent it")))
                .collect(),
            ..Cause::new(
                Kind::NearMiss,
                culprits,
                summary,
                "Make the send and the receive agree in tag, communicator and peer.",
            )
        })
    }

    fn describe_miss(&self, field: usize, rank: Rank, need: &Need, stray: &Stray) -> String {
        let What::Receive { from, tag, .. } = need.what else {
            return String::new();
        };
        let wanted = format!(
            "rank {rank} waits for {} from {}",
            phrase::tag(tag),
            phrase::peer(from)
        );
        let (sender, on) = (stray.from, self.model.name(need.object));
        match field {
            0 => format!(
                "{wanted}, but rank {sender} sent tag {}: the tag differs",
                stray.tag
            ),
            1 => format!(
                "{wanted} on {on}, but rank {sender} sent it on {}: the communicator differs",
                self.model.name(stray.object)
            ),
            2 => format!(
                "{wanted}, but rank {sender} sent it to rank {}: the peer differs",
                stray.to
            ),
            _ => format!("{wanted}, but it was rank {sender} that sent it: the peer differs"),
        }
    }

    fn window_lock(&self, waiters: &RankSet, holders: &RankSet) -> Option<Cause> {
        let locks =
            self.model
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
            phrase::peer(target),
            doing.as_deref().unwrap_or("MPI_Finalize"),
            phrase::ranks(&witnesses),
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

    /// `suspects` are the ranks at the root; others who are absent only wait behind them.
    fn collective(&self, waiters: &RankSet, suspects: &RankSet) -> Option<Cause> {
        let indexes = self
            .model
            .needs_of(waiters)
            .filter_map(|(_, _, need)| match need.what {
                What::Collective { meeting } => Some(meeting),
                _ => None,
            });
        let mut meetings: Vec<_> = indexes
            .collect::<BTreeSet<_>>()
            .into_iter()
            .map(|at| &self.model.meetings[at])
            .collect();
        meetings.sort_by_key(|meeting| (meeting.calls.len() < 2, meeting.number));
        let skipped = meetings
            .iter()
            .find_map(|meeting| self.skipped(meeting, suspects));
        skipped.or_else(|| match meetings[..] {
            [first, ..] if first.calls.len() > 1 => Some(self.mismatch(first)),
            [_, _, ..] if waiters == suspects => self.different_communicators(&meetings, waiters),
            _ => None,
        })
    }

    fn which(&self, meeting: &Meeting) -> String {
        let on = self.model.name(meeting.object);
        meeting.number.map_or(format!("on {on}"), |number| {
            format!("collective call {} on {on}", phrase::number(number))
        })
    }

    /// Collective I/O and constructors are left out by ranks that think they have no part in them.
    fn skipped(&self, meeting: &Meeting, suspects: &RankSet) -> Option<Cause> {
        let weighed = meeting
            .calls
            .iter()
            .filter_map(|((call, _), ranks)| Some((skippable(call)?, call, ranks)));
        let ((kind, _), call, callers) =
            weighed.max_by_key(|((_, weight), _, ranks)| (*weight, ranks.len()))?;
        let elsewhere = meeting.calls.values().filter(|&ranks| ranks != callers);
        let culprits = RankSet::union_of(elsewhere.chain([&(&meeting.absent & suspects)]));
        let summary = format!(
            "{} never called {}, which {} in ({})",
            phrase::ranks(&culprits),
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
            let root = root.map_or(String::new(), |root| format!(" with root {root}"));
            format!("{} called {}{root}", phrase::ranks(ranks), call.name())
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
            .filter(|(rank, _)| culprits.contains(*rank));
        Cause {
            sites: sites
                .map(|&(rank, site)| (rank, site, "made that call"))
                .collect(),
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
                call.name(),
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

    fn cycle(&self, knot: &RankSet) -> Cause {
        let needs = || self.model.needs_of(knot);
        let in_collective = |need: &Need| matches!(need.what, What::Collective { .. });
        let collecting: RankSet = needs()
            .filter(|(.., need)| in_collective(need))
            .map(|(rank, ..)| rank)
            .collect();
        let (others, calls) = (knot - &collecting, self.calls(knot));
        let each = match knot.len() {
            1 => format!("{} waits for itself", phrase::ranks(knot)),
            _ => format!("{} wait for each other", phrase::ranks(knot)),
        };
        let polling: RankSet = needs()
            .filter(|(_, call, _)| call.polls)
            .map(|(rank, ..)| rank)
            .collect();
        if !polling.is_empty() {
            let summary = format!(
                "{} {} with {} for something that no rank is about to do",
                phrase::ranks(&polling),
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
            let cause = Cause::new(
                Kind::WaitCycle,
                culprits,
                summary,
                "A message is missing, or is on the wrong side of the collective call.",
            );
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
                    phrase::count(sizes.last().copied().unwrap_or(0), "byte")
                ),
                "MPI buffers smaller messages, which hid this; it does not have to. Use MPI_Sendrecv, or post the receive first with MPI_Irecv.",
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
fn minority<'a>(sides: impl Iterator<Item = &'a RankSet>) -> RankSet {
    let mut by_size = BTreeMap::<u64, Vec<_>>::new();
    sides.for_each(|side| by_size.entry(side.len()).or_default().push(side));
    if by_size.len() > 1 {
        by_size.pop_last();
    }
    RankSet::union_of(by_size.into_values().flatten())
}
