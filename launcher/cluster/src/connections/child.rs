//! A process that is an agent, or that has started some.

use std::io;
use std::os::fd::OwnedFd;
use std::process::{ChildStdin, ChildStdout, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use whyhang_model::gap::LaunchFailure;

use super::other_processor::missing_build;
use crate::process::descendants;
use crate::process::tool::must_end_by_itself;

const EXIT_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_LINE_BYTES: usize = 300;

/// It leads a process group.
pub struct Child {
    process: std::process::Child,
    /// Closed when its standard error is.
    ended: Receiver<()>,
    stopped: Option<Instant>,
    takes_signals: bool,
    /// An mpirun's remote shells have sessions of their own, and outlive it.
    pub starts_shells: bool,
}

impl Child {
    /// The caller reads its standard error into the [`ErrorOutput`].
    pub fn start(mut command: Command) -> io::Result<(Self, OwnedFd, ErrorOutput)> {
        let mut process = command.stderr(Stdio::piped()).spawn()?;
        let errors = process.stderr.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let (running, ended) = bounded(0);
        let output = ErrorOutput {
            program: command.get_program().display().to_string(),
            line: Vec::new(),
            best: None,
            _running: running,
        };
        let child = Self {
            process,
            ended,
            stopped: None,
            starts_shells: false,
            takes_signals: !must_end_by_itself(command.get_program()),
        };
        Ok((child, errors.into(), output))
    }

    pub fn pipes(&mut self) -> Option<(ChildStdout, ChildStdin)> {
        self.process.stdout.take().zip(self.process.stdin.take())
    }

    pub fn stdout(&mut self) -> Option<ChildStdout> {
        self.process.stdout.take()
    }

    pub fn stop(&mut self) {
        if self.stopped.is_none() {
            self.stopped = Some(Instant::now());
            let has_shells = self.starts_shells && self.takes_signals && self.is_running();
            let members = has_shells.then(|| descendants(self.process.id() as i32));
            self.signal(Signal::SIGTERM);
            for member in members
                .iter()
                .flatten()
                .filter(|member| member.pgrp as u32 != self.process.id())
            {
                let _ = kill(Pid::from_raw(member.pid), Signal::SIGTERM);
            }
        }
    }

    /// Kills one that has had its time to stop.
    pub fn is_running(&mut self) -> bool {
        if self
            .stopped
            .is_some_and(|since| since.elapsed() >= EXIT_TIMEOUT)
        {
            self.signal(Signal::SIGKILL);
        }
        matches!(self.process.try_wait(), Ok(None))
    }

    fn signal(&mut self, signal: Signal) {
        // Until it is reaped, its id cannot be another's.
        if self.takes_signals && matches!(self.process.try_wait(), Ok(None)) {
            let _ = killpg(Pid::from_raw(self.process.id() as i32), signal);
        }
    }
}

/// Keeps the most telling line of a child's standard error.
pub struct ErrorOutput {
    program: String,
    line: Vec<u8>,
    best: Option<String>,
    _running: Sender<()>,
}

impl ErrorOutput {
    pub fn push(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            self.line.push(byte);
            if byte == b'\n' || self.line.len() == MAX_LINE_BYTES {
                self.end_line();
            }
        }
    }

    fn end_line(&mut self) {
        let line = String::from_utf8_lossy(&self.line).trim().to_owned();
        self.line.clear();
        // An agent or our script names the cause. In the output of other programs, banners come
        // before it, and consequences after.
        let rank = |line: &String| {
            let is_complaint = ["error", "denied", "fail"].iter().any(|w| line.contains(w));
            (
                !line.starts_with("whyhang"),
                !is_complaint,
                !line.contains(':'),
            )
        };
        let words = Some(line).filter(|line| line.contains(char::is_alphabetic));
        self.best = self.best.take().into_iter().chain(words).min_by_key(rank);
    }

    /// At the end of the output, which shows that the child has ended.
    pub fn finish(mut self) -> LaunchFailure {
        self.end_line();
        let program = self.program;
        (self.best).map_or(LaunchFailure::NoMessage { program }, failure_of_line)
    }
}

pub fn failure_of_line(line: String) -> LaunchFailure {
    missing_build(&line).map_or(LaunchFailure::Message(line), LaunchFailure::OtherProcessor)
}

/// Their links are closed, so they should be about to end. One with a thread in a dead file system
/// cannot be reaped even after SIGKILL, and is left.
pub fn end_all(mut children: Vec<Child>) {
    let wait = |children: &mut Vec<Child>, limit: Duration| {
        let start = Instant::now();
        children.retain_mut(|child| {
            let deadline = child.stopped.unwrap_or(start) + limit;
            let _ = child.ended.recv_deadline(deadline);
            while child.is_running() && Instant::now() < deadline {
                thread::sleep(Duration::from_micros(200));
            }
            child.is_running()
        });
    };
    wait(&mut children, EXIT_TIMEOUT / 2);
    children.retain(|child| child.takes_signals);
    children.iter_mut().for_each(Child::stop);
    wait(&mut children, EXIT_TIMEOUT + EXIT_TIMEOUT / 10);
}
