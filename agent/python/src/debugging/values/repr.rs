//! Values as Python's `repr` writes them, but without addresses, so that equal ones merge.

use std::fmt::{LowerExp, Write};

use whyhang_arrays::{Array, Element, Item};
use whyhang_model::debug::array::MAX_PLACES;
use whyhang_model::{Number, Value};

use super::data::{Datum, Heap, Items, Kind, Result, element_name, readable};
use crate::attributes::IS_EXCEPTION;

const MAX_TEXT_BYTES: usize = 64 << 10;
/// A list of more numbers is summarised, and a row of fewer shows its first elements.
const MAX_SMALL: u64 = 1000;
/// A longer run of equal elements of an array is written once.
const MAX_RUN: usize = 10;

#[derive(Clone, Copy)]
pub struct Style {
    /// Of each container or string. An array with more is summarised.
    pub elements: u64,
    /// Of containers and objects within each other.
    pub depth: usize,
    /// The letter of `print/x`.
    pub format: Option<char>,
    /// An array with more elements is not read for a summary, and only its shape is shown.
    pub summary_limit: u64,
}

impl Style {
    pub const BRIEF: Self = Self {
        elements: 20,
        depth: 2,
        format: None,
        summary_limit: 0,
    };
}

struct Printer<'a> {
    heap: &'a Heap<'a>,
    style: Style,
    value: Value,
    /// The objects that are being written, since one may hold itself.
    open: Vec<u64>,
    depth: usize,
}

/// `name` is an expression for it, to which subscripts can be appended.
pub fn value(heap: &Heap, datum: &Datum, name: &str, style: Style) -> Value {
    let mut printer = Printer {
        heap,
        style,
        value: Value::default(),
        open: Vec::new(),
        depth: 0,
    };
    printer.part(datum, name);
    let number = heap
        .resolve(datum)
        .ok()
        .and_then(|datum| match datum.item()? {
            (_, Element::Boolean(_)) | (Item::Complex(..), _) => None,
            (Item::Integer(value), _) => Some(Number::Integer(value)),
            (Item::Real(value), _) => Some(Number::Float(canonical(value).to_bits())),
        });
    Value {
        number: number.filter(|_| style.format.is_none()),
        ..printer.value
    }
}

pub fn brief(heap: &Heap, datum: &Datum) -> String {
    let style = Style {
        elements: 200,
        ..Style::BRIEF
    };
    value(heap, datum, "", style).text
}

/// Python shows no difference between NaNs.
fn canonical(value: f64) -> f64 {
    if value.is_nan() { f64::NAN } else { value }
}

/// The shortest digits that give the same number.
fn float(value: impl LowerExp + std::fmt::Display) -> String {
    let scientific = format!("{value:e}");
    let Some((digits, exponent)) = scientific.split_once('e') else {
        return scientific.to_lowercase();
    };
    match (
        exponent.parse::<i32>().unwrap_or_default(),
        value.to_string(),
    ) {
        (-4..16, plain) if plain.contains('.') => plain,
        (-4..16, plain) => plain + ".0",
        (exponent, _) => format!("{digits}e{exponent:+03}"),
    }
}

fn quoted(text: impl Iterator<Item = char> + Clone, is_ascii: bool) -> String {
    let has = |wanted| text.clone().any(|it| it == wanted);
    let quote = if has('\'') && !has('"') { '"' } else { '\'' };
    let mut all = String::from(quote);
    for character in text {
        match character {
            '\n' | '\r' | '\t' | '\\' => all.extend(character.escape_default()),
            _ if character == quote => all.extend(['\\', quote]),
            _ if character.is_control() || (is_ascii && !character.is_ascii()) => {
                let _ = write!(all, "\\x{:02x}", u32::from(character));
            }
            _ => all.push(character),
        }
    }
    all.push(quote);
    all
}

