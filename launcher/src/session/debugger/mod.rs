//! A job under the debugger: the state of its ranks, and the commands that act on them. It prints
//! nothing and reads no input, so any front end can drive it.

pub mod command;
mod gdb;
mod launch;
mod snapshots;
pub mod waiting;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use nix::sys::signal::Signal;
use whyhang_aggregator::wording::refusals;
use whyhang_model::RankSet;
use whyhang_model::debug::gpu::Question;
use whyhang_model::debug::{
    Action, Breakpoint, Cause, Ending, Fact, Facts, LocationSpec, Locking, Loss, ResumeKind,
};
use whyhang_protocol::debug::DebugRequest;
use whyhang_protocol::{Event, Request, SamplePlan};

use self::command::{Command, Listener, Lock, Notice};
use self::launch::Launched;
use super::collect::Collector;
use super::job::signals::Signals;
use crate::connections::AgentId;

const LISTED_LINES: u32 = 10;

pub struct Session {
    pub collector: Collector,
    pub signals: Signals,
    pub launched: Option<Launched>,
    pub listener: Listener,
    pub size: u32,
    /// The ranks of each agent, gone ones too.
    pub places: BTreeMap<AgentId, RankSet>,
    pub held: RankSet,
    pub running: RankSet,
    pub exited: RankSet,
    /// None is all ranks.
    pub focus: Option<RankSet>,
    /// A signal has told whyhang itself to end.
    pub last_signal: Option<Signal>,
    pub untold: Facts,
    /// The held ranks that were stopped by a signal or an abort, which no snapshot shows.
    pub mishaps: Facts,
    pub plan: SamplePlan,
    lock: Lock,
    breakpoints_set: u32,
    /// The file and the line at which a listing goes on.
    listed: Option<(String, u32)>,
}

impl Session {
    pub fn new(
        collector: Collector,
        signals: Signals,
        plan: SamplePlan,
        listener: Listener,
    ) -> Self {
        Self {
            collector,
            signals,
            launched: None,
            listener,
            size: 0,
            places: BTreeMap::new(),
            held: RankSet::default(),
            running: RankSet::default(),
            exited: RankSet::default(),
            focus: None,
            last_signal: None,
            untold: Facts::default(),
            mishaps: Facts::default(),
            plan,
            lock: Lock::Off,
            breakpoints_set: 0,
            listed: None,
        }
    }

    /// The ranks that are under control.
    pub fn living(&self) -> RankSet {
        RankSet::union_of([&self.held, &self.running])
    }

    /// Those of them that commands act on.
    pub fn focused(&self) -> RankSet {
        let living = self.living();
        self.focus
            .as_ref()
            .map_or(living.clone(), |focus| focus & &living)
    }

    pub fn say(&mut self, message: &str) {
        (self.listener)(Notice::Message(message));
    }

    pub fn execute(&mut self, command: &Command) -> Result<()> {
        self.tell_news();
        let result = self.carry_out(command);
        self.tell_news();
        result
    }

    fn carry_out(&mut self, command: &Command) -> Result<()> {
        match command {
            Command::Focus(focus) => self.set_focus(focus.clone())?,
            Command::ShowFocus => {
                let (focus, all) = (self.focus.clone(), RankSet::from(0..self.size));
                self.say(&format!(
                    "The focus is on {} of {} ranks.",
                    focus.unwrap_or(all),
                    self.size
                ));
            }
            Command::Set {
                trigger,
                condition,
                is_temporary,
            } => {
                self.act(&Action::Set(Breakpoint {
                    number: self.breakpoints_set + 1,
                    trigger: trigger.clone(),
                    condition: condition.clone(),
                    is_temporary: *is_temporary,
                    is_enabled: true,
                }))?;
                self.breakpoints_set += 1;
            }
            &Command::Resume(pace, times) => self.resume(pace, times)?,
            Command::Act(action) => drop(self.act(action)?),
            Command::ListMore => {
                let (spot, lines) =
                    self.listed
                        .clone()
                        .map_or((LocationSpec::Here, None), |(path, line)| {
                            let file = Some(path);
                            (
                                LocationSpec::Line { file, line },
                                Some((line, line + LISTED_LINES - 1)),
                            )
                        });
                self.act(&Action::List(spot, lines))?;
            }
            &Command::Look(view) => self.show(view)?,
            &Command::Locking(lock) => {
                self.check_lock(lock)?;
                self.lock = lock.unwrap_or(self.lock);
                let setting = format!("{:?}", self.lock).to_lowercase();
                self.say(&format!("Scheduler locking is {setting}."));
            }
            Command::Gdb(rank, arguments) => self.hand_over(*rank, arguments)?,
            Command::Detach => self.detach(),
            Command::Kill => self.kill(),
        }
        Ok(())
    }

