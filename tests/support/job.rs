use std::collections::BTreeMap;
use std::fmt;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam_channel::{Receiver, unbounded};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs::process::Stat;

use super::{Outcome, eventually, eventually_within};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Process(pub i32);

impl Process {
    pub fn stat(self) -> Option<Stat> {
        procfs::process::Process::new(self.0)
            .and_then(|p| p.stat())
            .ok()
    }

    pub fn signal(self, signal: Signal) {
        let _ = kill(Pid::from_raw(self.0), signal);
    }

    /// The state letter of each thread, main thread first.
    pub fn states(self) -> String {
        let tasks = procfs::process::Process::new(self.0).and_then(|p| p.tasks());
        let tasks = tasks.into_iter().flatten().flatten();
        tasks
            .flat_map(|task| task.stat())
            .map(|stat| stat.state)
            .collect()
    }

    #[track_caller]
    pub fn await_states(self, wanted: impl Fn(&str) -> bool) {
        eventually(|| {
            Some(self.states())
                .filter(|s| !wanted(s))
                .map_or(Ok(()), Err)
        });
    }

    /// How often the main thread has gone to sleep. Each sample makes a sleeping one do so again.
    pub fn naps(self) -> u64 {
        let status = procfs::process::Process::new(self.0).and_then(|p| p.status());
        status.unwrap().voluntary_ctxt_switches.unwrap()
    }

    pub fn tracer(self) -> Self {
        let status = procfs::process::Process::new(self.0).and_then(|p| p.status());
        Self(status.map_or(0, |status| status.tracerpid))
    }

    pub fn stop(self) {
        self.signal(Signal::SIGSTOP);
        self.await_states(|states| states.chars().all(|state| state == 'T'));
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A command in the background. Its sandbox ends it.
pub struct Job {
    guard: Child,
    deadline: Duration,
    lines: Receiver<String>,
    seen: String,
    stderr: Option<JoinHandle<String>>,
    /// From the lines `ready RANK PID`.
    pub ranks: BTreeMap<u32, Process>,
}

impl Job {
    pub(super) fn start(mut command: Command, deadline: Duration) -> Self {
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut guard = command.spawn().unwrap();
        let (stdout, mut stderr) = (guard.stdout.take().unwrap(), guard.stderr.take().unwrap());
        let (sender, lines) = unbounded();
        let read_lines = BufReader::new(stdout).lines().map_while(Result::ok);
        thread::spawn(move || read_lines.for_each(|line| drop(sender.send(line))));
        let stderr = thread::spawn(move || {
            let mut bytes = Vec::new();
            let _ = stderr.read_to_end(&mut bytes);
            String::from_utf8_lossy(&bytes).into_owned()
        });
        Self {
            guard,
            deadline,
            lines,
            seen: String::new(),
            stderr: Some(stderr),
            ranks: BTreeMap::new(),
        }
    }

    /// The command itself, below the `timeout` that guards it.
    pub fn process(&self) -> Process {
        eventually(|| {
            let mut all = procfs::process::all_processes().unwrap().flatten();
            let child = all.find(|p| p.stat().is_ok_and(|s| s.ppid as u32 == self.guard.id()));
            child
                .map(|child| Process(child.pid))
                .ok_or("it is not running".into())
        })
    }

    pub fn rank(&self, rank: u32) -> Process {
        self.ranks[&rank]
    }

    pub fn type_in(&mut self, text: &str) {
        self.guard
            .stdin
            .as_mut()
            .unwrap()
            .write_all(text.as_bytes())
            .unwrap();
    }

    pub fn close_input(&mut self) {
        self.guard.stdin = None;
    }

    /// What follows `mark` in the next line of output that holds it.
    #[track_caller]
    pub fn await_line(&mut self, mark: &str) -> String {
        while let Ok(line) = self.lines.recv_timeout(self.deadline) {
            self.seen += &format!("{line}\n");
            if let Some((_, rest)) = line.split_once(mark) {
                return rest.trim().to_owned();
            }
        }
        let stderr = self.stderr.take_if(|reader| reader.is_finished());
        panic!(
            "no {mark:?} in:\n{}{:?}",
            self.seen,
            stderr.map(JoinHandle::join)
        );
    }

    #[track_caller]
    pub fn await_ranks(&mut self, size: usize) {
        while self.ranks.len() < size {
            let line = self.await_line("ready ");
            let (rank, pid) = line.split_once(' ').unwrap();
            self.ranks
                .insert(rank.parse().unwrap(), Process(pid.parse().unwrap()));
        }
    }

    #[track_caller]
    pub fn finish(&mut self) -> Outcome {
        let status = eventually_within(self.deadline / 2, || {
            self.guard.try_wait().unwrap().ok_or(self.seen.clone())
        });
        let rest = std::iter::from_fn(|| self.lines.recv_timeout(self.deadline).ok());
        Outcome {
            status: status.code(),
            stdout: self.seen.clone() + &rest.map(|line| line + "\n").collect::<String>(),
            stderr: self.stderr.take().unwrap().join().unwrap(),
        }
    }
}