/// None unless it is a number.
fn number(datum: &Datum, format: Option<char>) -> Option<String> {
    let part = |value: f64| float(value).trim_end_matches(".0").to_owned();
    Some(match *datum {
        Datum::Bool(value) => if value { "True" } else { "False" }.to_owned(),
        Datum::Int(value) => {
            let (sign, size) = (if value < 0 { "-" } else { "" }, value.unsigned_abs());
            match format {
                Some('x' | 'z' | 'a') => format!("{sign}{size:#x}"),
                Some('o') => format!("{sign}{size:#o}"),
                Some('t') => format!("{sign}{size:b}"),
                _ => value.to_string(),
            }
        }
        Datum::Float(value) => float(value),
        Datum::Single(value) => float(value),
        Datum::Complex(re, im) if re.to_bits() == 0 => format!("{}j", part(im)),
        Datum::Complex(re, im) => {
            let sign = if part(im).starts_with('-') { "" } else { "+" };
            format!("({}{sign}{}j)", part(re), part(im))
        }
        _ => return None,
    })
}

pub fn shape_text(shape: &[u64]) -> String {
    let counts = Vec::from_iter(shape.iter().map(u64::to_string));
    format!(
        "({}{})",
        counts.join(", "),
        if shape.len() == 1 { "," } else { "" }
    )
}

