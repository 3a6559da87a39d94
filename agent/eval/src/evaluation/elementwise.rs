//! Operators and functions on whole arrays.

use whyhang_arrays::{Array, Element, Extreme, Function, Item, Operator};
use whyhang_model::debug::EvalError;

use super::Evaluator;
use crate::error::Result;
use crate::locations::Location;
use crate::objects::Object;
use crate::syntax::{BinaryOp, Node, UnaryOp};
use crate::types::{BaseClass, Real, Type, TypeKind};

pub const REDUCTIONS: [&str; 10] = [
    "sum", "mean", "norm2", "minval", "maxval", "minloc", "maxloc", "any", "all", "count",
];

/// How C's arrays take part in operators that also apply to their addresses.
#[derive(Clone, Copy, PartialEq)]
pub enum Decay {
    AsInC,
    /// An array of numbers is expected, as in the argument of `sum`.
    Never,
}

fn operator_of(operator: BinaryOp) -> Option<Operator> {
    Some(match operator {
        BinaryOp::Add => Operator::Add,
        BinaryOp::Subtract => Operator::Subtract,
        BinaryOp::Multiply => Operator::Multiply,
        BinaryOp::Divide => Operator::Divide,
        BinaryOp::Remainder => Operator::Remainder,
        BinaryOp::Power => Operator::Power,
        BinaryOp::BitAnd => Operator::BitAnd,
        BinaryOp::BitOr => Operator::BitOr,
        BinaryOp::BitXor => Operator::BitXor,
        BinaryOp::Equal | BinaryOp::Equivalent => Operator::Equal,
        BinaryOp::Unequal => Operator::Unequal,
        BinaryOp::Less => Operator::Less,
        BinaryOp::Greater => Operator::Greater,
        BinaryOp::AtMost => Operator::AtMost,
        BinaryOp::AtLeast => Operator::AtLeast,
        BinaryOp::And => Operator::And,
        BinaryOp::Or => Operator::Or,
        BinaryOp::Inequivalent => Operator::Xor,
        BinaryOp::ShiftLeft | BinaryOp::ShiftRight | BinaryOp::Repeat => return None,
    })
}

fn function_of(name: &str) -> Option<Function> {
    Some(match name {
        "abs" | "fabs" => Function::Abs,
        "sqrt" => Function::Sqrt,
        "exp" => Function::Exp,
        "log" => Function::Log,
        "log10" => Function::Log10,
        "floor" => Function::Floor,
        "ceil" | "ceiling" => Function::Ceil,
        "isnan" | "ieee_is_nan" => Function::IsNan,
        "isinf" => Function::IsInfinite,
        "isfinite" | "ieee_is_finite" => Function::IsFinite,
        "real" => Function::RealPart,
        "aimag" => Function::ImaginaryPart,
        "int" => Function::Convert(Element::Signed(8)),
        "dble" => Function::Convert(Element::DOUBLE),
        _ => return None,
    })
}

