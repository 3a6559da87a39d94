//! From the tree of an expression to its value.

mod arithmetic;
pub mod assign;
mod casts;
mod elementwise;
mod intrinsics;
mod methods;

use whyhang_model::debug::{Absence, EvalError};

use self::elementwise::Decay;
use self::intrinsics::Intrinsic;
use crate::arch;
use crate::error::{OPTIMIZED_OUT, Result, UNKNOWN_LENGTH};
use crate::locations::Location;
use crate::objects::arrays::Subscript;
use crate::objects::scalar::Scalar;
use crate::objects::{Object, ObjectReader};
use crate::scopes::lookup::LookupKind;
use crate::state::RankState;
use crate::syntax::{BinaryOp, Literal, Node, UnaryOp};
use crate::types::containers::Container;
use crate::types::language::Language;
use crate::types::{Array, Real, Type, TypeKind};

pub struct Evaluator<'a> {
    state: &'a RankState<'a>,
    objects: ObjectReader<'a>,
}

impl<'a> Evaluator<'a> {
    pub fn new(state: &'a RankState<'a>) -> Self {
        let objects = ObjectReader { state };
        Self { state, objects }
    }

    pub fn evaluate(&self, node: &Node) -> Result<Object> {
        match node {
            Node::Literal(literal) => Ok(self.literal(literal)),
            Node::Name(name) => self
                .constant(name)
                .map_or_else(|| self.objects.named(name), Ok),
            Node::Dollar(name) => self.dollar(name),
            Node::Unary(UnaryOp::Size, operand) => self.size_of(operand),
            Node::Unary(UnaryOp::Minus | UnaryOp::Plus | UnaryOp::Not, _) | Node::Binary(..) => {
                self.term(node, Decay::AsInC)
            }
            Node::Unary(operator, operand) => self.unary(*operator, self.operand(operand)?),
            Node::Choice(parts) => {
                self.evaluate(&parts[if self.holds(&parts[0])? { 1 } else { 2 }])
            }
            Node::Member(whole, name) => match self.evaluate(whole)? {
                section if section.indices.is_some() => self.objects.field_of_each(&section, name),
                whole => self.objects.field(whole, name),
            },
            Node::Index(whole, index) => self.subscripted(self.operand(whole)?, index),
            Node::Call(callee, arguments) => self.call(callee, arguments),
            Node::Cast(name, operand) => self.cast(self.operand(operand)?, &self.type_named(name)?),
            Node::Range(_) => Err(EvalError::UnexpectedRange),
            Node::Type(_) => Err(EvalError::UnexpectedType),
            Node::Assign(..) => Err(EvalError::UnexpectedAssignment),
        }
    }

    /// Its value, through a reference.
    pub fn operand(&self, node: &Node) -> Result<Object> {
        self.objects.referent(self.evaluate(node)?)
    }

    pub fn holds(&self, node: &Node) -> Result<bool> {
        self.is_true(self.operand(node)?)
    }

    /// Finds what would fail in every rank, without reading any.
    pub fn check(&self, node: &Node) -> Result<()> {
        match node {
            Node::Name(name) if self.constant(name).is_none() => drop(self.state.known(name)?),
            Node::Dollar(name) if !matches!(&name[..], "rank") => {
                drop(arch::register_named(self.state.space.architecture(), name)?)
            }
            Node::Cast(name, _) | Node::Type(name) => drop(self.type_named(name)?),
            Node::Assign(..) => return Err(EvalError::UnexpectedAssignment),
            Node::Call(callee, arguments) if self.intrinsic(callee).is_some() => {
                return arguments
                    .iter()
                    .try_for_each(|argument| self.check(argument.without_keyword()));
            }
            Node::Call(callee, _) if matches!(**callee, Node::Name(_)) => {
                if let TypeKind::Function(_) = self.callee(callee)?.ty.kind() {
                    return Err(EvalError::FunctionCall);
                }
            }
            _ => {}
        }
        node.children()
            .into_iter()
            .try_for_each(|child| self.check(child))
    }

    fn literal(&self, literal: &Literal) -> Object {
        match *literal {
            Literal::Integer {
                value,
                size,
                is_signed,
            } => Object::integer(Type::integer(size, is_signed), value),
            Literal::Real { value, size } => Scalar::Real(value).to(&Type::real(if size == 4 {
                Real::Single
            } else {
                Real::Double
            })),
            Literal::Character(byte) => {
                let ty = arch::plain_character(self.state.space.architecture());
                Object::integer(ty, byte.into())
            }
            Literal::Truth(truth) => self.truth(truth),
            Literal::Text(ref text) => {
                let ty = match self.state.is_fortran() {
                    true => TypeKind::Text(text.len() as u64).into(),
                    false => Type::character().array(0, text.len() as u64 + 1),
                };
                Object::new(ty, Location::computed(&[text, &[0][..]].concat()))
            }
        }
    }

