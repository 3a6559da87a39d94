//! The thread that keeps the agents of a running job, so that signals go on while they work.

use std::collections::BTreeSet;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use whyhang_aggregator::wording::recorder_setup;
use whyhang_model::{Pid, RankEnd, Snapshot};
use whyhang_protocol::{Event, Request, SamplePlan};

use super::alerts::{self, Alert, Alerts};
use super::unrecorded::StackWatch;
use crate::commands::cli;
use crate::connections::AgentId;
use crate::say;
use crate::session::collect::Collector;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// A rank that fails at once waits 15 s for an agent.
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_secs(60);
const EXIT_LIMIT: Duration = Duration::from_secs(4);

pub type Look = Receiver<Result<Vec<Snapshot>>>;

enum Order {
    /// The job has started.
    Follow(Pid),
    Look(SamplePlan, Sender<Result<Vec<Snapshot>>>),
    Release,
    Ends(Sender<Vec<RankEnd>>),
}

pub struct Observer {
    pub alerts: Receiver<Alert>,
    orders: Option<Sender<Order>>,
}

struct Work {
    collector: Collector,
    /// The run's name, if it has the recorder.
    run: Option<String>,
    watching: BTreeSet<AgentId>,
    released: bool,
    /// What it means that ranks lack the recorder, until that has been said.
    warning: Option<&'static str>,
    stacks: StackWatch,
    /// The searches in a row at which this host's agent was lost.
    failed_searches: u32,
    trouble_told: bool,
}

impl Observer {
    /// The agents that `collector` has are watching once this returns.
    pub fn start(collector: Collector, run: Option<String>, options: &cli::Run) -> Result<Self> {
        let stall_after = options.stall_after;
        let ((orders, inbox), (outbox, alerts)) = (unbounded(), unbounded());
        let mut work = Work {
            stacks: StackWatch::new(options, run.is_some()),
            failed_searches: 0,
            trouble_told: false,
            collector,
            run,
            watching: BTreeSet::new(),
            released: false,
            warning: Some(match options.strict {
                true => "--strict checks nothing there, and may itself hang the job",
                false => "crashes there go unseen, and a deadlock is reported only as a stall",
            }),
        };
        work.enlist();
        let serve = move || {
            work.serve(&inbox, &outbox, Alerts::new(stall_after));
            drop(work);
        };
        (thread::Builder::new().spawn(serve))
            .context("cannot start a thread; check `ulimit -u`")?;
        let orders = Some(orders);
        Ok(Self { alerts, orders })
    }

    pub fn follow(&self, job: Pid) {
        self.order(Order::Follow(job));
    }

    pub fn look(&self, plan: SamplePlan) -> Look {
        let (sender, receiver) = bounded(1);
        self.order(Order::Look(plan, sender));
        receiver
    }

    /// Lets failed ranks end, now and from now on.
    pub fn release(&self) {
        self.order(Order::Release);
    }

    /// The last that the watchers know of the ranks.
    pub fn ends(&self) -> Vec<RankEnd> {
        let (sender, receiver) = unbounded();
        self.order(Order::Ends(sender));
        let deadline = Instant::now() + EXIT_LIMIT;
        // A host that is silent costs only its own ranks.
        let answers = std::iter::from_fn(|| receiver.recv_deadline(deadline).ok());
        answers.flatten().collect()
    }

    fn order(&self, order: Order) {
        if let Some(orders) = &self.orders {
            let _ = orders.send(order);
        }
    }
}

impl Drop for Observer {
    fn drop(&mut self) {
        self.orders = None;
        let deadline = Instant::now() + EXIT_LIMIT;
        while self.alerts.recv_deadline(deadline).is_ok() {}
    }
}

