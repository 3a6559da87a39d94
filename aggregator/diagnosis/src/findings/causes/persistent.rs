//! A partition that was not marked ready, and a persistent request that was not started.

use whyhang_model::{Rank, RankSet};

use super::{Cause, CauseFinder};
use crate::findings::FindingKind;
use whyhang_analysis::waits::graph::{NeedKind, PartitionFault, PartitionWait, Sites, WaitTarget};
use whyhang_analysis::wording::english;
use whyhang_analysis::wording::english::{agree, ranks_are};

impl CauseFinder<'_> {
    /// `suspects` are the ranks of the cycle, or the sinks.
    pub(super) fn partition(&self, waiters: &RankSet, suspects: &RankSet) -> Option<Cause> {
        self.waits.partitions.first()?;
        let needs = self.waits.waiters.needs_of(waiters);
        let lacking = needs.filter_map(|(_, _, need)| match (need.kind, need.on) {
            (NeedKind::Partition { index }, WaitTarget::Rank(culprit)) => (suspects
                .contains(culprit))
            .then(|| (culprit, need.object, &self.waits.partitions[index])),
            _ => None,
        });
        let mut lacking = Vec::from_iter(lacking);
        let is_unready =
            |wait: &PartitionWait| matches!(wait.fault, PartitionFault::Unready { .. });
        if lacking.iter().any(|it| is_unready(it.2)) {
            lacking.retain(|it| is_unready(it.2));
        }
        let &(culprit, object, wait) = lacking.first()?;
        let (fault, next_step) = self.partition_words(culprit, wait);
        let summary = format!(
            "{fault} (tag {} on {}), and is in {}",
            wait.tag,
            self.waits.name(object),
            self.doing(&culprit.into())
        );
        let mut sites = Sites::new();
        for (site, culprit) in lacking.iter().filter_map(|it| Some((it.2.site?, it.0))) {
            sites.entry(site).or_default().insert(culprit);
        }
        let culprits = lacking.iter().map(|it| it.0).collect();
        Some(Cause {
            witnesses: RankSet::default(),
            sites: (sites, "made that request"),
            ..Cause::new(FindingKind::UnreadyPartition, culprits, summary, next_step)
        })
    }

    fn partition_words(&self, culprit: Rank, wait: &PartitionWait) -> (String, String) {
        let never = if self.waits.stuck.contains(culprit) {
            "never"
        } else {
            "has not"
        };
        let request = match culprit == wait.sender {
            true => format!("partitioned send to rank {}", wait.receiver),
            false => format!("partitioned receive from rank {}", wait.sender),
        };
        match wait.fault {
            PartitionFault::Unready {
                first,
                count,
                partitions,
            } => {
                let (count, all) = (u64::from(count), english::number(partitions.into()));
                let which = match (first, count) {
                    (Some(first), 1) => format!("partition {first}"),
                    (Some(first), _) => format!(
                        "partition {first} and {} more of the {all} partitions",
                        english::number(count - 1)
                    ),
                    (None, _) => format!("{} of the {all} partitions", english::number(count)),
                };
                (
                    format!("rank {culprit} {never} marked {which} ready in its {request}"),
                    format!(
                        "Make rank {culprit} call MPI_Pready for every partition, after each MPI_Start and before it waits."
                    ),
                )
            }
            PartitionFault::NotStarted => (
                format!("rank {culprit} {never} started its {request} this time"),
                format!(
                    "Make rank {culprit} start that request as often as its peer does, and before it waits for anything else."
                ),
            ),
            PartitionFault::NotMade => (
                format!("rank {culprit} {never} made the matching {request}"),
                format!(
                    "Check the peer, tag and communicator of rank {culprit}'s partitioned requests. Only MPI_Psend_init matches MPI_Precv_init."
                ),
            ),
        }
    }

    /// A persistent collective that some of `waiters` wait for, and some of `suspects` lack.
    pub(super) fn unstarted(&self, waiters: &RankSet, suspects: &RankSet) -> Option<Cause> {
        self.waits.unstarted.first_key_value()?;
        let needs = self.waits.waiters.needs_of(waiters);
        let indexes = needs.filter_map(|(_, _, need)| match need.kind {
            NeedKind::Collective { collective } => self.waits.unstarted.get_key_value(&collective),
            _ => None,
        });
        let lacking = std::collections::BTreeMap::from_iter(indexes)
            .into_iter()
            .map(|(&index, &start)| {
                let collective = &self.waits.collectives[index];
                (&collective.absent & suspects, collective, start)
            });
        let lacking = lacking.filter(|it| !it.0.is_empty());
        let (absent, collective, start) = lacking.min_by_key(|it| it.0.len())?;
        let ((call, _), started) = collective.calls.first_key_value()?;
        let (who, on) = (english::ranks(&absent), self.waits.name(collective.object));
        let summary = format!(
            "{who} did not start the persistent collective of {} on {on}, which {} {} started{}; {} in {}",
            call.name(),
            english::ranks(started),
            agree(started, "has", "have"),
            match start {
                0 | 1 => String::new(),
                _ => format!(" {}", english::count(start, "time")),
            },
            ranks_are(&absent),
            self.doing(&absent),
        );
        let next_step = format!(
            "Find out why {who} left out that MPI_Start. Every member must start the request equally often."
        );
        let sites = (collective.sites.iter()).map(|(&site, ranks)| (site, ranks & &absent));
        Some(Cause {
            witnesses: RankSet::default(),
            sites: (sites.collect(), "made that request"),
            names_finalize: true,
            ..Cause::new(FindingKind::CollectiveMismatch, absent, summary, next_step)
        })
    }

    /// The calls of ranks that are in a cycle, or have left.
    pub(super) fn doing(&self, ranks: &RankSet) -> String {
        match ranks.is_disjoint(&self.waits.waiters.ranks) {
            true => self.waits.finalize_call(ranks).to_owned(),
            false => self.calls(ranks),
        }
    }
}
