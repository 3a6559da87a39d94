//! When the messages that breakpoints have logged are sent.

use std::time::{Duration, Instant};

use whyhang_model::debug::{Fact, Facts};

use super::rank::TracedRank;

/// Equal messages of a host's ranks travel as one if they come within this time.
const BATCH_TIME: Duration = Duration::from_millis(50);
/// With more events unsent, the launcher is not reading, and messages are only counted.
const MAX_BACKLOG: usize = 200;

#[derive(Default)]
pub struct LogBatches {
    pub due: Option<Instant>,
}

impl LogBatches {
    /// Adds the ranks' messages if they are due, or if `facts` are to be sent anyway. `backlog` is
    /// the number of events that wait to be sent.
    pub fn add_to(&mut self, facts: &mut Facts, ranks: &mut [TracedRank], backlog: usize) {
        let is_waiting =
            |it: &TracedRank| !it.breakpoints.logged.is_empty() || it.dropped_messages > 0;
        if !ranks.iter().any(is_waiting) {
            return;
        }
        let (now, has_news) = (Instant::now(), !facts.0.is_empty());
        if now < *self.due.get_or_insert(now + BATCH_TIME) && !has_news {
            return;
        }
        self.due = None;
        for rank in ranks {
            let own = rank.program.process.rank.into();
            let messages = std::mem::take(&mut rank.breakpoints.logged);
            if backlog > MAX_BACKLOG && !has_news {
                rank.dropped_messages += messages.len() as u64;
                self.due = Some(now + BATCH_TIME);
                continue;
            }
            for (message, order) in messages.into_iter().zip(0..) {
                facts.add(Fact::Logged { order, message }, &own);
            }
            if let count @ 1.. = std::mem::take(&mut rank.dropped_messages) {
                facts.add(Fact::LogDropped(count), &own);
            }
        }
    }
}
