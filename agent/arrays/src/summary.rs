//! The extremes, the mean, the NaNs and the infinities of an array, in one pass.

use whyhang_model::debug::EvalError;
use whyhang_model::debug::array::{ArraySummary, MAX_PLACES, Occurrences, Statistics};
use whyhang_model::{Number, Value};
use whyhang_target::memory::Memory;

use crate::array::{Array, BLOCK};
use crate::block::{Element, Result};

/// Independent accumulators, which the compiler keeps in vector registers.
const LANES: usize = 8;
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

/// Counts the values that pass the test.
fn note(found: &mut Occurrences<u64>, values: &[f64], start: u64, test: impl Fn(f64) -> bool) {
    let count = values.iter().filter(|&&it| test(it)).count();
    let places = (start..).zip(values).filter(|it| test(*it.1));
    let wanted = count.min(MAX_PLACES - found.first.len());
    found.first.extend(places.map(|it| it.0).take(wanted));
    found.count += count as u64;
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

impl Array {
    pub fn summary(&self, memory: &dyn Memory) -> Result<ArraySummary> {
        let mut summary = ArraySummary {
            shape: self.shape().clone(),
            statistics: None,
            nans: Occurrences::default(),
            infinities: Occurrences::default(),
        };
        summary.statistics = match self.element() {
            Element::Real(_) | Element::Complex(_) => self.of_floats(memory, &mut summary)?,
            _ => self.of_integers(memory)?,
        };
        Ok(summary)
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

    fn of_floats(
        &self,
        memory: &dyn Memory,
        found: &mut ArraySummary,
    ) -> Result<Option<Statistics>> {
        // Each with the start of its block.
        let (mut minimum, mut maximum) = ((f64::INFINITY, 0), (f64::NEG_INFINITY, 0));
        let (mut sum, mut scaled_sum, mut finite) = (0.0, 0.0, 0);
        for (start, count) in self.all_spans() {
            let mut values = self.block(memory, start, count)?.measures();
            let mut own = tally(&values);
            if !own.sum.is_finite() {
                note(&mut found.nans, &values, start, f64::is_nan);
                note(&mut found.infinities, &values, start, f64::is_infinite);
                keep_finite(&mut values);
                own = tally(&values);
            }
            scaled_sum += match own.sum.is_finite() {
                true => own.sum * SCALE,
                false => values.iter().map(|it| it * SCALE).sum(),
            };
            (sum, finite) = (sum + own.sum, finite + values.len());
            if own.minimum < minimum.0 {
                minimum = (own.minimum, start);
            }
            if own.maximum > maximum.0 {
                maximum = (own.maximum, start);
            }
        }
        if finite == 0 {
            return Ok(None);
        }
        let mean = match sum.is_finite() {
            true => sum / finite as f64,
            false => scaled_sum / finite as f64 / SCALE,
        };
        let number = |value: f64| Number::Float(value.to_bits());
        // Another process may have changed shared memory meanwhile.
        let placed = |(value, start): (f64, u64)| {
            let count = (self.shape().count() - start).min(BLOCK) as usize;
            let values = self.block(memory, start, count)?.measures();
            let at = values.iter().position(|&it| it == value).unwrap_or(0);
            Ok::<_, EvalError>((number(value), start + at as u64))
        };
        Ok(Some(Statistics {
            minimum: placed(minimum)?,
            maximum: placed(maximum)?,
            mean: number(mean.clamp(minimum.0, maximum.0)),
        }))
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
