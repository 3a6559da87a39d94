//! The storage of a rank set: runs while they are few, and a bit for each rank once they are many.
//!
//! Thousands of hosts each add a few ranks to the same sets, anywhere in them. `range-set-blaze`
//! and `roaring` both search for the place of each, which made strided jobs slower to merge.

use std::ops::Range;

use smallvec::SmallVec;

/// Where no two ranks are alike, most sets have one rank, and need no allocation.
pub type Runs = SmallVec<[Range<u32>; 2]>;

const WORD: u32 = u64::BITS;
/// Bits are used once they take at most this many times the memory of the runs. That also bounds
/// what a few bytes of a file can ask for.
const MAX_WASTE: usize = 16;
const ALWAYS_RUNS: usize = 64;
/// What a union keeps before it makes a set of them.
const MAX_LOOSE_RUNS: usize = 1 << 16;

#[derive(Clone, Default)]
pub struct Numbers {
    store: Store,
    len: u32,
}

#[derive(Clone)]
enum Store {
    /// In order, not empty, and not touching.
    Runs(Runs),
    /// The last word is not zero.
    Bits(Vec<u64>),
}

impl Default for Store {
    fn default() -> Self {
        Self::Runs(Runs::new())
    }
}

impl Numbers {
    /// `runs` are not empty, and in the order of their starts.
    pub fn of_runs(mut runs: Runs) -> Self {
        runs.dedup_by(|next, run| {
            let touches = next.start <= run.end;
            if touches {
                run.end = run.end.max(next.end);
            }
            touches
        });
        let mut numbers = Self {
            len: runs.iter().map(|run| run.end - run.start).sum(),
            store: Store::Runs(runs),
        };
        numbers.use_bits_if_crowded();
        numbers
    }

    /// `runs` are not empty, and in any order.
    pub fn of_any_runs(runs: &mut [Range<u32>]) -> Self {
        let end = runs.iter().map(|run| run.end).max().unwrap_or(0);
        let filled: usize = runs.iter().map(|run| run.len() / WORD as usize).sum();
        // Long runs may overlap any number of times, and then sorting is cheaper.
        if !are_crowded(runs.len(), end) || filled > MAX_WASTE * runs.len() {
            runs.sort_unstable_by_key(|run| run.start);
            return Self::of_runs(runs.iter().cloned().collect());
        }
        let words = words_of(runs, end);
        // The runs may have joined to a few. This is about how many are left.
        let starts = words.iter().filter(|&&word| word != u64::MAX);
        let starts = starts.map(|word| (word & !(word << 1)).count_ones() as usize);
        let is_crowded = are_crowded(starts.sum(), end);
        let numbers = Self::of_words(words);
        match is_crowded {
            true => numbers,
            false => Self::of_runs(numbers.runs().collect()),
        }
    }