    /// Keywords and macros that debug information does not have.
    pub fn constant(&self, name: &str) -> Option<Object> {
        let real = |value| Scalar::Real(value).to(&Type::real(Real::Double));
        let value = match name {
            _ if self.state.is_fortran() => return None,
            "true" | "false" => self.truth(name == "true"),
            "NULL" | "nullptr" => Object::integer(Type::from(TypeKind::Void).pointer(), 0),
            "NAN" => real(f64::NAN),
            "INFINITY" => real(f64::INFINITY),
            _ => return None,
        };
        self.state
            .scope
            .as_ref()
            .is_none_or(|scope| scope.local(name).is_none())
            .then_some(value)
    }

    fn dollar(&self, name: &str) -> Result<Object> {
        let context = self.state.context.ok_or(OPTIMIZED_OUT)?;
        if name == "rank" {
            return Ok(Object::integer(
                Type::integer(4, true),
                context.rank.0.into(),
            ));
        }
        let ((number, ty), frame) = (
            arch::register_named(self.state.space.architecture(), name)?,
            context.frame,
        );
        let location = match self.state.register(frame, number) {
            Ok(_) => Location::Register {
                frame,
                number,
                offset: 0,
            },
            Err(_) => Location::Nowhere(EvalError::Absent(Absence::NotSaved)),
        };
        Ok(Object::new(ty, location))
    }

    fn size_of(&self, operand: &Node) -> Result<Object> {
        let ty = match operand {
            Node::Type(name) => self.objects.complete(&self.type_named(name)?),
            _ => {
                let object = self.operand(operand)?;
                match object.ty.kind() {
                    TypeKind::Dynamic(..) => object.present()?,
                    TypeKind::Array(Array { count: None, .. }) => return Err(UNKNOWN_LENGTH),
                    _ => {}
                }
                object.ty
            }
        };
        Ok(Object::integer(Type::integer(8, false), ty.size().into()))
    }

    fn pair(&self, operator: BinaryOp, left: &Node, right: &Node, decay: Decay) -> Result<Object> {
        if operator == BinaryOp::Repeat {
            return self.repeated(self.operand(left)?, self.operand(right)?);
        }
        let left = self.term(left, decay)?;
        if let BinaryOp::And | BinaryOp::Or = operator
            && !self.stays_array(&left, decay)
            && self.is_true(left.clone())? == (operator == BinaryOp::Or)
            // One truth value in place of an array would be counted once.
            && decay == Decay::AsInC
        {
            return Ok(self.truth(operator == BinaryOp::Or));
        }
        let right = self.term(right, decay)?;
        if let Some(array) = self.zipped(operator, [&left, &right], decay)? {
            return Ok(array);
        }
        Ok(self.truth(match operator {
            BinaryOp::And => self.is_true(left)? && self.is_true(right)?,
            BinaryOp::Or => self.is_true(left)? || self.is_true(right)?,
            BinaryOp::Equivalent => self.is_true(left)? == self.is_true(right)?,
            BinaryOp::Inequivalent => self.is_true(left)? != self.is_true(right)?,
            _ => return self.binary(operator, left, right),
        }))
    }

    /// `first@count`
    fn repeated(&self, first: Object, count: Object) -> Result<Object> {
        let count = self.objects.index(&count)?;
        let location = Location::Memory(first.location.address()?);
        let Ok(count @ 1..) = u64::try_from(count) else {
            return Err(EvalError::RepeatCount(count));
        };
        let ty = first.ty.array(self.state.is_fortran().into(), count);
        Ok(self.objects.object(ty, location, first.frame))
    }

    fn subscript(&self, node: &Node) -> Result<Subscript> {
        let index = |node: &Node| self.objects.index(&self.operand(node)?);
        let Node::Range(parts) = node else {
            return index(node).map(Subscript::One);
        };
        let [first, last, step] = [0, 1, 2].map(|at| parts[at].as_ref().map(index).transpose());
        Ok(Subscript::Range {
            first: first?,
            last: last?,
            step: step?.unwrap_or(1),
        })
    }

