//! The standard library's strings, vectors and smart pointers, in libstdc++ and libc++.

use whyhang_debuginfo::dwarf::Die;

use crate::fault::{Result, not_understood, refuse};
use crate::location::Location;
use crate::object::Object;
use crate::records::Record;
use crate::scalar::unsigned;
use crate::target::Target;
use crate::type_names::scopes;
use crate::types::{Class, Kind, Type};

/// More than a process can address: such a length was never set.
const MAX_BYTES: u64 = 1 << 47;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Container {
    /// These go by their layout, since Clang describes no members of `std::string`.
    String,
    SharedString,
    LibcxxString,
    StringView,
    Vector,
    Bits,
    Array,
    UniquePointer,
    SharedPointer,
}

/// What a string, a vector or a `std::array` holds.
pub struct Contents {
    /// An array; for `std::vector<bool>`, one of bytes.
    pub elements: Object,
    pub container: Container,
    pub length: u64,
    pub capacity: u64,
}

impl Container {
    pub fn of(die: Die) -> Option<Self> {
        let (template, arguments) = die.name()?.split_once('<')?;
        let container = match (template, arguments.split([',', '>']).next()?) {
            ("basic_string", "char") => Self::String,
            ("basic_string_view", "char") => Self::StringView,
            ("vector", "bool") => Self::Bits,
            ("vector", _) => Self::Vector,
            ("array", _) => Self::Array,
            ("unique_ptr", _) => Self::UniquePointer,
            ("shared_ptr", _) => Self::SharedPointer,
            _ => return None,
        };
        let is_usual =
            arguments.contains("std::allocator<") || arguments.contains("::__1::allocator<");
        match (container, &scopes(die)[..]) {
            (Self::String, _) if !is_usual => None,
            (Self::String, ["std"]) => Some(Self::SharedString),
            (Self::String, ["std", "__1"]) => Some(Self::LibcxxString),
            (_, ["std", ..]) => Some(container),
            _ => None,
        }
    }

    pub fn size(self) -> Option<u64> {
        match self {
            Self::String => Some(32),
            Self::SharedString => Some(8),
            Self::LibcxxString => Some(24),
            _ => None,
        }
    }

    pub fn is_string(self) -> bool {
        self.size().is_some() || self == Self::StringView
    }
}

pub fn first_argument(record: &Record) -> Option<Type> {
    let argument = record
        .die
        .children_tagged(gimli::DW_TAG_template_type_parameter)
        .next()?;
    Some(Type::of_variable(argument, record.language))
}

