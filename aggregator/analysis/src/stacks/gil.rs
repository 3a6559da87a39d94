//! Which thread holds Python's global interpreter lock.

use std::collections::BTreeMap;

use whyhang_model::{Gil, RankSet, Snapshot, Thread};

use super::describe;
use super::position::Position;
use crate::wording::english;

const MAX_HOLDERS: usize = 3;

pub fn threads_with(snapshot: &Snapshot, gil: Gil) -> impl Iterator<Item = (&Thread, &RankSet)> {
    let threads = snapshot.threads.iter();
    (threads.map(|((thread, _), ranks)| (thread, ranks))).filter(move |it| it.0.gil() == Some(gil))
}

/// `the main thread at solve.py:12`, each with its ranks, the most first.
pub fn holders<'a>(
    snapshot: &Snapshot,
    threads: impl Iterator<Item = (&'a Thread, &'a RankSet)>,
) -> Vec<(String, RankSet)> {
    let mut holders = BTreeMap::<_, RankSet>::new();
    for (thread, ranks) in threads {
        let position = Position::of(snapshot, thread);
        let which = if thread.is_main { "the main" } else { "a" };
        let call = (position.call()).map(|_| format!(" {}", describe::activity(&position)));
        let site = position.site().and_then(describe::place);
        let at = site.map(|place| format!(" at {place}"));
        let words = format!(
            "{which} thread{}{}",
            call.unwrap_or_default(),
            at.unwrap_or_default()
        );
        *holders.entry(words).or_default() |= ranks;
    }
    let mut holders = Vec::from_iter(holders);
    holders.sort_by_key(|(_, ranks)| (std::cmp::Reverse(ranks.len()), ranks.first()));
    holders
}

/// Sentences that say who holds the GIL in each Python rank.
pub fn describe_holders(snapshot: &Snapshot) -> Vec<String> {
    let mut holders = holders(snapshot, threads_with(snapshot, Gil::Held));
    let held = RankSet::union_of(holders.iter().map(|(_, ranks)| ranks));
    let rest = holders.split_off(holders.len().min(MAX_HOLDERS));
    let elsewhere = RankSet::union_of(rest.iter().map(|(_, ranks)| ranks));
    let others = [Gil::Released, Gil::Awaited].map(|gil| threads_with(snapshot, gil));
    let free = &RankSet::union_of(others.into_iter().flatten().map(|it| it.1)) - &held;
    let places = english::count(rest.len() as u64, "other place");
    let rest = [
        (format!("a thread at one of {places}"), elsewhere),
        ("no thread".to_owned(), free),
    ];
    let all = holders.into_iter().chain(rest);
    all.filter(|(_, ranks)| !ranks.is_empty())
        .map(|(holder, ranks)| format!("In {}, {holder} holds the GIL.", english::ranks(&ranks)))
        .collect()
}
