//! Between what users name, a function or a line, and the addresses of a rank.

pub mod files;
pub(crate) mod functions;
pub mod hooks;
pub(crate) mod imports;

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::{Binary, BinaryAddress, role};
use whyhang_debuginfo::dwarf::breakpoints::{BreakpointAddress, is_named};
use whyhang_debuginfo::dwarf::code::UnitCode;
use whyhang_debuginfo::{demangle, symbols};
use whyhang_gpu::amd::control::LoadedCode;
use whyhang_model::debug::{LocationRefusal, LocationSpec, Site};
use whyhang_model::{ModuleId, ModuleRole, SourceLine};
use whyhang_python::debugging::ScriptFiles;
use whyhang_target::process::maps::MappedFile;

use self::files::SourceFiles;
use self::functions::{function_targets, without_arguments};

type SharedOffsets = Rc<[u64]>;
type SharedAddresses = Rc<Vec<BreakpointAddress>>;

/// What has been looked up so far. All ranks of a host share it.
#[derive(Default)]
pub struct SourceIndex {
    addresses: RefCell<HashMap<(ModuleId, LocationSpec), SharedAddresses>>,
    import_calls: RefCell<HashMap<(ModuleId, &'static str), SharedOffsets>>,
    pub files: SourceFiles,
    pub scripts: ScriptFiles,
}

/// One address at which a [`LocationSpec`] lies.
#[derive(Clone)]
pub struct ResolvedLocation {
    pub address: u64,
    pub place: BinaryAddress,
    /// See [`BreakpointAddress`].
    pub hidden: usize,
    pub source: Option<SourceLine>,
}

/// Whether users want to stop in this code.
pub fn is_programs(role: ModuleRole) -> bool {
    matches!(role, ModuleRole::Program | ModuleRole::Library)
}

/// The lines and functions around a place. A runtime's are never read: the C library's alone
/// take longer to unpack than all else that a stop needs.
pub fn code_at(place: &BinaryAddress) -> Option<Arc<UnitCode>> {
    let binary = Some(&place.binary).filter(|binary| is_programs(binary.module.role))?;
    let code = binary.debug_info().code_at(place.offset)?;
    let has_both =
        code.lines.at(place.offset).is_some() && code.scopes_at(place.offset).next().is_some();
    has_both.then_some(code)
}

/// The frames that one address counts for, each as the number of calls that are inlined into it
/// there. The innermost `hidden` calls are left out, or else those that have not been entered yet.
pub fn inline_levels(place: &BinaryAddress, hidden: Option<usize>) -> Option<Range<usize>> {
    let code = code_at(place)?;
    let functions = code.functions_at(place.offset);
    let hidden = hidden.unwrap_or_else(|| code.unentered(&functions, place.offset));
    Some(hidden.min(functions.len() - 1)..functions.len())
}

pub fn file_of(spec: &LocationSpec) -> Option<&str> {
    match spec {
        LocationSpec::Line { file, .. } | LocationSpec::Function { file, .. } => file.as_deref(),
        LocationSpec::Here => None,
    }
}

pub fn is_python(spec: &LocationSpec) -> bool {
    file_of(spec).is_some_and(|file| file.ends_with(".py"))
}

/// Each with what the process adds to its addresses.
fn loaded(
    space: &AddressSpace,
    wanted: impl Fn(&MappedFile) -> bool,
) -> impl Iterator<Item = (u64, Arc<Binary>)> {
    let mut files = Vec::from_iter(space.maps.code().map(|(_, file)| file));
    files.dedup();
    files.retain(|file| wanted(file));
    files.into_iter().filter_map(|file| {
        let binary = space.binary(file);
        Some((space.bias(file, &binary.elf)?, binary))
    })
}

fn programs(space: &AddressSpace) -> impl Iterator<Item = (u64, Arc<Binary>)> {
    loaded(space, |file| is_programs(role::of(&file.path)))
}

impl ResolvedLocation {
    fn new(bias: u64, binary: &Arc<Binary>, address: &BreakpointAddress) -> Self {
        Self {
            address: bias.wrapping_add(address.offset),
            place: BinaryAddress {
                binary: Arc::clone(binary),
                offset: address.offset,
            },
            hidden: address.hidden,
            source: address.source.clone(),
        }
    }
}

impl SourceIndex {
    /// The C library has a `step` and an `advance` too, so runtimes count only where the program
    /// has no such function. A call passes through the recorder and MPI, and must count once.
    pub fn locate(&self, space: &AddressSpace, spec: &LocationSpec) -> Vec<ResolvedLocation> {
        let within = |(bias, binary): (u64, Arc<Binary>)| {
            let addresses = self.addresses(&binary, spec);
            Vec::from_iter(
                addresses
                    .iter()
                    .map(|it| ResolvedLocation::new(bias, &binary, it)),
            )
        };
        let own = Vec::from_iter(programs(space).flat_map(within));
        if !own.is_empty() || !matches!(spec, LocationSpec::Function { file: None, .. }) {
            return own;
        }
        let is_other =
            |file: &MappedFile| !is_programs(role::of(&file.path)) && !role::is_recorder_file(file);
        loaded(space, is_other).flat_map(within).collect()
    }

