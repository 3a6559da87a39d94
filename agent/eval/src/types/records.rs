//! Structures, classes, unions and derived types, and their members.

use std::sync::OnceLock;

use gimli::AttributeValue;
use whyhang_debuginfo::dwarf::Die;

use super::containers::Container;
use super::integers::constant;
use super::language::Language;
use super::names::qualified;
use super::{Type, TypeKind};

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
    pub position: MemberPosition,
}

#[derive(Clone, Copy)]
pub enum MemberPosition {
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
            _ if die.is_declaration() || die.tag == gimli::DW_TAG_variable => {
                MemberPosition::Static
            }
            (None, _) => MemberPosition::Computed,
            (Some(offset), None) => MemberPosition::Bytes(offset),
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
                MemberPosition::Bits {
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
                || matches!(member.ty.kind(), TypeKind::Record(inner) if is_fortran
                    && inner.die.name() == member.name
                    && matches!(member.position, MemberPosition::Bytes(0)))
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
            let TypeKind::Record(inner) = outer.ty.kind() else {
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
            member.is_base && matches!(member.ty.kind(), TypeKind::Record(own) if own.is_same(base))
        };
        self.search(&is_it, &|member| member.is_base)
    }

    /// Each unit has its own copy of a type.
    pub fn is_same(&self, other: &Self) -> bool {
        let name = |record: &Self| qualified(record.die);
        self.die == other.die
            || (self.die.name().is_some() && self.size == other.size && name(self) == name(other))
    }
}

/// Whether copying its bytes copies it, and it owns nothing that would then be freed twice.
pub fn is_plain(record: &Record) -> bool {
    let is_special = |member: &Member| match member.ty.kind() {
        TypeKind::Record(inner) => !has_plain_methods(inner),
        kind => matches!(kind, TypeKind::Dynamic(..)),
    };
    has_plain_methods(record) && record.search(&is_special, &|_| true).is_none()
}

/// Clang says so; with GCC, a class's own destructor, copying or virtual methods give it away.
pub fn has_plain_methods(record: &Record) -> bool {
    if let Some(AttributeValue::CallingConvention(way)) =
        record.die.own(gimli::DW_AT_calling_convention)
    {
        return way != gimli::DW_CC_pass_by_reference;
    }
    let class = record.die.name().and_then(|name| name.split('<').next());
    let copies = |method: Die| {
        let mut parameters = method
            .children_tagged(gimli::DW_TAG_formal_parameter)
            .skip(1);
        let only = parameters.next().filter(|_| parameters.next().is_none());
        let from = only.and_then(
            |only| match Type::of_variable(only, record.language).kind() {
                TypeKind::Reference(from) => Some(from.clone()),
                _ => None,
            },
        );
        from.is_some_and(
            |from| matches!(from.kind(), TypeKind::Record(from) if from.is_same(record)),
        )
    };
    let is_special = |method: Die| {
        let is_written = !method.has(gimli::DW_AT_artificial)
            && !method.has(gimli::DW_AT_deleted)
            && method.number(gimli::DW_AT_defaulted) != Some(1);
        let name = method.name().unwrap_or_default();
        method.has(gimli::DW_AT_virtuality)
            || (is_written && (name.starts_with('~') || (Some(name) == class && copies(method))))
    };
    !record.die.is_declaration()
        && !record
            .die
            .children_tagged(gimli::DW_TAG_subprogram)
            .any(is_special)
}
