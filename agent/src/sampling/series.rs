//! The samples of one host's ranks, over one or more rounds.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Duration;

use whyhang_debuginfo::binary::Catalog;
use whyhang_model::{Cost, GapKind, Pid, ProgressBaseline, Sampling, Snapshot};
use whyhang_protocol::debug::Depth;
use whyhang_protocol::{RankProcess, SamplePlan, SampleRound};

use super::decisions::DecisionRequest;
use super::parts;
use super::rank::RankSampler;
use super::round::{RankAccess, RoundRunner, SeriesTotals};
use whyhang_queues::QueueReaders;

pub struct SampleSeries {
    processes: Vec<RankProcess>,
    samplers: Vec<RankSampler>,
    totals: SeriesTotals,
    /// The processor time that reading debug information has taken.
    debug_info: Duration,
    queues: QueueReaders,
}

/// A series of one round.
pub fn sample(
    processes: &[RankProcess],
    plan: &SamplePlan,
    access: RankAccess,
    baselines: &BTreeMap<Pid, ProgressBaseline>,
    catalog: &Arc<Catalog>,
    send: impl Fn(Snapshot),
) {
    SampleSeries::new(processes, plan, baselines, catalog).add_round(plan, access, send);
}

impl SampleSeries {
    pub fn new(
        processes: &[RankProcess],
        plan: &SamplePlan,
        baselines: &BTreeMap<Pid, ProgressBaseline>,
        catalog: &Arc<Catalog>,
    ) -> Self {
        let request = |query| Arc::new(DecisionRequest::new(query, owner_of(processes)));
        let request = plan.query.as_ref().map(request);
        let new_sampler = |&process: &RankProcess| {
            let baseline = baselines.get(&process.pid).copied();
            RankSampler::new(process, baseline, catalog).answering(request.clone())
        };
        Self {
            processes: processes.to_vec(),
            samplers: processes.iter().map(new_sampler).collect(),
            totals: SeriesTotals::default(),
            debug_info: Duration::ZERO,
            queues: QueueReaders::new(plan.queue_library.clone()),
        }
    }

    pub fn has_all(&self, processes: &[RankProcess]) -> bool {
        let key = |process: &RankProcess| (process.rank, process.pid, process.start_time);
        let own = BTreeSet::from_iter(self.processes.iter().map(key));
        processes.iter().all(|process| own.contains(&key(process)))
    }

    /// Takes the samples of `plan`, and sends what all samples so far show.
    pub fn add_round(&mut self, plan: &SamplePlan, access: RankAccess, send: impl Fn(Snapshot)) {
        let mut samplers = std::mem::take(&mut self.samplers);
        (samplers.iter_mut()).for_each(|sampler| sampler.is_traced_by_us = access.tracer.is_some());
        let is_further = self.totals.times.is_some();
        let mut runner = RoundRunner {
            compare: plan.sampling.samples > 1 || plan.round != SampleRound::Only,
            totals: &mut self.totals,
            queues: &mut self.queues,
            access,
            send: &send,
        };
        samplers = runner.take_samples(samplers, plan);
        if plan.query.is_some() {
            return send(parts::decide(samplers));
        }
        samplers = runner.read_records(samplers);
        tracing::debug!(
            ranks = self.processes.len(),
            samples = self.totals.samples,
            longest_hold = ?self.totals.longest_hold,
            "sampled"
        );

        let mean = self.totals.mean_interval().filter(|_| is_further);
        let (processes, name) = (
            &self.processes,
            nix::unistd::gethostname().unwrap_or_default(),
        );
        let ranks = processes.iter().map(|process| process.rank).collect();
        let header = Snapshot {
            sampling: Sampling {
                samples: self.totals.samples,
                interval: mean.unwrap_or(plan.sampling.interval),
            },
            hosts: [(name.to_string_lossy().into_owned(), ranks)].into(),
            pids: processes.iter().map(|p| (p.rank, p.pid)).collect(),
            cost: Cost {
                longest_hold: self.totals.longest_hold,
                ..Cost::default()
            },
            ..self.totals.permanent_gaps.clone()
        };
        let owner = owner_of(processes);
        let (permanent, debug_info) = (
            RefCell::new(&mut self.totals.permanent_gaps),
            Cell::new(self.debug_info),
        );
        let send = |mut part: Snapshot| {
            for (gap, ranks) in part.gaps.iter().filter(|it| it.0.kind == GapKind::OwnFault) {
                permanent.borrow_mut().add_gap(gap.clone(), ranks);
            }
            debug_info.set(debug_info.get() + part.cost.debug_info);
            part.cost.debug_info = debug_info.get();
            send(part);
        };
        let pending = parts::send_stacks(&mut samplers, header, send);
        if !plan.brief {
            let queues = (access.depth != Depth::Stacks).then_some(&mut self.queues);
            pending.send_queues_and_lines(queues, owner, send);
        }
        (self.samplers, self.debug_info) = (samplers, debug_info.get());
    }
}

fn owner_of(processes: &[RankProcess]) -> Option<u32> {
    let folder = |process: &RankProcess| std::fs::metadata(format!("/proc/{}", process.pid)).ok();
    processes.iter().find_map(folder).map(|file| file.uid())
}
