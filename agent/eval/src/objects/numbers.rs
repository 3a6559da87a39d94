//! Values as arrays of numbers, and computed arrays as values.

use std::rc::Rc;

use whyhang_arrays::{Array, Dimension, Element, Item};
use whyhang_model::debug::EvalError;
use whyhang_model::debug::array::Notation;

use super::scalar::Scalar;
use super::{Object, ObjectReader};
use crate::error::Result;
use crate::locations::Location;
use crate::types::containers::{CollectionKind, Container, is_standard};
use crate::types::language::Language;
use crate::types::{self, BaseClass, Real, Type, TypeKind};

/// The elements of a list or a set are gathered first, so their number is limited.
const MAX_GATHERED: u64 = 1 << 20;

fn element_of(ty: &Type) -> Option<Element> {
    let size = u8::try_from(ty.size()).ok()?;
    Some(match (ty.kind(), ty.class()) {
        (_, Some(BaseClass::Boolean)) => Element::Boolean(size),
        (_, Some(BaseClass::Real(real))) => Element::Real(real),
        (_, Some(BaseClass::Complex(real))) => Element::Complex(real),
        (TypeKind::Base { .. } | TypeKind::Enum { .. }, _) => match ty.is_signed() {
            true => Element::Signed(size),
            false => Element::Unsigned(size),
        },
        (TypeKind::Record(record), _) if is_standard(record.die, "complex") => {
            match record.members() {
                [only] => element_of(&only.ty).filter(|it| matches!(it, Element::Complex(_)))?,
                [re, _] => match re.ty.class()? {
                    BaseClass::Real(real) => Element::Complex(real),
                    _ => return None,
                },
                _ => return None,
            }
        }
        _ => return None,
    })
}

/// The dimensions, outermost first, and what they hold. A `std::array` is a dimension too.
fn layout(ty: &Type) -> (Vec<types::Array>, Type) {
    let (mut dimensions, mut ty) = (Vec::new(), ty.clone());
    while dimensions.len() < types::arrays::MAX_DIMENSIONS {
        if let TypeKind::Record(record) = ty.kind()
            && record.container == Some(Container::Array)
            && let [only] = record.members()
        {
            ty = only.ty.clone();
        }
        let TypeKind::Array(array) = ty.kind() else {
            break;
        };
        dimensions.push(array.clone());
        ty = array.element.clone();
    }
    (dimensions, ty)
}

impl Scalar {
    pub fn of_item(item: Item) -> Self {
        match item {
            Item::Integer(value) => Self::Integer(value),
            Item::Real(value) => Self::Real(value),
            Item::Complex(re, im) => Self::Complex(re, im),
        }
    }
}

