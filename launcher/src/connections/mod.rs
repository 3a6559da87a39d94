//! The agents of all hosts, and the links to them.

mod call_back;
mod child;
mod connect;
mod daemons;
pub mod launch_method;
pub mod mpirun;
mod piped;
mod program;

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use crossbeam_channel::{Receiver, Sender, at, bounded, never, select};
use whyhang_agent::{TOOL_VARIABLE, uplink};
use whyhang_model::debug::Facts;
use whyhang_protocol::link::{self, HEARTBEAT, Input, Output};
use whyhang_protocol::wire::WireError;
use whyhang_protocol::{Event, Identity, Quiescence, Request, Status, same_host};

use self::child::Child;
use crate::connections::launch_method::Way;

/// An agent speaks every second, however slow its work is.
const LOCAL_SILENCE: Duration = Duration::from_secs(15);
const QUEUED_EVENTS: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct AgentId(u64);

/// Why a host has no agent.
#[derive(Clone)]
pub struct Trouble {
    pub why: String,
    /// It speaks against the host, and not against the way in which we tried.
    pub is_silence: bool,
}

struct Agent {
    name: String,
    machine: String,
    /// Closing the link tells the agent to exit, also when this process is killed.
    requests: Result<Sender<Request>, Trouble>,
    /// Heartbeats are counted and not timed, since we may be suspended ourselves.
    missed: u32,
    patience: Duration,
    status: Option<Status>,
    /// How it was started, unless it is ours alone.
    way: Option<Way>,
}

type Note = (AgentId, Result<Event, WireError>);

/// A link whose agent has said who it is.
struct Arrival {
    id: AgentId,
    identity: Identity,
    requests: Sender<Request>,
}

pub struct Fleet {
    agents: BTreeMap<AgentId, Agent>,
    local: Option<AgentId>,
    own: Identity,
    /// The other hosts, by each name that they were asked for.
    hosts: BTreeMap<String, Result<AgentId, Trouble>>,
    /// How long another host may keep us waiting.
    patience: Duration,
    children: Vec<Child>,
    post: Sender<Note>,
    notes: Receiver<Note>,
    next_beat: Instant,
    /// What debugged ranks have done, in the order in which each agent told it.
    changes: Vec<(AgentId, Facts)>,
}

impl Fleet {
    pub fn new(patience: Duration) -> Self {
        let (post, notes) = bounded(QUEUED_EVENTS);
        Self {
            agents: BTreeMap::new(),
            local: None,
            own: uplink::identity(),
            hosts: BTreeMap::new(),
            patience,
            children: Vec::new(),
            post,
            notes,
            next_beat: Instant::now(),
            changes: Vec::new(),
        }
    }

    /// This host's agent, which is started if need be.
    pub fn local(&mut self) -> Result<AgentId> {
        if let Some(id) = self.local.filter(|&id| self.trouble(id).is_none()) {
            return Ok(id);
        }
        // This very program, even if it was upgraded while a job ran. In a process group of its
        // own, so that Ctrl-Z cannot suspend it while it holds ranks.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("whyhang").arg("agent").env(TOOL_VARIABLE, "1");
        command
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut child = Child::start(command, |_| ())
            .context("cannot start the agent; check that /proc is mounted, and `ulimit -u`")?;
        let (input, output) = child.pipes().context("the agent has no pipes")?;
        self.children.push(child);
        let (id, post) = (AgentId::new(), self.post.clone());
        let requests = link::start_receiving(input, move |event| post.send((id, event)).is_ok())
            .and_then(|()| link::start_sending(output))
            .context("cannot start a thread; check `ulimit -u`")?;
        let identity = self.own.clone();
        self.admit(
            Arrival {
                id,
                identity,
                requests,
            },
            "this host",
            LOCAL_SILENCE,
        );
        Ok(*self.local.insert(id))
    }

    fn admit(&mut self, arrival: Arrival, name: &str, patience: Duration) -> &mut Agent {
        let agent = Agent {
            name: name.to_owned(),
            machine: arrival.identity.machine,
            requests: Ok(arrival.requests),
            missed: 0,
            patience,
            status: None,
            way: None,
        };
        self.agents.entry(arrival.id).or_insert(agent)
    }

    pub fn is_local(&self, id: AgentId) -> bool {
        self.agents[&id].machine == self.own.machine
    }

    pub fn is_here(&self, host: &str) -> bool {
        host == "localhost" || self.own.names.iter().any(|own| same_host(own, host))
    }

    pub fn name(&self, id: AgentId) -> &str {
        &self.agents[&id].name
    }

    pub fn way_to(&self, id: AgentId) -> Option<&Way> {
        self.agents[&id].way.as_ref()
    }

    pub fn trouble(&self, id: AgentId) -> Option<&Trouble> {
        self.agents[&id].requests.as_ref().err()
    }

    /// None if it was never tried.
    pub fn agent_on(&self, host: &str) -> Option<Result<AgentId, &Trouble>> {
        let local = self.local.filter(|_| self.is_here(host)).map(Ok);
        let found = local.or_else(|| Some(self.hosts.get(host)?.as_ref().copied()))?;
        Some(found.and_then(|id| self.trouble(id).map_or(Ok(id), Err)))
    }

    pub fn has_failed_to_reach(&self, host: &str) -> bool {
        self.hosts.get(host).is_some_and(Result::is_err)
    }

    pub fn is_untroubled(&self) -> bool {
        self.hosts.values().all(Result::is_ok)
    }

    /// Hosts that could not be reached count as never tried.
    pub fn forget_troubles(&mut self) {
        self.hosts.retain(|_, agent| agent.is_ok());
    }

