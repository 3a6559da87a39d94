//! Finding the few places that have made all calls for far longer than they ever did before.

use std::cmp::Reverse;

use whyhang_recorder_abi::layout::CallPlace;

/// How many times as long as any earlier one a run must be.
const FACTOR: u64 = 30;
const MIN_CALLS: u64 = 128;
/// Each place of a run has made a call in its last part of this size.
const RECENT_PART: u64 = 8;
const MAX_PLACES: usize = 64;

/// Calls from some places alone, up to the present. All numbers count calls.
pub struct LongRun {
    pub places: Vec<CallPlace>,
    pub start: u64,
    pub length: u64,
    /// Zero if there was no earlier run.
    pub longest_before: u64,
    /// None if only a change of their results is known to have ended the earlier runs.
    pub interrupted_by: Option<CallPlace>,
    pub has_steady_results: bool,
}

impl LongRun {
    /// `now` is the number of the latest call.
    pub fn find(places: &[CallPlace], now: u64) -> Option<Self> {
        let mut places = Vec::from_iter(places.iter().filter(|it| it.count > 0).copied());
        places.sort_by_key(|it| Reverse(it.calls.last));
        (1..=places.len().min(MAX_PLACES)).find_map(|count| {
            let (active, silent) = places.split_at(count);
            Self::of(active, silent, now)
        })
    }

    fn of(active: &[CallPlace], silent: &[CallPlace], now: u64) -> Option<Self> {
        let begun = active.iter().map(|it| it.calls.first).min()?;
        let last_other = silent.first().map_or(0, |it| it.calls.last);
        let changes = active
            .iter()
            .filter(|it| it.result != 0)
            .map(|it| it.changes);
        let last_change = changes.clone().map(|it| it.last).max();
        let run = |start: u64, longest_before: u64, interrupted_by| {
            let length = now.checked_sub(start)?;
            let oldest = now.saturating_sub(active.last()?.calls.last);
            let is_long = length >= longest_before.saturating_mul(FACTOR).max(MIN_CALLS);
            (is_long && oldest <= length / RECENT_PART).then(|| Self {
                places: active.to_vec(),
                start,
                length,
                longest_before,
                interrupted_by,
                has_steady_results: last_change.is_some_and(|it| it < start + length / 2),
            })
        };
        let by_other_call = || {
            // An earlier run lay between two calls of such a place, before its first, or after
            // its last.
            let between = silent.iter().filter(|it| it.calls.last > begun);
            let bounds = between.map(|place| {
                let calls = place.calls;
                let ends = (calls.first.saturating_sub(begun)).max(last_other - calls.last);
                (calls.longest_gap.max(ends), place)
            });
            let (longest, place) = bounds.min_by_key(|(it, place)| (*it, Reverse(place.count)))?;
            run(last_other, longest, Some(*place))
        };
        let by_result = || {
            let changed = changes.clone().filter(|it| it.last > it.first);
            let longest = changed.map(|it| it.longest_gap).max()?;
            run(last_change?.max(last_other), longest, None)
        };
        // Nothing has ever interrupted a loop that is stuck in the first round of its first run.
        let from_the_start = || {
            let has_not_changed = changes.clone().all(|it| it.last == it.first);
            last_change.filter(|_| has_not_changed && last_other < begun)?;
            run(begun, 0, None)
        };
        by_other_call().or_else(by_result).or_else(from_the_start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each of `runs` is a text that is repeated. A letter is a call from that place, and a digit
    /// a reduction with that result. Gives the length, the longest before, and the other call.
    fn find(runs: &[(&str, usize)]) -> Option<(u64, u64, Option<char>)> {
        let calls = String::from_iter(runs.iter().map(|(text, times)| text.repeat(*times)));
        let mut places = Vec::from_iter((0..128).map(|key| CallPlace {
            key,
            site: 0,
            count: 0,
            calls: Default::default(),
            result: 0,
            changes: Default::default(),
        }));
        for (call, now) in calls.bytes().zip(1..) {
            let result = u64::from(if call.is_ascii_digit() { call } else { 0 });
            let place = &mut places[if result == 0 { call.into() } else { 0 }];
            place.count += 1;
            place.calls.note(now);
            if std::mem::replace(&mut place.result, result) != result {
                place.changes.note(now);
            }
        }
        let run = LongRun::find(&places, calls.len() as u64)?;
        let other = run.interrupted_by.map(|it| char::from(it.key as u8));
        Some((run.length, run.longest_before, other))
    }

    #[test]
    fn a_run_is_long_by_the_calls_or_results_that_used_to_end_it() {
        let steps = [("s", 9), ("ababo", 5000), ("ab", 500)];
        assert_eq!(find(&steps), Some((1000, 5, Some('o'))));
        assert_eq!(find(&[("aaao", 1), ("a", 200)]), Some((200, 3, Some('o'))));
        assert_eq!(find(&[("000", 1), ("1", 201)]), Some((200, 3, None)));
        assert_eq!(find(&[("s", 1), ("a1", 200)]), Some((399, 0, None)));
    }

    #[test]
    fn main_loops_and_first_runs_are_not_long() {
        assert_eq!(find(&[("ab12", 9000)]), None);
        assert_eq!(find(&[("st", 50), ("ab", 9000)]), None);
        assert_eq!(find(&[("a", 1000), ("o", 1), ("a", 9000)]), None);
        assert_eq!(find(&[("1", 3), ("12", 9000)]), None);
        assert_eq!(find(&[("aao", 9), ("a", 100)]), None);
    }
}
