//! Ranks that disagree about a collective call.

use std::collections::{BTreeMap, BTreeSet};

use whyhang_model::{Communicator, MpiCall, Rank, RankSet};

use super::{Cause, CauseFinder};
use crate::findings::FindingKind;
use whyhang_analysis::waits::calls::is_of_subgroup;
use whyhang_analysis::waits::graph::CollectiveCall;
use whyhang_analysis::waits::graph::NeedKind;
use whyhang_analysis::wording::english;
use whyhang_analysis::wording::english::ranks_are;

impl Cause {
    pub const SAME_ORDER: &str =
        "All ranks of a communicator must make the same collective calls in the same order.";
}

/// The next step for ranks that are in another collective than the rest.
pub(super) fn find_out_why(culprits: &RankSet) -> String {
    let ranks = english::ranks(culprits);
    format!(
        "Find out what led {ranks} to this call. {}",
        Cause::SAME_ORDER
    )
}

impl CauseFinder<'_> {
    /// A mismatch on an object whose members wait in a collective that all of them have called.
    pub fn of_history(&self) -> Option<Cause> {
        let mut objects = self.waits.sizes.keys().map(|(object, _)| object);
        Some(self.mismatch(objects.find_map(|object| self.waits.mismatches.get(object))?))
    }

    pub fn of_sizes(&self) -> Option<Cause> {
        let (&(object, number), sizes) =
            self.waits.sizes.iter().find(|(_, sizes)| sizes.len() > 1)?;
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
            self.waits.name(object)
        );
        let culprits = minority(sizes.values());
        let next_step = format!(
            "Check the count and datatype of {}. All ranks must give a collective call the same amount of data.",
            english::ranks(&culprits)
        );
        Some(Cause::new(
            FindingKind::CollectiveMismatch,
            culprits,
            summary,
            next_step,
        ))
    }

    /// `suspects` are the ranks of the cycle, or the sinks; others who are absent only wait behind them.
    pub(super) fn collective(&self, waiters: &RankSet, suspects: &RankSet) -> Option<Cause> {
        let indexes = self
            .waits
            .waiters
            .needs_of(waiters)
            .filter_map(|(_, _, need)| match need.kind {
                NeedKind::Collective { collective } => Some(collective),
                _ => None,
            });
        let mut distinct = BTreeSet::new();
        distinct.extend(indexes);
        let mut collectives: Vec<_> = distinct
            .into_iter()
            .map(|at| &self.waits.collectives[at])
            .collect();
        collectives.sort_by_key(|collective| {
            let is_by_root = collective.differs_in_pending_roots();
            (collective.calls.len() < 2, collective.number, !is_by_root)
        });
        let skipped = collectives
            .iter()
            .find_map(|collective| self.skipped(collective, suspects));
        let earlier = || {
            let first = collectives.first()?;
            let earlier = self.waits.mismatches.get(&first.object)?;
            (earlier.number < first.number).then(|| self.mismatch(earlier))
        };
        skipped.or_else(earlier).or_else(|| match collectives[..] {
            [first, ..] if first.calls.len() > 1 => Some(self.mismatch(first)),
            [_, _, ..] if waiters == suspects => {
                self.different_communicators(&collectives, waiters)
            }
            _ => None,
        })
    }

    fn which(&self, collective: &CollectiveCall) -> String {
        let on = self.waits.name(collective.object);
        collective.number.map_or(format!("on {on}"), |number| {
            format!("collective call {} on {on}", english::number(number))
        })
    }

    /// Collective I/O and constructors are left out by ranks that think they have no part in them.
    fn skipped(&self, collective: &CollectiveCall, suspects: &RankSet) -> Option<Cause> {
        let weighed = collective
            .calls
            .iter()
            .filter_map(|((call, _), ranks)| Some((skippable(call)?, call, ranks)))
            // A first pickling reduction duplicates its communicator.
            .filter(|(.., ranks)| ranks.is_disjoint(&self.pickling));
        let ((kind, _), call, callers) =
            weighed.max_by_key(|((_, weight), _, ranks)| (*weight, ranks.len()))?;
        let elsewhere = collective.calls.values().filter(|&ranks| ranks != callers);
        let culprits = RankSet::union_of(elsewhere.chain([&(&collective.absent & suspects)]));
        let summary = format!(
            "{} never called {}, which {} in ({})",
            english::ranks(&culprits),
            call.name(),
            ranks_are(callers),
            self.which(collective)
        );
        let rule = match kind {
            FindingKind::SkippedCollectiveIo => {
                "Every rank that opened the file must make its collective calls, with a count of 0 if it has no data."
            }
            _ if is_of_subgroup(call) => "Every member of the new communicator must make it.",
            _ if call.name().contains("_group") => {
                "Every member of the group must make it, with the same tag."
            }
            _ => {
                "Every rank of the parent must call a constructor, even one that will not be a member."
            }
        };
        let next_step = format!(
            "Let {} make this call too. {rule}",
            english::ranks(&culprits)
        );
        (!culprits.is_empty()).then(|| Cause {
            witnesses: RankSet::default(),
            ..Cause::new(kind, culprits, summary, next_step)
        })
    }

    fn mismatch(&self, collective: &CollectiveCall) -> Cause {
        let mut sides = Vec::from_iter(&collective.calls);
        // Different roots let the ranks that are in other calls run ahead.
        if collective.differs_in_pending_roots() {
            sides.retain(|((_, root), _)| root.is_some());
        }
        let culprits = minority(sides.iter().map(|side| side.1));
        sides.sort_by_key(|(_, ranks)| ranks.len());
        let side = |&((call, root), ranks): &(&(MpiCall, Option<Rank>), &RankSet)| {
            let root = root.map_or(String::new(), |root| {
                match self.waits.name(collective.object) {
                    Communicator::WORLD => format!(" with root {root}"),
                    _ => format!(" with world rank {root} as root"),
                }
            });
            let call = self.shown_call(call.name(), ranks);
            format!("{} called {call}{root}", english::ranks(ranks))
        };
        let summary = format!(
            "{} while {} ({})",
            side(&sides[0]),
            side(&sides[sides.len() - 1]),
            self.which(collective)
        );
        let sites = collective
            .sites
            .iter()
            .map(|(&site, ranks)| (site, ranks & &culprits));
        Cause {
            sites: (sites.collect(), "made that call"),
            names_finalize: [sides[0], sides[sides.len() - 1]]
                .iter()
                .any(|((call, _), ranks)| self.shown_call(call.name(), ranks).is_finalize()),
            witnesses: RankSet::default(),
            ..Cause::new(
                FindingKind::CollectiveMismatch,
                culprits.clone(),
                summary,
                find_out_why(&culprits),
            )
        }
    }

    fn different_communicators(
        &self,
        collectives: &[&CollectiveCall],
        cycle: &RankSet,
    ) -> Option<Cause> {
        let sides = collectives.iter().filter_map(|collective| {
            let ((call, _), ranks) = collective.calls.first_key_value()?;
            Some((ranks & cycle, call, *collective))
        });
        let mut sides: Vec<_> = sides.collect();
        sides.sort_by_key(|side| side.0.len());
        let side = |(ranks, call, collective): &(RankSet, &MpiCall, &CollectiveCall)| {
            format!(
                "{} in {} ({})",
                ranks_are(ranks),
                self.shown_call(call.name(), ranks),
                self.which(collective)
            )
        };
        let summary = format!("{} while {}", side(sides.first()?), side(sides.last()?));
        let names_finalize = [sides.first()?, sides.last()?]
            .iter()
            .any(|(ranks, call, _)| self.shown_call(call.name(), ranks).is_finalize());
        let culprits = minority(sides.iter().map(|side| &side.0));
        let next_step = find_out_why(&culprits);
        let cause = Cause::new(
            FindingKind::CollectiveMismatch,
            culprits,
            summary,
            next_step,
        );
        (RankSet::union_of(sides.iter().map(|side| &side.0)) == *cycle).then(|| Cause {
            witnesses: RankSet::default(),
            names_finalize,
            ..cause
        })
    }
}

impl FindingKind {
    /// The kind for ranks that have left out this call, if it has one of its own.
    pub fn of_skipped(call: &MpiCall) -> Option<Self> {
        skippable(call).map(|(kind, _)| kind)
    }
}

/// With a weight: a rank that skips a write is met in the `MPI_File_close` after it.
fn skippable(call: &MpiCall) -> Option<(FindingKind, u8)> {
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
            FindingKind::SkippedCollectiveIo,
            1 + u8::from(name.contains("write") || name.contains("read")),
        )),
        name if CONSTRUCTORS.iter().any(|start| name.starts_with(start)) => {
            Some((FindingKind::CommunicatorCreation, 1))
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
