//! Sampling all ranks of this host together: copy, resume, then think.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use whyhang_protocol::debug::Depth;
use whyhang_protocol::{
    Baseline, Cost, GapKind, Pid, Plan, RankProcess, SETTLE_TIME, Sampling, Snapshot, Unfolded,
};

use crate::binary::Catalog;
use crate::patience::{self, READ_LIMIT};
use crate::process::capture::Capture;
use crate::process::hold::{self, Held};
use crate::process::task::Task;
use crate::queues::QueueReader;
use crate::rank::{self, CopyPlan, RankAgent};
use crate::stages;

/// Unwinding may wait for several files, each up to its own limit.
const UNWIND_LIMIT: Duration = Duration::from_secs(30);
const EXTRA_LOOKS: u32 = 3;
const EXTRA_PAUSE: Duration = Duration::from_millis(10);

type Holder<'a> = &'a dyn Fn(Vec<(CopyPlan, Vec<Task>)>) -> Vec<Result<Held<Vec<Capture>>, Errno>>;

#[derive(Clone, Copy)]
pub struct Access<'a> {
    /// Set if our debugger traces the ranks, so that only it can stop them.
    pub tracer: Option<Holder<'a>>,
    pub depth: Depth,
}

impl Access<'_> {
    pub const OWN: Self = Self {
        tracer: None,
        depth: Depth::Proof,
    };
}

pub fn sample(
    processes: &[RankProcess],
    plan: &Plan,
    access: Access,
    baselines: &BTreeMap<Pid, Baseline>,
    catalog: &Arc<Catalog>,
    send: impl Fn(Snapshot),
) {
    let mut host = Host {
        compare: plan.sampling.samples > 1,
        samples: 0,
        cost: Cost::default(),
        queues: QueueReader::new(plan.queue_library.clone()),
        access,
        send: &send,
    };
    let new_agent = |&process: &RankProcess| {
        let mut agent = RankAgent::new(process, baselines.get(&process.pid).copied(), catalog);
        agent.is_ours = access.tracer.is_some();
        agent
    };
    let mut agents = host.watch(processes.iter().map(new_agent).collect(), plan.sampling);

    let with_nothing = agents.into_iter().map(|agent| (agent, ())).collect();
    agents = host
        .each(with_nothing, READ_LIMIT, |agent, ()| agent.read_record())
        .into_iter()
        .map(|(agent, ())| agent)
        .collect();

    let name = nix::unistd::gethostname().unwrap_or_default();
    let ranks = processes.iter().map(|process| process.rank).collect();
    let header = Snapshot {
        sampling: Sampling {
            samples: host.samples,
            ..plan.sampling
        },
        hosts: [(name.to_string_lossy().into_owned(), ranks)].into(),
        pids: processes.iter().map(|p| (p.rank, p.pid)).collect(),
        cost: host.cost,
        ..Snapshot::default()
    };
    let owner = |process: &RankProcess| std::fs::metadata(format!("/proc/{}", process.pid)).ok();
    let owner = processes.iter().find_map(owner).map(|file| file.uid());
    let queues = (access.depth != Depth::Stacks).then_some(host.queues);
    stages::send_all(agents, header, queues, owner, &send);
}

struct Host<'a, F> {
    access: Access<'a>,
    compare: bool,
    /// How many were taken: fewer than planned, if the job ends.
    samples: u32,
    cost: Cost,
    queues: QueueReader,
    send: F,
}

impl<F: Fn(Snapshot)> Host<'_, F> {
    fn watch(&mut self, mut agents: Vec<RankAgent>, sampling: Sampling) -> Vec<RankAgent> {
        // A job that has only just hung may still send its last messages after the first sample.
        let first_count = u32::from(sampling.samples > 2);
        let mut due = Instant::now();
        for sample in 0..sampling.samples {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            if self.compare && sample + 1 == sampling.samples && self.access.depth == Depth::Proof {
                self.let_settle(&agents);
            }
            (agents, due) = self.look(agents);
            if agents.iter().all(RankAgent::has_exited) {
                break;
            }
            self.samples += 1;
            if self.compare && (sample == first_count || sample + 1 == sampling.samples) {
                agents
                    .iter_mut()
                    .for_each(|agent| agent.note_progress(&mut self.queues));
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
    fn let_settle(&mut self, agents: &[RankAgent]) {
        let still: Vec<_> = agents.iter().filter_map(RankAgent::standstill).collect();
        let waiting = still.iter().filter(|(_, waits)| *waits);
        if let Some(shortest) = waiting.map(|(duration, _)| *duration).min() {
            let until = Instant::now() + SETTLE_TIME.saturating_sub(shortest);
            // The types of a stripped Open MPI may as well be compiled meanwhile.
            if let Some(first) = agents.first() {
                first.add_queues(&mut self.queues, &mut Unfolded::default());
            }
            thread::sleep(until.saturating_duration_since(Instant::now()));
        }
    }

    /// Takes one sample. Gives back the agents, and when their ranks were released.
    fn look(&mut self, agents: Vec<RankAgent>) -> (Vec<RankAgent>, Instant) {
        let with_nothing = agents.into_iter().map(|agent| (agent, ())).collect();
        let (mut ready, mut plans, mut others) = (Vec::new(), Vec::new(), Vec::new());
        for (agent, plan) in self.each(with_nothing, READ_LIMIT, |agent, ()| agent.prepare()) {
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
            self.cost.longest_hold = self.cost.longest_hold.max(held.duration);
        }
        let compare = self.compare;
        let absorb = move |agent: &mut RankAgent, held| agent.absorb(held, compare);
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
        &self,
        agents: Vec<(RankAgent, T)>,
        limit: Duration,
        work: impl Fn(&mut RankAgent, T) -> R + Send + Sync + 'static,
    ) -> Vec<(RankAgent, R)> {
        let processes: Vec<_> = agents.iter().map(|(agent, _)| agent.process).collect();
        let results = patience::try_map(agents, limit, move |(mut agent, input)| {
            let output = work(&mut agent, input);
            (agent, output)
        });
        for (process, result) in processes.iter().zip(&results) {
            if let Err(why) = result {
                let gap = why.gap(GapKind::OwnFault, || rank::unresponsive(process.pid));
                let mut part = Snapshot::default();
                part.add_gap(gap, &process.rank.into());
                (self.send)(part);
            }
        }
        results.into_iter().flatten().collect()
    }
}
