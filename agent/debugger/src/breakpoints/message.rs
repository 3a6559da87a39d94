//! The message that a breakpoint logs, made from its format and from values.

use std::ffi::CString;

use nix::libc;
use whyhang_model::debug::{Conversion, EvalError, LogPart};
use whyhang_model::{Number, Value};

/// The rest of a longer one is left out.
const MAX_MESSAGE_BYTES: usize = 16 << 10;
/// The largest `double` has 309 digits, and a precision is below 256.
const MAX_NUMBER_BYTES: usize = 1024;

/// `values` has one for each part that is an expression.
pub fn format(
    parts: &[LogPart],
    mut values: impl Iterator<Item = Result<Value, EvalError>>,
) -> Value {
    let mut message = Value::default();
    for part in parts {
        if message.text.len() > MAX_MESSAGE_BYTES {
            message.text += "...";
            break;
        }
        match part {
            LogPart::Text(text) => message.text += text,
            LogPart::Value(_, conversion) => match values.next() {
                Some(Ok(value)) => append(&mut message, value, conversion.as_ref()),
                Some(Err(error)) => message.errors.push((message.text.len(), error)),
                None => {}
            },
        }
    }
    message
}

/// A value that the conversion does not fit is shown as `print` shows it.
fn append(message: &mut Value, value: Value, conversion: Option<&Conversion>) {
    let is_whole = value.errors.is_empty() && value.summaries.is_empty();
    if let Some(text) = conversion
        .filter(|_| is_whole)
        .and_then(|it| convert(&value, it))
    {
        return message.text += &text;
    }
    let start = message.text.len();
    (message.errors).extend(value.errors.into_iter().map(|(at, it)| (start + at, it)));
    (message.summaries).extend(value.summaries.into_iter().map(|(at, it)| (start + at, it)));
    message.text += &value.text;
}

fn convert(value: &Value, conversion: &Conversion) -> Option<String> {
    let padded = |text: &str| {
        let width = usize::from(conversion.width);
        match conversion.flags.contains('-') {
            true => format!("{text:<width$}"),
            false => format!("{text:>width$}"),
        }
    };
    let integer = || match number(value)? {
        Number::Integer(integer) => Some(integer),
        Number::Float(bits) => Some(f64::from_bits(bits))
            .filter(|it| it.is_finite())
            .map(|it| it as i128),
    };
    let unused = 128 - u32::from(conversion.bits.clamp(8, 64));
    Some(match conversion.letter {
        's' => {
            let text = unquoted(&value.text).unwrap_or_else(|| value.text.clone());
            let most = conversion.precision.map_or(usize::MAX, usize::from);
            padded(&String::from_iter(text.chars().take(most)))
        }
        'c' => padded(&char::from(integer()? as u8).to_string()),
        'p' => padded(&format!("{:#x}", integer()? as u64)),
        // Unlike C, it does not cut a wide integer for a plain `%d`: Fortran's have no other.
        'd' | 'i' if conversion.bits >= 32 => {
            c_format(conversion, Argument::Word(integer()? as u64))?
        }
        'd' | 'i' => c_format(
            conversion,
            Argument::Word((integer()? << unused >> unused) as u64),
        )?,
        'u' | 'x' | 'X' | 'o' => {
            let word = match integer()? {
                wide @ 0.. if conversion.bits >= 32 => wide as u64,
                other => ((other as u128) << unused >> unused) as u64,
            };
            c_format(conversion, Argument::Word(word))?
        }
        _ => {
            let real = match number(value)? {
                Number::Integer(integer) => integer as f64,
                Number::Float(bits) => f64::from_bits(bits),
            };
            c_format(conversion, Argument::Real(real))?
        }
    })
}

/// Truth values and pointers are not ranked, and so have their number only in their text.
fn number(value: &Value) -> Option<Number> {
    let from_text = || match value.text.to_ascii_lowercase().trim_matches('.') {
        "true" => Some(1),
        "false" => Some(0),
        text => {
            let digits = after_type(text).strip_prefix("0x")?.split(' ').next()?;
            i128::from_str_radix(digits, 16).ok()
        }
    };
    value.number.or_else(|| from_text().map(Number::Integer))
}

/// Past a pointer's `(int *) `.
fn after_type(text: &str) -> &str {
    let address = text.find(") 0x").filter(|_| text.starts_with('('));
    address.map_or(text, |at| &text[at + 2..])
}

