//! The present value of an expression that stands in a line of the program, as one scalar or length.
//!
//! The thread may be elsewhere by now, where its names mean other variables or none.

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::BinaryAddress;
use whyhang_debuginfo::dwarf::Die;
use whyhang_model::Reading;
use whyhang_model::debug::{Absence, EvalError};
use whyhang_target::memory::Memory;

use crate::error::Result;
use crate::evaluation::Evaluator;
use crate::expression::Expression;
use crate::locations::Location;
use crate::objects::scalar::Scalar;
use crate::objects::{Object, ObjectReader};
use crate::scopes::is_variable;
use crate::scopes::lookup::{LookupKind, ResolvedName, is_called};
use crate::state::{FrameContext, RankState};
use crate::syntax::Node;
use crate::types::{BaseClass, Real, Type, TypeKind};

const MAX_BLOCKS: usize = 4096;

/// Where an expression is written.
#[derive(Clone)]
pub struct Occurrence {
    /// Any instruction of its function.
    pub place: BinaryAddress,
    /// How many of the functions inlined at `place` lie below that function.
    pub inlined_below: usize,
    pub line: u32,
}

/// That of an expression is the greatest among those of its names.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Meaning {
    /// Literals, enumerators and Fortran's parameters.
    Constant,
    /// A variable to which the compiler has given one value for good.
    FixedVariable,
    Variable,
    /// Macros and functions, and all that has no debug information.
    Unknown,
}

impl Occurrence {
    fn state<'a>(&self, space: &'a AddressSpace) -> RankState<'a> {
        RankState::at(space, Some(&self.place), self.inlined_below)
    }

    /// Blocks have no lines, so this takes the last local of that name that is declared before.
    fn local(&self, state: &RankState, name: &str) -> Option<Die> {
        // A method's declaration in its class has no locals.
        let origins = state.scope.as_ref()?.function.origins();
        let definition = origins.filter(|die| !die.is_declaration()).last()?;
        let (mut blocks, mut found) = (vec![definition], Vec::new());
        for index in 0..MAX_BLOCKS {
            let Some(&block) = blocks.get(index) else {
                break;
            };
            blocks.extend(block.children_tagged(gimli::DW_TAG_lexical_block));
            let is_meant = |&die: &Die| is_variable(die) && is_called(die, name);
            found.extend(block.children().filter(is_meant));
        }
        found.retain(|&die| !die.is_declaration() && declared_at(die) <= self.line.into());
        found.into_iter().max_by_key(|&die| declared_at(die))
    }

    fn resolve(&self, state: &RankState, name: &str) -> Option<ResolvedName> {
        let outside = || state.find(name, LookupKind::Value).ok()?;
        (self.local(state, name).map(ResolvedName::Entry)).or_else(outside)
    }
}

impl Expression {
    pub fn meaning(&self, space: &AddressSpace, at: &Occurrence) -> Meaning {
        let state = at.state(space);
        let Ok(tree) = self.tree(&state) else {
            return Meaning::Unknown;
        };
        let meaning = |name| match at.resolve(&state, name) {
            Some(ResolvedName::Entry(die) | ResolvedName::Hosted { variable: die, .. }) => {
                match die.tag {
                    gimli::DW_TAG_subprogram => Meaning::Unknown,
                    gimli::DW_TAG_enumerator | gimli::DW_TAG_constant => Meaning::Constant,
                    _ if matches!(*tree, Node::Name(_))
                        && !has_reading(&Type::of_variable(die, state.language)) =>
                    {
                        Meaning::Unknown
                    }
                    _ if is_fixed(&state, die, name) => Meaning::FixedVariable,
                    _ => Meaning::Variable,
                }
            }
            Some(ResolvedName::Member { .. }) => Meaning::Variable,
            Some(ResolvedName::Bare { .. }) | None => Meaning::Unknown,
        };
        let all = names(&state, &tree).into_iter().map(meaning);
        all.max().unwrap_or(Meaning::Constant)
    }

    /// `frame` is that of its function and the line that this has come to, unless it has returned.
    /// None if the value is no scalar and has no length.
    pub fn reading(
        &self,
        space: &AddressSpace,
        memory: &dyn Memory,
        at: &Occurrence,
        frame: Option<(&FrameContext, u32)>,
    ) -> Option<Reading> {
        let mut state = frame.map_or_else(|| at.state(space), |(frame, _)| RankState::new(frame));
        state.source = memory;
        let tree = self.tree(&state).ok()?;
        let line = frame.map(|(_, line)| line);
        if !(names(&state, &tree).iter()).all(|name| is_alive(&state, at, name, line)) {
            return Some(line.map_or(Reading::FrameReturned, |_| Reading::OutOfScope));
        }
        let object = Evaluator::new(&state).operand(&tree);
        match object.and_then(|object| reading_of(&ObjectReader { state: &state }, &object)) {
            Ok(reading) => reading,
            Err(EvalError::Absent(absence)) => Some(match absence {
                Absence::NotAssociated if matches!(*tree, Node::Name(_)) => Reading::Null,
                Absence::OptimizedOut
                | Absence::NotSaved
                | Absence::InWideRegister
                | Absence::SyntheticPointer => Reading::OptimisedOut,
                _ => Reading::Unreadable,
            }),
            Err(EvalError::FunctionNotOnStack { .. }) => Some(Reading::FrameReturned),
            Err(EvalError::Unreadable(_)) => Some(Reading::Unreadable),
            Err(_) => None,
        }
    }
}

