//! A value with its type and its place, which is read only when it is needed.

pub mod arrays;
pub mod collections;
pub mod containers;
mod numbers;
mod records;
mod returned;
pub mod scalar;

use std::rc::Rc;

use gimli::AttributeValue;
use whyhang_debuginfo::dwarf::Die;
use whyhang_model::debug::array::Axis;
use whyhang_model::debug::{Absence, EvalError};

use self::scalar::Scalar;
use crate::error::{OPTIMIZED_OUT, Result, UNSUPPORTED};
use crate::locations;
use crate::locations::dwarf_expression::DwarfEvaluator;
use crate::locations::{Location, copy_bits};
use crate::scopes::FunctionScope;
use crate::scopes::binary::IndexedBinary;
use crate::scopes::lookup::{LookupKind, ResolvedName, is_definition};
use crate::state::RankState;
use crate::types::containers::CollectionKind;
use crate::types::integers::{constant, unsigned, wrap};
use crate::types::language::Language;
use crate::types::names::scopes;
use crate::types::{Type, TypeKind};

#[derive(Clone)]
pub struct Object {
    pub ty: Type,
    pub location: Location,
    /// The frame of the variable that it was reached from, which has the bounds of its arrays.
    pub frame: Option<usize>,
    /// For a bit field: its first bit at `location`, and how many it has.
    pub bits: Option<(u64, u64)>,
    /// For a section: where it lies in its whole array.
    pub indices: Option<Rc<Indices>>,
}

/// As in [`ArrayShape`](whyhang_model::debug::array::ArrayShape): the axes and the fixed subscripts.
pub type Indices = (Vec<Axis>, Vec<(usize, i64)>);

impl Object {
    pub fn new(ty: Type, location: Location) -> Self {
        let (frame, bits) = (None, None);
        Self {
            ty,
            location,
            frame,
            bits,
            indices: None,
        }
    }

    pub fn integer(ty: Type, value: i128) -> Self {
        Self::new(ty, Location::computed(&value.to_le_bytes()))
    }

    /// Fails if it is optimised out or not allocated.
    pub fn present(&self) -> Result<()> {
        match &self.location {
            Location::Nowhere(error) => Err(error.clone()),
            _ => Ok(()),
        }
    }
}

/// Makes and reads the objects of one rank.
#[derive(Clone, Copy)]
pub struct ObjectReader<'a> {
    pub state: &'a RankState<'a>,
}

impl<'a> ObjectReader<'a> {
    pub fn read(&self, location: &Location, size: u64) -> Result<Vec<u8>> {
        locations::read(self.state, location, size)
    }

