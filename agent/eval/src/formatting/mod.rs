//! Values as gdb prints them.

mod arrays;
mod nans;
mod scalars;
mod strings;

use whyhang_debuginfo::dwarf::Die;
use whyhang_model::debug::EvalError;
use whyhang_model::{Number, Value, printable};

use self::nans::Nans;
use crate::error::Result;
use crate::locations::Location;
use crate::objects::scalar::Scalar;
use crate::objects::{Object, ObjectReader};
use crate::types::containers::{Container, first_argument};
use crate::types::records::{MemberPosition, Record};
use crate::types::{BaseClass, Type, TypeKind};

/// gdb's `print elements`, `print repeats` and `print max-depth`.
const MAX_ELEMENTS: u64 = 200;
const MAX_REPEATS: u64 = 10;
const MAX_DEPTH: usize = 20;
/// No further part of a value is begun after this much text.
const MAX_TEXT_BYTES: usize = 64 << 10;
/// What an error counts for towards that limit.
const ERROR_BYTES: usize = 16;

/// A letter such as the `x` of `print/x`.
pub type Format = Option<char>;

#[derive(Clone, Copy, PartialEq)]
pub enum ValueStyle {
    /// A pointer has its type before it, as after `print`.
    Alone,
    /// As in `info locals`.
    Listed,
}

struct Printer<'a> {
    objects: &'a ObjectReader<'a>,
    format: Format,
    text: String,
    /// Each with its offset in `text`.
    errors: Vec<(usize, EvalError)>,
    depth: usize,
    /// The static members that are being printed, one of which may hold itself.
    statics: Vec<Die>,
    /// How many more bytes may be compared to find repeated elements.
    comparisons: u64,
}

/// What is absent is a value, too.
pub fn value(
    objects: &ObjectReader,
    object: Result<Object>,
    format: Format,
    style: ValueStyle,
) -> Result<Value> {
    match object.and_then(|object| present(objects, &object, format, style)) {
        Err(error @ EvalError::Absent(_)) => Ok(in_place_of_value(error)),
        value => value,
    }
}

/// As `value`, but any error takes the place of the value.
pub fn value_or_error(
    objects: &ObjectReader,
    object: Object,
    format: Format,
    style: ValueStyle,
) -> Value {
    value(objects, Ok(object), format, style).unwrap_or_else(in_place_of_value)
}

fn in_place_of_value(error: EvalError) -> Value {
    Value {
        errors: vec![(0, error)],
        ..Value::default()
    }
}

fn present(
    objects: &ObjectReader,
    object: &Object,
    format: Format,
    style: ValueStyle,
) -> Result<Value> {
    let mut printer = Printer {
        objects,
        format,
        text: String::new(),
        errors: Vec::new(),
        depth: 0,
        statics: Vec::new(),
        comparisons: nans::MAX_BYTES,
    };
    // An aggregate at a wild address is one error, not one for each of its parts.
    if let (Location::Memory(address), 1..) = (&object.location, object.ty.size()) {
        objects.state.memory(*address, 1)?;
    }
    let referent = objects.referent(object.clone());
    if style == ValueStyle::Alone
        && format.is_none()
        && is_introduced(object, referent.as_ref().ok())
    {
        printer.text = format!("({}) ", object.ty.name(objects.state.language));
    }
    printer.whole(object)?;
    let referent = referent.as_ref().unwrap_or(object);
    let nans = nans::search(objects, referent);
    if nans == Nans::Unfinished {
        printer.text += " <too large to search all of it for NaNs>";
    }
    let is_number = referent
        .ty
        .class()
        .is_some_and(|class| class != BaseClass::Boolean);
    let number = match is_number.then(|| Scalar::of(objects, referent)) {
        Some(Ok(Scalar::Integer(value))) => Some(Number::Integer(value)),
        Some(Ok(Scalar::Real(value))) => Some(Number::Float(value.to_bits())),
        _ => None,
    };
    let (text, errors) = printer.finish();
    Ok(Value {
        text,
        number,
        errors,
        has_nan: nans == Nans::Found,
        ..Value::default()
    })
}

/// A `char *` and a container say their type themselves.
fn is_introduced(object: &Object, referent: Option<&Object>) -> bool {
    fn unqualified(ty: &Type) -> &TypeKind {
        match ty.written() {
            TypeKind::Qualified(_, inner) => unqualified(inner),
            kind => kind,
        }
    }
    match (unqualified(&object.ty), object.ty.kind()) {
        (TypeKind::Pointer(to), _) => {
            !matches!(unqualified(to), TypeKind::Base { name, .. } if name == "char")
                && to.character_width().is_none_or(|width| width == 1)
        }
        (_, TypeKind::Reference(_)) => !referent.is_some_and(is_container),
        (_, kind) => matches!(kind, TypeKind::Pointer(_)),
    }
}

fn is_container(object: &Object) -> bool {
    let TypeKind::Record(Record {
        container: Some(container),
        ..
    }) = object.ty.kind()
    else {
        return false;
    };
    container.is_string() || matches!(container, Container::Vector | Container::Bits)
}

