//! Sampling all ranks of this host together: copy, resume, then think.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use whyhang_debuginfo::binary::Catalog;
use whyhang_model::{
    Cost, GapKind, Pid, ProgressBaseline, SETTLE_TIME, Sampling, Snapshot, SnapshotBuilder,
};
use whyhang_protocol::debug::Depth;
use whyhang_protocol::{RankProcess, SamplePlan, SampleRound};
use whyhang_target::process::capture::Capture;
use whyhang_target::process::hold;
use whyhang_target::process::hold::Held;
use whyhang_target::process::task::Task;
use whyhang_target::timeout;
use whyhang_target::timeout::READ_TIMEOUT;

use crate::mpi::queues::QueueReaders;
use crate::sampling::doubts::TcpTable;
use crate::sampling::rank::{CopyPlan, RankSampler};
use crate::sampling::{library_data, rank, stages};

/// Unwinding may wait for several files, each up to its own limit.
const UNWIND_LIMIT: Duration = Duration::from_secs(30);
const EXTRA_LOOKS: u32 = 3;
const EXTRA_PAUSE: Duration = Duration::from_millis(10);

type Holder<'a> = &'a dyn Fn(Vec<(CopyPlan, Vec<Task>)>) -> Vec<Result<Held<Vec<Capture>>, Errno>>;

#[derive(Clone, Copy)]
pub struct RankAccess<'a> {
    /// Set if our debugger traces the ranks, so that only it can stop them.
    pub tracer: Option<Holder<'a>>,
    pub depth: Depth,
}

impl RankAccess<'_> {
    pub const DIRECT: Self = Self {
        tracer: None,
        depth: Depth::Proof,
    };
}

/// The samples of one host's ranks so far.
pub struct SampleSeries {
    processes: Vec<RankProcess>,
    agents: Vec<RankSampler>,
    /// How many were taken: fewer than planned, if the job ends.
    samples: u32,
    /// When the first and the latest were.
    times: Option<(Instant, Instant)>,
    longest_hold: Duration,
    debug_info: Duration,
    queues: QueueReaders,
    /// The gaps that a later round would not find again.
    lasting: Snapshot,
}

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
        let new_agent = |&process: &RankProcess| {
            RankSampler::new(process, baselines.get(&process.pid).copied(), catalog)
        };
        Self {
            processes: processes.to_vec(),
            agents: processes.iter().map(new_agent).collect(),
            samples: 0,
            times: None,
            longest_hold: Duration::ZERO,
            debug_info: Duration::ZERO,
            queues: QueueReaders::new(plan.queue_library.clone()),
            lasting: Snapshot::default(),
        }
    }

    pub fn has_all(&self, processes: &[RankProcess]) -> bool {
        let key = |process: &RankProcess| (process.rank, process.pid, process.start_time);
        let own = BTreeSet::from_iter(self.processes.iter().map(key));
        processes.iter().all(|process| own.contains(&key(process)))
    }

    /// Takes the samples of `plan`, and sends what all samples so far show.
    pub fn add_round(&mut self, plan: &SamplePlan, access: RankAccess, send: impl Fn(Snapshot)) {
        let mut agents = std::mem::take(&mut self.agents);
        (agents.iter_mut()).for_each(|agent| agent.is_ours = access.tracer.is_some());
        let is_further = self.times.is_some();
        let mut host = Host {
            compare: plan.sampling.samples > 1 || plan.round != SampleRound::Only,
            series: self,
            access,
            send: &send,
        };
        agents = host.watch(agents, plan);

        let with_nothing = agents.into_iter().map(|agent| (agent, ())).collect();
        let tcp = TcpTable::default();
        let read = move |agent: &mut RankSampler, ()| {
            agent.note_doubts(&tcp);
            agent.read_record();
        };
        agents = host
            .each(with_nothing, READ_TIMEOUT, read)
            .into_iter()
            .map(|(agent, ())| agent)
            .collect();

        let mean = |(first, last): (Instant, Instant)| (last - first).checked_div(self.samples - 1);
        let mean = self.times.filter(|_| is_further).and_then(mean);
        let (processes, name) = (
            &self.processes,
            nix::unistd::gethostname().unwrap_or_default(),
        );
        let ranks = processes.iter().map(|process| process.rank).collect();
        let header = Snapshot {
            sampling: Sampling {
                samples: self.samples,
                interval: mean.unwrap_or(plan.sampling.interval),
            },
            hosts: [(name.to_string_lossy().into_owned(), ranks)].into(),
            pids: processes.iter().map(|p| (p.rank, p.pid)).collect(),
            cost: Cost {
                longest_hold: self.longest_hold,
                ..Cost::default()
            },
            ..self.lasting.clone()
        };
        let owner =
            |process: &RankProcess| std::fs::metadata(format!("/proc/{}", process.pid)).ok();
        let owner = processes.iter().find_map(owner).map(|file| file.uid());
        let (lasting, debug_info) = (RefCell::new(&mut self.lasting), Cell::new(self.debug_info));
        let send = |mut part: Snapshot| {
            for (gap, ranks) in part.gaps.iter().filter(|it| it.0.kind == GapKind::OwnFault) {
                lasting.borrow_mut().add_gap(gap.clone(), ranks);
            }
            debug_info.set(debug_info.get() + part.cost.debug_info);
            part.cost.debug_info = debug_info.get();
            send(part);
        };
        let stages = stages::send_stacks(&mut agents, header, send);
        if !plan.brief {
            let queues = (access.depth != Depth::Stacks).then_some(&mut self.queues);
            stages.send_rest(queues, owner, send);
        }
        (self.agents, self.debug_info) = (agents, debug_info.get());
    }
}

