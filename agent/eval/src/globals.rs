//! Names that the frame's own unit does not have, in other units and binaries.

use whyhang_debuginfo::dwarf::Die;

use crate::fault::{Result, refuse};
use crate::image::Image;
use crate::names::{Found, Sought, declared, is_definition, split_last};
use crate::scope::{Block, Language, is_variable};
use crate::target::Target;
use crate::type_names::{qualified, scopes};
use crate::types::{Kind, Type};

/// Each scope of a name may be a class or a function, which doubles the search.
const MAX_SCOPES: usize = 10;
const MAX_LISTED: usize = 4;

impl Target<'_> {
    /// The frame's function and unit come first, then its binary, then others that may have it.
    pub fn find(&self, name: &str, sought: Sought) -> Result<Option<Found>> {
        let (is_absolute, name) = name.strip_prefix("::").map_or((false, name), |n| (true, n));
        let scope = self.scope.as_ref();
        let near = scope.and_then(|scope| match is_absolute {
            true => scope.global(name, sought).map(Found::Entry),
            false => scope.find(name, sought),
        });
        if near.is_some() {
            return Ok(near);
        }
        let around = scope.filter(|scope| !is_absolute && scope.language == Language::Cpp);
        let around = around.map_or(Vec::new(), |scope| scopes(scope.function));
        let names = (0..=around.len()).rev();
        let names = Vec::from_iter(names.map(|n| [&around[..n], &[name]].concat().join("::")));
        for image in self.images_with(name, sought) {
            if let Some(die) = names.iter().find_map(|name| image.find(name, sought).pop()) {
                return Ok(Some(Found::Entry(die)));
            }
            if sought == Sought::Value
                && let Some(die) = only_one(image.find(name, Sought::InAnyModule), name)?
            {
                return Ok(Some(Found::Entry(die)));
            }
        }
        match split_last(name) {
            (Some(outer), _) if outer.matches("::").count() >= MAX_SCOPES => Ok(None),
            (Some(outer), last) => self.find_inside(outer, last, sought),
            _ if sought == Sought::Value => Ok(self.bare(name)),
            _ => Ok(None),
        }
    }

    /// The program's own binaries, and libraries that export such a variable.
    fn images_with(&self, name: &str, sought: Sought) -> impl Iterator<Item = &'static Image> {
        let last = split_last(name).1;
        let all = self.image.into_iter().chain(self.images());
        all.filter(move |image| {
            image.is_programs() || (sought == Sought::Value && image.mentions(last))
        })
    }

    /// For `class::name` and `function::name`.
    fn find_inside(&self, outer: &str, name: &str, sought: Sought) -> Result<Option<Found>> {
        let found = match self.find(outer, Sought::Type)? {
            None => self.find(outer, Sought::Value)?,
            class => class,
        };
        let Some(Found::Entry(mut outer)) = found else {
            return Ok(None);
        };
        let is_function = outer.tag == gimli::DW_TAG_subprogram;
        if let Kind::Record(record) = Type::of(outer, self.language).kind() {
            outer = record.die;
        }
        let found = declared(&Block::of(outer).children, name, sought);
        Ok(
            found.map(|variable| match is_function && is_variable(variable) {
                true => Found::Hosted {
                    host: outer,
                    variable,
                },
                false => Found::Entry(variable),
            }),
        )
    }

    fn bare(&self, name: &str) -> Option<Found> {
        self.images().find_map(|image| {
            let (address, is_code) = match image.symbol(name) {
                Some(symbol) if symbol.is_thread_local => return None,
                Some(symbol) if symbol.is_global || image.is_programs() => (symbol.value, false),
                Some(_) => return None,
                None => (image.binary.symbols().address(name)?, true),
            };
            Some(Found::Bare {
                image,
                address,
                is_code,
            })
        })
    }

    /// Where a variable or a structure that is only declared here is defined.
    pub fn definition(&self, declaration: Die, sought: Sought) -> Option<Die> {
        let name = qualified(declaration);
        let name = name.replace("(anonymous namespace)::", "");
        let own = [Image::around(declaration)].into_iter();
        let mut images = own.chain(self.images_with(&name, sought));
        images.find_map(|image| {
            image
                .find(&name, sought)
                .pop()
                .filter(|&die| is_definition(die))
        })
    }
}

fn only_one(mut variables: Vec<Die>, name: &str) -> Result<Option<Die>> {
    if variables.len() <= 1 {
        return Ok(variables.pop());
    }
    let names = variables.into_iter().take(MAX_LISTED);
    let names = Vec::from_iter(names.map(qualified)).join(", ");
    refuse(format!(
        "Several modules have \"{name}\". Write one of {names}."
    ))
}
