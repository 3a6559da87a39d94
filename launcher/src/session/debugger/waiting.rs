//! Waiting for ranks that run, until they stop or are seen to stay blocked in MPI.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use nix::sys::signal::{Signal, raise};
use whyhang_aggregator::{Detail, Report, answers};
use whyhang_model::debug::{Action, Ending, Fact};
use whyhang_model::{RankSet, Sampling};
use whyhang_protocol::GpuChoice;
use whyhang_protocol::debug::Depth;

use super::Session;
use super::command::Notice;
use crate::session::job::signals::ENDINGS;

/// Most steps are over by then, and cost no look.
const FIRST_PAUSE: Duration = Duration::from_millis(300);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// Stops are told together, at the end. After this long, the user hears that there are some.
const QUIET_WAIT: Duration = Duration::from_secs(5);
const GLANCE: Duration = Duration::from_millis(200);
const STARE: Duration = Duration::from_millis(500);
/// Where it is not known what a call waits for, it may just be slow. That is less likely while a
/// rank is held.
const PATIENCE_BESIDE_HELD: Duration = Duration::from_secs(3);
const PATIENCE: Duration = Duration::from_secs(10);

/// What a signal to whyhang has asked for.
#[derive(PartialEq)]
pub enum Wish {
    Interrupt,
    End,
}

impl Session {
    pub fn wait_for(&mut self, ranks: &RankSet) -> Result<()> {
        let (mut pause, mut blocked_since) = (FIRST_PAUSE, None);
        let (mut due, mut interim) = (Instant::now() + pause, Some(Instant::now() + QUIET_WAIT));
        loop {
            if self.note_changes() {
                (pause, blocked_since, due) = (FIRST_PAUSE, None, Instant::now() + FIRST_PAUSE);
            }
            let is_loss = |fact: &Fact| matches!(fact, Fact::Ended(Ending::Lost(_)));
            if self.untold.0.keys().any(is_loss) {
                self.tell_news();
            }
            let awaited = ranks & &self.running;
            if awaited.is_empty() {
                return Ok(());
            }
            if awaited != *ranks && interim.take_if(|due| Instant::now() > *due).is_some() {
                let awaited = answers::short_set(&awaited);
                self.say(&format!("Some ranks have stopped or ended; waiting for [{awaited}]. Ctrl-C stops those too."));
            }
            match self.idle(due) {
                Some(Wish::Interrupt) => drop(self.ask(&awaited, &Action::Interrupt)),
                Some(Wish::End) => bail!("Told to end."),
                None if Instant::now() < due => {}
                None if self.stay_blocked(&awaited, &mut blocked_since)? => return Ok(()),
                None => {
                    pause = LONGEST_PAUSE.min(pause * 3 / 2);
                    let is_first = blocked_since.is_some_and(|since| since.elapsed() < STARE);
                    due = Instant::now() + if is_first { Duration::ZERO } else { pause };
                }
            }
        }
    }

    /// Takes one look, and says so if that settles it.
    fn stay_blocked(&mut self, awaited: &RankSet, since: &mut Option<Instant>) -> Result<bool> {
        let (ranks, interval, depth) = match since {
            None => (awaited.clone(), GLANCE, Depth::Stacks),
            Some(_) => (self.living(), STARE, Depth::Queues),
        };
        let sampling = Sampling {
            samples: 2,
            interval,
        };
        let snapshot = self.look(ranks, sampling, depth, GpuChoice::None)?;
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
            true => start.elapsed() > PATIENCE,
            false => start.elapsed() > PATIENCE_BESIDE_HELD,
        };
        if is_settled {
            self.tell_news();
            (self.listener)(Notice::Blocked(&(awaited & &self.running), &snapshot));
        }
        Ok(is_settled)
    }

    /// Waits for news from an agent, a signal, or the time `until`.
    pub fn idle(&mut self, until: Instant) -> Option<Wish> {
        let number = (self.collector.fleet).idle(&self.signals.arrivals, until)?;
        self.receive(number.ok()?)
    }

    pub fn receive(&mut self, number: i32) -> Option<Wish> {
        match Signal::try_from(number).ok()? {
            Signal::SIGINT => return Some(Wish::Interrupt),
            signal if ENDINGS.contains(&signal) => {
                self.last_signal = Some(signal);
                return Some(Wish::End);
            }
            Signal::SIGCHLD => self.launched.iter_mut().for_each(|job| job.poll()),
            // Other hosts would take our silence for a lost link, and let their ranks go.
            Signal::SIGTSTP
                if self
                    .places
                    .keys()
                    .all(|&id| self.collector.fleet.is_local(id)) =>
            {
                let _ = raise(Signal::SIGSTOP);
            }
            _ => {}
        }
        None
    }
}
