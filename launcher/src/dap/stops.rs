//! Telling the editor that the job has stopped: why, and which thread to show.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use whyhang_aggregator::answers;
use whyhang_model::RankSet;
use whyhang_model::debug::{Cause, Fact, Facts, Stop};

use super::adapter::{Adapter, Phase};
use super::notices::{Diagnosis, plain};
use super::threads::ThreadArguments;

/// Editors show it beside the thread's name, which a longer one would hide.
const MAX_DESCRIPTION_BYTES: usize = 16;

pub enum Occasion {
    /// The ranks have their own reasons.
    Stop,
    /// Nothing has moved since the last announcement.
    Repeat,
    /// These resumed ranks wait in MPI, as the text says, while others are held.
    Blocked(RankSet, String),
    Hang(Diagnosis),
}

/// What `exceptionInfo` says about some ranks.
pub struct Exception {
    ranks: RankSet,
    name: String,
    text: String,
}

/// The editor is shown the stop of the last kind.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum StopKind {
    Pause,
    Entry,
    Step,
    Breakpoint,
    Exception,
}

fn kind(cause: &Cause) -> StopKind {
    match cause {
        Cause::Interrupt | Cause::Suspended => StopKind::Pause,
        Cause::Start => StopKind::Entry,
        Cause::Step | Cause::ThreadEnded | Cause::WatchEnded(_) => StopKind::Step,
        Cause::Breakpoint(_) | Cause::Watchpoint(_) => StopKind::Breakpoint,
        _ => StopKind::Exception,
    }
}

fn exception(stop: &Stop, ranks: &RankSet) -> Exception {
    let facts = Facts([(Fact::Stopped(stop.clone()), ranks.clone())].into());
    Exception {
        ranks: ranks.clone(),
        name: answers::cause(&stop.cause)
            .trim_end_matches([':', ' '])
            .to_owned(),
        text: plain(&answers::news(&facts)),
    }
}

impl Adapter {
    /// All ranks are held. The user had resumed those in `resumed`.
    pub fn announce(&mut self, occasion: Occasion, resumed: &RankSet) {
        self.phase = Phase::Stopped;
        self.heard.borrow_mut().tell_news(&self.client);
        if !matches!(occasion, Occasion::Repeat) {
            self.forget_stop();
            self.refresh_breakpoints(false);
        }
        self.group_threads();
        let newly_stopped = std::mem::take(&mut self.heard.borrow_mut().newly_stopped);
        let among = match newly_stopped.is_empty() {
            true => self.session.focused(),
            false => newly_stopped,
        };
        let leading = self.leading_stop(&among, resumed);
        let is_own = |(stop, _): &(Stop, _)| kind(&stop.cause) > StopKind::Step;
        let (mut body, ranks) = match (occasion, leading) {
            (Occasion::Hang(diagnosis), _) => self.hang(diagnosis),
            (Occasion::Blocked(ranks, waits), leading) if !leading.iter().any(is_own) => {
                let advice =
                    "They are paused there. Step the ranks that they wait for, or continue.\n";
                self.client.output("console", &(waits + advice));
                (
                    json!({"reason": "pause", "description": "Blocked in MPI"}),
                    ranks,
                )
            }
            (_, Some((stop, ranks))) => (self.reason(&stop, &ranks), ranks),
            (_, None) => (json!({"reason": "pause"}), among),
        };
        self.threads.announced = self.threads.to_show(&ranks, &self.session.focused());
        (body["threadId"], body["allThreadsStopped"]) =
            (json!(self.threads.announced), json!(true));
        self.client.event("stopped", body);
    }

    fn forget_stop(&mut self) {
        self.variables.forget();
        self.threads.forget_frames();
        self.console.selected = None;
        let heard = self.heard.borrow();
        let exceptions = heard
            .states
            .0
            .iter()
            .filter_map(|(fact, ranks)| match fact {
                Fact::Stopped(stop) if kind(&stop.cause) == StopKind::Exception => {
                    Some(exception(stop, ranks))
                }
                _ => None,
            });
        self.threads.exceptions = exceptions.collect();
    }

    fn leading_stop(&self, among: &RankSet, resumed: &RankSet) -> Option<(Stop, RankSet)> {
        let (heard, focus) = (self.heard.borrow(), self.session.focused());
        let stops = heard
            .states
            .0
            .iter()
            .filter_map(|(fact, ranks)| match fact {
                Fact::Stopped(stop) if !ranks.is_disjoint(among) => Some((stop, ranks & among)),
                _ => None,
            });
        let (stop, ranks) = stops.max_by_key(|(stop, ranks)| {
            let is_users = kind(&stop.cause) > StopKind::Step || !ranks.is_disjoint(resumed);
            // Where ranks wait in a library, the one that does not is the one to look at.
            let is_of_note = (!ranks.is_disjoint(&focus), stop.location.inside.is_none());
            (
                is_users,
                kind(&stop.cause),
                is_of_note,
                std::cmp::Reverse(ranks.first()),
            )
        })?;
        let own = Some(&ranks & resumed).filter(|own| !own.is_empty());
        Some((stop.clone(), own.unwrap_or(ranks)))
    }

    fn reason(&self, stop: &Stop, ranks: &RankSet) -> Value {
        match (kind(&stop.cause), &stop.cause) {
            (_, Cause::Breakpoint(number) | Cause::Watchpoint(number)) => {
                let is_data = matches!(stop.cause, Cause::Watchpoint(_));
                self.breakpoints.describe_hit(*number, is_data)
            }
            (StopKind::Pause, _) => json!({"reason": "pause", "description": "Paused"}),
            (StopKind::Entry, _) => json!({"reason": "entry"}),
            (StopKind::Step, _) => json!({"reason": "step"}),
            _ => {
                let Exception { name, text, .. } = exception(stop, ranks);
                let name = Some(name).filter(|name| name.len() <= MAX_DESCRIPTION_BYTES);
                json!({"reason": "exception", "description": name, "text": text})
            }
        }
    }

    /// As an exception, since editors show that at its line.
    fn hang(&mut self, diagnosis: Diagnosis) -> (Value, RankSet) {
        self.client.output("console", &diagnosis.text);
        let name = if diagnosis.is_proven {
            "Deadlock"
        } else {
            "Stall"
        };
        let body = json!({"reason": "exception", "description": name, "text": diagnosis.findings});
        self.threads.exceptions.push(Exception {
            ranks: self.session.held.clone(),
            name: name.to_owned(),
            text: diagnosis.findings,
        });
        (body, diagnosis.culprits)
    }

    pub fn exception_info(&mut self, arguments: ThreadArguments) -> Result<Value> {
        self.check_stopped()?;
        let ranks = self.thread(arguments.thread_id)?.ranks;
        let found = (self.threads.exceptions.iter()).find(|it| !it.ranks.is_disjoint(&ranks));
        let found = found.context("These ranks have not stopped at an exception.")?;
        Ok(
            json!({"exceptionId": found.name, "description": found.text.trim_end(),
            "breakMode": "always"}),
        )
    }
}
