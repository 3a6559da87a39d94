//! From numbers to positions, colours and labels.

use crate::render::variables::float;

pub type Colour = [u8; 3];

pub const NAN_COLOUR: Colour = [228, 26, 28];
pub const INFINITY_COLOUR: Colour = [255, 0, 255];

/// From the least to the greatest finite value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scale {
    pub low: f64,
    pub high: f64,
}

impl Scale {
    /// None if no value is finite.
    pub fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let finite = values.into_iter().filter(|it| it.is_finite());
        let scales = finite.map(|it| Self { low: it, high: it });
        scales.reduce(|one, other| Self {
            low: one.low.min(other.low),
            high: one.high.max(other.high),
        })
    }

    /// Half of it, since the whole may overflow.
    fn half_span(self) -> f64 {
        self.high / 2.0 - self.low / 2.0
    }

    /// From 0 to 1.
    pub fn fraction(self, value: f64) -> f64 {
        match self.half_span() > 0.0 {
            true => ((value / 2.0 - self.low / 2.0) / self.half_span()).clamp(0.0, 1.0),
            false => 0.5,
        }
    }

    /// The nearest of so many places in a row.
    pub fn place(self, value: f64, places: usize) -> usize {
        (self.fraction(value) * places.saturating_sub(1) as f64).round() as usize
    }

    /// The value at one of so many places.
    pub fn value(self, place: usize, places: usize) -> f64 {
        let fraction = place as f64 / (places - 1) as f64;
        self.low * (1.0 - fraction) + self.high * fraction
    }

    pub fn colour(self, value: f64) -> Colour {
        match value {
            _ if value.is_nan() => NAN_COLOUR,
            _ if value.is_infinite() => INFINITY_COLOUR,
            _ => (colorous::VIRIDIS.eval_continuous(self.fraction(value))).into_array(),
        }
    }

    /// With enough digits to tell values on this scale apart.
    pub fn label(self, value: f64) -> String {
        let ratio = self.low.abs().max(self.high.abs()) / self.half_span();
        let further = Some(ratio.log10()).filter(|it| it.is_finite());
        match value.fract() == 0.0 && value.abs() < 1e9 {
            true => format!("{}", value as i64),
            false => float(value, (4 + further.unwrap_or(2.0) as usize).min(17)),
        }
    }

    /// A few round values on it, at least `least_step` apart.
    pub fn ticks(self, least_step: f64) -> Vec<f64> {
        let rough = (self.half_span() / 3.0).max(least_step);
        let power = 10f64.powf(rough.log10().floor());
        let mut steps = [1.0, 2.0, 5.0].into_iter().map(|it| it * power);
        let step = steps.find(|&it| it >= rough).unwrap_or(10.0 * power);
        let all = (0..8).map(|count| ((self.low / step).ceil() + f64::from(count)) * step);
        let mut ticks = Vec::from_iter(all.filter(|it| (self.low..=self.high).contains(it)));
        ticks.dedup();
        if ticks.len() < 2 {
            ticks = vec![self.low, self.high];
            ticks.dedup();
        }
        ticks
    }
}
