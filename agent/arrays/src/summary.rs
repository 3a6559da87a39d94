//! The extremes, the mean, the NaNs and the infinities of an array, in one pass.

use std::ops::Range;
use std::thread;

use whyhang_model::debug::EvalError;
use whyhang_model::debug::array::{ArraySummary, MAX_PLACES, Occurrences, Statistics};
use whyhang_model::{Number, Value};
use whyhang_target::memory::Memory;

use crate::array::{Array, BLOCK};
use crate::block::{Block, Element, Result};

/// Independent accumulators, which the compiler keeps in vector registers.
const LANES: usize = 8;
/// The same on every host, so that equal arrays have equal means.
const THREADS: u64 = 4;
const MIN_THREADED: u64 = 1 << 21;
/// Times this, no array's finite elements add up to infinity.
const SCALE: f64 = 1.0 / (1u64 << 40) as f64;

#[derive(Clone, Copy)]
struct Tally {
    minimum: f64,
    maximum: f64,
    sum: f64,
}

/// A NaN or an infinity among the values makes the sum one too.
fn tally(values: &[f64]) -> Tally {
    let (mut low, mut high) = ([f64::INFINITY; LANES], [f64::NEG_INFINITY; LANES]);
    let mut sum = [0.0; LANES];
    let (rows, rest) = values.as_chunks::<LANES>();
    // `f64::min` would take several instructions, for the sake of NaNs.
    let mut add = |lane: usize, value: f64| {
        low[lane] = if low[lane] < value { low[lane] } else { value };
        high[lane] = if high[lane] > value {
            high[lane]
        } else {
            value
        };
        sum[lane] += value;
    };
    for row in rows {
        (0..LANES).for_each(|lane| add(lane, row[lane]));
    }
    rest.iter().for_each(|&value| add(0, value));
    Tally {
        minimum: low.into_iter().fold(f64::INFINITY, f64::min),
        maximum: high.into_iter().fold(f64::NEG_INFINITY, f64::max),
        sum: sum.into_iter().sum(),
    }
}

fn occurrences(values: &[f64], start: u64, test: impl Fn(f64) -> bool) -> Occurrences<u64> {
    let count = values.iter().filter(|&&it| test(it)).count();
    let places = (start..).zip(values).filter(|it| test(*it.1));
    Occurrences {
        count: count as u64,
        first: places.map(|it| it.0).take(count.min(MAX_PLACES)).collect(),
    }
}

/// Leaves only the finite values, in their order.
fn keep_finite(values: &mut Vec<f64>) {
    let mut kept = 0;
    for index in 0..values.len() {
        let value = values[index];
        values[kept] = value;
        kept += usize::from(value.is_finite());
    }
    values.truncate(kept);
}

/// What is known of some consecutive floats.
struct Floats {
    /// Each with the start of its block.
    minimum: (f64, u64),
    maximum: (f64, u64),
    sum: f64,
    scaled_sum: f64,
    finite: usize,
    nans: Occurrences<u64>,
    infinities: Occurrences<u64>,
}

impl Floats {
    const NONE: Self = Self {
        minimum: (f64::INFINITY, 0),
        maximum: (f64::NEG_INFINITY, 0),
        sum: 0.0,
        scaled_sum: 0.0,
        finite: 0,
        nans: Occurrences {
            count: 0,
            first: Vec::new(),
        },
        infinities: Occurrences {
            count: 0,
            first: Vec::new(),
        },
    };

    fn of_block(mut values: Vec<f64>, start: u64) -> Self {
        let (mut all, mut own) = (Self::NONE, tally(&values));
        if !own.sum.is_finite() {
            all.nans = occurrences(&values, start, f64::is_nan);
            all.infinities = occurrences(&values, start, f64::is_infinite);
            keep_finite(&mut values);
            own = tally(&values);
        }
        Self {
            minimum: (own.minimum, start),
            maximum: (own.maximum, start),
            sum: own.sum,
            scaled_sum: match own.sum.is_finite() {
                true => own.sum * SCALE,
                false => values.iter().map(|it| it * SCALE).sum(),
            },
            finite: values.len(),
            ..all
        }
    }

    fn of_range(range: Range<u64>, block: impl Fn(u64, usize) -> Result<Block>) -> Result<Self> {
        Array::spans(range.start, range.end).try_fold(Self::NONE, |all, (start, count)| {
            Ok(all.then(Self::of_block(block(start, count)?.measures(), start)))
        })
    }

    fn then(mut self, next: Self) -> Self {
        if next.minimum.0 < self.minimum.0 {
            self.minimum = next.minimum;
        }
        if next.maximum.0 > self.maximum.0 {
            self.maximum = next.maximum;
        }
        self.sum += next.sum;
        self.scaled_sum += next.scaled_sum;
        self.finite += next.finite;
        for (own, next) in [
            (&mut self.nans, next.nans),
            (&mut self.infinities, next.infinities),
        ] {
            own.count += next.count;
            own.first.extend(next.first);
            own.first.truncate(MAX_PLACES);
        }
        self
    }
}

