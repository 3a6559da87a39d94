//! The queues and the gaps.

use std::mem::take;

use whyhang_model::{GapKind, Queue, RankSet};

use super::sets::Ranks;
use super::words::{Statement, sentence};
use super::{List, PageBuilder};
use crate::render::messages;
use crate::report::Report;
use whyhang_analysis::messages::MatchState;
use whyhang_analysis::messages::QueueEntry;
use whyhang_analysis::messages::calls;
use whyhang_analysis::messages::fold::{Peers, fold};
use whyhang_analysis::messages::words::{Predicate, predicate};
use whyhang_analysis::wording::english;

/// The messages of a million ranks are folded once, however often the page is laid out.
pub struct Patterns<'a>(Vec<Row<'a>>);

struct Row<'a> {
    state: &'static str,
    ranks: RankSet,
    unmatched: u64,
    /// Most rows of a large job find no room, and are never put into words.
    predicate: Box<dyn Fn(&RankSet) -> Predicate + 'a>,
}

pub struct Queues {
    pub summary: String,
    /// The ranks of which the rows hold every unmatched message.
    pub complete: Option<Ranks>,
    pub rows: List<Message>,
}

pub struct Message {
    pub state: &'static str,
    pub ranks: Ranks,
    /// How many unmatched messages it stands for in each of its ranks.
    pub unmatched: u64,
    pub statement: Statement,
}

pub struct Gap {
    pub topic: &'static str,
    pub ranks: Ranks,
    pub why: String,
    pub remedy: String,
}

impl<'a> Patterns<'a> {
    /// Of each state, those of the fewest ranks first, as they are the likeliest to be wrong.
    pub fn new(report: &'a Report) -> Self {
        let misses = messages::near_misses(report).into_iter();
        let misses = misses.map(|mut miss| Row {
            state: "near miss",
            ranks: take(&mut miss.ranks),
            unmatched: 0,
            predicate: Box::new(move |ranks| messages::miss_predicate(&miss, ranks)),
        });
        let with = |name, state, wanted: fn(&QueueEntry) -> bool| {
            let entries = messages::own(report.messages(), state).filter(wanted);
            let items = entries.map(|entry| messages::item(report.messages(), entry));
            let patterns = fold(items, report.snapshot.size).into_iter();
            Vec::from_iter(patterns.map(|mut pattern| Row {
                state: name,
                ranks: take(&mut pattern.ranks),
                unmatched: match (state, &pattern.peers) {
                    (MatchState::Unmatched, Peers::Fixed(all)) => pattern.bundle.count * all.len(),
                    (MatchState::Unmatched, _) => pattern.bundle.count,
                    _ => 0,
                },
                predicate: Box::new(move |ranks| predicate(&pattern, ranks)),
            }))
        };
        let calls = calls::groups(report.snapshot, report.messages(), false).into_iter();
        let calls = calls.map(|mut group| Row {
            state: "arguments",
            ranks: take(&mut group.ranks),
            unmatched: 0,
            predicate: Box::new(move |ranks| group.predicate(ranks)),
        });
        let mut all = Vec::new();
        for mut rows in [
            misses.collect(),
            with("unmatched", MatchState::Unmatched, |_| true),
            calls.collect(),
            with("perhaps on the way", MatchState::Uncertain, |_| true),
            with("on the way", MatchState::Paired, |entry| {
                entry.message.queue != Queue::Unexpected
            }),
        ] {
            rows.sort_by_key(|row| (row.ranks.len(), row.ranks.first()));
            // The commonest shows what those differ from, so it must not be left out.
            if rows.len() > 2 {
                rows[1..].rotate_right(1);
            }
            all.append(&mut rows);
        }
        Self(all)
    }
}

impl PageBuilder<'_, '_> {
    pub(super) fn queues(&mut self, patterns: &Patterns) -> Option<Queues> {
        let read = &self.report.messages().read;
        if read.is_empty() && patterns.0.is_empty() {
            return None;
        }
        let rows = self.list(patterns.0.iter(), "more pattern", |builder, row| Message {
            state: row.state,
            ranks: builder.sets.add(&row.ranks),
            unmatched: row.unmatched,
            statement: Statement::new(&row.ranks, &row.predicate),
        });
        let is_whole = rows.left_out.is_none() && !self.sets.is_short;
        Some(Queues {
            summary: match read.is_empty() {
                false => sentence(&messages::summary(self.report)),
                true => "unknown, but for the arguments of calls".to_owned(),
            },
            complete: is_whole.then(|| self.sets.add(read)),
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
            // A gap without ranks concerns all of them, so no filter may hide it.
            ranks: match ranks.is_empty() {
                true => Ranks::plain(ranks),
                false => builder.sets.add(ranks),
            },
            why: sentence(&english::sentence(&gap.why)),
            remedy: sentence(&gap.remedy),
        })
    }
}