struct Host<'a, F> {
    access: RankAccess<'a>,
    compare: bool,
    series: &'a mut SampleSeries,
    send: F,
}

impl<F: Fn(Snapshot)> Host<'_, F> {
    fn watch(&mut self, mut agents: Vec<RankSampler>, plan: &SamplePlan) -> Vec<RankSampler> {
        let sampling = plan.sampling;
        // A job that has only just hung may still send its last messages after the first sample.
        let first_count = u32::from(sampling.samples > 2);
        let may_prove = self.compare && self.access.depth == Depth::Proof && !plan.brief;
        let mut due =
            (self.series.times).map_or_else(Instant::now, |(_, last)| last + sampling.interval);
        for sample in 0..sampling.samples {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            if may_prove && sample + 1 == sampling.samples {
                self.let_settle(&agents);
            }
            (agents, due) = self.look(agents);
            if agents.iter().all(RankSampler::has_exited) {
                break;
            }
            self.series.samples += 1;
            self.series.times.get_or_insert((due, due)).1 = due;
            if self.compare && (sample == first_count || sample + 1 == sampling.samples) {
                for agent in &mut agents {
                    agent.note_progress(&mut self.series.queues);
                }
                if plan.round != SampleRound::Only {
                    agents.iter_mut().for_each(RankSampler::note_library_data);
                }
                if plan.brief {
                    thread::sleep(library_data::PAUSE);
                    agents.iter_mut().for_each(RankSampler::note_library_data);
                }
                due = Instant::now();
            }
            due += sampling.interval;
        }
        for look in 0..EXTRA_LOOKS {
            let again: Vec<_> =
                (agents.extract_if(.., |agent| agent.wants_another_look())).collect();
            if !again.is_empty() {
                thread::sleep(EXTRA_PAUSE * look);
                agents.extend(self.look(again).0);
            }
        }
        agents
    }

    /// Where a deadlock might be proven, waits out the time that the proof needs.
    fn let_settle(&mut self, agents: &[RankSampler]) {
        let still: Vec<_> = agents.iter().filter_map(RankSampler::standstill).collect();
        let waiting = still.iter().filter(|(_, waits)| *waits);
        if let Some(shortest) = waiting.map(|(duration, _)| *duration).min() {
            let until = Instant::now() + SETTLE_TIME.saturating_sub(shortest);
            // The types of a stripped Open MPI may as well be compiled meanwhile.
            if let Some(first) = agents.first() {
                first.add_queues(&mut self.series.queues, &mut SnapshotBuilder::default());
            }
            thread::sleep(until.saturating_duration_since(Instant::now()));
        }
    }

    /// Takes one sample. Gives back the agents, and when their ranks were released.
    fn look(&mut self, agents: Vec<RankSampler>) -> (Vec<RankSampler>, Instant) {
        let with_nothing = agents.into_iter().map(|agent| (agent, ())).collect();
        let (mut ready, mut plans, mut others) = (Vec::new(), Vec::new(), Vec::new());
        for (agent, plan) in self.each(with_nothing, READ_TIMEOUT, |agent, ()| agent.prepare()) {
            match plan {
                Some(plan) => {
                    ready.push(agent);
                    plans.push(plan);
                }
                None => others.push(agent),
            }
        }
        let outcomes = match self.access.tracer {
            Some(tracer) => tracer(plans),
            None => hold::hold(plans, CopyPlan::copy),
        };
        let released = Instant::now();
        for held in outcomes.iter().flatten() {
            self.series.longest_hold = self.series.longest_hold.max(held.duration);
        }
        let compare = self.compare;
        let absorb = move |agent: &mut RankSampler, held| agent.absorb(held, compare);
        let absorbed = self.each(
            ready.into_iter().zip(outcomes).collect(),
            UNWIND_LIMIT,
            absorb,
        );
        others.extend(absorbed.into_iter().map(|(agent, ())| agent));
        (others, released)
    }

    /// Has all agents work in parallel. One that gets stuck or panics is given up, and its gap is sent.
    fn each<T: Send + 'static, R: Send + 'static>(
        &mut self,
        agents: Vec<(RankSampler, T)>,
        limit: Duration,
        work: impl Fn(&mut RankSampler, T) -> R + Send + Sync + 'static,
    ) -> Vec<(RankSampler, R)> {
        let processes: Vec<_> = agents.iter().map(|(agent, _)| agent.process).collect();
        let results = timeout::try_map(agents, limit, move |(mut agent, input)| {
            let output = work(&mut agent, input);
            (agent, output)
        });
        for (process, result) in processes.iter().zip(&results) {
            if let Err(why) = result {
                let gap = why.gap(GapKind::OwnFault, || rank::unresponsive(process.pid));
                let mut part = Snapshot::default();
                part.add_gap(gap, &process.rank.into());
                self.series.lasting.merge(part.clone());
                (self.send)(part);
            }
        }
        results.into_iter().flatten().collect()
    }
}

