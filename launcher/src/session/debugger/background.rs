//! For a front end that goes on serving its user while ranks run, and lives longer than one job.

use anyhow::Result;
use whyhang_model::{ExitStatus, RankSet};

use super::DebugSession;
use crate::session::collect::Collector;
use crate::session::job::JobOptions;

/// Who waits for the ranks that a command has resumed.
#[derive(Default)]
pub enum Waiter {
    #[default]
    Command,
    /// With the ranks that the latest command has left to it.
    FrontEnd(Option<RankSet>),
}

impl DebugSession {
    /// The last resume in `work` does not wait, and its ranks are returned. An earlier one is
    /// waited for when the next command comes, so scripts work as they do at the prompt.
    pub fn without_waiting<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> T,
    ) -> (T, Option<RankSet>) {
        self.waiter = Waiter::FrontEnd(None);
        let result = work(self);
        match std::mem::take(&mut self.waiter) {
            Waiter::FrontEnd(ranks) => (result, ranks),
            Waiter::Command => (result, None),
        }
    }

    pub(super) fn wait_for(&mut self, ranks: &RankSet) -> Result<()> {
        self.complete_wait()?;
        self.awaited = ranks.clone();
        match &mut self.waiter {
            Waiter::Command => self.wait_here(ranks),
            Waiter::FrontEnd(awaited) => {
                *awaited = Some(ranks.clone());
                Ok(())
            }
        }
    }

    /// Whether a resume has not been waited for yet.
    pub fn has_open_wait(&self) -> bool {
        matches!(self.waiter, Waiter::FrontEnd(Some(_)))
    }

    pub fn complete_wait(&mut self) -> Result<()> {
        match &mut self.waiter {
            Waiter::FrontEnd(awaited) => awaited.take().map_or(Ok(()), |it| self.wait_here(&it)),
            Waiter::Command => Ok(()),
        }
    }

    /// As `report_changes`, but a logged message still waits for the equal ones of other ranks.
    pub fn poll(&mut self) {
        self.catch_up();
        self.report_due_log();
        self.report_news();
    }

    /// Before a launch or an attach, of which an earlier one may have failed.
    pub fn start_over(&mut self, collector: Collector) {
        self.forget_job();
        (self.collector, self.launched) = (collector, None);
    }

    /// What a restart starts.
    pub fn set_command(&mut self, options: JobOptions) {
        if let Some(launched) = &mut self.launched {
            launched.arguments.0 = options;
        }
    }

    pub fn has_launched(&self) -> bool {
        self.launched.is_some()
    }

    /// Whether the command that was launched is still running.
    pub fn job_runs(&self) -> bool {
        (self.launched.as_ref()).is_some_and(|it| it.job.is_some() && it.ending.is_none())
    }

    /// Of a launched command that has ended by itself.
    pub fn job_status(&self) -> Option<ExitStatus> {
        Some(self.launched.as_ref()?.ending.as_ref()?.status())
    }
}
