//! What whyhang does with a job: collect a snapshot, supervise or check a run, or debug it.

pub mod check;
pub mod collect;
pub mod debugger;
pub mod decisions;
pub mod job;
pub mod run;
mod traces;

use std::time::Duration;

use whyhang_model::RankSet;

/// Takes what the user should hear while a session works. Any thread may call it.
pub trait Sink: Send + Sync {
    /// A clause with no capital, or several sentences. It may hold text from the job.
    fn say(&self, message: &str);

    fn progress(&self, _progress: Progress) {}
}

/// How far the collection of a snapshot has come.
pub enum Progress<'a> {
    /// Agents are being started on this many other hosts.
    Connecting(usize),
    HostConnected,
    /// The job's ranks, of which there are this many, are being read.
    Sampling(u32),
    /// This many more have been read.
    RanksRead(u64),
    /// These ranks work while others wait, so sampling goes on for up to `limit`.
    AwaitingWorkers {
        workers: &'a RankSet,
        limit: Duration,
    },
    Finished,
}