impl Printer<'_> {
    fn add(&mut self, text: &str) {
        self.value.text += text;
    }

    /// What cannot be read leaves the rest as it is.
    fn part(&mut self, datum: &Datum, name: &str) {
        let object = match *datum {
            Datum::Object(object) => Some(object),
            _ => None,
        };
        if object.is_some_and(|it| self.open.contains(&it)) {
            return self.add(match self.heap.resolve(datum) {
                Ok(Datum::Sequence(Kind::List, _)) => "[...]",
                Ok(Datum::Dict(_)) => "{...}",
                _ => "...",
            });
        }
        self.open.push(object.unwrap_or(0));
        match self.write(datum, object, name) {
            Ok(()) => {}
            Err(error) => self.value.errors.push((self.value.text.len(), error)),
        }
        self.open.pop();
    }

    fn write(&mut self, datum: &Datum, object: Option<u64>, name: &str) -> Result<()> {
        let (heap, most) = (self.heap, self.style.elements);
        let datum = heap.resolve(datum)?;
        let class = object
            .and_then(|it| heap.class_name(it))
            .unwrap_or_default();
        match &datum {
            Datum::None => self.add("None"),
            Datum::Text(text, length) => {
                self.add(&quoted(text.chars().take(most as usize), false));
                self.add(if *length > most { "..." } else { "" });
            }
            Datum::View(view) if class.starts_with("byte") => {
                let (array, count) = (view.array()?, most.min(MAX_TEXT_BYTES as u64));
                let bytes = array.bytes(heap.memory(), 0, count as u32, view.element)?;
                self.add(&format!(
                    "b{}",
                    quoted(bytes.iter().map(|&it| it.into()), true)
                ));
                self.add(if array.shape().count() > count {
                    "..."
                } else {
                    ""
                });
            }
            Datum::View(_) | Datum::Computed(_) => self.array(&heap.array(&datum)?, name)?,
            Datum::Sequence(kind, items) => {
                let fields = object.filter(|_| *kind == Kind::Tuple && class != "tuple");
                match fields
                    .and_then(|it| heap.objects().own_attributes(it))
                    .filter(|it| !it.is_empty())
                {
                    Some(fields) => self.attributes(&class, fields, name),
                    None => self.sequence(&datum, *kind, items, name)?,
                }
            }
            &Datum::Dict(object) => {
                let pairs = heap.pairs(object, most)?.into_iter().map(|(key, value)| {
                    let key = brief(heap, &key);
                    (format!("{key}: "), format!("{name}[{key}]"), value)
                });
                self.list(["{", "}"], pairs, heap.length(&datum)?);
            }
            &Datum::Object(object) => self.object(object, &class, name)?,
            _ => {
                self.add(&number(&datum, self.style.format).unwrap_or_default());
                let is_nan = matches!(datum, Datum::Complex(re, im) if re.is_nan() || im.is_nan());
                if is_nan || datum.real().is_some_and(f64::is_nan) {
                    self.value.has_nan = true;
                    self.note_nans((self.depth > 0).into(), [name.to_owned()]);
                }
            }
        }
        Ok(())
    }

    fn note_nans(&mut self, count: u64, places: impl IntoIterator<Item = String>) {
        let nans = &mut self.value.nans;
        nans.count += count;
        nans.first.extend(places.into_iter().take(count as usize));
        nans.first.truncate(MAX_PLACES);
    }

    /// Each part has its label, and an expression that names it. The whole has `length` parts.
    fn list(
        &mut self,
        [open, close]: [&str; 2],
        parts: impl Iterator<Item = (String, String, Datum)>,
        length: u64,
    ) {
        self.add(open);
        self.depth += 1;
        let mut written = 0;
        for (label, name, part) in parts {
            if self.depth > self.style.depth || self.value.text.len() > MAX_TEXT_BYTES {
                break;
            }
            self.add(if written > 0 { ", " } else { "" });
            self.add(&label);
            self.part(&part, &name);
            written += 1;
        }
        if written < length {
            self.add(if written > 0 { ", ..." } else { "..." });
        }
        self.depth -= 1;
        self.add(close);
    }

    fn sequence(&mut self, datum: &Datum, kind: Kind, items: &Items, name: &str) -> Result<()> {
        let (heap, length) = (self.heap, items.len());
        let brackets = match (kind, items) {
            (_, Items::Integers(span)) => {
                let step = if span.step == 1 {
                    String::new()
                } else {
                    format!(", {}", span.step)
                };
                self.add(&format!(
                    "range({}, {}{step})",
                    span.start,
                    span.at(length.into())
                ));
                return Ok(());
            }
            (Kind::Tuple, _) => ["(", if length == 1 { ",)" } else { ")" }],
            (Kind::Set, _) if length == 0 => ["set(", ")"],
            (Kind::Set, _) => ["{", "}"],
            (Kind::Deque, _) => ["deque([", "])"],
            (Kind::List | Kind::Range, _) => ["[", "]"],
        };
        if length > self.style.elements.max(MAX_SMALL)
            && kind != Kind::Set
            && length <= self.style.summary_limit
            && let Ok(array) = heap.array(datum)
            && array.shape().axes.len() == 1
        {
            return self.array(&array, name);
        }
        let mut shown = heap.items(&items.first(self.style.elements))?;
        // Each rank has its own hashes of strings.
        if kind == Kind::Set {
            shown.sort_by_cached_key(|it| {
                (
                    heap.resolve(it).ok().and_then(|it| it.integer()),
                    brief(heap, it),
                )
            });
        }
        let parts = shown.into_iter().enumerate();
        self.list(
            brackets,
            parts.map(|(index, it)| (String::new(), format!("{name}[{index}]"), it)),
            length,
        );
        Ok(())
    }

    fn array(&mut self, array: &Array, name: &str) -> Result<()> {
        let (memory, count) = (self.heap.memory(), array.shape().count());
        let shape = Vec::from_iter(array.shape().axes.iter().map(|it| it.count));
        let is_large = count > self.style.elements.min(MAX_TEXT_BYTES as u64);
        if count == 0 && shape.len() > 1 || is_large && count > self.style.summary_limit {
            self.add(&format!(
                "<array of {}, shape {}>",
                element_name(array.element()),
                shape_text(&shape)
            ));
            return Ok(());
        }
        let Value {
            summaries,
            has_nan,
            nans,
            ..
        } = array.summary_value(memory, name)?;
        self.value.has_nan |= has_nan;
        self.note_nans(nans.count, nans.first);
        let text = |item| number(&Datum::of_item(item, array.element()), self.style.format);
        let shown = array.items(
            memory,
            0,
            self.style.elements.min(MAX_TEXT_BYTES as u64) as u32,
        )?;
        let mut texts = Vec::from_iter(shown.into_iter().filter_map(text));
        if is_large {
            if shape.len() == 1 && count <= MAX_SMALL {
                texts.push("...".to_owned());
                self.add(&format!("array({}) ", row(&texts)));
            }
            let offset = self.value.text.len();
            self.value
                .summaries
                .extend(summaries.into_iter().map(|it| (offset, it.1)));
            return Ok(());
        }
        for &length in shape.iter().rev() {
            texts = texts.chunks(length.max(1) as usize).map(row).collect();
        }
        self.add(&format!("array({})", texts.first().map_or("[]", |it| it)));
        Ok(())
    }

    fn attributes(&mut self, class: &str, all: Vec<(String, u64)>, name: &str) {
        let (length, shown) = (
            all.len() as u64,
            all.into_iter().take(self.style.elements as usize),
        );
        let parts = shown.map(|(own, it)| {
            (
                format!("{own}="),
                format!("{name}.{own}"),
                Datum::Object(it),
            )
        });
        self.list([&format!("{class}("), ")"], parts, length);
    }

    fn object(&mut self, object: u64, class: &str, name: &str) -> Result<()> {
        let (heap, objects) = (self.heap, self.heap.objects());
        let flags = readable(
            objects.type_of(object).and_then(|it| objects.flags(it)),
            object,
        )?;
        let text = match class {
            _ if heap.is_class(object) => {
                objects.name_of(object).map(|it| format!("<class '{it}'>"))
            }
            "module" => (objects
                .module_variable(object, "__name__")
                .and_then(|it| objects.text(it)))
            .map(|it| format!("<module '{it}'>")),
            "function" => (heap
                .field(object, if objects.layout.minor < 10 { 6 } else { 2 })
                .and_then(|it| objects.text(it)))
            .map(|it| format!("<function {it}>")),
            "int" => Some("<int of more than 120 bits>".to_owned()),
            _ if objects.attribute(object, "_value_").is_some() => enum_member(heap, object, class),
            _ if flags & IS_EXCEPTION != 0 => {
                let arguments = brief(
                    heap,
                    &Datum::Object(readable(heap.field(object, 1), object)?),
                );
                Some(format!(
                    "{class}{}",
                    arguments
                        .strip_suffix(",)")
                        .map_or(arguments.clone(), |it| format!("{it})"))
                ))
            }
            _ => heap
                .shape(&Datum::Object(object))
                .map(|it| format!("<array of an unsupported dtype, shape {}>", shape_text(&it))),
        };
        let attributes = || objects.own_attributes(object).filter(|it| !it.is_empty());
        match (text, attributes()) {
            (Some(text), _) => self.add(&text),
            (None, Some(all)) => self.attributes(class, all, name),
            (None, None) => self.add(&format!("<{class} object>")),
        }
        Ok(())
    }
}

