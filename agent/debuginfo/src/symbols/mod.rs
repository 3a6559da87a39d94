//! From addresses to names and lines, once for all ranks of a host.

pub mod cuda;
pub mod excerpts;
mod fortran_calls;
mod mpi4py;
pub mod scripts;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use whyhang_model::gap::BinaryReason;
use whyhang_model::{
    CodeAddress, Gap, GapKind, Location, ModuleId, ModuleRole, RankSet, Snapshot, SourceFrame,
    Symbols,
};
use whyhang_target::timeout;
use whyhang_target::timeout::{READ_TIMEOUT, Unfinished};

use self::scripts::{ScriptLine, Scripts};
use crate::binary::{Binary, BinaryAddress, role};
use crate::demangle;
use crate::dwarf::{DebugFrame, FunctionName};

/// Gigabytes of compressed debug information on a busy file system still fit.
const DEBUG_INFO_TIMEOUT: Duration = Duration::from_secs(60);

/// The addresses to look up in each binary, and the Python lines that were seen.
#[derive(Clone, Default)]
pub struct SymbolRequests {
    binaries: BTreeMap<ModuleId, (Arc<Binary>, BTreeSet<u64>)>,
    pub scripts: Scripts,
}

impl SymbolRequests {
    pub fn add(&mut self, place: &BinaryAddress) {
        let new = || (Arc::clone(&place.binary), BTreeSet::new());
        let (_, offsets) = self.binaries.entry(place.binary.id).or_insert_with(new);
        offsets.insert(place.offset);
    }

    pub fn add_line(&mut self, line: ScriptLine) -> CodeAddress {
        self.scripts.add(line)
    }

    pub fn extend(&mut self, other: &Self) {
        self.scripts.extend(&other.scripts);
        for (binary, offsets) in other.binaries.values() {
            for &offset in offsets {
                let binary = Arc::clone(binary);
                self.add(&BinaryAddress { binary, offset });
            }
        }
    }

    fn entries(&self) -> Vec<(Arc<Binary>, Vec<u64>)> {
        let entries = self.binaries.values();
        entries
            .map(|(binary, offsets)| (Arc::clone(binary), offsets.iter().copied().collect()))
            .collect()
    }

    /// What the symbol tables say. That is enough to tell MPI's frames from the program's.
    pub fn names(&self) -> Symbols {
        let named = timeout::map(self.entries(), READ_TIMEOUT * 2, |(binary, offsets)| {
            Vec::from_iter(
                offsets
                    .into_iter()
                    .map(|at| locate(&binary, at, Vec::new())),
            )
        });
        let locations = named.into_iter().flatten().flatten();
        let mut names = Symbols {
            modules: self
                .binaries
                .iter()
                .map(|(&id, (binary, _))| (id, role::shown(&binary.module)))
                .collect(),
            locations: locations.collect(),
            ..Symbols::default()
        };
        names.merge(self.scripts.symbols());
        names
    }

    /// Forgets the addresses that only earlier samples had. Gives the ranks in each module.
    pub fn narrow(
        &mut self,
        parts: &[Snapshot],
        names: &mut Symbols,
    ) -> BTreeMap<ModuleId, RankSet> {
        let (mut shown, mut users) = (BTreeSet::new(), BTreeMap::<_, RankSet>::new());
        for ((thread, _), ranks) in parts.iter().flat_map(|part| &part.threads) {
            for frame in &thread.frames {
                shown.insert(frame.address);
                *users.entry(frame.address.module).or_default() |= ranks;
            }
        }
        shown.extend(parts.iter().flat_map(Snapshot::sites));
        self.binaries.retain(|&module, (_, offsets)| {
            offsets.retain(|&offset| shown.contains(&CodeAddress { module, offset }));
            !offsets.is_empty()
        });
        names.locations.retain(|address, _| shown.contains(address));
        self.scripts.retain(&shown);
        let modules = BTreeSet::from_iter(shown.iter().map(|address| address.module));
        names.modules.retain(|module, _| modules.contains(module));
        users
    }

