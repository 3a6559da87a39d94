//! A clock and a transport that follow a script. Time passes only while the pool waits.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use crossbeam_channel::{Receiver, Select, Sender, TryRecvError, unbounded};
use whyhang_agent::schedulers::SchedulerInfo;
use whyhang_protocol::link::HEARTBEAT;
use whyhang_protocol::wire::WireError;
use whyhang_protocol::{Event, HostRanks, Identity, Request, SchedulerJob};

use crate::connections::AgentPool;
use crate::connections::child::failure_of_line;
use crate::connections::clock::Clock;
use crate::connections::transport::{AgentId, AttemptReporter, EventSender, Link, Transport};
use crate::hosts::Hosts;
use crate::process::variables::Variable;
use crate::schedulers::{Allocation, ListedJob, Scheduler, StepKind, Steps};

pub const HERE: &str = "login";
pub const TIMEOUT: Duration = Duration::from_secs(8);

/// What a command does about one host. Without any, it hangs.
#[derive(Clone, Copy)]
pub enum Launch {
    ConnectsAfter(Duration),
    /// It takes a copy of the program all that time, and then connects.
    CopiesFor(Duration),
    FailsWith(&'static str),
    CannotSpawn,
}

pub const CONNECTS: Launch = Launch::ConnectsAfter(Duration::ZERO);

/// How an agent reacts to a request.
pub enum Reply {
    Send(Event),
    BreakLink(WireError),
    /// It sends nothing more, not even heartbeats.
    Freeze,
}

type Responder = Box<dyn Fn(&str, &Request) -> Vec<Reply> + Send>;

struct FakeAgent {
    host: String,
    id: AgentId,
    /// None for this host's own.
    attempt: Option<usize>,
    requests: Receiver<Request>,
    events: EventSender,
    is_frozen: bool,
}

#[derive(Default)]
struct State {
    elapsed: Duration,
    last_heartbeat: Duration,
    copies_until: Duration,
    /// By program and host.
    launches: BTreeMap<(String, String), Launch>,
    machines: BTreeMap<String, String>,
    responder: Option<Responder>,
    arriving: Vec<(Duration, String, AttemptReporter)>,
    agents: Vec<FakeAgent>,
    /// The time of a pause of our own process, and its length.
    suspension: Option<(Duration, Duration)>,
    open_attempts: BTreeMap<usize, String>,
    started: Vec<(u64, String)>,
    stopped: Vec<String>,
}

#[derive(Clone)]
pub struct FakeCluster(Instant, Arc<Mutex<State>>);

impl FakeCluster {
    /// Each entry says what a program does about a host.
    pub fn new(launches: &[(&str, &str, Launch)]) -> Self {
        let launches =
            (launches.iter()).map(|&(program, host, it)| ((program.into(), host.into()), it));
        let state = State {
            launches: launches.collect(),
            ..State::default()
        };
        Self(Instant::now(), Arc::new(Mutex::new(state)))
    }

    pub fn pool(&self) -> AgentPool {
        AgentPool::with(TIMEOUT, Box::new(self.clone()), Box::new(self.clone()))
    }

    /// `responder` gets the agent's host and the request.
    pub fn respond(&self, responder: impl Fn(&str, &Request) -> Vec<Reply> + Send + 'static) {
        self.state().responder = Some(Box::new(responder));
    }

    pub fn alias(&self, name: &str, machine: &str) {
        self.state().machines.insert(name.into(), machine.into());
    }

    pub fn suspend(&self, at: Duration, length: Duration) {
        self.state().suspension = Some((at, length));
    }

    /// Kills the agents of a command, as a scheduler does.
    pub fn end(&self, command: &str) {
        let mut state = self.state();
        let attempt = state.started.iter().position(|(_, it)| it == command);
        for agent in (state.agents).extract_if(.., |it| it.attempt == Some(attempt.unwrap())) {
            let _ = agent.events.send((agent.id, Err(WireError::Closed)));
        }
    }

    pub fn elapsed(&self) -> Duration {
        self.state().elapsed
    }

    /// Each command as its program and hosts, after the whole second in which it was started.
    pub fn started(&self) -> Vec<String> {
        Vec::from_iter(
            self.state()
                .started
                .iter()
                .map(|(second, command)| format!("{second}: {command}")),
        )
    }

    pub fn stopped(&self) -> Vec<String> {
        self.state().stopped.clone()
    }

    /// The hosts of the agents whose links are open.
    pub fn linked_hosts(&self) -> Vec<String> {
        let mut state = self.state();
        state.serve_requests();
        Vec::from_iter(state.agents.iter().map(|agent| agent.host.clone()))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.1.lock().unwrap()
    }

    fn start(&self, command: &Command, hosts: &str, reporter: AttemptReporter) -> io::Result<()> {
        let (mut state, program) = (self.state(), command.get_program().display().to_string());
        let (now, name) = (state.elapsed, format!("{program} {hosts}"));
        state.started.push((now.as_secs(), name.clone()));
        for host in hosts.split(',') {
            match state.launches.get(&(program.clone(), host.into())) {
                Some(&Launch::ConnectsAfter(delay)) => {
                    state
                        .arriving
                        .push((now + delay, host.into(), reporter.clone()));
                }
                Some(&Launch::CopiesFor(time)) => {
                    state.copies_until = now + time;
                    (state.arriving).push((now + time, host.into(), reporter.clone()));
                }
                Some(&Launch::FailsWith(line)) => reporter.failed(failure_of_line(line.into())),
                Some(Launch::CannotSpawn) => return Err(io::Error::other("no such file")),
                None => {}
            }
        }
        state.open_attempts.insert(reporter.attempt, name);
        Ok(())
    }
}

impl State {
    fn add_agent(
        &mut self,
        host: &str,
        id: AgentId,
        attempt: Option<usize>,
        events: &EventSender,
    ) -> Sender<Request> {
        let (sender, requests) = unbounded();
        let (host, events) = (host.to_owned(), events.clone());
        self.agents.push(FakeAgent {
            host,
            id,
            attempt,
            requests,
            events,
            is_frozen: false,
        });
        sender
    }

