//! The threads that are known to do nothing for the program of their own accord.

use nix::libc;
use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::Provider;
use whyhang_debuginfo::unwind;
use whyhang_debuginfo::unwind::{Frame, Stack, StackEnd};
use whyhang_model::ThreadState;
use whyhang_target::memory::Memory;
use whyhang_target::process::capture::Capture;

#[derive(Clone, Copy, PartialEq)]
pub enum RuntimeThread {
    /// MPI has started it, and it runs only MPI's code.
    MpiHelper,
    /// It is parked at its pool's wait.
    IdleWorker,
}

pub fn classify(
    stack: &Stack,
    call: Option<(i64, [u64; 6])>,
    space: &AddressSpace,
) -> Option<RuntimeThread> {
    let providers = (stack.frames.iter()).map(|frame| frame.place.as_ref()?.binary.provider());
    let providers = providers.collect::<Option<Vec<_>>>()?;
    let mut own = providers.iter().filter(|&&it| it != Provider::System);
    // The outermost of these is where the thread was started.
    match own
        .next_back()
        .filter(|_| stack.end == StackEnd::Outermost)?
    {
        Provider::Mpi if own.clone().all(|&it| it != Provider::ThreadPool) => {
            Some(RuntimeThread::MpiHelper)
        }
        Provider::ThreadPool if own.all(|&it| it == Provider::ThreadPool) => {
            let innermost = providers
                .iter()
                .position(|&it| it == Provider::ThreadPool)?;
            is_parked(&stack.frames[innermost], call, space).then_some(RuntimeThread::IdleWorker)
        }
        _ => None,
    }
}

/// The futex and its value, if the thread sleeps in a pool's wait, such as an OpenMP barrier, and has
/// not been woken. Only another thread of the process can end that.
pub fn pool_sleep(stack: &Stack, capture: &Capture, space: &AddressSpace) -> Option<(u64, u32)> {
    let (number, [address, operation, value, ..]) = capture.call?;
    let is_private = number == libc::SYS_futex && operation as i32 & libc::FUTEX_PRIVATE_FLAG != 0;
    (is_private && capture.state == ThreadState::Sleeping).then_some(())?;
    let provider = |frame: &Frame| frame.place.as_ref()?.binary.provider();
    let frame = (stack.frames.iter()).find(|frame| provider(frame) != Some(Provider::System))?;
    let sleeps = provider(frame) == Some(Provider::ThreadPool)
        && is_parked(frame, capture.call, space)
        && space.memory.array(address).map(u32::from_le_bytes) == Some(value as u32);
    sleeps.then_some((address, value as u32))
}

/// `frame` is the pool's innermost.
fn is_parked(frame: &Frame, call: Option<(i64, [u64; 6])>, space: &AddressSpace) -> bool {
    let waits = match call {
        Some((libc::SYS_futex, [_, operation, _, timeout, ..])) => {
            super::locks::is_futex_wait(operation) && timeout == 0
        }
        Some((number, _)) => number == libc::SYS_sched_yield,
        None => frame.interrupted && unwind::is_in_spin_loop(space, frame.address),
    };
    // The program's work is called through a pointer, and leaves no frame if it ends in a wait.
    waits && (frame.interrupted || unwind::calls_by_name(space, frame))
}
