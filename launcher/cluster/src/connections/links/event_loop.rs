//! Handshakes, heartbeats, requests and events of all links, in turns. It waits for no host and not
//! for the pool, so heartbeats go out whatever those do.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io;
use std::net::TcpListener;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, TrySendError};
use whyhang_model::gap::LaunchFailure;
use whyhang_protocol::link::HEARTBEAT;
use whyhang_protocol::secure::Key;
use whyhang_protocol::wire::WireError;
use whyhang_protocol::{Event, Request};

use super::connection::Connection;
use super::poller::{Input, Output, Token};
use super::streams::Streams;
use super::{Instruction, LinkHandle, Mailbox, StartedCommand};
use crate::connections::child::ErrorOutput;
use crate::connections::failure::link_error;
use crate::connections::transport::{AgentId, AttemptReporter, EventSender, Link, Received};

/// The heartbeats within which a caller must show the key.
const CALLER_TIMEOUT: u32 = 4;
/// Those by which a handshake may outlast its command, whose children may keep the pipes open.
const HANDSHAKE_LAG: u32 = if cfg!(test) { 60 } else { 2 };
/// With this many callers that have not shown the key, further ones wait until the oldest has had
/// `CROWDED_TIMEOUT`, and then take its place.
const MAX_UNAUTHENTICATED: usize = 256;
const CROWDED_TIMEOUT: Duration = Duration::from_millis(500);
/// Nothing is read while the pool lags behind by this many events, and two for each link.
const MAX_BACKLOG: usize = 1024;
/// How soon it tries again what it cannot wait for: the pool's queue, and a crowded port.
const RETRY_PAUSE: Duration = Duration::from_millis(5);

struct Port {
    listener: TcpListener,
    key: Key,
    reporter: AttemptReporter,
}

struct FollowedCommand {
    errors: ErrorOutput,
    reporter: Option<AttemptReporter>,
    link: Option<Token>,
}

pub struct EventLoop {
    mailbox: Arc<Mailbox>,
    streams: Streams,
    /// By their inputs.
    connections: HashMap<Token, Connection>,
    /// By their standard errors.
    commands: HashMap<Token, FollowedCommand>,
    ports: Vec<Port>,
    /// The callers that have not shown the key, the oldest first, and when each came.
    unauthenticated: BTreeMap<Token, Instant>,
    next_accept: Instant,
    /// The events for which the pool has had no room yet, and how many it has been given.
    backlog: VecDeque<(EventSender, Received)>,
    delivered: u64,
}

impl EventLoop {
    pub fn new(mailbox: Arc<Mailbox>) -> io::Result<Self> {
        Ok(Self {
            mailbox,
            streams: Streams::new()?,
            connections: HashMap::new(),
            commands: HashMap::new(),
            ports: Vec::new(),
            unauthenticated: BTreeMap::new(),
            next_accept: Instant::now(),
            backlog: VecDeque::new(),
            delivered: 0,
        })
    }

    pub fn run(mut self, instructions: &Receiver<Instruction>) {
        let mut next_heartbeat = Instant::now() + HEARTBEAT;
        loop {
            let now = Instant::now();
            let (accepts, mut timeout) = (now >= self.next_accept, next_heartbeat - now);
            if !accepts || !self.backlog.is_empty() {
                timeout = timeout.min(RETRY_PAUSE);
            }
            let ports = self.ports.iter().filter(|_| accepts);
            let ports = ports.map(|port| port.listener.as_fd());
            let others = Vec::from_iter([self.mailbox.wake.as_fd()].into_iter().chain(ports));
            let may_read = self.backlog.len() < MAX_BACKLOG + 2 * self.connections.len();
            let (inputs, ready) = self.streams.turn(&others, may_read, timeout);
            (self.mailbox.copy_progress).store(self.streams.copy_progress(), Relaxed);

            inputs.into_iter().for_each(|input| self.take(input));
            for port in (1..ready.len()).filter(|&at| ready[at]) {
                self.accept(port - 1);
            }
            if ready[0] {
                let _ = self.mailbox.wake.read();
                if !instructions.try_iter().all(|it| self.obey(it)) {
                    return;
                }
            }
            if Instant::now() >= next_heartbeat {
                next_heartbeat = Instant::now() + HEARTBEAT;
                self.beat();
            }
            self.deliver();
        }
    }

    /// Returns whether to go on.
    fn obey(&mut self, instruction: Instruction) -> bool {
        match instruction {
            Instruction::Follow(command) => self.follow(*command),
            Instruction::Listen(listener, key, reporter) => self.ports.push(Port {
                listener,
                key,
                reporter,
            }),
            Instruction::StopListening(attempt) => {
                self.ports.retain(|port| port.reporter.attempt != attempt);
                for token in Vec::from_iter(self.unauthenticated.keys().copied()) {
                    if self.connections[&token].reporter.attempt == attempt {
                        self.end(token, WireError::Closed);
                    }
                }
            }
            Instruction::Send(token, request) => self.send(token, &request),
            // A remote shell's output is read to its end, so that its agent can finish.
            Instruction::Close(token) => {
                if let Some(connection) = self.connections.remove(&token) {
                    self.streams.close(connection.output);
                }
            }
            Instruction::Stop => return false,
        }
        true
    }