    /// It does not search for the place of each run, as adding one set after another would.
    pub fn union<'a>(sets: impl Iterator<Item = &'a Self>) -> Self {
        let (mut all, mut loose) = (Self::default(), Runs::new());
        for set in sets {
            let Store::Runs(runs) = &set.store else {
                all.add(set);
                continue;
            };
            for run in runs {
                match loose.last_mut() {
                    Some(last) if (last.start..=last.end).contains(&run.start) => {
                        last.end = last.end.max(run.end);
                    }
                    _ => loose.push(run.clone()),
                }
            }
            if loose.len() >= MAX_LOOSE_RUNS {
                all.add(&Self::of_any_runs(&mut loose));
                loose.clear();
            }
        }
        all.add(&Self::of_any_runs(&mut loose));
        all
    }

    fn of_words(mut words: Vec<u64>) -> Self {
        words.truncate(
            words
                .iter()
                .rposition(|&word| word != 0)
                .map_or(0, |last| last + 1),
        );
        let len = words.iter().map(|word| word.count_ones()).sum();
        let is_sparse = len as usize * MAX_WASTE <= words.len();
        let numbers = Self {
            store: Store::Bits(words),
            len,
        };
        match is_sparse {
            true => Self::of_runs(numbers.runs().collect()),
            false => numbers,
        }
    }

    fn use_bits_if_crowded(&mut self) {
        if let Store::Runs(runs) = &self.store
            && are_crowded(runs.len(), self.end())
        {
            self.store = Store::Bits(self.to_words());
        }
    }

    fn to_words(&self) -> Vec<u64> {
        match &self.store {
            Store::Bits(words) => words.clone(),
            Store::Runs(runs) => words_of(runs, self.end()),
        }
    }

    #[inline]
    pub fn len(&self) -> u32 {
        self.len
    }

    /// One more than the greatest.
    #[inline]
    pub fn end(&self) -> u32 {
        match &self.store {
            Store::Runs(runs) => runs.last().map_or(0, |run| run.end),
            Store::Bits(words) => {
                (words.last()).map_or(0, |last| (words.len() as u32 - 1) * WORD + last.ilog2() + 1)
            }
        }
    }

    #[inline]
    pub fn contains(&self, number: u32) -> bool {
        match &self.store {
            Store::Runs(runs) => {
                let run = runs.get(runs.partition_point(|run| run.end <= number));
                run.is_some_and(|run| run.start <= number)
            }
            Store::Bits(words) => (words.get((number / WORD) as usize))
                .is_some_and(|word| word >> (number % WORD) & 1 != 0),
        }
    }

    #[inline]
    pub fn insert(&mut self, new: Range<u32>) {
        match &mut self.store {
            _ if new.is_empty() => {}
            Store::Runs(runs) => match runs.last_mut() {
                Some(last) if last.end == new.start => {
                    last.end = new.end;
                    self.len += new.end - new.start;
                }
                _ => {
                    self.len += insert_run(runs, new);
                    self.use_bits_if_crowded();
                }
            },
            Store::Bits(words) if new.len() == 1 && ((new.start / WORD) as usize) < words.len() => {
                let (word, shift) = (&mut words[(new.start / WORD) as usize], new.start % WORD);
                self.len += (!*word >> shift & 1) as u32;
                *word |= 1 << shift;
            }
            Store::Bits(words) => {
                words.resize(words.len().max(new.end.div_ceil(WORD) as usize), 0);
                for (at, mask) in masks(&new) {
                    self.len += (mask & !words[at]).count_ones();
                    words[at] |= mask;
                }
            }
        }
    }

    #[inline]
    pub fn runs(&self) -> impl Iterator<Item = Range<u32>> {
        self.runs_within(0..self.end())
    }

    #[inline]
    fn runs_within(&self, mut rest: Range<u32>) -> impl Iterator<Item = Range<u32>> {
        let mut index = match &self.store {
            Store::Runs(runs) => runs.partition_point(|run| run.end <= rest.start),
            Store::Bits(_) => 0,
        };
        std::iter::from_fn(move || {
            let run = match &self.store {
                Store::Runs(runs) => {
                    let run = runs.get(index)?;
                    run.start.max(rest.start)..run.end.min(rest.end)
                }
                Store::Bits(words) => {
                    let start = find_bit(words, true, &rest);
                    start..find_bit(words, false, &(start..rest.end))
                }
            };
            (index, rest.start) = (index + 1, run.end);
            (!run.is_empty()).then_some(run)
        })
    }

    pub fn add(&mut self, other: &Self) {
        match (&mut self.store, &other.store) {
            _ if self.len == 0 => self.clone_from(other),
            // One pass is cheaper than making room for each of so many.
            (Store::Runs(own), Store::Runs(runs)) if runs.len() > 8 + own.len() / 16 => {
                own.extend(runs.iter().cloned());
                own.sort_by_key(|run| run.start);
                *self = Self::of_runs(std::mem::take(own));
            }
            (_, Store::Runs(runs)) => runs.iter().for_each(|run| self.insert(run.clone())),
            (Store::Runs(_), _) => other.runs().for_each(|run| self.insert(run)),
            (Store::Bits(words), Store::Bits(theirs)) => {
                words.resize(words.len().max(theirs.len()), 0);
                for (own, theirs) in words.iter_mut().zip(theirs) {
                    self.len += (theirs & !*own).count_ones();
                    *own |= theirs;
                }
            }
        }
    }

    /// Like `without`, it costs little for a small set however large the other is.
    pub fn shared_with(&self, other: &Self) -> Self {
        let (few, many) = match (&self.store, &other.store) {
            (Store::Bits(own), Store::Bits(theirs)) => {
                return Self::of_words(own.iter().zip(theirs).map(|(a, b)| a & b).collect());
            }
            (Store::Runs(own), Store::Runs(theirs)) if theirs.len() < own.len() => (other, self),
            (Store::Runs(_), _) => (self, other),
            _ => (other, self),
        };
        Self::of_runs(few.runs().flat_map(|run| many.runs_within(run)).collect())
    }

    pub fn without(&self, other: &Self) -> Self {
        let Store::Runs(runs) = &self.store else {
            let mut words = self.to_words();
            match &other.store {
                Store::Bits(theirs) => words.iter_mut().zip(theirs).for_each(|(a, b)| *a &= !b),
                Store::Runs(_) => {
                    let runs = other.runs_within(0..self.end());
                    (runs.flat_map(|run| masks(&run))).for_each(|(at, mask)| words[at] &= !mask);
                }
            }
            return Self::of_words(words);
        };
        let mut left = Runs::new();
        for run in runs {
            let mut start = run.start;
            for hole in other
                .runs_within(run.clone())
                .chain(std::iter::once(run.end..run.end))
            {
                left.extend((start < hole.start).then_some(start..hole.start));
                start = hole.end;
            }
        }
        Self::of_runs(left)
    }
}

