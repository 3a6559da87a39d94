//! Getting a job's ranks under control, and ending a job that was started here.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use whyhang_aggregator::wording::refusals;
use whyhang_model::RankSet;
use whyhang_model::debug::{Action, Ending, Fact, Facts, Loss};
use whyhang_protocol::JobChoice;
use whyhang_protocol::debug::DebugRequest;

use super::Session;
use super::waiting::Wish;
use crate::commands::cli;
use crate::connections::AgentId;
use crate::schedulers::slurm::JobId;
use crate::session::collect::Located;
use crate::session::job::preparation::Preparation;
use crate::session::job::process as job;
use crate::session::job::process::{Change, Job};

/// The recorder has each rank wait for its agent.
const HOLD_AT_START: (&str, &str) = ("WHYHANG_DEBUG", "1");
const FIRST_SEARCH: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// After this long, the user hears why there is no prompt yet.
const QUIET_WAIT: Duration = Duration::from_secs(15);
/// A killed rank with much memory takes a while to go.
const DEATH_LIMIT: Duration = Duration::from_secs(10);

pub struct Launched {
    /// None once we have ended it.
    pub job: Option<Job>,
    pub ending: Option<job::Ending>,
    /// The name by which its ranks find their agents.
    pub run: String,
}

impl Launched {
    pub fn poll(&mut self) {
        let Some(job) = self.job.as_mut().filter(|_| self.ending.is_none()) else {
            return;
        };
        match job.poll() {
            Some(Change::Ended(ending)) => self.ending = Some(ending),
            Some(Change::WantsTerminal) => job.lend_terminal(),
            None => {}
        }
    }
}

impl Session {
    pub fn attach(&mut self, choice: JobChoice, slurm: Option<&JobId>) -> Result<()> {
        let located = self.collector.search(choice, slurm)?;
        self.join(located)?;
        self.check_any()
    }

    fn join(&mut self, located: Located) -> Result<()> {
        self.size = self.size.max(located.whole.size);
        let agents = located.ranks.iter().filter(|(_, ranks)| !ranks.is_empty());
        let agents = agents.map(|(&id, _)| id).collect();
        check(self.order(agents, DebugRequest::Join(located.whole.world)))?;
        while !self.running.is_empty() && self.await_news()? != Some(Wish::Interrupt) {}
        let missing = &RankSet::from(0..self.size) - &RankSet::union_of(self.places.values());
        let why = match located.troubles.first_key_value() {
            Some((host, trouble)) => Loss::NoAgent {
                host: host.to_string(),
                reason: Box::new(whyhang_model::gap::Reason::Worded {
                    why: trouble.why.clone(),
                    remedy: String::new(),
                }),
            },
            None => Loss::NoProcess,
        };
        self.untold.add(Fact::Ended(Ending::Lost(why)), &missing);
        Ok(())
    }

    fn await_news(&mut self) -> Result<Option<Wish>> {
        let wish = self.idle(Instant::now() + Duration::from_millis(100));
        ensure!(wish != Some(Wish::End), "told to end");
        self.note_changes();
        Ok(wish)
    }

    fn check_any(&self) -> Result<()> {
        let lost = self.untold.0.iter().filter_map(|(fact, ranks)| match fact {
            Fact::Ended(Ending::Lost(why)) => Some((ranks.len(), refusals::loss(why))),
            _ => None,
        });
        match lost.max() {
            _ if !self.living().is_empty() => Ok(()),
            Some((_, why)) => bail!("no rank can be debugged: {why}"),
            None => bail!(
                "the job ended before any rank could be stopped. Look at its output; a program \
                 that is linked statically can be joined with --attach"
            ),
        }
    }

    /// `has_input` gives the job whyhang's standard input, which the prompt otherwise keeps.
    pub fn launch(&mut self, options: &cli::Run, has_input: bool) -> Result<()> {
        let preparation = Preparation::new(&mut self.collector, options, &[HOLD_AT_START])?;
        let run = preparation.run.clone().unwrap_or_default();
        let mut gated = Vec::new();
        self.set_gates(&run, &mut gated)?;
        let job = preparation.start(&self.signals, has_input)?;
        let (pid, start) = (job.pid(), Instant::now());
        self.launched = Some(Launched {
            job: Some(job),
            ending: None,
            run: run.clone(),
        });
        let (mut pause, mut search, mut has_spoken) = (FIRST_SEARCH, start + FIRST_SEARCH, false);
        let mut gives_up = false;
        while !gives_up && !self.has_started() {
            gives_up = self.await_news()? == Some(Wish::Interrupt);
            if Instant::now() > search && !self.has_all() {
                // Ranks without the recorder do not wait for us.
                let unrecorded = self.collector.accompany(pid).ok().flatten();
                gives_up |= unrecorded.is_some_and(|ranks| !ranks.is_empty());
                self.set_gates(&run, &mut gated)?;
                pause = LONGEST_PAUSE.min(pause * 3 / 2);
                search = Instant::now() + pause;
            }
            if start.elapsed() > QUIET_WAIT && !std::mem::replace(&mut has_spoken, true) {
                self.say("Waiting for the ranks to start. Ctrl-C stops them wherever they are.");
            }
        }
        self.order(gated, DebugRequest::AwaitNoMore);
        if gives_up {
            self.ask(&self.running.clone(), &Action::Interrupt);
            if !self.has_all() {
                self.say("Not all ranks have waited at their start; joining them where they are.");
                let located = self.collector.search(JobChoice::StartedBy(pid), None)?;
                self.join(located)?;
            }
        }
        let job = self.launched.iter().flat_map(|launched| &launched.job);
        job.for_each(Job::take_terminal_back);
        self.check_any()
    }

    fn set_gates(&mut self, run: &str, gated: &mut Vec<AgentId>) -> Result<()> {
        let mut new = self.collector.fleet.living();
        new.retain(|id| !gated.contains(id));
        gated.extend(&new);
        check(self.order(new, DebugRequest::Await(run.to_owned())))
    }

    fn has_all(&self) -> bool {
        self.size > 0 && RankSet::union_of(self.places.values()).len() >= self.size.into()
    }

    fn has_started(&self) -> bool {
        let has_ended = (self.launched.as_ref()).is_some_and(|it| it.ending.is_some());
        has_ended || (self.has_all() && self.running.is_empty())
    }

    pub fn kill(&mut self) {
        let job = (self.launched.as_mut()).and_then(|it| it.job.take_if(|_| it.ending.is_none()));
        match job {
            // A launcher that is ending the job already does not complain of its ranks' deaths.
            Some(job) => job.end_with(|| self.kill_ranks()),
            None => self.kill_ranks(),
        }
    }

    fn kill_ranks(&mut self) {
        self.order(self.collector.fleet.living(), DebugRequest::Kill);
        let deadline = Instant::now() + DEATH_LIMIT;
        while !self.living().is_empty() && Instant::now() < deadline {
            self.idle(deadline);
            self.note_changes();
        }
        self.detach();
    }
}

fn check(facts: Facts) -> Result<()> {
    match facts.0.into_keys().next() {
        Some(Fact::Refused(why)) => bail!(refusals::refusal(&why)),
        _ => Ok(()),
    }
}
