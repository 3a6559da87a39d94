//! Recognising the C++ library's strings, vectors and smart pointers.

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
