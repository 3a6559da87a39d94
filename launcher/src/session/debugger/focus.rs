//! Choosing the ranks that commands act on.

use anyhow::{Context, Result, ensure};
use whyhang_aggregator::{Detail, Report};
use whyhang_analysis::wording::english;
use whyhang_model::debug::{Action, Fact};
use whyhang_model::{RankSet, Snapshot};

use super::DebugSession;

/// What the latest `why` has seen.
pub(super) struct Diagnosed {
    pub snapshot: Snapshot,
    /// The ranks that were stopped by a signal or at their end.
    pub failing: RankSet,
}

impl DebugSession {
    pub(super) fn set_focus(&mut self, focus: Option<RankSet>) -> Result<()> {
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

    pub(super) fn show_focus(&mut self) {
        let ranks = self.whole_focus();
        let noun = english::agree(&ranks, "rank", "ranks");
        self.say(&format!("The focus is on {noun} {ranks} of {}.", self.size));
    }

    /// It chooses among all ranks, and not only among those in focus.
    pub(super) fn focus_where(&mut self, condition: &str) -> Result<()> {
        let focus = self.focus.take();
        let facts = self.query(&Action::Holds(condition.to_owned()));
        self.focus = focus;
        let facts = facts?;
        let ranks = facts.ranks_with(|it| *it == Fact::Holds(true));
        ensure!(
            !ranks.is_empty(),
            "The condition is false in {}. The focus stays as it was.",
            english::ranks(&facts.ranks_with(|it| *it == Fact::Holds(false)))
        );
        self.set_focus(Some(ranks)).map(|()| self.show_focus())
    }

    pub(super) fn focus_on_culprits(&mut self) -> Result<()> {
        let Diagnosed { snapshot, failing } =
            (self.diagnosed.as_ref()).context("No culprit is known yet. Type `why` first.")?;
        let culprits = match failing.is_empty() {
            true => Report::new(snapshot, Detail::Program).suspects().cloned(),
            false => Some(failing.clone()),
        };
        let culprits = (culprits.filter(|it| !it.is_empty()))
            .context("The last `why` has blamed no rank. The focus stays as it was.")?;
        self.set_focus(Some(culprits)).map(|()| self.show_focus())
    }
}
