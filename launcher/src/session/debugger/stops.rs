//! What a front end needs in order to act on stops, as a breakpoint's commands do.

use anyhow::Result;
use whyhang_model::RankSet;
use whyhang_model::debug::{Action, Cause, Fact, Facts, ResumeKind};

use super::DebugSession;

/// The front end runs them. The session has to know only how they begin and end.
#[derive(Clone, Default)]
pub struct BreakpointCommands {
    pub lines: Vec<String>,
    /// Its stops are not reported.
    pub is_silent: bool,
    /// The ranks go on afterwards, so a wait for the others is cut short.
    pub continues: bool,
}

/// The number of the breakpoint, watchpoint or catchpoint at which ranks have stopped.
pub fn breakpoint_of(fact: &Fact) -> Option<u32> {
    match fact {
        Fact::Stopped(stop) => match stop.cause {
            Cause::Breakpoint(number)
            | Cause::Watchpoint(number)
            | Cause::Catchpoint(number, _) => Some(number),
            _ => None,
        },
        _ => None,
    }
}

impl DebugSession {
    pub fn commands_at(&self, stop: &Fact) -> Option<&BreakpointCommands> {
        self.commands.get(&breakpoint_of(stop)?)
    }

    /// Reports the changes, and gives the stops since the last call at which ranks are still held.
    pub fn take_stops(&mut self) -> Facts {
        self.report_changes();
        std::mem::take(&mut self.stops)
    }

    /// Whether ranks stand at a breakpoint whose commands will continue them. Until `is_due`, the
    /// `awaited` ranks may still join them, so that their output is merged.
    pub fn should_pass_on(&self, awaited: &RankSet, is_due: bool) -> bool {
        let stops = self.stops.0.keys();
        let passing = stops.filter(|it| self.commands_at(it).is_some_and(|it| it.continues));
        (passing.filter_map(breakpoint_of))
            .any(|number| is_due || self.breakpoints.ranks_of(number).is_disjoint(awaited))
    }

    /// Continues the ranks in focus, and does not wait for them.
    pub fn pass_on(&mut self) -> Result<()> {
        let locking = self.locking(ResumeKind::Continue);
        self.act(&Action::Resume(ResumeKind::Continue, locking))
            .map(drop)
    }

    /// Takes up a wait that was cut short. After Ctrl-C, it stops the ranks.
    pub fn wait_again(&mut self, ranks: &RankSet) -> Result<()> {
        if self.was_interrupted {
            self.ask(&(ranks & &self.running), &Action::Interrupt);
        }
        self.wait_for(ranks)
    }
}
