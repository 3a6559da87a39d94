//! Grouping processes into jobs, and picking each rank's real process among wrappers and helpers.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::role::is_recorder_file;
use whyhang_debuginfo::binary::{Catalog, role};
use whyhang_model::gap::HostReason;
use whyhang_model::{Gap, GapKind, ModuleRole, Pid, Rank, RankSet};
use whyhang_protocol::{RankProcess, WorldPart};
use whyhang_target::process::maps::Maps;
use whyhang_target::process::namespaces::foreign_root;
use whyhang_target::timeout;
use whyhang_target::timeout::READ_TIMEOUT;

use super::environment::RankVariables;
use super::mpir::{self, MpirTable};
use super::programs::{self, is_daemon, is_launcher};
use super::table::{ProcessTable, living_thread};
use super::{training, world};
use crate::schedulers;

/// The processes that were started as one `MPI_COMM_WORLD`.
pub struct Launch {
    /// The process above the ranks that stands for the job.
    pub head: Pid,
    /// For each rank, the topmost processes with its environment. Helpers that were orphaned
    /// come after the one that the launcher started.
    pub roots: BTreeMap<Rank, Vec<Pid>>,
    pub size: u32,
    /// Else `size` only reaches to the highest rank on this host.
    pub knows_size: bool,
    /// How many of its ranks were started on this host; 0 if that is not known.
    pub started: u32,
    pub mpir_table: Option<MpirTable>,
}

impl Launch {
    /// All launches on this host, oldest first.
    pub fn all(table: &ProcessTable) -> Vec<Self> {
        let is_root = |pid: Pid, rank_variables| {
            table
                .lineage(pid)
                .skip(1)
                .all(|up| table.rank_variables(up) != Some(rank_variables))
        };
        let mut roots: Vec<(Pid, &RankVariables, Pid)> = Vec::new();
        for (&pid, entry) in &table.entries {
            if let Some(rank_variables) = &entry.environment.rank_variables
                && is_root(pid, rank_variables)
                && !only_starts_ranks(table, pid)
            {
                roots.push((pid, rank_variables, head_above(table, entry.stat.parent)));
            }
        }
        let age = |pid| {
            table
                .entries
                .get(&pid)
                .map(|entry| (entry.stat.start_time, pid))
        };
        roots.sort_by_key(|&(pid, _, head)| (!is_launched(table, head), age(pid)));

        let (mut launches, mut indexes) = (Vec::<Self>::new(), BTreeMap::new());
        for (pid, rank_variables, head) in roots {
            // Hydra names no job, and starts spawned worlds under the same mpiexec.
            let key = (rank_variables.job.as_ref().ok_or(head), rank_variables.size);
            let index = *indexes.entry(key).or_insert(launches.len());
            if index == launches.len() {
                launches.push(Self {
                    head,
                    roots: BTreeMap::new(),
                    size: rank_variables.size.unwrap_or(0),
                    knows_size: rank_variables.size.is_some(),
                    started: rank_variables.local_size.unwrap_or(0),
                    mpir_table: None,
                });
            }
            let launch = &mut launches[index];
            launch
                .roots
                .entry(rank_variables.rank)
                .or_default()
                .push(pid);
            launch.size = launch.size.max(rank_variables.rank.0 + 1);
        }
        launches
    }

    /// A program that called `MPI_Init` without a launcher, or a launcher with only its table.
    pub fn bare(head: Pid, rank: Option<Pid>) -> Self {
        Self {
            head,
            roots: rank.map(|pid| (Rank(0), vec![pid])).into_iter().collect(),
            size: rank.iter().len() as u32,
            knows_size: true,
            started: 0,
            mpir_table: None,
        }
    }

    /// Whether a launcher that we know stands above it. Else it may be stray helpers.
    pub fn is_launched(&self, table: &ProcessTable) -> bool {
        is_launched(table, self.head)
    }

    /// Whether it is launched, or its ranks are PyTorch's, which any program may start.
    pub fn is_job(&self, table: &ProcessTable) -> bool {
        self.is_launched(table)
            || (self.first_root()).is_some_and(|it| table.training(it).is_some())
    }

    pub fn first_root(&self) -> Option<Pid> {
        self.roots.values().flatten().next().copied()
    }

    pub fn has_root(&self, pid: Pid) -> bool {
        self.roots.values().flatten().any(|&root| root == pid)
    }

    /// Uses what the launcher knows of its ranks, and returns whether that leads to them.
    pub fn consult_launcher(&mut self, table: &ProcessTable, catalog: &Arc<Catalog>) -> bool {
        self.mpir_table.is_some()
            || (is_launcher(table.name(self.head)) && self.read_mpir_table(table, catalog))
            || self.read_placement(table)
            || self.job_in_command(table).is_some()
    }

