//! An expression as the user typed it, and all that can be done with one.

use std::borrow::Cow;

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::BinaryAddress;
use whyhang_model::Value;
use whyhang_model::debug::array::ArrayPart;
use whyhang_model::debug::{EvalError, Fact};

use crate::error::Result;
use crate::evaluation::Evaluator;
use crate::evaluation::assign::PendingWrite;
use crate::formatting::{Format, ValueStyle};
use crate::locations::Location;
use crate::objects::{Object, ObjectReader};
use crate::scopes::FunctionScope;
use crate::state::{FrameContext, RankState};
use crate::syntax::{BinaryOp, Node, Parsed, UnaryOp};
use crate::types::Type;
use crate::types::language::Language;
use crate::{formatting, syntax};

/// Parsed once, and evaluated in many ranks. It may begin with a format such as `/x`.
pub struct Expression {
    /// Without the format.
    pub(crate) text: String,
    pub(crate) format: Format,
    /// The frame says which language is meant.
    as_c: Result<Parsed>,
    as_fortran: Result<Parsed>,
}

/// The memory that a watchpoint covers.
pub struct Watched {
    pub address: u64,
    pub length: u64,
    ty: Type,
    bits: Option<(u64, u64)>,
    format: Format,
    language: Language,
}

impl Watched {
    /// What it holds now, whatever has become of the frame.
    pub fn value(&self, space: &AddressSpace) -> Value {
        let mut state = RankState::at(space, None, 0);
        state.language = self.language;
        let object = Object {
            bits: self.bits,
            ..Object::new(self.ty.clone(), Location::Memory(self.address))
        };
        formatting::value_or_error(
            &ObjectReader { state: &state },
            object,
            self.format,
            ValueStyle::Alone,
            "",
        )
    }
}

impl Expression {
    pub fn parse(text: &str) -> Result<Self> {
        let (format, text) = split_format(text.trim())?;
        match [false, true].map(|is_fortran| syntax::parse(text, is_fortran, &[])) {
            [Err(error), Err(_)] => Err(error),
            [as_c, as_fortran] => Ok(Self {
                text: text.trim().to_owned(),
                format,
                as_c,
                as_fortran,
            }),
        }
    }

    /// In the frame's language if it can be read so, and else in the other.
    pub(crate) fn tree(&self, state: &RankState) -> Result<Cow<'_, Node>> {
        let parsed = match state.is_fortran() {
            true => self.as_fortran.as_ref().or(self.as_c.as_ref()),
            false => self.as_c.as_ref().or(self.as_fortran.as_ref()),
        };
        let parsed = parsed.map_err(Clone::clone)?;
        let types = Vec::from_iter(
            parsed
                .ambiguous_names
                .iter()
                .filter(|name| Evaluator::new(state).is_type(name))
                .cloned(),
        );
        Ok(match types.is_empty() {
            true => Cow::Borrowed(&parsed.tree),
            false => Cow::Owned(syntax::parse(&self.text, false, &types)?.tree),
        })
    }

    pub fn value(&self, context: &FrameContext) -> Result<Value> {
        let state = RankState::new(context);
        let (objects, tree) = (ObjectReader { state: &state }, self.tree(&state)?);
        let object = Evaluator::new(&state).evaluate(&tree);
        let name = (object.as_ref()).map(|it| self.name_for_places(&tree, &objects, it));
        let name = name.unwrap_or_default();
        formatting::value(&objects, object, self.format, ValueStyle::Alone, &name)
    }

    /// What the members and subscripts of its value's parts are appended to. It may be empty.
    pub(crate) fn name_for_places(
        &self,
        tree: &Node,
        objects: &ObjectReader,
        object: &Object,
    ) -> String {
        let text = &self.text[..];
        match tree {
            _ if matches!(object.location, Location::Elementwise(..)) => String::new(),
            // The numbers of a section have the indices of the whole array.
            _ if object.indices.is_some() && objects.number_type(object).is_some() => {
                without_subscripts(text).unwrap_or_default().to_owned()
            }
            _ if tree.is_postfix() => text.to_owned(),
            Node::Binary(BinaryOp::Repeat, first, _) if !objects.state.is_fortran() => {
                let start = text.split_once('@').map_or("", |it| it.0.trim());
                let pointer = match &**first {
                    Node::Unary(UnaryOp::Contents, it) if it.is_postfix() => {
                        start.strip_prefix('*')
                    }
                    Node::Index(..) => start.strip_suffix("[0]"),
                    _ => None,
                };
                pointer.map_or_else(|| format!("({text})"), str::to_owned)
            }
            _ => format!("({text})"),
        }
    }

    /// For `plot` and `dump`.
    pub fn array(&self, part: &ArrayPart, context: &FrameContext) -> Result<Fact> {
        let state = RankState::new(context);
        let object = Evaluator::new(&state).elementwise(&*self.tree(&state)?)?;
        let objects = ObjectReader { state: &state };
        objects.numbers(&object)?.fetch(state.source, part)
    }

    /// For the condition of a breakpoint.
    pub fn holds(&self, context: &FrameContext) -> Result<bool> {
        let state = RankState::new(context);
        Evaluator::new(&state).holds(&*self.tree(&state)?)
    }

    /// Whether its names are known in the code at `place`, where no thread need be.
    pub fn check_names(&self, space: &AddressSpace, place: &BinaryAddress) -> Result<()> {
        let check = |inlined_below| {
            let state = RankState::at(space, Some(place), inlined_below);
            Evaluator::new(&state).check(&*self.tree(&state)?)
        };
        // A line may start with inlined code, and then mean either function.
        let mut outer = 1..FunctionScope::all_at(place).count();
        check(0).or_else(|error| outer.find_map(|below| check(below).ok()).ok_or(error))
    }

    /// For an expression of the form `LEFT = RIGHT`.
    pub fn assignment(&self, context: &FrameContext) -> Result<Vec<PendingWrite>> {
        let state = RankState::new(context);
        Evaluator::new(&state).writes(&*self.tree(&state)?)
    }

    pub fn watched(&self, context: &FrameContext) -> Result<Watched> {
        let state = RankState::new(context);
        let Object {
            ty, location, bits, ..
        } = Evaluator::new(&state).operand(&*self.tree(&state)?)?;
        let address = location.address()?;
        let length = bits.map_or(ty.size(), |(first, count)| (first + count).div_ceil(8));
        if length == 0 || !ty.is_dense() {
            return Err(EvalError::NotWatchable);
        }
        state.memory(address, 1)?;
        Ok(Watched {
            address,
            length,
            ty,
            bits,
            format: self.format,
            language: state.language,
        })
    }
}

/// What comes before the last pair of brackets, if the text ends with that.
fn without_subscripts(text: &str) -> Option<&str> {
    let mut depth = 0;
    let (start, _) = text.char_indices().rfind(|(_, it)| {
        depth += i32::from(")]".contains(*it)) - i32::from("([".contains(*it));
        depth == 0
    })?;
    text.ends_with([')', ']']).then(|| text[..start].trim_end())
}

fn split_format(text: &str) -> Result<(Format, &str)> {
    let Some(rest) = text.strip_prefix('/') else {
        return Ok((None, text));
    };
    let end = rest.find(|c: char| !c.is_ascii_alphanumeric());
    let (letters, rest) = rest.split_at(end.unwrap_or(rest.len()));
    match letters {
        "s" => Ok((None, rest)),
        "x" | "z" | "o" | "t" | "d" | "u" | "c" | "a" => Ok((letters.chars().next(), rest)),
        _ => Err(EvalError::UnknownFormat(letters.to_owned())),
    }
}
