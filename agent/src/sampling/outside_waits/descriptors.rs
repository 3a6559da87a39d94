//! What a file descriptor or a path stands for, and who else has it open.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nix::libc;
use whyhang_model::{FileAccess, Pid, WaitObject};
use whyhang_target::process::task::{Task, list_ids};
use whyhang_target::sync::lock;
use whyhang_target::timeout;

use super::calls::Awaited;
use super::{FRESH, processes, sockets};

/// Only a file's type needs an answer from its file system, which may be dead.
const STAT_TIMEOUT: Duration = Duration::from_millis(200);
/// For listing the descriptors of all processes.
const SEARCH_TIME: Duration = Duration::from_millis(400);

pub struct Descriptor {
    pub task: Task,
    pub number: i32,
    /// A path, or a name such as `pipe:[4711]`.
    pub target: PathBuf,
}

impl Descriptor {
    pub fn of(task: Task, number: i32) -> Option<Self> {
        Some(Self {
            task,
            number,
            target: fs::read_link(link(task.tid, number)).ok()?,
        })
    }

    pub fn path(&self) -> String {
        self.target.to_string_lossy().into_owned()
    }

    /// None for timers, event counters and the like.
    pub fn awaited(&self, access: FileAccess) -> Option<Awaited> {
        let path = self.path();
        let is_stream = ["pipe:", "socket:", "/dev/pts/", "/dev/tty"];
        let is_stream = is_stream.iter().any(|kind| path.starts_with(kind));
        let is_same_as = |number| {
            is_stream && Self::of(self.task, number).is_some_and(|it| it.target == self.target)
        };
        let is_pipe = path.starts_with("pipe:");
        let other_end = || self.other_end(access);
        if access == FileAccess::Read && is_same_as(libc::STDIN_FILENO) {
            Some((WaitObject::StandardInput, None))
        } else if access == FileAccess::Write
            && (is_same_as(libc::STDOUT_FILENO) || is_same_as(libc::STDERR_FILENO))
        {
            Some((
                WaitObject::StandardOutput,
                is_pipe.then(other_end).flatten(),
            ))
        } else if is_pipe {
            Some((WaitObject::Pipe { access }, other_end()))
        } else if let Some(inode) = path.strip_prefix("socket:[") {
            let inode = inode.trim_end_matches(']').parse().ok()?;
            Some((sockets::object(self.task.pid, inode, access), None))
        } else if !self.target.is_absolute() {
            None
        } else if is_fifo(self.task, link(self.task.tid, self.number)) {
            Some((WaitObject::Fifo { path, access }, other_end()))
        } else {
            Some((WaitObject::File { path, access }, None))
        }
    }

    /// The processes that have the same thing open, each with its descriptor.
    pub fn sharers(&self) -> Vec<(Pid, i32)> {
        all_open().get(&self.target).cloned().unwrap_or_default()
    }

    /// A child comes first, and the process itself, which has forgotten to close it, last.
    fn other_end(&self, access: FileAccess) -> Option<Pid> {
        let wanted = match access {
            FileAccess::Write => libc::S_IRUSR,
            _ => libc::S_IWUSR,
        };
        // The link's own permissions tell how the descriptor was opened.
        let is_other_end = |&(pid, number): &(Pid, i32)| {
            fs::symlink_metadata(link(pid, number)).is_ok_and(|link| link.mode() & wanted != 0)
        };
        let children = processes::children(self.task.pid);
        let holders = self.sharers().into_iter().filter(is_other_end);
        (holders.map(|(pid, _)| pid))
            .min_by_key(|pid| (!children.contains(pid), *pid == self.task.pid))
    }
}

/// The file that a call names by a folder's descriptor and a path.
pub fn at_path(task: Task, folder: i32, path: &str, access: FileAccess) -> Option<WaitObject> {
    let base = match (path.starts_with('/'), folder) {
        (true, _) => format!("/proc/{}/root", task.tid).into(),
        (_, libc::AT_FDCWD) => format!("/proc/{}/cwd", task.tid).into(),
        _ => link(task.tid, folder),
    };
    let whole = fs::read_link(&base).ok()?.join(path);
    let whole = PathBuf::from_iter(whole.components());
    let is_fifo = is_fifo(task, base.join(path.trim_start_matches('/')));
    let path = whole.to_string_lossy().into_owned();
    Some(match is_fifo {
        true => WaitObject::Fifo { path, access },
        false => WaitObject::File { path, access },
    })
}

fn link(task: Pid, number: i32) -> PathBuf {
    format!("/proc/{task}/fd/{number}").into()
}

/// A thread sleeps on a FIFO where signals reach it. In any other state, its file is left alone.
fn is_fifo(task: Task, path: PathBuf) -> bool {
    let ask = move || Path::metadata(&path).is_ok_and(|file| file.file_type().is_fifo());
    task.state != b'D' && timeout::run(STAT_TIMEOUT, ask).unwrap_or(false)
}

type OpenFiles = HashMap<PathBuf, Vec<(Pid, i32)>>;

/// Of all processes that we may read, listed once for all ranks of the host.
fn all_open() -> Arc<OpenFiles> {
    static KNOWN: Mutex<Option<(Instant, Arc<OpenFiles>)>> = Mutex::new(None);
    let mut known = lock(&KNOWN);
    if let Some((_, files)) = known.as_ref().filter(|(when, _)| when.elapsed() < FRESH) {
        return Arc::clone(files);
    }
    let (start, mut files) = (Instant::now(), OpenFiles::new());
    // The youngest first, since the time may not last for all.
    let pids = list_ids("/proc").unwrap_or_default().into_iter().rev();
    let all = pids.flat_map(|pid| {
        let numbers = list_ids(&format!("/proc/{pid}/fd")).unwrap_or_default();
        numbers.into_iter().map(move |number| (pid, number.0))
    });
    for (pid, number) in all.take_while(|_| start.elapsed() < SEARCH_TIME) {
        if let Ok(target) = fs::read_link(link(pid, number)) {
            files.entry(target).or_default().push((pid, number));
        }
    }
    Arc::clone(&known.insert((Instant::now(), Arc::new(files))).1)
}
