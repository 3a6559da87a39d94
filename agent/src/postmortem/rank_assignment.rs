//! Which cores belong to the job, and which rank each one is.
//!
//! Cores come newest first. The first with a rank chooses the job, and the first of a rank is it.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use whyhang_debuginfo::binary::role;
use whyhang_model::gap::SkipReason;
use whyhang_model::{ModuleRole, Pid, Rank, RankSet};
use whyhang_recorder_abi::RECORDER_NAME;
use whyhang_target::core_file::CoreFile;
use whyhang_target::core_file::notes::ProcessNote;

use crate::discovery::environment::{Environment, RankVariables};
use crate::discovery::programs::{is_daemon, is_launcher, is_wrapper};
use crate::discovery::world::WorldRank;

/// What a core says of whose it is.
#[derive(Clone)]
pub struct CoreIdentity {
    pub path: PathBuf,
    pub process: Option<ProcessNote>,
    pub threads: Vec<Pid>,
    pub host: Option<String>,
    pub variables: Option<RankVariables>,
    /// What its memory says, if it has lost its environment.
    pub world_rank: Option<WorldRank>,
    /// The scheduler's job and the `whyhang run` that it was part of.
    setting: (Option<String>, Option<String>),
    has_environment: bool,
    program: Option<PathBuf>,
    maps_mpi: bool,
}

pub enum Admission {
    As(Rank),
    /// Only if no better core turns up.
    Deferred,
    Skipped(SkipReason),
}

#[derive(Default)]
pub struct RankAssignment {
    pub size: u32,
    /// Else `size` only reaches to the highest rank that has a core.
    pub knows_size: bool,
    pub members: BTreeMap<Rank, CoreIdentity>,
    job: Option<CoreIdentity>,
    /// The daemon that started the ranks of each host.
    parents: HashMap<String, Pid>,
}

impl CoreIdentity {
    pub fn of(core: &CoreFile) -> Self {
        let names_a_rank = |bytes: &[u8]| Environment::parse(bytes).rank_variables.is_some();
        let environment = core
            .environment(names_a_rank)
            .map(|bytes| Environment::parse(&bytes));
        let notes = &core.notes;
        let has_environment = environment.is_some();
        let Environment {
            rank_variables: variables,
            scheduler_job,
            run,
            host,
            ..
        } = environment.unwrap_or_default();
        let mut paths = notes.files.iter().map(|file| &file.path);
        Self {
            path: core.path.clone(),
            process: notes.process.clone(),
            threads: notes.threads.iter().map(|thread| thread.tid).collect(),
            host,
            world_rank: None,
            variables: variables
                .filter(|variables| variables.size.is_none_or(|size| variables.rank.0 < size)),
            setting: (scheduler_job.map(|job| job.id), run),
            has_environment,
            program: notes.executable().map(|file| file.path.clone()),
            maps_mpi: paths.any(|path| {
                role::of(path) == ModuleRole::Mpi && !path.to_string_lossy().contains(RECORDER_NAME)
            }),
        }
    }

    pub fn pid(&self) -> Option<Pid> {
        Some(self.process.as_ref()?.pid)
    }

    pub fn has_lost_rank(&self) -> bool {
        !self.has_environment
    }

    fn job(&self) -> impl PartialEq {
        let launch = self.variables.as_ref().map(|it| (it.job.clone(), it.size));
        (launch, self.setting.clone())
    }

    /// Hydra names no job. But it makes each rank the leader of a group, so a process that is one
    /// has the daemon of its host for a parent, with no wrapper between.
    fn daemon(&self) -> Option<(String, Pid)> {
        let process = self.process.as_ref().filter(|it| it.pid == it.group)?;
        let variables = self.variables.as_ref()?;
        let is_hydras = variables.job.is_none() && variables.local_size.is_some();
        is_hydras.then_some((self.host.clone()?, process.parent))
    }
}

