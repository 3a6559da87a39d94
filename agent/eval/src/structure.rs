//! Values as trees, whose parts an editor lists a page at a time.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use whyhang_model::debug::inspection::{Children, MAX_CHILDREN, Variable};
use whyhang_model::{Value, printable};

use crate::error::Result;
use crate::evaluation::Evaluator;
use crate::expression::Expression;
use crate::formatting::{self, ValueStyle};
use crate::locations::Location;
use crate::objects::collections::Collection;
use crate::objects::containers::Contents;
use crate::objects::{Object, ObjectReader};
use crate::state::{FrameContext, RankState};
use crate::syntax::Node;
use crate::types::containers::CollectionKind;
use crate::types::records::{Member, MemberPosition, Record};
use crate::types::{Type, TypeKind};
use crate::variables::{self, Variables};

const MAX_BASE_DEPTH: usize = 16;

/// With its place among its siblings.
pub type Listed = (u64, Variable, Value);

/// What a value expands into. References and pointers to structures have been followed.
enum Parts {
    None,
    /// Each with the way to it through base classes and anonymous members.
    Members(Object, Vec<Vec<Member>>),
    Array(Object, u64),
    Vector(Contents),
    Collection(Collection),
    Target(Object),
}

pub fn variable(text: &str, context: &FrameContext) -> Result<Listed> {
    let state = RankState::new(context);
    let (objects, expression) = (ObjectReader { state: &state }, Expression::parse(text)?);
    let tree = expression.tree(&state)?;
    let object = Evaluator::new(&state).evaluate(&tree)?;
    let name = expression.name_for_places(&tree, &objects, &object);
    let (format, style) = (expression.format, ValueStyle::Hover);
    let value = formatting::value(&objects, Ok(object.clone()), format, style, &name)?;
    let variable = described(&objects, text.trim(), expression.text.clone(), &object);
    Ok((0, variable, value))
}

pub fn listed_variables(which: Variables, context: &FrameContext) -> Result<Vec<Listed>> {
    let state = RankState::new(context);
    let objects = ObjectReader { state: &state };
    let mut seen = HashSet::new();
    let all = (0..).zip(variables::in_scope(which, &state)?);
    let listed = all.map(|(order, (name, die))| {
        // No expression reaches a variable that an inner block hides.
        let expression = if seen.insert(name) { name } else { "" };
        let object = objects.fortran_target(objects.variable(die, state.chosen()));
        brief(&objects, order, name, expression.to_owned(), Ok(object))
    });
    Ok(listed.collect())
}

pub fn children(text: &str, start: u64, count: u32, context: &FrameContext) -> Result<Vec<Listed>> {
    let state = RankState::new(context);
    let (objects, expression) = (ObjectReader { state: &state }, Expression::parse(text)?);
    let tree = expression.tree(&state)?;
    let object = Evaluator::new(&state).operand(&tree)?;
    let whole = as_operand(&expression.text, &tree);
    let page = start..start.saturating_add(count.min(MAX_CHILDREN).into());
    let within = |length: u64| page.start.min(length)..page.end.min(length);
    let brief =
        |order, name: &str, expression, part| brief(&objects, order, name, expression, part);
    Ok(match parts(&objects, &object)? {
        Parts::None => Vec::new(),
        Parts::Target(target) => Vec::from_iter(
            within(1).map(|_| brief(0, "*", format!("*{whole}"), Ok(target.clone()))),
        ),
        Parts::Members(record, members) => {
            let sign = match object.ty.kind() {
                _ if state.is_fortran() => "%",
                TypeKind::Pointer(_) => "->",
                _ => ".",
            };
            let listed = within(members.len() as u64).map(|order| {
                let path = &members[order as usize];
                let name = path.last().and_then(|it| it.name).unwrap_or_default();
                let part = objects.along(&record, path);
                let part = part.map(|it| objects.fortran_target(it));
                brief(order, name, format!("{whole}{sign}{name}"), part)
            });
            listed.collect()
        }
        Parts::Array(array, length) => elements(&objects, &whole, &array, within(length)),
        Parts::Vector(contents) => Vec::from_iter(within(contents.length).map(|index| {
            let part = objects.item(&contents, index.into());
            brief(
                index,
                &format!("[{index}]"),
                format!("{whole}[{index}]"),
                part,
            )
        })),
        Parts::Collection(all) => {
            let entries = (0..page.end).zip(objects.entries(&all));
            let wanted = entries.filter(|(index, entry)| *index >= start || entry.is_err());
            Vec::from_iter(wanted.map(|(index, entry)| {
                let key = entry.as_ref().ok().and_then(|it| it.key.as_ref());
                let (name, suffix) = formatting::entry_names(&objects, &all, index, key);
                brief(
                    index,
                    &name,
                    format!("{whole}{suffix}"),
                    entry.map(|it| it.value),
                )
            }))
        }
    })
}

