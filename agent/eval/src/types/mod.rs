//! Types, as read from DWARF or made by an expression.

pub mod arrays;
pub mod containers;
pub mod definitions;
pub mod integers;
pub mod language;
pub mod names;
pub mod records;

use std::sync::{Arc, LazyLock};

use gimli::AttributeValue;
pub use whyhang_arrays::floats::{self, Real};
use whyhang_debuginfo::dwarf::Die;

use self::integers::constant;
use self::language::Language;
use self::names::qualified;
use self::records::{MemberPosition, Record};
use crate::memo::Memo;

/// Of pointers, typedefs and arrays. Structures are read when they are looked into.
const MAX_NESTING: usize = 64;
/// How many structures inside a type are looked into for its alignment.
const MAX_ALIGNED_MEMBERS: usize = 256;

/// Debug information is kept for as long as the agent lives, and so are its types.
static TYPES: LazyLock<Memo<Die, Type>> = LazyLock::new(Memo::default);

#[derive(Clone)]
pub struct Type(Arc<TypeKind>);

pub enum TypeKind {
    Void,
    /// Of a symbol without debug information, or described in a way that is not understood.
    Unknown,
    Base {
        name: String,
        class: BaseClass,
        size: u64,
    },
    Enum {
        die: Die,
        size: u64,
        is_signed: bool,
        values: Vec<(i128, Die)>,
    },
    Pointer(Type),
    Reference(Type),
    Typedef(Die, Type),
    Qualified(&'static str, Type),
    Record(Record),
    Array(Array),
    /// A Fortran string of so many characters.
    Text(u64),
    /// An array or a string whose bounds are known only at run time, and its element.
    Dynamic(Die, Type),
    Function(Option<Die>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BaseClass {
    Signed,
    Unsigned,
    Character { is_signed: bool },
    Boolean,
    Real(Real),
    Complex(Real),
}

/// One dimension. Its element has the others, so Fortran's last subscript is the outermost.
#[derive(Clone)]
pub struct Array {
    pub element: Type,
    pub lower: i64,
    pub count: Option<u64>,
    /// In bytes.
    pub stride: i64,
}

impl From<TypeKind> for Type {
    fn from(kind: TypeKind) -> Self {
        Self(Arc::new(kind))
    }
}

impl Type {
    /// `language` is for units that do not say theirs.
    pub fn of(die: Die, language: Language) -> Self {
        Self::read(die, language, 0)
    }

    /// The type of a variable or a member, or what a function returns.
    pub fn of_variable(die: Die, language: Language) -> Self {
        Self::inner(die, language, 0)
    }

    fn inner(die: Die, language: Language, depth: usize) -> Self {
        match die.reference(gimli::DW_AT_type) {
            Some(inner) => Self::read(inner, Language::of(die).unwrap_or(language), depth + 1),
            None if die.has(gimli::DW_AT_type) => TypeKind::Unknown.into(),
            None => TypeKind::Void.into(),
        }
    }

    fn read(die: Die, language: Language, depth: usize) -> Self {
        if depth > MAX_NESTING {
            return TypeKind::Unknown.into();
        } else if let Some(whole) = die.reference(gimli::DW_AT_signature) {
            return Self::read(whole, language, depth + 1);
        }
        TYPES.get(die, || {
            let language = Language::of(die).unwrap_or(language);
            let inner = || Self::inner(die, language, depth);
            let size = die.number(gimli::DW_AT_byte_size);
            Self::from(match die.tag {
                gimli::DW_TAG_base_type => base(die, size.unwrap_or(0), language),
                gimli::DW_TAG_enumeration_type => enumeration(die, size, &inner()),
                gimli::DW_TAG_pointer_type => TypeKind::Pointer(inner()),
                gimli::DW_TAG_reference_type | gimli::DW_TAG_rvalue_reference_type => {
                    TypeKind::Reference(inner())
                }
                gimli::DW_TAG_unspecified_type => TypeKind::Pointer(TypeKind::Void.into()),
                gimli::DW_TAG_typedef => TypeKind::Typedef(die, inner()),
                gimli::DW_TAG_const_type => TypeKind::Qualified("const", inner()),
                gimli::DW_TAG_volatile_type => TypeKind::Qualified("volatile", inner()),
                gimli::DW_TAG_restrict_type => TypeKind::Qualified("restrict", inner()),
                gimli::DW_TAG_atomic_type => TypeKind::Qualified("_Atomic", inner()),
                gimli::DW_TAG_structure_type
                | gimli::DW_TAG_class_type
                | gimli::DW_TAG_union_type => TypeKind::Record(Record::new(die, language)),
                gimli::DW_TAG_array_type => return arrays::of(die, inner(), language),
                gimli::DW_TAG_string_type => {
                    match size.filter(|_| !die.has(gimli::DW_AT_string_length)) {
                        Some(length) => TypeKind::Text(length),
                        None => TypeKind::Dynamic(die, Self::character()),
                    }
                }
                gimli::DW_TAG_subroutine_type | gimli::DW_TAG_subprogram => {
                    TypeKind::Function(Some(die))
                }
                _ => TypeKind::Unknown,
            })
        })
    }

    pub fn base(name: &str, class: BaseClass, size: u64) -> Self {
        let name = name.to_owned();
        TypeKind::Base { name, class, size }.into()
    }

    pub fn integer(size: u64, is_signed: bool) -> Self {
        let name = match size {
            ..=2 => "short",
            3..=4 => "int",
            5..=8 => "long",
            _ => "__int128",
        };
        match is_signed {
            true => Self::base(name, BaseClass::Signed, size),
            false => Self::base(&format!("unsigned {name}"), BaseClass::Unsigned, size),
        }
    }

    pub fn character() -> Self {
        Self::base("char", BaseClass::Character { is_signed: true }, 1)
    }

    pub fn real(real: Real) -> Self {
        let name = match real {
            Real::Half => "_Float16",
            Real::Single => "float",
            Real::Double => "double",
            Real::Extended => "long double",
            Real::Quad => "_Float128",
        };
        Self::base(name, BaseClass::Real(real), real.size())
    }

    pub fn complex(real: Real) -> Self {
        let name = format!("complex {}", Self::real(real).name(Language::C));
        Self::base(&name, BaseClass::Complex(real), 2 * real.size())
    }

    pub fn pointer(&self) -> Self {
        TypeKind::Pointer(self.clone()).into()
    }

    /// Elements that follow one another.
    pub fn array(&self, lower: i64, count: u64) -> Self {
        Self::from(TypeKind::Array(Array {
            element: self.clone(),
            lower,
            count: Some(count),
            stride: self.size() as i64,
        }))
    }

    /// With typedefs and qualifiers.
    pub fn written(&self) -> &TypeKind {
        &self.0
    }

    /// Without them.
    pub fn kind(&self) -> &TypeKind {
        match self.written() {
            TypeKind::Typedef(_, inner) | TypeKind::Qualified(_, inner) => inner.kind(),
            kind => kind,
        }
    }

    pub fn class(&self) -> Option<BaseClass> {
        match self.kind() {
            TypeKind::Base { class, .. } => Some(*class),
            _ => None,
        }
    }

    pub fn is_signed(&self) -> bool {
        match self.kind() {
            TypeKind::Enum { is_signed, .. } => *is_signed,
            _ => matches!(
                self.class(),
                Some(BaseClass::Signed | BaseClass::Character { is_signed: true })
            ),
        }
    }

    pub fn is_scalar(&self) -> bool {
        matches!(
            self.kind(),
            TypeKind::Base { .. } | TypeKind::Enum { .. } | TypeKind::Pointer(_)
        )
    }

    pub fn pointee(&self) -> Option<Self> {
        match self.kind() {
            TypeKind::Pointer(inner) | TypeKind::Reference(inner) => Some(inner.clone()),
            _ => None,
        }
    }

    /// The bytes of a wide or narrow character.
    pub fn character_width(&self) -> Option<u64> {
        match self.written() {
            TypeKind::Typedef(die, _)
                if matches!(die.name(), Some("wchar_t" | "char16_t" | "char32_t")) =>
            {
                Some(self.size()).filter(|size| matches!(size, 2 | 4))
            }
            TypeKind::Typedef(_, inner) | TypeKind::Qualified(_, inner) => inner.character_width(),
            TypeKind::Base {
                class: BaseClass::Character { .. },
                size: size @ (1 | 2 | 4),
                ..
            } => Some(*size),
            _ => None,
        }
    }

    /// A power of two, as the usual ABIs have it.
    pub fn alignment(&self) -> u64 {
        self.alignment_within(&mut { MAX_ALIGNED_MEMBERS })
    }

    fn alignment_within(&self, budget: &mut usize) -> u64 {
        let alignment = match (self.kind(), self.class()) {
            (_, Some(BaseClass::Complex(real))) => real.size(),
            (TypeKind::Array(array), _) => array.element.alignment_within(budget),
            (TypeKind::Record(record), _) if record.die.is_declaration() || *budget == 0 => 8,
            (TypeKind::Record(record), _) => {
                *budget -= 1;
                let members = record.members().iter();
                let members = members.filter(|it| !matches!(it.position, MemberPosition::Static));
                let each = members.map(|it| {
                    let asked = it.die.number(gimli::DW_AT_alignment);
                    asked.unwrap_or_else(|| it.ty.alignment_within(budget))
                });
                let natural = each.max().unwrap_or(1);
                record.die.number(gimli::DW_AT_alignment).unwrap_or(natural)
            }
            _ => self.size(),
        };
        alignment.clamp(1, 4096).next_power_of_two()
    }

    /// Zero where it is not known.
    pub fn size(&self) -> u64 {
        match self.kind() {
            TypeKind::Base { size, .. } | TypeKind::Enum { size, .. } | TypeKind::Text(size) => {
                *size
            }
            TypeKind::Pointer(_) | TypeKind::Reference(_) => 8,
            TypeKind::Record(record) => record.size,
            TypeKind::Array(array) => array
                .count
                .unwrap_or(0)
                .saturating_mul(array.element.size()),
            TypeKind::Void | TypeKind::Function(_) => 1,
            _ => 0,
        }
    }
}

fn base(die: Die, size: u64, language: Language) -> TypeKind {
    let name = die.name().unwrap_or_default();
    let Some(AttributeValue::Encoding(encoding)) = die.own(gimli::DW_AT_encoding) else {
        return TypeKind::Unknown;
    };
    let is_signed = matches!(encoding, gimli::DW_ATE_signed | gimli::DW_ATE_signed_char);
    let architecture = die.tree.entries.info.architecture();
    let class = match encoding {
        gimli::DW_ATE_float => Real::of(size, name, architecture).map(BaseClass::Real),
        gimli::DW_ATE_complex_float if size.is_multiple_of(2) => {
            Real::of(size / 2, name, architecture).map(BaseClass::Complex)
        }
        _ if !(1..=16).contains(&size) => None,
        gimli::DW_ATE_boolean => Some(BaseClass::Boolean),
        _ if name == "wchar_t" => Some(BaseClass::Character { is_signed }),
        gimli::DW_ATE_signed_char if language == Language::Fortran => Some(BaseClass::Signed),
        gimli::DW_ATE_signed_char | gimli::DW_ATE_unsigned_char | gimli::DW_ATE_UTF => {
            Some(BaseClass::Character { is_signed })
        }
        gimli::DW_ATE_signed => Some(BaseClass::Signed),
        gimli::DW_ATE_unsigned => Some(BaseClass::Unsigned),
        _ => None,
    };
    // GCC writes `long unsigned int`.
    let mut words = Vec::from_iter(name.split(' '));
    if words.iter().any(|word| matches!(*word, "long" | "short")) {
        words.retain(|word| *word != "int");
        words.sort_by_key(|word| *word != "unsigned");
    }
    let name = words.join(" ");
    class.map_or(TypeKind::Unknown, |class| TypeKind::Base {
        name,
        class,
        size,
    })
}

fn enumeration(die: Die, size: Option<u64>, underlying: &Type) -> TypeKind {
    let value = |die: Die| Some((constant(die.own(gimli::DW_AT_const_value)?)?, die));
    let values = Vec::from_iter(die.children().filter_map(value));
    let is_signed = underlying.is_signed() || values.iter().any(|(value, _)| *value < 0);
    match size.unwrap_or(underlying.size()) {
        size @ 1..=16 => TypeKind::Enum {
            die,
            size,
            is_signed,
            values,
        },
        _ => TypeKind::Unknown,
    }
}

/// The name of a structure or an enumeration, or `{...}`.
pub fn tag_name(die: Die) -> String {
    die.name().map_or("{...}".to_owned(), |_| qualified(die))
}
