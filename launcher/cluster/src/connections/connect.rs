//! Starting agents on other hosts. The launch methods are tried in order: a host gets the next one
//! when the last has failed, or has kept it waiting for a quarter of the timeout.
//!
//! Schedulers and mpirun soon end all tasks of a command if one could not start. So the hosts that
//! such a command has reached get spare agents while the others are still waited for.

use std::time::{Duration, Instant};

use crossbeam_channel::{Sender, unbounded};
use whyhang_model::gap::{AgentFailure, LaunchFailure};
use whyhang_protocol::{Identity, same_host};

use super::failure::{self, HostFailure};
use super::launch_method::LaunchMethod;
use super::piped;
use super::pool::AgentPool;
use super::program::Program;
use super::transport::{AgentId, AttemptReporter, Link};
use crate::hosts;
use crate::schedulers::StepKind;

/// How many remote shells may have been started within the last second, and not be through yet.
const MAX_STARTING: usize = 32;
const POLL_INTERVAL: Duration = Duration::from_millis(50);

struct PendingHost<'a> {
    name: &'a str,
    /// The index of the launch method that it gets next.
    next_method: usize,
    /// Its attempts that have not failed.
    pending_attempts: usize,
    last_attempt: Instant,
    failures: Vec<LaunchFailure>,
    agent: Option<AgentId>,
    spare: Option<Spare<'a>>,
}

/// A host's second agent. It joins the pool only if the command of the first still lacks a host
/// in the end.
struct Spare<'a> {
    first_agent: AgentId,
    first_attempt: usize,
    link: Option<(Link, &'a LaunchMethod)>,
}

impl<'a> PendingHost<'a> {
    fn new(name: &'a str, now: Instant) -> Self {
        Self {
            name,
            next_method: 0,
            pending_attempts: 0,
            last_attempt: now,
            failures: Vec::new(),
            agent: None,
            spare: None,
        }
    }

    fn round(&self) -> Round {
        match self.spare {
            None => Round::First,
            Some(_) => Round::Spare,
        }
    }
}

/// Each has its own timeout, so that spare agents do not prolong the wait for a lost host.
#[derive(Clone, Copy, PartialEq)]
enum Round {
    First,
    Spare,
}

const ROUNDS: [Round; 2] = [Round::First, Round::Spare];

/// One command that is to start agents. Hosts are given by their index in the [`Connector`].
struct Attempt<'a> {
    method: &'a LaunchMethod,
    hosts: Vec<usize>,
    started: Instant,
    connections: usize,
    /// The hosts whose agents in the pool came from it, and that have no spare.
    admitted: Vec<(usize, AgentId)>,
    has_failed: bool,
}

impl Attempt<'_> {
    fn is_complete(&self) -> bool {
        self.connections >= self.hosts.len()
    }
}

struct Connector<'a> {
    pool: &'a mut AgentPool,
    methods: &'a [LaunchMethod],
    hosts: Vec<PendingHost<'a>>,
    attempts: Vec<Attempt<'a>>,
    results: Sender<(usize, Result<Link, LaunchFailure>)>,
    /// Each round's timeout counts from here, so that many hosts may take longer than one.
    latest_progress: [Instant; ROUNDS.len()],
}

impl AgentPool {
    /// Afterwards `agent_on` answers for each of `hosts`. `on_agent` is called for each new agent.
    pub fn connect<'a>(
        &mut self,
        hosts: impl IntoIterator<Item = &'a String>,
        methods: &[LaunchMethod],
        on_agent: &dyn Fn(),
    ) {
        let lacks_agent =
            |host: &&String| !self.is_here(host) && self.agent_on(host).is_none_or(|a| a.is_err());
        let (names, invalid): (Vec<_>, Vec<_>) = hosts
            .into_iter()
            .filter(lacks_agent)
            .partition(|host| hosts::is_name(host));
        for name in invalid {
            let (cause, is_silence) = (AgentFailure::InvalidHostName, false);
            self.hosts
                .insert(name.clone(), Err(HostFailure { cause, is_silence }));
        }
        let names = Vec::from_iter(names.into_iter().map(String::as_str));
        Connector::run(self, &names, methods, on_agent);
    }
}

