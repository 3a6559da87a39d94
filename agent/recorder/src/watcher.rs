//! Talking to the agent that watches this host's ranks, at an abstract socket.
#![allow(unsafe_code)]

use core::ffi::c_long;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use whyhang_recorder_abi::layout;

use crate::{signals, sys, thread, traps};

const SYS_CLOSE: c_long = 3;
const SYS_POLL: c_long = 7;
const SYS_SOCKET: c_long = 41;
const SYS_CONNECT: c_long = 42;
const SYS_SENDTO: c_long = 44;
const SYS_GETSOCKOPT: c_long = 55;
const SYS_UNAME: c_long = 63;
const SYS_GETEUID: c_long = 107;
const SYS_PRCTL: c_long = 157;

const AF_UNIX: u8 = 1;
const STREAM_NONBLOCK_CLOEXEC: usize = 0o2_004_001;
const SOL_SOCKET: usize = 1;
const SO_PEERCRED: usize = 17;
const MSG_NOSIGNAL: usize = 0x4000;
const PR_SET_PTRACER: usize = 0x5961_6d61;

const SECOND: u64 = 1_000_000_000;
const HOLD_LIMIT: u64 = 30 * SECOND;
/// Where a scheduler chooses the hosts, agents can only follow the ranks there.
const AGENT_DELAY: u64 = 15 * SECOND;

/// Until when an agent may still arrive.
static EXPECTED_UNTIL: AtomicU64 = AtomicU64::new(0);

struct Connection {
    socket: usize,
    agent: usize,
}

fn call<const N: usize>(number: c_long, arguments: [usize; N]) -> isize {
    // SAFETY: every use in this file passes numbers, or pointers to live locals of the right size.
    unsafe { sys::syscall(number, arguments) }
}

fn run_name() -> Option<&'static [u8]> {
    sys::variable(c"WHYHANG_RUN")
}

impl Connection {
    /// None unless a process of this user listens.
    fn open(suffix: &[u8]) -> Option<Self> {
        let (name, mut address) = (run_name()?, [0u8; 110]);
        address[0] = AF_UNIX;
        let length = 3 + name.len() + suffix.len();
        let room = address.get_mut(3..length)?.iter_mut();
        (room.zip(name.iter().chain(suffix))).for_each(|(to, from)| *to = *from);
        let socket = call(SYS_SOCKET, [AF_UNIX.into(), STREAM_NONBLOCK_CLOEXEC, 0]);
        let mut connection = Self {
            socket: socket.try_into().ok()?,
            agent: 0,
        };
        let socket = connection.socket;
        let connected = call(SYS_CONNECT, [socket, address.as_ptr() as usize, length]);
        let (mut peer, mut length) = ([u32::MAX; 3], 12u32);
        let (into, length) = (peer.as_mut_ptr() as usize, &raw mut length as usize);
        call(
            SYS_GETSOCKOPT,
            [socket, SOL_SOCKET, SO_PEERCRED, into, length],
        );
        connection.agent = peer[0] as usize;
        (connected == 0 && peer[1] as isize == call(SYS_GETEUID, [])).then_some(connection)
    }

    fn announcing() -> Option<Self> {
        Self::announcing_stage(match thread::has_flag(layout::RecordHeader::FINALIZING) {
            true => layout::FINALIZING,
            false => layout::RUNNING,
        })
    }

    fn announcing_stage(stage: u64) -> Option<Self> {
        let address = thread::address();
        let header = address as *const layout::RecordHeader;
        // SAFETY: it is the record's header, and these two are written only in `MPI_Init`.
        let (rank, size) = unsafe { ((*header).rank, (*header).size) };
        // The rank may be gone before the agent can read its record.
        let words = [address, rank as u64, size as u64, stage];
        Some(Self::open(b"")?.say(words.map(u64::to_le_bytes).as_flattened()))
    }

    fn say(self, words: &[u8]) -> Self {
        let bytes = words.as_ptr() as usize;
        call(SYS_SENDTO, [self.socket, bytes, words.len(), MSG_NOSIGNAL]);
        self
    }

