//! From a system call and its arguments to the objects that it waits for.

use std::fs;
use std::mem::{offset_of, size_of};

use nix::libc;
use whyhang_model::{FileAccess, Pid, SocketAccess, WaitObject};
use whyhang_target::arch::syscall::Syscall;
use whyhang_target::memory::Memory;
use whyhang_target::process::LiveMemory;
use whyhang_target::process::task::Task;

use super::descriptors::{self, Descriptor};
use super::{file_locks, processes, sockets};

/// A thread that watches more runs an event loop, of which no one object is the cause.
const MAX_WATCHED: usize = 8;
/// The bits of `select` that are looked at.
const MAX_SELECTED: u64 = 1 << 16;

#[derive(Clone, Copy)]
pub enum BlockingCall {
    Transfer(i32, FileAccess),
    OnPath {
        folder: i32,
        path: u64,
        access: FileAccess,
    },
    Connect {
        address: u64,
        length: u64,
    },
    Poll {
        list: u64,
        count: u64,
    },
    Select {
        count: u64,
        sets: [u64; 2],
    },
    Epoll(i32),
    /// Without a pid, any child will do.
    Wait(Option<Pid>),
    Lock(i32),
}

/// An object, and the process that could end the wait for it.
pub type Awaited = (WaitObject, Option<Pid>);

impl BlockingCall {
    pub fn of((number, [first, second, third, ..]): Syscall) -> Option<Self> {
        let (descriptor, pid) = (first as i32, |id| {
            Some(Pid(id as i32)).filter(|it| it.0 > 0)
        });
        let on_path = |access| Self::OnPath {
            folder: descriptor,
            path: second,
            access,
        };
        Some(match number {
            libc::SYS_read
            | libc::SYS_readv
            | libc::SYS_pread64
            | libc::SYS_preadv
            | libc::SYS_recvfrom
            | libc::SYS_recvmsg
            | libc::SYS_getdents64 => Self::Transfer(descriptor, FileAccess::Read),
            libc::SYS_write
            | libc::SYS_writev
            | libc::SYS_pwrite64
            | libc::SYS_pwritev
            | libc::SYS_sendto
            | libc::SYS_sendmsg
            | libc::SYS_fsync
            | libc::SYS_fdatasync => Self::Transfer(descriptor, FileAccess::Write),
            libc::SYS_fstat | libc::SYS_ftruncate => Self::Transfer(descriptor, FileAccess::Other),
            libc::SYS_openat | libc::SYS_openat2 => on_path(FileAccess::Open),
            libc::SYS_newfstatat | libc::SYS_statx | libc::SYS_faccessat => {
                on_path(FileAccess::Other)
            }
            libc::SYS_accept | libc::SYS_accept4 => Self::Transfer(descriptor, FileAccess::Read),
            libc::SYS_connect => Self::Connect {
                address: second,
                length: third,
            },
            libc::SYS_ppoll => Self::Poll {
                list: first,
                count: second,
            },
            libc::SYS_pselect6 => Self::Select {
                count: first,
                sets: [second, third],
            },
            libc::SYS_epoll_pwait | libc::SYS_epoll_pwait2 => Self::Epoll(descriptor),
            libc::SYS_wait4 => Self::Wait(pid(first)),
            libc::SYS_waitid => Self::Wait(pid(second).filter(|_| first == u64::from(libc::P_PID))),
            libc::SYS_flock => Self::Lock(descriptor),
            libc::SYS_fcntl if matches!(second as i32, libc::F_SETLKW | libc::F_OFD_SETLKW) => {
                Self::Lock(descriptor)
            }
            _ => return None,
        })
    }

    /// `select` and `poll` on nothing are ways to sleep.
    pub fn only_sleeps(self) -> bool {
        matches!(
            self,
            Self::Poll { count: 0, .. } | Self::Select { count: 0, .. }
        )
    }

    pub fn awaited(self, task: Task) -> Vec<Awaited> {
        let memory = LiveMemory(task.tid);
        let descriptor = |number| Descriptor::of(task, number);
        let watched = match self {
            Self::Transfer(number, access) => vec![(number, access)],
            Self::Poll { list, count } => polled(&memory, list, count),
            Self::Select { count, sets } => selected(&memory, count, sets),
            Self::Epoll(number) => in_epoll_set(task, number),
            Self::OnPath {
                folder,
                path,
                access,
            } => {
                let path = memory.string(path, libc::PATH_MAX as usize);
                let object = descriptors::at_path(task, folder, &path, access);
                return Vec::from_iter(object.map(|object| (object, None)));
            }
            Self::Connect { address, length } => {
                let address = sockets::address_in(&memory, address, length);
                let access = SocketAccess::Connect;
                return vec![(WaitObject::Socket { address, access }, None)];
            }
            Self::Wait(pid) => {
                let children = processes::children(task.pid);
                // In a container, the child has another number than the one in the call.
                let child = pid.filter(|pid| children.contains(pid));
                return vec![(WaitObject::Child, child.or(children.last().copied()))];
            }
            Self::Lock(number) => {
                return Vec::from_iter(descriptor(number).map(|it| file_locks::awaited(&it)));
            }
        };
        let watched = watched.iter().filter(|_| watched.len() <= MAX_WATCHED);
        let objects = watched.filter_map(|&(number, access)| descriptor(number)?.awaited(access));
        objects.collect()
    }
}

fn access_for(events: u32) -> FileAccess {
    // epoll has the same bits as poll.
    match events & (libc::POLLIN | libc::POLLOUT) as u32 == libc::POLLOUT as u32 {
        true => FileAccess::Write,
        false => FileAccess::Read,
    }
}

fn polled(memory: &LiveMemory, list: u64, count: u64) -> Vec<(i32, FileAccess)> {
    let entry = |index: u64| {
        let at = list.checked_add(index * size_of::<libc::pollfd>() as u64)?;
        let events = at.checked_add(offset_of!(libc::pollfd, events) as u64)?;
        let events = u16::from_ne_bytes(memory.array(events)?);
        Some((
            i32::from_ne_bytes(memory.array(at)?),
            access_for(events.into()),
        ))
    };
    Vec::from_iter((0..count.min(MAX_WATCHED as u64 + 1)).filter_map(entry))
}

fn selected(memory: &LiveMemory, count: u64, sets: [u64; 2]) -> Vec<(i32, FileAccess)> {
    let count = count.min(MAX_SELECTED) as usize;
    let sets = sets.into_iter().zip([FileAccess::Read, FileAccess::Write]);
    let members = sets.flat_map(|(set, access)| {
        let bits = memory.bytes(set, count.div_ceil(8));
        let is_set = move |&at: &usize| bits.get(at / 8).is_some_and(|it| it >> (at % 8) & 1 != 0);
        (0..count).filter(is_set).map(move |at| (at as i32, access))
    });
    members.take(MAX_WATCHED + 1).collect()
}

fn in_epoll_set(task: Task, number: i32) -> Vec<(i32, FileAccess)> {
    let info = fs::read_to_string(format!("/proc/{}/fdinfo/{number}", task.tid));
    let member = |line: &str| match Vec::from_iter(line.split_ascii_whitespace())[..] {
        ["tfd:", number, "events:", events, ..] => Some((
            number.parse().ok()?,
            access_for(u32::from_str_radix(events, 16).ok()?),
        )),
        _ => None,
    };
    let info = info.unwrap_or_default();
    Vec::from_iter(info.lines().filter_map(member).take(MAX_WATCHED + 1))
}
