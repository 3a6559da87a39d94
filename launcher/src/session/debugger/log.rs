//! The messages that breakpoints have logged, with the equal ones of several ranks as one.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use whyhang_model::{RankSet, Value};

use super::DebugSession;
use super::command::Notice;

/// How long a message waits for the equal ones of other ranks.
const MERGE_TIME: Duration = Duration::from_millis(700);
/// No more are kept while nobody shows them, as when ranks run on at the prompt.
const MAX_MESSAGES: usize = 100_000;
const MAX_BYTES: usize = 32 << 20;

/// Each rank's messages stay in their order.
#[derive(Default)]
pub struct Log {
    messages: VecDeque<Message>,
    /// The position of the first of those, among all that there have been.
    first: u64,
    /// The positions of each text, in order.
    positions: BTreeMap<Value, VecDeque<u64>>,
    /// Each rank is listed under the position of its latest message, if that is still here.
    latest: BTreeMap<u64, RankSet>,
    bytes: usize,
    pub dropped: u64,
}

struct Message {
    text: Value,
    ranks: RankSet,
    since: Instant,
}

impl Log {
    pub fn add(&mut self, text: &Value, ranks: &RankSet) {
        let (mut fresh, mut groups) = (ranks.clone(), Vec::new());
        self.latest.retain(|&position, own| {
            if !own.is_disjoint(ranks) {
                groups.push((Some(position), &*own & ranks));
                (fresh, *own) = (&fresh - &*own, &*own - ranks);
            }
            !own.is_empty()
        });
        groups.extend((!fresh.is_empty()).then_some((None, fresh)));
        for (previous, group) in groups {
            let placed = self.place(text, previous.map_or(self.first, |it| it + 1));
            match placed {
                Some(position) => self.messages[(position - self.first) as usize].ranks |= &group,
                None => self.dropped += group.len(),
            }
            if let Some(position) = placed.or(previous) {
                *self.latest.entry(position).or_default() |= &group;
            }
        }
    }

    /// The first position from `earliest` on that has this text. None if there is no room for it.
    fn place(&mut self, text: &Value, earliest: u64) -> Option<u64> {
        if let Some(all) = self.positions.get(text)
            && let Some(&position) = all.get(all.partition_point(|&it| it < earliest))
        {
            return Some(position);
        }
        (self.messages.len() < MAX_MESSAGES && self.bytes < MAX_BYTES).then_some(())?;
        let position = self.first + self.messages.len() as u64;
        (self.positions.entry(text.clone()).or_default()).push_back(position);
        self.bytes += text.text.len();
        self.messages.push_back(Message {
            text: text.clone(),
            ranks: RankSet::default(),
            since: Instant::now(),
        });
        Some(position)
    }

    fn take(&mut self, age: Duration) -> Vec<(RankSet, Value)> {
        let due = (self.messages).partition_point(|it| it.since.elapsed() >= age);
        let taken = Vec::from_iter(self.messages.drain(..due).map(|it| (it.ranks, it.text)));
        for (_, text) in &taken {
            self.bytes -= text.text.len();
            if let Some(all) = self.positions.get_mut(text)
                && all.pop_front().is_some()
                && all.is_empty()
            {
                self.positions.remove(text);
            }
        }
        self.first += due as u64;
        self.latest = self.latest.split_off(&self.first);
        taken
    }
}

impl DebugSession {
    /// Tells the listener of the messages that have waited long enough for those of other ranks.
    pub fn report_due_log(&mut self) {
        self.report_log(MERGE_TIME);
    }

    pub(super) fn report_log(&mut self, age: Duration) {
        let messages = self.log.take(age);
        if !messages.is_empty() {
            (self.listener)(Notice::Logged(&messages));
        }
        if let dropped @ 1.. = std::mem::take(&mut self.log.dropped) {
            self.say(&format!(
                "{dropped} logged messages were dropped, since they came faster than they were \
                 shown. A `condition` makes them fewer."
            ));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(log: &mut Log, text: &str, ranks: &str) {
        let text = Value {
            text: text.to_owned(),
            ..Value::default()
        };
        log.add(&text, &ranks.parse().unwrap());
    }

    fn shown(log: &mut Log) -> String {
        let all = log.take(Duration::ZERO).into_iter();
        Vec::from_iter(all.map(|(ranks, text)| format!("[{ranks}] {}", text.text))).join(" ")
    }

    #[test]
    fn equal_messages_merge_and_each_rank_keeps_its_order() {
        let mut log = Log::default();
        for (text, ranks) in [
            ("extra", "0"),
            ("a", "0"),
            ("a", "0"),
            ("b", "0"),
            ("a", "1-2"),
            ("a", "1"),
            ("b", "1-2"),
            ("a", "2"),
        ] {
            add(&mut log, text, ranks);
        }
        assert_eq!(shown(&mut log), "[0] extra [0-2] a [0-1] a [0-2] b [2] a");
        add(&mut log, "a", "0-1");
        assert_eq!(shown(&mut log), "[0-1] a");
        assert!(log.positions.is_empty() && log.latest.is_empty() && log.bytes == 0);
    }

    #[test]
    fn messages_that_nobody_shows_are_counted_past_the_limit() {
        let mut log = Log::default();
        (0..MAX_MESSAGES + 3).for_each(|_| add(&mut log, "a", "0"));
        assert_eq!((log.messages.len(), log.dropped), (MAX_MESSAGES, 3));
    }
}