impl Work {
    fn serve(&mut self, orders: &Receiver<Order>, outbox: &Sender<Alert>, mut alerts: Alerts) {
        let Ok(Order::Follow(job)) = orders.recv() else {
            return;
        };
        let (mut pause, mut search) = (FIRST_PAUSE, Instant::now() + FIRST_PAUSE);
        let mut retry = Instant::now() + RETRY_PAUSE;
        loop {
            let alert = alerts.next(self.collector.fleet.statuses());
            // Until all ranks are watched, some may be on hosts that we have not been to.
            if self.run.is_none() || alerts::is_whole(self.collector.fleet.statuses()) {
                (pause, search) = (FIRST_PAUSE, Instant::now() + 2 * LONGEST_PAUSE);
            }
            let look = self.stacks.due(self.collector.fleet.statuses());
            self.collector.has_had_ranks |= look.is_none();
            let until = alert.map_or(search, |(due, _)| due.min(search));
            let until = look.map_or(until, |look| look.min(until));
            match self.collector.fleet.idle(orders, until) {
                Some(Ok(Order::Look(plan, answer))) => {
                    let _ = answer.send(self.collector.all_started_by(job, &plan));
                }
                Some(Ok(Order::Release)) => {
                    self.released = true;
                    self.watching.clear();
                }
                Some(Ok(Order::Ends(answer))) => {
                    let take = |_, event| {
                        if let Event::Ends(ends) = event {
                            let _ = answer.send(ends);
                        }
                        true
                    };
                    let fleet = &mut self.collector.fleet;
                    return fleet.ask(fleet.living(), &Request::Ends, Duration::ZERO, take);
                }
                Some(_) => return,
                None if Instant::now() < until => continue,
                None if until == search => {
                    if Instant::now() > retry {
                        self.collector.fleet.forget_troubles();
                        retry = Instant::now() + RETRY_PAUSE;
                    }
                    self.accompany(job);
                    pause = LONGEST_PAUSE.min(pause * 3 / 2);
                    search = Instant::now() + pause;
                }
                None if Some(until) == look => {
                    if self.stacks.look(&mut self.collector, job) {
                        let _ = outbox.send(Alert::NoProgressInStacks);
                    }
                }
                None => {
                    if let Some((_, alert)) = alert {
                        alerts.note_told(alert);
                        let _ = outbox.send(alert);
                    }
                }
            }
            self.enlist();
        }
    }

    fn accompany(&mut self, job: Pid) {
        let unrecorded = match self.collector.accompany(job) {
            Ok(unrecorded) => unrecorded,
            Err(error) => {
                self.failed_searches = self.failed_searches.saturating_add(1);
                // An agent that was lost once is simply replaced.
                if self.failed_searches == 2 {
                    self.tell_trouble(&format!("the job is not watched: {error:#}"));
                }
                return;
            }
        };
        self.failed_searches = 0;
        self.stacks.note_search(unrecorded.is_some());
        let unrecorded = unrecorded.unwrap_or_default();
        if let Some(first) = unrecorded.first()
            && let Some(warning) = self.warning.take()
        {
            say(&format!(
                "the recorder has not reached at least {} of the ranks, such as rank {first}: {warning}. \
                 Have the launcher pass on LD_PRELOAD and the WHYHANG_ variables",
                unrecorded.len()
            ));
            self.stacks.drop_notice();
        }
    }

    fn tell_trouble(&mut self, words: &str) {
        if !std::mem::replace(&mut self.trouble_told, true) {
            say(words);
        }
    }

    /// Has the new agents watch.
    fn enlist(&mut self) {
        let (Some(run), fleet) = (&self.run, &mut self.collector.fleet) else {
            return;
        };
        let new = Vec::from_iter(
            fleet
                .living()
                .into_iter()
                .filter(|&id| self.watching.insert(id)),
        );
        let mut refusal = None;
        let take = |id, event| {
            if let Event::Watching(Err(error)) = event {
                refusal = Some((id, recorder_setup::explain(&error)));
            }
            true
        };
        fleet.ask(
            new.clone(),
            &Request::Watch(run.clone()),
            Duration::ZERO,
            take,
        );
        for id in new.into_iter().filter(|_| self.released) {
            fleet.tell(id, &Request::Release);
        }
        if let Some((id, why)) = refusal {
            let words = format!(
                "the ranks on {} cannot be watched ({why}), so only stalls are reported, from \
                 stacks. Check `ulimit -u` and `ulimit -v`",
                fleet.name(id)
            );
            self.tell_trouble(&words);
        }
    }
}
