//! Getting a job's ranks under control, and ending a job that was started here.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use nix::sys::signal::Signal;
use whyhang_analysis::wording::refusals;
use whyhang_model::RankSet;
use whyhang_model::debug::{Action, Ending, Fact, Facts, Loss};
use whyhang_protocol::JobChoice;
use whyhang_protocol::debug::DebugRequest;

use super::{DebugSession, SignalRequest};
use crate::session::collect::{JobSelector, LocatedJob};
use crate::session::job::preparation::PreparedJob;
use crate::session::job::process::{JobChange, JobProcess};
use crate::session::job::streams::{KeptInput, Streams};
use crate::session::job::{JobEnd, JobOptions};
use crate::session::run::ReleasedJob;
use whyhang_cluster::connections::AgentId;

/// The recorder has each rank wait for its agent.
const HOLD_AT_START: (&str, &str) = ("WHYHANG_DEBUG", "1");
const FIRST_SEARCH: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// After this long, the user hears why there is no prompt yet.
const QUIET_WAIT: Duration = Duration::from_secs(15);
/// A killed rank with much memory takes a while to go.
const KILL_TIMEOUT: Duration = Duration::from_secs(10);

/// What is left to do when a session is over.
pub enum SessionEnd {
    Nothing,
    /// This signal has told whyhang to end.
    Signalled(Signal),
    /// The job that the session started has ended by itself.
    JobEnded(JobEnd),
    /// The job that the session started runs on, and needs to be seen to its end.
    JobRuns(Box<ReleasedJob>),
}

pub struct LaunchedJob {
    /// None once we have ended it.
    pub job: Option<JobProcess>,
    pub ending: Option<JobEnd>,
    /// The name by which its ranks find their agents.
    pub run: String,
    /// With which `launch` was called.
    pub arguments: (JobOptions, bool),
}

impl LaunchedJob {
    pub fn poll(&mut self) {
        let Some(job) = self.job.as_mut().filter(|_| self.ending.is_none()) else {
            return;
        };
        match job.poll() {
            Some(JobChange::Ended(ending)) => self.ending = Some(ending),
            Some(JobChange::WantsTerminal) => job.lend_terminal(),
            None => {}
        }
    }
}

impl DebugSession {
    pub fn attach(&mut self, job: &JobSelector) -> Result<()> {
        let located = self.collector.search(job)?;
        self.join(located)?;
        self.check_any()
    }

    fn join(&mut self, located: LocatedJob) -> Result<()> {
        self.size = self.size.max(located.whole.size);
        let agents = located.ranks.iter().filter(|(_, ranks)| !ranks.is_empty());
        let agents = agents.map(|(&id, _)| id).collect();
        check(self.send(agents, DebugRequest::Join(located.whole.world)))?;
        while !self.running.is_empty() && self.await_change()? != Some(SignalRequest::Interrupt) {}
        let missing =
            &RankSet::from(0..self.size) - &RankSet::union_of(self.ranks_by_agent.values());
        let why = match located.failures.first_key_value() {
            Some((host, failure)) => Loss::NoAgent {
                host: host.to_string(),
                reason: failure.reason().into(),
            },
            None => Loss::NoProcess,
        };
        self.unreported
            .add(Fact::Ended(Ending::Lost(why)), &missing);
        Ok(())
    }

    fn await_change(&mut self) -> Result<Option<SignalRequest>> {
        let request = self.idle(Instant::now() + Duration::from_millis(100));
        ensure!(request != Some(SignalRequest::End), "told to end");
        self.note_changes();
        Ok(request)
    }

