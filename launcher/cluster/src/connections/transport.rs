//! What the pool needs of processes and sockets, behind a trait so that tests need neither.

use std::io;
use std::process::Command;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use crossbeam_channel::Sender;
use whyhang_model::gap::LaunchFailure;
use whyhang_protocol::wire::WireError;
use whyhang_protocol::{Event, Identity, Request};

pub trait Transport: Send {
    /// That of this host.
    fn identity(&self) -> Identity;

    fn start_local(&mut self, id: AgentId, events: &EventSender) -> Result<Sender<Request>>;

    /// Runs a command whose standard input and output lead to one agent.
    fn start_piped(&mut self, command: Command, reporter: AttemptReporter) -> io::Result<()>;

    /// Runs a command whose tasks connect back to us. The addresses are added to its words.
    fn start_calling_back(&mut self, command: Command, reporter: AttemptReporter)
    -> io::Result<()>;

    /// Takes no more connections for this attempt. Its command is stopped unless `keep` is set.
    fn finish_attempt(&mut self, attempt: usize, keep: bool);

    /// It grows whenever a host takes more of a copy of this program.
    fn copy_progress(&self) -> u64;

    /// Forgets the commands that have ended. It is called once for each heartbeat.
    fn reap(&mut self);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AgentId(u64);

impl AgentId {
    pub(super) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

/// An agent's event, or why its link has ended.
pub type Received = (AgentId, Result<Event, WireError>);
pub type EventSender = Sender<Received>;

/// A link whose agent has said who it is.
pub struct Link {
    pub id: AgentId,
    pub identity: Identity,
    pub requests: Box<dyn RequestSender>,
}

/// Dropping it closes the link.
pub trait RequestSender: Send {
    /// It never waits. A link that has failed says so among the events.
    fn send(&self, request: Request);
}

impl RequestSender for Sender<Request> {
    fn send(&self, request: Request) {
        let _ = Sender::send(self, request);
    }
}

/// Tells the pool how one attempt to start agents is going.
#[derive(Clone)]
pub struct AttemptReporter {
    pub attempt: usize,
    pub(super) results: Sender<(usize, Result<Link, LaunchFailure>)>,
    /// Where the events of the attempt's agents go.
    pub events: EventSender,
}

impl AttemptReporter {
    /// If the pool no longer waits for it, the link is closed.
    pub fn connected(&self, link: Link) {
        let _ = self.results.send((self.attempt, Ok(link)));
    }

    pub fn failed(&self, failure: LaunchFailure) {
        let _ = self.results.send((self.attempt, Err(failure)));
    }
}
