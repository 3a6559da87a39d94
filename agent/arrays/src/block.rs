//! The types of elements, and some consecutive elements in the form that is computed with.

use whyhang_model::debug::EvalError;
use whyhang_model::debug::array::{ElementClass, ElementType};

use crate::floats::{self, Real};

pub type Result<T> = std::result::Result<T, EvalError>;

/// Booleans and integers have so many bytes, from 1 to 16. All are little-endian.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Element {
    Boolean(u8),
    Signed(u8),
    Unsigned(u8),
    Real(Real),
    Complex(Real),
}

/// One number. A boolean is 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Item {
    Integer(i128),
    Real(f64),
    Complex(f64, f64),
}

pub enum Block {
    Truths(Vec<bool>),
    Integers(Vec<i128>),
    Reals(Vec<f64>),
    Complexes(Vec<(f64, f64)>),
}

impl Element {
    pub const TRUTH: Self = Self::Boolean(1);
    pub const DOUBLE: Self = Self::Real(Real::Double);

    pub fn size(self) -> usize {
        match self {
            Self::Boolean(size) | Self::Signed(size) | Self::Unsigned(size) => {
                size.clamp(1, 16).into()
            }
            Self::Real(real) => real.size() as usize,
            Self::Complex(real) => 2 * real.size() as usize,
        }
    }

    /// The nearest type that every front end knows.
    pub fn portable(self) -> Self {
        match self {
            Self::Boolean(_) => Self::TRUTH,
            Self::Signed(9..) | Self::Unsigned(9..) => Self::DOUBLE,
            Self::Signed(size) => Self::Signed(size.next_power_of_two()),
            Self::Unsigned(size) => Self::Unsigned(size.next_power_of_two()),
            Self::Real(real) => Self::Real(real.clamp(Real::Single, Real::Double)),
            Self::Complex(real) => Self::Complex(real.clamp(Real::Single, Real::Double)),
        }
    }

    pub(crate) fn described(self) -> ElementType {
        let class = match self.portable() {
            Self::Boolean(_) => ElementClass::Boolean,
            Self::Signed(_) => ElementClass::Signed,
            Self::Unsigned(_) => ElementClass::Unsigned,
            Self::Real(_) => ElementClass::Real,
            Self::Complex(_) => ElementClass::Complex,
        };
        let size = self.portable().size() as u8;
        ElementType { class, size }
    }

    /// What is left of an integer in this type.
    pub(crate) fn wrap(self, value: i128) -> i128 {
        let spare = 128 - 8 * self.size().min(16);
        match self {
            Self::Signed(_) => value << spare >> spare,
            _ => ((value as u128) << spare >> spare) as i128,
        }
    }
}

fn each<const N: usize, T>(bytes: &[u8], decode: impl Fn([u8; N]) -> T) -> Vec<T> {
    bytes.as_chunks().0.iter().map(|it| decode(*it)).collect()
}

fn reals(real: Real, bytes: &[u8]) -> Vec<f64> {
    match real {
        Real::Double => each(bytes, f64::from_le_bytes),
        Real::Single => each(bytes, |it| f32::from_le_bytes(it).into()),
        _ => (bytes.chunks_exact(real.size() as usize))
            .map(|it| floats::value(real, it))
            .collect(),
    }
}

pub fn map<T: Copy, U>(all: &[T], function: impl Fn(T) -> U) -> Vec<U> {
    all.iter().map(|&it| function(it)).collect()
}

impl Block {
    pub fn decode(element: Element, bytes: &[u8]) -> Self {
        let all = bytes.chunks_exact(element.size());
        match element {
            Element::Boolean(_) => Self::Truths(all.map(|it| floats::unsigned(it) != 0).collect()),
            Element::Signed(4) => Self::Integers(each(bytes, |it| i32::from_le_bytes(it).into())),
            Element::Signed(8) => Self::Integers(each(bytes, |it| i64::from_le_bytes(it).into())),
            Element::Signed(_) | Element::Unsigned(_) => {
                Self::Integers((all.map(|it| element.wrap(floats::unsigned(it) as i128))).collect())
            }
            Element::Real(real) => Self::Reals(reals(real, bytes)),
            Element::Complex(real) => {
                Self::Complexes(map(reals(real, bytes).as_chunks().0, |[re, im]| (re, im)))
            }
        }
    }