    fn check_any(&self) -> Result<()> {
        let lost = self
            .unreported
            .0
            .iter()
            .filter_map(|(fact, ranks)| match fact {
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
    pub fn launch(&mut self, options: &JobOptions, has_input: bool) -> Result<()> {
        let preparation = PreparedJob::new(&mut self.collector, options, &[HOLD_AT_START])?;
        let run = preparation.run.clone().unwrap_or_default();
        let mut holding = Vec::new();
        self.hold_new_ranks(&run, &mut holding)?;
        if has_input {
            self.input.get_or_insert_with(KeptInput::of_own_input);
        }
        let streams = if has_input {
            Streams::Inherited
        } else {
            Streams::OutputOnly
        };
        let job = preparation.start(&self.signals, streams, &*self.collector.sink)?;
        let (pid, start) = (job.pid(), Instant::now());
        self.launched = Some(LaunchedJob {
            job: Some(job),
            ending: None,
            run: run.clone(),
            arguments: (options.clone(), has_input),
        });
        let (mut pause, mut search, mut has_spoken) = (FIRST_SEARCH, start + FIRST_SEARCH, false);
        let mut gives_up = false;
        while !gives_up && !self.has_started() {
            gives_up = self.await_change()? == Some(SignalRequest::Interrupt);
            if Instant::now() > search && !self.has_all() {
                // Ranks without the recorder do not wait for us.
                let unrecorded = self.collector.follow_jobs(pid).ok().flatten();
                gives_up |= unrecorded.is_some_and(|ranks| !ranks.is_empty());
                self.hold_new_ranks(&run, &mut holding)?;
                pause = LONGEST_PAUSE.min(pause * 3 / 2);
                search = Instant::now() + pause;
            }
            if start.elapsed() > QUIET_WAIT && !std::mem::replace(&mut has_spoken, true) {
                self.say("Waiting for the ranks to start. Ctrl-C stops them wherever they are.");
            }
        }
        self.send(holding, DebugRequest::AwaitNoMore);
        if gives_up {
            self.ask(&self.running.clone(), &Action::Interrupt);
            if !self.has_all() {
                self.say("Not all ranks have waited at their start; joining them where they are.");
                let located = self
                    .collector
                    .search(&JobSelector::Local(JobChoice::StartedBy(pid)))?;
                self.join(located)?;
            }
        }
        let job = self.launched.iter().flat_map(|launched| &launched.job);
        job.for_each(JobProcess::take_terminal_back);
        self.has_run = false;
        if self.print_elements.is_some() {
            self.set_print_elements(self.print_elements);
        }
        self.check_any()
    }

    fn hold_new_ranks(&mut self, run: &str, holding: &mut Vec<AgentId>) -> Result<()> {
        let mut new = self.collector.pool.living();
        new.retain(|id| !holding.contains(id));
        holding.extend(&new);
        check(self.send(new, DebugRequest::Await(run.to_owned())))
    }

    fn has_all(&self) -> bool {
        self.size > 0 && RankSet::union_of(self.ranks_by_agent.values()).len() >= self.size.into()
    }

    fn has_started(&self) -> bool {
        let has_ended = (self.launched.as_ref()).is_some_and(|it| it.ending.is_some());
        has_ended || (self.has_all() && self.running.is_empty())
    }

    /// Lets all ranks go. With `kills`, a job that was started here is ended first.
    pub fn release(&mut self, kills: bool) {
        if kills && self.launched.is_some() && !self.living().is_empty() {
            self.kill();
        }
        self.detach();
        self.report_changes();
    }

    /// Call [`Self::release`] first. The agents end here, unless the job runs on.
    pub fn finish(self) -> SessionEnd {
        let launched = self
            .launched
            .and_then(|it| Some((it.job?, it.ending, it.run)));
        match (self.last_signal, launched) {
            (Some(signal), _) => SessionEnd::Signalled(signal),
            (None, Some((_, Some(ending), _))) => SessionEnd::JobEnded(ending),
            (None, Some((process, None, run))) => SessionEnd::JobRuns(Box::new(ReleasedJob {
                collector: self.collector,
                signals: self.signals,
                process,
                run,
            })),
            (None, None) => SessionEnd::Nothing,
        }
    }

    pub(super) fn kill(&mut self) {
        let job = (self.launched.as_mut()).and_then(|it| it.job.take_if(|_| it.ending.is_none()));
        match job {
            // A launcher that is ending the job already does not complain of its ranks' deaths.
            Some(job) => job.end_with(|| self.kill_ranks()),
            None => self.kill_ranks(),
        }
    }

    fn kill_ranks(&mut self) {
        self.send(self.collector.pool.living(), DebugRequest::Kill);
        let deadline = Instant::now() + KILL_TIMEOUT;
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
