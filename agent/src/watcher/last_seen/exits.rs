//! The order in which ranks end, and their statuses. A launcher kills the others within
//! milliseconds of the first, so a thread sleeps on their pidfds.
//!
//! In `MPI_Init`, a rank connects to this thread's socket and waits for a moment for the answer.
//! So even a rank that dies at once is timed. It keeps the connection, whose hang-up gives its
//! place in the order: Hydra sees a dying rank's descriptors close, and the ranks that it then
//! kills can be gone before that one.

use std::collections::BTreeMap;
use std::io;
use std::net::Shutdown;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use procfs::process::StatFlags;
use whyhang_model::{CgroupMemory, ExitStatus, Pid};
use whyhang_recorder_abi::layout::EXIT_SUFFIX;
use whyhang_target::files::limit::raise_open_file_limit;
use whyhang_target::process::pidfd::PidFd;
use whyhang_target::sync::lock;

use super::cgroup::Cgroup;
use crate::mpi::record::same_user_peer;

/// Among the pids by which events are told apart.
const LISTENER: u64 = 0;
/// Added to a pid, for its connection.
const HANG_UP: u64 = 1 << 32;
const EVENTS_AT_ONCE: usize = 256;
/// A script may start any number of jobs.
const MAX_PROCESSES: usize = 4096;

pub struct ExitWatch {
    epoll: Epoll,
    processes: Mutex<BTreeMap<Pid, Process>>,
}

struct Process {
    /// Closed once the status is known.
    pidfd: Option<PidFd>,
    connection: Option<UnixStream>,
    /// When it hung up in dying, and that event's place in the order.
    hang_up: Option<(Instant, u64)>,
    cgroup: Option<Cgroup>,
    exit: Option<Exit>,
}

#[derive(Clone, Copy)]
pub struct Exit {
    pub time: Instant,
    /// A smaller one has ended earlier.
    pub order: u64,
    pub status: Option<ExitStatus>,
    pub cgroup: Option<CgroupMemory>,
}

impl ExitWatch {
    pub fn start(run: &str) -> io::Result<Arc<Self>> {
        // Each rank takes two descriptors, and a host may have hundreds.
        raise_open_file_limit();
        let name = [run.as_bytes(), EXIT_SUFFIX].concat();
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
        listener.set_nonblocking(true)?;
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        epoll.add(&listener, EpollEvent::new(EpollFlags::EPOLLIN, LISTENER))?;
        let processes = Mutex::default();
        let watch = Arc::new(Self { epoll, processes });
        let own = Arc::clone(&watch);
        thread::Builder::new().spawn(move || own.serve(&listener))?;
        Ok(watch)
    }

    /// Says whether the process will be timed. `is_new` replaces an ended one with its pid.
    pub fn add(&self, pid: Pid, is_new: bool) -> bool {
        let mut processes = lock(&self.processes);
        if (processes.get(&pid)).is_some_and(|known| known.exit.is_none() || !is_new) {
            return true;
        }
        if processes.len() >= MAX_PROCESSES {
            processes.retain(|_, process| process.exit.is_none());
        }
        let once = EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLONESHOT, pid.0 as u64);
        let Some(pidfd) = PidFd::open(pid).filter(|it| self.epoll.add(it, once).is_ok()) else {
            return false;
        };
        let process = Process {
            pidfd: Some(pidfd),
            connection: None,
            hang_up: None,
            cgroup: Cgroup::of(pid),
            exit: None,
        };
        processes.insert(pid, process);
        true
    }

    /// None while the process lives.
    pub fn exit_of(&self, pid: Pid) -> Option<Exit> {
        let mut processes = lock(&self.processes);
        let process = processes.get_mut(&pid)?;
        process.read_status();
        process.exit
    }

    pub fn forget(&self, pid: Pid) {
        lock(&self.processes).remove(&pid);
    }

    fn serve(&self, listener: &UnixListener) {
        let (mut events, mut order) = ([EpollEvent::empty(); EVENTS_AT_ONCE], 0);
        loop {
            let count = match self.epoll.wait(&mut events, EpollTimeout::NONE) {
                Ok(count) => count,
                Err(Errno::EINTR) => continue,
                Err(_) => return,
            };
            let time = Instant::now();
            // The kernel lists them in the order in which they became ready.
            for event in &events[..count] {
                order += 1;
                let pid = Pid(event.data() as i32);
                match event.data() {
                    LISTENER => self.accept(listener),
                    HANG_UP.. => self.note_hang_up(pid, time, order),
                    _ => self.note_exit(pid, time, order),
                }
            }
        }
    }

    fn accept(&self, listener: &UnixListener) {
        let peer = match listener.accept() {
            Ok((stream, _)) => same_user_peer(stream),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
            // Without a free descriptor, the connection would wake this thread for ever.
            Err(_) => {
                let _ = self.epoll.delete(listener);
                None
            }
        };
        let Some((pid, connection)) = peer.filter(|(pid, _)| self.add(*pid, true)) else {
            return;
        };
        let flags = EpollFlags::EPOLLRDHUP | EpollFlags::EPOLLONESHOT;
        if let Some(process) = lock(&self.processes).get_mut(&pid)
            && (self.epoll)
                .add(&connection, EpollEvent::new(flags, HANG_UP + pid.0 as u64))
                .is_ok()
            && connection.shutdown(Shutdown::Write).is_ok()
        {
            process.connection = Some(connection);
        }
    }

    fn note_hang_up(&self, pid: Pid, time: Instant, order: u64) {
        // A program may also close all its descriptors, or replace itself.
        let stat = procfs::process::Process::new(pid.0).and_then(|process| process.stat());
        let lives_on = stat.is_ok_and(|stat| stat.flags & StatFlags::PF_EXITING.bits() == 0);
        if let Some(process) = lock(&self.processes).get_mut(&pid) {
            process.connection = None;
            process.hang_up = (!lives_on).then_some((time, order));
        }
    }

    fn note_exit(&self, pid: Pid, time: Instant, order: u64) {
        if let Some(process) = lock(&self.processes).get_mut(&pid) {
            let (time, order) = process.hang_up.unwrap_or((time, order));
            process.connection = None;
            process.exit = Some(Exit {
                time,
                order,
                status: None,
                cgroup: None,
            });
            process.read_status();
            // A scheduler soon removes the cgroup.
            let cgroup = process.cgroup.take().and_then(|it| it.memory());
            process.exit = process.exit.map(|exit| Exit { cgroup, ..exit });
        }
    }
}

impl Process {
    fn read_status(&mut self) {
        if let Some((exit, pidfd)) = self.exit.as_mut().zip(self.pidfd.as_ref()) {
            exit.status = pidfd.exit_status();
            self.pidfd.take_if(|_| exit.status.is_some());
        }
    }
}
