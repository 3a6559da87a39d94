//! Python's objects, in the form that is computed with.

use std::collections::BTreeMap;
use std::rc::Rc;

use whyhang_arrays::floats::Real;
use whyhang_arrays::{Array, Dimension, Element, Item};
use whyhang_debuginfo::address_space::ProcessMemory;
use whyhang_model::debug::{EvalError, PythonError};
use whyhang_target::arch::Architecture;
use whyhang_target::memory::Backed;

use super::views::{Span, View};
use crate::attributes::{IS_BYTES, IS_DICT, IS_INT, IS_LIST, IS_STR, IS_TUPLE};
use crate::objects::ObjectReader;
use crate::scalars::ScalarReader;

/// So many elements of a list, a set, a dictionary or a string are read at most.
pub const MAX_ITEMS: u64 = 1 << 19;

pub type Result<T> = std::result::Result<T, EvalError>;
pub type Pages<'a> = Backed<'a, ProcessMemory>;

#[derive(Clone)]
pub enum Datum {
    /// One that has not been looked into, or is none of the others.
    Object(u64),
    None,
    Bool(bool),
    Int(i128),
    Float(f64),
    /// NumPy's `float32` or `float16`.
    Single(f32),
    Complex(f64, f64),
    /// With the length of the whole, of which this may be only the start.
    Text(Rc<str>, u64),
    Sequence(Kind, Items),
    Dict(u64),
    View(View),
    Computed(Array),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    List,
    Tuple,
    Set,
    Deque,
    Range,
}

#[derive(Clone)]
pub enum Items {
    /// The addresses of the pointers to them.
    Pointers(Span),
    Integers(Span),
    Made(Rc<[Datum]>),
}

impl Items {
    pub fn len(&self) -> u64 {
        match self {
            Self::Pointers(span) | Self::Integers(span) => span.count,
            Self::Made(all) => all.len() as u64,
        }
    }

    /// `part` lies within them.
    pub fn part(&self, part: Span) -> Self {
        match self {
            Self::Pointers(span) => Self::Pointers(span.part(part)),
            Self::Integers(span) => Self::Integers(span.part(part)),
            Self::Made(all) => Self::Made(part.iter().map(|it| all[it as usize].clone()).collect()),
        }
    }

    pub fn first(&self, most: u64) -> Self {
        self.part(Span::up_to(self.len().min(most)))
    }
}

impl Datum {
    pub fn made(kind: Kind, items: impl IntoIterator<Item = Self>) -> Self {
        Self::Sequence(kind, Items::Made(items.into_iter().collect()))
    }

    pub fn text(text: &str) -> Self {
        Self::Text(text.into(), text.chars().count() as u64)
    }

    pub fn of_item(item: Item, element: Element) -> Self {
        match (item, element) {
            (Item::Integer(value), Element::Boolean(_)) => Self::Bool(value != 0),
            (Item::Integer(value), _) => Self::Int(value),
            (Item::Real(value), Element::Real(Real::Half | Real::Single)) => {
                Self::Single(value as f32)
            }
            (Item::Real(value), _) => Self::Float(value),
            (Item::Complex(re, im), _) => Self::Complex(re, im),
        }
    }

    /// None unless it is a number.
    pub fn item(&self) -> Option<(Item, Element)> {
        Some(match *self {
            Self::Bool(value) => (Item::Integer(value.into()), Element::TRUTH),
            Self::Int(value) => {
                let size = if i64::try_from(value).is_ok() { 8 } else { 16 };
                (Item::Integer(value), Element::Signed(size))
            }
            Self::Float(value) => (Item::Real(value), Element::DOUBLE),
            Self::Single(value) => (Item::Real(value.into()), Element::Real(Real::Single)),
            Self::Complex(re, im) => (Item::Complex(re, im), Element::Complex(Real::Double)),
            _ => return None,
        })
    }

    pub fn integer(&self) -> Option<i128> {
        match self.item()?.0 {
            Item::Integer(value) => Some(value),
            _ => None,
        }
    }

    pub fn real(&self) -> Option<f64> {
        match self.item()?.0 {
            Item::Integer(value) => Some(value as f64),
            Item::Real(value) => Some(value),
            Item::Complex(..) => None,
        }
    }

    pub fn is_array(&self) -> bool {
        matches!(self, Self::View(_) | Self::Computed(_))
    }
}

