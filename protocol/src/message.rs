//! What the launcher and an agent say to each other.

use std::ffi::OsString;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use whyhang_model::debug::Facts;
use whyhang_model::{RankEnd, RecorderSetupError};

use crate::activity::Activity;
use crate::log::{LogLevel, LogLine};
use crate::traces::{TraceEvent, TraceRequest};
use crate::{EncodedSnapshot, Found, JobChoice, JobScope, SamplePlan, SearchError, Survey, debug};

/// How long a host's ranks must stand still before its watcher says so. It is short enough that
/// sampling overlaps with the rest of the settling time.
pub const FIRST_SUSPICION: Duration = Duration::from_millis(300);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum Request {
    /// Sent every second, so that an agent notices when it is cut off.
    #[default]
    Alive,
    /// Answered by one [`Event::Found`].
    Find(JobChoice),
    /// Answered by one [`Event::Surveyed`].
    Survey(JobScope),
    /// Names a world of the latest search. Answered by some [`Event::Part`]s and [`Event::Done`].
    Sample(String, SamplePlan),
    /// Puts the recorder into a folder. Answered by one [`Event::Installed`].
    Install {
        folder: OsString,
        temporary: bool,
        layout: RecorderLayout,
    },
    /// Watches the ranks of the run with this name. Answered by one [`Event::Watching`], and later
    /// by an [`Event::Status`] for each change.
    Watch(String),
    /// Lets failed ranks end, now and from now on.
    Release,
    /// Answered by one [`Event::Ends`].
    Ends,
    Debug(debug::DebugRequest),
    /// Asks for an [`Event::Log`] for each step from now on.
    Log(LogLevel),
    Traces(TraceRequest),
}

/// How one value of `LD_PRELOAD` is to serve all hosts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RecorderLayout {
    /// They have one kind of processor.
    OneFile,
    /// Each agent fills the folder of its own processor, and the loader picks that.
    ByProcessor,
    /// Likewise, for hosts that have no agent yet. So this agent fills their folders too.
    ForAllProcessors,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub enum Event {
    /// Sent every second, so that silence means a fault and not just slow work.
    #[default]
    Alive,
    /// The first event on a link to another host.
    Hello(Identity),
    Found(Result<Box<Found>, SearchError>),
    Surveyed(Survey),
    Part(EncodedSnapshot),
    Done,
    /// The library's path, or why it is not there.
    Installed(Result<OsString, RecorderSetupError>),
    Watching(Result<(), RecorderSetupError>),
    Status(Status),
    /// Of the ranks that have been watched.
    Ends(Vec<RankEnd>),
    Answered(Facts),
    /// A rank occurs with one state only.
    Changed(Facts),
    /// Comes before [`Event::Installed`] if the agent was started with an `LD_PRELOAD`.
    Preloads(String),
    Log(LogLine),
    Panicked(whyhang_model::Panic),
    Began(Activity),
    Traces(TraceEvent),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Identity {
    /// Equal for two agents just if they see the same processes.
    pub machine: String,
    /// The host's name and addresses, and its scheduler's name for it.
    pub names: Vec<String>,
    /// Its number among the tasks of the command that started it.
    pub task: Option<usize>,
    /// As `uname -m` names it.
    pub processor: String,
}

/// The watched ranks of one host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub ranks: u32,
    /// Of the largest world that they belong to.
    pub size: u32,
    /// A rank has failed.
    pub failed: bool,
    /// Set while none of them moves.
    pub quiescence: Option<Quiescence>,
    /// How many times they have moved again after standing still.
    pub resumptions: u32,
    /// Set while one of them repeats a few calls for far longer than it ever did: how long that
    /// had lasted when it was first seen.
    pub repetition: Option<Duration>,
}

impl Status {
    /// Makes it that of several hosts. Those without ranks say nothing about the job's progress.
    pub fn merge(&mut self, other: Self) {
        let size = self.size.max(other.size);
        *self = match (self.ranks, other.ranks) {
            (_, 0) => *self,
            (0, _) => other,
            _ => Self {
                ranks: self.ranks.saturating_add(other.ranks),
                size,
                failed: self.failed || other.failed,
                quiescence: (self.quiescence.zip(other.quiescence)).map(|(one, other)| {
                    Quiescence {
                        waiting: one.waiting && other.waiting,
                        finalizing: one.finalizing && other.finalizing,
                        done: one.done && other.done,
                    }
                }),
                resumptions: self.resumptions.wrapping_add(other.resumptions),
                repetition: self.repetition.or(other.repetition),
            },
        };
        self.size = size;
    }
}

/// What holds for all ranks of a host that stands still.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quiescence {
    /// They wait in MPI or for a lock, or are finalizing.
    pub waiting: bool,
    /// They are in or past `MPI_Finalize`.
    pub finalizing: bool,
    /// They are past it.
    pub done: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_stand_still_together_only_if_each_with_ranks_does() {
        let host = |ranks, waiting: Option<bool>| Status {
            ranks,
            quiescence: waiting.map(|waiting| Quiescence {
                waiting,
                ..Quiescence::default()
            }),
            ..Status::default()
        };
        for (mut one, other, both) in [
            (host(0, None), host(2, Some(true)), host(2, Some(true))),
            (host(2, Some(true)), host(0, None), host(2, Some(true))),
            (host(1, Some(true)), host(2, None), host(3, None)),
            (
                host(1, Some(true)),
                host(2, Some(false)),
                host(3, Some(false)),
            ),
        ] {
            one.merge(other);
            assert_eq!(one, both);
        }
    }
}
