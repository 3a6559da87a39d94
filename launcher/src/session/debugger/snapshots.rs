//! Snapshots of ranks that are under the debugger.

use anyhow::{Context, Result, ensure};
use whyhang_model::{Gap, GapKind, RankSet, Sampling, Snapshot};
use whyhang_protocol::debug::{DebugRequest, Depth};
use whyhang_protocol::{Event, GpuChoice, ParallelMerge, Request, SamplePlan};

use super::Session;
use super::command::{Notice, View};

impl Session {
    pub fn show(&mut self, view: View) -> Result<()> {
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
        let mut snapshot = self.look(ranks, sampling, depth, GpuChoice::Amd)?;
        if view == View::Diagnosis {
            self.explain_absence(&mut snapshot);
            if !self.mishaps.0.is_empty() {
                (self.listener)(Notice::News(&self.mishaps));
            }
        }
        (self.listener)(Notice::Look(view, &snapshot));
        Ok(())
    }

    fn explain_absence(&self, snapshot: &mut Snapshot) {
        let others = &RankSet::from(0..self.size) - &self.living();
        let (why, remedy) = (
            "the process has exited",
            "Look for its last words in the job's output.",
        );
        snapshot.add_gap(
            Gap::worded(GapKind::Exited, why, remedy),
            &(&others & &self.exited),
        );
        let (why, remedy) = ("the debugger does not control it", "Try `whyhang attach`.");
        snapshot.add_gap(
            Gap::worded(GapKind::Unobserved, why, remedy),
            &(&others - &self.exited),
        );
    }

    pub fn look(
        &mut self,
        ranks: RankSet,
        sampling: Sampling,
        depth: Depth,
        gpus: GpuChoice,
    ) -> Result<Snapshot> {
        let (agents, size) = (self.agents_of(&ranks), self.size);
        let plan = SamplePlan {
            sampling,
            gpus,
            ..self.plan.clone()
        };
        let mut gathering = ParallelMerge::new(Snapshot {
            size,
            ..Snapshot::default()
        });
        let take = |_, event| {
            let Event::Part(part) = event else {
                return true;
            };
            gathering.add(part);
            false
        };
        let request = Request::Debug(DebugRequest::Look { ranks, plan, depth });
        let span = sampling.interval * sampling.samples;
        self.collector.fleet.ask(agents, &request, span, take);
        let snapshot = gathering.finish().ok().filter(Snapshot::is_consistent);
        snapshot.context("The agents' results cannot be read. Try again, with a smaller focus.")
    }
}
