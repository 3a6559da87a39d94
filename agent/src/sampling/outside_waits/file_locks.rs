//! Who holds the lock on a file that a thread waits for.
//!
//! `/proc/locks` lists each lock with its waiters below it, which the `procfs` crate does not keep
//! apart.

use std::fs;

use whyhang_model::{Pid, WaitObject};

use super::calls::Awaited;
use super::descriptors::Descriptor;

/// A line such as `3: -> POSIX ADVISORY WRITE 4711 08:02:1234 0 EOF`.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Lock<'a> {
    /// A waiter has that of the lock that blocks it.
    id: &'a str,
    is_waiter: bool,
    kind: &'a str,
    is_exclusive: bool,
    /// -1 for a lock that belongs to an open file and to no process.
    pid: Pid,
    /// Its device and inode.
    file: &'a str,
    range: (&'a str, &'a str),
}

impl<'a> Lock<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let mut words = Vec::from_iter(line.split_ascii_whitespace());
        let is_waiter = words.contains(&"->");
        words.retain(|&word| word != "->");
        let [id, kind, _, mode, pid, file, start, end] = words[..] else {
            return None;
        };
        Some(Self {
            id,
            is_waiter,
            kind,
            is_exclusive: mode == "WRITE",
            pid: Pid(pid.parse().ok()?),
            file,
            range: (start, end),
        })
    }
}

pub fn awaited(descriptor: &Descriptor) -> Awaited {
    let path = descriptor.path();
    (WaitObject::FileLock { path }, holder(descriptor))
}

fn holder(descriptor: &Descriptor) -> Option<Pid> {
    let info = |pid: Pid, number: i32| {
        fs::read_to_string(format!("/proc/{pid}/fdinfo/{number}")).unwrap_or_default()
    };
    let (own, table) = (
        info(descriptor.task.tid, descriptor.number),
        fs::read_to_string("/proc/locks").ok()?,
    );
    // Kernels before 5.14 do not give it.
    let inode = own.lines().find_map(|line| line.strip_prefix("ino:"));
    let locks = Vec::from_iter(table.lines().filter_map(Lock::parse));
    let blocker = blocker(&locks, descriptor.task.pid, inode.map(str::trim))?;
    // The process that took a lock on an open file may have passed that on, and ended.
    let holds = |&(pid, number): &(Pid, i32)| {
        let info = info(pid, number);
        let lines = info.lines().filter_map(|line| line.strip_prefix("lock:"));
        let mut held = lines.filter_map(Lock::parse);
        held.any(|lock| {
            Lock {
                id: blocker.id,
                ..lock
            } == blocker
        })
    };
    let is_there = fs::exists(format!("/proc/{}", blocker.pid)).unwrap_or(false);
    (is_there.then_some(blocker.pid))
        .or_else(|| Some(descriptor.sharers().into_iter().find(holds)?.0))
}

fn blocker<'a>(locks: &[Lock<'a>], pid: Pid, inode: Option<&str>) -> Option<Lock<'a>> {
    let is_on_file = |lock: &&Lock| inode.is_none_or(|it| lock.file.rsplit(':').next() == Some(it));
    let on_file = || locks.iter().filter(is_on_file);
    let waiters = || on_file().filter(|lock| lock.is_waiter);
    let mut held = on_file().filter(|lock| !lock.is_waiter);
    let mut nameless = waiters().filter(|lock| lock.pid == Pid(-1));
    let first = nameless.next();
    let waiter = (waiters().find(|lock| lock.pid == pid))
        .or(first.filter(|first| nameless.all(|other| other.id == first.id)));
    match waiter {
        Some(waiter) => held.find(|lock| lock.id == waiter.id),
        // A network file system lists no waiters. Only a lock that excludes all others is sure.
        None => held.find(|lock| {
            inode.is_some() && lock.is_exclusive && lock.range == ("0", "EOF") && lock.pid != pid
        }),
    }
    .copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_blocker_is_the_lock_above_the_waiter_or_one_that_excludes_all() {
        let table = "\
            1: POSIX  ADVISORY  WRITE 10 08:02:77 0 99\n\
            2: POSIX  ADVISORY  WRITE 11 08:02:77 100 199\n\
            2: -> POSIX  ADVISORY  WRITE 12 08:02:77 150 150\n\
            2:  -> POSIX  ADVISORY  WRITE 13 08:02:77 150 150\n\
            3: OFDLCK ADVISORY  READ -1 08:02:88 0 EOF\n\
            3: -> OFDLCK ADVISORY  WRITE -1 08:02:88 0 EOF\n\
            4: FLOCK  ADVISORY  WRITE 14 00:31:99 0 EOF\n";
        let locks = Vec::from_iter(table.lines().filter_map(Lock::parse));
        let blocker = |pid, inode| blocker(&locks, Pid(pid), inode).map(|lock| lock.id);
        assert_eq!(blocker(12, Some("77")), Some("2:"));
        assert_eq!(blocker(13, None), Some("2:"));
        assert_eq!(blocker(20, Some("88")), Some("3:"));
        assert_eq!(blocker(20, Some("99")), Some("4:"));
        assert_eq!(blocker(20, Some("77")), None);
    }
}