    fn set_focus(&mut self, focus: Option<RankSet>) -> Result<()> {
        if let Some(ranks) = &focus {
            let beyond = ranks - &RankSet::from(0..self.size);
            let last = self.size.saturating_sub(1);
            ensure!(
                beyond.is_empty(),
                "The job has no rank {beyond}. Choose among 0-{last}."
            );
        }
        (self.focus, self.listed) = (focus, None);
        Ok(())
    }

    pub fn check_focus(&self) -> Result<RankSet> {
        ensure!(
            !self.living().is_empty(),
            "No rank is left to debug. `quit` leaves."
        );
        let ranks = self.focused();
        ensure!(
            !ranks.is_empty(),
            "No rank in focus is left. Try `focus all`."
        );
        Ok(ranks)
    }

    /// Fails if no rank in focus has carried it out.
    fn act(&mut self, action: &Action) -> Result<Facts> {
        let facts = self.ask(&self.check_focus()?, action);
        let refusals = facts.0.keys().filter_map(|fact| match fact {
            Fact::Refused(why) => Some(refusals::refusal(why)),
            _ => None,
        });
        let refusals = Vec::from_iter(refusals);
        match (&refusals[..], action) {
            ([why], _) if facts.0.len() == 1 => bail!("{why}"),
            ([], Action::Amend(numbers, _)) => {
                let is_unknown = |&&number: &&u32| !facts.0.contains_key(&Fact::Amended(number));
                if let Some(number) = numbers.iter().find(is_unknown) {
                    bail!("No rank in focus has breakpoint {number}. `info break` lists them.");
                }
            }
            ([], Action::Clear(spot)) if facts.0.is_empty() => {
                bail!("No breakpoint is at {spot}. `info break` lists them.")
            }
            (_, Action::Frame(_) | Action::Thread(_)) => self.listed = None,
            _ => {}
        }
        let sources = facts.0.keys().filter_map(|fact| match fact {
            Fact::Source { path, first, lines } => Some(Some((
                path.clone(),
                first.saturating_add(lines.len() as u32),
            ))),
            _ => None,
        });
        // Several listings have no one place to go on from.
        if let Some(next) = sources.reduce(|_, _| None) {
            self.listed = next;
        }
        (self.listener)(Notice::Answer(action, &facts));
        // What some ranks cannot show is still an answer. What some have not changed is a failure.
        let has_failed = matches!(action, Action::Assign(_) | Action::Amend(..))
            || refusals.len() == facts.0.len();
        ensure!(
            refusals.is_empty() || !has_failed,
            "The ranks above could not do that. `focus` leaves them out."
        );
        Ok(facts)
    }

    pub fn ask(&mut self, ranks: &RankSet, action: &Action) -> Facts {
        self.order(
            self.agents_of(ranks),
            DebugRequest::Act(ranks.clone(), action.clone()),
        )
    }

    pub fn agents_of(&self, ranks: &RankSet) -> Vec<AgentId> {
        let places = self
            .places
            .iter()
            .filter(|(_, own)| !own.is_disjoint(ranks));
        places.map(|(&id, _)| id).collect()
    }

