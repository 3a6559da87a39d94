//! The agents that whyhang has: asking them, hearing from them, and giving them up.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::Result;
use crossbeam_channel::{Receiver, RecvError, Select, TryRecvError, bounded};
use whyhang_model::debug::Facts;
use whyhang_model::gap::AgentFailure;
use whyhang_protocol::link::HEARTBEAT;
use whyhang_protocol::wire::WireError;
use whyhang_protocol::{Event, Identity, Quiescence, Request, Status, log, same_host};
use whyhang_target::panics;

use super::clock::{Clock, SystemClock};
use super::failure::{HostFailure, link_error};
use super::launch_method::LaunchMethod;
use super::system::SystemTransport;
use super::transport::{AgentId, EventSender, Link, Received, RequestSender, Transport};

/// An agent sends a heartbeat every second, however slow its work is.
const LOCAL_TIMEOUT: Duration = Duration::from_secs(15);
/// An agent on another host that still sends heartbeats gets this many timeouts for an answer.
const TIMEOUTS_PER_ANSWER: u32 = 12;
const QUEUED_EVENTS: usize = 1024;
/// The program of the MPI daemons, and the machine of the one agent that they stand for.
pub(super) const DAEMONS: &str = "whyhang-mpi";

struct Agent {
    name: String,
    machine: String,
    processor: String,
    /// Closing the link tells the agent to exit, also when this process is killed.
    requests: Result<Box<dyn RequestSender>, HostFailure>,
    /// They are counted and not timed, since we may be suspended ourselves.
    missed_heartbeats: u32,
    timeout: Duration,
    status: Option<Status>,
    /// None for this host's own agent, and for the MPI daemons.
    method: Option<LaunchMethod>,
}

pub struct AgentPool {
    agents: BTreeMap<AgentId, Agent>,
    local: Option<AgentId>,
    identity: Identity,
    /// The other hosts, by each name that they were asked for.
    pub(super) hosts: BTreeMap<String, Result<AgentId, HostFailure>>,
    /// How long another host may keep us waiting.
    pub(super) timeout: Duration,
    pub(super) event_sender: EventSender,
    events: Receiver<Received>,
    next_heartbeat: Instant,
    /// What debugged ranks have done, in the order in which each agent told it.
    changes: Vec<(AgentId, Facts)>,
    pub(super) clock: Box<dyn Clock>,
    /// It is dropped last, since it waits for processes that end once their links are closed.
    pub(super) transport: Box<dyn Transport>,
}

impl AgentPool {
    pub fn new(timeout: Duration) -> Self {
        Self::with(
            timeout,
            Box::new(SystemClock),
            Box::<SystemTransport>::default(),
        )
    }

    pub(super) fn with(
        timeout: Duration,
        clock: Box<dyn Clock>,
        transport: Box<dyn Transport>,
    ) -> Self {
        let (event_sender, events) = bounded(QUEUED_EVENTS);
        Self {
            agents: BTreeMap::new(),
            local: None,
            identity: transport.identity(),
            hosts: BTreeMap::new(),
            timeout,
            event_sender,
            events,
            next_heartbeat: clock.now(),
            changes: Vec::new(),
            clock,
            transport,
        }
    }

    /// This host's agent, which is started if need be.
    pub fn local(&mut self) -> Result<AgentId> {
        if let Some(id) = self.local.filter(|&id| self.failure(id).is_none()) {
            return Ok(id);
        }
        let (id, identity) = (AgentId::new(), self.identity.clone());
        let requests = Box::new(self.transport.start_local(id, &self.event_sender)?);
        self.admit(
            Link {
                id,
                identity,
                requests,
            },
            "this host",
            None,
            LOCAL_TIMEOUT,
        );
        Ok(*self.local.insert(id))
    }

