//! Between what users name, a function or a line, and the addresses of a rank.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::{Binary, BinaryAddress, role};
use whyhang_debuginfo::dwarf::breakpoints::{BreakpointAddress, is_named};
use whyhang_debuginfo::dwarf::code::UnitCode;
use whyhang_debuginfo::{demangle, symbols};
use whyhang_gpu::amd::control::{Code, CodeObjectCache};
use whyhang_model::debug::{LocationSpec, Site};
use whyhang_model::{ModuleId, ModuleRole, SourceLine};
use whyhang_target::process::maps::MappedFile;

use super::functions::{function_target, function_targets, without_arguments};
use super::sources::Sources;
use crate::mpi::record::is_recorder;

type Targets = Rc<Vec<BreakpointAddress>>;

/// What all ranks of a host share.
#[derive(Default)]
pub struct Atlas {
    targets: RefCell<HashMap<(ModuleId, LocationSpec), Targets>>,
    pub sources: Sources,
    pub gpu_code: OnceCell<Arc<CodeObjectCache>>,
}

#[derive(Clone)]
pub struct Located {
    pub address: u64,
    pub place: BinaryAddress,
    /// See [`Target`].
    pub hidden: usize,
    pub source: Option<SourceLine>,
}

/// Whether users want to stand in this code.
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

pub fn is_loader(name: &str) -> bool {
    name.starts_with("ld-")
}

pub fn loader_hook(space: &AddressSpace) -> Option<u64> {
    (space.scope(|file| is_loader(&file.name()))).symbol("_dl_debug_state")
}

pub fn abort_hook(space: &AddressSpace) -> Option<u64> {
    let is_mpi = |file: &MappedFile| file.name().starts_with("libmpi");
    let address = space.scope(is_mpi).symbol("PMPI_Abort");
    address.filter(|&address| space.is_code(address))
}

/// The function that every `catch` begins by calling.
pub fn catcher(space: &AddressSpace) -> Option<u64> {
    let is_cxx = |file: &MappedFile| {
        ["libstdc++", "libc++abi"]
            .iter()
            .any(|it| file.name().starts_with(it))
    };
    space.scope(is_cxx).symbol("__cxa_begin_catch")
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

/// The first statement of the main program, or else the executable's entry point.
pub fn start_of_program(space: &AddressSpace) -> Option<Located> {
    const ENTRY_FIELD: usize = 24;
    let (bias, binary) = loaded(space, |_| true).next()?;
    let symbol = |name| binary.symbols().address(name);
    let main = ["MAIN__", "_QQmain", "main"].into_iter().find_map(symbol);
    let entry = binary.elf.bytes().get(ENTRY_FIELD..)?.first_chunk()?;
    let offset = main.unwrap_or(u64::from_le_bytes(*entry));
    // Fortran's may be inlined into `main`, and Rust's is called by one without lines.
    let is_plain = symbol("main") == main && !binary.symbols().is_fortran();
    let marked = match is_plain && binary.debug_info().code_at(offset).is_some() {
        true => None,
        false => (binary.debug_info().function_targets(|name| name.is_main)).pop(),
    };
    let target = marked.unwrap_or_else(|| function_target(&binary, offset));
    Some(Located::new(bias, &binary, &target))
}

impl Located {
    fn new(bias: u64, binary: &Arc<Binary>, target: &BreakpointAddress) -> Self {
        Self {
            address: bias.wrapping_add(target.offset),
            place: BinaryAddress {
                binary: Arc::clone(binary),
                offset: target.offset,
            },
            hidden: target.hidden,
            source: target.source.clone(),
        }
    }
}

impl Atlas {
    /// The C library has a `step` and an `advance` too, so runtimes count only where the program
    /// has no such function. A call passes through the recorder and MPI, and must count once.
    pub fn locate(&self, space: &AddressSpace, spot: &LocationSpec) -> Vec<Located> {
        let within = |(bias, binary): (u64, Arc<Binary>)| {
            let targets = self.targets(&binary, spot);
            Vec::from_iter(targets.iter().map(|it| Located::new(bias, &binary, it)))
        };
        let own = Vec::from_iter(programs(space).flat_map(within));
        if !own.is_empty() || !matches!(spot, LocationSpec::Function { file: None, .. }) {
            return own;
        }
        let is_other = |file: &MappedFile| !is_programs(role::of(&file.path)) && !is_recorder(file);
        loaded(space, is_other).flat_map(within).collect()
    }

    pub fn locate_in(&self, code: &Code, spot: &LocationSpec) -> Vec<Located> {
        let mut all = Vec::new();
        for (start, binary) in code {
            let targets = self.targets(binary, spot);
            all.extend(targets.iter().map(|it| Located::new(*start, binary, it)));
        }
        all
    }

    /// What the rank's own files rule out, no library will bring.
    pub fn check_could_load(
        &self,
        space: &AddressSpace,
        spot: &LocationSpec,
    ) -> Result<(), String> {
        let (file, lack) = match spot {
            LocationSpec::Line { file, line } => {
                (file, format!("no code at line {line} or after it"))
            }
            LocationSpec::Function { file, name } => (file, format!("no function `{name}`")),
            LocationSpec::Here => return Ok(()),
        };
        match file.as_ref().and_then(|file| source_file(space, file)) {
            Some((_, path)) => Err(format!("{path} has {lack}. `list` shows the file.")),
            None => Ok(()),
        }
    }

    fn targets(&self, binary: &Arc<Binary>, spot: &LocationSpec) -> Targets {
        let search = || match spot {
            LocationSpec::Line {
                file: Some(file),
                line,
            } => binary.debug_info().line_targets(file, *line),
            LocationSpec::Function { file, name } => {
                let mut targets = function_targets(binary, name);
                targets.retain(|target| {
                    let is_in = |file| {
                        let site = self.site_of(&Located::new(0, binary, target));
                        site.source.is_some_and(|it| is_named(&it.path, file))
                    };
                    file.as_deref().is_none_or(is_in)
                });
                targets
            }
            _ => Vec::new(),
        };
        let mut known = self.targets.borrow_mut();
        let slot = known.entry((binary.id, spot.clone()));
        Rc::clone(slot.or_insert_with(|| Rc::new(search())))
    }

    pub fn site_of(&self, located: &Located) -> Site {
        let mut site = self.site(&located.place, located.hidden, located.source.as_ref());
        site.code = Some(code_name(&located.place));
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
            text: (source.as_ref()).and_then(|line| self.sources.line(&place.binary, line)),
            source,
            code: None,
        }
    }
}

pub fn code_name(place: &BinaryAddress) -> (String, u64) {
    (place.binary.module.name().to_owned(), place.offset)
}

/// The whole path of a source file, and a binary that was built from it.
pub fn source_file(space: &AddressSpace, file: &str) -> Option<(Arc<Binary>, String)> {
    programs(space).find_map(|(_, binary)| {
        let path = binary.debug_info().source_path(file)?;
        Some((binary, path))
    })
}

/// Those of the program's symbols that may begin so, with and without their scopes.
pub fn function_names(space: &AddressSpace, begun: &str) -> Vec<String> {
    let (last, mut all) = (begun.rsplit("::").next().unwrap_or(begun), Vec::new());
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
