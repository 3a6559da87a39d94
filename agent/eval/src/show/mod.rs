//! Values as gdb prints them.

mod arrays;
mod scalars;
mod strings;

use whyhang_debuginfo::dwarf::Die;
use whyhang_model::{Number, Value, printable};

use crate::containers::{Container, first_argument};
use crate::fault::{Fault, Result, refuse};
use crate::location::Location;
use crate::nans;
use crate::nans::Nans;
use crate::object::Object;
use crate::records::{Position, Record};
use crate::scalar::{Scalar, UNKNOWN_TYPE};
use crate::target::Target;
use crate::types::{Class, Kind, Type};

/// gdb's `print elements`, `print repeats` and `print max-depth`.
const MAX_ELEMENTS: u64 = 200;
const MAX_REPEATS: u64 = 10;
const MAX_DEPTH: usize = 20;
/// No further part of a value is begun after this much text.
const MAX_TEXT_BYTES: usize = 64 << 10;

/// A letter such as the `x` of `print/x`.
pub type Format = Option<char>;

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// A pointer has its type before it, as after `print`.
    Alone,
    /// As in `info locals`.
    Listed,
}

struct Printer<'a> {
    target: &'a Target<'a>,
    format: Format,
    text: String,
    depth: usize,
    /// The static members that are being printed, one of which may hold itself.
    statics: Vec<Die>,
    /// How many more bytes may be compared to find repeated elements.
    comparisons: u64,
}

/// What is absent is a value, too.
pub fn value(
    target: &Target,
    object: Result<Object>,
    format: Format,
    style: Style,
) -> Result<Value> {
    match object.and_then(|object| present(target, &object, format, style)) {
        Err(fault @ Fault::Absent(_)) => Ok(stand_in(&fault)),
        value => value,
    }
}

pub fn stand_in(fault: &Fault) -> Value {
    Value {
        text: printable(&fault.inline()),
        ..Value::default()
    }
}

fn present(target: &Target, object: &Object, format: Format, style: Style) -> Result<Value> {
    let mut printer = Printer {
        target,
        format,
        text: String::new(),
        depth: 0,
        statics: Vec::new(),
        comparisons: nans::MAX_BYTES,
    };
    // An aggregate at a wild address is one error, not one for each of its parts.
    if let (Location::Memory(address), 1..) = (&object.location, object.ty.size()) {
        target.memory(*address, 1)?;
    }
    let referent = target.referent(object.clone());
    if style == Style::Alone && format.is_none() && is_introduced(object, referent.as_ref().ok()) {
        printer.text = format!("({}) ", object.ty.name(target.language));
    }
    printer.whole(object)?;
    let referent = referent.as_ref().unwrap_or(object);
    let nans = nans::search(target, referent);
    if nans == Nans::Unfinished {
        printer.text += " <too large to search all of it for NaNs>";
    }
    let is_number = referent
        .ty
        .class()
        .is_some_and(|class| class != Class::Boolean);
    let number = match is_number.then(|| Scalar::of(target, referent)) {
        Some(Ok(Scalar::Integer(value))) => Some(Number::Integer(value)),
        Some(Ok(Scalar::Real(value))) => Some(Number::Float(value.to_bits())),
        _ => None,
    };
    Ok(Value {
        text: printable(&printer.text),
        number,
        errors: Vec::new(),
        has_nan: nans == Nans::Found,
    })
}

/// A `char *` and a container say their type themselves.
fn is_introduced(object: &Object, referent: Option<&Object>) -> bool {
    fn unqualified(ty: &Type) -> &Kind {
        match ty.written() {
            Kind::Qualified(_, inner) => unqualified(inner),
            kind => kind,
        }
    }
    match (unqualified(&object.ty), object.ty.kind()) {
        (Kind::Pointer(to), _) => {
            !matches!(unqualified(to), Kind::Base { name, .. } if name == "char")
                && to.character_width().is_none_or(|width| width == 1)
        }
        (_, Kind::Reference(_)) => !referent.is_some_and(is_container),
        (_, kind) => matches!(kind, Kind::Pointer(_)),
    }
}

