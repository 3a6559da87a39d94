//! The segments of a history, in one array of words.
//!
//! Each is the calls of its cycle, and then a word with its start and their number. It lasts until
//! the next one starts. So the array is read from its end, and may be cut off anywhere at its front.

use super::Words;

/// Of one history: 2 MiB.
pub const MAX_SEGMENT_WORDS: usize = 1 << 18;
const MIN_WORDS: usize = 16;
/// The most calls that one segment lists.
const MAX_LISTED: usize = 256;
const COUNT_BITS: u32 = 16;

#[derive(Debug, PartialEq)]
pub struct RawSegment<'a> {
    /// How many calls come before it.
    pub start: u64,
    pub length: u64,
    pub cycle: &'a [u64],
}

/// The whole segments among `words`, of a history of `length` calls.
pub fn latest_first(mut words: &[u64], mut length: u64) -> impl Iterator<Item = RawSegment<'_>> {
    core::iter::from_fn(move || {
        let (&last, before) = words.split_last()?;
        let (start, count) = unpack(last);
        let (rest, cycle) = before.split_at(before.len().checked_sub(count)?);
        let own = length.checked_sub(start)?;
        (1..=own).contains(&(count as u64)).then_some(())?;
        (words, length) = (rest, start);
        Some(RawSegment {
            start,
            length: own,
            cycle,
        })
    })
}

fn pack(start: u64, count: usize) -> u64 {
    start << COUNT_BITS | count as u64
}

fn unpack(word: u64) -> (u64, usize) {
    (word >> COUNT_BITS, word as usize & ((1 << COUNT_BITS) - 1))
}

#[derive(Default)]
pub struct Segments<W> {
    words: W,
    used: usize,
}

impl<W: Words> Segments<W> {
    pub fn words(&self) -> &[u64] {
        &self.words[..self.used]
    }

    /// Its start and the length of its cycle, unless part of it is forgotten.
    fn last(&self) -> Option<(u64, usize)> {
        Some(unpack(*self.words().last()?)).filter(|&(_, count)| count < self.used)
    }

    pub fn last_start(&self) -> u64 {
        self.last().map_or(0, |(start, _)| start)
    }

    /// About how many words the calls from this index on take.
    pub fn words_since(&self, index: u64) -> u64 {
        let mut words = 0;
        for segment in latest_first(self.words(), u64::MAX) {
            let end = segment.start + segment.cycle.len() as u64;
            words += end.saturating_sub(index.max(segment.start)) + 1;
            if segment.start <= index {
                break;
            }
        }
        words
    }

    /// Adds a call that belongs to no loop.
    pub fn list(&mut self, index: u64, call: u64) -> Option<()> {
        self.make_room(2)?;
        let most = MAX_LISTED.min(self.words.len() / 4);
        let open = (self.last()).filter(|&(start, count)| start + count as u64 == index);
        let (start, count) = open
            .filter(|&(_, count)| count < most)
            .unwrap_or((index, 0));
        self.used -= usize::from(count > 0);
        self.append([call, pack(start, count + 1)]);
        Some(())
    }

    /// Puts one segment in place of all calls from `start` on.
    pub fn begin_loop(
        &mut self,
        start: u64,
        period: usize,
        cycle: impl Iterator<Item = u64>,
    ) -> Option<()> {
        self.make_room(period + 1)?;
        self.truncate(start);
        self.append(cycle.chain([pack(start, period)]));
        Some(())
    }

    fn truncate(&mut self, length: u64) {
        while let Some((start, count)) = self.last() {
            let kept = length.saturating_sub(start).min(count as u64) as usize;
            self.used -= count + 1 - kept;
            if kept > 0 {
                return self.append([pack(start, kept)]);
            }
        }
        self.used = 0;
    }

    fn append(&mut self, words: impl IntoIterator<Item = u64>) {
        for word in words {
            self.words[self.used] = word;
            self.used += 1;
        }
    }

    /// Forgets the oldest words if there is no other way.
    fn make_room(&mut self, count: usize) -> Option<()> {
        let needed = self.used + count;
        let larger = needed.next_power_of_two().max(MIN_WORDS);
        if needed <= self.words.len()
            || (larger <= MAX_SEGMENT_WORDS && self.words.grow(larger).is_some())
        {
            return Some(());
        }
        let capacity = self.words.len();
        let kept = Some(capacity / 2).filter(|&half| half >= count)?;
        self.words.copy_within(self.used - kept..self.used, 0);
        self.used = kept;
        Some(())
    }
}