    /// Appends the elements as `element` holds them.
    pub fn encode(self, element: Element, bytes: &mut Vec<u8>) {
        let mut real = |real, value: f64| match real {
            Real::Double => bytes.extend(value.to_le_bytes()),
            Real::Single => bytes.extend((value as f32).to_le_bytes()),
            _ => bytes.extend(floats::bytes(real, value)),
        };
        match element {
            Element::Real(kind) => self.reals().into_iter().for_each(|it| real(kind, it)),
            Element::Complex(kind) => (self.complexes().into_iter())
                .flat_map(|(re, im)| [re, im])
                .for_each(|it| real(kind, it)),
            _ => (self.integers().into_iter())
                .for_each(|it| bytes.extend(&it.to_le_bytes()[..element.size()])),
        }
    }

    pub fn repeated(item: Item, count: usize) -> Self {
        match item {
            Item::Integer(value) => Self::Integers(vec![value; count]),
            Item::Real(value) => Self::Reals(vec![value; count]),
            Item::Complex(re, im) => Self::Complexes(vec![(re, im); count]),
        }
    }

    pub fn items(self) -> Vec<Item> {
        match self {
            Self::Reals(all) => map(&all, Item::Real),
            Self::Complexes(all) => map(&all, |(re, im)| Item::Complex(re, im)),
            _ => map(&self.integers(), Item::Integer),
        }
    }

    pub fn truths(self) -> Vec<bool> {
        match self {
            Self::Truths(all) => all,
            Self::Integers(all) => map(&all, |it| it != 0),
            Self::Reals(all) => map(&all, |it| it != 0.0),
            Self::Complexes(all) => map(&all, |it| it != (0.0, 0.0)),
        }
    }

    pub fn integers(self) -> Vec<i128> {
        match self {
            Self::Truths(all) => map(&all, i128::from),
            Self::Integers(all) => all,
            _ => map(&self.reals(), |it| it as i128),
        }
    }

    pub fn reals(self) -> Vec<f64> {
        // The conversion of 128 bits is slow.
        let real = |it: i128| i64::try_from(it).map_or_else(|_| wide_real(it), |it| it as f64);
        match self {
            Self::Truths(all) => map(&all, f64::from),
            Self::Integers(all) => map(&all, real),
            Self::Reals(all) => all,
            Self::Complexes(all) => map(&all, |it| it.0),
        }
    }

    /// As `reals`, but with the magnitudes of complex numbers.
    pub fn measures(self) -> Vec<f64> {
        match self {
            Self::Complexes(all) => map(&all, |(re, im)| match re.is_nan() || im.is_nan() {
                true => f64::NAN,
                false => re.hypot(im),
            }),
            _ => self.reals(),
        }
    }

    pub fn complexes(self) -> Vec<(f64, f64)> {
        match self {
            Self::Complexes(all) => all,
            _ => map(&self.reals(), |it| (it, 0.0)),
        }
    }

    /// As an assignment to `element` would leave them.
    pub fn converted(self, element: Element) -> Self {
        let single = |it: f64| f64::from(it as f32);
        match element {
            Element::Boolean(_) => Self::Truths(self.truths()),
            Element::Real(Real::Single) => Self::Reals(map(&self.reals(), single)),
            Element::Real(_) => Self::Reals(self.reals()),
            Element::Complex(Real::Single) => {
                Self::Complexes(map(&self.complexes(), |(re, im)| (single(re), single(im))))
            }
            Element::Complex(_) => Self::Complexes(self.complexes()),
            _ => Self::Integers(map(&self.integers(), |it| element.wrap(it))),
        }
    }
}

#[cold]
#[inline(never)]
fn wide_real(value: i128) -> f64 {
    value as f64
}