/// Whether bits are the better storage for so many runs below `end`.
fn are_crowded(runs: usize, end: u32) -> bool {
    runs > ALWAYS_RUNS && runs * MAX_WASTE > (end / WORD) as usize
}

fn words_of(runs: &[Range<u32>], end: u32) -> Vec<u64> {
    let mut words = vec![0; end.div_ceil(WORD) as usize];
    (runs.iter().flat_map(masks)).for_each(|(at, mask)| words[at] |= mask);
    words
}

/// Gives how many numbers are new.
fn insert_run(runs: &mut Runs, new: Range<u32>) -> u32 {
    let first = runs.partition_point(|run| run.end < new.start);
    let count = runs[first..]
        .iter()
        .take_while(|run| run.start <= new.end)
        .count();
    let touched = &runs[first..first + count];
    let before: u32 = touched.iter().map(|run| run.end - run.start).sum();
    let joined = (touched.iter()).fold(new, |all, run| {
        all.start.min(run.start)..all.end.max(run.end)
    });
    let added = joined.end - joined.start - before;
    if count == 0 {
        runs.insert(first, joined);
    } else {
        runs[first] = joined;
        runs.drain(first + 1..first + count);
    }
    added
}

/// The words that a run which is not empty touches, and its bits in each.
#[inline]
fn masks(run: &Range<u32>) -> impl Iterator<Item = (usize, u64)> + use<> {
    let (first, last) = (run.start, run.end - 1);
    (first / WORD..last / WORD + 1).map(move |at| {
        let from = u64::MAX << first.saturating_sub(at * WORD);
        let until = u64::MAX >> (at * WORD + WORD - 1).saturating_sub(last);
        (at as usize, from & until)
    })
}

/// The first such bit in `range`, or else its end.
#[inline]
fn find_bit(words: &[u64], set: bool, range: &Range<u32>) -> u32 {
    let mut at = range.start;
    while at < range.end {
        let word = words.get((at / WORD) as usize).copied().unwrap_or(0);
        match (if set { word } else { !word }) >> (at % WORD) {
            0 => at = (at | (WORD - 1)).saturating_add(1),
            rest => return range.end.min(at + rest.trailing_zeros()),
        }
    }
    range.end
}
