//! What `/proc` tells of a thread without disturbing it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::time::Duration;

use nix::libc;
use whyhang_model::{Pid, ThreadState};

use super::trampoline;
use crate::arch::syscall::{self, Syscall};
use crate::arch::{Architecture, stopped_thread};

/// The fields of a `stat` file that we use. A general parser costs five times the read.
#[derive(Clone)]
pub struct Stat {
    pub name: String,
    pub state: u8,
    pub parent: Pid,
    pub threads: u32,
    pub start_time: u64,
    /// The signals that have a handler, with signal 1 in the lowest bit.
    caught: u64,
    /// It has been killed, or has begun to exit.
    is_ending: bool,
}

impl Stat {
    pub fn read(path: &str) -> Option<Self> {
        Self::parse(&read_line(path)?)
    }

    fn parse(text: &str) -> Option<Self> {
        const PF_EXITING_OR_SIGNALED: u64 = 0x404;
        let (name, fields) = text.split_once('(')?.1.rsplit_once(") ")?;
        let mut fields = fields.split(' ');
        let state = *fields.next()?.as_bytes().first()?;
        let mut after = |skipped| fields.nth(skipped)?.parse::<u64>().ok();
        let (parent, flags, threads) = (after(0)?, after(4)?, after(10)?);
        let (start_time, pending, caught) = (after(1)?, after(8)?, after(2)?);
        Some(Self {
            name: name.to_owned(),
            state,
            parent: Pid(parent as i32),
            threads: threads as u32,
            start_time,
            caught,
            is_ending: flags & PF_EXITING_OR_SIGNALED != 0
                || pending >> (libc::SIGKILL - 1) & 1 != 0,
        })
    }

    pub fn handles_timers(&self) -> bool {
        let timers = [libc::SIGALRM, libc::SIGVTALRM, libc::SIGPROF];
        timers.into_iter().any(|signal| self.handles(signal))
    }

    pub fn handles(&self, signal: i32) -> bool {
        self.caught >> (signal - 1) & 1 != 0
    }

    pub fn is_dead(&self) -> bool {
        matches!(self.state, b'Z' | b'X')
    }

    /// A killed thread that is stuck in the kernel stays, and is worth seeing.
    fn stays(&self) -> bool {
        !self.is_dead() && (!self.is_ending || self.state == b'D')
    }
}

/// The names in a `/proc` folder that are numbers, in ascending order.
pub fn list_ids(folder: &str) -> io::Result<Vec<Pid>> {
    let entries = fs::read_dir(folder)?.flatten();
    let ids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let mut ids: Vec<_> = ids.map(Pid).collect();
    ids.sort_unstable();
    Ok(ids)
}

/// Reads a one-line `/proc` file with a single call.
fn read_line(path: &str) -> Option<String> {
    let mut buffer = [0; 1024];
    let length = File::open(path).ok()?.read(&mut buffer).ok()?;
    Some(String::from_utf8_lossy(&buffer[..length]).into_owned())
}

#[derive(Clone, Copy)]
pub struct Task {
    pub pid: Pid,
    pub tid: Pid,
    /// The state letter when the task was listed.
    pub state: u8,
}

/// Where a thread that is off the processor entered the kernel.
#[derive(Clone, PartialEq, Eq)]
pub struct KernelEntry {
    /// The system call's number and arguments; none after a page fault.
    pub call: Option<Syscall>,
    pub stack_pointer: u64,
    pub program_counter: u64,
}

impl KernelEntry {
    pub fn portable_call(&self) -> Option<Syscall> {
        Some(syscall::portable(Architecture::HOST, self.call?))
    }
}

impl Task {
    /// The living threads of a process, or none if `start_time` shows that the pid was reused.
    pub fn list(pid: Pid, start_time: u64) -> Vec<Self> {
        let mut tasks = Vec::new();
        for tid in list_ids(&format!("/proc/{pid}/task")).unwrap_or_default() {
            match Stat::read(&format!("/proc/{pid}/task/{tid}/stat")) {
                Some(stat) if tid == pid && stat.start_time != start_time => return Vec::new(),
                Some(Stat { state, .. }) if !matches!(state, b'Z' | b'X') => {
                    tasks.push(Self { pid, tid, state });
                }
                _ => {}
            }
        }
        tasks
    }

    pub(super) fn path(&self, file: &str) -> String {
        format!("/proc/{}/task/{}/{file}", self.pid, self.tid)
    }

    pub fn refreshed(self) -> Option<Self> {
        let stat = Stat::read(&self.path("stat")).filter(|stat| !stat.is_dead())?;
        let state = stat.state;
        Some(Self { state, ..self })
    }

    /// Whether it is neither gone nor about to go.
    pub fn stays(&self) -> bool {
        Stat::read(&self.path("stat")).is_some_and(|stat| stat.stays())
    }

    pub fn thread_state(&self) -> ThreadState {
        match self.state {
            b'R' => ThreadState::Running,
            b'T' | b't' => ThreadState::Stopped,
            b'D' => ThreadState::Uninterruptible {
                kernel_function: read_line(&self.path("wchan")).filter(|name| name.len() > 1),
            },
            _ => ThreadState::Sleeping,
        }
    }

