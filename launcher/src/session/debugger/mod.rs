//! A job under the debugger: the state of its ranks, and the commands that act on them. It prints
//! nothing and reads no input, so any front end can drive it.

mod background;
mod breakpoints;
mod changes;
pub mod command;
mod focus;
mod gdb;
mod launch;
mod log;
mod printing;
mod restart;
mod snapshots;
pub mod stops;
mod waiting;

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use nix::sys::signal::Signal;
use whyhang_analysis::wording::refusals;
use whyhang_model::RankSet;
use whyhang_model::debug::gpu::Question;
use whyhang_model::debug::{
    Action, Breakpoint, Cause, Fact, Facts, LocationSpec, Locking, ResumeKind, RunTo,
};
use whyhang_protocol::SamplePlan;
use whyhang_protocol::debug::DebugRequest;

use self::command::{Command, Listener, Lock, Notice};
use self::launch::LaunchedJob;
pub use self::launch::SessionEnd;
pub use self::waiting::{BlockWatch, SignalRequest};
use super::collect::Collector;
use super::job::signals::Signals;
use super::job::streams::KeptInput;
use whyhang_cluster::connections::AgentId;

const LISTED_LINES: u32 = 10;

pub struct DebugSession {
    collector: Collector,
    pub signals: Signals,
    launched: Option<LaunchedJob>,
    /// whyhang's own input, where a launched job reads it.
    input: Option<KeptInput>,
    /// Some rank has left the start of the program.
    has_run: bool,
    is_detached: bool,
    listener: Listener,
    pub size: u32,
    /// The ranks of each agent, gone ones too.
    ranks_by_agent: BTreeMap<AgentId, RankSet>,
    pub held: RankSet,
    pub running: RankSet,
    exited: RankSet,
    /// Grows whenever ranks stop.
    pub stop_count: u64,
    waiter: background::Waiter,
    /// None is all ranks.
    pub focus: Option<RankSet>,
    diagnosed: Option<focus::Diagnosed>,
    /// The ranks of the latest wait.
    pub awaited: RankSet,
    /// Ctrl-C has come since the front end last cleared this.
    pub was_interrupted: bool,
    /// A signal has told whyhang itself to end.
    pub last_signal: Option<Signal>,
    unreported: Facts,
    log: log::Log,
    /// The held ranks that were stopped by a signal or at their end, which no snapshot shows.
    abnormal_stops: Facts,
    plan: SamplePlan,
    lock: Lock,
    print_elements: Option<u32>,
    breakpoints_set: u32,
    breakpoints: breakpoints::BreakpointTable,
    /// By the breakpoints' numbers.
    pub commands: BTreeMap<u32, stops::BreakpointCommands>,
    /// Those of held ranks on which the front end has not acted yet.
    stops: Facts,
    /// The file and the line at which a listing goes on.
    listed: Option<(String, u32)>,
}

impl DebugSession {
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
            input: None,
            has_run: false,
            is_detached: false,
            listener,
            size: 0,
            ranks_by_agent: BTreeMap::new(),
            held: RankSet::default(),
            running: RankSet::default(),
            exited: RankSet::default(),
            stop_count: 0,
            waiter: background::Waiter::default(),
            focus: None,
            diagnosed: None,
            awaited: RankSet::default(),
            was_interrupted: false,
            last_signal: None,
            unreported: Facts::default(),
            log: log::Log::default(),
            abnormal_stops: Facts::default(),
            plan,
            lock: Lock::Off,
            print_elements: None,
            breakpoints_set: 0,
            breakpoints: Default::default(),
            commands: BTreeMap::new(),
            stops: Facts::default(),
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

    pub fn notify(&mut self, notice: Notice) {
        (self.listener)(notice);
    }

    /// From now on, `filter` hears each notice first, and says whether the listener does too.
    pub fn intercept(&mut self, mut filter: impl FnMut(Notice) -> bool + 'static) {
        let mut listener = std::mem::replace(&mut self.listener, Box::new(|_| ()));
        self.listener = Box::new(move |notice| {
            if filter(notice) {
                listener(notice);
            }
        });
    }

    pub fn execute(&mut self, command: &Command) -> Result<()> {
        self.complete_wait()?;
        self.report_changes();
        let result = self.dispatch(command);
        self.report_changes();
        result
    }

