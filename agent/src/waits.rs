//! What each of a rank's threads waits for, where its stacks and the record agree on that.

use std::collections::BTreeMap;

use whyhang_protocol::{ActiveCall, Gil, ModuleRole, Part, Pid, Symbols, ThreadWait, Wait};

use crate::observation::Observation;

/// Whether code that may be the program's runs below an MPI call. It may as well be a library that
/// MPI is built on, unless the program has given MPI a function to call.
pub fn may_run_callback(samples: &[Observation], symbols: &Symbols) -> bool {
    samples.iter().any(|seen| {
        let mut frames = seen.frames.iter().zip(symbols.parts(&seen.frames));
        frames.any(|(frame, part)| {
            let role = symbols.role(frame.address);
            part == Part::Internal && matches!(role, ModuleRole::Program | ModuleRole::Library)
        })
    })
}

/// `polled` says that the rank has polled since it was first looked at.
pub fn of_threads(
    history: &BTreeMap<Pid, Vec<Observation>>,
    unseen: impl Iterator<Item = Pid>,
    main: Pid,
    (mut calls, polled): (BTreeMap<Pid, ActiveCall>, bool),
    symbols: &Symbols,
) -> Vec<ThreadWait> {
    let always = |samples: &[Observation], gil| {
        samples.len() > 1 && samples.iter().all(|seen| seen.gil() == Some(gil))
    };
    // Subinterpreters may each have a lock, and then it is not known who waits for which.
    let mut holders =
        (history.iter()).filter(|(_, all)| all.iter().any(|s| s.gil() == Some(Gil::Held)));
    let holder = holders.next().filter(|(_, all)| always(all, Gil::Held));
    let holder = holder
        .filter(|_| holders.next().is_none())
        .map(|(&tid, _)| tid);
    let seen = history.iter().filter_map(|(&tid, samples)| {
        let last = samples.last()?;
        let parts = symbols.parts(&last.frames);
        // A callback or a signal handler below the call may do anything.
        let innermost = parts
            .iter()
            .rfind(|part| matches!(part, Part::Program | Part::Interpreter | Part::Call(_)));
        let in_mpi = matches!(innermost, Some(Part::Call(_)))
            && !samples.iter().any(|seen| seen.handles_signal_in_mpi);
        let wait = match calls.remove(&tid) {
            Some(call) if in_mpi || (call.polls && polled) => Wait::Mpi(call),
            None if innermost.is_none()
                && samples.iter().all(|seen| seen.is_passive)
                && tid != main =>
            {
                return None;
            }
            _ if always(samples, Gil::Awaited) => holder.map_or(Wait::Nothing, Wait::Gil),
            // A core has all threads at one instant, and is the only look that has no digests.
            _ if !in_mpi
                && (samples.len() > 1 || last.contents.is_empty())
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
