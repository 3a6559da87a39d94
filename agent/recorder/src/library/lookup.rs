//! Finding the MPI library among the loaded files, and its symbols.

use crate::sys::{self, DynamicTables, Function};

/// How the names of their files begin.
pub const MPI_LIBRARY_NAMES: [&str; 7] = [
    "libmpi.",
    "libmpi_abi.",
    "libmpi-",
    "libmpich.",
    "libmpi_cray",
    "libmpi_gnu",
    "libmpi_intel",
];

#[derive(Clone, Copy, PartialEq)]
pub enum AbiFamily {
    OpenMpi,
    Mpich,
    /// That of MPI 5.
    Standard,
}

/// Whose code is behind the interface.
#[derive(Clone, Copy, PartialEq)]
pub enum Implementation {
    OpenMpi,
    /// Or one of its descendants.
    Mpich,
    Unknown,
}

impl AbiFamily {
    /// By what that family's `mpi.h` refers to. It must be in the very file that has the functions:
    /// a library of the standard ABI may have such a file behind it.
    pub fn of(library: &DynamicTables) -> Option<Self> {
        let has = |name| library.definition(&[name]).is_some();
        has("PMPI_Init").then_some(())?;
        match (has("ompi_mpi_comm_world"), has("MPIR_Dup_fn")) {
            // An Open MPI that was built only for the standard ABI has its variables in that file.
            (true, false) if has("PMPI_Comm_f2c") => Some(Self::OpenMpi),
            (false, true) => Some(Self::Mpich),
            (true, true) => None,
            // From version 6 on, Open MPI's variables are in a file that both of its ABIs share.
            _ if has("PMPI_Comm_f2c") && uses_open_mpi(library) => Some(Self::OpenMpi),
            _ => {
                (has("PMPI_Abi_get_version") && has("PMPI_Comm_fromint")).then_some(Self::Standard)
            }
        }
    }
}

impl Implementation {
    pub fn of(library: &DynamicTables) -> Self {
        let has = |name| library.definition(&[name]).is_some();
        match () {
            () if has("MPIR_Dup_fn") || has("MPIR_Err_create_code") => Self::Mpich,
            () if has("ompi_mpi_comm_world") || uses_open_mpi(library) => Self::OpenMpi,
            () => Self::Unknown,
        }
    }
}

fn uses_open_mpi(library: &DynamicTables) -> bool {
    (library.references()).any(|used| used.name == b"ompi_mpi_comm_world")
}

/// What `visit` gives for the first library that it accepts. One thread at a time is in it.
pub fn find_library<T>(mut visit: impl FnMut(&DynamicTables) -> Option<T>) -> Option<T> {
    let mut found = None;
    sys::find_module(|module, loaded| {
        // A program that has MPI linked into it calls it without the loader.
        let tables = DynamicTables::of(loaded).filter(|_| !module.is_program());
        found = tables.and_then(|tables| visit(&tables));
        found.is_some()
    });
    found
}

/// One of the loaded MPI libraries. A process may have several.
#[derive(Clone, Copy)]
pub struct MpiLibrary {
    init: usize,
}

impl MpiLibrary {
    /// The one whose symbol `PMPI_Init` has this value.
    pub fn with_init_at(init: usize) -> Self {
        Self { init }
    }

    pub fn is(self, library: &DynamicTables) -> bool {
        let found = library.definition(&["PMPI_Init"]);
        found.is_some_and(|found| found.address == self.init)
    }

    fn with_tables<T>(self, visit: impl Fn(&DynamicTables) -> Option<T>) -> Option<T> {
        find_library(|library| self.is(library).then(|| visit(library)))?
    }

    pub fn family(self) -> Option<AbiFamily> {
        self.with_tables(AbiFamily::of)
    }

    pub(super) fn implementation(self) -> Option<Implementation> {
        self.with_tables(|library| Some(Implementation::of(library)))
    }

    /// `name` is what follows `PMPI_`.
    pub fn function(self, name: &str) -> Option<Function> {
        let found = self.with_tables(|library| library.definition(&["PMPI_", name]))?;
        found.is_function.then_some(Function::at(found.address))
    }

    /// The program may have a copy of it, which is then the one in use.
    pub(super) fn variable(self, name: &str) -> Option<u64> {
        let address = |library: &DynamicTables| Some(library.definition(&[name])?.address);
        let found = (sys::global_symbol(name))
            .or_else(|| self.with_tables(address))
            .or_else(|| find_library(address));
        Some(found? as u64)
    }
}
