//! Characters and strings, with what a terminal would interpret written as escapes.

use whyhang_model::debug::EvalError;
use whyhang_model::steers_terminal;

use super::{DEFAULT_ELEMENTS, MAX_REPEATS, Printer};
use crate::error::Result;
use crate::locations::Location;
use crate::types::integers::unsigned;

/// How far an array is read to count a character that repeats.
const MAX_BYTES: u64 = 1 << 20;

/// A character, or a unit that is none.
type Letter = std::result::Result<char, u32>;

fn letters(bytes: &[u8], width: u64) -> Vec<Letter> {
    if width > 1 {
        let units = bytes
            .chunks_exact(width as usize)
            .map(|unit| unsigned(unit) as u32);
        return units.map(|unit| char::from_u32(unit).ok_or(unit)).collect();
    }
    let chunks = bytes.utf8_chunks().flat_map(|chunk| {
        let invalid = chunk.invalid().iter().map(|&byte| Err(byte.into()));
        chunk.valid().chars().map(Ok).chain(invalid)
    });
    chunks.collect()
}

fn escaped(letter: Letter, quote: char) -> String {
    match letter {
        Ok(letter) if letter == quote || letter == '\\' => format!("\\{letter}"),
        Ok(letter @ '\x07'..='\r') => format!("\\{}", &"abtnvfr"[letter as usize - 7..][..1]),
        Ok(letter) if steers_terminal(letter) => letter
            .to_string()
            .bytes()
            .map(|byte| format!("\\{byte:03o}"))
            .collect(),
        Ok(letter) => letter.to_string(),
        Err(unit @ ..512) => format!("\\{unit:03o}"),
        Err(unit) => format!("\\x{unit:x}"),
    }
}

fn prefix(width: u64) -> &'static str {
    match width {
        1 => "",
        2 => "u",
        _ => "L",
    }
}

pub fn character(unit: u32, width: u64) -> String {
    let letter = letters(&unit.to_le_bytes()[..width as usize], width)[0];
    format!("{}'{}'", prefix(width), escaped(letter, '\''))
}

/// As C writes it.
pub fn quoted(bytes: &[u8], is_cut: bool) -> String {
    string(&letters(bytes, 1), 1, '"', is_cut, DEFAULT_ELEMENTS)
}

fn string(letters: &[Letter], width: u64, quote: char, is_cut: bool, most: u64) -> String {
    let (mut segments, mut is_open, mut shown) = (Vec::<String>::new(), false, 0);
    for run in letters.chunk_by(|one, next| one == next) {
        if shown >= most as usize {
            break;
        }
        shown += run.len();
        if run.len() > MAX_REPEATS as usize {
            segments.push(format!(
                "'{}' <repeats {} times>",
                escaped(run[0], '\''),
                run.len()
            ));
            is_open = false;
            continue;
        }
        let mut segment = segments
            .pop_if(|_| is_open)
            .unwrap_or(format!("{quote}{quote}"));
        segment.insert_str(segment.len() - 1, &escaped(run[0], quote).repeat(run.len()));
        segments.push(segment);
        is_open = true;
    }
    if segments.is_empty() {
        segments.push(format!("{quote}{quote}"));
    }
    let more = if is_cut || shown < letters.len() {
        "..."
    } else {
        ""
    };
    format!("{}{}{more}", prefix(width), segments.join(", "))
}

impl Printer<'_> {
    fn quote(&self) -> char {
        if self.objects.state.is_fortran() {
            '\''
        } else {
            '"'
        }
    }

    /// A `std::string` or a Fortran string.
    pub(super) fn counted_string(&mut self, at: &Location, length: u64, width: u64) -> Result<()> {
        let read = (length.saturating_mul(width)).min(MAX_BYTES);
        let letters = letters(&self.objects.read(at, read)?, width);
        self.text += &string(
            &letters,
            width,
            self.quote(),
            read / width < length,
            self.limits.elements,
        );
        Ok(())
    }

    /// An array of characters, less the zero at its end.
    pub(super) fn string_in_array(&mut self, at: &Location, length: u64, width: u64) -> Result<()> {
        let last = at.part((length - 1).wrapping_mul(width) as i64, width);
        let ends_in_zero = unsigned(&self.objects.read(&last, width)?) == 0;
        self.counted_string(at, length - u64::from(ends_in_zero), width)
    }

    pub(super) fn terminated_string(&mut self, address: u64, width: u64) {
        let (limit, unit) = (
            (self.limits.elements * width).min(MAX_BYTES) as usize,
            width as usize,
        );
        let bytes = self.objects.state.readable(address, limit + unit);
        let end = bytes
            .chunks_exact(unit)
            .position(|unit| unsigned(unit) == 0);
        let length = end.map_or(bytes.len().min(limit), |end| end * unit);
        if end.is_some() || length > 0 {
            let is_cut = end.is_none() && bytes.len() > limit;
            self.text += &string(
                &letters(&bytes[..length], width),
                width,
                self.quote(),
                is_cut,
                self.limits.elements,
            );
        }
        if end.is_none() && bytes.len() < limit {
            self.error(EvalError::Unreadable(address.wrapping_add(length as u64)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_string_cannot_steer_the_terminal() {
        let letters = letters("é\x1b[2J\u{9b}\u{202e}\"".as_bytes(), 1);
        assert_eq!(
            string(&letters, 1, '"', false, DEFAULT_ELEMENTS),
            r#""é\033[2J\302\233\342\200\256\"""#
        );
    }
}
