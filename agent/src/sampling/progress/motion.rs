//! Comparing the samples of a rank's threads, to tell moving from stuck.
//!
//! Only the program's frames count. MPI's progress loop changes all the time and gets nowhere.

use std::collections::BTreeMap;

use whyhang_model::{
    CallKind, Frame, FrameRole, Gil, Motion, Pid, SourceFrame, Symbols, Thread, ThreadState, Trust,
};

use crate::sampling::thread::{StackDefect, ThreadSample};

/// What is known of a rank beyond its stacks.
#[derive(Clone, Copy, Default)]
pub struct ProgressEvidence {
    /// The recorder, or MPI's own counters, show progress.
    pub moved: bool,
    /// MPI's data has changed as it does in a call.
    pub called: bool,
    /// A timer's handler may change its variables while it waits.
    pub has_timer: bool,
}

/// A sample, with the frames that count.
struct ClassifiedSample<'a> {
    seen: &'a ThreadSample,
    /// The kind of the outermost MPI call that involves other ranks.
    call: Option<CallKind>,
    /// The indexes of the program's frames above that call.
    program: Vec<usize>,
    /// Those of the Python interpreter's frames that tell of the program's work.
    interpreter: Vec<usize>,
}

/// Each thread as it was last seen, and what is wrong with that stack.
pub fn summarise(
    history: &BTreeMap<Pid, Vec<ThreadSample>>,
    main: Pid,
    evidence: ProgressEvidence,
    symbols: &Symbols,
) -> Vec<(Thread, Option<StackDefect>)> {
    let threads: Vec<_> = history.values().map(|all| samples(all, symbols)).collect();
    // Memory shows that a thread moved only if nothing else could have written to it.
    let runs_program =
        |all: &&Vec<ClassifiedSample>| all.iter().any(ClassifiedSample::runs_program);
    let alone = threads.iter().filter(runs_program).count() <= 1 && !evidence.has_timer;
    let stayed_outside = threads.iter().flatten().all(|sample| sample.call.is_none());
    let moved = evidence.moved || (evidence.called && stayed_outside);

    let summaries = history.keys().zip(&threads).filter_map(|(&tid, samples)| {
        let last = samples.last()?;
        // Python's threads take turns at computing.
        let is_running = |sample: &&ClassifiedSample| {
            sample.seen.is_running() || sample.seen.gil() == Some(Gil::Awaited)
        };
        let computes = 2 * samples.iter().filter(is_running).count() > samples.len();
        let in_mpi = samples.iter().any(|sample| sample.call.is_some());
        let motion = match motion(samples, alone || (computes && !in_mpi)) {
            // A helper that wakes now and then does so in a hung rank too.
            Motion::Busy if tid != main && !computes => Motion::Still,
            Motion::Unknown => Motion::Unknown,
            _ if moved && (in_mpi || tid == main) => Motion::Progressing,
            motion => motion,
        };
        // A polling loop is shown in its call, even if the last sample fell between two.
        let polling = samples.iter().rfind(|sample| sample.call.is_some());
        let shown = polling
            .filter(|_| motion == Motion::Polling)
            .unwrap_or(last);
        let is_stuck =
            |s: &ClassifiedSample| matches!(s.seen.state, ThreadState::Uninterruptible { .. });
        let state = match &last.seen.state {
            ThreadState::Running if !computes => ThreadState::Sleeping,
            _ if is_stuck(last) && !samples.iter().all(is_stuck) => ThreadState::Sleeping,
            state => state.clone(),
        };
        let thread = Thread {
            is_main: tid == main,
            frames: shown.seen.frames.clone(),
            state,
            motion,
            python: shown.seen.python.clone(),
        };
        // A search that ended at the start of a runtime's own thread is nothing to act on.
        let is_helper = !shown.runs_program() && tid != main;
        let defect = shown
            .seen
            .defect
            .filter(|defect| !(is_helper && matches!(defect, StackDefect::Scanned)));
        Some((thread, defect))
    });
    summaries.collect()
}

