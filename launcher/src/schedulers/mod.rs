//! Asking a batch scheduler about a job, and starting tasks in it.
//!
//! To add a scheduler, implement [`Scheduler`] in a file of its own and list it in `SCHEDULERS`.
//! [`whyhang_agent::schedulers`] needs the names of its programs and variables in the same way.

pub mod slurm;

use std::ffi::OsString;
use std::process::Command;

use anyhow::{Context, Result};
use whyhang_agent::schedulers::SchedulerInfo;
use whyhang_protocol::{HostRanks, SchedulerJob};

use crate::hosts::Hosts;
use crate::process::variables::Variable;

pub(crate) static SCHEDULERS: [&dyn Scheduler; 1] = [&slurm::Slurm];

pub trait Scheduler: Sync {
    fn info(&self) -> &'static SchedulerInfo;

    /// Reads a job's or a step's id as a user types it. The error says how to write one.
    fn parse_job(&self, text: &str) -> Result<SchedulerJob, String>;

    /// Fails unless the job is running and the user may look at it.
    fn allocation(&'static self, job: &str) -> Result<Allocation>;

    fn step_hosts(&self, allocation: &Allocation, step: &str) -> Result<Hosts>;

    /// Which tasks of a step are on which host, even on one that is down.
    fn step_tasks(&self, job: &str, step: &str) -> Option<HostRanks>;

    /// Whether whyhang can start steps of its own in a job. `lasting` ones stay while the job starts
    /// further steps, and must not hold those up.
    fn can_start_steps(&self, lasting: bool) -> bool;

    /// The start of a command that runs one task on each of `hosts`. The task's words follow.
    fn step_command(&self, job: &str, hosts: &[&str], kind: StepKind) -> Command;

    /// Changes a command line so that the scheduler's launcher passes `variables` on to the ranks.
    /// Returns a further variable if that takes one.
    fn export_variables(&self, words: &mut [OsString], variables: &[Variable]) -> Option<Variable>;
}

/// How the tasks of a step that whyhang starts communicate.
#[derive(Clone, Copy)]
pub enum StepKind<'a> {
    /// They connect to us over the network.
    Detached,
    /// They are an MPI job, with this process management interface: `pmix` or `pmi2`.
    Mpi(&'a str),
    /// Standard input and output are passed on without delay.
    Piped,
    Terminal,
}

/// The hosts that a scheduler has given to a running job.
pub struct Allocation {
    pub scheduler: &'static dyn Scheduler,
    /// The job's id as the user knows it.
    pub name: String,
    /// At least one. A heterogeneous job has an id for each component, with its leader's first.
    pub ids: Vec<String>,
    pub hosts: Hosts,
}

impl Allocation {
    /// Asks the job's scheduler.
    pub(crate) fn query(job: &SchedulerJob) -> Result<Self> {
        let scheduler = of(job).with_context(|| format!("{} is not known", job.scheduler))?;
        let allocation = scheduler.allocation(&job.id)?;
        tracing::debug!(
            ?job,
            hosts = allocation.hosts.len(),
            "the scheduler shows the job"
        );
        Ok(allocation)
    }

    /// For when the hosts are known already. It asks nothing, and lists none.
    pub(crate) fn without_hosts(job: &SchedulerJob) -> Option<Self> {
        Some(Self {
            scheduler: of(job)?,
            name: job.id.clone(),
            ids: vec![job.id.clone()],
            hosts: Hosts::new(),
        })
    }
}

/// None unless `job` names a step, and its scheduler knows that step.
pub(crate) fn step_tasks(job: &SchedulerJob) -> Option<HostRanks> {
    of(job)?.step_tasks(&job.id, job.step.as_ref()?)
}

fn of(job: &SchedulerJob) -> Option<&'static dyn Scheduler> {
    (SCHEDULERS.iter().copied()).find(|scheduler| scheduler.info().name == job.scheduler)
}