    fn dwarf_evaluator(&self, die: Die, frame: Option<usize>) -> DwarfEvaluator<'a> {
        DwarfEvaluator::new(self.state, die, frame, |state, variable, frame| {
            ObjectReader { state }.integer_in(variable, frame)
        })
    }

    /// Reads the bounds that are known only now, and completes a type that is only declared.
    pub fn object(&self, mut ty: Type, mut location: Location, frame: Option<usize>) -> Object {
        match ty.kind() {
            TypeKind::Dynamic(..) => match self.shape(&ty, &location, frame) {
                Ok(resolved) => (ty, location) = resolved,
                Err(error) => location = Location::Nowhere(error),
            },
            _ => ty = self.complete(&ty),
        }
        Object {
            frame,
            ..Object::new(ty, location)
        }
    }

    pub fn complete(&self, ty: &Type) -> Type {
        let defined = match ty.kind() {
            TypeKind::Record(record) if !record.is_complete() => {
                self.state.definition(record.die, LookupKind::Tag)
            }
            _ => None,
        };
        defined.map_or(ty.clone(), |die| Type::of(die, self.state.language))
    }

    pub fn bytes(&self, object: &Object) -> Result<Vec<u8>> {
        let size = object.ty.size();
        let Some((first, count)) = object.bits.filter(|_| size <= 16) else {
            return self.read(&object.location, size);
        };
        let held = self.read(&object.location, (first + count).div_ceil(8))?;
        let mut bytes = [0; 16];
        copy_bits(&held, first, &mut bytes, 0, count);
        let value = wrap(i128::from_le_bytes(bytes), count, object.ty.is_signed());
        Ok(value.to_le_bytes()[..size as usize].to_vec())
    }

    pub fn named(&self, name: &str) -> Result<Object> {
        Ok(match self.state.known(name)? {
            ResolvedName::Entry(die) => {
                self.fortran_target(self.variable(die, self.state.chosen()))
            }
            ResolvedName::Hosted { host, variable } => {
                self.fortran_target(self.hosted(host, variable)?)
            }
            ResolvedName::Member { this, name } => {
                self.field(self.variable(this, self.state.chosen()), &name)?
            }
            ResolvedName::Bare {
                binary,
                address,
                is_code,
            } => {
                let kind = if is_code {
                    TypeKind::Function(None)
                } else {
                    TypeKind::Unknown
                };
                Object::new(
                    kind.into(),
                    Location::Memory(address.wrapping_add(self.state.bias(binary)?)),
                )
            }
        })
    }

    /// A variable of the nearest frame of `host`, or one that needs no frame.
    fn hosted(&self, host: Die, variable: Die) -> Result<Object> {
        let frames = self.state.context.map_or(0..0, |c| c.frame..c.frames.len());
        let (binary, name) = (
            IndexedBinary::around(host),
            variable.name().unwrap_or_default(),
        );
        for frame in frames.map(Some) {
            let place = self
                .state
                .place(frame)
                .filter(|place| IndexedBinary::of(&place.binary).is(binary));
            let mut scopes = place.into_iter().flat_map(FunctionScope::all_at);
            if let Some(scope) = scopes.find(|s| s.function.original() == host.original()) {
                return Ok(self.variable(scope.local(name).unwrap_or(variable), frame));
            }
        }
        let object = self.variable(variable, None);
        match object.present() {
            Err(error) if error == OPTIMIZED_OUT => Err(EvalError::FunctionNotOnStack {
                name: name.to_owned(),
                function: host.name().map(str::to_owned),
            }),
            _ => Ok(object),
        }
    }

    /// A variable, constant, enumerator or function.
    pub fn variable(&self, mut die: Die, frame: Option<usize>) -> Object {
        let typed = match die.tag {
            gimli::DW_TAG_enumerator => die.parent(),
            gimli::DW_TAG_subprogram => Some(die),
            _ => None,
        };
        let type_of = |die| Type::of_variable(die, self.state.language);
        let mut ty = typed.map_or_else(
            || type_of(die),
            |typed| Type::of(typed, self.state.language),
        );
        let is_elsewhere = !is_definition(die) && is_external(die);
        let linked = self.linked(die, is_elsewhere);
        let is_open = matches!(ty.kind(), TypeKind::Array(array) if array.count.is_none());
        if is_elsewhere
            && (linked.is_none() || is_open)
            && let Some(definition) = self.state.definition(die, LookupKind::Value)
        {
            (die, ty) = (definition, type_of(definition));
        }
        let location = match linked {
            Some(address) => address.map(Location::Memory),
            None => self.location(die, frame),
        };
        let location = match location {
            Ok(Location::Memory(0)) if die.tag == gimli::DW_TAG_formal_parameter => {
                Location::Nowhere(EvalError::Absent(Absence::NotPresent))
            }
            Ok(location) => location.part(0, if ty.size() > 0 { ty.size() } else { u64::MAX }),
            Err(error) => Location::Nowhere(error),
        };
        self.object(ty, location, frame)
    }

    /// Where the loader bound a global: the executable may hold the copy of a library's variable.
    fn linked(&self, die: Die, is_elsewhere: bool) -> Option<Result<u64>> {
        if die.tag == gimli::DW_TAG_subprogram || !is_external(die) {
            return None;
        }
        let name =
            (die.linkage_name()).or_else(|| die.name().filter(|_| scopes(die).is_empty()))?;
        let own = IndexedBinary::around(die);
        let is_copyable = || own.symbol(name).is_some_and(|symbol| symbol.is_global);
        let searched = match is_elsewhere {
            true => usize::MAX,
            false if is_copyable() => 1,
            false => return None,
        };
        let exported = self.state.binaries().take(searched).find_map(|binary| {
            Some((
                binary,
                binary
                    .symbol(name)
                    .filter(|s| s.is_global || binary.is(own))?,
            ))
        });
        let (binary, symbol) = exported.filter(|(binary, _)| is_elsewhere || !binary.is(own))?;
        Some(match symbol.is_thread_local {
            true => self.state.thread_local(binary, symbol.value),
            false => self
                .state
                .bias(binary)
                .map(|bias| bias.wrapping_add(symbol.value)),
        })
    }

    /// Compilers for aarch64 give no thread-local variable a location, so its symbol must.
    fn unlocated_thread_local(&self, die: Die) -> Option<Result<u64>> {
        let is_unit = |it: &Die| it.tag == gimli::DW_TAG_compile_unit;
        let unit = (!is_definition(die)).then(|| die.parent().filter(is_unit))??;
        let (binary, file) = (IndexedBinary::around(die), unit.name()?.rsplit('/').next()?);
        let name = die.name()?;
        let mut names = [name.to_owned(), format!("_ZL{}{name}", name.len())].into_iter();
        let offset = names.find_map(|name| binary.private_thread_local(file, &name))?;
        Some(self.state.thread_local(binary, offset))
    }

    fn location(&self, die: Die, frame: Option<usize>) -> Result<Location> {
        if die.tag == gimli::DW_TAG_subprogram {
            let start = die.ranges().first().ok_or(OPTIMIZED_OUT)?.begin;
            return Ok(Location::Memory(
                start.wrapping_add(self.state.bias(IndexedBinary::around(die))?),
            ));
        }
        if let Some(address) = self.unlocated_thread_local(die) {
            return address.map(Location::Memory);
        }
        let value = die.attribute(gimli::DW_AT_const_value);
        let Some((_, value)) = value.filter(|_| !die.has(gimli::DW_AT_location)) else {
            return self
                .dwarf_evaluator(die, frame)
                .location(gimli::DW_AT_location);
        };
        Ok(match (value, constant(value)) {
            (_, Some(number)) => Location::computed(&number.to_le_bytes()),
            (AttributeValue::Block(bytes), _) => Location::computed(&bytes),
            _ => {
                let text = die.bytes(gimli::DW_AT_const_value).ok_or(UNSUPPORTED)?;
                Location::computed(&[text, &[0]].concat())
            }
        })
    }

    /// Debug information may refer to the original of a variable whose copy has the location.
    fn copy_in_frame(&self, die: Die, frame: Option<usize>) -> Die {
        let place = self.state.place(frame).filter(|_| !is_definition(die));
        let mut scopes = place.into_iter().flat_map(FunctionScope::all_at);
        let copy =
            scopes.find_map(|scope| scope.variables().find(|v| v.origins().any(|o| o == die)));
        copy.unwrap_or(die)
    }

    /// The value of a variable that holds a bound or a length.
    pub fn integer_in(&self, variable: Die, frame: Option<usize>) -> Result<i64> {
        self.state.nested(|| {
            let object = self.variable(self.copy_in_frame(variable, frame), frame);
            Ok(self.whole_number(&object)? as i64)
        })
    }

    /// `*pointer`, which may also be an array, a reference or a smart pointer.
    pub fn pointee(&self, pointer: &Object) -> Result<Object> {
        let (ty, location) = match (pointer.ty.kind(), &pointer.location) {
            (TypeKind::Array(array), _) => return self.element(pointer, array.lower.into()),
            (TypeKind::Function(_), _) => return Ok(pointer.clone()),
            (
                TypeKind::Pointer(ty) | TypeKind::Reference(ty),
                &Location::PointerTo(die, offset),
            ) => {
                let location = self.location(self.copy_in_frame(die, pointer.frame), pointer.frame);
                (
                    ty,
                    location
                        .unwrap_or_else(Location::Nowhere)
                        .part(offset, ty.size()),
                )
            }
            (TypeKind::Pointer(ty) | TypeKind::Reference(ty), location) => (
                ty,
                Location::Memory(unsigned(&self.read(location, 8)?) as u64),
            ),
            _ => {
                pointer.present()?;
                if let Some(optional) = self.collection(pointer)?
                    && optional.kind == CollectionKind::Optional
                {
                    return Ok(self.nth_entry(&optional, 0)?.value);
                }
                return match self.held_pointer(pointer)? {
                    Some(held) => self.pointee(&held),
                    None => Err(EvalError::NotAPointer {
                        ty: pointer.ty.name(self.state.language),
                    }),
                };
            }
        };
        Ok(self.object(ty.clone(), location, pointer.frame))
    }

    /// What a reference stands for. Anything else stands for itself.
    pub fn referent(&self, object: Object) -> Result<Object> {
        match object.ty.kind() {
            TypeKind::Reference(_) => self.pointee(&object),
            _ => Ok(object),
        }
    }

    /// In Fortran, a pointer, an allocatable scalar or a `class` variable means its target.
    pub fn fortran_target(&self, object: Object) -> Object {
        let target = match object.ty.kind() {
            _ if self.state.language != Language::Fortran => None,
            TypeKind::Record(record)
                if record.die.name().is_some_and(|n| n.starts_with("__class_")) =>
            {
                let data = record
                    .path_to("_data")
                    .and_then(|path| self.along(&object, &path).ok());
                data.and_then(|data| self.state.nested(|| Ok(self.fortran_target(data))).ok())
            }
            TypeKind::Pointer(ty) | TypeKind::Reference(ty)
                if !matches!(ty.kind(), TypeKind::Void | TypeKind::Function(_)) =>
            {
                let target = match Scalar::of(self, &object) {
                    Ok(Scalar::Integer(0)) => Err(EvalError::Absent(Absence::NotAssociated)),
                    _ => self.pointee(&object),
                };
                Some(
                    target
                        .unwrap_or_else(|error| Object::new(ty.clone(), Location::Nowhere(error))),
                )
            }
            _ => None,
        };
        target.unwrap_or(object)
    }
}

fn is_external(die: Die) -> bool {
    die.tag != gimli::DW_TAG_subprogram && (die.has(gimli::DW_AT_external) || die.is_declaration())
}