impl Target<'_> {
    /// The first member at any depth that has one of `names`.
    fn inner_member(&self, whole: &Object, names: &[&str]) -> Option<Object> {
        let Kind::Record(record) = whole.ty.kind() else {
            return None;
        };
        let path = record.search(
            &|m| m.name.is_some_and(|name| names.contains(&name)),
            &|_| true,
        );
        self.along(whole, &path?).ok()
    }

    fn word_of(&self, object: &Object, offset: i64) -> Result<u64> {
        Ok(unsigned(&self.read(&object.location.part(offset, 8), 8)?) as u64)
    }

    /// None for other types, and for layouts that are not known.
    pub fn contents(&self, whole: &Object) -> Result<Option<Contents>> {
        let Kind::Record(
            record @ Record {
                container: Some(container),
                ..
            },
        ) = whole.ty.kind()
        else {
            return Ok(None);
        };
        let container = *container;
        let member = |names: &[&str]| self.inner_member(whole, names);
        let word = |offset| self.word_of(whole, offset);
        let mut element = Type::character();
        let (start, length, capacity) = match container {
            Container::UniquePointer | Container::SharedPointer => return Ok(None),
            Container::Array => {
                return Ok(member(&["_M_elems", "__elems_"]).and_then(|elements| {
                    let length = elements.ty.dimensions().next()?.count?;
                    Some(Contents {
                        elements,
                        container,
                        length,
                        capacity: length,
                    })
                }));
            }
            Container::String => {
                let (start, length) = (word(0)?, word(8)?);
                let is_inside = whole
                    .location
                    .address()
                    .is_ok_and(|at| at.wrapping_add(16) == start);
                (
                    start,
                    length,
                    if is_inside {
                        15
                    } else {
                        word(16).unwrap_or(length)
                    },
                )
            }
            Container::SharedString => {
                let header = word(0)?.wrapping_sub(24);
                (
                    word(0)?,
                    self.word(header)?,
                    self.word(header.wrapping_add(8))?,
                )
            }
            Container::LibcxxString => match word(0)? {
                long if long & 1 == 1 => (word(16)?, word(8)?, long.saturating_sub(2)),
                short => (
                    whole.location.address()?.wrapping_add(1),
                    (short & 0xff) / 2,
                    22,
                ),
            },
            Container::StringView => {
                let (Some(start), Some(length)) = (
                    member(&["_M_str", "__data_", "__data"]),
                    member(&["_M_len", "__size_", "__size"]),
                ) else {
                    return Ok(None);
                };
                let length = self.word_of(&length, 0)?;
                (self.word_of(&start, 0)?, length, length)
            }
            Container::Vector | Container::Bits => {
                let (Some(start), Some(end), Some(limit)) = (
                    member(&["_M_start", "__begin_"]),
                    member(&["_M_finish", "__end_"]),
                    member(&["_M_end_of_storage", "__end_cap_", "__cap_"]),
                ) else {
                    return Ok(None);
                };
                let first = self.word_of(&start, 0)?;
                let used = self.word_of(&end, 0)?.wrapping_sub(first);
                let room = self
                    .word_of(&limit, 0)
                    .map_or(used, |limit| limit.wrapping_sub(first));
                if container == Container::Bits {
                    let more = self.word_of(&end, 8)? & u64::from(u32::MAX);
                    (
                        first,
                        used.saturating_mul(8).saturating_add(more),
                        room.saturating_mul(8),
                    )
                } else {
                    let declared = start.ty.pointee().or_else(|| first_argument(record));
                    element = self.complete(&declared.ok_or_else(not_understood)?);
                    let size = Some(element.size()).filter(|&size| size > 0);
                    let size = size.ok_or_else(not_understood)?;
                    (first, used / size, room / size)
                }
            }
        };
        if length > capacity || capacity.saturating_mul(element.size()) > MAX_BYTES {
            return Err(super::fault::Fault::Absent("not constructed, or corrupt"));
        }
        let count = if container == Container::Bits {
            length.div_ceil(8)
        } else {
            length
        };
        let elements = self.object(
            element.array(0, count),
            Location::Memory(start),
            whole.frame,
        );
        Ok(Some(Contents {
            elements,
            container,
            length,
            capacity,
        }))
    }

    /// The pointer in a `std::unique_ptr` or a `std::shared_ptr`.
    pub fn held_pointer(&self, whole: &Object) -> Result<Option<Object>> {
        let Kind::Record(record) = whole.ty.kind() else {
            return Ok(None);
        };
        let is_pointer = |member: &super::records::Member| {
            matches!(
                member.name,
                Some("_M_head_impl" | "_M_ptr" | "__value_" | "__ptr_")
            ) && matches!(member.ty.kind(), Kind::Pointer(to) if !matches!(to.kind(), Kind::Function(_)))
        };
        let is_smart = matches!(
            record.container,
            Some(Container::UniquePointer | Container::SharedPointer)
        );
        let path = is_smart
            .then(|| record.search(&is_pointer, &|_| true))
            .flatten();
        path.map(|path| self.along(whole, &path)).transpose()
    }

    /// How many shared and weak pointers libstdc++ has counted for a `std::shared_ptr`.
    pub fn owners(&self, whole: &Object) -> Option<(i32, i32)> {
        let counts = match self
            .word_of(&self.inner_member(whole, &["_M_pi"])?, 0)
            .ok()?
        {
            0 => return Some((0, 0)),
            // They follow the pointer to its virtual table.
            block => self.word(block.wrapping_add(8)).ok()?,
        };
        Some((counts as i32, ((counts >> 32) as i32).wrapping_sub(1)))
    }

    /// Checks the bounds.
    pub fn item(&self, contents: &Contents, index: i128) -> Result<Object> {
        if let Kind::Array(bounds) = Type::character().array(0, contents.length).kind() {
            bounds.check(index)?;
        }
        if contents.container != Container::Bits {
            return self.element(&contents.elements, index);
        }
        Ok(Object {
            ty: Type::base("bool", Class::Boolean, 1),
            bits: Some((index as u64 % 8, 1)),
            ..self.element(&contents.elements, index / 8)?
        })
    }

    /// The methods that need no call into the program.
    pub fn method(&self, whole: &Object, name: &str, arguments: &[i128]) -> Result<Object> {
        if let (Some(pointer), "get", []) = (self.held_pointer(whole)?, name, arguments) {
            return Ok(pointer);
        }
        let Some(contents) = self.contents(whole)? else {
            return refuse(super::evaluate::NO_CALLS);
        };
        let size = |count: u64| Ok(Object::integer(Type::integer(8, false), count.into()));
        match (name, arguments) {
            ("size" | "length", []) => size(contents.length),
            ("capacity", []) => size(contents.capacity),
            ("empty", []) => Ok(self.truth(contents.length == 0)),
            ("front", []) => self.item(&contents, 0),
            ("back", []) => self.item(&contents, i128::from(contents.length.max(1)) - 1),
            ("at", &[index]) => self.item(&contents, index),
            ("data" | "c_str", []) => self.decayed(contents.elements),
            _ => refuse(super::evaluate::NO_CALLS),
        }
    }
}
