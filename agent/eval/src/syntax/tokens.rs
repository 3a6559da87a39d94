//! The words, numbers and signs of an expression.

use super::{Literal, syntax_error};
use crate::error::Result;

/// Longer ones first.
const SIGNS: [&str; 47] = [
    "<<=", ">>=", "->", "::", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||", "+=", "-=", "*=",
    "/=", "%=", "&=", "|=", "^=", "++", "--", "+", "-", "*", "/", "%", "&", "|", "^", "~", "!",
    "<", ">", "=", "?", ":", "@", ".", ",", "(", ")", "[", "]", "{", "}", ";",
];

const DOTTED: [(&str, &str); 12] = [
    (".eq.", "=="),
    (".ne.", "!="),
    (".lt.", "<"),
    (".le.", "<="),
    (".gt.", ">"),
    (".ge.", ">="),
    (".and.", "&&"),
    (".or.", "||"),
    (".not.", ".not."),
    (".eqv.", ".eqv."),
    (".neqv.", ".neqv."),
    (".xor.", ".neqv."),
];

#[derive(Clone, Debug, PartialEq)]
pub enum Token {
    Literal(Literal),
    Word(String),
    Dollar(String),
    Sign(&'static str),
}

/// Each token with the place where it starts.
pub fn split(text: &str, is_fortran: bool) -> Result<Vec<(usize, Token)>> {
    let (mut tokens, mut rest) = (Vec::new(), text.trim_start());
    while !rest.is_empty() {
        let next = is_fortran.then(|| fortran(rest)).flatten();
        let Some((token, length)) = next.or_else(|| common(rest, is_fortran)) else {
            return syntax_error(rest);
        };
        tokens.push((text.len() - rest.len(), token));
        rest = rest[length..].trim_start();
    }
    Ok(tokens)
}

fn starts_like(text: &str, start: &str) -> bool {
    (text.get(..start.len())).is_some_and(|own| own.eq_ignore_ascii_case(start))
}

fn word_length(text: &str) -> usize {
    let is_letter = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '$');
    text.find(|c| !is_letter(c)).unwrap_or(text.len())
}

fn fortran(text: &str) -> Option<(Token, usize)> {
    let mut signs = DOTTED.into_iter().chain([("**", "**"), ("/=", "!=")]);
    if let Some((written, sign)) = signs.find(|(written, _)| starts_like(text, written)) {
        return Some((Token::Sign(sign), written.len()));
    }
    for (written, truth) in [(".true.", true), (".false.", false)] {
        if starts_like(text, written) {
            return Some((Token::Literal(Literal::Truth(truth)), written.len()));
        }
    }
    let quote = text.bytes().next().filter(|byte| b"'\"".contains(byte))?;
    let (mut content, mut rest) = (Vec::new(), &text.as_bytes()[1..]);
    loop {
        rest = match rest {
            [one, two, rest @ ..] if (*one, *two) == (quote, quote) => rest,
            [one, rest @ ..] if *one == quote => {
                return Some((
                    Token::Literal(Literal::Text(content)),
                    text.len() - rest.len(),
                ));
            }
            _ => {
                content.push(*rest.first()?);
                rest = &rest[1..];
                continue;
            }
        };
        content.push(quote);
    }
}

fn common(text: &str, is_fortran: bool) -> Option<(Token, usize)> {
    let length = word_length(text);
    match text.as_bytes() {
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => {
            number(text, is_fortran).map(|(literal, length)| (Token::Literal(literal), length))
        }
        [b'"' | b'\'', ..] => quoted(text),
        [b'$', ..] => Some((Token::Dollar(text[1..length].to_owned()), length)),
        _ if length > 0 => Some((Token::Word(text[..length].to_owned()), length)),
        _ => {
            let sign = SIGNS.into_iter().find(|sign| text.starts_with(sign))?;
            Some((Token::Sign(sign), sign.len()))
        }
    }
}