    fn serve_requests(&mut self) {
        self.agents.retain_mut(|agent| {
            loop {
                let request = match agent.requests.try_recv() {
                    Ok(request) => request,
                    Err(error) => return error == TryRecvError::Empty,
                };
                for reply in self
                    .responder
                    .iter()
                    .flat_map(|it| it(&agent.host, &request))
                {
                    match reply {
                        Reply::Send(event) => agent.events.send((agent.id, Ok(event))).unwrap(),
                        Reply::BreakLink(error) => {
                            agent.events.send((agent.id, Err(error))).unwrap()
                        }
                        Reply::Freeze => agent.is_frozen = true,
                    }
                }
            }
        });
    }

    /// Does all that is due by now.
    fn act(&mut self) {
        let now = self.elapsed;
        for (_, host, reporter) in Vec::from_iter(self.arriving.extract_if(.., |it| it.0 <= now)) {
            let id = AgentId::new();
            let requests =
                Box::new(self.add_agent(&host, id, Some(reporter.attempt), &reporter.events));
            let identity = identity(&host, self.machines.get(&host).unwrap_or(&host));
            reporter.connected(Link {
                id,
                identity,
                requests,
            });
        }
        self.serve_requests();
        if now >= self.last_heartbeat + HEARTBEAT {
            self.last_heartbeat = now;
            for agent in self.agents.iter().filter(|agent| !agent.is_frozen) {
                let _ = agent.events.try_send((agent.id, Ok(Event::Alive)));
            }
        }
    }
}

fn identity(host: &str, machine: &str) -> Identity {
    Identity {
        processor: "fake".into(),
        machine: machine.into(),
        names: vec![host.into()],
        task: None,
    }
}

impl Clock for FakeCluster {
    fn now(&self) -> Instant {
        self.0 + self.elapsed()
    }

    fn wait(&self, channels: &mut Select, deadline: Instant) {
        const STEP: Duration = Duration::from_millis(10);
        let mut state = self.state();
        loop {
            state.act();
            if channels.try_ready().is_ok() || self.0 + state.elapsed >= deadline {
                return;
            }
            state.elapsed += STEP;
            let now = state.elapsed;
            if let Some((_, length)) = state.suspension.take_if(|(at, _)| *at <= now) {
                // The agents were suspended too, so nothing has come from them meanwhile.
                state.elapsed += length;
                state.last_heartbeat += length;
                return;
            }
        }
    }
}

/// Both the remote shell and [`FakeScheduler`] have their hosts as the first argument.
fn hosts_of(command: &Command) -> String {
    command.get_args().next().unwrap().display().to_string()
}

impl Transport for FakeCluster {
    fn identity(&self) -> Identity {
        identity(HERE, HERE)
    }

    fn start_local(&mut self, id: AgentId, events: &EventSender) -> Result<Sender<Request>> {
        Ok(self.state().add_agent(HERE, id, None, events))
    }

    fn start_piped(&mut self, command: Command, reporter: AttemptReporter) -> io::Result<()> {
        self.start(&command, &hosts_of(&command), reporter)
    }

    fn start_calling_back(
        &mut self,
        command: Command,
        reporter: AttemptReporter,
    ) -> io::Result<()> {
        self.start(&command, &hosts_of(&command), reporter)
    }

    fn finish_attempt(&mut self, attempt: usize, keep: bool) {
        let mut state = self.state();
        let name = state.open_attempts.remove(&attempt);
        state.stopped.extend(name.filter(|_| !keep));
    }

    fn copy_progress(&self) -> u64 {
        let state = self.state();
        state.elapsed.min(state.copies_until).as_secs()
    }

    fn reap(&mut self) {}
}

/// Its commands are `shared HOST,..` for all hosts and `single HOST` for one. It answers no question.
pub struct FakeScheduler;

impl Scheduler for FakeScheduler {
    fn info(&self) -> &'static SchedulerInfo {
        unreachable!("starting agents needs only commands")
    }

    fn programs(&self) -> &'static [&'static str] {
        &[]
    }

    fn parse_job(&self, _: &str) -> Result<SchedulerJob, String> {
        Err("it has no jobs".into())
    }

    fn allocation(&'static self, _: &str) -> Result<Allocation> {
        bail!("it has no jobs")
    }

    fn running_jobs(&self) -> Result<Vec<ListedJob>> {
        Ok(Vec::new())
    }

    fn steps(&'static self) -> Option<&'static dyn Steps> {
        Some(self)
    }
}

impl Steps for FakeScheduler {
    fn step_hosts(&self, _: &Allocation, _: &str) -> Result<Hosts> {
        bail!("it has no steps")
    }

    fn step_tasks(&self, _: &str, _: &str) -> Option<HostRanks> {
        None
    }

    fn can_start_steps(&self, lasting: bool) -> bool {
        !lasting
    }

    fn step_command(&self, _: &str, hosts: &[&str], kind: StepKind) -> Command {
        let mut command = Command::new(match kind {
            StepKind::Detached | StepKind::Mpi(_) => "shared",
            StepKind::Piped | StepKind::Terminal => "single",
        });
        command.arg(hosts.join(","));
        command
    }

    fn export_variables(&self, _: &mut [OsString], _: &[Variable]) -> Option<Variable> {
        None
    }
}