    fn dispatch(&mut self, command: &Command) -> Result<()> {
        match command {
            Command::Focus(focus) => self.set_focus(focus.clone())?,
            Command::FocusWhere(condition) => self.focus_where(condition)?,
            Command::FocusCulprits => self.focus_on_culprits()?,
            Command::ShowFocus => self.show_focus(),
            Command::Set {
                trigger,
                condition,
                is_temporary,
                ignore_count,
                log,
            } => {
                self.act(&Action::Set(Breakpoint {
                    number: self.breakpoints_set + 1,
                    trigger: trigger.clone(),
                    condition: condition.clone(),
                    is_temporary: *is_temporary,
                    is_enabled: true,
                    ignore_count: *ignore_count,
                    log: log.clone(),
                }))?;
                self.breakpoints_set += 1;
            }
            &Command::Resume(kind, times) => self.resume(kind, times)?,
            Command::RunTo(location, how) => self.run_to(location, *how)?,
            Command::Act(action) => drop(self.act(action)?),
            Command::ListMore => {
                let (location, lines) =
                    self.listed
                        .clone()
                        .map_or((LocationSpec::Here, None), |(path, line)| {
                            let file = Some(path);
                            (
                                LocationSpec::Line { file, line },
                                Some((line, line + LISTED_LINES - 1)),
                            )
                        });
                self.act(&Action::List(location, lines))?;
            }
            &Command::Show(view) => self.show(view)?,
            &Command::Locking(lock) => {
                self.check_lock(lock)?;
                self.lock = lock.unwrap_or(self.lock);
                let setting = format!("{:?}", self.lock).to_lowercase();
                self.say(&format!("Scheduler locking is {setting}."));
            }
            &Command::PrintElements(count) => self.set_print_elements(count),
            Command::ShowPrintElements => self.show_print_elements(),
            Command::Gdb(rank, arguments) => self.lend_to_gdb(*rank, arguments)?,
            Command::Restart => self.restart()?,
            Command::Start => self.start()?,
            Command::Run => self.run()?,
            Command::Detach => self.detach(),
            Command::Kill => self.kill(),
        }
        Ok(())
    }

    fn check_focus(&self) -> Result<RankSet> {
        let again = (self.launched.as_ref()).map_or("", |_| "`run` starts the job again, and ");
        ensure!(
            !self.living().is_empty(),
            "No rank is left to debug. {again}`quit` leaves."
        );
        let ranks = self.focused();
        ensure!(
            !ranks.is_empty(),
            "No rank in focus is left. Try `focus all`."
        );
        Ok(ranks)
    }

    /// Gives the answers of the ranks in focus, and shows only their refusals. Fails if all refuse.
    pub fn query(&mut self, action: &Action) -> Result<Facts> {
        self.query_ranks(&self.check_focus()?, action)
    }

    pub fn query_ranks(&mut self, ranks: &RankSet, action: &Action) -> Result<Facts> {
        let facts = self.ask(ranks, action);
        let refused = facts.0.iter().filter(|it| matches!(it.0, Fact::Refused(_)));
        let refused = Facts(refused.map(|it| (it.0.clone(), it.1.clone())).collect());
        match refused.0.keys().next() {
            Some(Fact::Refused(why)) if facts.0.len() == 1 => bail!(refusals::refusal(why)),
            Some(_) => self.notify(Notice::Answer(action, &refused)),
            None => {}
        }
        ensure!(
            refused.0.len() < facts.0.len(),
            "No rank could do that. Try another expression or `focus`."
        );
        Ok(facts)
    }

    /// Fails if no rank in focus has carried it out.
    fn act(&mut self, action: &Action) -> Result<Facts> {
        let facts = match self.act_between_runs(action)? {
            Some(facts) => facts,
            None => self.ask(&self.check_focus()?, action),
        };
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
            ([], Action::Clear(location)) if facts.0.is_empty() => {
                bail!("No breakpoint is at {location}. `info break` lists them.")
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

    fn locking(&self, kind: ResumeKind) -> Locking {
        match (self.lock, kind) {
            (Lock::Off, _) | (Lock::Step, ResumeKind::Continue) => Locking::All,
            _ => Locking::OnlyCurrent,
        }
    }

    fn resume(&mut self, kind: ResumeKind, times: u32) -> Result<()> {
        let locking = self.locking(kind);
        for left in (0..times).rev() {
            let facts = self.act(&Action::Resume(kind, locking))?;
            self.wait_for(&facts.ranks_with(|fact| *fact == Fact::Done))?;
            if left > 0 {
                self.complete_wait()?;
            }
            let is_plain = |fact: &Fact| match fact {
                Fact::Stopped(stop) => stop.cause == Cause::Step,
                _ => false,
            };
            if left == 0 || self.unreported.ranks_with(is_plain) != self.focused() {
                break;
            }
            self.unreported = Facts::default();
        }
        Ok(())
    }

    fn run_to(&mut self, location: &LocationSpec, how: RunTo) -> Result<()> {
        let locking = self.locking(ResumeKind::Continue);
        let facts = self.act(&Action::RunTo(location.clone(), how, locking))?;
        self.wait_for(&facts.ranks_with(|fact| *fact == Fact::Done))
    }

    fn detach(&mut self) {
        self.send(self.collector.pool.living(), DebugRequest::Detach);
    }
}
