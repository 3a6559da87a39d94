//! The functions in which the debugger sets breakpoints of its own.

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::role;
use whyhang_model::ModuleRole;
use whyhang_model::debug::ExceptionEvent;
use whyhang_target::process::maps::MappedFile;

use super::functions::first_statement;
use super::{ResolvedLocation, loaded};

pub fn is_loader(name: &str) -> bool {
    name.starts_with("ld-")
}

/// The loader calls it around each change to the libraries.
pub fn loader(space: &AddressSpace) -> Option<u64> {
    (space.scope(|file| is_loader(&file.name()))).symbol("_dl_debug_state")
}

pub fn mpi_abort(space: &AddressSpace) -> Option<u64> {
    let is_mpi = |file: &MappedFile| file.name().starts_with("libmpi");
    let address = space.scope(is_mpi).symbol("PMPI_Abort");
    address.filter(|&address| space.is_code(address))
}

/// The function that every `catch` begins by calling.
pub fn begin_catch(space: &AddressSpace) -> Option<u64> {
    space.scope(is_cxx_runtime).symbol("__cxa_begin_catch")
}

fn is_cxx_runtime(file: &MappedFile) -> bool {
    ["libstdc++", "libc++abi", "libcxxrt"].contains(&role::stem(&file.name()))
}

/// Each copy of the runtime's function for `event`. The user's own files may have one linked in.
pub fn exception_functions(space: &AddressSpace, event: ExceptionEvent) -> Vec<u64> {
    let name = match event {
        ExceptionEvent::Throw => "__cxa_throw",
        ExceptionEvent::Rethrow => "__cxa_rethrow",
        ExceptionEvent::Catch => "__cxa_begin_catch",
    };
    let files = loaded(space, |it| {
        is_cxx_runtime(it) || role::of(&it.path) == ModuleRole::Program
    });
    let all = files.filter_map(|(bias, it)| Some(bias.wrapping_add(it.symbols().address(name)?)));
    all.filter(|&address| space.is_code(address)).collect()
}

/// The first statement of the main program, or else the executable's entry point.
pub fn start_of_program(space: &AddressSpace) -> Option<ResolvedLocation> {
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
    let first = marked.unwrap_or_else(|| first_statement(&binary, offset));
    Some(ResolvedLocation::new(bias, &binary, &first))
}