    pub(super) fn admit(
        &mut self,
        link: Link,
        name: &str,
        method: Option<LaunchMethod>,
        timeout: Duration,
    ) {
        tracing::debug!(host = name, "an agent has connected");
        if let Some(level) = log::level() {
            link.requests.send(Request::Log(level));
        }
        let agent = Agent {
            name: name.to_owned(),
            machine: link.identity.machine,
            processor: link.identity.processor,
            requests: Ok(link.requests),
            missed_heartbeats: 0,
            timeout,
            status: None,
            method,
        };
        self.agents.insert(link.id, agent);
    }

    /// For when a machine has connected anew. Returns the living agent that it has already, under
    /// another name. The statuses of its lost agents are out of date.
    pub(super) fn note_machine(&mut self, machine: &str) -> Option<AgentId> {
        let mut known = (self.agents.iter_mut()).filter(|(_, agent)| agent.machine == machine);
        known.find_map(|(&id, agent)| {
            agent.status = agent.status.filter(|_| agent.requests.is_ok());
            agent.requests.is_ok().then_some(id)
        })
    }

    pub fn is_local(&self, id: AgentId) -> bool {
        self.agents[&id].machine == self.identity.machine
    }

    pub fn is_here(&self, host: &str) -> bool {
        host == "localhost" || self.identity.names.iter().any(|own| same_host(own, host))
    }

    pub fn name(&self, id: AgentId) -> &str {
        &self.agents[&id].name
    }

    pub fn launch_method(&self, id: AgentId) -> Option<&LaunchMethod> {
        self.agents[&id].method.as_ref()
    }

    /// Set once the agent is lost.
    pub fn failure(&self, id: AgentId) -> Option<&HostFailure> {
        self.agents[&id].requests.as_ref().err()
    }

    /// None if the host was never tried.
    pub fn agent_on(&self, host: &str) -> Option<Result<AgentId, &HostFailure>> {
        let local = self.local.filter(|_| self.is_here(host)).map(Ok);
        let found = local.or_else(|| Some(self.hosts.get(host)?.as_ref().copied()))?;
        Some(found.and_then(|id| self.failure(id).map_or(Ok(id), Err)))
    }

    pub fn has_failed_to_connect(&self, host: &str) -> bool {
        self.hosts.get(host).is_some_and(Result::is_err)
    }

    pub fn has_connected_all(&self) -> bool {
        self.hosts.values().all(Result::is_ok)
    }

    /// Hosts that could not be reached count as never tried.
    pub fn forget_failures(&mut self) {
        self.hosts.retain(|_, agent| agent.is_ok());
    }

    pub fn living(&self) -> Vec<AgentId> {
        let living = self
            .agents
            .iter()
            .filter(|(_, agent)| agent.requests.is_ok());
        living.map(|(&id, _)| id).collect()
    }

    /// Whether some agent's host has another processor than this one.
    pub fn has_other_processors(&self) -> bool {
        (self.agents.values()).any(|agent| agent.processor != self.identity.processor)
    }

    pub fn statuses(&self) -> impl Iterator<Item = Status> + Clone {
        self.agents.values().filter_map(|agent| agent.status)
    }

    pub fn tell(&self, id: AgentId, request: &Request) {
        if let Ok(requests) = &self.agents[&id].requests {
            requests.send(request.clone());
        }
    }

    /// Hands each answer to `take`, until that says of every agent that it is done, or the agent
    /// is lost. `work` is how long the request itself has an agent wait, such as between samples.
    pub fn ask(
        &mut self,
        ids: impl IntoIterator<Item = AgentId>,
        request: &Request,
        work: Duration,
        mut take: impl FnMut(AgentId, Event) -> bool,
    ) {
        let mut busy: BTreeSet<_> = ids.into_iter().collect();
        busy.iter().for_each(|&id| self.tell(id, request));
        let mut left = work + self.timeout * TIMEOUTS_PER_ANSWER;
        while let Some(&first) = busy.first() {
            if self.failure(first).is_some() {
                busy.pop_first();
            } else if let Some(received) = self.clock.receive(&self.events, self.next_heartbeat) {
                let answer = self.receive(received).filter(|(id, _)| busy.contains(id));
                if let Some((id, event)) = answer
                    && take(id, event)
                {
                    busy.remove(&id);
                }
            }
            if self.count_heartbeat() {
                left = left.saturating_sub(HEARTBEAT);
                let late = busy
                    .iter()
                    .filter(|&&id| left.is_zero() && !self.is_local(id));
                for id in Vec::from_iter(late.copied()) {
                    self.lose(id, AgentFailure::TooSlow);
                }
            }
        }
    }