fn declared_at(die: Die) -> u64 {
    die.number(gimli::DW_AT_decl_line).unwrap_or(0)
}

/// Those that the debug information has to know.
fn names<'a>(state: &RankState, tree: &'a Node) -> Vec<&'a str> {
    let evaluator = Evaluator::new(state);
    let (mut names, mut nodes) = (Vec::new(), vec![tree]);
    while let Some(node) = nodes.pop() {
        match node {
            Node::Name(name) if evaluator.constant(name).is_none() => names.push(name.as_str()),
            Node::Call(callee, arguments) if evaluator.intrinsic(callee).is_some() => {
                nodes.extend(arguments);
            }
            _ => nodes.extend(node.children()),
        }
    }
    names
}

fn is_fixed(state: &RankState, die: Die, name: &str) -> bool {
    // An inlined copy or a clone of the function may have the value.
    let copy = state.scope.as_ref().and_then(|scope| scope.local(name));
    let die = copy.filter(|copy| copy.original() == die).unwrap_or(die);
    die.has(gimli::DW_AT_const_value) && !die.has(gimli::DW_AT_location)
}

/// Whether `name` still means what it meant at `at`, in a frame that has come to `line`.
fn is_alive(state: &RankState, at: &Occurrence, name: &str, line: Option<u32>) -> bool {
    let then = at.state(state.space);
    let meant = at.local(&then, name);
    let local = state.scope.as_ref().and_then(|scope| scope.local(name));
    let local = local.filter(|die| !die.is_declaration());
    let is_static = |die: Die| {
        let object = ObjectReader { state: &then }.variable(die, None);
        die.tag == gimli::DW_TAG_constant || matches!(object.location, Location::Memory(_))
    };
    match (meant, local, line) {
        // One source line may have been compiled in several units.
        (Some(meant), Some(local), _) if declared_at(meant) != declared_at(local) => false,
        (Some(meant), Some(_), None) => is_static(meant),
        // Before its declaration, a variable's slot holds what an earlier round or block left there.
        (Some(meant), Some(_), Some(line)) => {
            state.is_fortran() || declared_at(meant) <= line.into() || is_static(meant)
        }
        (Some(_), None, _) => false,
        // Fortran's common blocks are among the locals.
        (None, Some(local), _) => state.is_fortran() && (line.is_some() || is_static(local)),
        (None, None, _) => {
            line.is_some() || !matches!(at.resolve(state, name), Some(ResolvedName::Member { .. }))
        }
    }
}

fn has_reading(ty: &Type) -> bool {
    match ty.kind() {
        TypeKind::Reference(target) => has_reading(target),
        TypeKind::Record(record) => record.container.is_some() || !record.is_complete(),
        _ => ty.is_scalar(),
    }
}

fn reading_of(objects: &ObjectReader, object: &Object) -> Result<Option<Reading>> {
    let ty = &object.ty;
    if !ty.is_scalar() {
        if has_reading(ty) {
            object.present()?;
        }
        let contents = objects.contents(object)?;
        return Ok(contents.map(|contents| Reading::Length(contents.length)));
    }
    let is_pointer = matches!(ty.kind(), TypeKind::Pointer(_));
    Ok(match (Scalar::of(objects, object)?, ty.class()) {
        (Scalar::Integer(0), _) if is_pointer => Some(Reading::Null),
        _ if is_pointer => Some(Reading::NotNull),
        (scalar, Some(BaseClass::Boolean)) => Some(Reading::Bool(scalar.is_true())),
        (Scalar::Integer(value), _) if ty.is_signed() => value.try_into().ok().map(Reading::Signed),
        (Scalar::Integer(value), _) => value.try_into().ok().map(Reading::Unsigned),
        (Scalar::Real(value), Some(BaseClass::Real(Real::Half | Real::Single))) => {
            Some(Reading::Single((value as f32).to_bits()))
        }
        (Scalar::Real(value), _) => Some(Reading::Double(value.to_bits())),
        (Scalar::Complex(..), _) => None,
    })
}
