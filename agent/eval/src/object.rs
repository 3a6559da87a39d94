//! A value with its type and its place, which is read only when it is needed.

use gimli::AttributeValue;
use whyhang_debuginfo::dwarf::Die;

use crate::fault::{Fault, OPTIMIZED_OUT, Result, not_understood, refuse};
use crate::image::Image;
use crate::location::{Location, copy_bits};
use crate::machine::{Machine, constant};
use crate::names::{Found, Sought, is_definition};
use crate::scalar::Scalar;
use crate::scope::{Language, Scope};
use crate::target::Target;
use crate::type_names::scopes;
use crate::types::{Kind, Type};

#[derive(Clone)]
pub struct Object {
    pub ty: Type,
    pub location: Location,
    /// The frame of the variable that it was reached from, which has the bounds of its arrays.
    pub frame: Option<usize>,
    /// For a bit field: its first bit at `location`, and how many it has.
    pub bits: Option<(u64, u64)>,
}

impl Object {
    pub fn new(ty: Type, location: Location) -> Self {
        let (frame, bits) = (None, None);
        Self {
            ty,
            location,
            frame,
            bits,
        }
    }

    pub fn integer(ty: Type, value: i128) -> Self {
        Self::new(ty, Location::computed(&value.to_le_bytes()))
    }

    /// Fails if it is optimised out or not allocated.
    pub fn present(&self) -> Result<()> {
        match &self.location {
            Location::Nowhere(fault) => Err(fault.clone()),
            _ => Ok(()),
        }
    }
}

