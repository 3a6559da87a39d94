//! The queues and the gaps.

use whyhang_model::{GapKind, Queue, RankSet};

use super::sets::Ranks;
use super::{List, PageBuilder, sentence};
use crate::render::messages;
use crate::report::Report;
use whyhang_analysis::messages::MatchState;
use whyhang_analysis::messages::QueueEntry;
use whyhang_analysis::messages::calls;
use whyhang_analysis::messages::fold::fold;
use whyhang_analysis::messages::words::predicate;
use whyhang_analysis::wording::english;

/// The messages of a million ranks are folded once, however often the page is laid out.
pub struct Patterns(Vec<(&'static str, RankSet, String)>);

pub struct Queues {
    pub summary: String,
    pub rows: List<Message>,
}

pub struct Message {
    pub state: &'static str,
    pub ranks: Ranks,
    pub words: String,
}

pub struct Gap {
    pub topic: &'static str,
    pub ranks: Ranks,
    pub why: String,
    pub remedy: String,
}

impl Patterns {
    /// Of each state, those of the fewest ranks first, as they are the likeliest to be wrong.
    pub fn new(report: &Report) -> Self {
        let misses = messages::near_misses(report).into_iter();
        let misses = misses.map(|miss| (messages::miss_predicate(&miss), miss.ranks));
        let with = |state, wanted: fn(&QueueEntry) -> bool| {
            let entries = messages::own(report.messages(), state).filter(wanted);
            let items = entries.map(|entry| messages::item(report.messages(), entry));
            let patterns = fold(items.collect(), report.snapshot.size).into_iter();
            Vec::from_iter(patterns.map(|pattern| (predicate(&pattern), pattern.ranks)))
        };
        let calls = calls::groups(report.snapshot, report.messages(), false).into_iter();
        let calls = calls.map(|group| (group.predicate(), group.ranks));
        let mut all = Vec::new();
        for (state, mut patterns) in [
            ("near miss", misses.collect()),
            ("unmatched", with(MatchState::Unmatched, |_| true)),
            ("arguments", calls.collect()),
            ("perhaps on the way", with(MatchState::Uncertain, |_| true)),
            (
                "on the way",
                with(MatchState::Paired, |entry| {
                    entry.message.queue != Queue::Unexpected
                }),
            ),
        ] {
            patterns.sort_by_key(|(_, ranks)| (ranks.len(), ranks.first()));
            // The commonest shows what those differ from, so it must not be left out.
            if patterns.len() > 2 {
                patterns[1..].rotate_right(1);
            }
            all.extend(
                patterns
                    .into_iter()
                    .map(|(words, ranks)| (state, ranks, words)),
            );
        }
        Self(all)
    }
}

impl PageBuilder<'_, '_> {
    pub(super) fn queues(&mut self, patterns: &Patterns) -> Option<Queues> {
        let has_queues = !self.report.messages().read.is_empty();
        if !has_queues && patterns.0.is_empty() {
            return None;
        }
        let rows = self.list(patterns.0.iter(), "more pattern", |builder, pattern| {
            let (state, ranks, words) = pattern;
            let ranks = builder.sets.add(ranks);
            // The ranks stand before it, as a button.
            let words = sentence(&format!(" {words}"));
            Message {
                state,
                ranks,
                words,
            }
        });
        Some(Queues {
            summary: match has_queues {
                true => sentence(&messages::summary(self.report)),
                false => "unknown, but for the arguments of calls".to_owned(),
            },
            rows,
        })
    }

    pub(super) fn gaps(&mut self) -> List<Gap> {
        let gaps = Vec::from_iter(self.report.gaps()).into_iter();
        self.list(gaps, "more gap", |builder, (gap, ranks)| Gap {
            topic: match gap.kind {
                GapKind::Symbols => "symbols",
                GapKind::Collectives => "collective calls",
                GapKind::Check => "some MPI calls",
                GapKind::Queues => "queues",
                GapKind::Waves => "waves",
                _ => "stacks",
            },
            ranks: builder.sets.add(ranks),
            why: sentence(&english::sentence(&gap.why)),
            remedy: sentence(&gap.remedy),
        })
    }
}
