//! The call that one rank has left out, after which its calls pair with the wrong ones of another.
//!
//! Such a job goes on for as long as the paired calls are alike, so only their lines show it.

use whyhang_model::{CallLog, LoggedCall};

use super::logs::signature;

/// Ranks may make one collective from different lines, so several differences are tried.
const MAX_STARTS: usize = 64;
const MAX_SKIPPED: u64 = 64;

pub struct Shift<'a> {
    /// That of the first call that was left out.
    pub number: u64,
    pub count: u64,
    pub skipped: &'a LoggedCall,
}

/// Whether `lacking` has the calls of `whole` but for one run of them, which begins by `latest`.
pub fn find<'a>(lacking: &CallLog, whole: &'a CallLog, latest: u64) -> Option<Shift<'a>> {
    let are_alike = |own: u64, other: u64| {
        let (own, other) = (lacking.call(own)?, whole.call(other)?);
        Some(own == other || (own.path == other.path && signature(own) == signature(other)))
    };
    let numbers = || lacking.entries.iter().map(|entry| entry.number);
    let starts = numbers().filter(|&it| it <= latest && are_alike(it, it) == Some(false));
    starts.take(MAX_STARTS).find_map(|number| {
        let rest = &lacking.entries[lacking.entries.partition_point(|it| it.number < number)..];
        let count = (1..=MAX_SKIPPED).find(|&count| {
            let mut pairs =
                (rest.iter()).map(|it| are_alike(it.number, it.number.checked_add(count)?));
            pairs.next() == Some(Some(true)) && pairs.all(|pair| pair != Some(false))
        })?;
        Some(Shift {
            number,
            count,
            skipped: whole.call(number)?,
        })
    })
}
