//! Structures, classes, unions and derived types, and their members.

use std::sync::OnceLock;

use whyhang_debuginfo::dwarf::Die;

use crate::containers::Container;
use crate::fault::{Result, not_understood, refuse};
use crate::location::Location;
use crate::machine::{Machine, constant};
use crate::object::Object;
use crate::scope::Language;
use crate::target::Target;
use crate::types::{Kind, Type};

/// How many bases and members one search looks at.
const MAX_SEARCHED: usize = 100_000;
const MAX_NESTING: usize = 64;

pub struct Record {
    pub die: Die,
    pub size: u64,
    pub language: Language,
    pub container: Option<Container>,
    members: OnceLock<Vec<Member>>,
}

#[derive(Clone)]
pub struct Member {
    pub die: Die,
    pub name: Option<&'static str>,
    pub ty: Type,
    pub is_base: bool,
    pub position: Position,
}

#[derive(Clone, Copy)]
pub enum Position {
    Bytes(i64),
    Bits {
        first: u64,
        count: u64,
    },
    /// An expression finds it, as for a virtual base.
    Computed,
    Static,
}

impl Record {
    pub fn new(die: Die, language: Language) -> Self {
        let container = Container::of(die);
        let size = die.number(gimli::DW_AT_byte_size);
        Self {
            die,
            size: size.or(container.and_then(Container::size)).unwrap_or(0),
            language,
            container,
            members: OnceLock::new(),
        }
    }

    pub fn is_complete(&self) -> bool {
        !self.die.is_declaration() || self.size > 0
    }

    /// Bases come first.
    pub fn members(&self) -> &[Member] {
        self.members.get_or_init(|| {
            let members = self.die.children().filter_map(|die| self.read_member(die));
            let mut members = Vec::from_iter(members);
            members.sort_by_key(|member| !member.is_base);
            members
        })
    }

    fn read_member(&self, die: Die) -> Option<Member> {
        let is_base = die.tag == gimli::DW_TAG_inheritance;
        if !is_base && !matches!(die.tag, gimli::DW_TAG_member | gimli::DW_TAG_variable) {
            return None;
        }
        let ty = Type::of_variable(die, self.language);
        let offset = die.member_offset();
        let position = match (offset, die.number(gimli::DW_AT_bit_size)) {
            _ if die.is_declaration() || die.tag == gimli::DW_TAG_variable => Position::Static,
            (None, _) => Position::Computed,
            (Some(offset), None) => Position::Bytes(offset),
            (Some(offset), Some(count)) => {
                // Before DWARF 4, bits were counted from the top of the word that holds them.
                let from_top = die
                    .own(gimli::DW_AT_bit_offset)
                    .and_then(constant)
                    .map(|top| {
                        let word = die.number(gimli::DW_AT_byte_size).unwrap_or(ty.size());
                        word.wrapping_mul(8)
                            .wrapping_sub(top as u64)
                            .wrapping_sub(count)
                    });
                let within = from_top.or(die.number(gimli::DW_AT_data_bit_offset));
                let first = (offset as u64)
                    .wrapping_mul(8)
                    .wrapping_add(within.unwrap_or(0));
                Position::Bits {
                    first,
                    count: count.min(128),
                }
            }
        };
        let name = die.name().filter(|_| !is_base);
        Some(Member {
            die,
            name,
            ty,
            is_base,
            position,
        })
    }

    /// The way to a member through bases and anonymous members.
    pub fn path_to(&self, name: &str) -> Option<Vec<Member>> {
        let is_fortran = self.language == Language::Fortran;
        let is_called = |own: &str| own == name || (is_fortran && own.eq_ignore_ascii_case(name));
        // An extended Fortran type starts with its parent, as a member with the parent's name.
        let is_open = |member: &Member| {
            member.name.is_none()
                || matches!(member.ty.kind(), Kind::Record(inner) if is_fortran
                    && inner.die.name() == member.name
                    && matches!(member.position, Position::Bytes(0)))
        };
        self.search(&|member| member.name.is_some_and(is_called), &is_open)
    }

    /// The way to the first member that `is_wanted`, through those that `is_open`.
    pub fn search(
        &self,
        is_wanted: &dyn Fn(&Member) -> bool,
        is_open: &dyn Fn(&Member) -> bool,
    ) -> Option<Vec<Member>> {
        self.search_within(is_wanted, is_open, 0, &mut { MAX_SEARCHED })
    }