    /// Under Yama, lets the agent trace this process.
    fn allow_tracing(&self) {
        if self.agent != 0 {
            call(SYS_PRCTL, [PR_SET_PTRACER, self.agent]);
        }
    }

    /// Waits a moment for that.
    fn is_closed(&self) -> bool {
        // A hang-up is reported without being asked for.
        let mut entry = [self.socket as u32, 0];
        call(SYS_POLL, [entry.as_mut_ptr() as usize, 1, 100]) > 0
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        call(SYS_CLOSE, [self.socket]);
    }
}

pub fn allow_tracing() {
    Connection::open(b"").inspect(Connection::allow_tracing);
}

pub fn announce() {
    if Connection::announcing().is_none() && agent_may_be_late() && !is_debugged() {
        EXPECTED_UNTIL.store(sys::nanoseconds().wrapping_add(AGENT_DELAY), Relaxed);
    }
}

/// Without this, a rank that exits at once could not be told from one that was killed.
pub fn announce_finalize() {
    if thread::is_rank() {
        Connection::announcing();
    }
}

/// Nor could one that leaves with success and without `MPI_Finalize`, as from a signal handler.
pub fn announce_exit(status: i32) {
    if status == 0 && thread::is_rank() && !thread::has_flag(layout::RecordHeader::FINALIZING) {
        Connection::announcing_stage(layout::LEAVING);
    }
}

/// The variable names whyhang's own host, where the agent comes first: there, none means none.
fn agent_may_be_late() -> bool {
    const FIELD: usize = 65;
    let mut names = [0u8; 6 * FIELD];
    call(SYS_UNAME, [names.as_mut_ptr() as usize]);
    let host = names.iter().skip(FIELD).take_while(|&&byte| byte != 0);
    sys::variable(c"WHYHANG_LATE").is_some_and(|first| !first.iter().eq(host))
}

fn is_debugged() -> bool {
    sys::variable(c"WHYHANG_DEBUG").is_some()
}

/// The loader calls it before the program's own first instruction.
#[used]
#[cfg_attr(standalone, unsafe(link_section = ".init_array"))]
static ON_LOAD: extern "C" fn() = {
    extern "C" fn on_load() {
        let is_mpi = |module: sys::Module, _: &_| module.is(&sys::MPI_LIBRARIES);
        if is_debugged() {
            signals::redirect();
            crate::libc_wrappers::look_up_originals();
            if sys::find_module(is_mpi).is_some() {
                await_debugger(layout::BEFORE_MAIN);
            }
        }
    }
    on_load
};

/// Returns once the agent traces this process, does not want to, or is gone.
pub fn await_debugger(word: u8) {
    static HAS_WAITED: AtomicBool = AtomicBool::new(false);
    if !is_debugged() || HAS_WAITED.swap(true, Relaxed) {
        return;
    }
    let (start, mut gate) = (sys::nanoseconds(), Connection::open(layout::GATE_SUFFIX));
    while gate.is_none()
        && agent_may_be_late()
        && sys::nanoseconds().wrapping_sub(start) < AGENT_DELAY
    {
        sys::nap(SECOND / 20);
        gate = Connection::open(layout::GATE_SUFFIX);
    }
    if let Some(gate) = gate {
        traps::catch();
        gate.allow_tracing();
        let gate = gate.say(&[word]);
        while !gate.is_closed() {}
    }
}

/// Returns once the agent has seen the whole job, or is gone.
pub fn await_release() {
    let (start, mut connection) = (sys::nanoseconds(), Connection::announcing());
    let in_time = || sys::nanoseconds().wrapping_sub(start) < HOLD_LIMIT;
    while connection.is_none() && sys::nanoseconds() < EXPECTED_UNTIL.load(Relaxed) && in_time() {
        sys::nap(SECOND / 20);
        connection = Connection::announcing();
    }
    while connection.as_ref().is_some_and(|agent| !agent.is_closed()) && in_time() {}
}