/// The names of the members of what `text` is or points to.
pub fn member_names(text: &str, context: &FrameContext) -> Result<Vec<String>> {
    let state = RankState::new(context);
    let (objects, expression) = (ObjectReader { state: &state }, Expression::parse(text)?);
    let object = Evaluator::new(&state).operand(&*expression.tree(&state)?)?;
    let ty = objects.held_pointer(&object)?.unwrap_or(object).ty;
    let ty = ty.dimensions().last().map_or(&ty, |it| &it.element);
    let ty = objects.complete(&ty.pointee().unwrap_or(ty.clone()));
    let TypeKind::Record(record) = ty.kind() else {
        return Ok(Vec::new());
    };
    let paths = members(&objects, record).into_iter();
    Ok((paths.filter_map(|path| path.last()?.name).map(printable)).collect())
}

/// So that a member or a subscript can follow.
fn as_operand(text: &str, tree: &Node) -> String {
    match tree.is_postfix() {
        true => text.to_owned(),
        false => format!("({text})"),
    }
}

/// Those of the outermost dimension, which in Fortran is the last.
fn elements(objects: &ObjectReader, whole: &str, array: &Object, page: Range<u64>) -> Vec<Listed> {
    let mut dimensions = array.ty.dimensions();
    let lower = dimensions.next().map_or(0, |it| it.lower);
    let inner = ":,".repeat(dimensions.count());
    // A column of `u` is `u(:,3)`, and its elements are `u(2,3)`, by the bounds of `u`.
    let column = whole
        .strip_suffix(')')
        .and_then(|it| it.rsplit_once(&format!("({inner}:,")));
    let is_index = |it: char| it.is_ascii_digit() || "-,".contains(it);
    let column = column.filter(|(_, outer)| outer.chars().all(is_index));
    let column = column.zip(array.indices.as_deref().and_then(|it| it.0.last()));
    let listed = page.map(|offset| {
        let index = i128::from(lower) + i128::from(offset);
        let (whole, name) = match column {
            _ if !objects.state.is_fortran() => (whole, format!("[{index}]")),
            Some(((whole, outer), axis)) => {
                (whole, format!("({inner}{},{outer})", axis.index(offset)))
            }
            None => (whole, format!("({inner}{index})")),
        };
        let part = objects.element(array, index);
        let expression = format!("{whole}{name}");
        let mut listed = brief(objects, offset, &name, expression, part);
        if objects.state.is_fortran() && !inner.is_empty() {
            // Subscripts cannot be appended to a column's expression.
            listed.2.nans.first.clear();
        }
        listed
    });
    listed.collect()
}

fn brief(
    objects: &ObjectReader,
    order: u64,
    name: &str,
    expression: String,
    part: Result<Object>,
) -> Listed {
    let nothing = |error| Object::new(TypeKind::Void.into(), Location::Nowhere(error));
    let object = part.unwrap_or_else(nothing);
    let value = formatting::value_or_error(
        objects,
        object.clone(),
        None,
        ValueStyle::Brief,
        &expression,
    );
    (order, described(objects, name, expression, &object), value)
}

