//! Whole arrays: made from lists, combined element by element, and reduced.

use whyhang_arrays::floats;
use whyhang_arrays::{Array, Element, Extreme, Function, Item, Operator};
use whyhang_model::debug::EvalError;
use whyhang_model::debug::array::Notation;

use super::data::{Datum, Heap, Kind, Result, within_limit};
use super::promotion;
use super::views::View;

const MAX_NESTING: usize = 8;
const INTEGER: Element = Element::Signed(8);

pub fn encode(item: Item, element: Element, bytes: &mut Vec<u8>) {
    let (integer, re, im) = match item {
        Item::Integer(value) => (value, value as f64, 0.0),
        Item::Real(value) => (value as i128, value, 0.0),
        Item::Complex(re, im) => (re as i128, re, im),
    };
    match element {
        Element::Real(real) => bytes.extend(floats::bytes(real, re)),
        Element::Complex(real) => {
            bytes.extend([re, im].iter().flat_map(|&it| floats::bytes(real, it)))
        }
        Element::Boolean(_) => bytes.push((re != 0.0).into()),
        _ => bytes.extend(&integer.to_le_bytes()[..element.size()]),
    }
}

fn is_integer(element: Element) -> bool {
    !matches!(element, Element::Real(_) | Element::Complex(_))
}

fn as_float(array: Array) -> Result<Array> {
    Ok(match is_integer(array.element()) {
        true => array.map(Function::Convert(Element::DOUBLE))?,
        false => array,
    })
}

fn constant(value: f64) -> Array {
    Array::scalar(Item::Real(value), Element::DOUBLE, Notation::Python)
}

/// None for a name that is no function of each element.
pub fn function_named(name: &str) -> Option<Function> {
    Some(match name {
        "abs" | "absolute" | "fabs" => Function::Abs,
        "sqrt" => Function::Sqrt,
        "exp" => Function::Exp,
        "log" => Function::Log,
        "log10" => Function::Log10,
        "floor" => Function::Floor,
        "ceil" => Function::Ceil,
        "isnan" => Function::IsNan,
        "isinf" => Function::IsInfinite,
        "isfinite" => Function::IsFinite,
        "real" => Function::RealPart,
        "imag" => Function::ImaginaryPart,
        "logical_not" => Function::Not,
        _ => return None,
    })
}