impl RankAssignment {
    pub fn admit(&mut self, core: &CoreIdentity) -> Admission {
        let name = core.process.as_ref().map_or("", |process| &process.name);
        match &core.variables {
            Some(variables) if core.maps_mpi => self.assign(core, variables),
            _ if core.maps_mpi => Admission::Deferred,
            _ if is_launcher(name) || is_daemon(name) => Admission::Skipped(SkipReason::Launcher),
            Some(_) if is_wrapper(name) => Admission::Skipped(SkipReason::Wrapper),
            // MPI may be linked in, or this may be a helper that a rank has started.
            _ => Admission::Deferred,
        }
    }

    /// For a core that was deferred, and has a rank.
    pub fn assign(&mut self, core: &CoreIdentity, variables: &RankVariables) -> Admission {
        let job = self.job.get_or_insert_with(|| core.clone());
        let has_other_daemon =
            |(host, daemon)| *self.parents.entry(host).or_insert(daemon) != daemon;
        if job.job() != core.job() || core.daemon().is_some_and(has_other_daemon) {
            return Admission::Skipped(SkipReason::OtherJob);
        }
        if self.members.contains_key(&variables.rank) {
            return Admission::Skipped(SkipReason::SecondCore);
        }
        self.size = self
            .size
            .max(variables.size.unwrap_or(variables.rank.0 + 1));
        self.knows_size |= variables.size.is_some();
        self.members.insert(variables.rank, core.clone());
        Admission::As(variables.rank)
    }

    /// For a core that has lost its environment. Only its size and program tie it to the job.
    pub fn assign_from_memory(
        &mut self,
        core: &CoreIdentity,
        WorldRank { rank, size }: WorldRank,
    ) -> Admission {
        let job = self.job.get_or_insert_with(|| core.clone());
        let known_size = job
            .variables
            .as_ref()
            .and_then(|it| it.size)
            .or(job.world_rank.map(|it| it.size));
        let is_known_program = |other: &CoreIdentity| other.program == core.program;
        if known_size.is_some_and(|known| known != size)
            || !(self.members.is_empty() || self.members.values().any(is_known_program))
        {
            return Admission::Skipped(SkipReason::OtherJob);
        }
        if self.members.contains_key(&rank) {
            return Admission::Skipped(SkipReason::RankIsTaken);
        }
        self.learn_size(size);
        self.members.insert(rank, core.clone());
        Admission::As(rank)
    }

    pub fn learn_size(&mut self, size: u32) {
        self.knows_size |= size >= self.size;
        self.size = self.size.max(size);
    }

    /// Gives the cores that have no rank the numbers that are free, in the order of their pids.
    /// Says whether that leaves no choice.
    pub fn number(&mut self, cores: &mut [CoreIdentity]) -> (Vec<Admission>, bool) {
        cores.sort_by_key(CoreIdentity::pid);
        let has_job = self.job.is_some();
        let any_mpi = cores.iter().any(|core| core.maps_mpi);
        let programs = Vec::from_iter(self.members.values().map(|it| it.program.clone()));
        let belongs = |core: &CoreIdentity| match has_job {
            true => {
                core.has_lost_rank() && (core.program.is_none() || programs.contains(&core.program))
            }
            false => core.maps_mpi || core.program.is_none() || !any_mpi,
        };
        if !has_job {
            self.size = cores.iter().filter(|core| belongs(core)).count() as u32;
        }
        let free = self.missing();
        let fitting = cores.iter().filter(|core| belongs(core)).count();
        let is_certain = free.len() == 1
            && fitting == 1
            && if has_job {
                self.knows_size
            } else {
                !cores[0].has_lost_rank()
            };
        // A lone process that no launcher has given a rank is a job of its own.
        self.knows_size |= !has_job && is_certain;
        let mut free = free.iter();
        let admissions = cores.iter().map(|core| {
            let Some(rank) = belongs(core).then(|| free.next()).flatten() else {
                return Admission::Skipped(match core.has_lost_rank() {
                    true => SkipReason::NoFreeRank,
                    false => SkipReason::NotARank,
                });
            };
            self.members.insert(rank, core.clone());
            Admission::As(rank)
        });
        (admissions.collect(), is_certain)
    }

    pub fn missing(&self) -> RankSet {
        &RankSet::from(0..self.size) - &self.members.keys().copied().collect()
    }
}