fn described(objects: &ObjectReader, name: &str, expression: String, object: &Object) -> Variable {
    let children = match parts(objects, object) {
        _ if expression.is_empty() => Children::None,
        Ok(Parts::Members(_, all)) if !all.is_empty() => Children::Members(all.len() as u32),
        Ok(Parts::Target(_)) => Children::Members(1),
        Ok(
            Parts::Array(_, length @ 1..)
            | Parts::Vector(Contents {
                length: length @ 1..,
                ..
            })
            | Parts::Collection(Collection {
                length: length @ 1..,
                ..
            }),
        ) => Children::Elements(length),
        _ => Children::None,
    };
    let type_name = match objects.state.is_fortran() {
        true => object.ty.in_fortran(&object.ty, None),
        false => object.ty.name(objects.state.language),
    };
    Variable {
        name: printable(name),
        expression,
        type_name: printable(&type_name),
        children,
    }
}

fn parts(objects: &ObjectReader, object: &Object) -> Result<Parts> {
    let object = objects.referent(object.clone())?;
    object.present()?;
    if let Some(contents) = objects.contents(&object)? {
        return Ok(match contents.container.is_string() {
            true => Parts::None,
            false => Parts::Vector(contents),
        });
    } else if let Some(all) = objects.collection(&object)? {
        return Ok(Parts::Collection(all));
    }
    let object = objects.held_pointer(&object)?.unwrap_or(object);
    Ok(match object.ty.kind() {
        TypeKind::Record(record) => Parts::Members(object.clone(), members(objects, record)),
        TypeKind::Array(array) => Parts::Array(object.clone(), array.count.unwrap_or(0)),
        TypeKind::Pointer(to) if is_worth_following(to) => {
            let target = objects.pointee(&object)?;
            objects.read(&target.location, 1)?;
            match target.ty.kind() {
                TypeKind::Record(record)
                    if record.container.is_none() && CollectionKind::of(record.die).is_none() =>
                {
                    Parts::Members(target.clone(), members(objects, record))
                }
                _ => Parts::Target(target),
            }
        }
        _ => Parts::None,
    })
}

fn is_worth_following(to: &Type) -> bool {
    !matches!(to.kind(), TypeKind::Void | TypeKind::Function(_)) && to.character_width().is_none()
}

/// Those that a name reaches, with the inherited ones.
fn members(objects: &ObjectReader, record: &Record) -> Vec<Vec<Member>> {
    let (mut all, mut budget) = (Vec::new(), 8 * MAX_CHILDREN);
    add_members(objects, record, &[], &mut all, &mut budget);
    // A member of the class itself hides an inherited one.
    let name = |path: &[Member]| path.last().and_then(|it| it.name);
    let mut nearest = HashMap::new();
    for (index, path) in all.iter().enumerate() {
        let best = nearest.entry(name(path)).or_insert((path.len(), index));
        *best = (*best).min((path.len(), index));
    }
    let kept = (0..)
        .zip(&all)
        .filter(|(index, path)| nearest[&name(path)].1 == *index);
    kept.map(|(_, path)| path.clone()).collect()
}

fn add_members(
    objects: &ObjectReader,
    record: &Record,
    way: &[Member],
    all: &mut Vec<Vec<Member>>,
    budget: &mut u32,
) {
    for member in record.members() {
        let Some(left) = budget.checked_sub(1) else {
            return;
        };
        *budget = left;
        let path = [way, std::slice::from_ref(member)].concat();
        match (member.name, objects.complete(&member.ty).kind()) {
            (None, TypeKind::Record(inner)) if way.len() < MAX_BASE_DEPTH => {
                add_members(objects, inner, &path, all, budget)
            }
            (Some(name), _)
                if !name.starts_with("_vptr")
                    && !matches!(member.position, MemberPosition::Static) =>
            {
                all.push(path)
            }
            _ => {}
        }
    }
}
