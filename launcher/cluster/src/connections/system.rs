//! The real transport: child processes, their pipes, and a port to call back to.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use crossbeam_channel::Sender;
use whyhang_agent::{TOOL_VARIABLE, uplink};
use whyhang_protocol::link;
use whyhang_protocol::secure::{KEY_VARIABLE, Key};
use whyhang_protocol::{Identity, Request};
use whyhang_target::files::limit::raise_open_file_limit;

use super::call_back;
use super::child::{self, Child};
use super::links::{Instruction, Links, RemoteShell, StartedCommand};
use super::piped;
use super::program::Program;
use super::transport::{AgentId, AttemptReporter, EventSender, Transport};

#[derive(Default)]
pub struct SystemTransport {
    /// The attempts that are under way, by their number.
    attempts: BTreeMap<usize, Child>,
    children: Vec<Child>,
    links: Option<Links>,
}

impl SystemTransport {
    fn links(&mut self) -> io::Result<&Links> {
        let links = self.links.take().map_or_else(Links::start, Ok)?;
        Ok(self.links.insert(links))
    }
}

impl Transport for SystemTransport {
    fn identity(&self) -> Identity {
        uplink::identity()
    }

    fn start_local(&mut self, id: AgentId, events: &EventSender) -> Result<Sender<Request>> {
        const NO_THREAD: &str = "cannot start a thread; check `ulimit -u`";
        // This very program, even if it was upgraded while a job ran. In a process group of its
        // own, so that Ctrl-Z cannot suspend it while it holds ranks.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("whyhang").arg("agent").env(TOOL_VARIABLE, "1");
        command
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let links = self.links().context(NO_THREAD)?;
        let (mut child, stderr, errors) = Child::start(command)
            .context("cannot start the agent; check that /proc is mounted, and `ulimit -u`")?;
        links.instruct(Instruction::Follow(Box::new(StartedCommand {
            stderr,
            errors,
            reporter: None,
            shell: None,
        })));
        let (input, output) = child.pipes().context("the agent has no pipes")?;
        self.children.push(child);
        let events = events.clone();
        link::start_receiving(Box::new(input), move |event| {
            events.send((id, event)).is_ok()
        })
        .and_then(|()| link::start_sending(Box::new(output)))
        .context(NO_THREAD)
    }

    fn start_piped(&mut self, mut command: Command, reporter: AttemptReporter) -> io::Result<()> {
        // Each link takes up to three descriptors.
        raise_open_file_limit();
        let (key, program, attempt) = (Key::random()?, Program::own()?, reporter.attempt);
        // A full pipe would wake us for each few kilobytes of a copy of the program that the
        // command takes. A socket does when it is nearly empty.
        let (output, theirs) = UnixStream::pair()?;
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::piped());
        let links = self.links()?;
        let (mut child, stderr, errors) = Child::start(command)?;
        let input = child.stdout().ok_or(io::ErrorKind::BrokenPipe)?;
        links.instruct(Instruction::Follow(Box::new(StartedCommand {
            stderr,
            errors,
            reporter: Some(reporter),
            shell: Some(RemoteShell {
                input: input.into(),
                output: output.into(),
                first_line: piped::first_line(&program),
                key,
            }),
        })));
        self.attempts.insert(attempt, child);
        Ok(())
    }

    fn start_calling_back(
        &mut self,
        mut command: Command,
        reporter: AttemptReporter,
    ) -> io::Result<()> {
        raise_open_file_limit();
        let (key, listener, attempt) = (Key::random()?, call_back::listen()?, reporter.attempt);
        command.arg(format!("--call={}", call_back::addresses(&listener)?));
        command.env(KEY_VARIABLE, key.to_text());
        command.stdin(Stdio::null()).stdout(Stdio::null());
        let links = self.links()?;
        let (mut child, stderr, errors) = Child::start(command)?;
        links.instruct(Instruction::Listen(listener, key, reporter.clone()));
        links.instruct(Instruction::Follow(Box::new(StartedCommand {
            stderr,
            errors,
            reporter: Some(reporter),
            shell: None,
        })));
        child.starts_shells = true;
        self.attempts.insert(attempt, child);
        Ok(())
    }

    fn finish_attempt(&mut self, attempt: usize, keep: bool) {
        if let Some((mut child, links)) = self.attempts.remove(&attempt).zip(self.links.as_ref()) {
            if child.starts_shells {
                links.instruct(Instruction::StopListening(attempt));
            }
            if !keep {
                child.stop();
            }
            self.children.push(child);
        }
    }

    fn copy_progress(&self) -> u64 {
        self.links.as_ref().map_or(0, Links::copy_progress)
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

#[cfg(test)]
mod tests {
    use crossbeam_channel::unbounded;
    use whyhang_model::gap::LaunchFailure;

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