impl ObjectReader<'_> {
    pub fn notation(&self) -> Notation {
        match self.state.is_fortran() {
            true => Notation::Fortran,
            false => Notation::C,
        }
    }

    /// What a vector holds. Anything else, and a string, stands for itself.
    fn unwrapped(&self, object: &Object) -> Result<Object> {
        let contents = self.contents(object)?;
        let contents = contents.filter(|it| it.container.holds_elements());
        Ok(contents.map_or_else(|| object.clone(), |it| it.elements))
    }

    /// The type of the elements, if it is an array or a vector of numbers.
    pub fn number_type(&self, object: &Object) -> Option<Type> {
        let (dimensions, ty) = layout(&self.unwrapped(object).ok()?.ty);
        (!dimensions.is_empty() && element_of(&ty).is_some()).then_some(ty)
    }

    /// An array, a container of numbers, or one number. Elements in memory are not read yet.
    pub fn numbers(&self, object: &Object) -> Result<Array> {
        object.present()?;
        if let Some(gathered) = self.gathered(object)? {
            return Ok(gathered);
        }
        let whole = self.unwrapped(object)?;
        let (dimensions, ty) = layout(&whole.ty);
        let Some(element) = element_of(&ty) else {
            return Err(match whole.ty.pointee() {
                Some(to) if element_of(&layout(&to).1).is_some() => EvalError::LengthNeeded,
                _ => self.not_numbers(object),
            });
        };
        let known = dimensions.into_iter().map(|it| {
            Ok(Dimension {
                lower: it.lower,
                count: it.count.ok_or(EvalError::LengthNeeded)?,
                stride: it.stride,
            })
        });
        let mut dimensions = known.collect::<Result<Vec<_>>>()?;
        if self.state.is_fortran() {
            dimensions.reverse();
        }
        let notation = self.notation();
        let array = match &whole.location {
            _ if dimensions.is_empty() => {
                return Array::in_bytes(self.bytes(&whole)?, 0, element, &[], notation);
            }
            Location::Memory(address) => Array::in_memory(*address, element, &dimensions, notation),
            Location::Elementwise(array, 0)
                if whole.ty.is_dense()
                    && (dimensions.iter().map(|it| it.count)).eq(array
                        .shape()
                        .axes
                        .iter()
                        .map(|it| it.count)) =>
            {
                return Ok(Array::clone(array));
            }
            _ => self.copied(&whole.location, element, &dimensions),
        }?;
        Ok(match whole.indices.as_deref() {
            Some((axes, fixed)) => array.with_indices(axes.clone(), fixed.clone()),
            None => array,
        })
    }

    fn not_numbers(&self, object: &Object) -> EvalError {
        let ty = object.ty.name(self.state.language);
        EvalError::NotNumbers { ty }
    }

    /// For a constant, or an array in registers.
    fn copied(&self, at: &Location, element: Element, dimensions: &[Dimension]) -> Result<Array> {
        let (mut before, mut length) = (0u64, element.size() as u64);
        for it in dimensions {
            let reach = (it.count.saturating_sub(1)).saturating_mul(it.stride.unsigned_abs());
            before = before.saturating_add(if it.stride < 0 { reach } else { 0 });
            length = length.saturating_add(reach);
        }
        let bytes = self.read(&at.part((before as i64).wrapping_neg(), length), length)?;
        Array::in_bytes(bytes, before, element, dimensions, self.notation())
    }

    /// None unless it is a container whose elements do not lie in a row of bytes.
    fn gathered(&self, object: &Object) -> Result<Option<Array>> {
        let (mut bytes, mut element) = (Vec::new(), Element::TRUTH);
        if let Some(collection) = self.collection(object)?
            && !matches!(
                collection.kind,
                CollectionKind::Optional | CollectionKind::Variant
            )
        {
            if collection.length > MAX_GATHERED {
                let limit = MAX_GATHERED;
                return Err(EvalError::TooManyElements { limit });
            }
            for (index, entry) in self.entries(&collection).enumerate() {
                let value = entry?.value;
                element = (element_of(&value.ty).filter(|&it| index == 0 || it == element))
                    .ok_or_else(|| self.not_numbers(object))?;
                bytes.extend(self.bytes(&value)?);
            }
        } else if let Some(bits) = self.contents(object)?
            && bits.container == Container::Bits
        {
            let packed = self.bytes(&bits.elements)?;
            let each = packed
                .iter()
                .flat_map(|it| (0..8).map(move |at| it >> at & 1));
            bytes.extend(each.take(bits.length as usize));
        } else {
            return Ok(None);
        }
        let row = Dimension {
            lower: 0,
            count: (bytes.len() / element.size()) as u64,
            stride: element.size() as i64,
        };
        Array::in_bytes(bytes, 0, element, &[row], self.notation()).map(Some)
    }

    pub fn type_of(&self, element: Element) -> Type {
        let size = element.size() as u64;
        match (element, self.state.language) {
            (Element::Boolean(_), Language::Fortran) => {
                Type::base("logical", BaseClass::Boolean, size)
            }
            (Element::Boolean(_), _) => Type::base("bool", BaseClass::Boolean, size),
            (Element::Signed(_), _) => Type::integer(size, true),
            (Element::Unsigned(_), _) => Type::integer(size, false),
            (Element::Real(real), _) => Type::real(real),
            (Element::Complex(real), _) => Type::complex(real),
        }
    }

    /// A result claims no more digits than a `double` has.
    pub fn of_item(&self, item: Item, element: Element) -> Object {
        let element = match element {
            Element::Real(Real::Extended | Real::Quad) | Element::Complex(_) => element.portable(),
            _ => element,
        };
        Scalar::of_item(item).to(&self.type_of(element))
    }

    /// Its elements are computed when they are read.
    pub fn of_array(&self, array: Array) -> Result<Object> {
        // What fails for every element is one error.
        let first = array.items(self.state.source, 0, 1)?;
        let (shape, element) = (array.shape(), array.element());
        if let ([], &[only]) = (&shape.axes[..], &first[..]) {
            return Ok(self.of_item(only, element));
        }
        let fastest_first = shape.notation.reordered(shape.axes.clone());
        let ty = fastest_first
            .iter()
            .fold(self.type_of(element), |ty, axis| {
                ty.array(shape.notation.first_index(), axis.count)
            });
        Ok(Object::new(ty, Location::Elementwise(Rc::new(array), 0)))
    }
}