    /// Waits for one thing to happen: an agent's event, a message on `other`, which is returned, or
    /// the time `until`.
    pub fn idle<T>(&mut self, other: &Receiver<T>, until: Instant) -> Option<Result<T, RecvError>> {
        let mut channels = Select::new();
        channels.recv(other);
        channels.recv(&self.events);
        self.clock
            .wait(&mut channels, until.min(self.next_heartbeat));
        match other.try_recv() {
            Ok(message) => return Some(Ok(message)),
            Err(TryRecvError::Disconnected) => return Some(Err(RecvError)),
            Err(TryRecvError::Empty) => {}
        }
        if let Ok(received) = self.events.try_recv() {
            self.receive(received);
        }
        self.count_heartbeat();
        None
    }

    /// Takes in what has arrived, without waiting.
    pub fn catch_up(&mut self) {
        for received in Vec::from_iter(self.events.try_iter()) {
            self.receive(received);
        }
        self.count_heartbeat();
    }

    pub fn take_changes(&mut self) -> Vec<(AgentId, Facts)> {
        std::mem::take(&mut self.changes)
    }

    /// Returns the event if it is the answer to a request.
    fn receive(&mut self, (id, event): Received) -> Option<(AgentId, Event)> {
        let agent = self
            .agents
            .get_mut(&id)
            .filter(|agent| agent.requests.is_ok())?;
        agent.missed_heartbeats = 0;
        match event {
            Ok(Event::Alive) => {}
            Ok(Event::Log(line)) => log::write(line),
            Ok(Event::Panicked(panic)) => panics::report(panic),
            Ok(Event::Began(began)) => whyhang_protocol::activity::report(began),
            Ok(Event::Status(status)) => agent.status = Some(status),
            Ok(Event::Changed(facts)) => self.changes.push((id, facts)),
            Ok(event) => return Some((id, event)),
            Err(WireError::Closed) => self.lose(id, AgentFailure::Died),
            Err(error) => self.lose(id, AgentFailure::LinkFailed(link_error(error))),
        }
        None
    }

    /// Gives up the agents that have been silent for too long. Returns whether a heartbeat was due.
    fn count_heartbeat(&mut self) -> bool {
        let now = self.clock.now();
        if now < self.next_heartbeat {
            return false;
        }
        self.next_heartbeat = now + HEARTBEAT;
        for agent in self
            .agents
            .values_mut()
            .filter(|agent| agent.requests.is_ok())
        {
            agent.missed_heartbeats += 1;
            if HEARTBEAT * agent.missed_heartbeats > agent.timeout + HEARTBEAT {
                agent.lose(AgentFailure::Silent(agent.timeout));
            }
        }
        self.transport.reap();
        true
    }

    pub(super) fn lose(&mut self, id: AgentId, cause: AgentFailure) {
        if let Some(agent) = self
            .agents
            .get_mut(&id)
            .filter(|agent| agent.requests.is_ok())
        {
            agent.lose(cause);
        }
    }
}

impl Agent {
    fn lose(&mut self, cause: AgentFailure) {
        tracing::debug!(host = self.name, ?cause, "an agent is lost");
        // The ranks of a host that hangs are taken to be still there, and to stand still.
        let hangs = matches!(cause, AgentFailure::Silent(_) | AgentFailure::TooSlow);
        // The daemons' hosts get agents of their own, which would count those ranks again.
        let hangs = hangs && self.machine != DAEMONS;
        self.status = self.status.filter(|_| hangs).map(|status| Status {
            quiescence: Some(Quiescence::default()),
            ..status
        });
        self.requests = Err(HostFailure {
            cause,
            is_silence: true,
        });
    }
}