    fn follow(&mut self, command: StartedCommand) {
        let link = (command.shell.zip(command.reporter.clone())).map(|(shell, reporter)| {
            let input = self.streams.add(shell.input, true);
            let output = self.streams.add(shell.output, false);
            self.streams.write(output, Output::Bytes(shell.first_line));
            let connection = Connection::new(output, shell.key, reporter, true);
            self.connections.insert(input, connection);
            input
        });
        let followed = FollowedCommand {
            errors: command.errors,
            reporter: command.reporter,
            link,
        };
        (self.commands).insert(self.streams.add(command.stderr, true), followed);
    }

    fn accept(&mut self, port: usize) {
        if self.unauthenticated.len() >= MAX_UNAUTHENTICATED
            && let Some((&oldest, since)) = self.unauthenticated.first_key_value()
        {
            self.next_accept = *since + CROWDED_TIMEOUT;
            if Instant::now() < self.next_accept {
                return;
            }
            self.end(oldest, WireError::Closed);
        }
        let port = &self.ports[port];
        let Ok((stream, _)) = port.listener.accept() else {
            // Out of descriptors, perhaps, until a caller is dropped.
            self.next_accept = Instant::now() + RETRY_PAUSE;
            return;
        };
        let _ = stream.set_nodelay(true);
        let token = self.streams.add(stream.into(), true);
        let mut caller = Connection::new(token, port.key.clone(), port.reporter.clone(), false);
        caller.flush(&mut self.streams);
        self.connections.insert(token, caller);
        self.unauthenticated.insert(token, Instant::now());
    }

    fn take(&mut self, Input(token, bytes): Input) {
        if let Some(connection) = self.connections.get_mut(&token) {
            let mut events = Vec::new();
            let result = connection.push(&bytes, &mut self.streams, &mut events);
            if connection.is_secure() {
                self.unauthenticated.remove(&token);
            }
            events.into_iter().for_each(|it| self.take_event(token, it));
            result.unwrap_or_else(|error| self.end(token, error));
        } else if bytes.is_empty() {
            self.streams.close(token);
            self.end_command(token);
        } else if let Some(command) = self.commands.get_mut(&token) {
            command.errors.push(&bytes);
        }
    }

    fn take_event(&mut self, token: Token, event: Event) {
        let Some(connection) = self.connections.get_mut(&token) else {
            return;
        };
        match (connection.agent, event) {
            // An event that still waits for the pool shows as well that its agent lives.
            (Some(_), Event::Alive) if connection.latest_event > self.delivered => {}
            (Some(id), event) => {
                let events = connection.reporter.events.clone();
                self.backlog.push_back((events, (id, Ok(event))));
                connection.latest_event = self.delivered + self.backlog.len() as u64;
            }
            (None, Event::Hello(identity)) => connection.reporter.connected(Link {
                id: *connection.agent.insert(AgentId::new()),
                identity,
                requests: Box::new(LinkHandle(token, Arc::clone(&self.mailbox))),
            }),
            (None, Event::Alive) => {}
            (None, _) => self.end(token, WireError::Closed),
        }
    }

    fn send(&mut self, token: Token, request: &Request) {
        if let Some(connection) = self.connections.get_mut(&token)
            && let Err(error) = connection.send(request, &mut self.streams)
        {
            self.end(token, error);
        }
    }

    fn end(&mut self, token: Token, error: WireError) {
        let Some(connection) = self.connections.remove(&token) else {
            return;
        };
        self.streams.close(token);
        self.streams.close(connection.output);
        let (is_caller, reporter) = (connection.output == token, connection.reporter);
        self.unauthenticated.remove(&token);
        match (connection.agent, error) {
            (Some(id), error) => {
                (self.backlog).push_back((reporter.events.clone(), (id, Err(error))))
            }
            // Anybody can call the port. If a shell has ended, its own message says more.
            (None, WireError::Closed) => {}
            (None, _) if is_caller => {}
            (None, error) => reporter.failed(LaunchFailure::Handshake(link_error(error))),
        }
        if let Some(failure) = connection.shell_failure {
            reporter.failed(failure);
        }
    }

    fn end_command(&mut self, token: Token) {
        let Some(command) = self.commands.remove(&token) else {
            return;
        };
        let failure = command.errors.finish();
        match command.link.and_then(|it| self.connections.get_mut(&it)) {
            // A refused handshake ends the command too. Its cause must be reported first.
            Some(link) if link.agent.is_none() => link.shell_failure = Some(failure),
            _ => drop(command.reporter.map(|it| it.failed(failure))),
        }
    }

    fn beat(&mut self) {
        let (mut living, mut late) = (Vec::new(), Vec::new());
        for (&token, connection) in &mut self.connections {
            let limit = match connection.agent {
                None if self.unauthenticated.contains_key(&token) => Some(CALLER_TIMEOUT),
                None if connection.shell_failure.is_some() => Some(HANDSHAKE_LAG),
                _ => None,
            };
            connection.waited += u32::from(limit.is_some());
            late.extend((Some(connection.waited) == limit).then_some(token));
            living.extend(connection.is_secure().then_some(token));
        }
        late.into_iter()
            .for_each(|it| self.end(it, WireError::Closed));
        living
            .into_iter()
            .for_each(|it| self.send(it, &Request::Alive));
    }

    fn deliver(&mut self) {
        while let Some((events, received)) = self.backlog.pop_front() {
            if let Err(TrySendError::Full(received)) = events.try_send(received) {
                return self.backlog.push_front((events, received));
            }
            self.delivered += 1;
        }
    }
}
