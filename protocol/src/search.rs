//! The messages that find a job: on the first host, and then on the others.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use whyhang_model::{Gap, Pid, Rank, RankSet};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum JobChoice {
    /// The user's only job.
    Only,
    /// The job that this process starts or belongs to.
    Of(Pid),
    /// The job that this process starts, even if it belongs to another.
    StartedBy(Pid),
    /// These processes, whatever they are.
    Processes(Vec<Pid>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Found {
    pub part: WorldPart,
    /// Set if the job may have ranks on other hosts.
    pub locator: Option<JobLocator>,
}

/// The part of one `MPI_COMM_WORLD` that some hosts have.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct WorldPart {
    /// The same on all hosts of the job.
    pub world: String,
    pub size: u32,
    /// Nothing gives the size, so `size` only reaches to the highest rank that was found.
    pub may_be_larger: bool,
    /// The ranks that have a process.
    pub ranks: RankSet,
    /// Ranks that are known to have none, and why.
    pub absent: BTreeMap<Gap, RankSet>,
    /// How many ranks the launcher says that it started there, if it does.
    pub started: u32,
    pub uses_mpi: bool,
    /// Ranks that use MPI, and whose environment lacks the recorder.
    pub unrecorded: RankSet,
    pub age: Duration,
    pub command: String,
    /// The scheduler's steps that its ranks run in.
    pub steps: BTreeSet<String>,
}

impl WorldPart {
    pub fn merge(&mut self, other: Self) {
        self.size = self.size.max(other.size);
        self.may_be_larger &= other.may_be_larger;
        self.ranks |= &other.ranks;
        for (gap, ranks) in other.absent {
            *self.absent.entry(gap).or_default() |= &ranks;
        }
        self.started = self.started.saturating_add(other.started);
        self.unrecorded |= &other.unrecorded;
        self.uses_mpi |= other.uses_mpi;
        self.age = self.age.max(other.age);
        self.command = other.command.max(std::mem::take(&mut self.command));
        self.steps.extend(other.steps);
    }

    /// Whether it is known that no other host has a rank.
    pub fn is_whole(&self) -> bool {
        !self.may_be_larger && self.missing().is_empty()
    }

    /// The step with the lowest number.
    pub fn first_step(&self) -> Option<&String> {
        self.steps.iter().min_by_key(|step| step.len())
    }

    /// The ranks that it says nothing about.
    pub fn missing(&self) -> RankSet {
        let known = RankSet::union_of(self.absent.values().chain([&self.ranks]));
        &RankSet::from(0..self.size) - &known
    }
}

/// Host names, each with its ranks if a launcher's table gives them.
pub type HostRanks = BTreeMap<String, RankSet>;

/// What leads from one host to the rest of a job.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct JobLocator {
    pub scope: JobScope,
    pub hosts: HostRanks,
    /// The scheduler's job that it runs in, without a step.
    pub allocation: Option<SchedulerJob>,
    /// The jobs around that one, from the inside out. An inner scheduler may be out of our reach.
    pub outer_allocations: Vec<SchedulerJob>,
    pub launcher: Option<Pid>,
    /// Where the launcher is, if it is not here.
    pub launcher_host: Option<String>,
}

/// Which of a host's ranks are meant.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum JobScope {
    /// All of the user's.
    #[default]
    Any,
    Scheduler(SchedulerJob),
    Launcher(LauncherAddress),
    /// The name in a [`WorldPart`].
    World(String),
}

impl JobScope {
    /// The scheduler's step, if the scope is a single one.
    pub fn step(&self) -> Option<&String> {
        match self {
            Self::Scheduler(job) => job.step.as_ref(),
            _ => None,
        }
    }
}

/// A job of a batch scheduler, or one of its steps. Ids are as the scheduler writes them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SchedulerJob {
    /// The scheduler's name.
    pub scheduler: String,
    pub id: String,
    pub step: Option<String>,
}

impl SchedulerJob {
    pub fn without_step(self) -> Self {
        Self { step: None, ..self }
    }

    pub fn is_same_job(&self, other: &Self) -> bool {
        self.scheduler == other.scheduler && self.id == other.id
    }
}

/// Where a launcher listens for its daemons. Nothing else names a job of MPICH's Hydra.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LauncherAddress {
    pub names: Vec<String>,
    pub ports: Vec<u16>,
    /// Intel MPI's name for the job, or as much of its start as is known.
    pub job: Option<String>,
}

impl LauncherAddress {
    pub fn meets(&self, other: &Self) -> bool {
        if let (Some(own), Some(other)) = (&self.job, &other.job) {
            return own.starts_with(other) || other.starts_with(own);
        }
        let is_named = |name: &String| other.names.iter().any(|known| same_host(known, name));
        self.ports.iter().any(|port| other.ports.contains(port)) && self.names.iter().any(is_named)
    }
}

/// What some hosts have within a scope.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Survey {
    /// By world.
    pub parts: BTreeMap<String, WorldPart>,
    /// The further hosts that their launcher or daemons know of.
    pub hosts: HostRanks,
}

impl Survey {
    pub fn add(&mut self, part: WorldPart) {
        match self.parts.get_mut(&part.world) {
            Some(known) => known.merge(part),
            None => drop(self.parts.insert(part.world.clone(), part)),
        }
    }

    pub fn merge(&mut self, other: Self) {
        other.parts.into_values().for_each(|part| self.add(part));
        for (host, ranks) in other.hosts {
            *self.hosts.entry(host).or_default() |= &ranks;
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RankProcess {
    pub rank: Rank,
    pub pid: Pid,
    /// In clock ticks since boot. It tells the rank from a later process with the same pid.
    pub start_time: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct JobSummary {
    pub pid: Pid,
    /// 0 if it is not known on this host.
    pub size: u32,
    pub command: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum SearchError {
    NoSuchProcess(Pid),
    NotMpi { pid: Pid, name: String },
    NoJobs,
    SeveralJobs(Vec<JobSummary>),
    Refused(Gap),
}

/// Letter case does not count, and a name without a domain fits any.
pub fn same_host(one: &str, other: &str) -> bool {
    let is_short_for = |short: &str, long: &str| {
        let first = long.split('.').next().unwrap_or_default();
        first.eq_ignore_ascii_case(short) && long.parse::<IpAddr>().is_err()
    };
    one.eq_ignore_ascii_case(other) || is_short_for(one, other) || is_short_for(other, one)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_step_is_that_with_the_lowest_number() {
        let part = WorldPart {
            steps: ["10", "9", "8", "100"].map(String::from).into(),
            ..WorldPart::default()
        };
        assert_eq!(part.first_step().unwrap(), "8");
    }

    #[test]
    fn hosts_are_compared_as_people_name_them() {
        assert!(same_host("N1", "n1.example.org"));
        assert!(!same_host("n1.a.example.org", "n1.b.example.org"));
        assert!(!same_host("10.0.0.1", "10.0.0.2") && !same_host("10", "10.0.0.2"));
    }
}
