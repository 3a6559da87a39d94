//! Symbols as a byte string for each entry. Nearly all are the same on every host.

use std::collections::BTreeMap;

use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{Result, bytes_of};
use crate::{CodeAddress, Location, Module, ModuleId, MpiCall, SourceLine, Symbols};

#[derive(Serialize, Deserialize)]
enum Entry {
    Module(ModuleId, Module),
    Location(CodeAddress, Location),
    Excerpt(SourceLine, String),
    CallLines(SourceLine, BTreeMap<MpiCall, SourceLine>),
}

pub fn encode(symbols: Symbols) -> Vec<ByteBuf> {
    let Symbols {
        modules,
        locations,
        excerpts,
        call_lines,
    } = symbols;
    let entries = (modules.into_iter().map(|it| Entry::Module(it.0, it.1)))
        .chain(locations.into_iter().map(|it| Entry::Location(it.0, it.1)))
        .chain(excerpts.into_iter().map(|it| Entry::Excerpt(it.0, it.1)))
        .chain(
            call_lines
                .into_iter()
                .map(|it| Entry::CallLines(it.0, it.1)),
        );
    entries.map(|entry| bytes_of(&entry)).collect()
}

pub fn decode(entries: &HashSet<Box<[u8]>>) -> Result<Symbols> {
    let mut all = Symbols::default();
    for bytes in entries {
        let mut one = Symbols::default();
        match postcard::from_bytes(bytes)? {
            Entry::Module(id, module) => _ = one.modules.insert(id, module),
            Entry::Location(address, location) => _ = one.locations.insert(address, location),
            Entry::Excerpt(line, text) => _ = one.excerpts.insert(line, text),
            Entry::CallLines(line, calls) => _ = one.call_lines.insert(line, calls),
        }
        all.merge(one);
    }
    Ok(all)
}
