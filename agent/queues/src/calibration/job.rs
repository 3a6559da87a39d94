//! A small MPI job whose ranks make the calls that they are told to, and whose memory can be read.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, LazyLock};
use std::time::Duration;
use std::{fs, io};

use procfs::process::{MMapPath, Process};
use tempfile::TempDir;
use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::Catalog;
use whyhang_debuginfo::binary::mpi_library::{Abi, MpiLibrary};
use whyhang_model::Pid;
use whyhang_model::gap::CalibrationProblem;
use whyhang_protocol::child_link::{ChildFailure, ChildLink};
use whyhang_target::memory::Memory;
use whyhang_target::process::LiveMemory;

use super::pmi::PmiServer;
use super::rank::{Argument, Batch, Call, Reply};
use super::setup::{JobSetup, described_files};

/// For a whole calibration. It takes a second or two, but shares the processors with spinning ranks.
pub const TIMEOUT: Duration = Duration::from_secs(30);

static CATALOG: LazyLock<Arc<Catalog>> = LazyLock::new(Arc::default);

/// Dropping it kills the ranks.
pub struct CalibrationJob {
    pub(super) abi: Abi,
    ranks: Vec<(Pid, ChildLink)>,
    _folder: TempDir,
}

impl CalibrationJob {
    /// Starts `size` ranks, which are past `MPI_Init` when this returns. MPICH takes rank r to be
    /// on node `r % nodes`. Open MPI has no use for our PMI server, so its size must be 1.
    pub fn start(setup: &JobSetup, size: usize, nodes: usize) -> Result<Self, CalibrationProblem> {
        let mut job = Self::load(setup, size, nodes)?;
        job.call_all("PMPI_Init", |_| Vec::new())?;
        if size > 1 {
            job.connect_all()?;
        }
        // Early too, since this process may be killed.
        (job.ranks.iter()).for_each(|(pid, _)| unlink_shared_memory(*pid));
        let loaded = described_files(&job.space(0)?, &job.library(0)?);
        let is_missing = |(_, id): &&(_, _)| loaded.iter().all(|(_, own)| own != id);
        match setup.files.iter().find(is_missing) {
            Some((name, _)) => Err(CalibrationProblem::OtherLibrary { name: name.clone() }),
            None => Ok(job),
        }
    }

    /// As `start`, but the caller initialises MPI.
    pub fn load(setup: &JobSetup, size: usize, nodes: usize) -> Result<Self, CalibrationProblem> {
        let folder = tempfile::tempdir().map_err(not_started)?;
        let pmi = PmiServer::new(size, nodes);
        let spawn = |rank: usize| {
            let (ours, theirs) = UnixStream::pair()?;
            let mut command = Command::new("/proc/self/exe");
            (command.arg0("whyhang").arg("calibration-rank"))
                .env_clear()
                .envs(["HOME", "TMPDIR"].map(|name| (name, folder.path())))
                .envs([("PMI_FD", 0), ("PMI_RANK", rank), ("PMI_SIZE", size)].map(number))
                .envs(setup.environment())
                .current_dir(&folder)
                .stdin(OwnedFd::from(pmi.connect(rank)?))
                .stdout(OwnedFd::from(theirs))
                .stderr(Stdio::inherit());
            Ok((RankProcess(command.spawn()?), ours))
        };
        let spawned: io::Result<Vec<_>> = (0..size).map(spawn).collect();
        let connect = |(mut process, socket): (RankProcess, _)| {
            let pid = Pid(process.0.id() as i32);
            let mut link = ChildLink::new(socket, move || Ok(process.end()))?;
            link.send(&setup.library)?;
            Ok((pid, link))
        };
        let ranks = spawned.map_err(not_started)?.into_iter().map(connect);
        Ok(Self {
            abi: if setup.is_open_mpi {
                Abi::OpenMpi
            } else if setup.has_standard_abi {
                Abi::Standard
            } else {
                Abi::Mpich
            },
            ranks: ranks.collect::<Result<_, _>>().map_err(problem_of)?,
            _folder: folder,
        })
    }

    pub fn size(&self) -> usize {
        self.ranks.len()
    }

    /// With the mappings that the rank has now.
    pub fn space(&self, rank: usize) -> Result<AddressSpace, CalibrationProblem> {
        AddressSpace::read(self.ranks[rank].0, &CATALOG).map_err(not_started)
    }

    /// MPICH's own handle of an object that the rank has made. Under the standard ABI, the rank is
    /// given the object's address, and the object begins with that handle.
    pub fn mpich_handle(&self, rank: usize, handle: u64) -> Result<u32, CalibrationProblem> {
        if self.abi != Abi::Standard {
            return Ok(handle as u32);
        }
        let own = LiveMemory(self.ranks[rank].0).array(handle);
        (own.map(u32::from_le_bytes)).ok_or_else(|| super::not_found("MPIR_OBJECT_HEADER"))
    }