impl Printer<'_> {
    fn is_full(&self) -> bool {
        self.text.len() + self.errors.len() * ERROR_BYTES > MAX_TEXT_BYTES
    }

    fn error(&mut self, error: EvalError) {
        self.errors.push((self.text.len(), error));
    }

    /// The text with its control characters escaped, and the errors at their offsets in that.
    fn finish(mut self) -> (String, Vec<(usize, EvalError)>) {
        let (mut text, mut start) = (String::new(), 0);
        for (offset, _) in &mut self.errors {
            text += &printable(&self.text[start..*offset]);
            (start, *offset) = (*offset, text.len());
        }
        (text + &printable(&self.text[start..]), self.errors)
    }

    /// What goes wrong in a part is written in its place.
    fn part(&mut self, part: Result<Object>) {
        let (start, errors) = (self.text.len(), self.errors.len());
        self.depth += 1;
        if let Err(error) = part.and_then(|part| self.whole(&part)) {
            self.text.truncate(start);
            self.errors.truncate(errors);
            self.error(error);
        }
        self.depth -= 1;
    }

    fn whole(&mut self, object: &Object) -> Result<()> {
        object.present()?;
        let objects = self.objects;
        match object.ty.kind() {
            TypeKind::Base { .. } | TypeKind::Enum { .. } | TypeKind::Pointer(_) => {
                self.scalar(object)?
            }
            TypeKind::Record(_) | TypeKind::Array(_) | TypeKind::Reference(_)
                if self.depth >= MAX_DEPTH =>
            {
                self.text += if objects.state.is_fortran() {
                    "(...)"
                } else {
                    "{...}"
                };
            }
            TypeKind::Reference(_) => {
                let referent = objects.pointee(object)?;
                if let (Location::Memory(address), None) = (&referent.location, self.format)
                    && !is_container(&referent)
                {
                    self.text += &format!("@{address:#x}: ");
                }
                self.part(Ok(referent));
            }
            TypeKind::Record(record) => {
                if !self.container(object, record)? {
                    self.record(object, record);
                }
            }
            TypeKind::Array(array) => self.array(object, array)?,
            TypeKind::Text(length) => self.counted_string(&object.location, *length, 1)?,
            TypeKind::Function(_) => {
                self.text += &format!("{{{}}} ", object.ty.name(objects.state.language));
                self.address(object.location.address()?);
            }
            TypeKind::Void => self.text += "void",
            _ => return Err(EvalError::UntypedSymbol),
        }
        Ok(())
    }

    fn record(&mut self, whole: &Object, record: &Record) {
        let objects = self.objects;
        if !record.is_complete() {
            return self.text += "<incomplete type>";
        }
        let (open, close) = if objects.state.is_fortran() {
            ("( ", " )")
        } else {
            ("{", "}")
        };
        self.text += open;
        for (index, member) in record.members().iter().enumerate() {
            self.text += if index > 0 { ", " } else { "" };
            if self.is_full() {
                self.text += "...";
                break;
            }
            let is_static = matches!(member.position, MemberPosition::Static);
            self.text += &match member.name {
                Some(name) if is_static => format!("static {name} = "),
                Some(name) => format!("{name} = "),
                None if member.is_base => {
                    format!("<{}> = ", member.ty.name(objects.state.language))
                }
                None => String::new(),
            };
            if is_static && self.statics.contains(&member.die) {
                self.text += "<same as static member of an already seen type>";
                continue;
            }
            let mut part = objects.member(whole, member);
            // Pointers to other derived types may form a ring, and stay addresses.
            if member
                .ty
                .pointee()
                .is_some_and(|to| !matches!(to.kind(), TypeKind::Record(_)))
            {
                part = part.map(|part| objects.fortran_target(part));
            }
            self.statics.extend(is_static.then_some(member.die));
            match part {
                Ok(part) if member.name.is_some_and(|name| name.starts_with("_vptr")) => {
                    self.part(Ok(Object {
                        ty: Type::from(TypeKind::Void).pointer(),
                        ..part
                    }));
                }
                part => self.part(part),
            }
            self.statics
                .truncate(self.statics.len() - usize::from(is_static));
        }
        if record.members().iter().all(|member| member.is_base) && !objects.state.is_fortran() {
            self.text += if record.members().is_empty() {
                ""
            } else {
                ", "
            };
            self.text += "<No data fields>";
        }
        self.text += close;
    }

    /// As libstdc++'s printers for gdb show it. False if it is to be shown member by member.
    fn container(&mut self, whole: &Object, record: &Record) -> Result<bool> {
        let objects = self.objects;
        if let Some(pointer) = objects.held_pointer(whole)? {
            let held = first_argument(record).or(pointer.ty.pointee());
            let held = held
                .map(|ty| ty.name(objects.state.language))
                .unwrap_or_default();
            self.text += &match (record.container, objects.owners(whole)) {
                (Some(Container::UniquePointer), _) => format!("std::unique_ptr<{held}>"),
                (_, Some((0, _))) => format!("std::shared_ptr<{held}> (empty)"),
                (_, Some((uses, weak))) => {
                    format!("std::shared_ptr<{held}> (use count {uses}, weak count {weak})")
                }
                (_, None) => format!("std::shared_ptr<{held}>"),
            };
            self.text += " = {get() = ";
            self.part(Ok(pointer));
            self.text += "}";
            return Ok(true);
        }
        let Some(contents) = objects.contents(whole)?.filter(|_| is_container(whole)) else {
            return Ok(false);
        };
        let (length, capacity) = (contents.length, contents.capacity);
        if contents.container.is_string() {
            return self
                .counted_string(&contents.elements.location, length, 1)
                .map(|()| true);
        } else if length > 0 {
            objects.read(&contents.elements.location, 1)?;
        }
        let kind = if contents.container == Container::Bits {
            "<bool>"
        } else {
            ""
        };
        self.text += &format!("std::vector{kind} of length {length}, capacity {capacity}");
        for index in 0..length {
            if index == MAX_ELEMENTS || (index > 0 && self.is_full()) {
                self.text += "...";
                break;
            }
            self.text += if index == 0 { " = {" } else { ", " };
            self.part(objects.item(&contents, index.into()));
        }
        self.text += if length > 0 { "}" } else { "" };
        Ok(true)
    }
}
