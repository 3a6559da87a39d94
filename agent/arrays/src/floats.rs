//! Floats of all widths: their values, and their digits as gdb prints them.

use std::fmt::Write;

use whyhang_target::arch::Architecture;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Real {
    Half,
    Single,
    Double,
    /// The x87's 80 bits, in 16 bytes.
    Extended,
    Quad,
}

enum Magnitude {
    /// A significand, and the power of two that it is multiplied by.
    Finite(u128, i32),
    Infinite,
    NotANumber(u128),
}

impl Real {
    pub fn long_double(architecture: Architecture) -> Self {
        match architecture {
            Architecture::X86_64 => Self::Extended,
            Architecture::Aarch64 => Self::Quad,
        }
    }

    pub fn size(self) -> u64 {
        match self {
            Self::Half => 2,
            Self::Single => 4,
            Self::Double => 8,
            Self::Extended | Self::Quad => 16,
        }
    }

    /// The type with this size and name.
    pub fn of(size: u64, name: &str, architecture: Architecture) -> Option<Self> {
        Some(match size {
            2 if !name.contains("bf16") => Self::Half,
            4 => Self::Single,
            8 => Self::Double,
            16 if name.contains("128") || name.contains("16") => Self::Quad,
            16 => Self::long_double(architecture),
            _ => return None,
        })
    }

    /// The bits of the exponent and of the significand.
    fn layout(self) -> (u32, u32) {
        match self {
            Self::Half => (5, 10),
            Self::Single => (8, 23),
            Self::Double => (11, 52),
            Self::Extended => (15, 64),
            Self::Quad => (15, 112),
        }
    }

    /// As many as it takes to tell all values apart.
    fn digits(self) -> usize {
        match self {
            Self::Half => 5,
            Self::Single => 9,
            Self::Double => 17,
            Self::Extended => 21,
            Self::Quad => 36,
        }
    }

    /// The bits after the point. The x87 also writes the one before it.
    fn fraction_bits(self) -> u32 {
        self.layout().1 - u32::from(self == Self::Extended)
    }

    fn bias(self) -> i32 {
        (1 << (self.layout().0 - 1)) - 1
    }
}

/// Of up to 16 bytes, little-endian.
pub fn unsigned(bytes: &[u8]) -> u128 {
    let low = bytes.iter().take(16).rev();
    low.fold(0, |value, &byte| value << 8 | u128::from(byte))
}

/// Also whether it is negative.
fn decode(real: Real, bytes: &[u8]) -> (bool, Magnitude) {
    let ((exponent_bits, stored_bits), bits) = (real.layout(), unsigned(bytes));
    let (stored, one) = (bits & ((1 << stored_bits) - 1), 1 << real.fraction_bits());
    let exponent = (bits >> stored_bits) as i32 & ((1 << exponent_bits) - 1);
    let power = exponent.max(1) - real.bias() - real.fraction_bits() as i32;
    let magnitude = match exponent {
        0 => Magnitude::Finite(stored, power),
        _ if exponent <= 2 * real.bias() => Magnitude::Finite(stored | one, power),
        _ if stored & (one - 1) == 0 => Magnitude::Infinite,
        _ => Magnitude::NotANumber(stored),
    };
    (bits >> (exponent_bits + stored_bits) & 1 == 1, magnitude)
}

pub fn value(real: Real, bytes: &[u8]) -> f64 {
    let (is_negative, magnitude) = match real {
        Real::Single => return f32::from_bits(unsigned(bytes) as u32).into(),
        Real::Double => return f64::from_bits(unsigned(bytes) as u64),
        _ => decode(real, bytes),
    };
    let value = match magnitude {
        // In two steps, since the power alone may be out of range.
        Magnitude::Finite(0, _) => 0.0,
        Magnitude::Finite(significand, power) => {
            significand as f64 * 2f64.powi(power / 2) * 2f64.powi(power - power / 2)
        }
        Magnitude::Infinite => f64::INFINITY,
        Magnitude::NotANumber(_) => f64::NAN,
    };
    if is_negative { -value } else { value }
}

pub fn bytes(real: Real, value: f64) -> Vec<u8> {
    let (is_negative, magnitude) = match real {
        Real::Single => return (value as f32).to_le_bytes().to_vec(),
        Real::Double => return value.to_le_bytes().to_vec(),
        _ => decode(Real::Double, &value.to_le_bytes()),
    };
    let ((exponent_bits, stored_bits), one) = (real.layout(), 1 << real.fraction_bits());
    let special = 2 * real.bias() + 1;
    let (exponent, significand) = match magnitude {
        Magnitude::Finite(0, _) => (0, 0),
        Magnitude::Finite(significand, power) => {
            let exponent = power + significand.ilog2() as i32 + real.bias();
            let shift = power - (exponent.max(1) - real.bias() - real.fraction_bits() as i32);
            let scaled = match shift {
                0.. => significand << shift,
                _ => (significand as f64 * 2f64.powi(shift)).round_ties_even() as u128,
            };
            // Rounding may carry into the exponent, and a small value has no leading one.
            match exponent.max(1) + (scaled / one) as i32 - 1 {
                exponent if exponent >= special => (special, one),
                exponent => (exponent, scaled),
            }
        }
        Magnitude::Infinite => (special, one),
        Magnitude::NotANumber(_) => (special, one | one >> 1),
    };
    let high = u128::from(is_negative) << exponent_bits | exponent as u128;
    let bits = high << stored_bits | significand & ((1 << stored_bits) - 1);
    bits.to_le_bytes()[..real.size() as usize].to_vec()
}

