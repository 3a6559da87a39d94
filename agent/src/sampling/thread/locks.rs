//! Threads that wait for other threads: on a glibc mutex, or in `pthread_join`.

use nix::libc;
use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::unwind::Stack;
use whyhang_model::{Pid, Wait};
use whyhang_target::memory::Memory;
use whyhang_target::process::LiveMemory;
use whyhang_target::process::namespaces::ThreadIds;
use whyhang_target::process::task::Task;

/// A mutex's word while it is locked and waited for.
const CONTENDED: u32 = 2;
/// `__owner` in `pthread_mutex_t`.
const OWNER: u64 = 8;
/// A stripped C library shows only the function that the program called.
const FRAMES: usize = 5;

pub fn is_futex_wait(operation: u64) -> bool {
    matches!(
        operation as i32 & 0x7f,
        libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET
    )
}

/// What a futex wait would be if it belongs to a mutex or a join. One with a timeout is neither.
fn interpret(
    (number, [address, operation, value, timeout, ..]): (i64, [u64; 6]),
    memory: &impl Memory,
) -> Option<Wait> {
    let waits = is_futex_wait(operation);
    let word = |at| memory.array(at).map(u32::from_le_bytes);
    (number == libc::SYS_futex && waits && timeout == 0 && word(address)? == value as u32)
        .then_some(())?;
    Some(match value as u32 {
        // Another process may unlock a shared one.
        CONTENDED if operation as i32 & libc::FUTEX_PRIVATE_FLAG == 0 => return None,
        CONTENDED => Wait::Mutex {
            address,
            owner: Pid(word(address.checked_add(OWNER)?)? as i32),
        },
        tid => Wait::Join(Pid(tid as i32)),
    })
}

pub fn wait_of(stack: &Stack, call: Option<(i64, [u64; 6])>, space: &AddressSpace) -> Wait {
    let is_in = |name: &str| {
        let mut places = stack
            .frames
            .iter()
            .take(FRAMES)
            .flat_map(|frame| &frame.place);
        places.any(|place| {
            place
                .function()
                .is_some_and(|f| f.name.ends_with(name.as_bytes()))
        })
    };
    let outer = |tid| (space.live_thread().map(ThreadIds::of).unwrap_or_default()).outer(tid);
    match call.and_then(|call| interpret(call, &space.memory)) {
        Some(Wait::Mutex { address, owner }) if is_in("pthread_mutex_lock") => Wait::Mutex {
            address,
            owner: outer(owner),
        },
        Some(Wait::Join(tid)) if is_in("pthread_join") || is_in("thread4joinEv") => {
            Wait::Join(outer(tid))
        }
        _ => Wait::Nothing,
    }
}

/// A cheap guess that needs no stack.
pub fn main_thread_waits(pid: Pid) -> bool {
    let main = Task {
        pid,
        tid: pid,
        state: b'S',
    };
    match main
        .kernel_entry()
        .and_then(|entry| interpret(entry.call?, &LiveMemory(pid)))
    {
        Some(Wait::Mutex { owner: tid, .. } | Wait::Join(tid)) => {
            let tid = ThreadIds::of(pid).outer(tid);
            Task { tid, ..main }.refreshed().is_some()
        }
        _ => false,
    }
}
