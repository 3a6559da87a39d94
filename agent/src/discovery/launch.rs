//! Grouping processes into jobs, and picking each rank's real process among wrappers and helpers.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use whyhang_protocol::{Gap, GapKind, Job, ModuleRole, Pid, Rank, RankProcess, RankSet};

use super::marker::Marker;
use super::mpir;
use super::table::{Table, living_thread};
use crate::binary::{Catalog, role};
use crate::patience::{self, READ_LIMIT};
use crate::process::maps::Maps;
use crate::process::refusal;
use crate::record::RECORDER_NAME;

/// The beginnings of names, which the kernel cuts at 15 bytes.
const LAUNCHERS: [&str; 6] = ["mpirun", "mpiexec", "orterun", "prterun", "prun", "srun"];
const DAEMONS: [&str; 6] = [
    "hydra_",
    "orted",
    "prte",
    "slurmstepd",
    "flux-shell",
    "palsd",
];
const WRAPPERS: [&str; 13] = [
    "sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh", "time", "timeout", "gdb", "strace", "perf",
    "tee",
];

pub fn is_launcher(name: &str) -> bool {
    LAUNCHERS.iter().any(|known| name.starts_with(known))
}

fn is_daemon(name: &str) -> bool {
    DAEMONS.iter().any(|known| name.starts_with(known))
}

/// The processes that were started as one `MPI_COMM_WORLD`.
pub struct Launch {
    /// The process above the ranks that stands for the job.
    pub head: Pid,
    /// For each rank, the topmost processes with its environment. Helpers that were orphaned
    /// come after the one that the launcher started.
    pub roots: BTreeMap<Rank, Vec<Pid>>,
    pub size: u32,
    all_local: bool,
}

