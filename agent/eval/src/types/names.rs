//! Types and qualified names as the source writes them.

use whyhang_debuginfo::dwarf::Die;

use super::language::Language;
use super::{Type, TypeKind, tag_name};

/// Function types can hold themselves in corrupt debug information.
const MAX_FUNCTION_NESTING: usize = 3;
const MAX_PARAMETERS: usize = 32;

/// The namespaces, classes and modules around a declaration, outermost first.
pub fn scopes(die: Die) -> Vec<&'static str> {
    let outside_functions = die
        .surroundings()
        .take_while(|d| d.tag != gimli::DW_TAG_subprogram);
    let mut names = Vec::from_iter(outside_functions.filter_map(|outer| match outer.tag {
        gimli::DW_TAG_namespace => Some(outer.name().unwrap_or("(anonymous namespace)")),
        gimli::DW_TAG_enumeration_type if outer.has(gimli::DW_AT_enum_class) => outer.name(),
        gimli::DW_TAG_module
        | gimli::DW_TAG_structure_type
        | gimli::DW_TAG_class_type
        | gimli::DW_TAG_union_type => outer.name(),
        _ => None,
    }));
    names.reverse();
    names
}

pub fn qualified(die: Die) -> String {
    let mut names = scopes(die);
    names.push(die.name().unwrap_or("(anonymous namespace)"));
    names.join("::")
}

impl Type {
    pub fn name(&self, language: Language) -> String {
        self.declare(String::new(), language, 0)
    }

    /// C writes a type inside out: `declarator` is what has been said of it so far.
    pub fn declare(&self, declarator: String, language: Language, depth: usize) -> String {
        let around = |inner: &Self, declarator| inner.declare(declarator, language, depth);
        let bracketed = || match declarator.starts_with(['*', '&']) {
            true => format!("({declarator})"),
            false => declarator.clone(),
        };
        let tagged = |die: Die| match (language, die.tag) {
            (Language::C, gimli::DW_TAG_union_type) => format!("union {}", tag_name(die)),
            (Language::C, gimli::DW_TAG_enumeration_type) => format!("enum {}", tag_name(die)),
            (Language::C, _) => format!("struct {}", tag_name(die)),
            _ => tag_name(die),
        };
        let name = match self.written() {
            TypeKind::Void => "void".to_owned(),
            TypeKind::Unknown => "<data variable, no debug info>".to_owned(),
            TypeKind::Function(None) if !declarator.is_empty() => {
                return format!("void {}()", bracketed());
            }
            TypeKind::Function(None) => "<text variable, no debug info>".to_owned(),
            TypeKind::Base { name, .. } => name.clone(),
            TypeKind::Typedef(die, _) => qualified(*die),
            TypeKind::Enum { die, .. } => tagged(*die),
            TypeKind::Record(record) => tagged(record.die),
            TypeKind::Text(length) => format!("character*{length}"),
            TypeKind::Pointer(inner) => return around(inner, format!("*{declarator}")),
            TypeKind::Reference(inner) => return around(inner, format!("&{declarator}")),
            TypeKind::Qualified(word, inner) => {
                return match inner.written() {
                    TypeKind::Pointer(_) | TypeKind::Reference(_) => around(
                        inner,
                        format!(" {word} {}", declarator.trim())
                            .trim_end()
                            .to_owned(),
                    ),
                    _ => {
                        let rest = around(inner, declarator);
                        format!(
                            "{word} {}",
                            rest.strip_prefix(&format!("{word} ")).unwrap_or(&rest)
                        )
                    }
                };
            }
            TypeKind::Array(array) => {
                let count = array.count.map_or(String::new(), |count| count.to_string());
                return around(&array.element, format!("{}[{count}]", bracketed()));
            }
            TypeKind::Dynamic(_, element) => {
                return around(element, format!("{}[variable length]", bracketed()));
            }
            TypeKind::Function(Some(die)) if depth < MAX_FUNCTION_NESTING => {
                let declarator = format!(
                    "{}({})",
                    bracketed(),
                    parameters(*die, language, depth, true)
                );
                return Self::of_variable(*die, language).declare(declarator, language, depth + 1);
            }
            TypeKind::Function(_) => "...".to_owned(),
        };
        format!("{name} {}", declarator.trim_start())
            .trim_end()
            .to_owned()
    }
}

pub fn parameters(function: Die, language: Language, depth: usize, has_this: bool) -> String {
    let names = function.children().filter_map(|child| match child.tag {
        _ if !has_this && child.has(gimli::DW_AT_artificial) => None,
        gimli::DW_TAG_formal_parameter => {
            Some(Type::of_variable(child, language).declare(String::new(), language, depth + 1))
        }
        gimli::DW_TAG_unspecified_parameters if function.has(gimli::DW_AT_prototyped) => {
            Some("...".to_owned())
        }
        _ => None,
    });
    let names = Vec::from_iter(names.take(MAX_PARAMETERS));
    match names.is_empty() && (function.has(gimli::DW_AT_prototyped) || language == Language::Cpp) {
        true => "void".to_owned(),
        false => names.join(", "),
    }
}