    pub fn library(&self, rank: usize) -> Result<MpiLibrary, CalibrationProblem> {
        MpiLibrary::of(&self.space(rank)?).ok_or_else(|| super::not_found("MPI_Init"))
    }

    /// Gives a value for each [`Argument::Word`] and [`Argument::Bytes`].
    pub fn call(
        &mut self,
        rank: usize,
        function: &str,
        arguments: Vec<Argument>,
    ) -> Result<Vec<u64>, CalibrationProblem> {
        Ok(self.call_many(rank, function, [arguments])?.concat())
    }

    /// Calls one function several times, with one exchange of messages.
    pub fn call_many(
        &mut self,
        rank: usize,
        function: &str,
        calls: impl IntoIterator<Item = Vec<Argument>>,
    ) -> Result<Vec<Vec<u64>>, CalibrationProblem> {
        self.begin(rank, function, calls)?;
        self.finish(rank, function)
    }

    /// Has all ranks make a call at the same time. A rank may return while its library still holds
    /// a message that another waits for, so each polls until all have returned.
    pub fn call_all(
        &mut self,
        function: &str,
        arguments: impl Fn(usize) -> Vec<Argument>,
    ) -> Result<Vec<Vec<u64>>, CalibrationProblem> {
        let (ranks, poll) = (0..self.size(), (self.size() > 1).then(|| self.poll()));
        for rank in ranks.clone() {
            self.send(rank, function, [arguments(rank)], poll.clone())?;
        }
        let outputs = (ranks.clone()).map(|rank| Ok(self.finish(rank, function)?.concat()));
        let outputs = outputs.collect::<Result<_, _>>()?;
        (ranks.clone()).try_for_each(|rank| self.begin(rank, function, []))?;
        for rank in ranks {
            self.finish(rank, function)?;
        }
        Ok(outputs)
    }

    /// Leaves the rank in calls that may block. [`Self::finish`] must come before its next ones.
    pub fn begin(
        &mut self,
        rank: usize,
        function: &str,
        calls: impl IntoIterator<Item = Vec<Argument>>,
    ) -> Result<(), CalibrationProblem> {
        self.send(rank, function, calls, None)
    }

    fn send(
        &mut self,
        rank: usize,
        function: &str,
        calls: impl IntoIterator<Item = Vec<Argument>>,
        then_poll: Option<Call>,
    ) -> Result<(), CalibrationProblem> {
        let calls = Vec::from_iter(calls.into_iter().map(|arguments| Call {
            function: function.into(),
            arguments,
        }));
        self.ranks[rank]
            .1
            .send(&Batch { calls, then_poll })
            .map_err(problem_of)
    }

    pub fn finish(
        &mut self,
        rank: usize,
        function: &str,
    ) -> Result<Vec<Vec<u64>>, CalibrationProblem> {
        let reply: Reply = self.ranks[rank].1.receive(TIMEOUT).map_err(problem_of)?;
        let returns = reply.map_err(CalibrationProblem::NotStarted)?.into_iter();
        let outputs = returns.map(|it| match it.code {
            0 => Ok(it.outputs),
            code => Err(CalibrationProblem::CallFailed {
                call: function.trim_start_matches('P').into(),
                code,
            }),
        });
        outputs.collect()
    }
}

struct RankProcess(Child);

impl RankProcess {
    fn end(&mut self) -> Option<std::process::ExitStatus> {
        if matches!(self.0.try_wait(), Ok(None)) {
            unlink_shared_memory(Pid(self.0.id() as i32));
        }
        let _ = self.0.kill();
        self.0.wait().ok()
    }
}

/// MPICH removes its files only in `MPI_Finalize`, which our ranks never call.
fn unlink_shared_memory(rank: Pid) {
    let maps = Process::new(rank.0).and_then(|process| process.maps());
    for map in maps.into_iter().flatten() {
        if let MMapPath::Path(path) = map.pathname
            && path.to_string_lossy().starts_with("/dev/shm/mpich_")
        {
            let _ = fs::remove_file(path);
        }
    }
}

impl Drop for RankProcess {
    fn drop(&mut self) {
        self.end();
    }
}

fn number((name, value): (&str, usize)) -> (&str, String) {
    (name, value.to_string())
}

fn not_started(error: io::Error) -> CalibrationProblem {
    CalibrationProblem::NotStarted(error.to_string())
}

pub fn problem_of(failure: ChildFailure) -> CalibrationProblem {
    match failure {
        ChildFailure::NotStarted(error) => not_started(error),
        ChildFailure::TimedOut => CalibrationProblem::TimedOut {
            seconds: TIMEOUT.as_secs(),
        },
        ChildFailure::Died(_) | ChildFailure::OwnFault(_) => CalibrationProblem::Died {
            signal: failure.signal().map(|signal| signal.to_string()),
        },
    }
}