    fn subscripted(&self, mut whole: Object, index: &Node) -> Result<Object> {
        if let Some(all) = self.objects.collection(&whole)? {
            return self.of_collection(&all, "at", &[self.operand(index)?]);
        }
        let subscript = self.subscript(index)?;
        if let Some(contents) = self.objects.contents(&whole)? {
            whole = match subscript {
                Subscript::One(index) => return self.objects.item(&contents, index),
                _ if contents.container == Container::Bits => {
                    return Err(EvalError::BitVectorSection);
                }
                _ => contents.elements,
            };
        } else if let Some(pointer) = self.objects.held_pointer(&whole)? {
            whole = pointer;
        }
        if let TypeKind::Pointer(_) = whole.ty.kind() {
            let first = self.objects.pointee(&whole)?;
            first.present()?;
            let (stride, count) = (first.ty.size() as i64, None);
            let ty = TypeKind::Array(Array {
                element: first.ty,
                lower: 0,
                count,
                stride,
            });
            whole = Object {
                ty: ty.into(),
                ..first
            };
        }
        match (whole.ty.kind(), subscript) {
            (TypeKind::Array(_), Subscript::One(index)) if !self.state.is_fortran() => {
                self.objects.element(&whole, index)
            }
            (TypeKind::Array(_), _) => self.objects.section(&whole, &[subscript]),
            _ => self.not_an_array(&whole),
        }
    }

    fn not_an_array(&self, object: &Object) -> Result<Object> {
        object.present()?;
        Err(match object.ty.kind() {
            TypeKind::Record(_) if self.state.language == Language::Cpp => EvalError::OperatorCall,
            _ => EvalError::NotAnArray {
                ty: object.ty.name(self.state.language),
            },
        })
    }

    /// A built-in function, unless the program has a variable of that name.
    pub fn intrinsic(&self, callee: &Node) -> Option<Intrinsic> {
        let Node::Name(name) = callee else {
            return None;
        };
        let intrinsic = Intrinsic::named(name)?;
        let found = self
            .state
            .scope
            .as_ref()
            .and_then(|scope| scope.find(name, LookupKind::Value));
        let is_array =
            |object: Object| matches!(object.ty.kind(), TypeKind::Array(_) | TypeKind::Dynamic(..));
        (found.is_none() || !self.objects.named(name).is_ok_and(is_array)).then_some(intrinsic)
    }

    /// What stands before parentheses. A name that is not known may well be a function's.
    fn callee(&self, node: &Node) -> Result<Object> {
        self.operand(node).map_err(|error| match (error, node) {
            (
                EvalError::UnknownSymbol {
                    name,
                    has_debug_info: true,
                },
                Node::Name(_),
            ) => EvalError::UnknownCallee(name),
            (EvalError::UnknownMember { name, .. }, Node::Member(_, own)) if name == *own => {
                EvalError::UnknownCallee(name)
            }
            (error, _) => error,
        })
    }

    fn call(&self, callee: &Node, arguments: &[Node]) -> Result<Object> {
        if let Some(intrinsic) = self.intrinsic(callee) {
            let operands = arguments
                .iter()
                .map(|it| self.elementwise(it.without_keyword()));
            return self.apply(intrinsic, &operands.collect::<Result<Vec<_>>>()?);
        } else if let (Node::Member(whole, name), false) = (callee, self.state.is_fortran()) {
            let mut whole = self.operand(whole)?;
            if let TypeKind::Pointer(_) = whole.ty.kind() {
                whole = self.objects.pointee(&whole)?;
            }
            let operands = arguments.iter().map(|argument| self.operand(argument));
            return self.method(&whole, name, &operands.collect::<Result<Vec<_>>>()?);
        }
        let whole = self.callee(callee)?;
        match whole.ty.kind() {
            TypeKind::Function(_) | TypeKind::Pointer(_) => return Err(EvalError::FunctionCall),
            TypeKind::Array(_) | TypeKind::Text(_) => {}
            _ => return self.not_an_array(&whole),
        }
        let subscripts = arguments.iter().rev().map(|node| self.subscript(node));
        let subscripts = subscripts.collect::<Result<Vec<_>>>()?;
        let rank = whole.ty.dimensions().count();
        match whole.ty.kind() {
            TypeKind::Array(_) if rank == subscripts.len() => {
                self.objects.section(&whole, &subscripts)
            }
            TypeKind::Array(_) => Err(EvalError::SubscriptCount { dimensions: rank }),
            &TypeKind::Text(length) => {
                let [Subscript::Range { step: 1, .. }] = subscripts[..] else {
                    return Err(EvalError::InvalidSubstring);
                };
                let letters = Object {
                    ty: Type::character().array(1, length),
                    ..whole.clone()
                };
                let part = self.objects.section(&letters, &subscripts)?;
                Ok(Object {
                    ty: TypeKind::Text(part.ty.size()).into(),
                    indices: None,
                    ..part
                })
            }
            _ => self.not_an_array(&whole),
        }
    }
}
