//! From a choice of job to its snapshot.

mod absence;
mod errors;
mod extended_sampling;
mod locate;
mod non_mpi;
mod sample;
mod scheduled;
mod started_jobs;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use whyhang_analysis::wording::gaps::host::agent_failure;
use whyhang_model::Snapshot;
use whyhang_protocol::{
    Event, Found, JobChoice, JobLocator, Request, SamplePlan, SchedulerJob, SearchError,
};

pub(super) use self::locate::LocatedJob;
use super::{Progress, Sink};
use whyhang_cluster::connections::{AgentId, AgentPool, find_daemon_program};
use whyhang_cluster::hosts::Hosts;
use whyhang_cluster::schedulers::{Allocation, JobId};

/// How to reach other hosts.
#[derive(Clone)]
pub struct HostOptions {
    /// The job's hosts, in place of those that whyhang would find.
    pub hosts: Option<Hosts>,
    /// The one command to reach them with, called as ssh is.
    pub rsh: Option<Vec<String>>,
    /// How long a host may keep us waiting.
    pub timeout: Duration,
}

/// A job that is running already.
pub enum JobSelector {
    /// The search begins with the processes of this host.
    Local(JobChoice),
    Scheduled(JobId),
}

pub struct Collector {
    pub(super) pool: AgentPool,
    pub(super) sink: Arc<dyn Sink>,
    pub(super) options: HostOptions,
    /// The command of a `run` has started ranks, at some time.
    pub(super) has_had_ranks: bool,
    /// The agents stay for as long as the job runs.
    lasting: bool,
    /// The hosts are to merge their results over MPI.
    merges_over_mpi: bool,
    /// The link to the daemons that do so.
    daemons: Option<AgentId>,
    /// The searches since the last one that led to a new host, if any has.
    idle_searches: Option<u64>,
    /// What a scheduler has answered about the job that the latest ranks were in.
    latest_allocation: Option<(SchedulerJob, Allocation)>,
}

impl Collector {
    /// For a job that is running already.
    pub fn for_attach(options: HostOptions, sink: Arc<dyn Sink>) -> Self {
        Self::with_pool(AgentPool::new(options.timeout), options, sink)
    }

    /// For a job that whyhang starts, and stays with.
    pub fn for_run(options: HostOptions, sink: Arc<dyn Sink>) -> Self {
        Self {
            lasting: true,
            ..Self::for_attach(options, sink)
        }
    }

    fn with_pool(pool: AgentPool, options: HostOptions, sink: Arc<dyn Sink>) -> Self {
        Self {
            pool,
            sink,
            options,
            has_had_ranks: false,
            lasting: false,
            merges_over_mpi: false,
            daemons: None,
            idle_searches: None,
            latest_allocation: None,
        }
    }

    /// Has other hosts merge their results with `whyhang-mpi`. Fails if that is not installed.
    pub fn merge_over_mpi(&mut self) -> Result<()> {
        find_daemon_program()?;
        self.merges_over_mpi = true;
        Ok(())
    }

    /// With `may_extend`, sampling goes on for some seconds while a stall may be just a long step.
    pub fn attach(
        &mut self,
        job: &JobSelector,
        plan: &SamplePlan,
        may_extend: bool,
    ) -> Result<Snapshot> {
        let attempt = |collector: &mut Self| {
            let located = collector.search(job)?;
            match may_extend {
                true => collector.sample_until_clear(located, plan.clone()),
                false => collector.sample(located, plan.clone()),
            }
        };
        let mut result = attempt(self);
        if self.replace_lost_daemons() {
            result = attempt(self);
        }
        self.sink.progress(Progress::Finished);
        result
    }

    pub(super) fn search(&mut self, job: &JobSelector) -> Result<LocatedJob> {
        match job {
            JobSelector::Local(choice) => self.search_from_here(choice.clone()),
            JobSelector::Scheduled(id) => self.search_by_id(id),
        }
    }

    fn search_from_here(&mut self, choice: JobChoice) -> Result<LocatedJob> {
        let is_named = matches!(choice, JobChoice::Of(_));
        let found = self.find(choice)?;
        let is_elsewhere = match found {
            Err(SearchError::NoJobs | SearchError::NotMpi { .. }) => true,
            Err(SearchError::SeveralJobs(_)) => !is_named,
            _ => false,
        };
        match is_elsewhere && self.options.hosts.is_some() {
            true => self.follow(JobLocator::default(), None, None),
            false if matches!(found, Err(SearchError::NoJobs)) => self.search_own_job(),
            false => self.locate(found.map_err(errors::explain)?),
        }
    }

    /// Returns whether they were lost. The next search then reaches their hosts directly.
    fn replace_lost_daemons(&mut self) -> bool {
        let Some(failure) = self.daemons.and_then(|id| self.pool.failure(id)) else {
            return false;
        };
        self.give_up_mpi(&agent_failure(&failure.cause));
        self.daemons = None;
        true
    }

    fn give_up_mpi(&mut self, why: &str) {
        self.merges_over_mpi = false;
        self.sink.say(&format!(
            "the MPI daemons failed ({why}); direct links take over"
        ));
    }

    /// Asks this host's agent. The outer error is that agent's loss.
    fn find(&mut self, choice: JobChoice) -> Result<Result<Found, SearchError>> {
        let (local, mut answer) = (self.pool.local()?, None);
        let take = |_, event| {
            if let Event::Found(found) = event {
                answer = Some(found.map(|found| *found));
            }
            true
        };
        self.pool
            .ask([local], &Request::Find(choice), Duration::ZERO, take);
        answer.ok_or_else(|| errors::no_answer(self.pool.failure(local)))
    }
}
