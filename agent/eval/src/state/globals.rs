//! Names that the frame's own unit does not have, in other units and binaries.

use whyhang_debuginfo::dwarf::Die;
use whyhang_model::debug::EvalError;

use super::RankState;
use crate::error::Result;
use crate::scopes::binary::IndexedBinary;
use crate::scopes::lookup::{LookupKind, ResolvedName, declared, is_definition, split_last};
use crate::scopes::{Block, is_variable};
use crate::types::language::Language;
use crate::types::names::{qualified, scopes};
use crate::types::{Type, TypeKind};

/// Each scope of a name may be a class or a function, which doubles the search.
const MAX_SCOPES: usize = 10;
const MAX_LISTED: usize = 4;

impl RankState<'_> {
    /// The frame's function and unit come first, then its binary, then others that may have it.
    pub fn find(&self, name: &str, lookup: LookupKind) -> Result<Option<ResolvedName>> {
        let (is_absolute, name) = name.strip_prefix("::").map_or((false, name), |n| (true, n));
        let scope = self.scope.as_ref();
        let near = scope.and_then(|scope| match is_absolute {
            true => scope.global(name, lookup).map(ResolvedName::Entry),
            false => scope.find(name, lookup),
        });
        if near.is_some() {
            return Ok(near);
        }
        let around = scope.filter(|scope| !is_absolute && scope.language == Language::Cpp);
        let around = around.map_or(Vec::new(), |scope| scopes(scope.function));
        let names = (0..=around.len()).rev();
        let names = Vec::from_iter(names.map(|n| [&around[..n], &[name]].concat().join("::")));
        for binary in self.binaries_with(name, lookup) {
            if let Some(die) = names
                .iter()
                .find_map(|name| binary.find(name, lookup).pop())
            {
                return Ok(Some(ResolvedName::Entry(die)));
            }
            if lookup == LookupKind::Value
                && let Some(die) = only_one(binary.find(name, LookupKind::InAnyModule), name)?
            {
                return Ok(Some(ResolvedName::Entry(die)));
            }
        }
        match split_last(name) {
            (Some(outer), _) if outer.matches("::").count() >= MAX_SCOPES => Ok(None),
            (Some(outer), last) => self.find_inside(outer, last, lookup),
            _ if lookup == LookupKind::Value => Ok(self.bare(name)),
            _ => Ok(None),
        }
    }

    pub fn known(&self, name: &str) -> Result<ResolvedName> {
        let unknown = || EvalError::UnknownSymbol {
            name: name.to_owned(),
            has_debug_info: self.scope.is_some(),
        };
        self.find(name, LookupKind::Value)?.ok_or_else(unknown)
    }

    /// The program's own binaries, and libraries that export such a variable.
    fn binaries_with(
        &self,
        name: &str,
        lookup: LookupKind,
    ) -> impl Iterator<Item = &'static IndexedBinary> {
        let last = split_last(name).1;
        let all = self.binary.into_iter().chain(self.binaries());
        all.filter(move |binary| {
            binary.is_programs() || (lookup == LookupKind::Value && binary.mentions(last))
        })
    }

    /// For `class::name` and `function::name`.
    fn find_inside(
        &self,
        outer: &str,
        name: &str,
        lookup: LookupKind,
    ) -> Result<Option<ResolvedName>> {
        let found = match self.find(outer, LookupKind::Type)? {
            None => self.find(outer, LookupKind::Value)?,
            class => class,
        };
        let Some(ResolvedName::Entry(mut outer)) = found else {
            return Ok(None);
        };
        let is_function = outer.tag == gimli::DW_TAG_subprogram;
        if let TypeKind::Record(record) = Type::of(outer, self.language).kind() {
            outer = record.die;
        }
        let found = declared(&Block::of(outer).children, name, lookup);
        Ok(
            found.map(|variable| match is_function && is_variable(variable) {
                true => ResolvedName::Hosted {
                    host: outer,
                    variable,
                },
                false => ResolvedName::Entry(variable),
            }),
        )
    }

    fn bare(&self, name: &str) -> Option<ResolvedName> {
        self.binaries().find_map(|binary| {
            let (address, is_code) = match binary.symbol(name) {
                Some(symbol) if symbol.is_thread_local => return None,
                Some(symbol) if symbol.is_global || binary.is_programs() => (symbol.value, false),
                Some(_) => return None,
                None => (binary.file.symbols().address(name)?, true),
            };
            Some(ResolvedName::Bare {
                binary,
                address,
                is_code,
            })
        })
    }

    /// Where a variable or a structure that is only declared here is defined.
    pub fn definition(&self, declaration: Die, lookup: LookupKind) -> Option<Die> {
        let name = qualified(declaration);
        let name = name.replace("(anonymous namespace)::", "");
        let own = [IndexedBinary::around(declaration)].into_iter();
        let mut binaries = own.chain(self.binaries_with(&name, lookup));
        binaries.find_map(|binary| {
            binary
                .find(&name, lookup)
                .pop()
                .filter(|&die| is_definition(die))
        })
    }
}

fn only_one(mut variables: Vec<Die>, name: &str) -> Result<Option<Die>> {
    if variables.len() <= 1 {
        return Ok(variables.pop());
    }
    let candidates = variables
        .into_iter()
        .take(MAX_LISTED)
        .map(qualified)
        .collect();
    Err(EvalError::AmbiguousName {
        name: name.to_owned(),
        candidates,
    })
}
