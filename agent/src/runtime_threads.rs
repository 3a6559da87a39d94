//! The threads that are known to do nothing for the program of their own accord.

use nix::libc;

use crate::binary::{Provider, Space};
use crate::unwind::{self, End, Frame, Stack};

/// Whether the thread is the MPI library's own, or a pool's worker that is parked at the pool's wait.
pub fn is_passive(stack: &Stack, call: Option<(i64, [u64; 6])>, space: &Space) -> bool {
    let providers = (stack.frames.iter()).map(|frame| frame.place.as_ref()?.binary.provider());
    let Some(providers) = providers.collect::<Option<Vec<_>>>() else {
        return false;
    };
    let mut own = providers.iter().filter(|&&it| it != Provider::System);
    // The outermost of these is where the thread was started.
    match own.next_back().filter(|_| stack.end == End::Outermost) {
        Some(Provider::Mpi) => own.all(|it| matches!(it, Provider::Mpi | Provider::EventLoop)),
        Some(Provider::ThreadPool) if own.all(|&it| it == Provider::ThreadPool) => {
            let innermost = providers.iter().position(|&it| it == Provider::ThreadPool);
            innermost.is_some_and(|at| is_parked(&stack.frames[at], call, space))
        }
        _ => false,
    }
}

/// `frame` is the pool's innermost.
fn is_parked(frame: &Frame, call: Option<(i64, [u64; 6])>, space: &Space) -> bool {
    let waits = match call {
        Some((libc::SYS_futex, [_, operation, _, timeout, ..])) => {
            crate::locks::is_futex_wait(operation) && timeout == 0
        }
        Some((number, _)) => number == libc::SYS_sched_yield,
        None => frame.interrupted && unwind::is_in_spin_loop(space, frame.address),
    };
    // The program's work is called through a pointer, and leaves no frame if it ends in a wait.
    waits && (frame.interrupted || unwind::calls_by_name(space, frame))
}