pub fn within_limit(count: u64) -> Result<usize> {
    match count <= MAX_ITEMS {
        true => Ok(count as usize),
        false => Err(EvalError::Python(PythonError::TooLarge {
            limit: MAX_ITEMS,
        })),
    }
}

/// For what has been read at `address`.
pub fn readable<T>(read: Option<T>, address: u64) -> Result<T> {
    read.ok_or(EvalError::Unreadable(address))
}

/// By the letters of NumPy's types and of `array`, which are those of C's.
fn element_of(letter: u8, architecture: Architecture) -> Option<Element> {
    Some(match letter {
        b'?' => Element::TRUTH,
        b'b' => Element::Signed(1),
        b'B' => Element::Unsigned(1),
        b'h' => Element::Signed(2),
        b'H' => Element::Unsigned(2),
        b'i' => Element::Signed(4),
        b'I' => Element::Unsigned(4),
        b'l' | b'q' => Element::Signed(8),
        b'L' | b'Q' => Element::Unsigned(8),
        b'e' => Element::Real(Real::Half),
        b'f' => Element::Real(Real::Single),
        b'd' => Element::DOUBLE,
        b'g' => Element::Real(Real::long_double(architecture)),
        b'F' => Element::Complex(Real::Single),
        b'D' => Element::Complex(Real::Double),
        b'G' => Element::Complex(Real::long_double(architecture)),
        _ => return None,
    })
}

/// As NumPy calls it.
pub fn element_name(element: Element) -> String {
    let bits = 8 * element.size();
    match element {
        Element::Boolean(_) => "bool".to_owned(),
        Element::Signed(_) => format!("int{bits}"),
        Element::Unsigned(_) => format!("uint{bits}"),
        Element::Real(Real::Extended | Real::Quad) => "longdouble".to_owned(),
        Element::Real(_) => format!("float{bits}"),
        Element::Complex(Real::Extended | Real::Quad) => "clongdouble".to_owned(),
        Element::Complex(_) => format!("complex{bits}"),
    }
}

/// Reads objects through a cache of pages, and the elements of arrays past it.
pub struct Heap<'a> {
    pub reader: ScalarReader<'a, Pages<'a>>,
}

impl<'a> Heap<'a> {
    pub fn objects(&self) -> &ObjectReader<'a, Pages<'a>> {
        &self.reader.objects
    }

    pub fn memory(&self) -> &ProcessMemory {
        &self.reader.space.memory
    }

    /// The word at this index after an object's header.
    pub fn field(&self, object: u64, index: u64) -> Option<u64> {
        self.objects()
            .word(object, self.objects().layout.header + 8 * index)
    }

    /// Without its module.
    pub fn class_name(&self, object: u64) -> Option<String> {
        self.objects().name_of(self.objects().type_of(object)?)
    }

    /// Looks into an object.
    pub fn resolve(&self, datum: &Datum) -> Result<Datum> {
        match *datum {
            Datum::Object(object) => readable(self.read(object), object),
            _ => Ok(datum.clone()),
        }
    }

    fn read(&self, object: u64) -> Option<Datum> {
        let (objects, field) = (self.objects(), |index| self.field(object, index));
        let (class, header) = (objects.type_of(object)?, objects.layout.header);
        let (flags, other) = (objects.flags(class)?, Datum::Object(object));
        let pointers = |kind, first: u64| {
            let (start, count) = (first.into(), field(0)?);
            Some(Datum::Sequence(
                kind,
                Items::Pointers(Span {
                    start,
                    step: 8,
                    count,
                }),
            ))
        };
        let row = |address, element: Element| {
            let (count, stride) = (field(0)?, element.size() as i64);
            Some(Datum::View(View::new(
                address,
                element,
                vec![Dimension {
                    lower: 0,
                    count,
                    stride,
                }],
            )))
        };
        Some(match &*self.reader.native_name(class)? {
            "NoneType" => Datum::None,
            "bool" => Datum::Bool(self.reader.wide_integer(object)? != 0),
            "float" => Datum::Float(f64::from_bits(field(0)?)),
            "complex" => Datum::Complex(f64::from_bits(field(0)?), f64::from_bits(field(1)?)),
            _ if flags & IS_INT != 0 => self.reader.wide_integer(object).map_or(other, Datum::Int),
            _ if flags & IS_STR != 0 => {
                Datum::Text(objects.text_up_to(object, MAX_ITEMS)?.into(), field(0)?)
            }
            _ if flags & IS_LIST != 0 => pointers(Kind::List, field(1)?)?,
            _ if flags & IS_TUPLE != 0 => {
                pointers(Kind::Tuple, object.checked_add(objects.layout.tuple_items)?)?
            }
            _ if flags & IS_DICT != 0 => Datum::Dict(object),
            _ if flags & IS_BYTES != 0 => {
                row(object.checked_add(header + 16)?, Element::Unsigned(1))?
            }
            "bytearray" => row(field(3)?, Element::Unsigned(1))?,
            "array.array" => match element_of(
                objects.field::<1>(field(3)?, 0)?[0],
                self.reader.space.architecture(),
            ) {
                Some(element) => row(field(1)?, element)?,
                None => other,
            },
            "set" | "frozenset" => self.set(object).unwrap_or(other),
            "collections.deque" => self.deque(object).unwrap_or(other),
            "range" => self.range(object).unwrap_or(other),
            "numpy.ndarray" => self.ndarray(object).map_or(other, Datum::View),
            name => self.numpy_scalar(object, name).unwrap_or(other),
        })
    }