impl Evaluator<'_> {
    /// As `operand`, where C's arrays do not stand for their addresses.
    pub fn elementwise(&self, node: &Node) -> Result<Object> {
        self.term(node, Decay::Never)
    }

    pub(super) fn term(&self, node: &Node, decay: Decay) -> Result<Object> {
        match node {
            Node::Binary(operator, left, right) => self.pair(*operator, left, right, decay),
            Node::Unary(operator @ (UnaryOp::Minus | UnaryOp::Plus | UnaryOp::Not), operand) => {
                let operand = self.term(operand, decay)?;
                let function = match operator {
                    UnaryOp::Minus if self.has_elements(&operand) => Function::Negate,
                    UnaryOp::Not if self.stays_array(&operand, decay) => Function::Not,
                    UnaryOp::Plus if self.has_elements(&operand) => return Ok(operand),
                    _ => return self.unary(*operator, operand),
                };
                (self.objects).of_array(self.objects.numbers(&operand)?.map(function)?)
            }
            _ => self.operand(node),
        }
    }

    /// Whether it is an array or a container of numbers.
    fn has_elements(&self, object: &Object) -> bool {
        let is_record = matches!(object.ty.kind(), TypeKind::Record(_));
        self.objects.number_type(object).is_some()
            || (is_record && (self.objects.numbers(object)).is_ok_and(|it| is_array(&it)))
    }

    /// Whether it is one even where C would take an address.
    pub(super) fn stays_array(&self, object: &Object, decay: Decay) -> bool {
        let is_cs = matches!(object.ty.kind(), TypeKind::Array(_))
            && !matches!(object.location, Location::Elementwise(..))
            && object.indices.is_none()
            && !self.state.is_fortran();
        (decay == Decay::Never || !is_cs) && self.has_elements(object)
    }

    /// None unless the operator applies to the elements of one of them.
    pub(super) fn zipped(
        &self,
        operator: BinaryOp,
        [left, right]: [&Object; 2],
        mut decay: Decay,
    ) -> Result<Option<Object>> {
        let is_real = |it: &Object| matches!(it.ty.class(), Some(BaseClass::Real(_)));
        let is_text = |it: &Object| {
            matches!(it.location, Location::Computed(..))
                && (it.ty.dimensions().next())
                    .is_some_and(|it| it.element.character_width() == Some(1))
        };
        let Some(own) = operator_of(operator).filter(|_| !is_text(left) && !is_text(right)) else {
            return Ok(None);
        };
        let is_array = |it: &Object| matches!(it.ty.kind(), TypeKind::Array(_));
        // None of these means anything for an address.
        if matches!(
            own,
            Operator::Multiply | Operator::Divide | Operator::Remainder
        ) || (own == Operator::Add && is_array(left) && is_array(right))
            || (is_real(left) || is_real(right))
        {
            decay = Decay::Never;
        }
        if !self.stays_array(left, decay) && !self.stays_array(right, decay) {
            return Ok(None);
        }
        let result = (self.objects.numbers(left)?).zip(own, self.objects.numbers(right)?)?;
        self.objects.of_array(result).map(Some)
    }

    /// None unless the function applies to the elements of an argument.
    pub(super) fn of_elements(&self, name: &str, arguments: &[Object]) -> Result<Option<Object>> {
        let is_for_all = matches!(name, "exp" | "log" | "log10");
        if !is_for_all && !arguments.iter().any(|it| self.has_elements(it)) {
            return Ok(None);
        }
        let numbers = |object| self.objects.numbers(object);
        let result = match (name, function_of(name), arguments) {
            (_, Some(function), [only]) => numbers(only)?.map(function)?,
            ("min", _, [only]) => return self.reduce("minval", only, None, None).map(Some),
            ("max", _, [only]) => return self.reduce("maxval", only, None, None).map(Some),
            ("min" | "max" | "mod", _, [first, rest @ ..]) if !rest.is_empty() => {
                let operator = match name {
                    "min" => Operator::Min,
                    "max" => Operator::Max,
                    _ => Operator::Remainder,
                };
                (rest.iter())
                    .try_fold(numbers(first)?, |all, it| all.zip(operator, numbers(it)?))?
            }
            _ => return Ok(None),
        };
        self.objects.of_array(result).map(Some)
    }

    /// After the array may come Fortran's `dim` and `mask`, which their types tell apart.
    pub(super) fn reduction(&self, name: &str, arguments: &[Object]) -> Result<Object> {
        let is_dimension = |it: &&Object| it.ty.class() == Some(BaseClass::Signed);
        let (array, rest) = arguments
            .split_first()
            .map_or((None, arguments), |(a, b)| (Some(a), b));
        let (dimensions, masks): (Vec<_>, Vec<_>) = rest.iter().partition(is_dimension);
        let takes_mask = !matches!(name, "any" | "all" | "count" | "norm2");
        match array {
            Some(array) if dimensions.len() <= 1 && masks.len() <= takes_mask.into() => self
                .reduce(
                    name,
                    array,
                    dimensions.first().copied(),
                    masks.first().copied(),
                ),
            _ => Err(EvalError::IntrinsicArguments(name.to_owned())),
        }
    }

    fn reduce(
        &self,
        name: &str,
        array: &Object,
        dimension: Option<&Object>,
        mask: Option<&Object>,
    ) -> Result<Object> {
        let (objects, memory) = (&self.objects, self.state.source);
        let array = objects.numbers(array)?;
        let mask = mask.map(|it| objects.numbers(it)).transpose()?;
        let (mask, element, shape) = (mask.as_ref(), array.element(), array.shape());
        if let Some(dimension) = dimension
            && (objects.index(dimension)?, shape.axes.len()) != (1, 1)
        {
            return Err(EvalError::ReductionAlongDimension);
        }
        let long = |value: u64| Object::integer(Type::integer(8, true), value.into());
        let double = |value| objects.of_item(Item::Real(value), Element::DOUBLE);
        let which = match name.starts_with("min") {
            true => Extreme::Minimum,
            false => Extreme::Maximum,
        };
        Ok(match name {
            "any" => self.truth(array.any(memory)?),
            "all" => self.truth(array.all(memory)?),
            "count" => long(array.count(memory)?),
            "sum" => {
                let wide = match element {
                    Element::Real(_) | Element::Complex(_) => element.portable(),
                    _ => Element::Signed(16),
                };
                objects.of_item(array.sum(memory, mask)?, wide)
            }
            "mean" => {
                let count = match mask {
                    Some(mask) if is_array(mask) => mask.count(memory)?,
                    _ => shape.count(),
                } as f64;
                match array.sum(memory, mask)? {
                    _ if count == 0.0 => return Err(EvalError::NoElements),
                    Item::Integer(sum) => double(sum as f64 / count),
                    Item::Real(sum) => double(sum / count),
                    Item::Complex(re, im) => {
                        let element = Element::Complex(Real::Double);
                        objects.of_item(Item::Complex(re / count, im / count), element)
                    }
                }
            }
            "norm2" => {
                let two = Array::scalar(Item::Real(2.0), Element::DOUBLE, shape.notation);
                let squares = array
                    .clone()
                    .map(Function::Abs)?
                    .zip(Operator::Power, two)?;
                match squares.sum(memory, None)? {
                    Item::Real(sum) => double(sum.sqrt()),
                    _ => return Err(EvalError::IntrinsicArguments(name.to_owned())),
                }
            }
            "minval" | "maxval" => objects.of_item(array.extreme(which, memory, mask)?.0, element),
            _ => {
                // Fortran counts these from 1, whatever the bounds.
                let first = shape.notation.first_index();
                let offsets = shape.offsets(array.extreme(which, memory, mask)?.1);
                let indices = Vec::from_iter(offsets.iter().map(|it| it + first as u64));
                match indices[..] {
                    [only] if dimension.is_some() || !self.state.is_fortran() => long(only),
                    [] => return Err(EvalError::IntrinsicArguments(name.to_owned())),
                    _ => Object::new(
                        Type::integer(8, true).array(first, indices.len() as u64),
                        Location::computed(&Vec::from_iter(
                            indices.iter().flat_map(|it| it.to_le_bytes()),
                        )),
                    ),
                }
            }
        })
    }
}

fn is_array(array: &Array) -> bool {
    !array.shape().axes.is_empty()
}
