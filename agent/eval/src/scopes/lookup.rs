//! What a name means at a place in the code.

use whyhang_debuginfo::dwarf::Die;

use super::binary::IndexedBinary;
use super::{Block, FunctionScope, is_variable};
use crate::types::language::Language;
use crate::types::names::{qualified, scopes};
use crate::types::{Type, TypeKind};

const MAX_IMPORT_HOPS: usize = 8;
const MAX_MODULES: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum LookupKind {
    /// A variable, function or enumerator.
    Value,
    Type,
    /// A complete `struct`, `union`, `class` or `enum`.
    Tag,
    /// A variable of any Fortran module.
    InAnyModule,
    Module,
}

#[derive(Clone)]
pub enum ResolvedName {
    Entry(Die),
    /// A variable of another function, whose frame has to be found.
    Hosted {
        host: Die,
        variable: Die,
    },
    /// A member of what the parameter `this` points to.
    Member {
        this: Die,
        name: String,
    },
    /// A symbol without debug information, at a link-time address.
    Bare {
        binary: &'static IndexedBinary,
        address: u64,
        is_code: bool,
    },
}

impl LookupKind {
    fn accepts(self, die: Die) -> bool {
        match die.tag {
            gimli::DW_TAG_structure_type
            | gimli::DW_TAG_class_type
            | gimli::DW_TAG_union_type
            | gimli::DW_TAG_enumeration_type => {
                self == Self::Type || (self == Self::Tag && !die.is_declaration())
            }
            gimli::DW_TAG_typedef | gimli::DW_TAG_base_type => self == Self::Type,
            gimli::DW_TAG_module => self == Self::Module && !die.is_declaration(),
            gimli::DW_TAG_enumerator => self == Self::Value,
            gimli::DW_TAG_subprogram => self == Self::Value && !die.is_declaration(),
            gimli::DW_TAG_member => self == Self::Value && die.is_declaration(),
            _ => is_variable(die) && matches!(self, Self::Value | Self::InAnyModule),
        }
    }
}

/// `a::b<c::d>::e` gives `a::b<c::d>` and `e`.
pub fn split_last(name: &str) -> (Option<&str>, &str) {
    let mut depth = 0;
    for (at, byte) in name.bytes().enumerate().rev() {
        match byte {
            b'>' => depth += 1,
            b'<' => depth -= 1,
            b':' if depth == 0 && name[..at].ends_with(':') => {
                return (Some(&name[..at - 1]), &name[at + 1..]);
            }
            _ => {}
        }
    }
    (None, name)
}

pub fn is_called(die: Die, name: &str) -> bool {
    die.name().is_some_and(|own| {
        own == name
            || (own.eq_ignore_ascii_case(name) && Language::of(die) == Some(Language::Fortran))
    })
}

/// Whether `die` is declared directly in `scope`, which may also be the name of its file.
fn lies_in(die: Die, scope: &str) -> bool {
    let mut around = scopes(die);
    around.retain(|name| !name.starts_with('(') && !matches!(*name, "__cxx11" | "__1"));
    let is_fortran = Language::of(die) == Some(Language::Fortran);
    let is_same = |own: &str| own == scope || (is_fortran && own.eq_ignore_ascii_case(scope));
    let file = || die.original().tree.root()?.name();
    // An enumerator of a plain enum may be written with the enum's name, too.
    let with_enum = || Some([&around[..], &[die.parent()?.name()?]].concat().join("::"));
    is_same(&around.join("::"))
        || is_same(&scopes(die).join("::"))
        || (die.tag == gimli::DW_TAG_enumerator && with_enum().is_some_and(|own| own == scope))
        || (scope.contains('.') && file().is_some_and(|f| std::path::Path::new(f).ends_with(scope)))
}

/// Whether the entry itself says what the value is or where.
pub fn is_definition(die: Die) -> bool {
    match die.tag {
        gimli::DW_TAG_subprogram => !die.ranges().is_empty(),
        _ if is_variable(die) || die.tag == gimli::DW_TAG_member => {
            die.has(gimli::DW_AT_location) || die.has(gimli::DW_AT_const_value)
        }
        _ => !die.is_declaration(),
    }
}

/// The first definition among `candidates` with the qualified `name`, or else a declaration.
fn best(candidates: impl Iterator<Item = Die>, name: &str, lookup: LookupKind) -> Option<Die> {
    let (scope, last) = split_last(name);
    let mut matching = candidates.filter(|&die| {
        lookup.accepts(die) && is_called(die, last) && lies_in(die, scope.unwrap_or_default())
    });
    let first = matching.next()?;
    let mut all = [first].into_iter().chain(matching);
    Some(all.find(|&die| is_definition(die)).unwrap_or(first))
}

impl IndexedBinary {
    /// Looks through all units. Only `InAnyModule` can give more than one.
    pub fn find(&'static self, name: &str, lookup: LookupKind) -> Vec<Die> {
        self.globals.get((name.to_owned(), lookup), || {
            let named = self.entries().named(split_last(name).1);
            if lookup != LookupKind::InAnyModule {
                return Vec::from_iter(best(named, name, lookup));
            }
            let in_module = |die: &Die| die.surroundings().any(|d| d.tag == gimli::DW_TAG_module);
            let mut all =
                Vec::from_iter(named.filter(|&die| lookup.accepts(die)).filter(in_module));
            all.sort_by_cached_key(|&die| (scopes(die), !is_definition(die)));
            all.dedup_by_key(|die| scopes(*die));
            all
        })
    }
}

