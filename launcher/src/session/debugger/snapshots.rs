//! Snapshots of ranks that are under the debugger.

use anyhow::{Context, Result, ensure};
use whyhang_model::gap::HostReason;
use whyhang_model::{Gap, GapKind, RankSet, Sampling, Snapshot};
use whyhang_protocol::debug::{DebugRequest, Depth};
use whyhang_protocol::{Event, GpuChoice, ParallelMerge, Request, SamplePlan};
use whyhang_target::process::refusal;

use super::DebugSession;
use super::command::{Notice, View};
use super::focus::Diagnosed;
use crate::session::decisions;

impl DebugSession {
    pub(super) fn show(&mut self, view: View) -> Result<()> {
        let once = Sampling {
            samples: 1,
            ..self.plan.sampling
        };
        let (ranks, sampling, depth) = match view {
            View::Stacks { .. } => (self.check_focus()?, once, Depth::Stacks),
            View::Queues => (self.check_focus()?, once, Depth::Queues),
            View::Diagnosis => {
                ensure!(
                    !self.living().is_empty(),
                    "No rank is left to look at. `quit` leaves."
                );
                let sampling = if self.running.is_empty() {
                    once
                } else {
                    self.plan.sampling
                };
                (self.living(), sampling, Depth::Proof)
            }
        };
        let mut snapshot = self.take_snapshot(ranks.clone(), sampling, depth, GpuChoice::Amd)?;
        if view == View::Diagnosis {
            self.add_absence_gaps(&mut snapshot);
            if let Some(plan) = decisions::next_plan(&snapshot, &self.plan) {
                let answer = self.sample(ranks, plan, Depth::Stacks);
                decisions::add_answer(&mut snapshot, answer.unwrap_or_default());
            }
            if !self.abnormal_stops.0.is_empty() {
                (self.listener)(Notice::Changes(&self.abnormal_stops));
            }
        }
        (self.listener)(Notice::Snapshot(view, &snapshot));
        if view == View::Diagnosis {
            let failing = self.abnormal_stops.ranks_with(|_| true);
            self.diagnosed = Some(Diagnosed { snapshot, failing });
        }
        Ok(())
    }

    fn add_absence_gaps(&self, snapshot: &mut Snapshot) {
        let others = &RankSet::from(0..self.size) - &self.living();
        snapshot.add_gap(refusal::exited(), &(&others & &self.exited));
        let uncontrolled = Gap::new(GapKind::Unobserved, HostReason::NotDebugged);
        snapshot.add_gap(uncontrolled, &(&others - &self.exited));
    }

    pub(super) fn take_snapshot(
        &mut self,
        ranks: RankSet,
        sampling: Sampling,
        depth: Depth,
        gpus: GpuChoice,
    ) -> Result<Snapshot> {
        let plan = SamplePlan {
            sampling,
            gpus,
            ..self.plan.clone()
        };
        self.sample(ranks, plan, depth)
    }

    fn sample(&mut self, ranks: RankSet, plan: SamplePlan, depth: Depth) -> Result<Snapshot> {
        let (agents, size, sampling) = (self.agents_of(&ranks), self.size, plan.sampling);
        let mut merge = ParallelMerge::new(Snapshot {
            size,
            ..Snapshot::default()
        });
        let take = |_, event| {
            let Event::Part(part) = event else {
                return true;
            };
            merge.add(part);
            false
        };
        let request = Request::Debug(DebugRequest::Sample { ranks, plan, depth });
        let span = sampling.interval * sampling.samples;
        self.collector.pool.ask(agents, &request, span, take);
        let snapshot = merge.finish().ok().filter(Snapshot::is_consistent);
        snapshot.context("The agents' results cannot be read. Try again, with a smaller focus.")
    }
}
