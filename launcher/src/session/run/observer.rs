//! The thread that keeps the agents of a running job, so that signals go on while they work.

use std::collections::BTreeSet;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use whyhang_aggregator::{Detail, Report, Verdict};
use whyhang_analysis::wording::recorder_setup;
use whyhang_model::gap::CheckReason;
use whyhang_model::{Pid, RankEnd, Snapshot};
use whyhang_protocol::{Event, Request, SamplePlan};

use super::RunOptions;
use super::alerts::{self, Alert, AlertSchedule};
use super::stack_watch::StackWatch;
use crate::session::collect::Collector;
use crate::session::job::JobOptions;
use crate::session::traces::folder::TraceFolder;
use crate::session::traces::{self, CheckedRun};
use whyhang_cluster::connections::AgentId;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// A rank that fails at once waits 15 s for an agent.
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_secs(60);
const EXIT_TIMEOUT: Duration = Duration::from_secs(4);

pub type PendingSnapshots = Receiver<Result<Vec<Snapshot>>>;

/// When the first snapshot of a traced job also gets what its traces show, which takes a while.
#[derive(Clone, Copy)]
pub enum WithCheck {
    Never,
    /// If it shows a deadlock or a crash.
    IfFailed,
    Always,
}

enum Instruction {
    /// The job has started.
    Follow(Pid),
    Sample(SamplePlan, WithCheck, Sender<Result<Vec<Snapshot>>>),
    Check(Sender<CheckedRun>),
    Release,
    Ends(Sender<Vec<RankEnd>>),
}

pub struct Observer {
    pub alerts: Receiver<Alert>,
    instructions: Option<Sender<Instruction>>,
}

struct ObserverThread {
    collector: Collector,
    /// The run's name, if it has the recorder.
    run: Option<String>,
    job: JobOptions,
    trace_folder: Option<TraceFolder>,
    watching: BTreeSet<AgentId>,
    /// The job has, so any new agent has come late.
    has_started: bool,
    released: bool,
    /// What it means that ranks lack the recorder, until that has been said.
    unrecorded_warning: Option<&'static str>,
    stacks: StackWatch,
    /// The searches in a row at which this host's agent was lost.
    failed_searches: u32,
    has_warned: bool,
}

impl Observer {
    /// The agents that `collector` has are watching once this returns.
    pub fn start(
        collector: Collector,
        run: Option<String>,
        trace_folder: Option<TraceFolder>,
        options: &RunOptions,
    ) -> Result<Self> {
        let stall_after = options.stall_after;
        let ((instructions, inbox), (outbox, alerts)) = (unbounded(), unbounded());
        let mut observer = ObserverThread {
            stacks: StackWatch::new(options, run.is_some(), collector.sink.clone()),
            failed_searches: 0,
            has_warned: false,
            collector,
            run,
            job: options.job.clone(),
            trace_folder,
            watching: BTreeSet::new(),
            has_started: false,
            released: false,
            unrecorded_warning: Some(match options.job.strict {
                _ if options.job.trace.is_some() => "their calls are not checked",
                true => "--strict checks nothing there, and may itself hang the job",
                false => "crashes there go unseen, and a deadlock is reported only as a stall",
            }),
        };
        observer.start_watchers();
        let serve = move || {
            observer.serve(&inbox, &outbox, AlertSchedule::new(stall_after));
            drop(observer);
        };
        (thread::Builder::new().spawn(serve))
            .context("cannot start a thread; check `ulimit -u`")?;
        let instructions = Some(instructions);
        Ok(Self {
            alerts,
            instructions,
        })
    }

    pub fn follow(&self, job: Pid) {
        self.instruct(Instruction::Follow(job));
    }

    pub fn take_snapshots(&self, plan: SamplePlan, with_check: WithCheck) -> PendingSnapshots {
        let (sender, receiver) = bounded(1);
        self.instruct(Instruction::Sample(plan, with_check, sender));
        receiver
    }

    pub fn check_traces(&self) -> Receiver<CheckedRun> {
        let (sender, receiver) = bounded(1);
        self.instruct(Instruction::Check(sender));
        receiver
    }

