//! The processes of this host as a tree.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use whyhang_protocol::Pid;

use super::marker::Marker;
use crate::patience;
use crate::process::task::{Stat, list_ids};

/// A stranger's process that is stuck in the kernel must not hold up the search for long.
const LIMIT: Duration = Duration::from_secs(2);

pub struct Entry {
    pub stat: Stat,
    pub uid: u32,
    pub marker: Option<Marker>,
    /// The kernel would not show its environment.
    pub closed: bool,
}

pub struct Table {
    pub entries: BTreeMap<Pid, Entry>,
    /// Pairs of parent and child.
    edges: BTreeSet<(Pid, Pid)>,
}

impl Table {
    pub fn read() -> Self {
        let pids = list_ids("/proc").unwrap_or_default();
        let found = patience::map(pids, LIMIT, |pid| Some((pid, read_entry(pid)?)));
        let mut entries: BTreeMap<_, _> = found.into_iter().flatten().flatten().collect();
        // Reading an environment can block where reading the rest does not.
        let own = Pid(std::process::id() as i32);
        let living = entries
            .iter()
            .filter(|(pid, entry)| **pid != own && entry.stat.parent.0 != 2);
        let pids: Vec<_> = living.map(|(&pid, e)| (pid, e.stat.is_dead())).collect();
        let markers = patience::map(
            pids.clone(),
            LIMIT,
            |(pid, main_exited)| match main_exited {
                true => Marker::read(living_thread(pid)),
                false => Marker::read(pid),
            },
        );
        for ((pid, _), marker) in pids.into_iter().zip(markers) {
            if let (Some(entry), Some(marker)) = (entries.get_mut(&pid), marker) {
                entry.closed =
                    matches!(&marker, Err(e) if e.kind() == std::io::ErrorKind::PermissionDenied);
                entry.marker = marker.ok().flatten();
            }
        }
        let edges = (entries.iter().map(|(&pid, e)| (e.stat.parent, pid))).collect();
        Self { entries, edges }
    }

    pub fn name(&self, pid: Pid) -> &str {
        self.entries.get(&pid).map_or("", |entry| &entry.stat.name)
    }

    pub fn marker(&self, pid: Pid) -> Option<&Marker> {
        self.entries.get(&pid)?.marker.as_ref()
    }

    /// The process itself, then its parent, and so on.
    pub fn lineage(&self, pid: Pid) -> impl Iterator<Item = Pid> {
        let parent = |pid: &Pid| Some(self.entries.get(pid)?.stat.parent);
        // Pids that are reused while the table is read could close a loop.
        std::iter::successors(Some(pid), parent).take(self.entries.len() + 1)
    }

    /// The process and its descendants, nearest first, but for the branches that `enter` refuses.
    pub fn family(&self, root: Pid, enter: impl Fn(Pid) -> bool) -> Vec<Pid> {
        let (mut family, mut next) = (vec![root], 0);
        while let Some(&parent) = family.get(next) {
            let edges = self.edges.range((parent, Pid(0))..=(parent, Pid(i32::MAX)));
            family.extend(
                edges
                    .map(|edge| edge.1)
                    .filter(|&pid| pid != root && enter(pid)),
            );
            next += 1;
        }
        family
    }
}

fn read_entry(pid: Pid) -> Option<Entry> {
    let stat = Stat::read(&format!("/proc/{pid}/stat"))?;
    // A process whose main thread has exited looks like a zombie too.
    (!stat.is_dead() || stat.threads > 1).then_some(Entry {
        stat,
        uid: fs::metadata(format!("/proc/{pid}")).ok()?.uid(),
        marker: None,
        closed: false,
    })
}

pub fn living_thread(pid: Pid) -> Pid {
    let mut tids = list_ids(&format!("/proc/{pid}/task")).unwrap_or_default();
    tids.pop().unwrap_or(pid)
}

/// The start of a command line, for a list of jobs.
pub fn command(pid: Pid) -> String {
    let read = move || {
        let mut bytes = Vec::new();
        let file = fs::File::open(format!("/proc/{pid}/cmdline")).ok()?;
        file.take(300).read_to_end(&mut bytes).ok()?;
        Some(
            String::from_utf8_lossy(&bytes)
                .replace('\0', " ")
                .trim()
                .to_owned(),
        )
    };
    patience::run(LIMIT, read).flatten().unwrap_or_default()
}