    pub fn locate_in(&self, code: &LoadedCode, spec: &LocationSpec) -> Vec<ResolvedLocation> {
        let mut all = Vec::new();
        for (start, binary) in code {
            let addresses = self.addresses(binary, spec);
            all.extend(
                addresses
                    .iter()
                    .map(|it| ResolvedLocation::new(*start, binary, it)),
            );
        }
        all
    }

    /// For a `spec` that no loaded code has. What the rank's own files rule out, no library will
    /// bring, but a GPU's code may.
    pub fn check_could_load(
        &self,
        space: &AddressSpace,
        spec: &LocationSpec,
        has_gpu_runtime: bool,
    ) -> Result<(), LocationRefusal> {
        let file = file_of(spec).filter(|_| !has_gpu_runtime);
        match (file.and_then(|file| host_source_file(space, file)), spec) {
            (Some((_, path)), &LocationSpec::Line { line, .. }) => {
                Err(LocationRefusal::NoCodeAtLine { path, line })
            }
            (Some((_, path)), LocationSpec::Function { name, .. }) => {
                Err(LocationRefusal::NoFunctionInFile {
                    path,
                    name: name.clone(),
                })
            }
            _ => Ok(()),
        }
    }

    fn addresses(&self, binary: &Arc<Binary>, spec: &LocationSpec) -> SharedAddresses {
        let search = || match spec {
            LocationSpec::Line {
                file: Some(file),
                line,
            } => binary.debug_info().line_targets(file, *line),
            LocationSpec::Function { file, name } => {
                let mut addresses = function_targets(binary, name);
                addresses.retain(|address| {
                    let is_in = |file| {
                        let site = self.site_of(&ResolvedLocation::new(0, binary, address));
                        site.source.is_some_and(|it| is_named(&it.path, file))
                    };
                    file.as_deref().is_none_or(is_in)
                });
                addresses
            }
            _ => Vec::new(),
        };
        let mut known = self.addresses.borrow_mut();
        let slot = known.entry((binary.id, spec.clone()));
        Rc::clone(slot.or_insert_with(|| Rc::new(search())))
    }

    pub fn site_of(&self, location: &ResolvedLocation) -> Site {
        let mut site = self.site(&location.place, location.hidden, location.source.as_ref());
        site.code = Some(code_name(&location.place));
        site
    }

    /// The function at a place that has `below` others inlined into it there. `meant` stands in
    /// for its line.
    pub fn site(&self, place: &BinaryAddress, below: usize, meant: Option<&SourceLine>) -> Site {
        let by_symbol = || symbols::locate(&place.binary, place.offset, Vec::new()).1;
        let Some(code) = code_at(place) else {
            return Site {
                function: by_symbol().outer.function,
                code: Some(code_name(place)),
                ..Site::default()
            };
        };
        let functions = code.functions_at(place.offset);
        let depth = functions.len().saturating_sub(below + 1);
        let line = match functions.get(depth + 1) {
            Some(&callee) => code.scopes[callee].call,
            None => code.lines.at(place.offset).and_then(|row| row.line),
        };
        let symbol = place.function().filter(|_| depth == 0);
        let symbol = symbol.map(|function| String::from_utf8_lossy(function.name));
        let name = &code.scopes[functions[depth]].name;
        let source = meant.cloned().or(line.map(|line| code.lines.source(line)));
        Site {
            function: symbols::source_name(name, symbol.as_deref()),
            text: (source.as_ref()).and_then(|line| self.files.line(&place.binary, line)),
            source,
            code: None,
        }
    }
}

pub fn code_name(place: &BinaryAddress) -> (String, u64) {
    (place.binary.module.name().to_owned(), place.offset)
}

/// The whole path of a source file, and a binary that was built from it.
pub fn host_source_file(space: &AddressSpace, file: &str) -> Option<(Arc<Binary>, String)> {
    source_file(programs(space), file)
}

/// As [`host_source_file`], among any loaded `code`.
pub fn source_file(
    code: impl IntoIterator<Item = (u64, Arc<Binary>)>,
    file: &str,
) -> Option<(Arc<Binary>, String)> {
    code.into_iter().find_map(|(_, binary)| {
        let path = binary.debug_info().source_path(file)?;
        Some((binary, path))
    })
}

/// Those of the program's symbols that may have this prefix, with and without their scopes.
pub fn function_names(space: &AddressSpace, prefix: &str) -> Vec<String> {
    let (last, mut all) = (prefix.rsplit("::").next().unwrap_or(prefix), Vec::new());
    for (_, binary) in loaded(space, |file| role::of(&file.path) == ModuleRole::Program) {
        for function in binary.symbols().functions_with(last) {
            let symbol = String::from_utf8_lossy(function.name);
            let name =
                without_arguments(&demangle::readable(&symbol, binary.symbols().is_fortran()));
            all.extend(name.rsplit_once("::").map(|(_, last)| last.to_owned()));
            all.push(name);
        }
    }
    all
}
