//! Recognising the C++ library's containers and smart pointers.

use whyhang_debuginfo::dwarf::Die;

use super::Type;
use super::names::scopes;
use super::records::Record;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Container {
    /// These go by their layout, since Clang describes no members of `std::string`.
    String,
    SharedString,
    LibcxxString,
    StringView,
    Vector,
    Bits,
    /// A pointer and a count: `std::span` and `std::valarray`.
    Span,
    Array,
    UniquePointer,
    SharedPointer,
}

impl Container {
    pub fn of(die: Die) -> Option<Self> {
        let (template, arguments) = die.name()?.split_once('<')?;
        let container = match (template, arguments.split([',', '>']).next()?) {
            ("basic_string", "char") => Self::String,
            ("basic_string_view", "char") => Self::StringView,
            ("vector", "bool") => Self::Bits,
            ("vector", _) => Self::Vector,
            ("span" | "valarray", _) => Self::Span,
            ("array", _) => Self::Array,
            ("unique_ptr", _) => Self::UniquePointer,
            ("shared_ptr" | "weak_ptr", _) => Self::SharedPointer,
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

    /// Whether its elements lie in a row, and are neither letters nor bits.
    pub fn holds_elements(self) -> bool {
        matches!(self, Self::Vector | Self::Span | Self::Array)
    }

    pub fn is_string(self) -> bool {
        self.size().is_some() || self == Self::StringView
    }
}

/// How the elements of the other containers are found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CollectionKind {
    Tree,
    Hashed,
    List,
    ForwardList,
    Deque,
    Optional,
    Tuple,
    Variant,
}

impl CollectionKind {
    /// With the name of the template.
    pub fn of(die: Die) -> Option<(Self, &'static str)> {
        let template = template_name(die)?;
        let kind = match template {
            "map" | "multimap" | "set" | "multiset" => Self::Tree,
            "unordered_map" | "unordered_multimap" | "unordered_set" | "unordered_multiset" => {
                Self::Hashed
            }
            "list" => Self::List,
            "forward_list" => Self::ForwardList,
            "deque" => Self::Deque,
            "optional" => Self::Optional,
            "tuple" => Self::Tuple,
            "variant" => Self::Variant,
            _ => return None,
        };
        is_standard(die, template).then_some((kind, template))
    }
}

pub fn template_name(die: Die) -> Option<&'static str> {
    Some(die.name()?.split_once('<')?.0)
}

/// Whether it is made from this template of the C++ library.
pub fn is_standard(die: Die, template: &str) -> bool {
    template_name(die) == Some(template) && scopes(die).first() == Some(&"std")
}

/// Those that are types.
pub fn template_arguments(record: &Record) -> impl Iterator<Item = Type> {
    let arguments = (record.die).children_tagged(gimli::DW_TAG_template_type_parameter);
    arguments.map(|argument| Type::of_variable(argument, record.language))
}

pub fn first_argument(record: &Record) -> Option<Type> {
    template_arguments(record).next()
}