impl Heap<'_> {
    /// Of an array, of a number, or of a sequence of numbers or of such sequences.
    pub fn array(&self, datum: &Datum) -> Result<Array> {
        let datum = self.resolve(datum)?;
        Ok(match (datum.item(), datum) {
            (Some((item, element)), _) => Array::scalar(item, element, Notation::Python),
            (_, Datum::Computed(array)) => array,
            (_, other) => self.view(&other)?.array()?,
        })
    }

    /// It copies what does not lie in memory as one.
    pub fn view(&self, datum: &Datum) -> Result<View> {
        if let Datum::View(view) = datum {
            return Ok(view.clone());
        } else if let (Datum::Computed(array), Some(shape)) = (datum, self.shape(datum)) {
            let (count, element) = (within_limit(array.shape().count())?, array.element());
            let bytes = array.bytes(self.memory(), 0, count as u32, element)?;
            return Ok(View::of_bytes(bytes, element, &shape));
        }
        let (mut shape, mut level) = (Vec::new(), vec![self.resolve(datum)?]);
        let unfit = || EvalError::NotNumbers {
            ty: self.type_name(datum),
        };
        while level.iter().any(|it| it.item().is_none()) {
            let count = self.length(&level[0]).map_err(|_| unfit())?;
            within_limit(count.saturating_mul(level.len() as u64))?;
            let mut inner = Vec::new();
            for part in &level {
                let fits = shape.len() < MAX_NESTING
                    && (part.is_array() || matches!(part, Datum::Sequence(..)))
                    && self.length(part) == Ok(count);
                fits.then_some(()).ok_or_else(unfit)?;
                for item in self.elements(part)? {
                    inner.push(self.resolve(&item)?);
                }
            }
            shape.push(count);
            level = inner;
        }
        let items = Vec::from_iter(level.iter().filter_map(Datum::item));
        let width = |element: &Element| match element {
            Element::Complex(_) => 33,
            Element::Real(_) => 32,
            _ => element.size(),
        };
        let element = match items.iter().map(|it| it.1).max_by_key(width) {
            Some(Element::Real(_)) => Element::DOUBLE,
            widest => widest.unwrap_or(INTEGER),
        };
        let mut bytes = Vec::new();
        items
            .iter()
            .for_each(|it| encode(it.0, element, &mut bytes));
        Ok(View::of_bytes(bytes, element, &shape))
    }

    /// One without axes is a number.
    pub fn computed(&self, array: Array) -> Result<Datum> {
        if !array.shape().axes.is_empty() {
            return Ok(Datum::Computed(array));
        }
        let item = array.items(self.memory(), 0, 1)?.pop();
        Ok(Datum::of_item(
            item.ok_or(EvalError::NoElements)?,
            array.element(),
        ))
    }

    /// `u[u > 0]`
    pub fn masked(&self, view: &View, mask: &Array) -> Result<Datum> {
        const PIECE: u32 = 1 << 14;
        let (array, mut bytes) = (view.array()?, Vec::new());
        array.clone().zip(Operator::And, mask.clone())?;
        for start in (0..array.shape().count()).step_by(PIECE as usize) {
            let [items, truths] = [&array, mask].map(|it| it.items(self.memory(), start, PIECE));
            let passing = items?
                .into_iter()
                .zip(truths?)
                .filter(|it| it.1 != Item::Integer(0));
            passing.for_each(|(item, _)| encode(item, view.element, &mut bytes));
            within_limit((bytes.len() / view.element.size()) as u64)?;
        }
        let count = (bytes.len() / view.element.size()) as u64;
        Ok(Datum::View(View::of_bytes(bytes, view.element, &[count])))
    }

    /// As NumPy does it, but arrays of different shapes are not broadcast.
    pub fn elementwise(&self, operator: &str, left: &Datum, right: &Datum) -> Result<Datum> {
        let (a, b) = (self.array(left)?, self.array(right)?);
        let is_pythons = |it: &Datum| it.item().is_some() && !matches!(it, Datum::Single(_));
        let common = promotion::common(
            (a.element(), is_pythons(left)),
            (b.element(), is_pythons(right)),
        );
        // Integers are computed exactly, and then wrap around as their type does.
        let working = if is_integer(common) {
            Element::Signed(16)
        } else {
            common
        };
        let (a, b) = (
            a.map(Function::Convert(working))?,
            b.map(Function::Convert(working))?,
        );
        let wrapped = |result: Array| match is_integer(common) && result.element() != Element::TRUTH
        {
            true => self.computed(result.map(Function::Convert(common))?),
            false => self.computed(result),
        };
        let operator = match operator {
            "+" => Operator::Add,
            "-" => Operator::Subtract,
            "*" => Operator::Multiply,
            "**" => Operator::Power,
            "&" => Operator::BitAnd,
            "|" => Operator::BitOr,
            "^" => Operator::BitXor,
            "==" => Operator::Equal,
            "!=" => Operator::Unequal,
            "<" => Operator::Less,
            ">" => Operator::Greater,
            "<=" => Operator::AtMost,
            ">=" => Operator::AtLeast,
            "minimum" => Operator::Min,
            "maximum" => Operator::Max,
            "/" => return self.computed(as_float(a)?.zip(Operator::Divide, b)?),
            "%" | "//" => {
                // C's remainder has the sign of the left side, and Python's that of the right.
                let rest = a.clone().zip(Operator::Remainder, b.clone())?;
                let is_opposed = as_float(rest.clone())?.zip(Operator::Multiply, b.clone())?;
                let is_opposed = is_opposed.zip(Operator::Less, constant(0.0))?;
                let rest = rest.zip(
                    Operator::Add,
                    is_opposed.zip(Operator::Multiply, b.clone())?,
                )?;
                return wrapped(match operator {
                    "%" => rest,
                    _ => a.zip(Operator::Subtract, rest)?.zip(Operator::Divide, b)?,
                });
            }
            "@" if a.shape().axes.len() == 1 && b.shape().axes.len() == 1 => {
                return wrapped(self.array(&self.sum(&a.zip(Operator::Multiply, b)?, None)?)?);
            }
            _ => return Err(self.unfit(operator, &[left, right])),
        };
        wrapped(a.zip(operator, b)?)
    }

    fn sum(&self, array: &Array, mask: Option<&Array>) -> Result<Datum> {
        Ok(Datum::of_item(
            array.sum(self.memory(), mask)?,
            Element::DOUBLE,
        ))
    }

    /// Over all elements. None for a name that is no reduction.
    pub fn reduce(&self, name: &str, operand: &Datum) -> Option<Result<Datum>> {
        let (skips_nans, name) = (name.starts_with("nan"), name.trim_start_matches("nan"));
        let which = if name.contains("min") {
            Extreme::Minimum
        } else {
            Extreme::Maximum
        };
        let memory = self.memory();
        let work: &dyn Fn(&Array, Option<&Array>) -> Result<Datum> = match name {
            "sum" | "fsum" => &|array, mask| self.sum(array, mask),
            "mean" => &|array, mask| {
                let count = mask.map_or(Ok(array.shape().count()), |it| it.count(memory))?;
                self.elementwise("/", &self.sum(array, mask)?, &Datum::Float(count as f64))
            },
            "norm" => &|array, mask| {
                let sizes = array
                    .clone()
                    .map(Function::Abs)?
                    .map(Function::Convert(Element::DOUBLE))?;
                let squares = self.sum(&sizes.zip(Operator::Power, constant(2.0))?, mask)?;
                Ok(Datum::Float(squares.real().unwrap_or_default().sqrt()))
            },
            "min" | "max" | "amin" | "amax" | "minval" | "maxval" => &|array, mask| {
                Ok(Datum::of_item(
                    array.extreme(which, memory, mask)?.0,
                    array.element(),
                ))
            },
            "argmin" | "argmax" => {
                &|array, mask| Ok(Datum::Int(array.extreme(which, memory, mask)?.1.into()))
            }
            "minloc" | "maxloc" => &|array, mask| {
                let offsets = array.shape().offsets(array.extreme(which, memory, mask)?.1);
                Ok(match offsets[..] {
                    [only] => Datum::Int(only.into()),
                    _ => Datum::made(Kind::Tuple, offsets.iter().map(|&it| Datum::Int(it.into()))),
                })
            },
            "count" | "count_nonzero" => &|array, _| Ok(Datum::Int(array.count(memory)?.into())),
            "any" => &|array, _| Ok(Datum::Bool(array.any(memory)?)),
            "all" => &|array, _| Ok(Datum::Bool(array.all(memory)?)),
            _ => return None,
        };
        Some(self.array(operand).and_then(|array| {
            let numbers = || array.clone().map(Function::IsNan)?.map(Function::Not);
            // As in Fortran, these give a NaN only if there is nothing else.
            let is_fortrans = name.ends_with("val") || name.ends_with("loc");
            let skips_nans = skips_nans || (is_fortrans && numbers()?.any(memory)?);
            work(&array, skips_nans.then(numbers).transpose()?.as_ref())
        }))
    }
}