impl<'a> Connector<'a> {
    fn run(
        pool: &'a mut AgentPool,
        names: &[&'a str],
        methods: &'a [LaunchMethod],
        on_agent: &dyn Fn(),
    ) {
        let ((sender, results), now) = (unbounded(), pool.clock.now());
        let hosts = names.iter().map(|name| PendingHost::new(name, now));
        let mut connector = Self {
            pool,
            methods,
            hosts: hosts.collect(),
            attempts: Vec::new(),
            results: sender,
            latest_progress: [now; _],
        };
        let mut copied = connector.pool.transport.copy_progress();
        loop {
            connector.add_spares();
            let rounds = ROUNDS.into_iter();
            let rounds = Vec::from_iter(rounds.filter(|&it| connector.is_worth_waiting(it)));
            if rounds.is_empty() {
                break;
            }
            for round in rounds {
                connector.start_due_attempts(round);
            }
            let clock = &connector.pool.clock;
            let first = clock.receive(&results, clock.now() + POLL_INTERVAL);
            for (attempt, result) in first.into_iter().chain(results.try_iter()) {
                match result {
                    Ok(link) => connector.accept(attempt, link, on_agent),
                    Err(failure) => connector.note_failure(attempt, failure),
                }
            }
            // A host on a slow link is answering for as long as it takes its copy.
            let progress = connector.pool.transport.copy_progress();
            if std::mem::replace(&mut copied, progress) != progress {
                connector.latest_progress = [connector.pool.clock.now(); _];
            }
        }
        connector.finish();
    }

    /// How long a launch method has before the next one is tried beside it.
    fn head_start(&self) -> Duration {
        self.pool.timeout / 4
    }

    fn time_without_progress(&self, round: Round) -> Duration {
        self.pool.clock.now() - self.latest_progress[round as usize]
    }

    fn is_needless(&self, host: &PendingHost) -> bool {
        (host.spare.as_ref()).is_some_and(|spare| self.attempts[spare.first_attempt].is_complete())
    }

    fn lacks_agent(&self, host: &PendingHost, round: Round) -> bool {
        host.agent.is_none() && host.round() == round && !self.is_needless(host)
    }

    fn is_worth_waiting(&self, round: Round) -> bool {
        let may_connect = |host: &PendingHost| {
            self.lacks_agent(host, round)
                && (host.pending_attempts > 0 || host.next_method < self.methods.len())
        };
        self.hosts.iter().any(may_connect) && self.time_without_progress(round) < self.pool.timeout
    }

    /// It waits until agents have stopped coming, so that one command starts all spares.
    fn add_spares(&mut self) {
        if self.time_without_progress(Round::First) <= self.head_start()
            && self.is_worth_waiting(Round::First)
        {
            return;
        }
        let (now, attempts) = (self.pool.clock.now(), self.attempts.iter_mut().enumerate());
        for (first_attempt, attempt) in attempts.filter(|(_, it)| !it.is_complete()) {
            attempt.admitted.sort();
            for (host, first_agent) in attempt.admitted.drain(..) {
                self.hosts.push(PendingHost {
                    spare: Some(Spare {
                        first_agent,
                        first_attempt,
                        link: None,
                    }),
                    ..PendingHost::new(self.hosts[host].name, now)
                });
                self.latest_progress[Round::Spare as usize] = now;
            }
        }
    }

    fn start_due_attempts(&mut self, round: Round) {
        for (index, method) in self.methods.iter().enumerate() {
            let now = self.pool.clock.now();
            let is_due = |host: &PendingHost| {
                let waited = now - host.last_attempt.max(self.latest_progress[round as usize]);
                host.next_method == index
                    && self.lacks_agent(host, round)
                    && (host.pending_attempts == 0 || waited > self.head_start())
            };
            let due = Vec::from_iter((0..self.hosts.len()).filter(|&at| is_due(&self.hosts[at])));
            if !method.is_for_all() {
                let latest_first = self.attempts.iter().rev();
                let recent = latest_first.take_while(|it| (now - it.started).as_secs() < 1);
                let starting = recent
                    .filter(|it| it.connections == 0 && !it.has_failed)
                    .count();
                let allowed = due.into_iter().take(MAX_STARTING.saturating_sub(starting));
                allowed.for_each(|host| self.start(method, vec![host]));
            } else if !due.is_empty() {
                self.start(method, due);
            }
        }
    }

    fn start(&mut self, method: &'a LaunchMethod, hosts: Vec<usize>) {
        let started = self.pool.clock.now();
        let reporter = AttemptReporter {
            attempt: self.attempts.len(),
            results: self.results.clone(),
            events: self.pool.event_sender.clone(),
        };
        if let Err(failure) = self.spawn(method, &hosts, reporter.clone()) {
            reporter.failed(failure);
        }
        for &host in &hosts {
            let host = &mut self.hosts[host];
            if host.pending_attempts == 0 {
                self.latest_progress[host.round() as usize] = started;
            }
            host.next_method += 1;
            host.pending_attempts += 1;
            host.last_attempt = started;
        }
        self.attempts.push(Attempt {
            method,
            hosts,
            started,
            connections: 0,
            admitted: Vec::new(),
            has_failed: false,
        });
    }

    fn spawn(
        &mut self,
        method: &LaunchMethod,
        hosts: &[usize],
        reporter: AttemptReporter,
    ) -> Result<(), LaunchFailure> {
        let names = Vec::from_iter(hosts.iter().map(|&host| self.hosts[host].name));
        let command = (method.for_all(&names, StepKind::Detached))
            .or_else(|| method.for_one(names[0], &piped::script()));
        let program = command
            .as_ref()
            .map(|it| it.get_program().display().to_string());
        let (program, attempt) = (program.unwrap_or_default(), reporter.attempt);
        tracing::debug!(
            attempt,
            program,
            first = names[0],
            hosts = names.len(),
            "starting agents"
        );
        let transport = &mut self.pool.transport;
        let result = match command {
            Some(mut command) if method.is_for_all() => Program::own().and_then(|own| {
                command.args(own.for_any_processor()).arg("agent");
                transport.start_calling_back(command, reporter)
            }),
            Some(command) => transport.start_piped(command, reporter),
            None => Err(std::io::ErrorKind::Unsupported.into()),
        };
        result.map_err(|error| LaunchFailure::CannotSpawn {
            program,
            error: error.to_string(),
        })
    }

    fn accept(&mut self, attempt: usize, link: Link, on_agent: &dyn Fn()) {
        let attempt = &mut self.attempts[attempt];
        attempt.connections += 1;
        let index = identify(&attempt.hosts, &self.hosts, &link.identity);
        let Some(index) = index.filter(|&index| self.hosts[index].agent.is_none()) else {
            return;
        };
        let (host, pool) = (&mut self.hosts[index], &mut *self.pool);
        self.latest_progress[host.round() as usize] = pool.clock.now();
        if let Some(spare) = &mut host.spare {
            host.agent = Some(link.id);
            spare.link = Some((link, attempt.method));
            return;
        }
        let known = pool.note_machine(&link.identity.machine);
        host.agent = Some(known.unwrap_or(link.id));
        if known.is_none() {
            attempt.admitted.push((index, link.id));
            pool.admit(link, host.name, Some(attempt.method.clone()), pool.timeout);
        }
        on_agent();
    }

    fn note_failure(&mut self, number: usize, mut failure: LaunchFailure) {
        let attempt = &mut self.attempts[number];
        if std::mem::replace(&mut attempt.has_failed, true) {
            return;
        }
        tracing::debug!(attempt = number, ?failure, "an attempt has failed");
        if let (&[only], LaunchFailure::OtherProcessor(missing)) =
            (&attempt.hosts[..], &mut failure)
        {
            missing.host = self.hosts[only].name.into();
        }
        for &host in &attempt.hosts {
            let host = &mut self.hosts[host];
            host.pending_attempts -= 1;
            host.failures.push(failure.clone());
            if host.pending_attempts == 0 && failure::is_unknown_host(&failure) {
                host.next_method = usize::MAX;
            }
        }
    }

    fn finish(mut self) {
        let any_connected = self.hosts.iter().any(|host| host.agent.is_some());
        // A spare comes after its host's first agent, and so takes its place.
        for mut host in std::mem::take(&mut self.hosts) {
            if self.is_needless(&host) {
                continue;
            }
            if let Some(spare) = host.spare {
                self.pool.lose(spare.first_agent, AgentFailure::Replaced);
                if let Some((link, method)) = spare.link {
                    let timeout = self.pool.timeout;
                    (self.pool).admit(link, host.name, Some(method.clone()), timeout);
                }
            }
            // An mpirun waits for all of its hosts, so that says nothing against this one.
            let last = (host.next_method.checked_sub(1)).and_then(|last| self.methods.get(last));
            let by_mpirun = matches!(last, Some(LaunchMethod::Mpirun(_)));
            if host.pending_attempts > usize::from(by_mpirun) || host.failures.is_empty() {
                host.failures
                    .push(LaunchFailure::TimedOut(self.pool.timeout));
            }
            let result = host.agent.ok_or_else(|| {
                let failure = HostFailure::of_attempts(host.name, host.failures, any_connected);
                tracing::debug!(host = host.name, ?failure, "no agent could be started");
                failure
            });
            self.pool.hosts.insert(host.name.to_owned(), result);
        }
        for (number, attempt) in self.attempts.iter().enumerate() {
            (self.pool.transport).finish_attempt(number, attempt.is_complete());
        }
    }
}

/// Which of an attempt's hosts has connected.
fn identify(candidates: &[usize], hosts: &[PendingHost], caller: &Identity) -> Option<usize> {
    let by_task = caller.task.and_then(|task| candidates.get(task));
    let is_named = |&&at: &&usize| {
        caller
            .names
            .iter()
            .any(|name| same_host(name, hosts[at].name))
    };
    match candidates {
        [only] => Some(*only),
        _ => by_task
            .filter(is_named)
            .or_else(|| candidates.iter().find(is_named))
            .or(by_task)
            .copied(),
    }
}
