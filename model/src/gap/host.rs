//! Why a host, or the agent on it, gave nothing about a rank.

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum HostReason {
    /// The hosts seem to be down or hung.
    NoAnswer(FailedHosts),
    /// The hosts may be well, but no launch method has worked.
    NoAgent(FailedHosts),
    /// The agent was lost in the middle of its work.
    Interrupted(AgentFailure),
    /// This host has no agent, or has lost it.
    Agent(AgentFailure),
    /// The rank may be on a host that whyhang does not know of.
    NoProcessFound,
    /// Only the script that starts the rank's program is running.
    OnlyWrapper,
    /// The user has listed the processes, and the rank is not among them.
    NotListed,
    /// The rank is not under the debugger's control.
    NotDebugged,
    /// The launcher does not give the job's size.
    UnknownSize,
}

/// Some hosts without an agent. There may be thousands, so only the first few are named.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FailedHosts {
    pub names: Vec<String>,
    pub count: u64,
    /// That of the first host.
    pub failure: AgentFailure,
}

/// Why a host has no agent.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum AgentFailure {
    InvalidHostName,
    /// With the failures of the launch methods, in the order in which they failed.
    NotStarted(Vec<LaunchFailure>),
    /// Its link was closed.
    Died,
    LinkFailed(LinkError),
    /// It sent no heartbeat for this long.
    Silent(Duration),
    /// It sent heartbeats, but no answer in time.
    TooSlow,
    /// The command that started it failed on another host, and would have ended it.
    Replaced,
    UnexpectedAnswer,
}

/// Why one attempt to start an agent failed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum LaunchFailure {
    /// With the system's message.
    CannotSpawn {
        program: String,
        error: String,
    },
    /// The command has ended. This is the most telling line of its standard error.
    Message(String),
    /// The command has ended, and printed nothing.
    NoMessage {
        program: String,
    },
    Handshake(LinkError),
    TimedOut(Duration),
    OtherProcessor(MissingBuild),
}

/// A host has another processor than the launcher's, and lacks this release of whyhang for it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MissingBuild {
    pub host: String,
    /// As `uname -m` names it.
    pub processor: String,
    pub release: String,
    /// Another release that does run there.
    pub found: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum LinkError {
    Closed,
    OtherRelease,
    /// The other side lacks the key, or the data was changed on the way.
    Unauthenticated,
    MessageTooLarge {
        limit: u32,
    },
    Malformed,
    /// With the system's message.
    Io(String),
}

impl AgentFailure {
    pub fn missing_build(&self) -> Option<&MissingBuild> {
        let Self::NotStarted(attempts) = self else {
            return None;
        };
        attempts.iter().find_map(|attempt| match attempt {
            LaunchFailure::OtherProcessor(missing) => Some(missing),
            _ => None,
        })
    }
}

impl FailedHosts {
    pub const MAX_NAMES: usize = 3;

    /// None if there are no hosts.
    pub fn new<'a>(
        hosts: impl IntoIterator<Item = (&'a String, &'a AgentFailure)>,
    ) -> Option<Self> {
        let hosts = Vec::from_iter(hosts);
        let named = hosts.iter().take(Self::MAX_NAMES);
        Some(Self {
            names: named.map(|&(name, _)| name.clone()).collect(),
            count: hosts.len() as u64,
            failure: hosts.first()?.1.clone(),
        })
    }
}
