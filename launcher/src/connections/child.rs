//! A process that is an agent, or that has started some.

use std::io::{self, BufRead, BufReader, Read};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, bounded};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use whyhang_model::gap::LaunchFailure;
use whyhang_protocol::link::{Input, Output};

use crate::process::descendants;
use crate::process::tool::must_end_by_itself;

const EXIT_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_LINE_BYTES: u64 = 300;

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
    /// `on_end` gets the most telling line of its standard error.
    pub fn start(
        mut command: Command,
        on_end: impl FnOnce(LaunchFailure) + Send + 'static,
    ) -> io::Result<Self> {
        let mut process = command.stderr(Stdio::piped()).spawn()?;
        let mut errors = BufReader::new(process.stderr.take().ok_or(io::ErrorKind::BrokenPipe)?);
        let (running, ended) = bounded(0);
        let program = command.get_program().display().to_string();
        thread::Builder::new()
            .stack_size(128 << 10)
            .spawn(move || {
                let lines = std::iter::from_fn(|| {
                    let mut line = Vec::new();
                    let length = (&mut errors)
                        .take(MAX_LINE_BYTES)
                        .read_until(b'\n', &mut line);
                    (length.ok()? > 0).then(|| String::from_utf8_lossy(&line).trim().to_owned())
                });
                let words = lines.filter(|line| line.contains(char::is_alphabetic));
                // An agent or our script names the cause. In the output of other programs, banners
                // come before it, and consequences after.
                let is_complaint =
                    |line: &str| ["error", "denied", "fail"].iter().any(|w| line.contains(w));
                let best = words.min_by_key(|line| {
                    (
                        !line.starts_with("whyhang"),
                        !is_complaint(line),
                        !line.contains(':'),
                    )
                });
                drop(running);
                on_end(best.map_or(LaunchFailure::NoMessage { program }, LaunchFailure::Message));
            })?;
        Ok(Self {
            process,
            ended,
            stopped: None,
            starts_shells: false,
            takes_signals: !must_end_by_itself(command.get_program()),
        })
    }

    pub fn pipes(&mut self) -> Option<(Input, Output)> {
        let (input, output) = self.process.stdout.take().zip(self.process.stdin.take())?;
        Some((Box::new(input), Box::new(output)))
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
