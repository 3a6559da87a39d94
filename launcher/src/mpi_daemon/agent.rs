//! The agent of a daemon's own host.

use std::ffi::OsString;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use crossbeam_channel::{Receiver, Sender, unbounded};
use whyhang_protocol::secure::KEY_VARIABLE;
use whyhang_protocol::wire::WireError;
use whyhang_protocol::{Event, Request, Status, link};
use whyhang_target::panics;

use crate::team::Team;

/// How long a daemon works before it asks whether all are done.
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// An agent speaks every second.
const TIMEOUT: Duration = Duration::from_secs(15);

pub struct Agent {
    requests: Sender<Request>,
    events: Receiver<Result<Event, WireError>>,
    /// The latest that it has told.
    pub status: Status,
    answers: Vec<Event>,
    /// Its logs and panics.
    diagnostics: Vec<Event>,
    /// It is added up and not timed, since a scheduler may suspend both ends.
    silence: Duration,
}

impl Agent {
    pub fn start(words: &[OsString]) -> Result<Self> {
        let (program, arguments) = words.split_first().context("no agent was named")?;
        let mut command = Command::new(program);
        command
            .args(arguments)
            .arg("agent")
            .env_remove(KEY_VARIABLE);
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let (input, output) = (child.stdout.take().zip(child.stdin.take())).context("no pipes")?;
        let (sender, events) = unbounded();
        link::start_receiving(Box::new(input), move |event| sender.send(event).is_ok())?;
        Ok(Self {
            requests: link::start_sending(Box::new(output))?,
            events,
            status: Status::default(),
            answers: Vec::new(),
            diagnostics: Vec::new(),
            silence: Duration::ZERO,
        })
    }

    pub fn tell(&self, request: Request) {
        let _ = self.requests.send(request);
    }

    /// Returns when the agents of all hosts have answered.
    pub fn ask(&mut self, request: Request, team: &mut Team) -> Result<Vec<Event>> {
        self.tell(request);
        let is_last = |event: &Event| !matches!(event, Event::Part(_) | Event::Preloads(_));
        while !team.all(self.answers.last().is_some_and(is_last))? {
            if let Ok(event) = self.events.recv_timeout(POLL_INTERVAL) {
                self.take(event)?;
            }
            self.catch_up(POLL_INTERVAL)?;
        }
        Ok(std::mem::take(&mut self.answers))
    }

    /// Takes in what has come in the time that has `passed`.
    pub fn catch_up(&mut self, passed: Duration) -> Result<()> {
        self.silence += passed;
        while let Ok(event) = self.events.try_recv() {
            self.take(event)?;
        }
        ensure!(self.silence < TIMEOUT, "a host's agent stopped answering");
        Ok(())
    }

    pub fn take_diagnostics(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.diagnostics)
    }

    fn take(&mut self, event: Result<Event, WireError>) -> Result<()> {
        self.silence = Duration::ZERO;
        match event.context("a host's agent was lost")? {
            Event::Alive => {}
            Event::Status(status) => self.status = status,
            event @ (Event::Log(_) | Event::Began(_)) => self.diagnostics.push(event),
            // The agent may be about to end, and this daemon with it.
            Event::Panicked(panic) => {
                panics::report(panic.clone());
                self.diagnostics.push(Event::Panicked(panic));
            }
            event => self.answers.push(event),
        }
        Ok(())
    }
}
