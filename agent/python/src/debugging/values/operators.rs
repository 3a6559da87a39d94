//! Truth, comparisons, arithmetic and subscripts, by Python's rules for its own types.

use std::cmp::Ordering;

use whyhang_arrays::{Element, Function, Item};
use whyhang_model::debug::{EvalError, PythonError};

use super::data::{Datum, Heap, Kind, MAX_ITEMS, Result, within_limit};
use super::views::{Span, Subscript};

/// A list may hold itself.
const MAX_NESTING: usize = 16;

impl Heap<'_> {
    pub fn truth(&self, datum: &Datum) -> Result<bool> {
        let datum = self.resolve(datum)?;
        Ok(match (&datum, datum.item()) {
            (Datum::None, _) => false,
            (_, Some((Item::Complex(re, im), _))) => re != 0.0 || im != 0.0,
            (_, Some(_)) => datum.real() != Some(0.0),
            (Datum::View(_) | Datum::Computed(_), _) => match self.array(&datum)? {
                array if array.shape().count() == 1 => array.any(self.memory())?,
                _ => return Err(EvalError::ArrayAsCondition),
            },
            (&Datum::Object(object), _) => {
                let has = |name| {
                    self.objects()
                        .class_member(self.objects().type_of(object)?, name, 0)
                };
                match has("__bool__").or(has("__len__")) {
                    Some(_) => return Err(self.unfit("bool", &[&datum])),
                    None => true,
                }
            }
            _ => self.length(&datum)? > 0,
        })
    }

    /// What a `for` would give. `datum` is resolved.
    pub fn elements(&self, datum: &Datum) -> Result<Vec<Datum>> {
        match datum {
            Datum::Sequence(_, items) => self.items(items),
            &Datum::Dict(object) => Ok(self
                .pairs(object, u64::MAX)?
                .into_iter()
                .map(|it| it.0)
                .collect()),
            Datum::View(_) | Datum::Computed(_) => {
                let (view, count) = (self.view(datum)?, within_limit(self.length(datum)?)?);
                if view.dimensions.len() == 1 {
                    let items = view.array()?.items(self.memory(), 0, count as u32)?;
                    return Ok(items
                        .into_iter()
                        .map(|it| Datum::of_item(it, view.element))
                        .collect());
                }
                let row = |index| Ok(Datum::View(view.part(&[Subscript::Index(index as i128)])?));
                (0..count).map(row).collect()
            }
            _ => Err(self.unfit("in", &[datum])),
        }
    }

    /// The value of a key in a dictionary.
    pub fn get(&self, dictionary: u64, key: &Datum) -> Result<Option<Datum>> {
        let key = self.resolve(key)?;
        for (own, value) in self.pairs(dictionary, u64::MAX)? {
            if self.order(&own, &key, 0) == Ok(Some(Ordering::Equal)) {
                return Ok(Some(value));
            }
        }
        Ok(None)
    }

    /// `of` is resolved, and no dictionary.
    pub fn subscripted(&self, of: &Datum, subscripts: &[Subscript]) -> Result<Datum> {
        let span = |length| match *subscripts {
            [Subscript::Index(index)] => Span::of_index(index, length),
            [Subscript::Slice(parts)] => Span::of_slice(parts, length),
            _ => Err(EvalError::SubscriptCount { dimensions: 1 }),
        };
        match of {
            Datum::View(_) | Datum::Computed(_) => {
                Ok(self.view(of)?.part(subscripts)?.simplified(self.memory())?)
            }
            Datum::Sequence(kind, items) if *kind != Kind::Set => {
                let part = items.part(span(items.len())?);
                Ok(match subscripts {
                    [Subscript::Index(_)] => self.items(&part)?.remove(0),
                    _ => Datum::Sequence(*kind, part),
                })
            }
            Datum::Text(text, length) => {
                let (characters, span) = (Vec::from_iter(text.chars()), span(*length)?);
                let part: Option<String> =
                    span.iter().map(|it| characters.get(it as usize)).collect();
                Ok(Datum::text(&part.ok_or(EvalError::Python(
                    PythonError::TooLarge { limit: MAX_ITEMS },
                ))?))
            }
            _ => Err(self.unfit("[]", &[of])),
        }
    }

    /// None if they are unequal and have no order. An error if only their own code could tell.
    fn order(&self, left: &Datum, right: &Datum, depth: usize) -> Result<Option<Ordering>> {
        let is_same = matches!((left, right), (Datum::Object(a), Datum::Object(b)) if a == b);
        let (left, right) = (self.resolve(left)?, self.resolve(right)?);
        if let Some((a, b)) = left.integer().zip(right.integer()) {
            return Ok(Some(a.cmp(&b)));
        } else if left.item().is_some() && right.item().is_some() {
            let holds = |operator| self.truth(&self.elementwise(operator, &left, &right)?);
            return Ok(match left.real().zip(right.real()) {
                _ if holds("==")? => Some(Ordering::Equal),
                numbers => numbers.and_then(|(a, b)| a.partial_cmp(&b)),
            });
        }
        let is_plain = |it: &Datum| !matches!(it, Datum::Object(_)) && !it.is_array();
        Ok(match (&left, &right) {
            _ if is_same => Some(Ordering::Equal),
            (Datum::None, Datum::None) => Some(Ordering::Equal),
            (Datum::None, _) | (_, Datum::None) => None,
            (Datum::Text(a, length), Datum::Text(b, other)) => {
                within_limit(*length.min(other))?;
                Some(a.cmp(b).then(length.cmp(other)))
            }
            (Datum::Sequence(kind, a), Datum::Sequence(other, b))
                if kind == other && *kind != Kind::Set && depth < MAX_NESTING =>
            {
                let (lengths, shorter) = (a.len().cmp(&b.len()), a.len().min(b.len()));
                for (a, b) in self
                    .items(&a.first(shorter))?
                    .iter()
                    .zip(self.items(&b.first(shorter))?)
                {
                    match self.order(a, &b, depth + 1)? {
                        Some(Ordering::Equal) => {}
                        unequal => return Ok(unequal),
                    }
                }
                Some(lengths)
            }
            _ if is_plain(&left)
                && is_plain(&right)
                && self.type_name(&left) != self.type_name(&right)
                && !matches!((&left, &right), (Datum::Dict(_), Datum::Dict(_))) =>
            {
                None
            }
            _ => return Err(self.unfit("==", &[&left, &right])),
        })
    }

    fn is_identical(&self, left: &Datum, right: &Datum) -> Result<bool> {
        if let (Datum::Object(a), Datum::Object(b)) = (left, right) {
            return Ok(a == b);
        }
        Ok(match (self.resolve(left)?, self.resolve(right)?) {
            (Datum::None, Datum::None) => true,
            (Datum::Bool(a), Datum::Bool(b)) => a == b,
            (Datum::None | Datum::Bool(_), _) | (_, Datum::None | Datum::Bool(_)) => false,
            _ => return Err(self.unfit("is", &[left, right])),
        })
    }

    fn contains(&self, all: &Datum, wanted: &Datum) -> Result<bool> {
        match (self.resolve(all)?, self.resolve(wanted)?) {
            (Datum::Text(text, length), Datum::Text(part, _)) => {
                Ok(text.contains(&*part) || within_limit(length).map(|_| false)?)
            }
            (Datum::Dict(object), _) => Ok(self.get(object, wanted)?.is_some()),
            (all, wanted) if all.is_array() => Ok(self
                .array(&self.elementwise("==", &all, &wanted)?)?
                .any(self.memory())?),
            (all, _) => {
                for item in self.elements(&all)? {
                    if self.order(&item, wanted, 0)? == Some(Ordering::Equal) {
                        return Ok(true);
                    }
                }
                Ok(false)
            }
        }
    }

    pub fn compare(&self, operator: &str, left: &Datum, right: &Datum) -> Result<Datum> {
        let (a, b) = (self.resolve(left)?, self.resolve(right)?);
        Ok(Datum::Bool(match operator {
            "is" | "is not" => self.is_identical(left, right)? == (operator == "is"),
            "in" | "not in" => self.contains(right, left)? == (operator == "in"),
            _ if a.is_array() || b.is_array() => return self.elementwise(operator, &a, &b),
            "==" | "!=" => {
                (self.order(left, right, 0)? == Some(Ordering::Equal)) == (operator == "==")
            }
            _ => match (self.order(left, right, 0)?, operator) {
                (Some(order), "<") => order.is_lt(),
                (Some(order), ">") => order.is_gt(),
                (Some(order), "<=") => order.is_le(),
                (Some(order), _) => order.is_ge(),
                (None, _) if a.real().and(b.real()).is_some() => false,
                (None, _) => return Err(self.unfit(operator, &[&a, &b])),
            },
        }))
    }

    pub fn unary(&self, operator: &str, operand: &Datum) -> Result<Datum> {
        if operator == "not" {
            return Ok(Datum::Bool(!self.truth(operand)?));
        }
        let operand = self.resolve(operand)?;
        match (operator, operand.integer()) {
            _ if operand.item().is_none() && !operand.is_array() => {
                Err(self.unfit(operator, &[&operand]))
            }
            ("+", _) => Ok(operand),
            ("-", Some(value)) => Ok(Datum::Int(value.wrapping_neg())),
            ("-", None) => match self.array(&operand)? {
                array if matches!(array.element(), Element::Real(_) | Element::Complex(_)) => {
                    self.computed(array.map(Function::Negate)?)
                }
                _ => self.elementwise("-", &Datum::Int(0), &operand),
            },
            (_, Some(value)) => Ok(Datum::Int(!value)),
            _ => match self.array(&operand)? {
                array if array.element() == Element::TRUTH => {
                    self.computed(array.map(Function::Not)?)
                }
                _ => self.elementwise("^", &operand, &Datum::Int(-1)),
            },
        }
    }

    pub fn binary(&self, operator: &str, left: &Datum, right: &Datum) -> Result<Datum> {
        let (left, right) = (self.resolve(left)?, self.resolve(right)?);
        let are_truths = matches!((&left, &right), (Datum::Bool(_), Datum::Bool(_)));
        match (&left, &right, left.integer().zip(right.integer())) {
            (.., Some((_, 0))) if matches!(operator, "/" | "//" | "%") => {
                Err(EvalError::DivisionByZero)
            }
            (.., Some(_)) if are_truths && "&|^".contains(operator) => {
                self.elementwise(operator, &left, &right)
            }
            (.., Some((a, b))) => {
                integers(operator, a, b).ok_or_else(|| self.unfit(operator, &[&left, &right]))
            }
            (Datum::Text(a, first), Datum::Text(b, second), _) if operator == "+" => {
                within_limit(first.saturating_add(*second))?;
                Ok(Datum::text(&format!("{a}{b}")))
            }
            (
                Datum::Sequence(kind @ (Kind::List | Kind::Tuple), a),
                Datum::Sequence(other, b),
                _,
            ) if operator == "+" && kind == other => {
                within_limit(a.len().saturating_add(b.len()))?;
                Ok(Datum::made(
                    *kind,
                    [self.items(a)?, self.items(b)?].concat(),
                ))
            }
            _ if left.is_array() || right.is_array() || left.item().and(right.item()).is_some() => {
                self.elementwise(operator, &left, &right)
            }
            _ => Err(self.unfit(operator, &[&left, &right])),
        }
    }
}

/// None where the result needs more than 127 bits. `b` is no zero divisor.
fn integers(operator: &str, a: i128, b: i128) -> Option<Datum> {
    let rest = || {
        a.checked_rem(b).map(|it| {
            if it != 0 && (it < 0) != (b < 0) {
                it + b
            } else {
                it
            }
        })
    };
    Some(Datum::Int(match operator {
        "+" => a.checked_add(b)?,
        "-" => a.checked_sub(b)?,
        "*" => a.checked_mul(b)?,
        "/" => return Some(Datum::Float(a as f64 / b as f64)),
        "//" => a.checked_sub(rest()?)?.checked_div(b)?,
        "%" => rest()?,
        "**" if b < 0 => return Some(Datum::Float((a as f64).powf(b as f64))),
        "**" => a.checked_pow(b.try_into().ok()?)?,
        "<<" => a.checked_mul(2i128.checked_pow(b.try_into().ok()?)?)?,
        ">>" => a >> u32::try_from(b.min(127)).ok()?,
        "&" => a & b,
        "|" => a | b,
        "^" => a ^ b,
        _ => return None,
    }))
}
