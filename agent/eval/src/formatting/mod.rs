//! Values as gdb prints them.

mod arrays;
mod containers;
mod nans;
mod scalars;
mod strings;
mod summaries;

use whyhang_debuginfo::dwarf::Die;
use whyhang_model::debug::EvalError;
use whyhang_model::debug::array::ArraySummary;
use whyhang_model::{Number, Value, printable};

use self::containers::is_container;
pub use self::strings::quoted;
use self::summaries::Summaries;
use crate::error::Result;
use crate::locations::Location;
use crate::objects::collections::Collection;
use crate::objects::scalar::Scalar;
use crate::objects::{Object, ObjectReader};
use crate::types::containers::{CollectionKind, is_standard};
use crate::types::records::{MemberPosition, Record};
use crate::types::{BaseClass, Type, TypeKind};

/// gdb's `print elements`, `print repeats` and `print max-depth`.
const DEFAULT_ELEMENTS: u64 = 200;
const MAX_REPEATS: u64 = 10;
const MAX_DEPTH: usize = 20;
/// What a summary counts for towards the limit on text.
const SUMMARY_BYTES: usize = 128;
/// And an error.
const ERROR_BYTES: usize = 16;

/// A letter such as the `x` of `print/x`.
pub type Format = Option<char>;

#[derive(Clone, Copy, PartialEq)]
pub enum ValueStyle {
    /// A pointer has its type before it, as after `print`.
    Alone,
    /// As in `info locals`.
    Listed,
    /// As `Alone`, but short enough for an editor's hover.
    Hover,
    /// One of many rows in an editor.
    Brief,
}

struct Limits {
    elements: u64,
    /// Unless the user has asked for a number of elements.
    is_default: bool,
    /// Whether an array that is cut short is followed by its summary.
    adds_summaries: bool,
    /// No further part of a value is begun after this much text.
    text_bytes: usize,
    /// For summaries and the search for NaNs, and as many again for finding runs.
    read_bytes: u64,
}

impl Limits {
    fn new(style: ValueStyle, elements: Option<u32>) -> Self {
        let is_at_prompt = matches!(style, ValueStyle::Alone | ValueStyle::Listed);
        let elements = elements.filter(|_| is_at_prompt);
        Self {
            elements: elements.map_or(DEFAULT_ELEMENTS, |it| it.max(1).into()),
            is_default: elements.is_none(),
            adds_summaries: is_at_prompt,
            text_bytes: match (style, elements) {
                (ValueStyle::Brief, _) => 160,
                (ValueStyle::Hover, _) => 1000,
                (_, None) => 64 << 10,
                _ => 1 << 20,
            },
            read_bytes: match style {
                ValueStyle::Brief => 1 << 20,
                _ => 256 << 20,
            },
        }
    }
}

struct Printer<'a> {
    objects: &'a ObjectReader<'a>,
    format: Format,
    text: String,
    /// Each with its offset in `text`.
    errors: Vec<(usize, EvalError)>,
    shown_summaries: Vec<(usize, ArraySummary)>,
    summaries: Summaries,
    limits: Limits,
    /// Elements have been left out.
    is_cut: bool,
    /// An array of numbers is being printed.
    is_in_numbers: bool,
    depth: usize,
    /// The static members that are being printed, one of which may hold itself.
    statics: Vec<Die>,
    /// How many more bytes may be compared to find repeated elements.
    comparisons: u64,
}

