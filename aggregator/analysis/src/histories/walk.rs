//! Moving through histories without expanding their loops.

use std::cell::Cell;
use std::ops::Range;

use whyhang_model::{History, Segment};

/// It leaves room for sums of call numbers.
const MAX_LENGTH: u64 = 1 << 60;

/// The steps that a comparison may still take.
pub struct Budget(Cell<u64>);

impl Budget {
    pub fn new(steps: u64) -> Self {
        Self(Cell::new(steps))
    }

    pub fn left(&self) -> u64 {
        self.0.get()
    }

    /// False once it is used up.
    pub fn spend(&self, steps: usize) -> bool {
        self.0.set(self.left().saturating_sub(steps as u64));
        self.left() > 0
    }
}

/// All other functions on histories rely on this.
pub fn is_well_formed(history: &History) -> bool {
    history.length < MAX_LENGTH && history.is_consistent()
}

pub fn end(segment: &Segment) -> u64 {
    segment.first + segment.length
}

/// The segments that have calls from `number` on.
fn segments_from(history: &History, number: u64) -> &[Segment] {
    &history.segments[history.segments.partition_point(|it| end(it) <= number)..]
}

pub fn segment_at(history: &History, number: u64) -> Option<&Segment> {
    (segments_from(history, number).first()).filter(|segment| segment.first <= number)
}

/// The place of a call among the history's distinct ones.
pub fn index_at(history: &History, number: u64) -> Option<usize> {
    let segment = segment_at(history, number)?;
    let phase = (number - segment.first) % segment.cycle.len() as u64;
    Some(segment.cycle[phase as usize] as usize)
}

/// The numbers in `range` that are remembered, without the later rounds of each loop. Every call
/// is among them, and every pair of neighbours starts at one of them.
pub fn first_rounds(history: &History, range: Range<u64>) -> impl Iterator<Item = u64> {
    let segments = segments_from(history, range.start).iter();
    let segments = segments.take_while(move |segment| segment.first < range.end);
    segments.flat_map(move |segment| {
        let (start, end) = (segment.first.max(range.start), end(segment).min(range.end));
        let round_end = end.min(start + segment.cycle.len() as u64);
        (start..round_end).chain((round_end < end).then(|| end - 1))
    })
}

/// A position in each of two histories. It jumps over the rounds in which both only repeat.
#[derive(Clone)]
pub struct Walk<'a> {
    histories: [&'a History; 2],
    pub at: [u64; 2],
    /// An earlier position, moved up at doubling intervals as in Brent's search for a cycle.
    mark: [u64; 2],
    steps_since_mark: u64,
    interval: u64,
}

impl<'a> Walk<'a> {
    pub fn new(histories: [&'a History; 2], at: [u64; 2]) -> Self {
        Self {
            histories,
            at,
            mark: at,
            steps_since_mark: 0,
            interval: 1,
        }
    }

    /// Starts afresh, so many calls further on.
    pub fn moved(&self, by: [u64; 2]) -> Self {
        Self::new(self.histories, [self.at[0] + by[0], self.at[1] + by[1]])
    }

    /// `by` must depend only on the calls that it passes and on the next one.
    pub fn advance(&mut self, by: [u64; 2]) {
        self.at = [self.at[0] + by[0], self.at[1] + by[1]];
        self.steps_since_mark += 1;
        let segments = [0, 1].map(|side| {
            segment_at(self.histories[side], self.at[side]).filter(|it| it.first <= self.mark[side])
        });
        let [Some(one), Some(other)] = segments else {
            *self = self.moved([0, 0]);
            return;
        };
        let strides = [0, 1].map(|side| self.at[side] - self.mark[side]);
        let rounds = [(0, one), (1, other)].map(|(side, segment)| {
            let is_in_phase = strides[side].is_multiple_of(segment.cycle.len() as u64);
            let room = end(segment) - 1 - self.at[side];
            is_in_phase.then(|| room.checked_div(strides[side]).unwrap_or(u64::MAX))
        });
        if let [Some(one), Some(other)] = rounds {
            *self = self.moved(strides.map(|stride| stride * one.min(other)));
        } else if self.steps_since_mark == self.interval {
            (self.mark, self.steps_since_mark) = (self.at, 0);
            self.interval *= 2;
        }
    }

    /// Moves past calls that either history has forgotten, and tells whether there were any.
    pub fn pass_forgotten(&mut self) -> bool {
        let distances = [0, 1].map(|side| {
            let (history, at) = (self.histories[side], self.at[side]);
            let next = segments_from(history, at).first();
            (next.map_or(history.length + 1, |segment| segment.first)).saturating_sub(at)
        });
        let distance = distances[0].max(distances[1]);
        if distance > 0 {
            *self = self.moved([distance; 2]);
        }
        distance > 0
    }
}