    /// Lets failed ranks end, now and from now on.
    pub fn release(&self) {
        self.instruct(Instruction::Release);
    }

    /// The last that the watchers know of the ranks.
    pub fn ends(&self) -> Vec<RankEnd> {
        let (sender, receiver) = unbounded();
        self.instruct(Instruction::Ends(sender));
        let deadline = Instant::now() + EXIT_TIMEOUT;
        // A host that is silent costs only its own ranks.
        let answers = std::iter::from_fn(|| receiver.recv_deadline(deadline).ok());
        answers.flatten().collect()
    }

    fn instruct(&self, instruction: Instruction) {
        if let Some(instructions) = &self.instructions {
            let _ = instructions.send(instruction);
        }
    }
}

impl Drop for Observer {
    fn drop(&mut self) {
        self.instructions = None;
        let deadline = Instant::now() + EXIT_TIMEOUT;
        while self.alerts.recv_deadline(deadline).is_ok() {}
    }
}

impl ObserverThread {
    fn serve(
        &mut self,
        instructions: &Receiver<Instruction>,
        outbox: &Sender<Alert>,
        mut alerts: AlertSchedule,
    ) {
        let Ok(Instruction::Follow(job)) = instructions.recv() else {
            return;
        };
        self.has_started = true;
        let (mut pause, mut search) = (FIRST_PAUSE, Instant::now() + FIRST_PAUSE);
        let mut retry = Instant::now() + RETRY_PAUSE;
        loop {
            let alert = alerts.next(self.collector.pool.statuses());
            // Until all ranks are watched, some may be on hosts that we have not been to.
            if self.run.is_none() || alerts::is_whole(self.collector.pool.statuses()) {
                (pause, search) = (FIRST_PAUSE, Instant::now() + 2 * LONGEST_PAUSE);
            }
            let next_sample = self.stacks.due(self.collector.pool.statuses());
            self.collector.has_had_ranks |= next_sample.is_none();
            let until = alert.map_or(search, |(due, _)| due.min(search));
            let until = next_sample.map_or(until, |next_sample| next_sample.min(until));
            match self.collector.pool.idle(instructions, until) {
                Some(Ok(Instruction::Sample(plan, with_check, answer))) => {
                    let mut snapshots = self.collector.all_started_by(job, &plan);
                    if let Some(first) = snapshots.iter_mut().flatten().next() {
                        self.add_check(first, with_check);
                    }
                    let _ = answer.send(snapshots);
                }
                Some(Ok(Instruction::Check(answer))) => {
                    let _ = answer.send(self.check_traces(u32::MAX));
                }
                Some(Ok(Instruction::Release)) => {
                    self.released = true;
                    self.watching.clear();
                }
                Some(Ok(Instruction::Ends(answer))) => {
                    let take = |_, event| {
                        if let Event::Ends(ends) = event {
                            let _ = answer.send(ends);
                        }
                        true
                    };
                    let pool = &mut self.collector.pool;
                    return pool.ask(pool.living(), &Request::Ends, Duration::ZERO, take);
                }
                Some(_) => return,
                None if Instant::now() < until => continue,
                None if until == search => {
                    if Instant::now() > retry {
                        self.collector.pool.forget_failures();
                        retry = Instant::now() + RETRY_PAUSE;
                    }
                    self.follow_jobs(job);
                    pause = LONGEST_PAUSE.min(pause * 3 / 2);
                    search = Instant::now() + pause;
                }
                None if Some(until) == next_sample => {
                    if self.stacks.sample(&mut self.collector, job) {
                        let _ = outbox.send(Alert::NoProgressInStacks);
                    }
                }
                None => {
                    if let Some((_, alert)) = alert {
                        alerts.note_raised(alert);
                        let _ = outbox.send(alert);
                    }
                }
            }
            self.start_watchers();
        }
    }

