//! What `whatis` and `ptype` say of an expression, or of a type's name.

use whyhang_model::{Value, printable};

use crate::error::Result;
use crate::evaluation::Evaluator;
use crate::expression::Expression;
use crate::objects::{Object, ObjectReader};
use crate::scopes::lookup::ResolvedName;
use crate::state::{FrameContext, RankState};
use crate::syntax::{self, Node};
use crate::types::definitions::derived_type;
use crate::types::{Type, TypeKind};

#[derive(Clone, Copy, PartialEq)]
pub enum TypeDetail {
    Name,
    Definition,
}

/// Its text may have several lines.
pub fn type_text(text: &str, detail: TypeDetail, context: &FrameContext) -> Result<Value> {
    let state = RankState::new(context);
    let (objects, evaluator) = (ObjectReader { state: &state }, Evaluator::new(&state));
    let written = syntax::parse_type(text).filter(|ty| {
        let is_marked = ty.is_tag || !ty.keywords.is_empty();
        is_marked || ty.name.as_ref().is_some_and(|it| evaluator.is_type(it))
    });
    let (declared, object) = match written {
        Some(name) => {
            let ty = evaluator.type_named(&name)?;
            // A typedef's own name would say nothing.
            match ty.written() {
                TypeKind::Typedef(_, inner) => (inner.clone(), None),
                _ => (ty, None),
            }
        }
        None => {
            let expression = Expression::parse(text)?;
            let tree = expression.tree(&state)?;
            let object = evaluator.evaluate(&tree)?;
            let declared = declared_type(&state, &tree).unwrap_or(object.ty.clone());
            (declared, Some(object))
        }
    };
    let ty = object.as_ref().map_or(&declared, |it| &it.ty);
    let element = ty.dimensions().last().map_or(ty, |it| &it.element);
    let text = match (state.is_fortran(), detail, element.kind()) {
        (true, TypeDetail::Definition, TypeKind::Record(record)) => {
            let whole = object.as_ref().filter(|_| ty.dimensions().next().is_none());
            let components = record.members().iter().map(|member| {
                let part = whole.and_then(|whole| objects.member(whole, member).ok());
                let ty = part.map_or(member.ty.clone(), |part: Object| part.ty);
                ty.in_fortran(&member.ty, member.name)
            });
            derived_type(
                &ty.in_fortran(&declared, None),
                record,
                components.collect(),
            )
        }
        (true, ..) => ty.in_fortran(&declared, None),
        (_, TypeDetail::Name, _) => ty.name(state.language),
        _ => ty.definition(state.language, &|ty| objects.complete(ty)),
    };
    let lines = Vec::from_iter(text.lines().map(printable));
    Ok(Value {
        text: format!("type = {}", lines.join("\n")),
        ..Value::default()
    })
}

/// An object's own type no longer says whether it is allocatable.
fn declared_type(state: &RankState, node: &Node) -> Option<Type> {
    match node {
        Node::Name(name) => match state.known(name).ok()? {
            ResolvedName::Entry(die) | ResolvedName::Hosted { variable: die, .. } => {
                Some(Type::of_variable(die, state.language))
            }
            _ => None,
        },
        Node::Member(whole, name) => match Evaluator::new(state).operand(whole).ok()?.ty.kind() {
            TypeKind::Record(record) => Some(record.path_to(name)?.pop()?.ty),
            _ => None,
        },
        _ => None,
    }
}