fn samples<'a>(all: &'a [ThreadSample], symbols: &Symbols) -> Vec<ClassifiedSample<'a>> {
    // A stack that was cut short once, in a moment without unwind rules, has not moved for that.
    let is_whole = |seen: &ThreadSample| !seen.defect.is_some_and(StackDefect::lacks_frames);
    let last_is_whole = all.last().is_some_and(is_whole);
    let comparable = all.iter().filter(|o| is_whole(o) == last_is_whole);
    let samples = comparable.map(|seen| {
        let (mut call, mut program, mut interpreter) = (None, Vec::new(), Vec::new());
        for (index, part) in symbols.parts(&seen.frames).into_iter().enumerate() {
            match part {
                FrameRole::Call(entered) if entered.kind() != CallKind::Local => {
                    call = Some(entered.kind());
                    break;
                }
                FrameRole::Program if is_loader_poll(&seen.frames[index], symbols) => break,
                FrameRole::Program => program.push(index),
                FrameRole::Interpreter => interpreter.push(index),
                _ => {}
            }
        }
        // Outside MPI they change with each turn of a loop that gets nowhere. They count there
        // only while a built-in function computes, which changes no Python variable.
        let innermost = seen.frames.iter().rposition(|f| f.trust == Trust::Python);
        if let (None, Some(innermost)) = (call, innermost) {
            interpreter.retain(|&index| seen.system_call.is_none() && index > innermost);
        }
        ClassifiedSample {
            seen,
            call,
            program,
            interpreter,
        }
    });
    samples.collect()
}

/// PyTorch's `DataLoader` wakes every few seconds to look after its workers, and gets nowhere by that.
fn is_loader_poll(frame: &Frame, symbols: &Symbols) -> bool {
    let SourceFrame { source, function } = &symbols.location(frame.address).outer;
    function
        .as_ref()
        .is_some_and(|it| it.ends_with("_get_data"))
        && (source.as_ref()).is_some_and(|it| it.path.ends_with("/torch/utils/data/dataloader.py"))
}

fn motion(samples: &[ClassifiedSample], trust_memory: bool) -> Motion {
    let [first, later @ ..] = samples else {
        return Motion::Unknown;
    };
    let seen_in = |kind| samples.iter().any(|sample| sample.call == Some(kind));
    let moved = |first: &ClassifiedSample, later: &[ClassifiedSample]| {
        later.iter().any(|s| first.differs(s, trust_memory))
    };
    // To arrive in a call and stay there completes nothing.
    let arrived = first.call.is_none() && later.len() > 1 && !moved(&later[0], &later[1..]);
    let polls = seen_in(CallKind::Polling) || samples.iter().any(|s| s.seen.naps_between_polls);
    match (seen_in(CallKind::Communicating), moved(first, later)) {
        _ if later.is_empty() || !first.seen.has_digests() => Motion::Unknown,
        (true, true) if !arrived => Motion::Progressing,
        (true, _) => Motion::Waiting,
        _ if polls => Motion::Polling,
        (false, true) => Motion::Busy,
        (false, false) => Motion::Still,
    }
}

impl ClassifiedSample<'_> {
    fn runs_program(&self) -> bool {
        !self.program.is_empty() || !self.interpreter.is_empty()
    }

    fn differs(&self, other: &Self, trust_memory: bool) -> bool {
        let frame_differs = |&index: &usize| {
            let (Some(own), Some(others)) =
                (self.seen.digests.get(index), other.seen.digests.get(index))
            else {
                return false;
            };
            // A loop that spins on a flag is caught at another instruction each time.
            let both_call = !own.interrupted && !others.interrupted;
            (both_call && self.seen.frames[index].address != other.seen.frames[index].address)
                || own.differs(others, trust_memory)
        };
        let globals = self
            .seen
            .globals
            .zip(other.seen.globals)
            .filter(|_| trust_memory && !self.program.is_empty());
        let work =
            (self.seen.outside_work.zip(other.seen.outside_work)).filter(|_| self.call.is_none());
        self.call != other.call
            || work.is_some_and(|(own, others)| own != others)
            || self.program != other.program
            || self.program.iter().any(frame_differs)
            || (!self.interpreter.is_empty() && !other.interpreter.is_empty())
                && (self.interpreter != other.interpreter
                    || self.interpreter.iter().any(frame_differs))
            || globals.is_some_and(|(own, others)| own != others)
    }
}

#[cfg(test)]
mod tests;
