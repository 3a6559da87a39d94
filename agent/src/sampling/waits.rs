//! What each of a rank's threads waits for, where its stacks and the record agree on that.

use std::collections::BTreeMap;

use whyhang_model::{
    ActiveCall, FrameRole, Gil, ModuleId, ModuleRole, MpiCall, Pid, Symbols, ThreadWait, Wait,
};

use super::thread::{RuntimeThread, ThreadSample};

/// Whether the program's code was seen to run inside the recorded `call`. Other code below a call may
/// be a library that MPI is built on, unless it is in a module of which MPI has `callbacks`.
pub fn may_run_callback(
    samples: &[ThreadSample],
    call: &MpiCall,
    callbacks: &[ModuleId],
    symbols: &Symbols,
) -> bool {
    samples.iter().any(|seen| {
        let parts = seen.frames.iter().zip(symbols.parts(&seen.frames));
        let inside = Vec::from_iter(
            parts
                .skip_while(|(_, part)| !matches!(part, FrameRole::Call(_)))
                .skip(1),
        );
        // A callback may itself have made the recorded call.
        let mut below = inside
            .iter()
            .rev()
            .take_while(|(_, part)| !matches!(part, FrameRole::Call(it) if it == call));
        below.any(|(frame, part)| match part {
            FrameRole::Program | FrameRole::Interpreter => true,
            _ => {
                callbacks.contains(&frame.address.module)
                    && symbols.role(frame.address) != ModuleRole::Mpi
            }
        })
    })
}

fn sleeps_in_pool(samples: &[ThreadSample]) -> bool {
    let sleeps = samples.iter().map(|seen| seen.pool_sleep);
    samples.len() > 1
        && sleeps
            .reduce(|a, b| a.filter(|_| a == b))
            .flatten()
            .is_some()
}

/// `polled` says that the rank has polled since it was first sampled.
pub fn of_threads(
    history: &BTreeMap<Pid, Vec<ThreadSample>>,
    unseen: impl Iterator<Item = Pid>,
    main: Pid,
    (mut calls, polled): (BTreeMap<Pid, ActiveCall>, bool),
    symbols: &Symbols,
) -> Vec<ThreadWait> {
    let always = |samples: &[ThreadSample], gil| {
        samples.len() > 1 && samples.iter().all(|seen| seen.gil() == Some(gil))
    };
    // Subinterpreters may each have a lock, and then it is not known who waits for which.
    let mut holders =
        (history.iter()).filter(|(_, all)| all.iter().any(|s| s.gil() == Some(Gil::Held)));
    let holder = holders.next().filter(|(_, all)| always(all, Gil::Held));
    let holder = holder
        .filter(|_| holders.next().is_none())
        .map(|(&tid, _)| tid);
    // A worker that spins may have been given its work already, and would then end a barrier.
    let may_have_work = |all: &Vec<ThreadSample>| {
        all.iter()
            .all(|seen| seen.runtime_thread == Some(RuntimeThread::IdleWorker))
            && !sleeps_in_pool(all)
    };
    let pools_sleep = !calls.is_empty() && !history.values().any(may_have_work);
    let seen = history.iter().filter_map(|(&tid, samples)| {
        let last = samples.last()?;
        let parts = symbols.parts(&last.frames);
        // A callback or a signal handler below the call may do anything.
        let innermost = parts.iter().rfind(|part| {
            matches!(
                part,
                FrameRole::Program | FrameRole::Interpreter | FrameRole::Call(_)
            )
        });
        let in_mpi = matches!(innermost, Some(FrameRole::Call(_)))
            && !samples.iter().any(|seen| seen.handles_signal_in_mpi);
        let wait = match calls.remove(&tid) {
            Some(call) if in_mpi || (call.polls && polled) => Wait::Mpi(call),
            None if innermost.is_none()
                && samples.iter().all(|seen| seen.runtime_thread.is_some())
                && tid != main =>
            {
                return None;
            }
            None if pools_sleep && sleeps_in_pool(samples) => Wait::Team,
            _ if always(samples, Gil::Awaited) => holder.map_or(Wait::Nothing, Wait::Gil),
            // A core has all threads at one instant, and is the only sample that has no digests.
            _ if !in_mpi
                && (samples.len() > 1 || !last.has_digests())
                && samples.iter().all(|seen| seen.wait == last.wait) =>
            {
                last.wait.clone()
            }
            _ => Wait::Nothing,
        };
        Some((tid, wait))
    });
    let all = seen.chain(unseen.map(|tid| (tid, Wait::Nothing)));
    all.map(|(tid, wait)| ThreadWait {
        tid,
        is_main: tid == main,
        wait,
    })
    .collect()
}
