//! A rank's memory cgroup: its limit, and how many processes the kernel has killed in it.

use std::fs;
use std::path::{Path, PathBuf};

use whyhang_model::{CgroupMemory, Pid};

const MOUNT: &str = "/sys/fs/cgroup";
/// Version 1 writes "no limit" as a number near the greatest.
const NO_LIMIT: u64 = 1 << 62;

pub struct Cgroup {
    /// The file with the line `oom_kill COUNT`.
    counter: PathBuf,
    earlier_kills: u64,
    limit: Option<u64>,
}

impl Cgroup {
    pub fn of(pid: Pid) -> Option<Self> {
        let list = fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
        Self::listed_in(&list, Path::new(MOUNT))
    }

    /// With the kills since it was found.
    pub fn memory(&self) -> Option<CgroupMemory> {
        Some(CgroupMemory {
            oom_kills: field(&self.counter, "oom_kill")?.saturating_sub(self.earlier_kills),
            limit: self.limit,
        })
    }

    fn listed_in(list: &str, mount: &Path) -> Option<Self> {
        let folder = |controller: &str| {
            let path = list.lines().find_map(|line| {
                let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
                (controllers.split(',').any(|it| it == controller)).then_some(path)
            })?;
            Some(mount.join(controller).join(path.trim_start_matches('/')))
        };
        let (counter, limit) = match folder("memory") {
            Some(own) => {
                // A container sees its own cgroup at the top.
                let own = upwards(&own, mount).find(|folder| folder.is_dir())?;
                let limit = field(&own.join("memory.stat"), "hierarchical_memory_limit");
                (own.join("memory.oom_control"), limit)
            }
            None => {
                let own = folder("")?;
                let limits = upwards(&own, mount).filter_map(|folder| {
                    let text = fs::read_to_string(folder.join("memory.max")).ok()?;
                    text.trim().parse().ok()
                });
                // A kill counts in the victim's own cgroup, whichever limit was reached.
                let mut counters = upwards(&own, mount).map(|it| it.join("memory.events"));
                (counters.find(|file| file.exists())?, limits.min())
            }
        };
        Some(Self {
            earlier_kills: field(&counter, "oom_kill")?,
            counter,
            limit: limit.filter(|&bytes| bytes < NO_LIMIT),
        })
    }
}

fn upwards<'a>(folder: &'a Path, mount: &'a Path) -> impl Iterator<Item = &'a Path> {
    (folder.ancestors()).take_while(move |folder| folder.starts_with(mount))
}

fn field(file: &Path, name: &str) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    (text.lines()).find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(mount: &Path, file: &str, text: &str) {
        let path = mount.join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    #[test]
    fn version_2_has_the_least_limit_above_and_counts_only_new_kills() {
        let folder = tempfile::tempdir().unwrap();
        let (mount, events) = (folder.path(), "job/step/memory.events");
        write(mount, "job/memory.max", "1048576\n");
        write(mount, "job/step/memory.max", "max\n");
        write(mount, events, "oom 9\noom_kill 2\noom_group_kill 0\n");
        let cgroup = Cgroup::listed_in("0::/job/step/task\n", mount).unwrap();
        assert_eq!(cgroup.memory().unwrap().oom_kills, 0);
        write(mount, events, "oom 10\noom_kill 3\n");
        let memory = cgroup.memory().unwrap();
        assert_eq!((memory.oom_kills, memory.limit), (1, Some(1 << 20)));
        assert!(Cgroup::listed_in("0::/\n", mount).is_none());
    }

    #[test]
    fn version_1_comes_first_and_may_have_no_limit() {
        let folder = tempfile::tempdir().unwrap();
        let (mount, control) = (folder.path(), "memory/memory.oom_control");
        let list = "4:memory:/docker/abc\n3:cpu,cpuacct:/\n0::/\n";
        for (limit, expected) in [("4096", Some(4096)), ("9223372036854771712", None)] {
            let stat = format!("rss 1\nhierarchical_memory_limit {limit}\n");
            write(mount, "memory/memory.stat", &stat);
            write(mount, control, "oom_kill_disable 0\noom_kill 0\n");
            let cgroup = Cgroup::listed_in(list, mount).unwrap();
            write(mount, control, "oom_kill_disable 0\noom_kill 2\n");
            let memory = cgroup.memory().unwrap();
            assert_eq!((memory.oom_kills, memory.limit), (2, expected));
        }
    }
}
