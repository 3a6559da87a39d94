//! An array's summary in one line.

use whyhang_model::Number;
use whyhang_model::debug::array::{
    ArrayShape, ArraySummary, Axis, ElementClass, ElementType, Notation, Occurrences,
};

use super::english;

/// The last digits of a long sum depend on the order of its terms.
const MEAN_DIGITS: usize = 10;

/// Such as `<shape (40,30), minimum 0 at (1,1), maximum 9 at (3,4), mean 4.5, 1 NaN at (17,15)>`.
pub fn summary(summary: &ArraySummary) -> String {
    let shape = &summary.shape;
    let counts = shape.axes.iter().map(|axis| axis.count);
    let mut parts = vec![format!("shape {}", shape.notation.subscripts(counts))];
    parts.extend(bounds(shape).map(|bounds| format!("bounds {bounds}")));
    match (summary.statistics, shape.element.class) {
        (None, _) => {}
        (Some(all), ElementClass::Boolean) => {
            let count = (real(all.mean) * shape.count() as f64).round() as u64;
            let first = vec![all.maximum.1];
            let trues = occurrences(&Occurrences { count, first }, ["true"; 2], shape);
            parts.push(trues.unwrap_or("0 true".to_owned()));
        }
        (Some(all), class) => {
            let of = if class == ElementClass::Complex {
                " magnitude"
            } else {
                ""
            };
            for (name, (value, position)) in [("minimum", all.minimum), ("maximum", all.maximum)] {
                let (value, at) = (element(value, shape.element), shape.subscripts(position));
                parts.push(format!("{name}{of} {value} at {at}"));
            }
            parts.push(format!("mean{of} {}", mean(real(all.mean))));
        }
    }
    parts.extend(occurrences(&summary.nans, ["NaN", "NaNs"], shape));
    parts.extend(occurrences(
        &summary.infinities,
        ["infinity", "infinities"],
        shape,
    ));
    format!("<{}>", parts.join(", "))
}

/// None if the shape says them.
fn bounds(shape: &ArrayShape) -> Option<String> {
    let is_usual = |axis: &Axis| (axis.first, axis.step) == (shape.notation.first_index(), 1);
    let range = |axis: &Axis| match (axis.step, shape.notation) {
        (1, Notation::C | Notation::Fortran) => format!("{}:{}", axis.first, axis.last()),
        (step, Notation::C | Notation::Fortran) => format!("{}:{}:{step}", axis.first, axis.last()),
        (step, Notation::Python) => format!("{}:{}:{step}", axis.first, axis.index(axis.count)),
    };
    (!shape.fixed.is_empty() || !shape.axes.iter().all(is_usual))
        .then(|| shape.with_fixed(shape.axes.iter().map(range)))
}

fn occurrences(all: &Occurrences<u64>, nouns: [&str; 2], shape: &ArrayShape) -> Option<String> {
    let first = shape.subscripts(*all.first.first()?);
    match all.count {
        0 => None,
        1 => Some(format!("1 {} at {first}", nouns[0])),
        count => Some(format!(
            "{} {} from {first} on",
            english::number(count),
            nouns[1]
        )),
    }
}

pub fn real(number: Number) -> f64 {
    match number {
        Number::Integer(value) => value as f64,
        Number::Float(bits) => f64::from_bits(bits),
    }
}

/// With the fewest digits that tell it from all other values of its type.
pub fn element(number: Number, ty: ElementType) -> String {
    let is_single = ty.size
        == if ty.class == ElementClass::Complex {
            8
        } else {
            4
        };
    match number {
        Number::Integer(value) => value.to_string(),
        _ if is_single => like_printf(&format!("{:e}", real(number) as f32)),
        _ => like_printf(&format!("{:e}", real(number))),
    }
}

pub fn mean(value: f64) -> String {
    like_printf(&format!("{value:.*e}", MEAN_DIGITS - 1))
}

/// From Rust's `{:e}` to C's `%g`.
fn like_printf(text: &str) -> String {
    let Some((mantissa, exponent)) = text.split_once('e') else {
        return text.to_owned();
    };
    let mantissa = match mantissa.contains('.') {
        true => mantissa.trim_end_matches('0').trim_end_matches('.'),
        false => mantissa,
    };
    match exponent.parse::<i32>().unwrap_or_default() {
        -4..=14 => text.parse::<f64>().unwrap_or_default().to_string(),
        exponent => format!("{mantissa}e{exponent:+03}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_have_no_digits_that_they_do_not_need() {
        let class = ElementClass::Real;
        let text =
            |value: f64, size| element(Number::Float(value.to_bits()), ElementType { class, size });
        assert_eq!(text(0.1f32.into(), 4), "0.1");
        assert_eq!(text(0.1 + 0.2, 8), "0.30000000000000004");
        assert_eq!(text(-1e-300, 8), "-1e-300");
        assert_eq!(
            [0.1 + 0.2, 1e20, 0.0, 49999999.5].map(mean),
            ["0.3", "1e+20", "0", "49999999.5"]
        );
    }
}
