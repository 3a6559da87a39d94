//! Expressions in C, C++ and Fortran, and the values that they have in a frame.

mod arithmetic;
mod arrays;
mod assign;
mod casts;
mod containers;
mod entry_values;
mod evaluate;
mod fault;
mod floats;
mod globals;
mod image;
mod intrinsics;
mod location;
mod machine;
mod names;
mod nans;
mod object;
mod records;
mod returns;
mod scalar;
mod scope;
mod show;
mod syntax;
mod target;
mod thread_local;
mod type_names;
mod types;

use std::borrow::Cow;

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::BinaryAddress;
use whyhang_debuginfo::dwarf::Die;
use whyhang_debuginfo::unwind::Frame;
use whyhang_model::{Rank, Value, printable};

use self::location::Location;
use self::object::Object;
use self::scope::Language;
use self::show::{Format, Style};
use self::syntax::{Node, Parsed};
use self::target::Target;
use self::types::Type;

/// One frame of one stopped thread.
pub struct Context<'a> {
    pub rank: Rank,
    pub space: &'a AddressSpace,
    /// The thread's stack, innermost first.
    pub frames: &'a [Frame],
    /// The index of the chosen one.
    pub frame: usize,
    /// How many of the functions inlined at its address lie below the chosen function.
    pub inlined_below: usize,
    /// The thread's `fxsave` area, with its x87 and XMM registers.
    pub float_registers: &'a [u8; 512],
    /// The thread's `fs_base`.
    pub thread_pointer: u64,
}

/// What went wrong, as a sentence that names no rank and says what to do.
pub type Outcome<T> = Result<T, String>;

/// Parsed once, and evaluated in many ranks. It may begin with a format such as `/x`.
pub struct Expression {
    text: String,
    format: Format,
    /// The frame says which language is meant.
    as_c: Outcome<Parsed>,
    as_fortran: Outcome<Parsed>,
}

#[derive(Clone, Copy)]
pub enum Variables {
    Locals,
    Arguments,
}

/// What an assignment has to change. The tracer carries it out.
pub enum Store {
    Memory {
        address: u64,
        bytes: Vec<u8>,
    },
    /// A register of the thread itself, by its DWARF number; its low bytes are replaced.
    Register {
        number: u16,
        bytes: Vec<u8>,
    },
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
        let mut target = Target::at(space, None, 0);
        target.language = self.language;
        let object = Object {
            bits: self.bits,
            ..Object::new(self.ty.clone(), Location::Memory(self.address))
        };
        listed(&target, object, self.format, Style::Alone)
    }
}

impl Expression {
    pub fn parse(text: &str) -> Outcome<Self> {
        let (format, text) = split_format(text.trim())?;
        match [false, true].map(|is_fortran| syntax::parse(text, is_fortran, &[])) {
            [Err(error), Err(_)] => Err(printable(&error)),
            [as_c, as_fortran] => Ok(Self {
                text: text.to_owned(),
                format,
                as_c,
                as_fortran,
            }),
        }
    }

    /// In the frame's language if it can be read so, and else in the other.
    fn tree(&self, target: &Target) -> Outcome<Cow<'_, Node>> {
        let parsed = match target.is_fortran() {
            true => self.as_fortran.as_ref().or(self.as_c.as_ref())?,
            false => self.as_c.as_ref().or(self.as_fortran.as_ref())?,
        };
        let types = Vec::from_iter(
            parsed
                .doubts
                .iter()
                .filter(|name| target.is_type(name))
                .cloned(),
        );
        Ok(match types.is_empty() {
            true => Cow::Borrowed(&parsed.tree),
            false => Cow::Owned(syntax::parse(&self.text, false, &types)?.tree),
        })
    }

    pub fn value(&self, context: &Context) -> Outcome<Value> {
        let target = Target::new(context);
        let object = target.evaluate(&*self.tree(&target)?);
        Ok(show::value(&target, object, self.format, Style::Alone)?)
    }

    /// For the condition of a breakpoint.
    pub fn holds(&self, context: &Context) -> Outcome<bool> {
        let target = Target::new(context);
        Ok(target.holds(&*self.tree(&target)?)?)
    }

    /// Whether its names are known in the code at `place`, where no thread need be.
    pub fn check_names(&self, space: &AddressSpace, place: &BinaryAddress) -> Outcome<()> {
        let check = |inlined_below| {
            let target = Target::at(space, Some(place), inlined_below);
            Ok(target.check(&*self.tree(&target)?)?)
        };
        // A line may start with inlined code, and then mean either function.
        let mut outer = 1..scope::Scope::all_at(place).count();
        check(0).or_else(|error| outer.find_map(|below| check(below).ok()).ok_or(error))
    }

    /// For an expression of the form `LEFT = RIGHT`.
    pub fn assignment(&self, context: &Context) -> Outcome<Vec<Store>> {
        let target = Target::new(context);
        Ok(target.stores(&*self.tree(&target)?)?)
    }

    pub fn watched(&self, context: &Context) -> Outcome<Watched> {
        let target = Target::new(context);
        let Object {
            ty, location, bits, ..
        } = target.operand(&*self.tree(&target)?)?;
        let address = location.address()?;
        let length = bits.map_or(ty.size(), |(first, count)| (first + count).div_ceil(8));
        if length == 0 || !ty.is_dense() {
            return Err(
                "That is not one piece of memory of known size. Watch one element.".to_owned(),
            );
        }
        target.memory(address, 1)?;
        Ok(Watched {
            address,
            length,
            ty,
            bits,
            format: self.format,
            language: target.language,
        })
    }
}