    /// A launcher that we do not know by name may have one too.
    pub fn read_mpir_table(&mut self, table: &ProcessTable, catalog: &Arc<Catalog>) -> bool {
        let (head, catalog) = (self.head, Arc::clone(catalog));
        let read = timeout::run(READ_TIMEOUT, move || mpir::read(head, &catalog));
        let Some(listed) = read.flatten() else {
            return false;
        };
        if listed.here.values().any(|&pid| table.starts_training(pid)) {
            return self.take_training_ranks(table, listed);
        }
        // The table describes the first world, and this launch may be a spawned one.
        if !self.roots.is_empty() && !listed.here.values().any(|&pid| self.has_root(pid)) {
            return false;
        }
        (self.size, self.started) = (listed.size, listed.here.len() as u32);
        self.knows_size = true;
        self.roots.retain(|rank, _| rank.0 < self.size);
        for (&rank, &pid) in &listed.here {
            // The pid of a rank that exited may be another process's by now.
            let fits = |&pid: &Pid| {
                table.lineage(pid).skip(1).any(|up| up == head)
                    || table
                        .rank_variables(pid)
                        .is_some_and(|rank_variables| rank_variables.rank == rank)
            };
            if fits(&pid) {
                self.roots.insert(rank, vec![pid]);
            }
        }
        self.mpir_table = Some(listed);
        true
    }

    /// For a launcher whose tasks are not the ranks, but start them, as torchrun does.
    fn take_training_ranks(&mut self, table: &ProcessTable, mut listed: MpirTable) -> bool {
        let is_task = |up: Pid| listed.here.values().any(|&task| task == up);
        let is_below = |root: Pid| table.lineage(root).any(is_task);
        let mut all = Self::all(table).into_iter();
        let Some(started) = all.find(|it| it.first_root().is_some_and(is_below)) else {
            return false;
        };
        (listed.elsewhere.values_mut()).for_each(|tasks| *tasks = RankSet::default());
        *self = Self {
            head: self.head,
            mpir_table: Some(listed),
            ..started
        };
        true
    }

    pub fn part(
        &self,
        table: &ProcessTable,
        catalog: &Arc<Catalog>,
    ) -> (WorldPart, Vec<RankProcess>) {
        let subtrees = self.roots.iter().filter_map(|(&rank, roots)| {
            // What a rank that exited left behind is not the rank.
            let root = *roots.first()?;
            let started =
                !self.is_launched(table) || table.lineage(root).any(|up| is_launched(table, up));
            let same = |pid| table.rank_variables(pid).is_none_or(|m| m.rank == rank);
            started.then(|| (rank, table.subtree(root, same)))
        });
        let subtrees: Vec<_> = subtrees.collect();
        let is_wrapper = |pid| programs::is_wrapper(table.name(pid));
        let in_doubt = |subtree: &&Vec<Pid>| subtree.len() > 1 || is_wrapper(subtree[0]);
        let (doubtful, plain): (Vec<_>, Vec<_>) = subtrees
            .iter()
            .map(|(_, subtree)| subtree)
            .partition(in_doubt);
        // One plain rank shows whether this job's MPI is a shared library.
        let witness = plain.first().filter(|_| !doubtful.is_empty()).copied();
        let candidates: Vec<_> = doubtful
            .into_iter()
            .chain(witness)
            .flatten()
            .copied()
            .collect();
        let with_mpi = timeout::map(candidates.clone(), READ_TIMEOUT, maps_mpi);
        let mpi_is_shared = with_mpi.contains(&Some(true));
        // A wrapper such as `uv run` has threads too.
        let others = Vec::from_iter(candidates.iter().copied().filter(|_| !mpi_is_shared));
        let with_torch = timeout::map(others.clone(), READ_TIMEOUT, training::maps_torch);
        let with_torch = BTreeMap::from_iter(others.into_iter().zip(with_torch));
        let has_torch = |pid| with_torch.get(&pid) == Some(&Some(true));
        let with_mpi: BTreeMap<_, _> = candidates.into_iter().zip(with_mpi).collect();
        let has_mpi = |pid| with_mpi.get(&pid).is_none_or(|found| found.unwrap_or(true));

        let (mut processes, mut only_wrappers) = (Vec::new(), RankSet::default());
        for (rank, subtree) in subtrees {
            // A forked helper maps MPI too, but lacks the threads that `MPI_Init` starts.
            let members = subtree
                .iter()
                .filter_map(|&pid| Some((pid, &table.entries.get(&pid)?.stat)));
            let best = members.min_by_key(|&(pid, stat)| {
                let has_threads = stat.threads > 1 || has_torch(pid);
                (
                    !has_mpi(pid),
                    !has_torch(pid),
                    is_wrapper(pid),
                    Reverse(has_threads),
                )
            });
            match best {
                Some((pid, stat))
                    if has_mpi(pid)
                        || !mpi_is_shared
                        || stat.threads > 1
                        || !is_wrapper(subtree[0]) =>
                {
                    let start_time = stat.start_time;
                    processes.push(RankProcess {
                        rank,
                        pid,
                        start_time,
                    });
                }
                _ => only_wrappers.insert(rank),
            }
        }
        let wrapped = Gap::new(GapKind::Exited, HostReason::OnlyWrapper);
        let lacks_recorder = |process: &&RankProcess| {
            table
                .environment(process.pid)
                .is_some_and(|found| !found.has_recorder || is_hidden_from(process.pid))
        };
        let mut unrecorded = processes.iter().filter(lacks_recorder).peekable();
        let first = unrecorded.peek().map(|process| process.pid);
        // The table may have read an environment before the rank's exec, so the maps decide.
        let is_missed = |pid| timeout::run(READ_TIMEOUT, move || maps_bare_mpi(pid)) == Some(true);
        let are_missed = first.is_some_and(is_missed);
        let size = match self.knows_size {
            true => Some(self.size),
            false => size_in_memory(&processes, catalog).filter(|&size| size >= self.size),
        };
        let part = WorldPart {
            unrecorded: (unrecorded
                .filter(|_| are_missed)
                .map(|process| process.rank))
            .collect(),
            world: self.world(table),
            size: size.unwrap_or(self.size),
            may_be_larger: size.is_none(),
            ranks: processes.iter().map(|process| process.rank).collect(),
            absent: (!only_wrappers.is_empty())
                .then_some((wrapped, only_wrappers))
                .into_iter()
                .collect(),
            started: self.started,
            ..WorldPart::default()
        };
        (part, processes)
    }
}

