//! Resuming ranks, and deciding when the job counts as stopped again.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};
use whyhang::session::Sink;
use whyhang::session::debugger::BlockWatch;
use whyhang::session::debugger::command::{Command, View};
use whyhang_model::RankSet;
use whyhang_model::debug::{Action, Cause, ResumeKind};

use super::adapter::{Adapter, Phase};
use super::stops::Occasion;
use crate::repl::Flow;

/// After one rank's stop, the others have this long to reach a breakpoint too.
const STRAGGLER_WAIT: Duration = Duration::from_secs(3);
/// After a step, the ranks that were in MPI have this long to finish their lines.
const PARTNER_WAIT: Duration = Duration::from_millis(300);
/// A wait that has no known cause is looked at again after this long.
const DIAGNOSIS_PAUSE: Duration = Duration::from_secs(20);

pub struct Run {
    /// The ranks that the user has resumed.
    ranks: RankSet,
    watch: BlockWatch,
    /// The ranks that ran at the last look, and since when just those have.
    running: (RankSet, Instant),
    has_told_waits: bool,
    /// Set once all ranks have been asked to stop.
    occasion: Option<Occasion>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ResumeArguments {
    thread_id: u64,
    single_thread: Option<bool>,
    granularity: Option<String>,
}

impl Run {
    pub fn of(ranks: RankSet) -> Box<Self> {
        Box::new(Self {
            ranks,
            watch: BlockWatch::default(),
            running: (RankSet::default(), Instant::now()),
            has_told_waits: false,
            occasion: None,
        })
    }

    /// For ranks that are held already, and of which the editor is still to hear.
    pub fn of_none() -> Box<Self> {
        Self::of(RankSet::default())
    }

    pub fn ended_by(occasion: Occasion) -> Box<Self> {
        let mut run = Self::of_none();
        run.occasion = Some(occasion);
        run
    }
}

impl Adapter {
    pub fn go_on(&mut self, arguments: ResumeArguments) -> Result<Value> {
        self.check_job()?;
        if arguments.single_thread == Some(true) {
            self.check_stopped()?;
            let ranks = self.thread(arguments.thread_id)?.ranks;
            self.resume(&ranks, ResumeKind::Continue)?;
            self.phase = Phase::Running(Run::of(ranks));
        } else if !self.session.held.is_empty() {
            self.resume_all()?;
        }
        Ok(json!({"allThreadsContinued": self.session.held.is_empty()}))
    }

    pub fn resume_all(&mut self) -> Result<()> {
        self.session.report_changes();
        let mut heard = self.heard.borrow_mut();
        heard.tell_news(&self.client);
        heard.newly_stopped = RankSet::default();
        drop(heard);
        self.resume(&self.session.held.clone(), ResumeKind::Continue)?;
        self.phase = Phase::Running(Run::of(self.session.living()));
        Ok(())
    }

    /// Ranks that were paused inside an MPI call finish their lines meanwhile, as the step may need
    /// them. All others stay.
    pub fn step(&mut self, kind: ResumeKind, arguments: ResumeArguments) -> Result<()> {
        self.check_stopped()?;
        let thread = self.thread(arguments.thread_id)?;
        let paused = (self.heard.borrow()).ranks_stopped_by(|cause| *cause == Cause::Interrupt);
        let partners = &(&self.threads.ranks_in_mpi() & &paused) - &thread.ranks;
        self.unselect_frame();
        if thread.current != thread.ranks {
            let select = Action::Thread(Some(thread.stack.thread));
            self.session.ask(&thread.ranks, &select);
        }
        let kind = match arguments.granularity.as_deref() {
            Some("instruction") if kind != ResumeKind::Finish => ResumeKind::Instruction,
            _ => kind,
        };
        self.resume(&thread.ranks, kind)?;
        if !partners.is_empty() && arguments.single_thread != Some(true) {
            let _ = self.resume(&partners, ResumeKind::Next);
        }
        match self.threads.count() {
            1 => self.phase = Phase::Running(Run::of(thread.ranks)),
            _ => self.set_running(Run::of(thread.ranks)),
        }
        Ok(())
    }

    fn resume(&mut self, ranks: &RankSet, kind: ResumeKind) -> Result<()> {
        self.command(ranks, &Command::Resume(kind, 1)).map(drop)
    }

    /// For where no request has implied that all threads run.
    pub fn set_running(&mut self, run: Box<Run>) {
        if let Phase::Stopped = self.phase {
            let body = json!({"threadId": self.threads.announced, "allThreadsContinued": true});
            self.client.event("continued", body);
        }
        self.phase = Phase::Running(run);
    }

