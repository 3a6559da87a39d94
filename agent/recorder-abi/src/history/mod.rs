//! The compressed history of an object's collective calls: how the recorder writes it, and how an
//! agent reads it.
//!
//! A history is a list of segments, each of which goes round one cycle of calls. The recorder keeps
//! the latest calls in a window. While each call equals the one a period earlier, it only counts.
//! Otherwise it looks whether the latest calls have gone round some cycle twice, and if so puts one
//! segment in place of all that lie within, as those of inner loops do.
//!
//! Ranks that make the same calls write the same segments, as long as memory lasts.

mod checkpoints;
mod segments;
#[cfg(test)]
mod tests;

use core::ops::DerefMut;

pub use self::checkpoints::CHECKPOINT_WORDS;
use self::checkpoints::Checkpoints;
use self::segments::Segments;
pub use self::segments::{MAX_SEGMENT_WORDS, RawSegment, latest_first};
use crate::layout::PackedCall;

/// Twice the longest cycle.
const MAX_WINDOW: usize = 8192;
const MIN_WINDOW: usize = 32;
/// The calls of a shorter loop are listed one by one, so that it stays within one segment.
const MIN_LOOP_CALLS: u64 = 8;

/// A growable array of words, on memory that may run out.
pub trait Words: DerefMut<Target = [u64]> + Default {
    /// Adds zeros up to this length.
    fn grow(&mut self, length: usize) -> Option<()>;
}

#[derive(Default)]
pub struct Compressor<W> {
    length: u64,
    /// That of the loop which the last segment follows. Zero if that lists its calls.
    period: u64,
    /// At this length, the window grows or a checkpoint is due.
    next_upkeep: u64,
    /// The latest calls, by their index modulo its length.
    window: W,
    /// The calls before this index are not in the window, however long it is.
    window_start: u64,
    /// A hash of the last eight calls.
    context: u64,
    /// By the hash of a call or of a context, the length when that last came unforeseen.
    last_seen: W,
    segments: Segments<W>,
    checkpoints: Checkpoints<W>,
}

impl<W: Words> Compressor<W> {
    pub fn length(&self) -> u64 {
        self.length
    }

    /// See [`latest_first`].
    pub fn segments(&self) -> &[u64] {
        self.segments.words()
    }

    /// Each is a call's number, and the digests of all signatures and of all paths up to it.
    pub fn checkpoints(&self) -> &[u64] {
        self.checkpoints.words()
    }

    /// Whether this call goes on with a loop, so that adding it changes no table.
    #[inline(always)]
    pub fn foresees(&self, call: PackedCall) -> bool {
        self.length + 1 < self.next_upkeep && self.continues_loop(call)
    }

    /// `path_digest` stands for the call's path, whose index may differ from rank to rank.
    #[inline(always)]
    pub fn push_foreseen(&mut self, call: PackedCall, path_digest: u64) {
        let at = self.length as usize & self.window.len().wrapping_sub(1);
        if let Some(place) = self.window.get_mut(at) {
            *place = call.0;
        }
        self.length += 1;
        self.context = (self.context << 8).wrapping_add(hash(call, path_digest));
        self.checkpoints.digest(call.signature(), path_digest);
    }

    pub fn push(&mut self, call: PackedCall, path_digest: u64) {
        let continues = self.continues_loop(call);
        if self.window.is_empty() {
            self.grow_window();
        }
        self.push_foreseen(call, path_digest);
        if !continues {
            // A loop's trip count tells apart the places in an outer loop at which it ends.
            let trips = match core::mem::take(&mut self.period) {
                0 => 0,
                _ => self.length - self.segments.last_start(),
            };
            let contexts = [mix(self.context, trips), hash(call, path_digest)];
            if self.begin_loop(contexts).is_none() {
                self.segments.list(self.length - 1, call.0);
            }
        }
        if self.length >= self.next_upkeep {
            self.keep_up();
        }
    }

    #[inline(always)]
    fn continues_loop(&self, call: PackedCall) -> bool {
        self.period != 0 && self.call_at(self.length - self.period) == call.0
    }

    #[inline(always)]
    fn call_at(&self, index: u64) -> u64 {
        call_in(&self.window, index)
    }

    /// Tries the distance to the last occurrence of each context as a period.
    fn begin_loop(&mut self, contexts: [u64; 2]) -> Option<()> {
        let (length, mask) = (self.length, self.last_seen.len().checked_sub(1)?);
        let periods = contexts.map(|context| {
            let seen = &mut self.last_seen[(context >> 40) as usize & mask];
            length - core::mem::replace(seen, length)
        });
        let oldest = (length.saturating_sub(self.window.len() as u64)).max(self.window_start);
        let repeats = |index, period| self.call_at(index) == self.call_at(index + period);
        let (period, mut start) = periods.into_iter().find_map(|period| {
            let start_of = |calls: u64| length.checked_sub(calls).filter(|&start| start >= oldest);
            let least = (2 * period).max(MIN_LOOP_CALLS);
            (period > 0 && repeats(start_of(least)?, period)).then_some(())?;
            let start = start_of(self.calls_that_pay_for(period)?.max(least))?;
            let is_loop = (start..length - period).all(|index| repeats(index, period));
            is_loop.then_some((period, start))
        })?;
        while start > oldest && repeats(start - 1, period) {
            start -= 1;
        }
        let cycle = (start..start + period).map(|index| call_in(&self.window, index));
        self.segments.begin_loop(start, period as usize, cycle)?;
        self.period = period;
        Some(())
    }

    /// A cycle has its inner loops written out, and so may take more room than the segments of
    /// several rounds. A solver whose trip counts vary repeats itself that little by chance.
    fn calls_that_pay_for(&self, period: u64) -> Option<u64> {
        let words = self.segments.words_since(self.length - period).max(1);
        let calls = period * (period / words);
        (calls <= 8 * MAX_WINDOW as u64).then_some(calls.min(MAX_WINDOW as u64))
    }

    #[cold]
    fn keep_up(&mut self) {
        if self.length == self.window.len() as u64 {
            self.grow_window();
        }
        let next_checkpoint = self.checkpoints.note(self.length);
        self.next_upkeep = match self.window.len() as u64 {
            full if full > self.length => full.min(next_checkpoint),
            _ => next_checkpoint,
        };
    }

    /// It is called only before the window wraps round, so each call keeps its place.
    fn grow_window(&mut self) -> Option<()> {
        if self.window.is_empty() {
            self.window_start = self.length;
        }
        let length = (2 * self.window.len()).max(MIN_WINDOW);
        (length <= MAX_WINDOW).then_some(())?;
        self.window.grow(length)?;
        self.last_seen.grow(length / 2)
    }
}

#[inline(always)]
fn call_in(window: &[u64], index: u64) -> u64 {
    let at = index as usize & window.len().wrapping_sub(1);
    window.get(at).copied().unwrap_or(0)
}

#[inline(always)]
fn hash(call: PackedCall, path_digest: u64) -> u64 {
    mix(path_digest, call.signature())
}

/// For each word it maps digests one to one, so two that differ go on differing.
#[inline(always)]
fn mix(digest: u64, word: u64) -> u64 {
    (digest.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}
