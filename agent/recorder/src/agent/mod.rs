//! Talking to the agent that watches this host's ranks.

mod connection;

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use whyhang_recorder_abi::layout::{self, RecordHeader};

use self::connection::Connection;
use crate::{record, sys};

const SECOND: u64 = 1_000_000_000;
const HOLD_TIMEOUT: u64 = 30 * SECOND;
/// Where a scheduler chooses the hosts, agents can only follow the ranks there.
const LATE_AGENT_TIMEOUT: u64 = 15 * SECOND;
/// Each takes up to 100 ms, and an agent answers at once unless it is starved.
const ANSWER_POLLS: u32 = 10;

/// Until when an agent may still arrive.
static EXPECTED_UNTIL: AtomicU64 = AtomicU64::new(0);

/// Tells the agent where the record is, and whether `MPI_Finalize` has begun.
fn send_announcement() -> Option<Connection> {
    send_stage(match record::has_flag(RecordHeader::FINALIZING) {
        true => layout::FINALIZING,
        false => layout::RUNNING,
    })
}

fn send_stage(stage: u64) -> Option<Connection> {
    let (rank, size) = record::rank_and_size();
    // The rank may be gone before the agent can read its record.
    let words = [record::address(), rank as u64, size as u64, stage];
    Some(Connection::open(b"")?.send(words.map(u64::to_le_bytes).as_flattened()))
}

pub fn allow_tracing() {
    Connection::open(b"").inspect(Connection::allow_tracing);
}

pub fn announce() {
    have_exit_timed();
    if send_announcement().is_none() && agent_may_be_late() && !is_debugged() {
        EXPECTED_UNTIL.store(sys::nanoseconds().wrapping_add(LATE_AGENT_TIMEOUT), Relaxed);
    }
}

/// Tells a rank that died from those that are killed for it. Linux releases a dying process's
/// descriptors from the highest down, so the agent hears of the death before the launcher does.
fn have_exit_timed() {
    static IS_TIMED: AtomicBool = AtomicBool::new(false);
    if IS_TIMED.load(Relaxed) {
        return;
    }
    if let Some(agent) = Connection::open(layout::EXIT_SUFFIX) {
        (0..ANSWER_POLLS).find(|_| agent.is_answered());
        let launcher =
            sys::variable(c"PMI_FD").and_then(|it| str::from_utf8(it).ok()?.parse().ok());
        agent.keep_above(launcher.unwrap_or(0));
        IS_TIMED.store(true, Relaxed);
    }
}

/// When MPI ends, or starts again. Without this, a rank that exits at once could not be told from
/// one that was killed.
pub fn announce_stage() {
    if record::is_rank() {
        send_announcement();
    }
}

/// Likewise for a rank that exits with success and without `MPI_Finalize`, as from a signal
/// handler.
pub fn announce_exit(status: i32) {
    if status == 0 && record::is_rank() && !record::has_flag(RecordHeader::FINALIZING) {
        send_stage(layout::LEAVING);
    }
}

/// The variable names whyhang's own host, where the agent starts before the ranks.
fn agent_may_be_late() -> bool {
    sys::variable(c"WHYHANG_LATE").is_some_and(|first| !sys::is_host_name(first))
}

/// Whether the job was started by `whyhang debug`.
pub fn is_debugged() -> bool {
    sys::variable(c"WHYHANG_DEBUG").is_some()
}

/// Connects to the socket at which ranks wait for a debugger. None if no agent comes.
pub fn connect_to_gate() -> Option<Connection> {
    retry_for_late_agent(|| Connection::open(layout::GATE_SUFFIX))
}

/// Whether it is certain that no debugger's agent listens any more.
pub fn is_gate_gone() -> bool {
    Connection::is_refused(layout::GATE_SUFFIX)
}

/// Repeats `attempt` until it gives something, for as long as an agent may still arrive.
pub fn retry_for_late_agent<T>(attempt: impl Fn() -> Option<T>) -> Option<T> {
    let (start, mut result) = (sys::nanoseconds(), attempt());
    while result.is_none()
        && agent_may_be_late()
        && sys::nanoseconds().wrapping_sub(start) < LATE_AGENT_TIMEOUT
    {
        sys::sleep(SECOND / 20);
        result = attempt();
    }
    result
}

/// Returns once the agent has seen the whole job, or is gone.
pub fn await_release() {
    let (start, mut connection) = (sys::nanoseconds(), send_announcement());
    let in_time = || sys::nanoseconds().wrapping_sub(start) < HOLD_TIMEOUT;
    while connection.is_none() && sys::nanoseconds() < EXPECTED_UNTIL.load(Relaxed) && in_time() {
        sys::sleep(SECOND / 20);
        connection = send_announcement();
    }
    while connection.as_ref().is_some_and(|agent| !agent.is_closed()) && in_time() {}
}
