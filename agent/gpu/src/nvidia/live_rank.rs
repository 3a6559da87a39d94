//! A live rank whose GPUs are to be dumped.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use procfs::process::Process;
use whyhang_debuginfo::elf::FileLocation;
use whyhang_model::gap::NvidiaError;
use whyhang_protocol::RankProcess;
use whyhang_target::process::maps::Maps;
use whyhang_target::process::owner::Owner;
use whyhang_target::process::task::{Stat, list_ids};

use super::driver;

#[derive(Clone)]
pub struct LiveRank {
    pub process: RankProcess,
    pub owner: Owner,
    /// As the rank itself knows it.
    pub own_pid: i32,
    /// Its major version, such as 580.
    pub driver: Option<u32>,
    environment: HashMap<OsString, OsString>,
    /// The root of its file system, if that is not ours.
    root: Option<PathBuf>,
}

impl LiveRank {
    /// Refuses a rank that must not or cannot be dumped.
    pub fn inspect(process: RankProcess, host_has_mps: bool) -> Result<Self, NvidiaError> {
        let pid = process.pid;
        let read = || {
            let process = Process::new(pid.0)?;
            procfs::ProcResult::Ok((process.status()?, process.environ()?))
        };
        let (status, environment) = read().map_err(|_| NvidiaError::RankUnreadable)?;
        let namespace = |process: &str| fs::read_link(format!("/proc/{process}/ns/mnt")).ok();
        let has_own_root = namespace(&pid.to_string()) != namespace("self");
        let maps = Maps::read(pid, Arc::new).ok();
        let driver = maps.and_then(|maps| driver::major(&driver::version(pid, &maps)?));
        let own_pid = status.nspid.as_ref().and_then(|pids| pids.last().copied());
        let rank = Self {
            process,
            owner: Owner::from(&status),
            own_pid: own_pid.unwrap_or(pid.0),
            driver,
            environment,
            root: has_own_root.then(|| format!("/proc/{pid}/root").into()),
        };
        let has_mps = host_has_mps
            || rank.variable("CUDA_MPS_PIPE_DIRECTORY").is_some()
            || rank.path("/tmp/nvidia-mps/control".as_ref()).exists();
        match rank.state() {
            None => Err(NvidiaError::Exited),
            _ if has_mps => Err(NvidiaError::SharedThroughMps),
            _ if status.tracerpid != 0 => Err(NvidiaError::AlreadyTraced),
            Some(b'T') => Err(NvidiaError::Stopped),
            Some(_) => Ok(rank),
        }
    }

    /// The letter of its state, while it lives.
    pub fn state(&self) -> Option<u8> {
        let stat = Stat::read(&format!("/proc/{}/stat", self.process.pid))?;
        (stat.start_time == self.process.start_time && !stat.is_dead()).then_some(stat.state)
    }

    pub fn variable(&self, name: &str) -> Option<&OsStr> {
        Some(self.environment.get(OsStr::new(name))?)
    }

    /// How a path of the rank's is reached from here.
    pub fn path(&self, path: &Path) -> PathBuf {
        match (path.strip_prefix("/"), &self.root) {
            (Ok(inside), Some(root)) => root.join(inside),
            (Ok(_), None) => path.to_owned(),
            (Err(_), _) => Path::new(&format!("/proc/{}/cwd", self.process.pid)).join(path),
        }
    }

    pub fn site(&self) -> FileLocation {
        FileLocation {
            root: self.root.clone(),
            ..FileLocation::default()
        }
    }

    /// The rank chooses the paths, so root must touch them with no more than the owner's rights.
    pub fn act_as_owner(&self) -> impl Drop + use<> {
        self.owner.restrict_file_access()
    }
}

/// The kernel cuts the names of MPS's server and control daemon to the same 15 letters.
pub fn host_has_mps() -> bool {
    let pids = list_ids("/proc").unwrap_or_default().into_iter();
    let mut all = pids.filter_map(|pid| Stat::read(&format!("/proc/{pid}/stat")));
    all.any(|process| process.name == "nvidia-cuda-mps")
}