/// Like `%.17g`.
pub fn text(real: Real, bytes: &[u8]) -> String {
    let (is_negative, magnitude) = decode(real, bytes);
    let text = match magnitude {
        Magnitude::Infinite => "inf".to_owned(),
        Magnitude::NotANumber(payload) => format!("nan({payload:#x})"),
        Magnitude::Finite(0, _) => "0".to_owned(),
        Magnitude::Finite(significand, power) => {
            let (digits, exponent) = rounded(significand, power, real.digits());
            arrange(digits.trim_end_matches('0'), exponent, real.digits())
        }
    };
    if is_negative {
        format!("-{text}")
    } else {
        text
    }
}

/// The first `count` decimal digits, and the power of ten of the first.
fn rounded(significand: u128, power: i32, count: usize) -> (String, i32) {
    const BASE: u64 = 1_000_000_000;
    // The standard library cannot print the wide types. Halving is multiplying by five tenths.
    let rest = std::iter::successors(Some(significand), |rest| Some(rest / u128::from(BASE)));
    let mut limbs = Vec::from_iter(
        rest.take_while(|&n| n > 0)
            .map(|n| (n % u128::from(BASE)) as u64),
    );
    let (factor, mut left) = (if power < 0 { 5u64 } else { 2 }, power.unsigned_abs());
    while left > 0 {
        let (step, mut carry) = (factor.pow(left.min(12)), 0);
        for limb in &mut limbs {
            let product = *limb * step + carry;
            (*limb, carry) = (product % BASE, product / BASE);
        }
        limbs.extend((carry > 0).then_some(carry));
        left -= left.min(12);
    }
    let mut all = String::new();
    for limb in limbs.iter().rev() {
        let _ = write!(all, "{limb:09}");
    }
    let all = all.trim_start_matches('0');
    let (head, tail) = all.split_at(count.min(all.len()));
    let kept: u128 = head.parse().unwrap_or_default();
    let tail = tail.trim_end_matches('0');
    let digits = (kept + u128::from(tail > "5" || (tail == "5" && kept % 2 == 1))).to_string();
    let length = all.len() + digits.len() - head.len();
    (digits, length as i32 - 1 + power.min(0))
}

fn arrange(digits: &str, exponent: i32, precision: usize) -> String {
    let with_point = |whole: usize| match digits.split_at_checked(whole) {
        Some((whole, fraction)) if !fraction.is_empty() => format!("{whole}.{fraction}"),
        _ => format!("{digits:0<whole$}"),
    };
    match exponent {
        -4..0 => format!("0.{}{digits}", "0".repeat((-exponent - 1) as usize)),
        0.. if exponent < precision as i32 => with_point(exponent as usize + 1),
        _ => format!("{}e{exponent:+03}", with_point(1)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digits_are_those_of_printf() {
        for (real, value, expected) in [
            (Real::Double, 0.1, "0.10000000000000001"),
            (Real::Double, 1e-4, "0.0001"),
            (Real::Double, 1e16, "10000000000000000"),
            (Real::Double, 1e17, "1e+17"),
            (Real::Double, 5e-324, "4.9406564584124654e-324"),
            (Real::Double, f64::MAX, "1.7976931348623157e+308"),
            (Real::Single, -1e10, "-1e+10"),
            (Real::Single, f64::NAN, "nan(0x400000)"),
            (Real::Half, 0.1, "0.099976"),
            (Real::Half, 2047.9, "2048"),
            (Real::Half, 1e-7, "1.1921e-07"),
            (Real::Half, 1e9, "inf"),
            (Real::Extended, 0.1, "0.100000000000000005551"),
            (Real::Quad, -0.1, "-0.100000000000000005551115123125782702"),
        ] {
            assert_eq!(text(real, &bytes(real, value)), expected);
        }
    }

    #[test]
    fn wide_types_hold_every_double() {
        for real in [Real::Extended, Real::Quad] {
            for x in [0.0, -1.5, 5e-324, 1e-310, f64::MAX, f64::NEG_INFINITY] {
                assert_eq!(value(real, &bytes(real, x)), x);
            }
            assert!(value(real, &bytes(real, f64::NAN)).is_nan());
        }
    }
}