    /// None while the thread runs.
    pub fn kernel_entry(&self) -> Option<KernelEntry> {
        let line = read_line(&self.path("syscall"))?;
        let mut words = line.split_ascii_whitespace();
        let number = words.next()?.parse().ok()?;
        let hex = |word: &str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok();
        let values = words.map(hex).collect::<Option<Vec<_>>>()?;
        let (arguments, &[stack_pointer, program_counter]) = values.split_last_chunk()?;
        let entry = KernelEntry {
            call: arguments.try_into().ok().map(|all| (number, all)),
            stack_pointer,
            program_counter,
        };
        Some(trampoline::as_entered(self.tid, entry))
    }

    /// Numbers from its `status` file.
    fn status<const N: usize>(&self, names: [&str; N], radix: u32) -> Option<[u64; N]> {
        let bytes = fs::read(self.path("status")).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        let number = |name: &str| {
            let value = text.lines().find_map(|line| line.strip_prefix(name))?;
            u64::from_str_radix(value.strip_prefix(':')?.trim(), radix).ok()
        };
        let numbers: Option<Vec<_>> = names.into_iter().map(number).collect();
        numbers?.try_into().ok()
    }

    /// How often it has gone to sleep, and how often it has left a processor without that.
    pub fn switches(&self) -> Option<(u64, u64)> {
        let names = ["voluntary_ctxt_switches", "nonvoluntary_ctxt_switches"];
        Some(self.status(names, 10)?.into())
    }

    pub fn processor_time(&self) -> Option<Duration> {
        let line = read_line(&self.path("schedstat"))?;
        Some(Duration::from_nanos(line.split(' ').next()?.parse().ok()?))
    }

    /// Whether a handler may run when it goes on with `signal`, which may be 0.
    pub fn is_due_for_handler(&self, signal: i32) -> bool {
        self.has_handled_signal(signal, true)
    }

    /// The same without the signals for the whole process, unless `takes_shared`.
    pub(super) fn has_handled_signal(&self, signal: i32, takes_shared: bool) -> bool {
        let masks = self.status(["SigPnd", "ShdPnd", "SigBlk", "SigCgt"], 16);
        masks.is_none_or(|[own, shared, blocked, caught]| {
            let delivered = 1u64.unbounded_shl((signal - 1) as u32);
            let shared = if takes_shared { shared } else { 0 };
            (own | shared | delivered) & !blocked & caught != 0
        })
    }

    /// Whether nothing shows that the program could tell if this thread were stopped now.
    pub fn can_stop_unnoticed(&self) -> bool {
        match self.state {
            b'T' => true,
            b'D' => false,
            _ => (self.kernel_entry()).is_none_or(|entry| self.resumes_unnoticed(&entry)),
        }
    }

    /// A stop wakes a sleeping thread as a signal does. Some calls then fail with EINTR
    /// (`epoll_wait`, sockets with a timeout) or return early (a large `write` to a full pipe),
    /// so only those that the kernel resumes unnoticed are interrupted.
    pub fn resumes_unnoticed(&self, entry: &KernelEntry) -> bool {
        let Some((number, [descriptor, _, count, ..])) = entry.call else {
            return true;
        };
        let is_pipe = || {
            let target = fs::read_link(self.path(&format!("fd/{descriptor}")));
            target.is_ok_and(|name| name.as_os_str().as_encoded_bytes().starts_with(b"pipe:"))
        };
        match number {
            libc::SYS_futex
            | libc::SYS_ppoll
            | libc::SYS_pselect6
            | libc::SYS_nanosleep
            | libc::SYS_clock_nanosleep
            | libc::SYS_restart_syscall
            | libc::SYS_sched_yield
            | libc::SYS_rt_sigsuspend
            | libc::SYS_wait4
            | libc::SYS_waitid => true,
            libc::SYS_read | libc::SYS_readv => is_pipe(),
            libc::SYS_write => count <= libc::PIPE_BUF as u64 && is_pipe(),
            _ => stopped_thread::RESUMED.contains(&number),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Stat;

    #[test]
    fn a_killed_or_exiting_thread_stays_only_while_it_is_stuck() {
        let stays = |state: char, flags: u32, pending: u32| {
            let line = format!(
                "9 (a) b) {state} 7 9 9 0 -1 {flags} 81 0 0 0 0 0 0 0 20 0 3 0 555 2560000 218 \
                 18446744073709551615 1 2 3 0 0 {pending} 0 0 1024 0 0 0 17 1"
            );
            let stat = Stat::parse(&line).unwrap();
            assert_eq!((stat.parent.0, stat.threads, stat.start_time), (7, 3, 555));
            assert!(stat.handles(11));
            stat.stays()
        };
        assert!(stays('S', 0x40_0000, 0) && stays('D', 0x40_0000, 256));
        assert!(!stays('R', 0x40_0000, 256) && !stays('R', 0x40_0400, 0));
        assert!(!stays('R', 0x40_0004, 0) && !stays('Z', 0x40_0000, 0));
    }
}