#[cfg(test)]
mod tests {
    use whyhang_model::Rank;
    use whyhang_protocol::GpuChoice;

    use super::*;

    #[test]
    fn a_reader_that_panics_is_not_taken_for_one_that_blocks() {
        let process = |rank| RankProcess {
            rank: Rank(rank),
            pid: Pid(std::process::id() as i32),
            start_time: 0,
        };
        let plan = SamplePlan {
            sampling: Sampling::default(),
            queue_library: None,
            gpus: GpuChoice::None,
            round: SampleRound::Only,
            brief: false,
        };
        let mut series = SampleSeries::new(
            &[0, 1, 2].map(process),
            &plan,
            &BTreeMap::new(),
            &Arc::default(),
        );
        let agents = series.agents.drain(..).map(|agent| (agent, ())).collect();
        let sent = RefCell::new(Snapshot::default());
        let mut host = Host {
            access: RankAccess::DIRECT,
            compare: false,
            series: &mut series,
            send: |part| sent.borrow_mut().merge(part),
        };
        let read = |agent: &mut RankSampler, ()| match agent.process.rank.0 {
            1 => panic!("expected by the test"),
            2 => loop {
                thread::park();
            },
            _ => {}
        };
        assert_eq!(host.each(agents, Duration::from_secs(2), read).len(), 1);
        let sent = sent.into_inner();
        assert_eq!(sent.with_gap(GapKind::OwnFault), Rank(1).into());
        assert_eq!(sent.with_gap(GapKind::Held), Rank(2).into());
    }
}