    pub fn living(&self) -> Vec<AgentId> {
        let living = self
            .agents
            .iter()
            .filter(|(_, agent)| agent.requests.is_ok());
        living.map(|(&id, _)| id).collect()
    }

    pub fn statuses(&self) -> impl Iterator<Item = Status> + Clone {
        self.agents.values().filter_map(|agent| agent.status)
    }

    pub fn tell(&self, id: AgentId, request: &Request) {
        if let Ok(requests) = &self.agents[&id].requests {
            let _ = requests.send(request.clone());
        }
    }

    /// Hands each answer to `take`, until that says of every agent that it is done, or the agent
    /// is lost. Other hosts get `work` for that, and twelve times their patience.
    pub fn ask(
        &mut self,
        ids: impl IntoIterator<Item = AgentId>,
        request: &Request,
        work: Duration,
        mut take: impl FnMut(AgentId, Event) -> bool,
    ) {
        let mut busy: BTreeSet<_> = ids.into_iter().collect();
        busy.iter().for_each(|&id| self.tell(id, request));
        let mut left = work + self.patience * 12;
        while let Some(&first) = busy.first() {
            if self.trouble(first).is_some() {
                busy.pop_first();
            } else if let Ok(note) = self.notes.recv_deadline(self.next_beat) {
                let answer = self.absorb(note).filter(|(id, _)| busy.contains(id));
                if let Some((id, event)) = answer
                    && take(id, event)
                {
                    busy.remove(&id);
                }
            }
            if self.beat() {
                left = left.saturating_sub(HEARTBEAT);
                let late = busy
                    .iter()
                    .filter(|&&id| left.is_zero() && !self.is_local(id));
                for id in Vec::from_iter(late.copied()) {
                    self.lose(id, "the agent was too slow".to_owned(), true);
                }
            }
        }
    }

    /// Waits for one thing to happen: news from an agent, an order, or the time `until`.
    pub fn idle<T>(
        &mut self,
        orders: &Receiver<T>,
        until: Instant,
    ) -> Option<Result<T, crossbeam_channel::RecvError>> {
        select! {
            recv(orders) -> order => return Some(order),
            recv(self.notes) -> note => drop(note.map(|note| self.absorb(note))),
            recv(at(until.min(self.next_beat))) -> _ => {}
        }
        self.beat();
        None
    }

    /// Takes in what has arrived, without waiting.
    pub fn catch_up(&mut self) {
        for note in Vec::from_iter(self.notes.try_iter()) {
            self.absorb(note);
        }
        self.beat();
    }

    pub fn take_changes(&mut self) -> Vec<(AgentId, Facts)> {
        std::mem::take(&mut self.changes)
    }

    /// Gives back what is an answer.
    fn absorb(&mut self, (id, event): Note) -> Option<(AgentId, Event)> {
        let agent = self
            .agents
            .get_mut(&id)
            .filter(|agent| agent.requests.is_ok())?;
        agent.missed = 0;
        match event {
            Ok(Event::Alive) => {}
            Ok(Event::Status(status)) => agent.status = Some(status),
            Ok(Event::Changed(facts)) => self.changes.push((id, facts)),
            Ok(event) => return Some((id, event)),
            Err(WireError::Closed) => {
                self.lose(id, "the agent was killed or crashed".into(), false)
            }
            Err(error) => self.lose(id, format!("the link to the agent failed: {error}"), false),
        }
        None
    }

    /// Gives up agents that have been silent for too long. Says whether a beat was due.
    fn beat(&mut self) -> bool {
        if Instant::now() >= self.next_beat {
            self.next_beat = Instant::now() + HEARTBEAT;
            for id in self.living() {
                let agent = self.agents.get_mut(&id).expect("it was just listed");
                agent.missed += 1;
                if HEARTBEAT * agent.missed > agent.patience + HEARTBEAT {
                    let why = format!(
                        "the agent was silent for {} s",
                        agent.patience.as_secs_f64()
                    );
                    self.lose(id, why, true);
                }
            }
            self.children.retain_mut(Child::is_running);
            return true;
        }
        false
    }

    /// The ranks of a host that `hangs` are taken to be still there, and to stand still.
    fn lose(&mut self, id: AgentId, why: String, hangs: bool) {
        if let Some(agent) = self
            .agents
            .get_mut(&id)
            .filter(|agent| agent.requests.is_ok())
        {
            let is_silence = true;
            agent.requests = Err(Trouble { why, is_silence });
            agent.status = agent.status.filter(|_| hangs).map(|status| Status {
                quiescence: Some(Quiescence::default()),
                ..status
            });
        }
    }
}

impl AgentId {
    fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

/// Starts a link to another host. `arrive` is called if its agent says who it is.
fn greet(
    (input, output): (Input, Output),
    post: Sender<Note>,
    arrive: impl FnOnce(Arrival) + Send + 'static,
) -> std::io::Result<()> {
    let id = AgentId::new();
    let mut unintroduced = Some((link::start_sending(output)?, arrive));
    link::start_receiving(input, move |event| match (event, unintroduced.take()) {
        (event, None) => post.send((id, event)).is_ok(),
        (Ok(Event::Hello(identity)), Some((requests, arrive))) => {
            arrive(Arrival {
                id,
                identity,
                requests,
            });
            true
        }
        (Ok(Event::Alive), waiting) => {
            unintroduced = waiting;
            true
        }
        _ => false,
    })
}

impl Drop for Fleet {
    fn drop(&mut self) {
        self.agents.clear();
        self.notes = never();
        child::end_all(std::mem::take(&mut self.children));
    }
}