fn enum_member(heap: &Heap, object: u64, class: &str) -> Option<String> {
    let objects = heap.objects();
    let name = objects.text(objects.attribute(object, "_name_")?)?;
    // Any other value could hold the member itself.
    let value = heap
        .resolve(&Datum::Object(objects.attribute(object, "_value_")?))
        .ok()?;
    let is_plain = value.item().is_some() || matches!(value, Datum::Text(..));
    is_plain.then(|| format!("<{class}.{name}: {}>", brief(heap, &value)))
}

fn row(texts: &[String]) -> String {
    let runs = texts
        .chunk_by(|a, b| a == b)
        .map(|run| match run.len() > MAX_RUN {
            true => format!("{} <repeats {} times>", run[0], run.len()),
            false => run.join(", "),
        });
    format!("[{}]", Vec::from_iter(runs).join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_read_as_in_python() {
        let values = [
            1.0,
            -0.0,
            0.1 + 0.2,
            1e16,
            9999999999999998.0,
            1e-4,
            1.5e-5,
            f64::NAN,
            f64::NEG_INFINITY,
        ];
        let wanted =
            "1.0 -0.0 0.30000000000000004 1e+16 9999999999999998.0 0.0001 1.5e-05 nan -inf";
        assert_eq!(values.map(float).join(" "), wanted);
        assert_eq!(float(0.1f32), "0.1");
    }
}
