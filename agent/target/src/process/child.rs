//! A process of our own in which foreign code runs, as the owner of a rank.

use std::io::{self, ErrorKind, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Gid, Uid, User, geteuid, setgid, setgroups, setuid};
use procfs::process::Process;
use serde::Serialize;
use serde::de::DeserializeOwned;
use whyhang_model::Pid;
use whyhang_protocol::wire::{self, WireError};

use crate::timeout;
use crate::timeout::{READ_LIMIT, lock};

#[derive(Clone, PartialEq, Eq)]
pub struct Owner {
    uid: u32,
    gid: u32,
    groups: Vec<u32>,
}

impl Owner {
    pub fn of(pid: Pid) -> Option<Self> {
        let status = Process::new(pid.0).ok()?.status().ok()?;
        Some(Self {
            uid: status.ruid,
            gid: status.rgid,
            groups: status.groups,
        })
    }
}

pub enum Failure {
    NotStarted(io::Error),
    TimedOut,
    Died(Option<ExitStatus>),
}

impl Failure {
    /// The signal that ended the child, unless we sent it.
    pub fn signal(&self) -> Option<Signal> {
        let Self::Died(status) = self else {
            return None;
        };
        let signal = Signal::try_from((*status)?.signal()?).ok();
        signal.filter(|&signal| signal != Signal::SIGKILL)
    }
}

pub struct Child {
    pub owner: Owner,
    process: Option<std::process::Child>,
    sender: wire::Sender<UnixStream>,
    receiver: wire::Receiver<Timed>,
    deadline: Arc<Mutex<Instant>>,
}

/// A stream whose reads share one deadline, so that a trickle of bytes cannot outlast it.
struct Timed(UnixStream, Arc<Mutex<Instant>>);

impl Read for Timed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let remaining = lock(&self.1).checked_duration_since(Instant::now());
        self.0
            .set_read_timeout(Some(remaining.ok_or(ErrorKind::WouldBlock)?))?;
        self.0.read(buffer)
    }
}

impl Child {
    /// Call it on a thread that outlives the child: the kernel kills it when that thread ends.
    pub fn spawn(subcommand: &str, owner: Owner, rank: Pid) -> Result<Self, Failure> {
        let start = || {
            let (ours, theirs) = UnixStream::pair()?;
            ours.set_write_timeout(Some(READ_LIMIT))?;
            let mut process = Some(
                command(subcommand, &owner, rank)
                    .stdin(OwnedFd::from(theirs))
                    .spawn()?,
            );
            let deadline = Arc::new(Mutex::new(Instant::now() + READ_LIMIT));
            let receiver = wire::Receiver::new(Timed(ours.try_clone()?, Arc::clone(&deadline)));
            let link = receiver.and_then(|receiver| Ok((receiver, wire::Sender::new(ours)?)));
            let (receiver, sender) = link.map_err(|error| {
                end(&mut process);
                io::Error::other(error)
            })?;
            Ok(Self {
                owner,
                process,
                sender,
                receiver,
                deadline,
            })
        };
        start().map_err(Failure::NotStarted)
    }

    pub fn send(&mut self, message: &impl Serialize) -> Result<(), Failure> {
        self.sender
            .send(message)
            .map_err(|error| self.failure(&error))
    }

    pub fn receive<M: DeserializeOwned>(&mut self, limit: Duration) -> Result<M, Failure> {
        *lock(&self.deadline) = Instant::now() + limit;
        self.receiver
            .receive()
            .map_err(|error| self.failure(&error))
    }

    fn failure(&mut self, error: &WireError) -> Failure {
        match error {
            WireError::Io(error) if error.kind() == ErrorKind::WouldBlock => Failure::TimedOut,
            _ => Failure::Died(end(&mut self.process)),
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        end(&mut self.process);
    }
}

/// With any compiler that it started.
fn end(process: &mut Option<std::process::Child>) -> Option<ExitStatus> {
    let mut process = process.take()?;
    let _ = killpg(
        nix::unistd::Pid::from_raw(process.id() as i32),
        Signal::SIGKILL,
    );
    timeout::run(Duration::from_secs(1), move || process.wait().ok())?
}

fn command(subcommand: &str, owner: &Owner, rank: Pid) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("whyhang").arg(subcommand).process_group(0);
    command
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .env_clear()
        .current_dir("/");
    // The library's own dependencies lie on the rank's search path.
    let environment = timeout::run(READ_LIMIT, move || {
        Process::new(rank.0).ok()?.environ().ok()
    });
    let environment = environment.flatten().unwrap_or_default().into_iter();
    command.envs(environment.filter(|(name, _)| name == "LD_LIBRARY_PATH"));
    let inherit = |name: &'static str| Some((name, std::env::var_os(name)?));
    command.envs(inherit("PATH"));
    if owner.uid == geteuid().as_raw() {
        command.envs(
            ["HOME", "XDG_CACHE_HOME", "TMPDIR"]
                .into_iter()
                .filter_map(inherit),
        );
        return command;
    }

    let (uid, gid) = (Uid::from_raw(owner.uid), Gid::from_raw(owner.gid));
    let groups: Vec<_> = owner.groups.iter().copied().map(Gid::from_raw).collect();
    command.envs(
        User::from_uid(uid)
            .ok()
            .flatten()
            .map(|user| ("HOME", user.dir)),
    );
    let become_owner = move || {
        setgroups(&groups)?;
        setgid(gid)?;
        setuid(uid)?;
        // What root's shell left open is not the owner's to use.
        for descriptor in 3..1024 {
            #[allow(unsafe_code)]
            // SAFETY: setting a flag on a descriptor, open or not, touches no memory.
            unsafe {
                nix::libc::fcntl(descriptor, nix::libc::F_SETFD, nix::libc::FD_CLOEXEC)
            };
        }
        Ok(())
    };
    #[allow(unsafe_code)]
    // SAFETY: the closure makes only system calls, on data that was prepared before the fork.
    unsafe {
        command.pre_exec(become_owner);
    }
    command
}
