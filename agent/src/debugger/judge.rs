//! Whether the events of a halted rank's threads are a reason to hold it.

use nix::libc::{SIGTRAP, user_regs_struct};
use whyhang_debuginfo::binary::BinaryAddress;
use whyhang_model::debug::{Cause, Stop};
use whyhang_model::{Pid, SourceLine, Value};

use super::frames::{Arrival, Frames};
use super::rank::{Mode, Traced};
use super::statuses::signal_name;
use super::stride::Progress;
use super::thread::Event;
use crate::mpi::record;

/// A reason to hold a rank.
pub struct Outcome {
    pub tid: Pid,
    pub cause: Cause,
    /// See [`Arrival`].
    pub hidden: Option<usize>,
    pub source: Option<SourceLine>,
    /// The user asked for one instruction, and wants to see which.
    pub is_exact: bool,
    pub values: Vec<(&'static str, Value)>,
    /// The function that has just returned.
    pub finished: Option<BinaryAddress>,
    /// The stop is this wave's, and not the thread's.
    pub wave: Option<u64>,
}

impl Outcome {
    pub fn new(tid: Pid, cause: Cause) -> Self {
        Self {
            tid,
            cause,
            hidden: None,
            source: None,
            is_exact: false,
            values: Vec::new(),
            finished: None,
            wave: None,
        }
    }
}

impl Traced {
    /// A thread whose trap is not judged now stays before it, and runs into it again.
    pub fn judge(&mut self) -> Option<Outcome> {
        let threads = self.threads.iter_mut();
        let mut events = Vec::from_iter(threads.filter_map(|it| Some((it.tid, it.event.take()?))));
        let strider = self.stride.as_ref().map(|stride| stride.tid);
        // The thread that was reported last comes last, so that all get their turn.
        events.sort_by_key(|&(tid, event)| {
            let is_urgent = matches!(event, Event::Signal(_) | Event::Wrote);
            (!is_urgent, Some(tid) != strider, tid == self.current)
        });
        let outcome = (events.into_iter()).find_map(|(tid, event)| self.judge_event(tid, event));
        let outcome = self.judge_waves(outcome);
        outcome.or_else(|| Some(Outcome::new(self.current, self.wanted_stop.clone()?)))
    }

    fn judge_event(&mut self, tid: Pid, event: Event) -> Option<Outcome> {
        let registers = self.thread(tid)?.registers()?;
        if let Event::Signal(signal) = event {
            // The recorder and the handlers that print last words raise a fatal signal again.
            let is_echo = signal != SIGTRAP && record::has_failed(&self.space);
            return (!is_echo).then(|| Outcome::new(tid, Cause::Signal(signal_name(signal))));
        }
        let is_strider = |event| {
            let stride = self.stride.as_ref();
            stride.is_some_and(|it| it.tid == tid && it.awaits(event, registers.rip))
        };
        let is_strider = is_strider(event);
        let changed = (event != Event::Trap).then(|| self.watch_outcome(tid, &registers));
        if let Some(outcome) = changed.flatten() {
            return Some(outcome);
        }
        if event != Event::Trap && !is_strider {
            return None;
        }
        self.thread_mut(tid)?.passes = Some(registers.rip);
        if self.triggers.loader_hook == Some(registers.rip) {
            self.note_libraries();
        }
        self.note_gpu_code(registers.rip);
        let aborts = self.triggers.abort_hook == Some(registers.rip);
        let abort = || aborts.then(|| Outcome::new(tid, Cause::Abort(registers.rsi as i32)));
        (self.breakpoint_outcome(tid, &registers))
            .or_else(abort)
            .or_else(|| is_strider.then(|| self.stride_outcome(&registers))?)
    }

    fn stride_outcome(&mut self, registers: &user_regs_struct) -> Option<Outcome> {
        if !self.space.is_code(registers.rip) {
            self.note_libraries();
        }
        match self.stride.as_mut()?.advance(registers, &self.space) {
            Progress::Underway => None,
            Progress::Done(outcome) => Some(outcome),
            Progress::Lost => self.stride.take().and(None),
        }
    }

    pub fn hold(&mut self, mut outcome: Outcome) {
        (self.stride, self.wanted_stop, self.solo, self.chosen) = (None, None, None, None);
        self.disarm();
        self.note_libraries();
        if self.hold_waves(&outcome) {
            return;
        }
        if outcome.cause == Cause::Interrupt && self.is_in_group_stop() {
            outcome.cause = Cause::Suspended;
        }
        let own = self.stopped_threads().find(|it| it.tid == outcome.tid);
        let thread = own.or(self.stopped_threads().next());
        let (tid, number) = thread.map_or((outcome.tid, 1), |it| (it.tid, it.number));
        let pc = thread.and_then(|thread| Some(thread.registers()?.rip));
        self.current = tid;
        self.arrival = pc.map(|pc| Arrival {
            tid,
            pc,
            hidden: outcome.hidden,
            source: outcome.source,
        });
        // A breakpoint that is set where the user stands is for the next time round.
        if let Some(thread) = self.thread_mut(tid)
            && !matches!(outcome.cause, Cause::Signal(_) | Cause::Watchpoint(_))
        {
            thread.passes = pc;
        }
        let frames = self.frames(tid);
        let returned = |(frames, callee): (&Frames, BinaryAddress)| {
            frames.evaluate(0, |context| whyhang_eval::returned(&callee, context))
        };
        let value = frames.as_ref().zip(outcome.finished).and_then(returned);
        (outcome.values).extend(value.map(|value| ("Value returned", value)));
        let stop = Stop {
            cause: outcome.cause,
            standing: frames
                .map_or_else(Default::default, |it| self.standing(&it, outcome.is_exact)),
            thread: (number > 1).then_some(number),
        };
        self.set_mode(Mode::Held(stop, outcome.values));
    }
}