/// What is absent is a value, too. The places of its NaNs begin with `name`.
pub fn value(
    objects: &ObjectReader,
    object: Result<Object>,
    format: Format,
    style: ValueStyle,
    name: &str,
) -> Result<Value> {
    match object.and_then(|object| present(objects, &object, format, style, name)) {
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
    name: &str,
) -> Value {
    value(objects, Ok(object), format, style, name).unwrap_or_else(in_place_of_value)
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
    name: &str,
) -> Result<Value> {
    let asked = objects.state.context.and_then(|it| it.print_elements);
    let limits = Limits::new(style, asked);
    // An array that is asked for by itself is read whole.
    let is_asked_for = style == ValueStyle::Alone
        && (objects.referent(object.clone())).is_ok_and(|it| objects.number_type(&it).is_some());
    let mut printer = Printer {
        objects,
        format,
        text: String::new(),
        errors: Vec::new(),
        shown_summaries: Vec::new(),
        summaries: Summaries::new(if is_asked_for {
            u64::MAX
        } else {
            limits.read_bytes
        }),
        is_cut: false,
        is_in_numbers: false,
        depth: 0,
        statics: Vec::new(),
        comparisons: limits.read_bytes,
        limits,
    };
    // An aggregate at a wild address is one error, not one for each of its parts.
    if let (Location::Memory(address), 1..) = (&object.location, object.ty.size()) {
        objects.state.memory(*address, 1)?;
    }
    let referent = objects.referent(object.clone());
    if style == ValueStyle::Alone
        && format.is_none()
        && is_introduced(objects, object, referent.as_ref().ok())
    {
        printer.text = format!("({}) ", object.ty.name(objects.state.language));
    }
    printer.whole(object)?;
    let referent = referent.as_ref().unwrap_or(object);
    let nans = nans::search(objects, referent, name, &mut printer.summaries);
    if nans.is_unfinished && style != ValueStyle::Brief {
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
    Ok(Value {
        number,
        has_nan: nans.found.count > 0,
        nans: nans.found,
        ..printer.finish()
    })
}

/// What an entry of a container is called, and what reaches it after the container's expression.
pub fn entry_names(
    objects: &ObjectReader,
    all: &Collection,
    index: u64,
    key: Option<&Object>,
) -> (String, String) {
    let Some(key) = key else {
        return match all.kind {
            CollectionKind::Optional => ("value()".to_owned(), ".value()".to_owned()),
            _ => (format!("[{index}]"), format!("[{index}]")),
        };
    };
    let text = value_or_error(objects, key.clone(), None, ValueStyle::Brief, "").text;
    let is_string = matches!(key.ty.kind(), TypeKind::Record(_))
        && text.len() < DEFAULT_ELEMENTS as usize
        && text.starts_with('"')
        && text.matches('"').count() == 2
        && text.ends_with('"');
    let name = format!("[{text}]");
    match (is_string || text.parse::<i64>().is_ok()) && !all.template.contains("multi") {
        true => (name.clone(), name),
        false => (name, format!(".nth({index})")),
    }
}

/// A `char *` and a container say their type themselves.
fn is_introduced(objects: &ObjectReader, object: &Object, referent: Option<&Object>) -> bool {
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
        (_, TypeKind::Reference(_)) => !referent.is_some_and(|it| is_container(objects, it)),
        (_, kind) => matches!(kind, TypeKind::Pointer(_)),
    }
}

impl Printer<'_> {
    fn is_full(&self) -> bool {
        let marks = self.errors.len() * ERROR_BYTES + self.shown_summaries.len() * SUMMARY_BYTES;
        self.text.len() + marks > self.limits.text_bytes
    }

    fn cut(&mut self) {
        self.text += "...";
        self.is_cut = true;
    }

    fn error(&mut self, error: EvalError) {
        self.errors.push((self.text.len(), error));
    }

    /// The text with its control characters escaped, and all offsets moved to match.
    fn finish(mut self) -> Value {
        let errors = self.errors.iter_mut().map(|it| &mut it.0);
        let mut offsets =
            Vec::from_iter(errors.chain(self.shown_summaries.iter_mut().map(|it| &mut it.0)));
        offsets.sort();
        let (mut text, mut start) = (String::new(), 0);
        for offset in offsets {
            text += &printable(&self.text[start..*offset]);
            (start, *offset) = (*offset, text.len());
        }
        Value {
            text: text + &printable(&self.text[start..]),
            errors: self.errors,
            summaries: self.shown_summaries,
            ..Value::default()
        }
    }

    /// What goes wrong in a part is written in its place.
    fn part(&mut self, part: Result<Object>) {
        let (start, errors) = (self.text.len(), self.errors.len());
        let summaries = self.shown_summaries.len();
        self.depth += 1;
        if let Err(error) = part.and_then(|part| self.whole(&part)) {
            self.text.truncate(start);
            self.errors.truncate(errors);
            self.shown_summaries.truncate(summaries);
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
                    && !is_container(objects, &referent)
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
            TypeKind::Array(array) => self.summarized(object, |it| it.array(object, array))?,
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
        // A pair's base class holds nothing.
        let is_pair = is_standard(record.die, "pair");
        let members = record
            .members()
            .iter()
            .filter(|it| !(is_pair && it.is_base));
        for (index, member) in members.enumerate() {
            self.text += if index > 0 { ", " } else { "" };
            if self.is_full() {
                self.cut();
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
}