impl Launch {
    /// All launches on this host, oldest first.
    pub fn all(table: &Table) -> Vec<Self> {
        let is_root = |pid: Pid, marker| {
            table
                .lineage(pid)
                .skip(1)
                .all(|up| table.marker(up) != Some(marker))
        };
        let mut roots: Vec<(Pid, &Marker, Pid)> = Vec::new();
        for (&pid, entry) in &table.entries {
            if let Some(marker) = entry.marker.as_ref().filter(|marker| is_root(pid, *marker)) {
                roots.push((pid, marker, head_above(table, entry.stat.parent)));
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
        for (pid, marker, head) in roots {
            // Hydra names no job, and starts spawned worlds under the same mpiexec.
            let key = (marker.job.as_ref().ok_or(head), marker.size);
            let index = *indexes.entry(key).or_insert(launches.len());
            if index == launches.len() {
                launches.push(Self {
                    head,
                    roots: BTreeMap::new(),
                    size: marker.size.unwrap_or(0),
                    all_local: marker.all_local,
                });
            }
            let launch = &mut launches[index];
            launch.roots.entry(marker.rank).or_default().push(pid);
            launch.size = launch.size.max(marker.rank.0 + 1);
        }
        launches
    }

    /// A program that called `MPI_Init` without a launcher, or a launcher with only its table.
    pub fn bare(head: Pid, rank: Option<Pid>) -> Self {
        Self {
            head,
            roots: rank.map(|pid| (Rank(0), vec![pid])).into_iter().collect(),
            size: rank.iter().len() as u32,
            all_local: false,
        }
    }

    /// Whether a launcher that we know stands above it. Else it may be stray helpers.
    pub fn is_launched(&self, table: &Table) -> bool {
        is_launched(table, self.head)
    }

    pub fn first_root(&self) -> Option<Pid> {
        self.roots.values().flatten().next().copied()
    }

    pub fn has_root(&self, pid: Pid) -> bool {
        self.roots.values().flatten().any(|&root| root == pid)
    }

    /// Takes the launcher's own word where it has a table. Returns whether it has.
    pub fn consult_launcher(&mut self, table: &Table, catalog: &Arc<Catalog>) -> bool {
        let (head, catalog) = (self.head, Arc::clone(catalog));
        let read = patience::run(READ_LIMIT, move || mpir::read(head, &catalog));
        let Some(listed) = read.flatten() else {
            return false;
        };
        // The table describes the first world, and this launch may be a spawned one.
        if !self.roots.is_empty() && !listed.iter().flatten().any(|&pid| self.has_root(pid)) {
            return false;
        }
        self.size = listed.len() as u32;
        self.roots.retain(|rank, _| rank.0 < self.size);
        for (rank, pid) in (0..).map(Rank).zip(listed) {
            // The pid of a rank that exited may be another process's by now.
            let fits = |&pid: &Pid| {
                table.lineage(pid).skip(1).any(|up| up == head)
                    || table.marker(pid).is_some_and(|marker| marker.rank == rank)
            };
            if let Some(pid) = pid.filter(fits) {
                self.roots.insert(rank, vec![pid]);
            }
        }
        true
    }

    pub fn into_job(self, table: &Table) -> Job {
        let families = self.roots.iter().filter_map(|(&rank, roots)| {
            // What a rank that exited left behind is not the rank.
            let root = *roots.first()?;
            let started =
                !self.is_launched(table) || table.lineage(root).any(|up| is_launched(table, up));
            let same = |pid| table.marker(pid).is_none_or(|m| m.rank == rank);
            started.then(|| (rank, table.family(root, same)))
        });
        let families: Vec<_> = families.collect();
        let is_wrapper = |pid| WRAPPERS.contains(&table.name(pid));
        let in_doubt = |family: &&Vec<Pid>| family.len() > 1 || is_wrapper(family[0]);
        let (doubtful, plain): (Vec<_>, Vec<_>) = families
            .iter()
            .map(|(_, family)| family)
            .partition(in_doubt);
        // One plain rank shows whether this job's MPI is a shared library.
        let witness = plain.first().filter(|_| !doubtful.is_empty()).copied();
        let contenders: Vec<_> = doubtful
            .into_iter()
            .chain(witness)
            .flatten()
            .copied()
            .collect();
        let with_mpi = patience::map(contenders.clone(), READ_LIMIT, maps_mpi);
        let mpi_is_shared = with_mpi.contains(&Some(true));
        let with_mpi: BTreeMap<_, _> = contenders.into_iter().zip(with_mpi).collect();
        let has_mpi = |pid| with_mpi.get(&pid).is_none_or(|found| found.unwrap_or(true));

        let (mut processes, mut only_wrappers) = (Vec::new(), RankSet::default());
        for (rank, family) in families {
            // A forked helper maps MPI too, but lacks the threads that `MPI_Init` starts.
            let members = family
                .iter()
                .filter_map(|&pid| Some((pid, &table.entries.get(&pid)?.stat)));
            let best = members.min_by_key(|&(pid, stat)| {
                (!has_mpi(pid), is_wrapper(pid), Reverse(stat.threads > 1))
            });
            match best {
                Some((pid, stat))
                    if has_mpi(pid)
                        || !mpi_is_shared
                        || stat.threads > 1
                        || !is_wrapper(family[0]) =>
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
        let elsewhere = Gap::new(
            GapKind::Unobserved,
            "no process on this host: it runs on another, or has exited",
            "Run whyhang on the job's other hosts too.",
        );
        let why_absent = if self.all_local {
            refusal::exited()
        } else {
            elsewhere
        };
        let mut job = job(self.size, processes, why_absent);
        if !only_wrappers.is_empty() {
            job.absent
                .values_mut()
                .for_each(|ranks| *ranks = &*ranks - &only_wrappers);
            job.absent.retain(|_, ranks| !ranks.is_empty());
            let why =
                "only its wrapper script runs: the MPI program has exited, or has not started";
            let gap = Gap::new(
                GapKind::Exited,
                why,
                "See what that script does before and after it.",
            );
            job.absent.insert(gap, only_wrappers);
        }
        job
    }
}

pub fn job(size: u32, processes: Vec<RankProcess>, why_absent: Gap) -> Job {
    let present: RankSet = processes.iter().map(|process| process.rank).collect();
    let absent = Some(&RankSet::from(0..size) - &present).filter(|ranks| !ranks.is_empty());
    Job {
        size,
        processes,
        absent: absent
            .map(|ranks| (why_absent, ranks))
            .into_iter()
            .collect(),
    }
}

pub fn maps_mpi(pid: Pid) -> bool {
    Maps::read(living_thread(pid), Arc::new).is_ok_and(|maps| {
        (maps.code()).any(|(_, file)| {
            role::of(&file.path) == ModuleRole::Mpi && !file.name().starts_with(RECORDER_NAME)
        })
    })
}

fn is_launched(table: &Table, head: Pid) -> bool {
    is_launcher(table.name(head)) || is_daemon(table.name(head))
}

/// The launcher above the ranks' parent, if only its daemons lie between; else that parent.
fn head_above(table: &Table, parent: Pid) -> Pid {
    let above = table.lineage(parent).find(|&pid| {
        let name = table.name(pid);
        is_launcher(name) || !is_daemon(name)
    });
    (above.filter(|&pid| is_launcher(table.name(pid)))).unwrap_or(parent)
}