fn imported(import: Die) -> Option<Die> {
    let hops = std::iter::successors(Some(import), |die| die.reference(gimli::DW_AT_import));
    hops.skip(1).take(MAX_IMPORT_HOPS).last()
}

/// What one of `children` declares as `name`, or brings in with `use` or `using`.
pub fn declared(children: &[Die], name: &str, lookup: LookupKind) -> Option<Die> {
    children.iter().find_map(|&child| {
        let (named, meant) = match child.tag {
            gimli::DW_TAG_imported_declaration => {
                let meant = imported(child)?;
                (if child.name().is_some() { child } else { meant }, meant)
            }
            // The definition of what another scope declares.
            _ if child.attribute(gimli::DW_AT_specification).is_some() => return None,
            _ => (child, child),
        };
        (lookup.accepts(meant) && is_called(named, name)).then_some(meant)
    })
}

/// The modules and namespaces that `children` bring in whole.
fn used(children: &[Die]) -> impl Iterator<Item = String> {
    let imports = children
        .iter()
        .filter(|d| d.tag == gimli::DW_TAG_imported_module);
    imports.filter_map(|&import| Some(qualified(imported(import)?)))
}

impl FunctionScope {
    /// Searches the function and what surrounds it. Other units are read only for modules.
    pub fn find(&self, name: &str, lookup: LookupKind) -> Option<ResolvedName> {
        self.found.get((name.to_owned(), lookup), || {
            let mut blocks = self.blocks.iter();
            let local = blocks.find_map(|block| {
                declared(&block.children, name, lookup)
                    .or_else(|| self.in_used(block, name, lookup))
            });
            (local.map(ResolvedName::Entry))
                .or_else(|| self.member(name).filter(|_| lookup == LookupKind::Value))
                .or_else(|| self.around(name, lookup))
        })
    }

    fn in_used(&self, block: &Block, name: &str, lookup: LookupKind) -> Option<Die> {
        let (mut scopes, mut next) = (Vec::from_iter(used(&block.children)), 0);
        while let Some(scope) = scopes.get(next).filter(|_| next < MAX_MODULES).cloned() {
            if let Some(found) = self.global(&format!("{scope}::{name}"), lookup) {
                return Some(found);
            }
            // A module passes on what it uses, under the names that it gives.
            let module = (self.language == Language::Fortran).then(|| {
                IndexedBinary::around(self.physical)
                    .find(&scope, LookupKind::Module)
                    .pop()
            });
            let children = module
                .flatten()
                .map_or(Vec::new(), |module| Block::of(module).children);
            if let Some(found) = declared(&children, name, lookup) {
                return Some(found);
            }
            let further = Vec::from_iter(used(&children).filter(|more| !scopes.contains(more)));
            scopes.extend(further);
            next += 1;
        }
        None
    }

    pub fn global(&self, name: &str, lookup: LookupKind) -> Option<Die> {
        let trees = [self.physical.tree, self.function.original().tree];
        let named = trees.into_iter().flat_map(|t| t.named(split_last(name).1));
        best(named, name, lookup).or_else(|| {
            let is_in_module = self.language == Language::Fortran && name.contains("::");
            is_in_module.then(|| {
                IndexedBinary::around(self.physical)
                    .find(name, lookup)
                    .pop()
            })?
        })
    }

    fn member(&self, name: &str) -> Option<ResolvedName> {
        let is_this = |die: &Die| matches!(die.name(), Some("this" | "__closure"));
        let this = self.variables().find(is_this)?;
        let class = Type::of_variable(this, self.language).pointee()?;
        // GCC puts two underscores before what a lambda captures.
        let names = [name.to_owned(), format!("__{name}")];
        let name = names.into_iter().find(
            |name| matches!(class.kind(), TypeKind::Record(record) if record.path_to(name).is_some()),
        )?;
        Some(ResolvedName::Member { this, name })
    }

    fn around(&self, name: &str, lookup: LookupKind) -> Option<ResolvedName> {
        self.function.surroundings().find_map(|outer| {
            let block = Block::of(outer);
            let is_function = matches!(
                outer.tag,
                gimli::DW_TAG_subprogram | gimli::DW_TAG_lexical_block
            );
            let qualified = match outer.parent() {
                Some(_) => format!("{}::{name}", qualified(outer)),
                None => name.to_owned(),
            };
            let found = (self.global(&qualified, lookup).filter(|_| !is_function))
                .or_else(|| declared(&block.children, name, lookup))
                .or_else(|| self.in_used(&block, name, lookup))?;
            let mut hosts = [outer].into_iter().chain(outer.surroundings());
            let host = hosts.find(|die| die.tag == gimli::DW_TAG_subprogram);
            Some(
                match host.filter(|_| is_variable(found) && block.children.contains(&found)) {
                    Some(host) => ResolvedName::Hosted {
                        host,
                        variable: found,
                    },
                    None => ResolvedName::Entry(found),
                },
            )
        })
    }

    pub fn local(&self, name: &str) -> Option<Die> {
        self.variables().find(|&die| is_called(die, name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn template_arguments_are_no_scopes() {
        assert_eq!(split_last("a::b<c::d>::e"), (Some("a::b<c::d>"), "e"));
        assert_eq!(split_last("b<c::d>"), (None, "b<c::d>"));
    }
}
