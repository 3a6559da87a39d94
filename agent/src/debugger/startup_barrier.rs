//! Where the ranks of `whyhang debug -- ...` wait before their program starts. The recorder
//! connects to an abstract socket, says how far it has come, and goes on once that is closed.

use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

use whyhang_model::Rank;
use whyhang_protocol::RankProcess;
use whyhang_recorder_abi::layout;
use whyhang_target::process::task::Stat;

use crate::discovery;
use crate::mpi::record;

pub struct StartupBarrier {
    listener: UnixListener,
    /// It lets all pass.
    pub is_open: bool,
}

pub struct WaitingRank {
    pub process: RankProcess,
    pub size: u32,
    /// Else it loads MPI as it runs, as Python does, and waits in `MPI_Init`.
    pub is_before_main: bool,
    _waits_for: UnixStream,
}

impl StartupBarrier {
    pub fn new(run: &str) -> io::Result<Self> {
        let name = [run.as_bytes(), layout::GATE_SUFFIX].concat();
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
        listener.set_nonblocking(true)?;
        let is_open = false;
        Ok(Self { listener, is_open })
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }

    /// Takes one connection. What is no rank goes on at once.
    pub fn accept(&self) -> Option<WaitingRank> {
        let (stream, _) = self.listener.accept().ok().filter(|_| !self.is_open)?;
        let (pid, mut stream) = record::same_user_peer(stream)?;
        stream.set_nonblocking(false).ok()?;
        stream.set_read_timeout(Some(Duration::from_secs(5))).ok()?;
        let mut word = [0];
        stream.read_exact(&mut word).ok()?;
        let is_before_main = word == [layout::BEFORE_MAIN];
        let stat = Stat::read(&format!("/proc/{pid}/stat"))?;
        // Without a launcher, a program is a job of one rank.
        let is_job = !is_before_main || stat.parent.0 == nix::unistd::getppid().as_raw();
        let (rank, size) = discovery::place_in_world(pid).or(is_job.then_some((Rank(0), 1)))?;
        Some(WaitingRank {
            process: RankProcess {
                rank,
                pid,
                start_time: stat.start_time,
            },
            size,
            is_before_main,
            _waits_for: stream,
        })
    }
}
