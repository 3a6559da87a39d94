//! The standard library's strings, vectors and smart pointers, in libstdc++ and libc++.

use whyhang_model::debug::{Absence, EvalError};

use super::{Object, ObjectReader};
use crate::arch;
use crate::error::{Result, UNSUPPORTED};
use crate::locations::Location;
use crate::types::containers::{Container, first_argument, is_standard};
use crate::types::integers::unsigned;
use crate::types::records::{Member, Record};
use crate::types::{BaseClass, Type, TypeKind};

/// What a string, a vector or a `std::array` holds.
pub struct Contents {
    /// An array; for `std::vector<bool>`, one of bytes.
    pub elements: Object,
    pub container: Container,
    pub length: u64,
    pub capacity: u64,
}

impl ObjectReader<'_> {
    /// The first member at any depth that has one of `names`.
    pub(super) fn inner_member(&self, whole: &Object, names: &[&str]) -> Option<Object> {
        let TypeKind::Record(record) = whole.ty.kind() else {
            return None;
        };
        let path = record.search(
            &|m| m.name.is_some_and(|name| names.contains(&name)),
            &|_| true,
        );
        self.along(whole, &path?).ok()
    }

    pub(super) fn word_of(&self, object: &Object, offset: i64) -> Result<u64> {
        Ok(unsigned(&self.read(&object.location.part(offset, 8), 8)?) as u64)
    }

    /// None for other types, and for layouts that are not known.
    pub fn contents(&self, whole: &Object) -> Result<Option<Contents>> {
        let TypeKind::Record(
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
        let mut element = arch::plain_character(self.state.space.architecture());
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
                    self.state.word(header)?,
                    self.state.word(header.wrapping_add(8))?,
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
            Container::Span => {
                let (Some(start), Some(length)) = (
                    member(&["_M_ptr", "_M_data"]),
                    member(&["_M_extent_value", "_M_size"]),
                ) else {
                    return Ok(None);
                };
                element = self.complete(&start.ty.pointee().ok_or(UNSUPPORTED)?);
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
                    element = self.complete(&declared.ok_or(UNSUPPORTED)?);
                    let size = Some(element.size()).filter(|&size| size > 0);
                    let size = size.ok_or(UNSUPPORTED)?;
                    (first, used / size, room / size)
                }
            }
        };
        // A length beyond what a process can address was never set.
        if length > capacity
            || capacity.saturating_mul(element.size())
                > self.state.space.architecture().user_space_end()
        {
            return Err(EvalError::Absent(Absence::Corrupt));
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

    /// The container in a `std::stack` or a queue.
    pub fn adapted(&self, whole: &Object) -> Option<Object> {
        let TypeKind::Record(record) = whole.ty.kind() else {
            return None;
        };
        let mut adapters = ["stack", "queue", "priority_queue"].into_iter();
        adapters.find(|it| is_standard(record.die, it))?;
        self.along(whole, &record.path_to("c")?).ok()
    }

    /// The pointer in a `std::unique_ptr` or a `std::shared_ptr`.
    pub fn held_pointer(&self, whole: &Object) -> Result<Option<Object>> {
        let TypeKind::Record(record) = whole.ty.kind() else {
            return Ok(None);
        };
        let is_pointer = |member: &Member| {
            matches!(
                member.name,
                Some("_M_head_impl" | "_M_ptr" | "__value_" | "__ptr_")
            ) && matches!(member.ty.kind(), TypeKind::Pointer(to) if !matches!(to.kind(), TypeKind::Function(_)))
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
            block => self.state.word(block.wrapping_add(8)).ok()?,
        };
        Some((counts as i32, ((counts >> 32) as i32).wrapping_sub(1)))
    }

    /// Checks the bounds.
    pub fn item(&self, contents: &Contents, index: i128) -> Result<Object> {
        if let TypeKind::Array(bounds) = Type::character().array(0, contents.length).kind() {
            bounds.check(index)?;
        }
        if contents.container != Container::Bits {
            return self.element(&contents.elements, index);
        }
        Ok(Object {
            ty: Type::base("bool", BaseClass::Boolean, 1),
            bits: Some((index as u64 % 8, 1)),
            ..self.element(&contents.elements, index / 8)?
        })
    }
}
