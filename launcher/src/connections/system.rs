//! The real transport: child processes, their pipes, and a port to call back to.

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{io, thread};

use anyhow::{Context, Result};
use crossbeam_channel::{Sender, bounded};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use whyhang_agent::{TOOL_VARIABLE, uplink};
use whyhang_model::gap::LaunchFailure;
use whyhang_protocol::link::{self, Input, Output};
use whyhang_protocol::secure::{KEY_VARIABLE, Key};
use whyhang_protocol::wire::WireError;
use whyhang_protocol::{Event, Identity, Request};

use super::call_back::CallBackPort;
use super::child::{self, Child};
use super::failure::link_error;
use super::piped;
use super::program::Program;
use super::transport::{AgentId, AttemptReporter, EventSender, Link, Transport};

/// How long a handshake may outlast its command, whose children may keep the pipes open.
const HANDSHAKE_LAG: Duration = Duration::from_secs(if cfg!(test) { 60 } else { 1 });

#[derive(Default)]
pub struct SystemTransport {
    /// The attempts that are under way, by their number.
    attempts: BTreeMap<usize, (Child, Option<CallBackPort>)>,
    children: Vec<Child>,
}

impl Transport for SystemTransport {
    fn identity(&self) -> Identity {
        uplink::identity()
    }

    fn start_local(&mut self, id: AgentId, events: &EventSender) -> Result<Sender<Request>> {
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
        let events = events.clone();
        link::start_receiving(input, move |event| events.send((id, event)).is_ok())
            .and_then(|()| link::start_sending(output))
            .context("cannot start a thread; check `ulimit -u`")
    }

    fn start_piped(&mut self, mut command: Command, reporter: AttemptReporter) -> io::Result<()> {
        raise_open_file_limit();
        let (key, program, attempt) = (Key::random()?, Program::own()?, reporter.attempt);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        // A refused handshake ends the command too. Its cause must be reported first.
        let (on_end, (in_handshake, handshake_over)) = (reporter.clone(), bounded::<()>(0));
        let mut child = Child::start(command, move |failure| {
            let _ = handshake_over.recv_timeout(HANDSHAKE_LAG);
            on_end.failed(failure);
        })?;
        let pipes = child.pipes().ok_or(io::ErrorKind::BrokenPipe)?;
        thread::Builder::new().spawn(move || {
            match piped::connect(pipes, &program, &key) {
                Ok(streams) => drop(await_hello(streams, reporter)),
                // The command's own message says more.
                Err(WireError::Closed) => {}
                Err(error) => reporter.failed(LaunchFailure::Handshake(link_error(error))),
            }
            drop(in_handshake);
        })?;
        self.attempts.insert(attempt, (child, None));
        Ok(())
    }

    fn start_calling_back(
        &mut self,
        mut command: Command,
        reporter: AttemptReporter,
    ) -> io::Result<()> {
        raise_open_file_limit();
        let (key, on_end, attempt) = (Key::random()?, reporter.clone(), reporter.attempt);
        let port = CallBackPort::open(&key, move |streams| {
            let _ = await_hello(streams, reporter.clone());
        })?;
        command.arg(format!("--call={}", port.addresses()?));
        command.env(KEY_VARIABLE, key.to_text());
        command.stdin(Stdio::null()).stdout(Stdio::null());
        let mut child = Child::start(command, move |failure| on_end.failed(failure))?;
        child.starts_shells = true;
        self.attempts.insert(attempt, (child, Some(port)));
        Ok(())
    }

    fn finish_attempt(&mut self, attempt: usize, keep: bool) {
        if let Some((mut child, _port)) = self.attempts.remove(&attempt) {
            if !keep {
                child.stop();
            }
            self.children.push(child);
        }
    }

    fn reap(&mut self) {
        self.children.retain_mut(Child::is_running);
    }
}

impl Drop for SystemTransport {
    fn drop(&mut self) {
        child::end_all(std::mem::take(&mut self.children));
    }
}

/// Each link takes up to three descriptors.
fn raise_open_file_limit() {
    if let Ok((_, most)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
    }
}

/// Starts a link to another host, and reports it once its agent has said who it is.
fn await_hello((input, output): (Input, Output), reporter: AttemptReporter) -> io::Result<()> {
    let (id, events) = (AgentId::new(), reporter.events.clone());
    let mut before_hello = Some((link::start_sending(output)?, reporter));
    link::start_receiving(input, move |event| match (event, before_hello.take()) {
        (event, None) => events.send((id, event)).is_ok(),
        (Ok(Event::Hello(identity)), Some((requests, reporter))) => {
            reporter.connected(Link {
                id,
                identity,
                requests,
            });
            true
        }
        (Ok(Event::Alive), waiting) => {
            before_hello = waiting;
            true
        }
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    use crossbeam_channel::unbounded;

    use super::*;

    #[test]
    fn a_refused_handshake_is_reported_before_the_end_of_its_command() {
        // The end of a command shows first as the end of its standard error.
        let script = format!(
            "exec 2>&-; read -r line; printf '{}'; head -c 4096 /dev/zero; cat >/dev/null",
            uplink::READY
        );
        let mut command = Command::new("sh");
        command.args(["-c", &script]).process_group(0);
        let ((results, received), mut transport) = (unbounded(), SystemTransport::default());
        let reporter = AttemptReporter {
            attempt: 0,
            results,
            events: unbounded().0,
        };
        transport.start_piped(command, reporter).unwrap();
        let first = received.recv().unwrap().1.err();
        assert!(
            matches!(first, Some(LaunchFailure::Handshake(_))),
            "{first:?}"
        );
    }
}
