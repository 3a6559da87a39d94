//! A connection to the agent, at an abstract socket.
#![allow(unsafe_code)]

use core::ffi::c_long;

use whyhang_recorder_arch::syscall;

use crate::sys;

const AF_UNIX: u8 = 1;
const STREAM_NONBLOCK_CLOEXEC: usize = 0o2_004_001;
const SOL_SOCKET: usize = 1;
const SO_PEERCRED: usize = 17;
const MSG_NOSIGNAL: usize = 0x4000;
const ECONNREFUSED: isize = 111;
const POLLIN: u32 = 1;
const PR_SET_PTRACER: usize = 0x5961_6d61;

pub struct Connection {
    socket: usize,
    agent: usize,
}

fn call<const N: usize>(number: c_long, arguments: [usize; N]) -> isize {
    // SAFETY: every use in this file passes numbers, or pointers to live locals of the right size.
    unsafe { syscall::invoke(number, arguments) }
}

impl Connection {
    /// None unless a process of this user listens.
    pub fn open(suffix: &[u8]) -> Option<Self> {
        let (mut connection, connected) = Self::connect(suffix)?;
        let (mut peer, mut length) = ([u32::MAX; 3], 12u32);
        let (into, length) = (peer.as_mut_ptr() as usize, &raw mut length as usize);
        call(
            syscall::GETSOCKOPT,
            [connection.socket, SOL_SOCKET, SO_PEERCRED, into, length],
        );
        connection.agent = peer[0] as usize;
        (connected == 0 && peer[1] as isize == call(syscall::GETEUID, [])).then_some(connection)
    }

    /// Whether nobody listens. A lack of descriptors, or a busy listener, does not count.
    pub fn is_refused(suffix: &[u8]) -> bool {
        Self::connect(suffix).is_some_and(|(_, connected)| connected == -ECONNREFUSED)
    }

    /// With the result of `connect`.
    fn connect(suffix: &[u8]) -> Option<(Self, isize)> {
        let (name, mut address) = (sys::variable(c"WHYHANG_RUN")?, [0u8; 110]);
        address[0] = AF_UNIX;
        let length = 3 + name.len() + suffix.len();
        let room = address.get_mut(3..length)?.iter_mut();
        (room.zip(name.iter().chain(suffix))).for_each(|(to, from)| *to = *from);
        let socket = call(
            syscall::SOCKET,
            [AF_UNIX.into(), STREAM_NONBLOCK_CLOEXEC, 0],
        );
        let socket = socket.try_into().ok()?;
        let connected = call(
            syscall::CONNECT,
            [socket, address.as_ptr() as usize, length],
        );
        Some((Self { socket, agent: 0 }, connected))
    }

    pub fn send(self, words: &[u8]) -> Self {
        let bytes = words.as_ptr() as usize;
        call(
            syscall::SENDTO,
            [self.socket, bytes, words.len(), MSG_NOSIGNAL],
        );
        self
    }

    /// Under Yama, lets the agent trace this process.
    pub fn allow_tracing(&self) {
        if self.agent != 0 {
            call(syscall::PRCTL, [PR_SET_PTRACER, self.agent]);
        }
    }

    /// Waits up to 100 ms for the agent to close it.
    pub fn is_closed(&self) -> bool {
        // A hang-up is reported without being asked for.
        syscall::poll(&mut [self.socket as u32, 0], 100) > 0
    }

    /// Waits up to 100 ms for the agent to shut its side down.
    pub fn is_answered(&self) -> bool {
        syscall::poll(&mut [self.socket as u32, POLLIN], 100) > 0
    }

    /// Leaves it open until the process ends, under a number that is higher than `other`.
    pub fn keep_above(self, other: usize) {
        let lowest = self.socket.max(other).saturating_add(1);
        if sys::duplicate(self.socket, lowest).is_none() {
            core::mem::forget(self);
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        call(syscall::CLOSE, [self.socket]);
    }
}