    /// The editor waits for a stop even if it has missed one.
    pub fn pause(&mut self) -> Result<()> {
        self.check_job()?;
        match std::mem::replace(&mut self.phase, Phase::Stopped) {
            Phase::Running(mut run) => {
                self.stop_all(&mut run, Occasion::Stop);
                self.phase = Phase::Running(run);
            }
            Phase::Entry => {
                (self.phase, self.configuration.stop_on_entry) = (Phase::Entry, Some(true));
            }
            _ => self.set_running(Run::ended_by(Occasion::Repeat)),
        }
        Ok(())
    }

    fn stop_all(&mut self, run: &mut Run, occasion: Occasion) {
        self.session
            .ask(&self.session.running.clone(), &Action::Interrupt);
        run.occasion.get_or_insert(occasion);
    }

    pub fn watch_run(&mut self) {
        let mut run = match std::mem::replace(&mut self.phase, Phase::Stopped) {
            Phase::Running(run) => run,
            other => return self.phase = other,
        };
        if run.running.0 != self.session.running {
            run.running = (self.session.running.clone(), Instant::now());
            run.watch = BlockWatch::default();
            self.heard.borrow_mut().forget(&self.session.running);
        }
        if run.occasion.is_none() && !self.session.running.is_empty() {
            let is_due = run.running.1.elapsed() > PARTNER_WAIT;
            if self.session.should_pass_on(&self.session.running, is_due) {
                self.react(&mut run);
            } else if let Some(occasion) = self.reason_to_stop(&mut run) {
                self.stop_all(&mut run, occasion);
            }
            self.session.poll();
        }
        if self.are_all_held() {
            self.react(&mut run);
        }
        match self.are_all_held() {
            true => self.announce(run.occasion.unwrap_or(Occasion::Stop), &run.ranks),
            false => self.phase = Phase::Running(run),
        }
    }

    fn are_all_held(&self) -> bool {
        self.session.running.is_empty() && !self.session.held.is_empty()
    }

    /// Shows the console's displays and runs its breakpoints' commands, which may resume ranks.
    fn react(&mut self, run: &mut Run) {
        self.output.flush();
        self.session.report_changes();
        self.heard.borrow_mut().tell_news(&self.client);
        self.session.was_interrupted = run.occasion.is_some();
        let (interpreter, held) = (&mut self.console.interpreter, self.session.held.clone());
        match (self.session).without_waiting(|session| interpreter.react(session, false)) {
            (Ok(Flow::GoOn), _) => run.ranks |= &(&held & &self.session.running),
            (Ok(Flow::Quit), _) => self.session.release(true),
            (Err(error), _) => self.client.say(&format!("{error:#}")),
        }
        let stopped = &mut self.heard.borrow_mut().newly_stopped;
        *stopped = &*stopped & &self.session.held;
    }

    fn reason_to_stop(&mut self, run: &mut Run) -> Option<Occasion> {
        let (running, quiet) = (run.running.0.clone(), run.running.1.elapsed());
        if run.ranks.is_disjoint(&running) {
            return (quiet > PARTNER_WAIT).then_some(Occasion::Stop);
        }
        if quiet > STRAGGLER_WAIT {
            let mut heard = self.heard.borrow_mut();
            // A step takes as long as its line does.
            let others = heard.ranks_stopped_by(|cause| *cause != Cause::Step);
            if !others.is_disjoint(&heard.newly_stopped) {
                return Some(Occasion::Stop);
            }
            heard.tell_news(&self.client);
        }
        if !self.session.stays_blocked(&running, &mut run.watch).ok()? {
            return None;
        }
        let waits = std::mem::take(&mut self.heard.borrow_mut().waits);
        if !self.session.held.is_empty() {
            return Some(Occasion::Blocked(&running & &run.ranks, waits));
        }
        let _ = self.command(&running, &Command::Show(View::Diagnosis));
        let diagnosis = self.heard.borrow_mut().diagnosis.take();
        if diagnosis.is_none() && !std::mem::replace(&mut run.has_told_waits, true) {
            let advice = "No cause is known, so the job runs on. `why` says more.\n";
            self.client.output("console", &(waits + advice));
        }
        run.watch = BlockWatch::after(DIAGNOSIS_PAUSE);
        diagnosis
            .filter(|_| self.session.held.is_empty())
            .map(Occasion::Hang)
    }
}