/// The size as MPI itself has it. A few ranks are asked, since some may not have started it yet.
fn size_in_memory(processes: &[RankProcess], catalog: &Arc<Catalog>) -> Option<u32> {
    processes.iter().take(4).find_map(|process| {
        let (pid, catalog) = (process.pid, Arc::clone(catalog));
        let read = move || world::world_rank(&AddressSpace::read(pid, &catalog).ok()?);
        let world_rank = timeout::run(READ_TIMEOUT, read)??;
        (world_rank.rank == process.rank).then_some(world_rank.size)
    })
}

/// A scheduler's task that is there to start other ranks: a daemon, or the shell of a session.
fn only_starts_ranks(table: &ProcessTable, root: Pid) -> bool {
    let is_task =
        (table.lineage(root).nth(1)).is_some_and(|up| schedulers::is_daemon(table.name(up)));
    let starts = |&pid: &Pid| {
        let name = table.name(pid);
        is_launcher(name) || is_daemon(name) || name == "whyhang"
    };
    // A rank may call any of them too.
    is_task
        && table.subtree(root, |_| true).iter().any(starts)
        && (starts(&root)
            || !table
                .subtree(root, |pid| !starts(&pid))
                .into_iter()
                .any(maps_mpi))
}

pub fn maps_mpi(pid: Pid) -> bool {
    Maps::read(living_thread(pid), Arc::new).is_ok_and(|maps| has_mpi(&maps))
}

/// Whether a container has kept the recorder's file from a rank.
fn is_hidden_from(pid: Pid) -> bool {
    foreign_root(pid).is_some()
        && timeout::run(READ_TIMEOUT, move || maps_bare_mpi(pid)) == Some(true)
}

/// MPI, and no recorder.
fn maps_bare_mpi(pid: Pid) -> bool {
    Maps::read(living_thread(pid), Arc::new)
        .is_ok_and(|maps| has_mpi(&maps) && !maps.code().any(|(_, file)| is_recorder_file(file)))
}

fn has_mpi(maps: &Maps) -> bool {
    (maps.code())
        .any(|(_, file)| role::of(&file.path) == ModuleRole::Mpi && !is_recorder_file(file))
}

fn is_launched(table: &ProcessTable, head: Pid) -> bool {
    is_launcher(table.name(head)) || is_daemon(table.name(head))
}

/// The launcher above the ranks' parent, if only its daemons lie between; else that parent.
fn head_above(table: &ProcessTable, parent: Pid) -> Pid {
    // Apptainer's starter is the launcher's task, but has none of its variables.
    let is_task =
        |pid| table.starts_training(pid) || programs::is_container_helper(table.name(pid));
    let beyond_tasks = table.lineage(parent).find(|&pid| !is_task(pid));
    let parent = beyond_tasks.unwrap_or(parent);
    let above = table.lineage(parent).find(|&pid| {
        let name = table.name(pid);
        is_launcher(name) || !is_daemon(name)
    });
    (above.filter(|&pid| is_launcher(table.name(pid)))).unwrap_or(parent)
}
