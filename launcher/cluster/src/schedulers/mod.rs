//! Asking a batch scheduler about a job, and starting tasks in it.
//!
//! To add a scheduler, implement [`Scheduler`] in a file of its own and list it in `SCHEDULERS`.
//! [`whyhang_agent::schedulers`] needs the names of its programs and variables in the same way.

mod ask;
mod flux;
mod grid_engine;
mod listing;
mod lsf;
mod pbs;
mod search;
pub mod slurm;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use whyhang_agent::schedulers::SchedulerInfo;
use whyhang_protocol::{HostRanks, SchedulerJob};

pub use self::listing::ListedJob;
pub use self::search::JobId;
pub use self::search::OwnJobs;
use crate::hosts::Hosts;
use crate::process::variables::Variable;

/// Some come with imitations of the commands of those after them.
pub static SCHEDULERS: [&dyn Scheduler; 5] = [
    &flux::Flux,
    &slurm::Slurm,
    &pbs::Pbs,
    &lsf::Lsf,
    &grid_engine::GridEngine,
];

pub trait Scheduler: Sync {
    fn info(&self) -> &'static SchedulerInfo;

    /// The programs that show that this host can ask it.
    fn programs(&self) -> &'static [&'static str];

    /// Reads a job's or a step's id as a user types it. The error says how to write one.
    fn parse_job(&self, text: &str) -> Result<SchedulerJob, String>;

    /// What a user types for a step.
    fn step_id(&self, job: &str, step: &str) -> String {
        format!("{job}/{step}")
    }

    /// Fails unless the job is running and the user may look at it.
    fn allocation(&'static self, job: &str) -> Result<Allocation>;

    /// Those of the user who asks.
    fn running_jobs(&self) -> Result<Vec<ListedJob>>;

    /// Those of the hosts that it may choose, as `uname -m` names them. Empty if it does not tell.
    fn processors(&self) -> BTreeSet<String> {
        BTreeSet::new()
    }

    /// None if whyhang cannot start tasks through it.
    fn steps(&'static self) -> Option<&'static dyn Steps> {
        None
    }
}

/// The steps of a job: those of the user, and those that whyhang adds for its agents.
pub trait Steps: Sync {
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
#[derive(Clone)]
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
    pub fn query(job: &SchedulerJob) -> Result<Self> {
        let scheduler = of(job).with_context(|| format!("{} is not known", job.scheduler))?;
        let allocation = scheduler.allocation(&job.id)?;
        tracing::debug!(
            ?job,
            hosts = allocation.hosts.len(),
            "the scheduler shows the job"
        );
        ensure!(
            !allocation.hosts.is_empty(),
            "{} shows no hosts for job {}; try again, or name them with --hosts instead",
            job.scheduler,
            allocation.name
        );
        Ok(allocation)
    }

    /// For when the hosts are known already. It asks nothing, and lists none.
    pub fn without_hosts(job: &SchedulerJob) -> Option<Self> {
        Some(Self {
            scheduler: of(job)?,
            name: job.id.clone(),
            ids: vec![job.id.clone()],
            hosts: Hosts::new(),
        })
    }

    /// Those of the step that `job` names, if the scheduler tells them. Else all.
    pub fn hosts_of(&self, job: &SchedulerJob) -> Result<Hosts> {
        let is_own = job.scheduler == self.scheduler.info().name;
        match (self.scheduler.steps(), &job.step) {
            (Some(steps), Some(step)) if is_own => steps.step_hosts(self, step),
            _ => Ok(self.hosts.clone()),
        }
    }
}

/// None unless `job` names a step, and its scheduler knows that step.
pub fn step_tasks(job: &SchedulerJob) -> Option<HostRanks> {
    of(job)?.steps()?.step_tasks(&job.id, job.step.as_ref()?)
}

pub fn of(job: &SchedulerJob) -> Option<&'static dyn Scheduler> {
    (SCHEDULERS.iter().copied()).find(|scheduler| scheduler.info().name == job.scheduler)
}