impl Target<'_> {
    /// Reads the bounds that are known only now, and completes a type that is only declared.
    pub fn object(&self, mut ty: Type, mut location: Location, frame: Option<usize>) -> Object {
        match ty.kind() {
            Kind::Dynamic(..) => match self.shape(&ty, &location, frame) {
                Ok(resolved) => (ty, location) = resolved,
                Err(fault) => location = Location::Nowhere(fault),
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
            Kind::Record(record) if !record.is_complete() => {
                self.definition(record.die, Sought::Tag)
            }
            _ => None,
        };
        defined.map_or(ty.clone(), |die| Type::of(die, self.language))
    }

    pub fn bytes(&self, object: &Object) -> Result<Vec<u8>> {
        let size = object.ty.size();
        let Some((first, count)) = object.bits.filter(|_| size <= 16) else {
            return self.read(&object.location, size);
        };
        let held = self.read(&object.location, (first + count).div_ceil(8))?;
        let mut bytes = [0; 16];
        copy_bits(&held, first, &mut bytes, 0, count);
        let value = super::scalar::wrap(i128::from_le_bytes(bytes), count, object.ty.is_signed());
        Ok(value.to_le_bytes()[..size as usize].to_vec())
    }

    pub fn named(&self, name: &str) -> Result<Object> {
        Ok(match self.known(name)? {
            Found::Entry(die) => self.fortran_target(self.variable(die, self.chosen())),
            Found::Hosted { host, variable } => self.fortran_target(self.hosted(host, variable)?),
            Found::Member { this, name } => {
                self.field(self.variable(this, self.chosen()), &name)?
            }
            Found::Bare {
                image,
                address,
                is_code,
            } => {
                let kind = if is_code {
                    Kind::Function(None)
                } else {
                    Kind::Unknown
                };
                Object::new(
                    kind.into(),
                    Location::Memory(address.wrapping_add(self.bias(image)?)),
                )
            }
        })
    }

    pub fn known(&self, name: &str) -> Result<Found> {
        let advice = match self.scope {
            Some(_) => "`info locals` lists the variables here; `up` goes to the caller's.",
            None => {
                "This frame has no debug information: choose another with `up`, or build with -g."
            }
        };
        let unknown = || Fault::Said(format!("No symbol \"{name}\" in current context. {advice}"));
        self.find(name, Sought::Value)?.ok_or_else(unknown)
    }

    /// A variable of the nearest frame of `host`, or one that needs no frame.
    fn hosted(&self, host: Die, variable: Die) -> Result<Object> {
        let frames = self.context.map_or(0..0, |c| c.frame..c.frames.len());
        let (image, name) = (Image::around(host), variable.name().unwrap_or_default());
        for frame in frames.map(Some) {
            let place = self
                .place(frame)
                .filter(|place| Image::of(&place.binary).is(image));
            let mut scopes = place.into_iter().flat_map(Scope::all_at);
            if let Some(scope) = scopes.find(|s| s.function.original() == host.original()) {
                return Ok(self.variable(scope.local(name).unwrap_or(variable), frame));
            }
        }
        let object = self.variable(variable, None);
        match object.present() {
            Err(fault) if fault == OPTIMIZED_OUT => refuse(format!(
                "\"{name}\" belongs to {}, which is not on this thread's stack. Choose a thread that is in it.",
                host.name().unwrap_or("a function")
            )),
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
        let type_of = |die| Type::of_variable(die, self.language);
        let mut ty = typed.map_or_else(|| type_of(die), |typed| Type::of(typed, self.language));
        let is_elsewhere = !is_definition(die) && is_external(die);
        let linked = self.linked(die, is_elsewhere);
        let is_open = matches!(ty.kind(), Kind::Array(array) if array.count.is_none());
        if is_elsewhere
            && (linked.is_none() || is_open)
            && let Some(definition) = self.definition(die, Sought::Value)
        {
            (die, ty) = (definition, type_of(definition));
        }
        let location = match linked {
            Some(address) => address.map(Location::Memory),
            None => self.location(die, frame),
        };
        let location = match location {
            Ok(Location::Memory(0)) if die.tag == gimli::DW_TAG_formal_parameter => {
                Location::Nowhere(Fault::Absent("not present"))
            }
            Ok(location) => location.part(0, if ty.size() > 0 { ty.size() } else { u64::MAX }),
            Err(fault) => Location::Nowhere(fault),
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
        let own = Image::around(die);
        let is_copyable = || own.symbol(name).is_some_and(|symbol| symbol.is_global);
        let searched = match is_elsewhere {
            true => usize::MAX,
            false if is_copyable() => 1,
            false => return None,
        };
        let exported = self.images().take(searched).find_map(|image| {
            Some((
                image,
                image
                    .symbol(name)
                    .filter(|s| s.is_global || image.is(own))?,
            ))
        });
        let (image, symbol) = exported.filter(|(image, _)| is_elsewhere || !image.is(own))?;
        Some(match symbol.is_thread_local {
            true => self.thread_local(image, symbol.value),
            false => self.bias(image).map(|bias| bias.wrapping_add(symbol.value)),
        })
    }

    fn location(&self, die: Die, frame: Option<usize>) -> Result<Location> {
        if die.tag == gimli::DW_TAG_subprogram {
            let start = die.ranges().first().ok_or(OPTIMIZED_OUT)?.begin;
            return Ok(Location::Memory(
                start.wrapping_add(self.bias(Image::around(die))?),
            ));
        }
        let value = die.attribute(gimli::DW_AT_const_value);
        let Some((_, value)) = value.filter(|_| !die.has(gimli::DW_AT_location)) else {
            return Machine::new(self, die, frame).location(gimli::DW_AT_location);
        };
        Ok(match (value, constant(value)) {
            (_, Some(number)) => Location::computed(&number.to_le_bytes()),
            (AttributeValue::Block(bytes), _) => Location::computed(&bytes),
            _ => {
                let text = die
                    .bytes(gimli::DW_AT_const_value)
                    .ok_or_else(not_understood)?;
                Location::computed(&[text, &[0]].concat())
            }
        })
    }

    /// Debug information may refer to the original of a variable whose copy has the location.
    fn copy_in_frame(&self, die: Die, frame: Option<usize>) -> Die {
        let place = self.place(frame).filter(|_| !is_definition(die));
        let mut scopes = place.into_iter().flat_map(Scope::all_at);
        let copy =
            scopes.find_map(|scope| scope.variables().find(|v| v.origins().any(|o| o == die)));
        copy.unwrap_or(die)
    }

    /// The value of a variable that holds a bound or a length.
    pub fn integer_in(&self, variable: Die, frame: Option<usize>) -> Result<i64> {
        self.nested(|| {
            let object = self.variable(self.copy_in_frame(variable, frame), frame);
            Ok(self.whole_number(&object)? as i64)
        })
    }

    /// `*pointer`, which may also be an array, a reference or a smart pointer.
    pub fn pointee(&self, pointer: &Object) -> Result<Object> {
        let (ty, location) = match (pointer.ty.kind(), &pointer.location) {
            (Kind::Array(array), _) => return self.element(pointer, array.lower.into()),
            (Kind::Function(_), _) => return Ok(pointer.clone()),
            (Kind::Pointer(ty) | Kind::Reference(ty), &Location::PointerTo(die, offset)) => {
                let location = self.location(self.copy_in_frame(die, pointer.frame), pointer.frame);
                (
                    ty,
                    location
                        .unwrap_or_else(Location::Nowhere)
                        .part(offset, ty.size()),
                )
            }
            (Kind::Pointer(ty) | Kind::Reference(ty), location) => (
                ty,
                Location::Memory(super::scalar::unsigned(&self.read(location, 8)?) as u64),
            ),
            _ => {
                pointer.present()?;
                return match self.held_pointer(pointer)? {
                    Some(held) => self.pointee(&held),
                    None => refuse(format!(
                        "A value of type {} is not a pointer. Cast it, as in *(int *) ADDRESS.",
                        pointer.ty.name(self.language)
                    )),
                };
            }
        };
        Ok(self.object(ty.clone(), location, pointer.frame))
    }

    /// What a reference stands for. Anything else stands for itself.
    pub fn referent(&self, object: Object) -> Result<Object> {
        match object.ty.kind() {
            Kind::Reference(_) => self.pointee(&object),
            _ => Ok(object),
        }
    }

    /// In Fortran, a pointer, an allocatable scalar or a `class` variable means its target.
    pub fn fortran_target(&self, object: Object) -> Object {
        let target = match object.ty.kind() {
            _ if self.language != Language::Fortran => None,
            Kind::Record(record)
                if record.die.name().is_some_and(|n| n.starts_with("__class_")) =>
            {
                let data = record
                    .path_to("_data")
                    .and_then(|path| self.along(&object, &path).ok());
                data.and_then(|data| self.nested(|| Ok(self.fortran_target(data))).ok())
            }
            Kind::Pointer(ty) | Kind::Reference(ty)
                if !matches!(ty.kind(), Kind::Void | Kind::Function(_)) =>
            {
                let target = match Scalar::of(self, &object) {
                    Ok(Scalar::Integer(0)) => Err(Fault::Absent("not associated")),
                    _ => self.pointee(&object),
                };
                Some(
                    target
                        .unwrap_or_else(|fault| Object::new(ty.clone(), Location::Nowhere(fault))),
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