/// A string, a character, or a name in single quotes such as that of a file.
fn quoted(text: &str) -> Option<(Token, usize)> {
    let (bytes, mut content, mut at) = (text.as_bytes(), Vec::new(), 1);
    while *bytes.get(at)? != bytes[0] {
        let (byte, length) = match bytes[at] {
            b'\\' => escape(&text[at + 1..]).map(|(byte, length)| (byte, length + 1))?,
            byte => (byte, 1),
        };
        content.push(byte);
        at += length;
    }
    let token = match (bytes[0], &content[..]) {
        (b'"', _) => Token::Literal(Literal::Text(content)),
        (_, &[only]) => Token::Literal(Literal::Character(only)),
        (_, []) => return None,
        _ => Token::Word(String::from_utf8(content).ok()?),
    };
    Some((token, at + 1))
}

fn escape(text: &str) -> Option<(u8, usize)> {
    let digits = |text: &str, radix, most| {
        let count = text
            .chars()
            .take(most)
            .take_while(|c| c.is_digit(radix))
            .count();
        Some((u8::from_str_radix(&text[..count], radix).ok()?, count))
    };
    let byte = match text.bytes().next()? {
        b'0'..=b'7' => return digits(text, 8, 3),
        b'x' => return digits(&text[1..], 16, 2).map(|(byte, count)| (byte, count + 1)),
        b'a' => 7,
        b'b' => 8,
        b't' => 9,
        b'n' => 10,
        b'v' => 11,
        b'f' => 12,
        b'r' => 13,
        b'e' => 27,
        other => other,
    };
    Some((byte, 1))
}

fn number(text: &str, is_fortran: bool) -> Option<(Literal, usize)> {
    let radix = [("0x", 16), ("0b", 2)]
        .into_iter()
        .find(|(start, _)| starts_like(text, start));
    let digits_from = |start: usize, radix| {
        start
            + text[start..]
                .chars()
                .take_while(|c| c.is_digit(radix))
                .count()
    };
    let whole = radix.map_or_else(|| digits_from(0, 10), |(_, radix)| digits_from(2, radix));
    let mut end = whole;
    if radix.is_none() {
        // In `1.eq.2`, the point belongs to the operator.
        if text[end..].starts_with('.') && !(is_fortran && fortran(&text[end..]).is_some()) {
            end = digits_from(end + 1, 10);
        }
        let marks: &[char] = if is_fortran {
            &['e', 'E', 'd', 'D']
        } else {
            &['e', 'E']
        };
        if let Some(exponent) = text[end..].strip_prefix(marks) {
            end = digits_from(end + 1 + usize::from(exponent.starts_with(['+', '-'])), 10);
        }
    }
    let length = end + word_length(&text[end..]);
    let (written, suffix) = (&text[..end], text[end..length].to_ascii_lowercase());
    // A kind with a name, such as `_dp`, is taken as 8.
    let kind = suffix.strip_prefix('_').filter(|_| is_fortran);
    let kind = kind.map(|kind| if kind == "4" { 4 } else { 8 });
    if end > whole {
        let value = written.replace(['d', 'D'], "e").parse().ok()?;
        let size = match &suffix[..] {
            "f" => 4,
            "" | "l" => 8,
            _ => kind?,
        };
        return Some((Literal::Real { value, size }, length));
    }
    let (digits, radix) = match radix {
        Some((_, radix)) => (&written[2..], radix),
        None => (
            written,
            if written.starts_with('0') && !is_fortran {
                8
            } else {
                10
            },
        ),
    };
    let value = i128::from(u64::from_str_radix(digits, radix).ok()?);
    let (is_unsigned, is_long) = match &suffix[..] {
        "" => (false, false),
        "u" => (true, false),
        "l" | "ll" => (false, true),
        "ul" | "lu" | "ull" | "llu" => (true, true),
        _ => (false, kind? == 8),
    };
    let types = [(4, true), (4, false), (8, true), (8, false)];
    let (size, is_signed) = types.into_iter().find(|&(size, is_signed)| {
        value < 1 << (size * 8 - u64::from(is_signed))
            && (size == 8 || !is_long)
            && if is_signed {
                !is_unsigned
            } else {
                is_unsigned || radix != 10 || size == 8
            }
    })?;
    Some((
        Literal::Integer {
            value,
            size,
            is_signed,
        },
        length,
    ))
}
