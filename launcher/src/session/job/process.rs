//! The process that `run` started, and all that it started in turn.

use std::ffi::OsString;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode};
use std::sync::OnceLock;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{Signal, kill, killpg, raise};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::{Pid, getpgrp};
use procfs::process::{Process, Stat};
use whyhang_model::ExitStatus;

use super::signals::{self, Signals};
use super::streams::Streams;
use super::terminal;
use crate::session::Sink;
use whyhang_cluster::process::descendants;

/// How long a job has to clean up after SIGTERM.
const GRACE: Duration = Duration::from_secs(10);

pub struct JobProcess {
    child: std::process::Child,
    /// Also the id of its process group.
    pid: Pid,
}

pub enum JobChange {
    Ended(JobEnd),
    /// It was stopped for using the terminal itself, as ssh does to ask for a password.
    WantsTerminal,
}

/// How a job has ended by itself.
pub struct JobEnd(std::process::ExitStatus);

/// whyhang raises its own limit on open files, for the links. The job keeps the one it was given.
pub struct FileLimit(Option<(u64, u64)>);

impl FileLimit {
    pub fn inherited() -> Self {
        static FIRST: OnceLock<Option<(u64, u64)>> = OnceLock::new();
        Self(*FIRST.get_or_init(|| getrlimit(Resource::RLIMIT_NOFILE).ok()))
    }

    fn restore_in(self, command: &mut Command) {
        if let Some((soft, hard)) = self.0 {
            #[allow(unsafe_code)]
            // SAFETY: the closure makes one system call, which is async-signal-safe.
            unsafe {
                command.pre_exec(move || Ok(setrlimit(Resource::RLIMIT_NOFILE, soft, hard)?));
            }
        }
    }
}

impl JobProcess {
    pub fn start(
        words: &[OsString],
        signals: &Signals,
        file_limit: FileLimit,
        variables: Vec<(&str, OsString)>,
        streams: Streams,
        sink: &dyn Sink,
    ) -> Result<Self> {
        let (program, arguments) = words.split_first().context("give the job's command line")?;
        let mut command = Command::new(program);
        command.args(arguments).envs(variables).process_group(0);
        (streams.set_up(&mut command)).context("cannot read the job's input again")?;
        signals.restore_in(&mut command);
        file_limit.restore_in(&mut command);
        let mut child = command.spawn().with_context(|| {
            format!(
                "cannot start {}; check its name and your PATH",
                program.display()
            )
        })?;
        if let Some(Err(error)) = child.stdin.take().map(|job| streams.feed(job)) {
            sink.say(&format!(
                "typed input will not reach the job ({error}); use `< FILE`"
            ));
        }
        let pid = Pid::from_raw(child.id() as i32);
        tracing::debug!(%pid, "started the job");
        Ok(Self { child, pid })
    }

    pub fn pid(&self) -> whyhang_model::Pid {
        whyhang_model::Pid(self.pid.as_raw())
    }

    pub fn poll(&mut self) -> Option<JobChange> {
        if let Ok(Some(status)) = self.child.try_wait() {
            terminal::hand_over(self.pid, getpgrp());
            return Some(JobChange::Ended(JobEnd(status)));
        }
        match waitid(
            Id::Pid(self.pid),
            WaitPidFlag::WSTOPPED | WaitPidFlag::WNOHANG,
        ) {
            Ok(WaitStatus::Stopped(_, Signal::SIGTTIN | Signal::SIGTTOU)) => {
                Some(JobChange::WantsTerminal)
            }
            // Ctrl-Z reached only the job, because it had the terminal.
            Ok(WaitStatus::Stopped(..)) if terminal::hand_over(self.pid, getpgrp()) => {
                let _ = raise(Signal::SIGSTOP);
                None
            }
            _ => None,
        }
    }

    /// From the background there is nothing to lend: stop too, so that the shell tells the user.
    pub fn lend_terminal(&self) {
        match terminal::hand_over(getpgrp(), self.pid) {
            true => self.forward(Signal::SIGCONT),
            false => drop(raise(Signal::SIGSTOP)),
        }
    }

    pub fn take_terminal_back(&self) {
        terminal::hand_over(self.pid, getpgrp());
    }

    /// What a terminal sends goes to the whole group, as it would without whyhang. The rest goes
    /// to the launcher alone, which passes it on: twice would mean two checkpoints.
    pub fn forward(&self, signal: Signal) {
        use Signal::{SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGWINCH};
        let _ = match signal {
            SIGINT | SIGTERM | SIGHUP | SIGQUIT | SIGTSTP | SIGCONT | SIGWINCH => {
                killpg(self.pid, signal)
            }
            _ => kill(self.pid, signal),
        };
    }

    pub fn forward_number(&self, number: i32) {
        signals::send(self.pid, number);
    }

    /// The SIGCONT that wakes us is forwarded like any other.
    pub fn suspend_with_us(&self) {
        self.forward(Signal::SIGTSTP);
        let _ = raise(Signal::SIGSTOP);
    }

    /// Asks the launcher to end the job, then kills whatever of it is left.
    pub fn end(self) {
        self.end_with(|| ());
    }

    /// `meanwhile` is called once the launcher has been asked.
    pub fn end_with(mut self, meanwhile: impl FnOnce()) {
        // Ranks lead their own groups or sessions, and lose their parent when it exits.
        let mut members = descendants(self.pid.as_raw());
        self.forward(Signal::SIGTERM);
        if members.iter().any(|member| member.state == 'T') {
            self.forward(Signal::SIGCONT);
        }
        meanwhile();
        let is_alive = |member: &Stat| {
            let now = Process::new(member.pid).and_then(|process| process.stat());
            now.is_ok_and(|now| {
                now.starttime == member.starttime && (now.state != 'Z' || now.num_threads > 1)
            })
        };
        let mut deadline = Instant::now() + GRACE;
        while Instant::now() < deadline && members.iter().any(is_alive) {
            thread::sleep(Duration::from_millis(20));
            // A script that started mpirun is gone at once, and mpirun still needs its time.
            let _ = self.child.try_wait();
            if killpg(self.pid, None).is_err() {
                deadline = deadline.min(Instant::now() + Duration::from_secs(1));
            }
        }
        members.retain(is_alive);
        let started_since = members.iter().flat_map(|member| descendants(member.pid));
        for member in started_since.collect::<Vec<_>>() {
            let _ = kill(Pid::from_raw(member.pid), Signal::SIGKILL);
        }
        let deadline = Instant::now() + Duration::from_secs(1);
        while Instant::now() < deadline && members.iter().any(is_alive) {
            thread::sleep(Duration::from_millis(5));
        }
        terminal::hand_over(self.pid, getpgrp());
    }
}

impl JobEnd {
    pub fn status(&self) -> ExitStatus {
        let code = ExitStatus::Code(self.0.code().unwrap_or_default());
        self.0.signal().map_or(code, ExitStatus::Signal)
    }

    /// Ends this process as the job has ended, or returns the status for that. Shells treat a
    /// death by signal differently from an exit with 128 plus its number.
    pub fn imitate(self) -> ExitCode {
        let number = self.0.signal().unwrap_or(0);
        if let Ok(signal) = Signal::try_from(number) {
            // Our core would overwrite the job's.
            let _ = nix::sys::prctl::set_dumpable(false);
            signals::die_by(signal);
        }
        ExitCode::from(self.0.code().unwrap_or(128 + number) as u8)
    }
}
