//! Which bytes a datatype or a buffer has, as runs of evenly spaced blocks.

use core::ops::Range;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use whyhang_recorder_containers::Array;

/// In all layouts of the process together, beside the first of each.
const MAX_RUNS: usize = 1 << 19;
/// No offset reaches further, so that sums of a few cannot overflow.
const MAX_OFFSET: u64 = 1 << 58;

static RUNS: AtomicUsize = AtomicUsize::new(0);

/// `count` blocks of `length` bytes. With more than one, `stride` is larger than `length`.
#[derive(Clone, Copy)]
pub struct Run {
    pub start: i64,
    pub length: i64,
    pub stride: i64,
    pub count: i64,
}

impl Run {
    #[inline(always)]
    fn new(start: i64, length: i64, stride: i64, count: i64) -> Option<Self> {
        let reach = stride.checked_mul(count - 1)?;
        let is_near = |offset: i64| offset.unsigned_abs() <= MAX_OFFSET;
        (is_near(start) && is_near(length) && is_near(reach)).then_some(())?;
        let (start, reach) = (start + reach.min(0), reach.abs());
        Some(match count == 1 || stride.abs() <= length {
            true => Self::block(start, reach + length),
            false => Self {
                start,
                length,
                stride: stride.abs(),
                count,
            },
        })
    }

    #[inline(always)]
    const fn block(start: i64, length: i64) -> Self {
        Self {
            start,
            length,
            stride: 0,
            count: 1,
        }
    }

    #[inline(always)]
    pub fn end(&self) -> i64 {
        self.start + (self.count - 1) * self.stride + self.length
    }

    #[inline(always)]
    pub fn blocks(self) -> impl Iterator<Item = Range<i64>> {
        (0..self.count).map(move |index| {
            let start = self.start + index * self.stride;
            start..start + self.length
        })
    }

    /// The one run that is this and then `next`, if there is one.
    fn joined(&self, next: &Self) -> Option<Self> {
        (next.count == 1).then_some(())?;
        let step = next.start - (self.end() - self.length);
        match self.count {
            1 if step == self.length => Self::new(self.start, self.length + next.length, 0, 1),
            _ if next.length != self.length => None,
            1 => Self::new(self.start, self.length, step, 2),
            count if step == self.stride => Self::new(self.start, self.length, step, count + 1),
            _ => None,
        }
    }

    fn meets_block(&self, block: Range<i64>) -> bool {
        let passed = block.start - self.start - self.length;
        let first = match passed {
            ..0 => 0,
            _ => passed.checked_div(self.stride).unwrap_or(0) + 1,
        };
        first < self.count && self.start + first * self.stride < block.end
    }

    fn meets(&self, other: &Self, steps: &mut Steps) -> Option<bool> {
        let (few, many) = match self.count <= other.count {
            true => (self, other),
            false => (other, self),
        };
        if few.end() <= many.start || many.end() <= few.start {
            return Some(false);
        }
        // Then only the difference of two blocks' numbers matters, as with the columns of a matrix.
        if few.stride == many.stride {
            let differences = Self {
                start: many.start - (few.count - 1) * few.stride,
                count: many.count + few.count - 1,
                ..*many
            };
            return Some(differences.meets_block(few.start..few.start + few.length));
        }
        steps.take(few.count as u64)?;
        Some(few.blocks().any(|block| many.meets_block(block)))
    }
}

/// How much more work one call's check may take.
pub struct Steps(pub u64);

impl Steps {
    #[inline(always)]
    pub fn take(&mut self, steps: u64) -> Option<()> {
        self.0.checked_sub(steps).map(|left| self.0 = left)
    }
}

/// Methods that add to it give `None` beyond the limits. It is then of no use.
pub struct Layout {
    /// Its only run, unless that has no length or `several` has any.
    only: Run,
    several: Array<Run>,
}

impl Layout {
    pub const EMPTY: Self = Self {
        only: Run::block(0, 0),
        several: Array::EMPTY,
    };

    /// Each is a start and a length.
    pub fn of_blocks(blocks: &[[i64; 2]]) -> Option<Self> {
        let mut layout = Self::EMPTY;
        for &[start, length] in blocks {
            layout.push(Run::new(start, length, 0, 1).filter(|_| length > 0)?)?;
        }
        Some(layout)
    }

    #[inline(always)]
    pub fn of_run(only: Run) -> Self {
        Self {
            only,
            several: Array::EMPTY,
        }
    }