    pub fn order(&mut self, agents: Vec<AgentId>, order: DebugRequest) -> Facts {
        let mut all = Facts::default();
        let take = |_, event| {
            let Event::Answered(facts) = event else {
                return false;
            };
            all.merge(facts);
            true
        };
        (self.collector.fleet).ask(agents, &Request::Debug(order), Duration::ZERO, take);
        self.note_changes();
        all
    }

    /// Says whether any rank has changed.
    pub fn note_changes(&mut self) -> bool {
        let mut changes = self.collector.fleet.take_changes();
        let living = self.living();
        for (&id, ranks) in self
            .places
            .iter()
            .filter(|(_, own)| !own.is_disjoint(&living))
        {
            if let Some(trouble) = self.collector.fleet.trouble(id) {
                let host = self.collector.fleet.name(id);
                let reason = whyhang_model::gap::Reason::Worded {
                    why: trouble.why.clone(),
                    remedy: String::new(),
                };
                let why = Loss::HostLost {
                    host: host.to_string(),
                    reason: reason.into(),
                };
                let mut facts = Facts::default();
                facts.add(Fact::Ended(Ending::Lost(why)), &(ranks & &living));
                changes.push((id, facts));
            }
        }
        let has_changed = !changes.is_empty();
        for (id, facts) in changes {
            for (fact, ranks) in facts.0 {
                *self.places.entry(id).or_default() |= &ranks;
                if matches!(fact, Fact::Running | Fact::Stopped(_) | Fact::Ended(_)) {
                    (self.held, self.running) = (&self.held - &ranks, &self.running - &ranks);
                    self.mishaps.0.retain(|_, own| {
                        *own = &*own - &ranks;
                        !own.is_empty()
                    });
                }
                match fact {
                    Fact::Arrived(size) => {
                        self.size = self.size.max(size);
                        self.running |= &ranks;
                    }
                    Fact::Running => self.running |= &ranks,
                    Fact::Stopped(ref stop) => {
                        if let Cause::Signal(_) | Cause::Abort(_) | Cause::Suspended = stop.cause {
                            self.mishaps.add(fact.clone(), &ranks);
                        }
                        self.held |= &ranks;
                        self.listed = None;
                        self.untold.add(fact, &ranks);
                    }
                    Fact::Ended(Ending::Exited(_) | Ending::Killed(_)) => {
                        self.exited |= &ranks;
                        self.untold.add(fact, &ranks);
                    }
                    _ => self.untold.add(fact, &ranks),
                }
            }
        }
        has_changed
    }

    pub fn tell_news(&mut self) {
        self.collector.fleet.catch_up();
        self.note_changes();
        let news = std::mem::take(&mut self.untold);
        if !news.0.is_empty() {
            (self.listener)(Notice::News(&news));
        }
    }

    /// The setting holds for all ranks, whatever the focus.
    fn check_lock(&mut self, lock: Option<Lock>) -> Result<()> {
        if lock.is_some_and(|lock| lock != Lock::Off) {
            for (fact, ranks) in self.ask(&self.living(), &Action::Gpu(Question::CanLock)).0 {
                if let Fact::Refused(why) = fact {
                    bail!("[{ranks}] {}", refusals::refusal(&why));
                }
            }
        }
        Ok(())
    }

    fn resume(&mut self, pace: ResumeKind, times: u32) -> Result<()> {
        let locking = match (self.lock, pace) {
            (Lock::Off, _) | (Lock::Step, ResumeKind::Continue) => Locking::All,
            _ => Locking::OnlyCurrent,
        };
        for left in (0..times).rev() {
            let facts = self.act(&Action::Resume(pace, locking))?;
            self.wait_for(&facts.ranks_with(|fact| *fact == Fact::Done))?;
            let is_plain = |fact: &Fact| match fact {
                Fact::Stopped(stop) => stop.cause == Cause::Step,
                _ => false,
            };
            if left == 0 || self.untold.ranks_with(is_plain) != self.focused() {
                break;
            }
            self.untold = Facts::default();
        }
        Ok(())
    }

    pub fn detach(&mut self) {
        self.order(self.collector.fleet.living(), DebugRequest::Detach);
    }
}
