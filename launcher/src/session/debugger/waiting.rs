//! Waiting for ranks that run, until they stop or are seen to stay blocked in MPI.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use nix::sys::signal::{Signal, raise};
use whyhang_aggregator::{Detail, Report, answers};
use whyhang_model::debug::{Action, Ending, Fact};
use whyhang_model::{RankSet, Sampling};
use whyhang_protocol::GpuChoice;
use whyhang_protocol::debug::Depth;

use super::DebugSession;
use super::command::Notice;
use crate::session::job::signals::ENDINGS;

/// Most steps are over by then, and cost no snapshot.
const FIRST_PAUSE: Duration = Duration::from_millis(300);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// Stops are told together, at the end. After this long, the user hears that there are some.
const QUIET_WAIT: Duration = Duration::from_secs(5);
const SHORT_INTERVAL: Duration = Duration::from_millis(200);
const LONG_INTERVAL: Duration = Duration::from_millis(500);
/// Where it is not known what a call waits for, it may just be slow. That is less likely while a
/// rank is held.
const BLOCKED_TIMEOUT_BESIDE_HELD: Duration = Duration::from_secs(3);
const BLOCKED_TIMEOUT: Duration = Duration::from_secs(10);

/// What a signal to whyhang has asked for.
#[derive(PartialEq)]
pub enum SignalRequest {
    Interrupt,
    End,
}

/// When to look again whether running ranks are blocked, and since when they have been.
pub struct BlockWatch {
    pause: Duration,
    due: Instant,
    blocked_since: Option<Instant>,
}

impl BlockWatch {
    pub fn after(pause: Duration) -> Self {
        Self {
            pause,
            due: Instant::now() + pause,
            blocked_since: None,
        }
    }
}

impl Default for BlockWatch {
    fn default() -> Self {
        Self::after(FIRST_PAUSE)
    }
}

impl DebugSession {
    pub(super) fn wait_here(&mut self, ranks: &RankSet) -> Result<()> {
        let (mut watch, mut interim) = (BlockWatch::default(), Some(Instant::now() + QUIET_WAIT));
        loop {
            if self.note_changes() {
                watch = BlockWatch::default();
            }
            self.report_due_log();
            let is_loss = |fact: &Fact| matches!(fact, Fact::Ended(Ending::Lost(_)));
            if self.unreported.0.keys().any(is_loss) {
                self.report_changes();
            }
            let awaited = ranks & &self.running;
            if awaited.is_empty() || self.should_pass_on(&awaited, false) {
                return Ok(());
            }
            if awaited != *ranks && interim.take_if(|due| Instant::now() > *due).is_some() {
                let awaited = answers::short_set(&awaited);
                self.say(&format!("Some ranks have stopped or ended; waiting for [{awaited}]. Ctrl-C stops those too."));
            }
            match self.idle(watch.due) {
                Some(SignalRequest::Interrupt) => drop(self.ask(&awaited, &Action::Interrupt)),
                Some(SignalRequest::End) => bail!("Told to end."),
                None if self.should_pass_on(&awaited, Instant::now() >= watch.due) => return Ok(()),
                None if self.stays_blocked(&awaited, &mut watch)? => return Ok(()),
                None => {}
            }
        }
    }

    /// Looks at the ranks if that is due. The listener hears where they are blocked.
    pub fn stays_blocked(&mut self, awaited: &RankSet, watch: &mut BlockWatch) -> Result<bool> {
        if Instant::now() < watch.due {
            return Ok(false);
        }
        let result = self.look_once(awaited, &mut watch.blocked_since);
        watch.pause = LONGEST_PAUSE.min(watch.pause * 3 / 2);
        let is_first = (watch.blocked_since).is_some_and(|since| since.elapsed() < LONG_INTERVAL);
        watch.due = Instant::now()
            + if is_first {
                Duration::ZERO
            } else {
                watch.pause
            };
        result
    }

    /// Takes one snapshot, and says so if that settles it.
    fn look_once(&mut self, awaited: &RankSet, since: &mut Option<Instant>) -> Result<bool> {
        let (ranks, interval, depth) = match since {
            None => (awaited.clone(), SHORT_INTERVAL, Depth::Stacks),
            Some(_) => (self.living(), LONG_INTERVAL, Depth::Queues),
        };
        let sampling = Sampling {
            samples: 2,
            interval,
        };
        let snapshot = self.take_snapshot(ranks, sampling, depth, GpuChoice::None)?;
        let standstill = Report::new(&snapshot, Detail::Program).blocked_ranks();
        if self.note_changes() || !awaited.is_subset(&standstill.blocked) {
            *since = None;
            return Ok(false);
        }
        let Some(start) = since.replace(since.unwrap_or_else(Instant::now)) else {
            return Ok(false);
        };
        let is_settled = match self.held.is_empty() {
            _ if awaited.is_subset(&standstill.explained) => true,
            // On a crowded machine that takes as long as it likes.
            true if !awaited.is_disjoint(&standstill.starting) => false,
            true => start.elapsed() > BLOCKED_TIMEOUT,
            false => start.elapsed() > BLOCKED_TIMEOUT_BESIDE_HELD,
        };
        if is_settled {
            self.report_changes();
            (self.listener)(Notice::Blocked(&(awaited & &self.running), &snapshot));
        }
        Ok(is_settled)
    }

    /// Waits for an agent's event, a signal, or the time `until`.
    pub fn idle(&mut self, until: Instant) -> Option<SignalRequest> {
        let number = (self.collector.pool).idle(&self.signals.arrivals, until)?;
        self.receive_signal(number.ok()?)
    }

    /// Acts on the signals that have come, and fails if one tells whyhang to end.
    pub fn take_signals(&mut self) -> Result<()> {
        for number in Vec::from_iter(self.signals.arrivals.try_iter()) {
            if self.receive_signal(number) == Some(SignalRequest::End) {
                bail!("Told to end.");
            }
        }
        Ok(())
    }

    /// Acts on a signal to whyhang, or says what it asks of the front end.
    pub fn receive_signal(&mut self, number: i32) -> Option<SignalRequest> {
        match Signal::try_from(number).ok()? {
            Signal::SIGINT => {
                self.was_interrupted = true;
                return Some(SignalRequest::Interrupt);
            }
            signal if ENDINGS.contains(&signal) => {
                self.last_signal = Some(signal);
                return Some(SignalRequest::End);
            }
            Signal::SIGCHLD => self.launched.iter_mut().for_each(|job| job.poll()),
            // Other hosts would take our silence for a lost link, and let their ranks go.
            Signal::SIGTSTP
                if self
                    .ranks_by_agent
                    .keys()
                    .all(|&id| self.collector.pool.is_local(id)) =>
            {
                let _ = raise(Signal::SIGSTOP);
            }
            _ => {}
        }
        None
    }
}
