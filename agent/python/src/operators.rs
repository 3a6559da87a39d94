//! Python's operators on numbers that were read.

use whyhang_model::Reading;

/// An `f64` holds every integer up to this one.
const MAX_EXACT: u64 = 1 << 53;

pub fn literal(text: &str) -> Option<Reading> {
    let text = text.replace('_', "");
    let real = || text.parse().ok().map(from_real);
    match &*text {
        "None" => Some(Reading::Null),
        "True" | "False" => Some(Reading::Bool(text == "True")),
        _ => text.parse().ok().map(Reading::Signed).or_else(real),
    }
}

pub fn truth(value: Reading) -> Option<bool> {
    match value {
        Reading::Null => Some(false),
        _ => Some(real(value)? != 0.0),
    }
}

pub fn integer(value: Reading) -> Option<i64> {
    match value {
        Reading::Bool(value) => Some(value.into()),
        Reading::Signed(value) => Some(value),
        Reading::Unsigned(value) | Reading::Length(value) => value.try_into().ok(),
        _ => None,
    }
}

fn real(value: Reading) -> Option<f64> {
    match value {
        Reading::Single(bits) => Some(f32::from_bits(bits).into()),
        Reading::Double(bits) => Some(f64::from_bits(bits)),
        _ => (integer(value).filter(|it| it.unsigned_abs() <= MAX_EXACT)).map(|it| it as f64),
    }
}

fn from_real(value: f64) -> Reading {
    Reading::Double(value.to_bits())
}

pub fn unary(operator: &str, value: Reading) -> Option<Reading> {
    match operator == "abs" && real(value)? >= 0.0 {
        true => Some(value),
        false => binary("-", Reading::Signed(0), value),
    }
}

pub fn binary(operator: &str, left: Reading, right: Reading) -> Option<Reading> {
    if right == Reading::Null && left.is_known() && operator.starts_with("is") {
        return Some(Reading::Bool((left == right) == (operator == "is")));
    }
    let exact = integer(left).zip(integer(right));
    let exact = exact.and_then(|(a, b)| match operator {
        "+" => a.checked_add(b),
        "-" => a.checked_sub(b),
        "*" => a.checked_mul(b),
        "//" if b > 0 => Some(a.div_euclid(b)),
        "%" if b > 0 => Some(a.rem_euclid(b)),
        _ => None,
    });
    if let Some(value) = exact {
        return Some(Reading::Signed(value));
    }
    let (a, b) = (real(left)?, real(right)?);
    Some(match operator {
        "+" => from_real(a + b),
        "-" => from_real(a - b),
        "*" => from_real(a * b),
        "/" => from_real(a / b),
        "<" => Reading::Bool(a < b),
        ">" => Reading::Bool(a > b),
        "<=" => Reading::Bool(a <= b),
        ">=" => Reading::Bool(a >= b),
        "==" => Reading::Bool(a == b),
        "!=" => Reading::Bool(a != b),
        _ => return None,
    })
}