    /// An entry has a key and a hash, which is -1 once it has been deleted.
    fn set(&self, object: u64) -> Option<Datum> {
        let size = self.field(object, 2).filter(|&mask| mask < MAX_ITEMS)? + 1;
        let table = self.objects().words(self.field(object, 3)?, 0, 2 * size)?;
        let used = table.chunks(2).filter(|it| it[0] != 0 && it[1] != u64::MAX);
        Some(Datum::made(Kind::Set, used.map(|it| Datum::Object(it[0]))))
    }

    /// A block has a link to the left, its items, and a link to the right.
    fn deque(&self, object: u64) -> Option<Datum> {
        const BLOCK: usize = 64;
        let count = within_limit(self.field(object, 0)?).ok()?;
        let skipped = self.field(object, 3).filter(|&it| it < BLOCK as u64)? as usize;
        let (mut block, mut items) = (self.field(object, 1)?, Vec::new());
        while items.len() < skipped + count {
            items.extend(self.objects().words(block, 8, BLOCK as u64 + 1)?);
            block = items.pop()?;
        }
        let own = items.into_iter().skip(skipped).take(count);
        Some(Datum::made(Kind::Deque, own.map(Datum::Object)))
    }

    fn range(&self, object: u64) -> Option<Datum> {
        let part = |index| self.reader.wide_integer(self.field(object, index)?);
        let (start, step, count) = (part(0)?, part(2)?, part(3)?.try_into().ok()?);
        Some(Datum::Sequence(
            Kind::Range,
            Items::Integers(Span { start, step, count }),
        ))
    }

    /// None for one of objects, strings or records, or in the other byte order.
    fn ndarray(&self, object: u64) -> Option<View> {
        let (objects, shape) = (self.objects(), self.reader.shape(object)?);
        let strides = objects.words(self.field(object, 3)?, 0, shape.len() as u64)?;
        let [_, letter, order] =
            objects.field(self.field(object, 5)?, objects.layout.header + 8)?;
        let element =
            element_of(letter, self.reader.space.architecture()).filter(|_| order != b'>')?;
        let dimension = |(count, stride)| Dimension {
            lower: 0,
            count,
            stride: stride as i64,
        };
        let dimensions = shape.into_iter().zip(strides).map(dimension).collect();
        Some(View::new(self.field(object, 0)?, element, dimensions))
    }

    fn numpy_scalar(&self, object: u64, class: &str) -> Option<Datum> {
        let name = class
            .strip_prefix("numpy.")?
            .trim_end_matches('_')
            .replace("longlong", "int64");
        let mut all = b"?bBhHiIlLefdgFDG"
            .iter()
            .filter_map(|&it| element_of(it, self.reader.space.architecture()));
        let element = all.find(|&it| element_name(it) == name)?;
        let address = object.checked_add(self.objects().layout.header)?;
        View::new(address, element, Vec::new())
            .simplified(self.memory())
            .ok()
    }

    pub fn items(&self, items: &Items) -> Result<Vec<Datum>> {
        within_limit(items.len())?;
        let object =
            |at: i128| readable(self.objects().word(at as u64, 0), at as u64).map(Datum::Object);
        match items {
            Items::Pointers(span) => span.iter().map(object).collect(),
            Items::Integers(span) => Ok(span.iter().map(Datum::Int).collect()),
            Items::Made(all) => Ok(all.to_vec()),
        }
    }

