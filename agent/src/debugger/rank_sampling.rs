//! The tracer's part in sampling ranks that it traces, which nobody else can stop.

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use nix::errno::Errno;
use whyhang_gpu::amd::control::{self, Gpu, HostWaves};
use whyhang_model::{CodeAddress, Location, Pid, RankSet};
use whyhang_protocol::RankProcess;
use whyhang_target::process::capture::Capture;
use whyhang_target::process::hold::Held;
use whyhang_target::process::task::Task;
use whyhang_target::process::unstoppable;

use super::rank::TracedRank;
use super::tracer::Tracer;
use crate::sampling::CopyPlan;

#[derive(Default)]
pub struct RanksToSample {
    pub processes: Vec<RankProcess>,
    /// Those with a thread that the user does not let run.
    pub held: RankSet,
    /// How each reported stop reads.
    pub stops: BTreeMap<CodeAddress, Location>,
}

pub fn list_ranks(tracer: &Tracer, ranks: &RankSet) -> RanksToSample {
    let mut all = RanksToSample::default();
    for rank in (tracer.ranks.iter()).filter(|it| ranks.contains(it.program.process.rank)) {
        let (threads, process) = (&rank.run.threads, rank.program.process);
        if !rank.run.is_gone() {
            all.processes.push(process);
        }
        if threads.stopped().any(|it| !rank.may_run(it.tid)) {
            all.held.insert(process.rank);
        }
        all.stops
            .extend(rank.selection.stop_location(threads, &rank.program));
    }
    all
}

/// Stands in for the hold of an ordinary sample. As there, threads that would notice a stop
/// are left asleep.
pub fn copy_stacks(
    tracer: &mut Tracer,
    plans: Vec<(CopyPlan, Vec<Task>)>,
) -> Vec<Result<Held<Vec<Capture>>, Errno>> {
    let tasks = plans.iter().flat_map(|(_, tasks)| tasks.clone());
    let tasks: HashMap<_, _> = tasks.map(|task| (task.tid, task)).collect();
    let spared = unstoppable::find(tasks.values());
    let ask = |rank: &mut TracedRank| {
        let mut is_meant = false;
        for thread in rank.run.threads.iter_mut() {
            let Some(task) = tasks.get(&thread.tid) else {
                continue;
            };
            is_meant = true;
            if thread.is_running && !spared.contains(&task.tid) && task.can_stop_unnoticed() {
                thread.request_stop();
            }
        }
        is_meant
    };
    let since = Instant::now();
    tracer.pinned(ask, |tracer| {
        let copy = |(plan, tasks): (CopyPlan, Vec<Task>)| {
            let (mut stopped, mut unstopped) = (Vec::new(), Vec::new());
            let pid = tasks.first().map(|task| task.pid);
            let rank = tracer
                .ranks
                .iter()
                .find(|it| Some(it.program.process.pid) == pid);
            let rank = rank.ok_or(Errno::ESRCH)?;
            for mut task in tasks {
                let thread = rank.run.threads.stopped().find(|it| it.tid == task.tid);
                // It may have been listed during a stop that is ours alone.
                task.state = match thread {
                    Some(it) if it.in_group_stop || !rank.may_run(it.tid) => b't',
                    _ if task.state == b't' => b'R',
                    _ => task.state,
                };
                match thread.and_then(|thread| thread.all_registers()) {
                    Some(registers) => stopped.push((task, registers)),
                    None => unstopped.push(task),
                }
            }
            Ok(Held {
                result: Some(plan.copy(stopped)),
                unstopped,
                duration: since.elapsed(),
            })
        };
        plans.into_iter().map(copy).collect()
    })
}

/// Also gives a process of the job's, whose owner's source files may be quoted.
pub fn read_waves(tracer: &mut Tracer, ranks: &RankSet) -> (HostWaves, Option<Pid>) {
    let halt = |rank: &mut TracedRank| {
        let is_meant = ranks.contains(rank.program.process.rank)
            && (rank.waves.has_runtime()
                || (rank.run.is_running()
                    && control::has_runtime(&rank.program.space.refreshed())));
        is_meant.then(|| rank.run.halt()).is_some()
    };
    tracer.pinned(halt, |tracer| {
        let (mut waves, mut pid) = (HostWaves::default(), None);
        for rank in tracer.ranks.iter_mut().filter(|rank| rank.run.is_pinned) {
            if !rank.waves.has_runtime() && rank.run.is_running() {
                rank.refresh_libraries();
            }
            rank.waves.pause(&mut rank.run);
            if let Some(gpu) = rank.waves.gpu_mut() {
                waves.add(rank.program.process.rank, gpu.and_then(Gpu::inquire));
                pid = Some(rank.program.process.pid);
            }
        }
        (waves, pid)
    })
}
