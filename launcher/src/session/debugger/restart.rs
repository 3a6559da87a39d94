//! Starting a job again, with its breakpoints and its focus.

use std::collections::BTreeMap;
use std::io::{Seek, SeekFrom};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use whyhang_analysis::wording::{english, refusals};
use whyhang_model::RankSet;
use whyhang_model::debug::{Action, Breakpoint, Cause, Fact, Facts, FrameChoice, ResumeKind};

use super::{DebugSession, SignalRequest};
use crate::session::collect::Collector;
use crate::session::job::streams::KeptInput;

/// A launcher whose ranks have all ended gets this long to pass on their last output.
const ENDING_TIMEOUT: Duration = Duration::from_secs(2);
const JOINED: &str =
    "whyhang has joined this job, so it cannot start it again. `continue` lets it go on.";

impl DebugSession {
    /// Has all ranks at the start of the program, and says where that is.
    pub(super) fn start(&mut self) -> Result<()> {
        match self.is_at_start()? {
            true => self.act(&Action::Frame(FrameChoice::Outward(0))).map(drop),
            false => self.restart(),
        }
    }

    /// Lets all ranks run from the start of the program, whatever the focus is.
    pub(super) fn run(&mut self) -> Result<()> {
        if !self.is_at_start()? {
            self.restart()?;
            let is_start = |it: &Fact| matches!(it, Fact::Stopped(it) if it.cause == Cause::Start);
            self.unreported.0.retain(|fact, _| !is_start(fact));
        }
        let focus = self.focus.take();
        let result = self.resume(ResumeKind::Continue, 1);
        self.focus = focus;
        result
    }

    fn is_at_start(&self) -> Result<bool> {
        ensure!(self.launched.is_some(), JOINED);
        Ok(!self.has_run && !self.held.is_empty())
    }

    pub(super) fn restart(&mut self) -> Result<()> {
        let (options, has_input) = self.launched.as_ref().context(JOINED)?.arguments.clone();
        self.await_launcher()?;
        ensure!(
            !(self.is_detached && self.job_runs()),
            "The job still runs, detached. Type `kill` first, or `quit` to let it finish."
        );
        let (breakpoints, size) = (self.all_breakpoints(), self.size);
        self.say(&format!("Restarting: {}", options.shell_command()));
        self.kill();
        self.forget_job();
        if let Some(KeptInput::File(file, offset)) = self.input.as_ref().filter(|_| has_input) {
            let _ = (&*file).seek(SeekFrom::Start(*offset));
        }
        let result = self.launch(&options, has_input);
        if self.living().is_empty() {
            // The breakpoints stay for the next attempt.
            self.size = size;
            self.breakpoints.settled = RankSet::from(0..size);
            return result;
        }
        let all = RankSet::from(0..self.size);
        self.focus = (self.focus.take().map(|it| &it & &all)).filter(|it| !it.is_empty());
        self.restore_breakpoints(breakpoints, &RankSet::from(0..size));
        result
    }

    fn await_launcher(&mut self) -> Result<()> {
        let deadline = Instant::now() + ENDING_TIMEOUT;
        while self.living().is_empty() && self.job_runs() && Instant::now() < deadline {
            ensure!(
                self.idle(deadline) != Some(SignalRequest::End),
                "Told to end."
            );
        }
        Ok(())
    }

    /// New agents know nothing of the old processes, and read a rebuilt program anew.
    pub(super) fn forget_job(&mut self) {
        let Collector { options, sink, .. } = &self.collector;
        self.collector = Collector::for_run(options.clone(), sink.clone());
        self.ranks_by_agent.clear();
        [self.held, self.running, self.exited] = <[RankSet; 3]>::default();
        [self.unreported, self.abnormal_stops, self.stops] = <[Facts; 3]>::default();
        (self.size, self.listed, self.is_detached) = (0, None, false);
    }

    /// `former` are the ranks of the job before.
    fn restore_breakpoints(&mut self, all: BTreeMap<Breakpoint, RankSet>, former: &RankSet) {
        let on_locals = std::mem::take(&mut self.breakpoints).on_locals;
        let focus = self.focus.take();
        for (definition, ranks) in all {
            let number = definition.number;
            if on_locals.contains(&number) {
                self.say(&format!(
                    "Watchpoint {number} is deleted, as it names a local variable."
                ));
                continue;
            }
            self.focus = Some(ranks).filter(|it| it != former);
            for (fact, ranks) in self.ask(&self.focused(), &Action::Set(definition)).0 {
                if let Fact::Refused(why) = fact {
                    self.say(&format!(
                        "Breakpoint {number} is deleted in {}, as it cannot be set at the start \
                         of the program: {}",
                        english::ranks(&ranks),
                        refusals::refusal(&why)
                    ));
                }
            }
        }
        self.focus = focus;
    }
}