    /// What the debug information says. `owner` is the user whose job this is.
    pub fn lines(&self, users: &BTreeMap<ModuleId, RankSet>, owner: Option<u32>) -> Snapshot {
        let results = timeout::try_map(self.entries(), DEBUG_INFO_TIMEOUT, |(binary, offsets)| {
            let mut frames = binary.frames(&offsets);
            let locate = |&at: &u64| locate(&binary, at, frames.remove(&at).unwrap_or_default());
            offsets.iter().map(locate).collect::<BTreeMap<_, _>>()
        });
        let (mut part, mut sources) = (Snapshot::default(), excerpts::RequestedLines::new());
        for ((binary, _), locations) in self.binaries.values().zip(results) {
            if let Some((gap, ranks)) = gap(binary, locations.as_ref()).zip(users.get(&binary.id)) {
                part.add_gap(gap, ranks);
            }
            let locations = locations.unwrap_or_default();
            for source in locations
                .values()
                .flat_map(Location::frames)
                .flat_map(|f| &f.source)
            {
                if binary.module.role == ModuleRole::Program && !source.is_borrowed() {
                    let new = || (excerpts::SourceOrigin::of(binary), BTreeSet::new());
                    let file = sources.entry(source.path.clone()).or_insert_with(new);
                    file.1.insert(source.line);
                }
            }
            part.symbols.locations.extend(locations);
        }
        let quoted = excerpts::read(sources, owner).chain(self.scripts.excerpts(owner));
        quoted.for_each(|file| part.symbols.merge(file));
        part
    }
}

fn gap(
    binary: &Binary,
    locations: Result<&BTreeMap<CodeAddress, Location>, &Unfinished>,
) -> Option<Gap> {
    let path = binary.module.path.clone();
    let locations = match locations {
        Ok(locations) => locations,
        Err(failure) => {
            let timed_out = || BinaryReason::DebugInfoTimedOut { path }.gap();
            return Some(failure.gap(GapKind::Symbols, timed_out));
        }
    };
    let mut frames = locations.values().flat_map(Location::frames);
    if frames.any(|frame| frame.source.is_some()) {
        return None;
    }
    binary.gap.clone().or_else(|| {
        (binary.module.role == ModuleRole::Program).then(|| BinaryReason::NoLineInfo { path }.gap())
    })
}

pub fn locate(
    binary: &Arc<Binary>,
    offset: u64,
    frames: Vec<DebugFrame>,
) -> (CodeAddress, Location) {
    let symbols = binary.symbols();
    let symbol = (symbols.function(offset)).map(|function| String::from_utf8_lossy(function.name));
    let mut frames = frames.into_iter();
    let outer = frames.next().unwrap_or_default();
    let from_symbol = || {
        let symbol = symbol.as_deref()?;
        let fortran = symbol.ends_with('_') && symbols.is_fortran();
        Some(demangle::readable(symbol, fortran))
    };
    let inlined = frames.map(|frame| SourceFrame {
        function: source_name(&frame.name, None),
        source: frame.source,
    });
    let location = Location {
        outer: SourceFrame {
            function: mpi4py::method(binary, offset)
                .or_else(|| source_name(&outer.name, symbol.as_deref()))
                .or_else(from_symbol),
            source: outer.source,
        },
        inlined: inlined.collect(),
    };
    let module = binary.id;
    (CodeAddress { module, offset }, location)
}

/// The best of what DWARF and the symbol table call a function.
pub fn source_name(name: &FunctionName, symbol: Option<&str>) -> Option<String> {
    let is_mangled = |name: &&str| name.starts_with("_Z") || name.starts_with("_R");
    // GCC gives no linkage name for static functions and lambdas, but their symbol has one.
    if let Some(mangled) = name.linkage.as_deref().or(symbol).filter(is_mangled) {
        let readable = demangle::readable(mangled, false);
        if !is_mangled(&readable.as_str()) {
            return Some(readable);
        }
    }
    let plain = name.plain.as_deref()?;
    let language = name.language.and_then(|language| language.static_string());
    let is_in = |family: &str| language.is_some_and(|language| language.contains(family));
    if plain.contains("._omp_fn.") {
        Some(demangle::readable(plain, is_in("Fortran")))
    } else if is_in("Fortran") || is_in("plus_plus") || is_in("Rust") {
        let scopes = name.scopes.iter().map(String::as_str);
        let name = scopes.chain([plain]).collect::<Vec<_>>().join("::");
        Some(name.replace("{unnamed}::operator()", "{lambda}::operator()"))
    } else {
        // The C library defines `__sleep`, and programs call its alias `sleep`.
        let alias = symbol.filter(|_| plain.starts_with('_'));
        Some(alias.map_or(plain.to_owned(), |alias| demangle::readable(alias, false)))
    }
}