/// The characters of a string as any language prints it, up to its first zero.
fn unquoted(text: &str) -> Option<String> {
    let start = match text.starts_with("0x") {
        true => text.find('"')?,
        false => 0,
    };
    let (mut rest, mut plain) = (text[start..].chars().peekable(), String::new());
    let quote = rest.next().filter(|it| ['"', '\''].contains(it))?;
    while let Some(next) = rest.next() {
        let character = match next {
            // Fortran doubles it.
            _ if next == quote && rest.next_if_eq(&quote).is_none() => break,
            '\\' => match rest.next()? {
                'n' => '\n',
                't' => '\t',
                '0' if rest.clone().take(2).eq(['0', '0']) => break,
                kept @ ('"' | '\'' | '\\') => kept,
                other => {
                    plain.push('\\');
                    other
                }
            },
            _ => next,
        };
        plain.push(character);
    }
    Some(plain)
}

enum Argument {
    Word(u64),
    Real(f64),
}

/// By the C library, so that numbers look as they do in the program's own output.
#[allow(unsafe_code)]
fn c_format(conversion: &Conversion, argument: Argument) -> Option<String> {
    let letters = match argument {
        Argument::Word(_) => "diuxXo",
        Argument::Real(_) => "fFeEgGaA",
    };
    let has_only_flags = conversion.flags.chars().all(|it| "-+ #0".contains(it));
    (has_only_flags && letters.contains(conversion.letter)).then_some(())?;
    let wide = Conversion {
        bits: 64,
        ..conversion.clone()
    };
    let (format, mut text) = (
        CString::new(wide.to_string()).ok()?,
        [0u8; MAX_NUMBER_BYTES],
    );
    let (to, room) = (text.as_mut_ptr().cast(), text.len());
    // SAFETY: the format is one conversion for just this type, and at most `room` bytes are written.
    let length = unsafe {
        match argument {
            Argument::Word(word) => libc::snprintf(to, room, format.as_ptr(), word),
            Argument::Real(real) => libc::snprintf(to, room, format.as_ptr(), real),
        }
    };
    Some(String::from_utf8_lossy(text.get(..usize::try_from(length).ok()?)?).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(text: &str, number: Option<Number>, spec: (&str, u8, Option<u8>, char)) -> String {
        let conversion = Conversion {
            flags: spec.0.to_owned(),
            width: spec.1,
            precision: spec.2,
            bits: 32,
            letter: spec.3,
        };
        let value = Value {
            text: text.to_owned(),
            number,
            ..Value::default()
        };
        let parts = [LogPart::Value(String::new(), Some(conversion))];
        format(&parts, [Ok(value)].into_iter()).text
    }

    #[test]
    fn numbers_are_converted_as_in_c() {
        let integer = |it| Some(Number::Integer(it));
        let real = |it: f64| Some(Number::Float(it.to_bits()));
        for (number, spec, expected) in [
            (integer(-7), ("0", 4, None, 'd'), "-007"),
            (integer(1 << 40), ("", 0, None, 'd'), "1099511627776"),
            (integer(-1), ("#", 0, None, 'x'), "0xffffffff"),
            (integer(65), ("", 2, None, 'c'), " A"),
            (integer(3), ("", 0, Some(1), 'f'), "3.0"),
            (real(2.9), ("", 0, None, 'd'), "2"),
            (real(1e-7), ("-", 7, None, 'g'), "1e-07  "),
            (real(f64::NAN), ("", 0, None, 'd'), "as printed"),
        ] {
            assert_eq!(shown("as printed", number, spec), expected);
        }
        assert_eq!(
            shown("", real(f64::MAX), ("", 255, Some(255), 'f')).len(),
            565
        );
    }

    #[test]
    fn other_values_give_what_the_conversion_asks_for_or_stay_as_printed() {
        for (text, letter, expected) in [
            (r#"0x4006 <name> "a \"b\"\n""#, 's', "a \"b\"\n"),
            (r#""ab\000\000x""#, 's', "ab"),
            ("'it''s', ' ' <repeats 20 times>", 's', "it's"),
            (".TRUE.", 'd', "1"),
            ("(int (*)(void)) 0x40 <f>", 'p', "0x40"),
            ("{x = 1}", 'd', "{x = 1}"),
            ("1", 'n', "1"),
        ] {
            assert_eq!(shown(text, None, ("", 0, None, letter)), expected);
        }
    }
}