    fn search_within(
        &self,
        is_wanted: &dyn Fn(&Member) -> bool,
        is_open: &dyn Fn(&Member) -> bool,
        depth: usize,
        budget: &mut usize,
    ) -> Option<Vec<Member>> {
        let members = self.members();
        *budget = budget
            .checked_sub(members.len())
            .filter(|_| depth < MAX_NESTING)?;
        if let Some(own) = members.iter().find(|member| is_wanted(member)) {
            return Some(vec![own.clone()]);
        }
        members.iter().filter(|m| is_open(m)).find_map(|outer| {
            let Kind::Record(inner) = outer.ty.kind() else {
                return None;
            };
            let mut path = inner.search_within(is_wanted, is_open, depth + 1, budget)?;
            path.insert(0, outer.clone());
            Some(path)
        })
    }

    /// The way to a base class.
    pub fn path_to_base(&self, base: &Self) -> Option<Vec<Member>> {
        let is_it = |member: &Member| {
            member.is_base && matches!(member.ty.kind(), Kind::Record(own) if own.is_same(base))
        };
        self.search(&is_it, &|member| member.is_base)
    }

    /// Each unit has its own copy of a type.
    pub fn is_same(&self, other: &Self) -> bool {
        let name = |record: &Self| super::type_names::qualified(record.die);
        self.die == other.die
            || (self.die.name().is_some() && self.size == other.size && name(self) == name(other))
    }
}

impl Target<'_> {
    pub fn member(&self, whole: &Object, member: &Member) -> Result<Object> {
        let ty = self
            .deferred_string(whole, member)
            .unwrap_or(member.ty.clone());
        let mut bits = None;
        let location = match member.position {
            Position::Static => return Ok(self.variable(member.die, None)),
            Position::Bytes(offset) => whole.location.part(offset, ty.size()),
            Position::Bits { first, count } => {
                bits = Some((first % 8, count));
                (whole.location).part((first / 8) as i64, (first % 8 + count).div_ceil(8))
            }
            Position::Computed => {
                let mut machine = Machine::new(self, member.die, whole.frame);
                machine.pushed = Some(whole.location.address()?);
                let address = machine.property(gimli::DW_AT_data_member_location)?;
                Location::Memory(address.ok_or_else(not_understood)? as u64)
            }
        };
        Ok(Object {
            bits,
            ..self.object(ty, location, whole.frame)
        })
    }

    /// gfortran gives a `character(len=:)` component the length 0, and the real one beside it.
    fn deferred_string(&self, whole: &Object, member: &Member) -> Option<Type> {
        let (Kind::Record(record), Kind::Pointer(to)) = (whole.ty.kind(), member.ty.kind()) else {
            return None;
        };
        let Kind::Text(0) = to.kind() else {
            return None;
        };
        let path = record.path_to(&format!("_{}_length", member.name?))?;
        let length = self
            .nested(|| self.whole_number(&self.along(whole, &path)?))
            .ok()?;
        Some(Type::from(Kind::Text(length.max(0) as u64)).pointer())
    }

    pub fn along(&self, whole: &Object, path: &[Member]) -> Result<Object> {
        (path.iter()).try_fold(whole.clone(), |outer, member| self.member(&outer, member))
    }

    /// `whole.name`, `whole->name` or `whole%name`.
    pub fn field(&self, whole: Object, name: &str) -> Result<Object> {
        let mut whole = self.referent(whole)?;
        if matches!(whole.ty.kind(), Kind::Pointer(_)) {
            whole = self.pointee(&whole)?;
        }
        let record = match whole.ty.kind() {
            Kind::Record(record) => record,
            Kind::Array(_) if self.is_fortran() => return self.field_of_each(&whole, name),
            Kind::Array(_) => return self.nested(|| self.field(self.pointee(&whole)?, name)),
            _ => {
                whole.present()?;
                let ty = whole.ty.name(self.language);
                return refuse(format!(
                    "A value of type {ty} has no members. Leave out \"{name}\"."
                ));
            }
        };
        if let Some(path) = record.path_to(name) {
            return Ok(self.fortran_target(self.along(&whole, &path)?));
        } else if let Some(pointer) = self.held_pointer(&whole)? {
            return self.nested(|| self.field(pointer, name));
        }
        // A base class may be defined in another unit only.
        let bases = record.members().iter().filter(|member| member.is_base);
        let mut opaque =
            bases.filter(|m| matches!(m.ty.kind(), Kind::Record(r) if !r.is_complete()));
        let inherited = |base| {
            self.nested(|| self.field(self.member(&whole, base)?, name))
                .ok()
        };
        if let Some(found) = opaque.find_map(inherited) {
            return Ok(found);
        }
        let ty = whole.ty.name(self.language);
        refuse(match record.is_complete() {
            true => {
                format!("There is no member named {name} in {ty}. Print the whole to see them.")
            }
            false => format!("No debug information defines {ty}. Build its library with -g."),
        })
    }
}
