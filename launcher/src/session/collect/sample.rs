//! Having the agents sample a job, and merging their parts.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use whyhang_model::gap::{AgentFailure, HostReason};
use whyhang_model::{Gap, GapKind, RankSet, Snapshot};
use whyhang_protocol::{Event, ParallelMerge, Request, SamplePlan, SampleRound, SearchError};

use super::errors::{explain, unreadable};
use super::{Collector, LocatedJob, absence};
use crate::session::{Progress, decisions};

impl Collector {
    pub(super) fn sample(&mut self, mut located: LocatedJob, plan: SamplePlan) -> Result<Snapshot> {
        let mut merge = ParallelMerge::new(Snapshot {
            size: located.whole.size,
            gaps: located.whole.absent.clone(),
            ..Snapshot::default()
        });
        located.ranks.retain(|_, ranks| !ranks.is_empty());
        let span = plan.sampling.interval * plan.sampling.samples;
        if plan.round != SampleRound::Further {
            self.sink.progress(Progress::Sampling(located.whole.size));
        }
        let request = Request::Sample(located.whole.world.clone(), plan.clone());
        let take = |_, event| {
            let Event::Part(part) = event else {
                return true;
            };
            self.sink.progress(Progress::RanksRead(part.ranks));
            merge.add(part);
            false
        };
        self.pool
            .ask(located.ranks.keys().copied(), &request, span, take);

        let mut snapshot = merge
            .finish()
            .context("an agent's results cannot be read; try again")?;
        self.note_losses(&mut snapshot, &mut located);
        absence::add_gaps(&mut snapshot, &mut located);
        if snapshot.threads.is_empty() && snapshot.silent_hosts.is_empty() {
            let (gaps, expected) = (snapshot.gaps.iter(), &located.whole.ranks);
            let commonest = gaps.max_by_key(|(_, ranks)| ((*ranks & expected).len(), ranks.len()));
            return Err(commonest.map_or(explain(SearchError::NoJobs), |(gap, _)| unreadable(gap)));
        }
        ensure!(
            snapshot.is_consistent(),
            "the job is past whyhang's limits, or its hosts disagree; try --hosts with a part of them"
        );
        if let Some(plan) = decisions::next_plan(&snapshot, &plan) {
            decisions::ask_all(&mut snapshot, &plan, |it| {
                self.ask_for_decisions(&located, it)
            });
        }
        Ok(snapshot)
    }

    /// A host that fails now costs only its ranks' values.
    fn ask_for_decisions(&mut self, located: &LocatedJob, plan: SamplePlan) -> Snapshot {
        let mut merge = ParallelMerge::new(Snapshot::default());
        let take = |_, event| {
            let Event::Part(part) = event else {
                return true;
            };
            merge.add(part);
            false
        };
        let agents = located.ranks.keys().copied();
        let agents = Vec::from_iter(agents.filter(|&id| self.pool.failure(id).is_none()));
        let request = Request::Sample(located.whole.world.clone(), plan);
        self.pool.ask(agents, &request, Duration::ZERO, take);
        merge.finish().unwrap_or_default()
    }

    /// What an agent has sent before it was lost still counts.
    fn note_losses(&self, snapshot: &mut Snapshot, located: &mut LocatedJob) {
        let (seen, with_queues) = (snapshot.observed(), snapshot.queues_read());
        let mut cut_short = BTreeMap::<&AgentFailure, RankSet>::new();
        for (&id, expected) in &located.ranks {
            let Some(failure) = self.pool.failure(id) else {
                continue;
            };

            let (unseen, host) = (expected - &seen, self.pool.name(id).to_owned());
            if self.pool.is_local(id) {
                snapshot.add_gap(interrupted(GapKind::Unobserved, &failure.cause), &unseen);
            } else if !unseen.is_empty() {
                located.whole.ranks = &located.whole.ranks - &unseen;
                located.layout.insert(host.clone(), unseen);
                located.failures.insert(host, failure.clone());
            }
            *cut_short.entry(&failure.cause).or_default() |= &(expected & &seen);
        }
        for (cause, ranks) in cut_short {
            snapshot.add_gap(
                interrupted(GapKind::Queues, cause),
                &(&ranks - &with_queues),
            );
            snapshot.add_gap(interrupted(GapKind::Symbols, cause), &ranks);
        }
    }
}

fn interrupted(kind: GapKind, cause: &AgentFailure) -> Gap {
    Gap::new(kind, HostReason::Interrupted(cause.clone()))
}