    fn add_check(&mut self, snapshot: &mut Snapshot, when: WithCheck) {
        let is_due = self.trace_folder.is_some()
            && match when {
                WithCheck::Never => false,
                WithCheck::IfFailed => matches!(
                    Report::new(snapshot, Detail::Program).verdict(),
                    Verdict::Deadlock | Verdict::Crash
                ),
                WithCheck::Always => true,
            };
        if is_due {
            let mut checked = self.check_traces(snapshot.size).snapshot;
            // The snapshot has them by the launcher's names.
            checked.hosts.clear();
            snapshot.merge(checked);
        }
    }

    fn check_traces(&mut self, max_size: u32) -> CheckedRun {
        let (Some(folder), Some(options)) = (&self.trace_folder, &self.job.trace) else {
            return CheckedRun::of_nothing();
        };
        let mut run = traces::check(
            &mut self.collector.pool,
            folder,
            &self.job.match_order,
            max_size,
        );
        let lacks_trace = run.snapshot.gaps.contains_key(&CheckReason::NoTrace.gap());
        if let Some(check) = &mut run.snapshot.check {
            // Ranks were seen without the recorder, and they are of no job that has traces.
            check.has_unchecked_jobs |= self.unrecorded_warning.is_none() && !lacks_trace;
            check.filter = options.filter.clone();
            if !check.races.is_empty() {
                check.command = self.job.shell_command();
            }
        }
        run
    }

    /// Gets agents to the hosts that the job has spread to.
    fn follow_jobs(&mut self, job: Pid) {
        let unrecorded = match self.collector.follow_jobs(job) {
            Ok(unrecorded) => unrecorded,
            Err(error) => {
                self.failed_searches = self.failed_searches.saturating_add(1);
                // An agent that was lost once is simply replaced.
                if self.failed_searches == 2 {
                    self.warn_once(&format!("the job is not watched: {error:#}"));
                }
                return;
            }
        };
        self.failed_searches = 0;
        self.stacks.note_search(unrecorded.is_some());
        let unrecorded = unrecorded.unwrap_or_default();
        if let Some(first) = unrecorded.first()
            && let Some(unrecorded_warning) = self.unrecorded_warning.take()
        {
            self.collector.sink.say(&format!(
                "the recorder has not reached at least {} of the ranks, such as rank {first}: {unrecorded_warning}. \
                 Have the launcher pass on LD_PRELOAD and the WHYHANG_ variables, and let any \
                 container see the file in LD_PRELOAD",
                unrecorded.len()
            ));
            self.stacks.drop_notice();
        }
    }

    fn warn_once(&mut self, message: &str) {
        if !std::mem::replace(&mut self.has_warned, true) {
            self.collector.sink.say(message);
        }
    }

    /// Has the new agents watch.
    fn start_watchers(&mut self) {
        let (Some(run), pool) = (&self.run, &mut self.collector.pool) else {
            return;
        };
        let new = Vec::from_iter(
            pool.living()
                .into_iter()
                .filter(|&id| self.watching.insert(id)),
        );
        // Where a scheduler has chosen the hosts, the ranks there wait for the folder.
        let folder = self
            .trace_folder
            .as_ref()
            .filter(|_| self.has_started && !new.is_empty());
        if let Some(Err(why)) = folder.map(|folder| folder.open(pool, new.clone())) {
            (self.collector.sink).say(&format!(
                "no traces can be written to {why}. Set TMPDIR to a folder that every host has"
            ));
        }
        let mut refusal = None;
        let take = |id, event| {
            if let Event::Watching(Err(error)) = event {
                refusal = Some((id, recorder_setup::explain(&error)));
            }
            true
        };
        pool.ask(
            new.clone(),
            &Request::Watch(run.clone()),
            Duration::ZERO,
            take,
        );
        for id in new.into_iter().filter(|_| self.released) {
            pool.tell(id, &Request::Release);
        }
        if let Some((id, why)) = refusal {
            let message = format!(
                "the ranks on {} cannot be watched ({why}), so only stalls are reported, from \
                 stacks. Check `ulimit -u` and `ulimit -v`",
                pool.name(id)
            );
            self.warn_once(&message);
        }
    }
}