fn is_container(object: &Object) -> bool {
    let Kind::Record(Record {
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
        self.text.len() > MAX_TEXT_BYTES
    }

    /// What goes wrong in a part is written in its place.
    fn part(&mut self, part: Result<Object>) {
        let start = self.text.len();
        self.depth += 1;
        if let Err(fault) = part.and_then(|part| self.whole(&part)) {
            self.text.truncate(start);
            self.text += &fault.inline();
        }
        self.depth -= 1;
    }

    fn whole(&mut self, object: &Object) -> Result<()> {
        object.present()?;
        let target = self.target;
        match object.ty.kind() {
            Kind::Base { .. } | Kind::Enum { .. } | Kind::Pointer(_) => self.scalar(object)?,
            Kind::Record(_) | Kind::Array(_) | Kind::Reference(_) if self.depth >= MAX_DEPTH => {
                self.text += if target.is_fortran() {
                    "(...)"
                } else {
                    "{...}"
                };
            }
            Kind::Reference(_) => {
                let referent = target.pointee(object)?;
                if let (Location::Memory(address), None) = (&referent.location, self.format)
                    && !is_container(&referent)
                {
                    self.text += &format!("@{address:#x}: ");
                }
                self.part(Ok(referent));
            }
            Kind::Record(record) => {
                if !self.container(object, record)? {
                    self.record(object, record);
                }
            }
            Kind::Array(array) => self.array(object, array)?,
            Kind::Text(length) => self.counted_string(&object.location, *length, 1)?,
            Kind::Function(_) => {
                self.text += &format!("{{{}}} ", object.ty.name(target.language));
                self.address(object.location.address()?);
            }
            Kind::Void => self.text += "void",
            _ => return refuse(UNKNOWN_TYPE),
        }
        Ok(())
    }

    fn record(&mut self, whole: &Object, record: &Record) {
        let target = self.target;
        if !record.is_complete() {
            return self.text += "<incomplete type>";
        }
        let (open, close) = if target.is_fortran() {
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
            let is_static = matches!(member.position, Position::Static);
            self.text += &match member.name {
                Some(name) if is_static => format!("static {name} = "),
                Some(name) => format!("{name} = "),
                None if member.is_base => format!("<{}> = ", member.ty.name(target.language)),
                None => String::new(),
            };
            if is_static && self.statics.contains(&member.die) {
                self.text += "<same as static member of an already seen type>";
                continue;
            }
            let mut part = target.member(whole, member);
            // Pointers to other derived types may form a ring, and stay addresses.
            if member
                .ty
                .pointee()
                .is_some_and(|to| !matches!(to.kind(), Kind::Record(_)))
            {
                part = part.map(|part| target.fortran_target(part));
            }
            self.statics.extend(is_static.then_some(member.die));
            match part {
                Ok(part) if member.name.is_some_and(|name| name.starts_with("_vptr")) => {
                    self.part(Ok(Object {
                        ty: Type::from(Kind::Void).pointer(),
                        ..part
                    }));
                }
                part => self.part(part),
            }
            self.statics
                .truncate(self.statics.len() - usize::from(is_static));
        }
        if record.members().iter().all(|member| member.is_base) && !target.is_fortran() {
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
        let target = self.target;
        if let Some(pointer) = target.held_pointer(whole)? {
            let held = first_argument(record).or(pointer.ty.pointee());
            let held = held.map(|ty| ty.name(target.language)).unwrap_or_default();
            self.text += &match (record.container, target.owners(whole)) {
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
        let Some(contents) = target.contents(whole)?.filter(|_| is_container(whole)) else {
            return Ok(false);
        };
        let (length, capacity) = (contents.length, contents.capacity);
        if contents.container.is_string() {
            return self
                .counted_string(&contents.elements.location, length, 1)
                .map(|()| true);
        } else if length > 0 {
            target.read(&contents.elements.location, 1)?;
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
            self.part(target.item(&contents, index.into()));
        }
        self.text += if length > 0 { "}" } else { "" };
        Ok(true)
    }
}
