//! Comparing the samples of a rank's threads, to tell moving from stuck.
//!
//! Only the program's frames count. MPI's progress loop changes all the time and gets nowhere.

use std::collections::BTreeMap;

use whyhang_protocol::{CallKind, Motion, Part, Pid, Symbols, Thread, ThreadState};

use crate::observation::{Flaw, Observation};

struct Sample<'a> {
    seen: &'a Observation,
    /// The kind of the outermost MPI call that involves other ranks.
    call: Option<CallKind>,
    /// The indexes of the program's frames above that call.
    program: Vec<usize>,
}

/// Each thread as it was last seen, and what is wrong with that stack.
pub fn summarise(
    history: &BTreeMap<Pid, Vec<Observation>>,
    main: Pid,
    symbols: &Symbols,
) -> Vec<(Thread, Option<Flaw>)> {
    let threads = history.values().map(|all| samples(all, symbols));
    let threads: Vec<_> = threads.collect();
    // A thread that moves may write to the variables of one that does not.
    let moves = |all: &&Vec<Sample>| {
        matches!(
            motion(all, true),
            Motion::Busy | Motion::Polling | Motion::Progressing
        )
    };
    let trust_memory = threads.iter().filter(moves).count() <= 1;

    let summaries = history.keys().zip(&threads).filter_map(|(&tid, samples)| {
        let in_mpi = samples.iter().any(|sample| sample.call.is_some());
        let motion = motion(samples, trust_memory || !in_mpi);
        let last = samples.last()?;
        // A polling loop is shown in its call, even if the last sample fell between two.
        let polling = samples.iter().rfind(|sample| sample.call.is_some());
        let shown = polling
            .filter(|_| motion == Motion::Polling)
            .unwrap_or(last);
        let is_stuck = |s: &Sample| matches!(s.seen.state, ThreadState::Uninterruptible { .. });
        let state = match is_stuck(last) && !samples.iter().all(is_stuck) {
            true => ThreadState::Sleeping,
            false => last.seen.state.clone(),
        };
        let thread = Thread {
            is_main: tid == main,
            frames: shown.seen.frames.clone(),
            state,
            motion,
        };
        // A search that ended at the start of a runtime's own thread is nothing to act on.
        let is_helper = shown.program.is_empty() && tid != main;
        let flaw = shown
            .seen
            .flaw
            .filter(|flaw| !(is_helper && matches!(flaw, Flaw::Scanned)));
        Some((thread, flaw))
    });
    summaries.collect()
}

fn samples<'a>(observations: &'a [Observation], symbols: &Symbols) -> Vec<Sample<'a>> {
    // A stack that was cut short once, in a moment without unwind rules, has not moved for that.
    let is_whole = |seen: &Observation| !matches!(seen.flaw, Some(Flaw::CutShort(_)));
    let last_is_whole = observations.last().is_some_and(is_whole);
    let comparable = observations.iter().filter(|o| is_whole(o) == last_is_whole);
    let samples = comparable.map(|seen| {
        let (mut call, mut program) = (None, Vec::new());
        for (index, part) in symbols.parts(&seen.frames).into_iter().enumerate() {
            match part {
                Part::Call(entered) if entered.kind() != CallKind::Local => {
                    call = Some(entered.kind());
                    break;
                }
                Part::Program => program.push(index),
                _ => {}
            }
        }
        Sample {
            seen,
            call,
            program,
        }
    });
    samples.collect()
}

fn motion(samples: &[Sample], trust_memory: bool) -> Motion {
    let [first, rest @ ..] = samples else {
        return Motion::Unknown;
    };
    let seen_in = |kind| samples.iter().any(|sample| sample.call == Some(kind));
    let moved =
        |first: &Sample, rest: &[Sample]| rest.iter().any(|s| first.differs(s, trust_memory));
    // To arrive in a call and stay there completes nothing.
    let arrived = first.call.is_none() && rest.len() > 1 && !moved(&rest[0], &rest[1..]);
    match (seen_in(CallKind::Communicating), moved(first, rest)) {
        _ if rest.is_empty() || first.seen.contents.is_empty() => Motion::Unknown,
        (true, true) if !arrived => Motion::Progressing,
        (true, _) => Motion::Waiting,
        _ if seen_in(CallKind::Polling) => Motion::Polling,
        (false, true) => Motion::Busy,
        (false, false) => Motion::Still,
    }
}

impl Sample<'_> {
    fn differs(&self, other: &Self, trust_memory: bool) -> bool {
        let frame_differs = |&index: &usize| {
            let (Some(own), Some(others)) = (
                self.seen.contents.get(index),
                other.seen.contents.get(index),
            ) else {
                return false;
            };
            // A loop that spins on a flag is caught at another instruction each time.
            let both_call = !own.interrupted && !others.interrupted;
            (both_call && self.seen.frames[index].address != other.seen.frames[index].address)
                || own.differs(others, trust_memory)
        };
        self.call != other.call
            || self.program != other.program
            || self.program.iter().any(frame_differs)
    }
}