impl Array {
    pub fn summary(&self, memory: &dyn Memory) -> Result<ArraySummary> {
        if self.has_floats() {
            let block = |start, count| self.block(memory, start, count);
            return self.of_floats(memory, Floats::of_range(0..self.shape().count(), block)?);
        }
        Ok(ArraySummary {
            shape: self.shape().clone(),
            statistics: self.of_integers(memory)?,
            nans: Occurrences::default(),
            infinities: Occurrences::default(),
        })
    }

    /// As `summary`, on several threads if the array is huge. Most of the time goes into the
    /// kernel's look-up of each page, and the cores of stopped ranks are idle.
    pub fn threaded_summary(&self, memory: &(dyn Memory + Sync)) -> Result<ArraySummary> {
        let count = self.shape().count();
        let Some(strided) = self
            .as_strided()
            .filter(|_| self.has_floats() && count >= MIN_THREADED)
        else {
            return self.summary(memory);
        };
        let share = count.div_ceil(THREADS).next_multiple_of(BLOCK);
        let work = |start: u64| {
            let (own, range) = (strided.clone(), start..count.min(start + share));
            move || Floats::of_range(range, |start, count| own.block(memory, start, count))
        };
        let floats = thread::scope(|scope| {
            let starts = (0..count).step_by(share as usize);
            let threads =
                starts.map(|it| (it, thread::Builder::new().spawn_scoped(scope, work(it))));
            (Vec::from_iter(threads).into_iter()).try_fold(Floats::NONE, |all, (start, thread)| {
                let done = thread.ok().and_then(|it| it.join().ok());
                Ok::<_, EvalError>(all.then(done.unwrap_or_else(work(start))?))
            })
        });
        self.of_floats(memory, floats?)
    }

    fn has_floats(&self) -> bool {
        matches!(self.element(), Element::Real(_) | Element::Complex(_))
    }

    /// A value that is this array's summary. `name` is what subscripts can be appended to.
    pub fn summary_value(&self, memory: &dyn Memory, name: &str) -> Result<Value> {
        let summary = self.summary(memory)?;
        let place = |&position: &u64| format!("{name}{}", summary.shape.subscripts(position));
        Ok(Value {
            has_nan: summary.nans.count > 0,
            nans: Occurrences {
                count: summary.nans.count,
                first: summary.nans.first.iter().map(place).collect(),
            },
            summaries: vec![(0, summary)],
            ..Value::default()
        })
    }

    fn of_floats(&self, memory: &dyn Memory, all: Floats) -> Result<ArraySummary> {
        let mean = match all.sum.is_finite() {
            true => all.sum / all.finite as f64,
            false => all.scaled_sum / all.finite as f64 / SCALE,
        };
        let number = |value: f64| Number::Float(value.to_bits());
        // Another process may have changed shared memory meanwhile.
        let placed = |(value, start): (f64, u64)| {
            let count = (self.shape().count() - start).min(BLOCK) as usize;
            let values = self.block(memory, start, count)?.measures();
            let at = values.iter().position(|&it| it == value).unwrap_or(0);
            Ok::<_, EvalError>((number(value), start + at as u64))
        };
        let statistics = match all.finite {
            0 => None,
            _ => Some(Statistics {
                minimum: placed(all.minimum)?,
                maximum: placed(all.maximum)?,
                mean: number(mean.clamp(all.minimum.0, all.maximum.0)),
            }),
        };
        Ok(ArraySummary {
            shape: self.shape().clone(),
            statistics,
            nans: all.nans,
            infinities: all.infinities,
        })
    }

    fn of_integers(&self, memory: &dyn Memory) -> Result<Option<Statistics>> {
        let (mut minimum, mut maximum, mut sum) = ((i128::MAX, 0), (i128::MIN, 0), 0.0);
        for (start, count) in self.all_spans() {
            let mut own = 0i128;
            for (value, at) in
                (self.block(memory, start, count)?.integers().into_iter()).zip(start..)
            {
                if value < minimum.0 {
                    minimum = (value, at);
                }
                if value > maximum.0 {
                    maximum = (value, at);
                }
                own = own.saturating_add(value);
            }
            sum += own as f64;
        }
        let count = self.shape().count();
        Ok((count > 0).then(|| Statistics {
            minimum: (Number::Integer(minimum.0), minimum.1),
            maximum: (Number::Integer(maximum.0), maximum.1),
            mean: Number::Float((sum / count as f64).to_bits()),
        }))
    }
}
