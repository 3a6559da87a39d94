//! gdb's `x`: memory in a format of the user's choice.

use whyhang_model::debug::EvalError;
use whyhang_model::{Value, printable};

use crate::error::Result;
use crate::evaluation::Evaluator;
use crate::expression::Expression;
use crate::formatting::{self, ValueStyle};
use crate::locations::Location;
use crate::objects::{Object, ObjectReader};
use crate::state::{FrameContext, RankState};
use crate::types::{BaseClass, Real, Type};

const MAX_UNITS: u64 = 4096;
const STRING_BYTES: usize = 200;

/// What the next `x` takes over from the last.
#[derive(Clone, Copy)]
pub struct Examined {
    next: Option<u64>,
    count: u64,
    letter: char,
    unit: u64,
}

impl Default for Examined {
    fn default() -> Self {
        Self {
            next: None,
            count: 1,
            letter: 'x',
            unit: 4,
        }
    }
}

/// `text` is such as `/4gx &a`. The value's text may have several lines.
pub fn examine(text: &str, last: &mut Examined, context: &FrameContext) -> Result<Value> {
    let state = RankState::new(context);
    let (mut own, mut text, mut is_backwards) = (*last, text.trim(), false);
    own.count = if text.is_empty() { own.count } else { 1 };
    if let Some(rest) = text.strip_prefix('/') {
        is_backwards = rest.starts_with('-');
        let rest = &rest[is_backwards.into()..];
        let end = rest.find(|it: char| !it.is_ascii_alphanumeric());
        let (format, rest) = rest.split_at(end.unwrap_or(rest.len()));
        own.read_format(format)?;
        text = rest.trim();
    }
    let mut address = match text {
        "" => own.next.ok_or(EvalError::AddressNeeded)?,
        _ => address_of(&state, text)?,
    };
    if is_backwards && own.letter == 's' {
        return Err(EvalError::UnknownMemoryFormat("-s".to_owned()));
    } else if is_backwards {
        address = address.wrapping_sub(own.count * own.unit);
    }
    state.memory(address, 1)?;
    let (value, end) = own.show(&state, address);
    own.next = Some(if is_backwards { address } else { end });
    *last = own;
    Ok(value)
}

/// A pointer or an integer holds the address. Anything else lies at it.
fn address_of(state: &RankState, text: &str) -> Result<u64> {
    let object = Evaluator::new(state).operand(&*Expression::parse(text)?.tree(state)?)?;
    let objects = ObjectReader { state };
    let object = objects.held_pointer(&object)?.unwrap_or(object);
    let object = objects.contents(&object)?.map_or(object, |it| it.elements);
    match (object.ty.is_scalar(), object.ty.class()) {
        (false, _) | (_, Some(BaseClass::Real(_) | BaseClass::Complex(_))) => {
            object.location.address()
        }
        _ => Ok(objects.whole_number(&object)? as u64),
    }
}

impl Examined {
    fn read_format(&mut self, format: &str) -> Result<()> {
        let letters = format.trim_start_matches(|it: char| it.is_ascii_digit());
        let digits = &format[..format.len() - letters.len()];
        if !digits.is_empty() {
            let count = digits.parse().ok().filter(|&it| it <= MAX_UNITS);
            self.count = count.ok_or(EvalError::TooManyElements { limit: MAX_UNITS })?;
        }
        let mut unit = None;
        for letter in letters.chars() {
            match "bhwg".find(letter) {
                Some(power) => unit = Some(1 << power),
                None if "xzotduacfs".contains(letter) => self.letter = letter,
                None => return Err(EvalError::UnknownMemoryFormat(letter.into())),
            }
        }
        self.unit = match (self.letter, unit) {
            ('a', _) => 8,
            ('s', _) | ('c', None) => 1,
            // A float is far more often a double here than the last unit's size.
            ('f', None) if self.unit != 4 || letters.contains('f') => 8,
            (_, unit) => unit.unwrap_or(self.unit),
        };
        Ok(())
    }

    /// With the address that follows.
    fn show(&self, state: &RankState, mut address: u64) -> (Value, u64) {
        let per_line = match (self.letter, self.unit) {
            ('s', _) => 1,
            ('c', _) | (_, 1 | 2) => 8,
            (_, 4) => 4,
            _ => 2,
        };
        let mut value = Value::default();
        for index in 0..self.count {
            if index % per_line == 0 {
                let label = state.label(address).map(|it| format!(" <{it}>"));
                let label = printable(&label.unwrap_or_default());
                value.text += if index > 0 { "\n" } else { "" };
                value.text += &format!("{address:#x}{label}:");
            }
            value.text += "  ";
            match self.unit_at(state, address) {
                Ok((text, length)) => {
                    value.text += &text;
                    address = address.wrapping_add(length);
                }
                Err(error) => {
                    value.errors.push((value.text.len(), error));
                    break;
                }
            }
        }
        (value, address)
    }

    /// With its length in bytes.
    fn unit_at(&self, state: &RankState, address: u64) -> Result<(String, u64)> {
        let integer = Type::integer(self.unit, true);
        let (ty, format) = match (self.letter, self.unit) {
            ('s', _) => {
                state.memory(address, 1)?;
                let bytes = state.readable(address, STRING_BYTES);
                let end = memchr::memchr(0, &bytes);
                let text = formatting::quoted(&bytes[..end.unwrap_or(bytes.len())], end.is_none());
                return Ok((text, end.map_or(bytes.len(), |end| end + 1) as u64));
            }
            ('f', 4) => (Type::real(Real::Single), None),
            ('f', 8) => (Type::real(Real::Double), None),
            ('f', _) => (integer, None),
            ('x', _) => (integer, Some('z')),
            (letter, _) => (integer, Some(letter)),
        };
        let is_binary = format == Some('t');
        let object = Ok(Object::new(ty, Location::Memory(address)));
        let objects = ObjectReader { state };
        let text = formatting::value(&objects, object, format, ValueStyle::Brief, "")?.text;
        let width = if is_binary { 8 * self.unit as usize } else { 0 };
        Ok((format!("{text:0>width$}"), self.unit))
    }
}