    /// What `repeat` would add, if the copies leave no gaps.
    #[inline(always)]
    pub fn as_one_block(&self, offset: i64, times: i64, step: i64) -> Option<Run> {
        match *self.runs() {
            [
                Run {
                    start,
                    length,
                    count: 1,
                    ..
                },
            ] if length == step && times > 0 => {
                Run::new(start.checked_add(offset)?, length.checked_mul(times)?, 0, 1)
            }
            _ => None,
        }
    }

    pub fn copy(&self) -> Option<Self> {
        let mut copy = Self::EMPTY;
        copy.repeat(self, 0, 1, 0).map(|()| copy)
    }

    #[inline(always)]
    pub fn runs(&self) -> &[Run] {
        match self.several.is_empty() && self.only.length > 0 {
            true => core::slice::from_ref(&self.only),
            false => &self.several,
        }
    }

    #[inline(always)]
    fn push(&mut self, run: Run) -> Option<()> {
        if self.only.length > 0 {
            return self.push_another(run);
        }
        self.only = run;
        Some(())
    }

    #[inline(never)]
    fn push_another(&mut self, run: Run) -> Option<()> {
        let last = self.several.last_mut().unwrap_or(&mut self.only);
        if let Some(joined) = last.joined(&run) {
            *last = joined;
            return Some(());
        }
        let first = self.several.is_empty().then_some(self.only);
        for run in first.into_iter().chain([run]) {
            (RUNS.load(Relaxed) < MAX_RUNS).then_some(())?;
            self.several.push(run)?;
            RUNS.fetch_add(1, Relaxed);
        }
        Some(())
    }

    /// Adds `times` copies of `part`, which lie `step` apart from `offset` on.
    #[inline(never)]
    pub fn repeat(&mut self, part: &Self, offset: i64, times: i64, step: i64) -> Option<()> {
        for run in part.runs().iter().filter(|_| times > 0) {
            let start = run.start.checked_add(offset)?;
            match run.count {
                1 => self.push(Run::new(start, run.length, step, times)?)?,
                _ => self.repeat_strided(Run { start, ..*run }, times, step)?,
            }
        }
        Some(())
    }

    #[inline(never)]
    fn repeat_strided(&mut self, run: Run, times: i64, step: i64) -> Option<()> {
        let (mut inner, mut outer) = ((run.stride, run.count), (step, times));
        if run.stride.checked_mul(run.count) == Some(step) {
            (inner.1, outer.1) = (run.count.checked_mul(times)?, 1);
        } else if run.count < times / 16 {
            // Far fewer runs, though they are interleaved.
            (inner, outer) = (outer, inner);
        }
        (outer.1 <= MAX_RUNS as i64).then_some(())?;
        (0..outer.1).try_for_each(|index| {
            let start = run.start.checked_add(index.checked_mul(outer.0)?)?;
            self.push(Run::new(start, run.length, inner.0, inner.1)?)
        })
    }

    /// From its first byte to past its last. None if it is empty.
    #[inline(always)]
    pub fn bounds(&self) -> Option<Range<i64>> {
        let ranges = self.runs().iter().map(|run| run.start..run.end());
        ranges.reduce(|all, next| all.start.min(next.start)..all.end.max(next.end))
    }

    /// Whether it lies within these bounds, and has at most so many bytes.
    pub fn fits(&self, allowed: Range<i64>, size: u64) -> bool {
        let bytes = self
            .runs()
            .iter()
            .map(|run| (run.length * run.count) as u64);
        let is_within = |own: Range<i64>| allowed.start <= own.start && own.end <= allowed.end;
        self.bounds().is_some_and(is_within) && bytes.fold(0, u64::saturating_add) <= size
    }

    #[inline(always)]
    pub fn sort(&mut self) {
        if !self.several.is_sorted_by_key(|run| run.start) {
            self.several.sort_unstable_by_key(|run| run.start);
        }
    }

    /// Whether two sorted layouts share a byte. None if that takes too many steps.
    pub fn meets(&self, other: &Self, steps: &mut Steps) -> Option<bool> {
        let (mut first, mut second) = (self.runs(), other.runs());
        // The run that starts first is tried against those of the other side that start within it.
        while let (Some(one), Some(another)) = (first.first(), second.first()) {
            if another.start < one.start {
                (first, second) = (second, first);
            }
            let run = first.split_off_first()?;
            for later in second.iter().take_while(|later| later.start < run.end()) {
                steps.take(1)?;
                if run.meets(later, steps)? {
                    return Some(true);
                }
            }
            steps.take(1)?;
        }
        Some(false)
    }
}

impl Drop for Layout {
    #[inline(always)]
    fn drop(&mut self) {
        if !self.several.is_empty() {
            RUNS.fetch_sub(self.several.len(), Relaxed);
        }
    }
}