    /// The first `most` keys of a dictionary, with their values.
    pub fn pairs(&self, dictionary: u64, most: u64) -> Result<Vec<(Datum, Datum)>> {
        let pairs = match self.linked_pairs(dictionary, most) {
            Some(pairs) => pairs,
            None => self.stored_pairs(dictionary, most)?,
        };
        let pair = |(key, value)| (Datum::Object(key), Datum::Object(value));
        Ok(pairs.into_iter().map(pair).collect())
    }

    /// An `OrderedDict` keeps its order in a list, whose nodes have a key, a hash and the next node.
    fn linked_pairs(&self, dictionary: u64, most: u64) -> Option<Vec<(u64, u64)>> {
        let objects = self.objects();
        let mut bases = objects.bases(objects.type_of(dictionary)?)?;
        bases.find(|&it| {
            self.reader.native_name(it).as_deref() == Some("collections.OrderedDict")
        })?;
        let mut values = BTreeMap::from_iter(self.stored_pairs(dictionary, u64::MAX).ok()?);
        let (mut node, mut pairs) = (self.field(dictionary, 4)?, Vec::new());
        while !values.is_empty() && (pairs.len() as u64) < most {
            pairs.push(values.remove_entry(&objects.word(node, 0)?)?);
            node = objects.word(node, 16)?;
        }
        Some(pairs)
    }

    fn stored_pairs(&self, dictionary: u64, most: u64) -> Result<Vec<(u64, u64)>> {
        let (objects, length) = (
            self.objects(),
            self.length(&Datum::Dict(dictionary))?.min(most),
        );
        let (wanted, table) = (
            within_limit(length)?,
            readable(objects.table_of(dictionary), dictionary)?,
        );
        // Deleted entries lie among the others.
        let mut tries = [length, MAX_ITEMS]
            .into_iter()
            .filter_map(|it| objects.pairs(table, it));
        let pairs = readable(tries.find(|it| it.len() >= wanted), dictionary)?;
        Ok(pairs.into_iter().take(wanted).collect())
    }

    /// `datum` is resolved.
    pub fn length(&self, datum: &Datum) -> Result<u64> {
        let length = match datum {
            Datum::Text(_, length) => Some(*length),
            Datum::Sequence(_, items) => Some(items.len()),
            &Datum::Dict(object) => Some(readable(self.field(object, 0), object)?),
            _ => self.shape(datum).and_then(|shape| shape.first().copied()),
        };
        length.ok_or_else(|| self.unfit("len", &[datum]))
    }

    /// Of any of NumPy's arrays, whatever its elements are.
    pub fn shape(&self, datum: &Datum) -> Option<Vec<u64>> {
        match datum {
            Datum::View(view) => Some(view.dimensions.iter().map(|it| it.count).collect()),
            Datum::Computed(array) => Some(array.shape().axes.iter().map(|it| it.count).collect()),
            &Datum::Object(object) => self.reader.shape(object),
            _ => None,
        }
    }

    pub fn type_name(&self, datum: &Datum) -> String {
        let name = match datum {
            &Datum::Object(object) | &Datum::Dict(object) => {
                return self.class_name(object).unwrap_or("object".to_owned());
            }
            Datum::None => "NoneType",
            Datum::Bool(_) => "bool",
            Datum::Int(_) => "int",
            Datum::Float(_) => "float",
            Datum::Single(_) => "float32",
            Datum::Complex(..) => "complex",
            Datum::Text(..) => "str",
            Datum::Sequence(Kind::List, _) => "list",
            Datum::Sequence(Kind::Tuple, _) => "tuple",
            Datum::Sequence(Kind::Set, _) => "set",
            Datum::Sequence(Kind::Deque, _) => "deque",
            Datum::Sequence(Kind::Range, _) => "range",
            Datum::View(_) | Datum::Computed(_) => "ndarray",
        };
        name.to_owned()
    }

    pub fn unfit(&self, operation: &str, operands: &[&Datum]) -> EvalError {
        EvalError::Python(PythonError::Operands {
            operation: operation.to_owned(),
            classes: operands.iter().map(|it| self.type_name(it)).collect(),
        })
    }
}
