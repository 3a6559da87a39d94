//! The parts of a report that a debugger's commands show alone.

use whyhang_model::{GapKind, RankSet};

use super::page::{FAINT, PLAIN, Page, STRONG};
use super::{messages, text, waves};
use crate::report::Report;
use whyhang_analysis::waits::blocked_ranks;
use whyhang_analysis::wording::english;

const MAX_WAITS: usize = 16;

impl Report<'_> {
    pub fn stacks_text(&self) -> String {
        let (mut page, nobody) = (Page::default(), RankSet::default());
        text::stacks(&mut page, self, &nobody);
        waves::write(&mut page, self, &nobody);
        text::gaps(&mut page, self, |kind| kind != GapKind::Queues);
        page.0.trim_start().to_owned()
    }

    pub fn queues_text(&self) -> String {
        let mut page = Page::default();
        messages::write(&mut page, self);
        text::gaps(&mut page, self, |kind| kind == GapKind::Queues);
        if page.0.is_empty() {
            page.line(
                PLAIN,
                "These ranks have no queues: they are before MPI_Init or past MPI_Finalize.",
            );
        }
        page.0.trim_start().to_owned()
    }

    /// The verdict and the findings, without the tables after them.
    pub fn findings_text(&self) -> String {
        text::findings(self).0
    }

    /// With what the user of the prompt can do next.
    pub fn waits_text(&self, ranks: &RankSet) -> String {
        let mut page = Page(self.bare_waits_text(ranks));
        page.line(FAINT, "`why` says more; `interrupt` stops them.");
        page.0
    }

    /// Where these ranks are blocked, and for whom they wait.
    pub fn bare_waits_text(&self, ranks: &RankSet) -> String {
        let (mut page, held) = (Page::default(), &self.snapshot.held);
        let waits = blocked_ranks::groups(self.snapshot, self.messages(), ranks);
        for wait in waits.iter().take(MAX_WAITS) {
            let (awaited, by_us) = (&wait.awaited, &wait.awaited & held);
            let whom = match () {
                () if awaited.is_empty() && held.is_empty() => String::new(),
                () if awaited.is_empty() => format!(", while {} held", english::ranks_are(held)),
                () if *awaited == wait.ranks && awaited.len() > 1 => {
                    ", waiting for each other".to_owned()
                }
                () if by_us.is_empty() => format!(", waiting for {}", english::ranks(awaited)),
                () if by_us == *awaited => {
                    format!(", waiting for {} (held)", english::ranks(awaited))
                }
                () => format!(
                    ", waiting for {} ({} held)",
                    english::ranks(awaited),
                    english::short_set(&by_us)
                ),
            };
            let they_are = english::ranks_are(&wait.ranks);
            page.line(
                STRONG,
                &format!("{they_are} still running, blocked {}{whom}", wait.place),
            );
        }
        if let Some(more @ 1..) = waits.len().checked_sub(MAX_WAITS) {
            page.line(
                FAINT,
                &format!("… {}", english::count(more as u64, "more group")),
            );
        }
        page.0
    }
}
