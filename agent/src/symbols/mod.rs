//! From addresses to names and lines, once for all ranks of a host.

mod excerpts;
mod fortran_calls;
pub mod names;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use whyhang_protocol::{
    CodeAddress, Gap, GapKind, Location, ModuleId, ModuleRole, SourceFrame, Symbols,
};

use crate::binary::{Binary, Place};
use crate::dwarf::{DebugFrame, FunctionName};
use crate::patience::{self, READ_LIMIT};

/// Gigabytes of compressed debug information on a busy file system still fit.
const DEBUG_INFO_LIMIT: Duration = Duration::from_secs(60);

/// The addresses to look up in each binary.
#[derive(Clone, Default)]
pub struct Wanted(BTreeMap<ModuleId, (Arc<Binary>, BTreeSet<u64>)>);

pub struct Resolved {
    pub symbols: Symbols,
    /// What is missing for the ranks that have frames in a module.
    pub gaps: BTreeMap<ModuleId, Gap>,
}

impl Wanted {
    pub fn add(&mut self, place: &Place) {
        let new = || (Arc::clone(&place.binary), BTreeSet::new());
        let (_, offsets) = self.0.entry(place.binary.id).or_insert_with(new);
        offsets.insert(place.offset);
    }

    pub fn extend(&mut self, other: &Self) {
        for (binary, offsets) in other.0.values() {
            for &offset in offsets {
                let binary = Arc::clone(binary);
                self.add(&Place { binary, offset });
            }
        }
    }

    /// `owner` is the user whose job this is.
    pub fn resolve(self, owner: Option<u32>) -> Resolved {
        let entries = self.0.into_values();
        let entries: Vec<_> = entries.map(|(b, set)| (b, Vec::from_iter(set))).collect();
        let results = patience::map(entries.clone(), DEBUG_INFO_LIMIT, |(binary, offsets)| {
            let mut frames = binary.debug_info().frames(&offsets);
            let locate = |&at: &u64| locate(&binary, at, frames.remove(&at).unwrap_or_default());
            offsets.iter().map(locate).collect::<Vec<_>>()
        });

        let (mut symbols, mut gaps) = (Symbols::default(), BTreeMap::new());
        let mut sources = excerpts::Wanted::new();
        for ((binary, offsets), locations) in entries.into_iter().zip(results) {
            gaps.extend(gap(&binary, locations.as_deref()).map(|gap| (binary.id, gap)));
            let locations = locations.unwrap_or_else(|| names_only(&binary, &offsets));
            for (offset, location) in offsets.into_iter().zip(locations) {
                for source in location.frames().flat_map(|frame| &frame.source) {
                    if binary.module.role == ModuleRole::Program && !source.is_borrowed() {
                        let new = || (Arc::clone(&binary), BTreeSet::new());
                        let file = sources.entry(source.path.clone()).or_insert_with(new);
                        file.1.insert(source.line);
                    }
                }
                let module = binary.id;
                (symbols.locations).insert(CodeAddress { module, offset }, location);
            }
            symbols.modules.insert(binary.id, binary.module.clone());
        }
        excerpts::read(sources, owner).for_each(|file| symbols.merge(file));
        Resolved { symbols, gaps }
    }
}

fn names_only(binary: &Arc<Binary>, offsets: &[u64]) -> Vec<Location> {
    let (binary, offsets) = (Arc::clone(binary), offsets.to_vec());
    let name_all = move || (offsets.iter().map(|&at| locate(&binary, at, Vec::new()))).collect();
    patience::run(READ_LIMIT, name_all).unwrap_or_default()
}

fn gap(binary: &Binary, locations: Option<&[Location]>) -> Option<Gap> {
    let path = &binary.module.path;
    let Some(locations) = locations else {
        return Some(Gap::new(
            GapKind::Symbols,
            format!("the debug information of {path} could not be read in time"),
            "Check that its file system answers, and try again.",
        ));
    };
    let mut frames = locations.iter().flat_map(Location::frames);
    if frames.any(|frame| frame.source.is_some()) {
        return None;
    }
    binary.gap.clone().or_else(|| {
        (binary.module.role == ModuleRole::Program).then(|| {
            Gap::new(
                GapKind::Symbols,
                format!("{path} has no line information for these frames"),
                "Build it with -g, which does not slow it, or install its debug file.",
            )
        })
    })
}

fn locate(binary: &Binary, offset: u64, frames: Vec<DebugFrame>) -> Location {
    let symbols = binary.symbols();
    let symbol = (symbols.function(offset)).map(|function| String::from_utf8_lossy(function.name));
    let mut frames = frames.into_iter();
    let outer = frames.next().unwrap_or_default();
    let from_symbol = || {
        let symbol = symbol.as_deref()?;
        let fortran = symbol.ends_with('_') && symbols.is_fortran();
        Some(names::readable(symbol, fortran))
    };
    let inlined = frames.map(|frame| SourceFrame {
        function: source_name(&frame.name, None),
        source: frame.source,
    });
    Location {
        outer: SourceFrame {
            function: source_name(&outer.name, symbol.as_deref()).or_else(from_symbol),
            source: outer.source,
        },
        inlined: inlined.collect(),
    }
}

/// The best of what DWARF and the symbol table call a function.
fn source_name(name: &FunctionName, symbol: Option<&str>) -> Option<String> {
    let is_mangled = |name: &&str| name.starts_with("_Z") || name.starts_with("_R");
    // GCC gives no linkage name for static functions and lambdas, but their symbol has one.
    if let Some(mangled) = name.linkage.as_deref().or(symbol).filter(is_mangled) {
        let readable = names::readable(mangled, false);
        if !is_mangled(&readable.as_str()) {
            return Some(readable);
        }
    }
    let plain = name.plain.as_deref()?;
    let language = name.language.and_then(|language| language.static_string());
    let is_in = |family: &str| language.is_some_and(|language| language.contains(family));
    if plain.contains("._omp_fn.") {
        Some(names::readable(plain, is_in("Fortran")))
    } else if is_in("Fortran") || is_in("plus_plus") || is_in("Rust") {
        let scopes = name.scopes.iter().map(String::as_str);
        Some(scopes.chain([plain]).collect::<Vec<_>>().join("::"))
    } else {
        // The C library defines `__sleep`, and programs call its alias `sleep`.
        let alias = symbol.filter(|_| plain.starts_with('_'));
        Some(alias.map_or(plain.to_owned(), |alias| names::readable(alias, false)))
    }
}
