//! Processes in containers: their root, and the ids that they have for their own threads.

use std::fs;
use std::path::PathBuf;

use whyhang_model::Pid;

use super::task::list_ids;

fn is_foreign(pid: Pid, kind: &str) -> bool {
    let namespace = |process: &str| fs::read_link(format!("/proc/{process}/ns/{kind}")).ok();
    namespace(&pid.to_string()) != namespace("self")
}

/// The way to the process's root, if it may see other files than we do.
pub fn foreign_root(pid: Pid) -> Option<PathBuf> {
    let root = PathBuf::from(format!("/proc/{pid}/root"));
    let is_changed = || fs::read_link(&root).is_ok_and(|folder| folder.parent().is_some());
    (is_foreign(pid, "mnt") || is_changed()).then_some(root)
}

/// What a thread takes to be its own id.
pub fn inner_id(tid: Pid) -> Pid {
    let inner = is_foreign(tid, "pid").then(|| innermost_id(tid));
    inner.flatten().unwrap_or(tid)
}

fn innermost_id(tid: Pid) -> Option<Pid> {
    let status = fs::read(format!("/proc/{tid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let ids = status
        .lines()
        .find_map(|line| line.strip_prefix("NSpid:"))?;
    ids.split_whitespace().last()?.parse().ok().map(Pid)
}

/// Each thread's own id and ours for it. It is empty where they are the same.
#[derive(Default)]
pub struct ThreadIds(Vec<(Pid, Pid)>);

impl ThreadIds {
    /// `thread` is any thread of the process.
    pub fn of(thread: Pid) -> Self {
        if !is_foreign(thread, "pid") {
            return Self::default();
        }
        let threads = list_ids(&format!("/proc/{thread}/task")).unwrap_or_default();
        let pairs = threads
            .into_iter()
            .filter_map(|tid| Some((innermost_id(tid)?, tid)));
        Self(pairs.collect())
    }

    /// Our id for one that was read from the process's memory. That of a thread which has ended
    /// stays no living thread's.
    pub fn outer(&self, inner: Pid) -> Pid {
        match self.0.iter().find(|pair| pair.0 == inner) {
            Some(&(_, outer)) => outer,
            None if self.0.iter().any(|pair| pair.1 == inner) => Pid(i32::MAX),
            None => inner,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ended_thread_is_not_taken_for_a_living_one() {
        let ids = ThreadIds(vec![(Pid(1), Pid(7)), (Pid(2), Pid(9))]);
        assert_eq!([1, 2, 3].map(|id| ids.outer(Pid(id)).0), [7, 9, 3]);
        assert!(![7, 9].contains(&ids.outer(Pid(9)).0));
    }
}
