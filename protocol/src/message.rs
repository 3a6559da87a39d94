//! What the launcher and an agent host say to each other.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Baseline, Gap, Rank, RankSet, Sampling, Snapshot};

/// The id of a process or a thread, on the host where it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Pid(pub i32);

impl fmt::Display for Pid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Answered by one [`Event::Found`].
    Find(JobChoice),
    /// Answered by an [`Event::Part`] for each rank, then [`Event::Done`].
    Sample(Vec<RankProcess>, Plan),
    /// Answered by an [`Event::Alert`] now and then, for as long as the link lasts.
    Watch {
        folder: OsString,
        stall_after: Duration,
    },
}

/// Why a watched job deserves a look.
#[derive(Debug, Serialize, Deserialize)]
pub enum Alert {
    /// A rank has failed, and is being held.
    Failure,
    AllWait(BTreeMap<Pid, Baseline>),
    NoProgress(BTreeMap<Pid, Baseline>),
}

/// How to look at a job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub sampling: Sampling,
    /// Stands in for the queue library that the ranks name.
    pub queue_library: Option<OsString>,
    /// Since when a watcher has seen these ranks stand still.
    pub baselines: BTreeMap<Pid, Baseline>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    /// Sent every second, so that silence means a fault and not just slow work.
    Alive,
    Found(Result<Job, SearchError>),
    Part(Box<Snapshot>),
    Done,
    Alert(Alert),
}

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
pub struct Job {
    pub size: u32,
    pub processes: Vec<RankProcess>,
    /// Why each of the other ranks has no process here.
    pub absent: BTreeMap<Gap, RankSet>,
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
