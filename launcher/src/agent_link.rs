//! An agent host process, and the link to it.

use std::io::BufReader;
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use crossbeam_channel::{Receiver, bounded};
use whyhang_protocol::wire::{self, WireError};
use whyhang_protocol::{Event, Request};

/// An agent speaks every second, however slow its work is.
const SILENCE_LIMIT: Duration = Duration::from_secs(15);
const EXIT_LIMIT: Duration = Duration::from_secs(1);
const QUEUED_EVENTS: usize = 256;

pub struct AgentLink {
    /// Closing the link tells the agent to exit, also when this process is killed.
    connection: Option<(Child, wire::Sender<ChildStdin>)>,
    events: Receiver<Result<Event, WireError>>,
}

impl AgentLink {
    pub fn start() -> Result<Self> {
        // This very program, even if it was upgraded while a job ran. In a process group of its
        // own, so that Ctrl-Z cannot suspend it while it holds ranks.
        let mut child = Command::new("/proc/self/exe")
            .arg0("whyhang")
            .arg("agent")
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .context("cannot start the agent; check that /proc is mounted, and `ulimit -u`")?;
        let pipes = child.stdin.take().zip(child.stdout.take());
        let (input, output) = pipes.context("the agent has no pipes")?;
        let (sender, events) = bounded(QUEUED_EVENTS);
        thread::Builder::new()
            .spawn(move || {
                let forward = || {
                    let mut link = wire::Receiver::new(BufReader::new(output))?;
                    while sender.send(Ok(link.receive()?)).is_ok() {}
                    Ok(())
                };
                forward().or_else(|error| sender.send(Err(error)))
            })
            .context("cannot start a thread; check `ulimit -u`")?;
        Ok(Self {
            connection: Some((child, wire::Sender::new(input).map_err(lost)?)),
            events,
        })
    }

    pub fn send(&mut self, request: &Request) -> Result<()> {
        let (_, link) = self.connection.as_mut().ok_or(WireError::Closed)?;
        link.send(request).map_err(lost)
    }

    pub fn receive(&self) -> Result<Event> {
        loop {
            match self.events.recv_timeout(SILENCE_LIMIT) {
                Ok(Ok(Event::Alive)) => {}
                Ok(event) => return event.map_err(lost),
                Err(_) => return Err(anyhow!("the agent stopped answering")),
            }
        }
    }
}

fn lost(error: WireError) -> anyhow::Error {
    match error {
        WireError::Closed => anyhow!("the agent was killed or crashed"),
        error => anyhow!("the link to the agent failed: {error}"),
    }
}

impl Drop for AgentLink {
    fn drop(&mut self) {
        let Some((mut child, link)) = self.connection.take() else {
            return;
        };
        drop(link);
        while let Ok(Ok(_)) = self.events.recv_timeout(EXIT_LIMIT) {}
        let _ = child.kill();
        // An agent with a thread in a dead file system cannot be reaped, even after SIGKILL.
        let (done, reaped) = bounded(1);
        let _ = thread::Builder::new().spawn(move || done.send(child.wait()));
        let _ = reaped.recv_timeout(EXIT_LIMIT);
    }
}