fn split_format(text: &str) -> Outcome<(Format, &str)> {
    let Some(rest) = text.strip_prefix('/') else {
        return Ok((None, text));
    };
    let end = rest.find(|c: char| !c.is_ascii_alphanumeric());
    let (letters, rest) = rest.split_at(end.unwrap_or(rest.len()));
    match letters {
        "s" => Ok((None, rest)),
        "x" | "z" | "o" | "t" | "d" | "u" | "c" | "a" => Ok((letters.chars().next(), rest)),
        _ => Err(format!(
            "There is no format /{letters}. Use /x, /z, /o, /t, /d, /u, /c, /a or /s."
        )),
    }
}

/// An error takes the place of the value.
fn listed(target: &Target, object: Object, format: Format, style: Style) -> Value {
    show::value(target, Ok(object), format, style).unwrap_or_else(|fault| show::stand_in(&fault))
}

/// Those in scope, each with its name, in gdb's order.
pub fn variables(which: Variables, context: &Context) -> Outcome<Vec<(String, Value)>> {
    let target = Target::new(context);
    let scope = target.scope.as_ref().ok_or(
        "This frame has no debug information. Choose another with `up`, or build with -g.",
    )?;
    let is_wanted = |die: &Die| match (which, die.tag) {
        (Variables::Arguments, tag) => tag == gimli::DW_TAG_formal_parameter,
        (Variables::Locals, gimli::DW_TAG_formal_parameter) => false,
        (Variables::Locals, _) => !die.is_declaration() && !is_from_mpi_header(*die),
    };
    let entry = |die: Die| {
        let name = die
            .name()
            .filter(|name| !name.starts_with('.') && !name.starts_with("__vla_expr"))?;
        let object = target.fortran_target(target.variable(die, target.chosen()));
        Some((
            printable(name),
            listed(&target, object, None, Style::Listed),
        ))
    };
    let mut all = Vec::from_iter(scope.variables().filter(is_wanted));
    if let Variables::Arguments = which {
        // An inlined copy may list them in any order.
        let declared = Vec::from_iter(scope.function.original().children());
        let in_source = |die: &Die| {
            die.origins()
                .find_map(|o| declared.iter().position(|&d| d == o))
        };
        all.sort_by_cached_key(in_source);
    }
    Ok(all.into_iter().filter_map(entry).collect())
}

/// `mpif.h` puts hundreds of constants into each procedure that includes it.
fn is_from_mpi_header(die: Die) -> bool {
    let is_shared = || {
        die.parent()
            .is_some_and(|p| p.tag == gimli::DW_TAG_common_block)
    };
    let is_mpis = |name: &str| {
        ["mpi_", "mpix_", "ompi_"]
            .iter()
            .any(|start| name.starts_with(start))
    };
    die.name().is_some_and(is_mpis) && (die.tag == gimli::DW_TAG_constant || is_shared())
}

/// What the function at `callee` gave back. `context` is its caller's, just after the return.
pub fn returned(callee: &BinaryAddress, context: &Context) -> Option<Value> {
    let target = Target::new(context);
    let result = target.fortran_target(target.result_of(callee)?);
    Some(listed(&target, result, None, Style::Alone))
}
