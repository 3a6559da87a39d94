//! From the tree of an expression to its value.

use crate::arrays::Subscript;
use crate::containers::Container;
use crate::fault::{Fault, OPTIMIZED_OUT, Result, UNKNOWN_LENGTH, refuse};
use crate::intrinsics::Intrinsic;
use crate::location::Location;
use crate::names::Sought;
use crate::object::Object;
use crate::scalar::Scalar;
use crate::syntax::{Binary, Literal, Node, Unary};
use crate::target::{Target, XMM0};
use crate::types::{Array, Kind, Real, Type};

pub const NO_CALLS: &str =
    "whyhang does not call the program's functions. `gdb RANK` hands one rank to gdb, which does.";
const NO_ASSIGNMENT: &str = "That is an assignment. Write == to compare, or `set var` to assign.";

/// In the order of their DWARF numbers.
const REGISTERS: [&str; 17] = [
    "rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp", "r8", "r9", "r10", "r11", "r12", "r13",
    "r14", "r15", "rip",
];

impl Target<'_> {
    pub fn evaluate(&self, node: &Node) -> Result<Object> {
        match node {
            Node::Literal(literal) => Ok(self.literal(literal)),
            Node::Name(name) => self.constant(name).map_or_else(|| self.named(name), Ok),
            Node::Dollar(name) => self.dollar(name),
            Node::Unary(Unary::Size, operand) => self.size_of(operand),
            Node::Unary(operator, operand) => self.unary(*operator, self.operand(operand)?),
            Node::Binary(operator, left, right) => self.pair(*operator, left, right),
            Node::Choice(parts) => {
                self.evaluate(&parts[if self.holds(&parts[0])? { 1 } else { 2 }])
            }
            Node::Member(whole, name) => self.field(self.evaluate(whole)?, name),
            Node::Index(whole, index) => self.subscripted(self.operand(whole)?, index),
            Node::Call(callee, arguments) => self.call(callee, arguments),
            Node::Cast(name, operand) => self.cast(self.operand(operand)?, &self.type_named(name)?),
            Node::Range(_) => refuse("A range is a subscript. Write it as in a[2:5] or a(2:5)."),
            Node::Type(_) => refuse("That is a type. Name a variable."),
            Node::Assign(..) => refuse(NO_ASSIGNMENT),
        }
    }

    /// Its value, through a reference.
    pub fn operand(&self, node: &Node) -> Result<Object> {
        self.referent(self.evaluate(node)?)
    }

    pub fn holds(&self, node: &Node) -> Result<bool> {
        self.is_true(self.operand(node)?)
    }

    /// Finds what would fail in every rank, without reading any.
    pub fn check(&self, node: &Node) -> Result<()> {
        match node {
            Node::Name(name) if self.constant(name).is_none() => drop(self.known(name)?),
            Node::Dollar(name) if !matches!(&name[..], "rank") => drop(register(name)?),
            Node::Cast(name, _) | Node::Type(name) => drop(self.type_named(name)?),
            Node::Assign(..) => return refuse(NO_ASSIGNMENT),
            Node::Call(callee, arguments) if self.intrinsic(callee).is_some() => {
                return arguments
                    .iter()
                    .try_for_each(|argument| self.check(argument));
            }
            Node::Call(callee, _) if matches!(**callee, Node::Name(_)) => {
                if let Kind::Function(_) = self.evaluate(callee)?.ty.kind() {
                    return refuse(NO_CALLS);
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
            Literal::Character(byte) => Object::integer(Type::character(), byte.into()),
            Literal::Truth(truth) => self.truth(truth),
            Literal::Text(ref text) => {
                let ty = match self.is_fortran() {
                    true => Kind::Text(text.len() as u64).into(),
                    false => Type::character().array(0, text.len() as u64 + 1),
                };
                Object::new(ty, Location::computed(&[text, &[0][..]].concat()))
            }
        }
    }

    /// Keywords and macros that debug information does not have.
    fn constant(&self, name: &str) -> Option<Object> {
        let real = |value| Scalar::Real(value).to(&Type::real(Real::Double));
        let value = match name {
            _ if self.is_fortran() => return None,
            "true" | "false" => self.truth(name == "true"),
            "NULL" | "nullptr" => Object::integer(Type::from(Kind::Void).pointer(), 0),
            "NAN" => real(f64::NAN),
            "INFINITY" => real(f64::INFINITY),
            _ => return None,
        };
        self.scope
            .as_ref()
            .is_none_or(|scope| scope.local(name).is_none())
            .then_some(value)
    }

    fn dollar(&self, name: &str) -> Result<Object> {
        let context = self.context.ok_or(OPTIMIZED_OUT)?;
        if name == "rank" {
            return Ok(Object::integer(
                Type::integer(4, true),
                context.rank.0.into(),
            ));
        }
        let ((number, ty), frame) = (register(name)?, context.frame);
        let location = match self.register(frame, number) {
            Ok(_) => Location::Register {
                frame,
                number,
                offset: 0,
            },
            Err(_) => Location::Nowhere(Fault::Absent("not saved")),
        };
        Ok(Object::new(ty, location))
    }

    fn size_of(&self, operand: &Node) -> Result<Object> {
        let ty = match operand {
            Node::Type(name) => self.complete(&self.type_named(name)?),
            _ => {
                let object = self.operand(operand)?;
                match object.ty.kind() {
                    Kind::Dynamic(..) => object.present()?,
                    Kind::Array(Array { count: None, .. }) => return Err(UNKNOWN_LENGTH),
                    _ => {}
                }
                object.ty
            }
        };
        Ok(Object::integer(Type::integer(8, false), ty.size().into()))
    }

    fn pair(&self, operator: Binary, left: &Node, right: &Node) -> Result<Object> {
        Ok(self.truth(match operator {
            Binary::And => self.holds(left)? && self.holds(right)?,
            Binary::Or => self.holds(left)? || self.holds(right)?,
            Binary::Equivalent => self.holds(left)? == self.holds(right)?,
            Binary::Inequivalent => self.holds(left)? != self.holds(right)?,
            Binary::Repeat => {
                let (first, count) = (self.operand(left)?, self.index(&self.operand(right)?)?);
                let location = Location::Memory(first.location.address()?);
                let Ok(count @ 1..) = u64::try_from(count) else {
                    return refuse(format!("The count after @ is {count}. Give 1 or more."));
                };
                let ty = first.ty.array(self.is_fortran().into(), count);
                return Ok(self.object(ty, location, first.frame));
            }
            _ => return self.binary(operator, self.operand(left)?, self.operand(right)?),
        }))
    }

    fn subscript(&self, node: &Node) -> Result<Subscript> {
        let index = |node: &Node| self.index(&self.operand(node)?);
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
        let subscript = self.subscript(index)?;
        if let Some(contents) = self.contents(&whole)? {
            whole = match subscript {
                Subscript::One(index) => return self.item(&contents, index),
                _ if contents.container == Container::Bits => {
                    return refuse(
                        "A std::vector<bool> has no sections. Print all of it, or one element.",
                    );
                }
                _ => contents.elements,
            };
        } else if let Some(pointer) = self.held_pointer(&whole)? {
            whole = pointer;
        }
        if let Kind::Pointer(_) = whole.ty.kind() {
            let first = self.pointee(&whole)?;
            first.present()?;
            let (stride, count) = (first.ty.size() as i64, None);
            let ty = Kind::Array(Array {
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
            (Kind::Array(_), Subscript::One(index)) if !self.is_fortran() => {
                self.element(&whole, index)
            }
            (Kind::Array(_), _) => self.section(&whole, &[subscript]),
            _ => self.not_an_array(&whole),
        }
    }

    fn not_an_array(&self, object: &Object) -> Result<Object> {
        object.present()?;
        refuse(match object.ty.kind() {
            Kind::Record(_) if self.language == super::scope::Language::Cpp => {
                format!("That would call an operator. {NO_CALLS}")
            }
            _ => format!(
                "A value of type {} is not an array. Leave out the subscript.",
                object.ty.name(self.language)
            ),
        })
    }

    /// A built-in function, unless the program has a variable of that name.
    fn intrinsic(&self, callee: &Node) -> Option<Intrinsic> {
        let Node::Name(name) = callee else {
            return None;
        };
        let intrinsic = Intrinsic::named(name)?;
        let found = self
            .scope
            .as_ref()
            .and_then(|scope| scope.find(name, Sought::Value));
        let is_array =
            |object: Object| matches!(object.ty.kind(), Kind::Array(_) | Kind::Dynamic(..));
        (found.is_none() || !self.named(name).is_ok_and(is_array)).then_some(intrinsic)
    }

    fn call(&self, callee: &Node, arguments: &[Node]) -> Result<Object> {
        let operands = || arguments.iter().map(|argument| self.operand(argument));
        if let Some(intrinsic) = self.intrinsic(callee) {
            return self.apply(intrinsic, &operands().collect::<Result<Vec<_>>>()?);
        } else if let (Node::Member(whole, name), false) = (callee, self.is_fortran()) {
            let mut whole = self.operand(whole)?;
            if let Kind::Pointer(_) = whole.ty.kind() {
                whole = self.pointee(&whole)?;
            }
            let indexes = operands().map(|operand| self.index(&operand?));
            return self.method(&whole, name, &indexes.collect::<Result<Vec<_>>>()?);
        }
        let whole = self.operand(callee)?;
        let subscripts = arguments.iter().rev().map(|node| self.subscript(node));
        let subscripts = subscripts.collect::<Result<Vec<_>>>()?;
        let rank = whole.ty.dimensions().count();
        match whole.ty.kind() {
            Kind::Function(_) | Kind::Pointer(_) => refuse(NO_CALLS),
            Kind::Array(_) if rank == subscripts.len() => self.section(&whole, &subscripts),
            Kind::Array(_) => refuse(format!(
                "Give one subscript for each dimension: it has {rank}."
            )),
            &Kind::Text(length) => {
                let [Subscript::Range { step: 1, .. }] = subscripts[..] else {
                    return refuse(
                        "A substring has a first and a last index. Write it as in s(2:5).",
                    );
                };
                let letters = Object {
                    ty: Type::character().array(1, length),
                    ..whole.clone()
                };
                let part = self.section(&letters, &subscripts)?;
                Ok(Object {
                    ty: Kind::Text(part.ty.size()).into(),
                    ..part
                })
            }
            _ => self.not_an_array(&whole),
        }
    }
}

/// Its DWARF number and its type.
fn register(name: &str) -> Result<(u16, Type)> {
    let name = name.to_ascii_lowercase();
    let whole = match &name[..] {
        "pc" => "rip".to_owned(),
        "sp" => "rsp".to_owned(),
        "fp" => "rbp".to_owned(),
        half => match half.strip_prefix('e') {
            Some(rest) => format!("r{rest}"),
            None => half.strip_suffix('d').unwrap_or(half).to_owned(),
        },
    };
    let is_half = name.starts_with('e') || name.ends_with('d');
    let vector = name.strip_prefix("xmm").and_then(|n| n.parse::<u16>().ok());
    if let Some(index @ 0..16) = vector {
        return Ok((XMM0 + index, Type::real(Real::Double).array(0, 2)));
    }
    let Some(number) = REGISTERS.iter().position(|own| *own == whole) else {
        return refuse(format!(
            "There is no ${name}. Use $rank, or a register such as $pc, $sp or $rax."
        ));
    };
    let ty = match &whole[..] {
        _ if is_half => Type::integer(4, true),
        "rip" => Type::from(Kind::Function(None)).pointer(),
        "rsp" | "rbp" => Type::from(Kind::Void).pointer(),
        _ => Type::integer(8, true),
    };
    Ok((number as u16, ty))
}
