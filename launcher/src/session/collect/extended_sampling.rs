//! Sampling on while a stall may be no more than a long step.
//!
//! The agents keep their samples from round to round and compare each with the first, so a step
//! that passes between two rounds is not missed.

use std::time::{Duration, Instant};

use anyhow::Result;
use whyhang_aggregator::{Detail, Report, Verdict};
use whyhang_model::{GapKind, RankSet, Sampling, Snapshot};
use whyhang_protocol::{GpuChoice, SamplePlan, SampleRound};

use super::{Collector, LocatedJob};
use crate::session::Progress;

const LIMIT: Duration = Duration::from_secs(10);
const INTERVAL: Duration = Duration::from_millis(400);

impl Collector {
    pub(super) fn sample_until_clear(
        &mut self,
        located: LocatedJob,
        plan: SamplePlan,
    ) -> Result<Snapshot> {
        let (start, round) = (Instant::now(), SampleRound::First);
        let first = self.sample(
            located.clone(),
            SamplePlan {
                round,
                ..plan.clone()
            },
        )?;
        let workers = Report::new(&first, Detail::Program).awaited_workers();
        let has_time = || start.elapsed() + INTERVAL < LIMIT;
        // A calibration may have used up the time. The last sample then still shows a step.
        if workers.is_empty() {
            return Ok(first);
        }
        self.sink.progress(Progress::AwaitingWorkers {
            workers: &workers,
            limit: LIMIT,
        });
        let one_more = |interval| SamplePlan {
            sampling: Sampling {
                samples: 1,
                interval,
            },
            round: SampleRound::Further,
            ..plan.clone()
        };
        while has_time() {
            let brief = SamplePlan {
                brief: true,
                gpus: GpuChoice::None,
                ..one_more(INTERVAL)
            };
            let latest = self.sample(located.clone(), brief);
            if !latest.is_ok_and(|latest| is_undecided(&latest, &workers)) {
                break;
            }
        }
        // If the agents are lost, what they have sent still counts.
        Ok((self.sample(located, one_more(Duration::ZERO))).unwrap_or(first))
    }
}

fn is_undecided(snapshot: &Snapshot, workers: &RankSet) -> bool {
    Report::new(snapshot, Detail::Program).verdict() == Verdict::Stalled
        && snapshot.silent_hosts.is_empty()
        && !workers.is_subset(&snapshot.with_gap(GapKind::Exited))
}
