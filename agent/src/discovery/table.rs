//! The processes of this host as a tree.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use whyhang_model::Pid;
use whyhang_target::process::task::{Stat, list_ids};
use whyhang_target::timeout;

use super::environment::{Environment, RankVariables};
use super::programs::{is_daemon, is_launcher};

/// A stranger's process that is stuck in the kernel must not hold up the search for long.
const PROC_TIMEOUT: Duration = Duration::from_secs(2);

const KTHREADD: Pid = Pid(2);

pub struct ProcessEntry {
    pub stat: Stat,
    pub uid: u32,
    pub environment: Environment,
    /// The kernel would not show its environment.
    pub closed: bool,
    /// It is a launcher's task, or a part of one, that starts PyTorch's ranks and is none itself.
    pub starts_training: bool,
}

pub struct ProcessTable {
    pub entries: BTreeMap<Pid, ProcessEntry>,
    /// Pairs of parent and child.
    edges: BTreeSet<(Pid, Pid)>,
}

impl ProcessTable {
    pub fn read() -> Self {
        Self::read_with(&[])
    }

    /// The kernel's own threads may be left out, unless they are `named`.
    pub fn read_with(named: &[Pid]) -> Self {
        let mut pids = list_ids("/proc").unwrap_or_default();
        let skipped = kernel_threads();
        pids.retain(|pid| !skipped.contains(pid) || named.contains(pid));
        let found = timeout::map(pids, PROC_TIMEOUT, |pid| Some((pid, read_entry(pid)?)));
        let mut entries: BTreeMap<_, _> = found.into_iter().flatten().flatten().collect();
        // Reading an environment can block where reading the rest does not.
        let own = Pid(std::process::id() as i32);
        let kthreadd = Some(KTHREADD)
            .filter(|pid| (entries.get(pid)).is_some_and(|entry| is_kthreadd(&entry.stat)));
        let living = entries
            .iter()
            .filter(|(pid, entry)| **pid != own && Some(entry.stat.parent) != kthreadd);
        let pids: Vec<_> = living.map(|(&pid, e)| (pid, e.stat.is_dead())).collect();
        let environments =
            timeout::map(
                pids.clone(),
                PROC_TIMEOUT,
                |(pid, main_exited)| match main_exited {
                    true => Environment::read(living_thread(pid)),
                    false => Environment::read(pid),
                },
            );
        for ((pid, _), environment) in pids.into_iter().zip(environments) {
            if let (Some(entry), Some(environment)) = (entries.get_mut(&pid), environment) {
                entry.closed = matches!(&environment, Err(e) if e.kind() == std::io::ErrorKind::PermissionDenied);
                entry.environment = environment.unwrap_or_default();
                // Whatever its shell has given it, whyhang is no rank.
                entry
                    .environment
                    .rank_variables
                    .take_if(|_| entry.stat.name == "whyhang");
            }
        }
        entries.retain(|_, entry| !entry.environment.is_tool);
        let edges = (entries.iter().map(|(&pid, e)| (e.stat.parent, pid))).collect();
        let mut table = Self { entries, edges };
        table.drop_other_hosts();
        table.settle_training_ranks();
        table
    }

    /// A container with a daemon of its own is a host of its own, though we see into it.
    fn drop_other_hosts(&mut self) {
        let depth = |pid: Pid| {
            let status = procfs::process::Process::new(pid.0).and_then(|process| process.status());
            status
                .ok()
                .and_then(|status| Some(status.nspid?.len()))
                .unwrap_or(1)
        };
        let daemons = self
            .entries
            .keys()
            .filter(|&&pid| is_daemon(self.name(pid)));
        let foreign = daemons.filter(|&&pid| {
            let launcher = self.lineage(pid).find(|&up| is_launcher(self.name(up)));
            depth(pid) > launcher.map_or(1, depth)
        });
        let foreign: Vec<_> = foreign
            .flat_map(|&pid| self.subtree(pid, |_| true))
            .collect();
        foreign
            .iter()
            .for_each(|pid| drop(self.entries.remove(pid)));
    }

    pub fn name(&self, pid: Pid) -> &str {
        self.entries.get(&pid).map_or("", |entry| &entry.stat.name)
    }

    pub fn rank_variables(&self, pid: Pid) -> Option<&RankVariables> {
        self.environment(pid)?.rank_variables.as_ref()
    }

    pub fn environment(&self, pid: Pid) -> Option<&Environment> {
        Some(&self.entries.get(&pid)?.environment)
    }

    pub fn children(&self, parent: Pid) -> impl Iterator<Item = Pid> {
        let edges = self.edges.range((parent, Pid(0))..=(parent, Pid(i32::MAX)));
        edges.map(|edge| edge.1)
    }

    /// The process itself, then its parent, and so on.
    pub fn lineage(&self, pid: Pid) -> impl Iterator<Item = Pid> {
        let parent = |pid: &Pid| Some(self.entries.get(pid)?.stat.parent);
        // Pids that are reused while the table is read could close a loop.
        std::iter::successors(Some(pid), parent).take(self.entries.len() + 1)
    }

    /// The process and its descendants, nearest first, but for the branches that `enter` refuses.
    pub fn subtree(&self, root: Pid, enter: impl Fn(Pid) -> bool) -> Vec<Pid> {
        let (mut subtree, mut next) = (vec![root], 0);
        while let Some(&parent) = subtree.get(next) {
            subtree.extend(
                self.children(parent)
                    .filter(|&pid| pid != root && enter(pid)),
            );
            next += 1;
        }
        subtree
    }
}

/// In a container, pid 2 is an ordinary process.
fn is_kthreadd(stat: &Stat) -> bool {
    stat.name == "kthreadd"
}

/// Each processor has about ten. Not every kernel has this list.
fn kernel_threads() -> BTreeSet<Pid> {
    let read = || {
        Stat::read(&format!("/proc/{KTHREADD}/stat")).filter(is_kthreadd)?;
        let list = fs::read_to_string(format!("/proc/{KTHREADD}/task/{KTHREADD}/children")).ok()?;
        let pids = list.split(' ').filter_map(|word| word.parse().ok());
        Some(pids.map(Pid).collect())
    };
    (timeout::run(PROC_TIMEOUT, read).flatten()).unwrap_or_default()
}

fn read_entry(pid: Pid) -> Option<ProcessEntry> {
    let stat = Stat::read(&format!("/proc/{pid}/stat"))?;
    // A process whose main thread has exited looks like a zombie too.
    (!stat.is_dead() || stat.threads > 1).then_some(ProcessEntry {
        stat,
        uid: fs::metadata(format!("/proc/{pid}")).ok()?.uid(),
        environment: Environment::default(),
        closed: false,
        starts_training: false,
    })
}

pub fn living_thread(pid: Pid) -> Pid {
    let mut tids = list_ids(&format!("/proc/{pid}/task")).unwrap_or_default();
    tids.pop().unwrap_or(pid)
}

pub fn arguments(pid: Pid) -> Vec<String> {
    let read = move || procfs::process::Process::new(pid.0).ok()?.cmdline().ok();
    timeout::run(PROC_TIMEOUT, read)
        .flatten()
        .unwrap_or_default()
}

/// The start of a command line, for a list of jobs.
pub fn command(pid: Pid) -> String {
    arguments(pid).join(" ").chars().take(300).collect()
}
