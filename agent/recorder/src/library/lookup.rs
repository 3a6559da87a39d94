//! Finding the MPI library among the loaded files, and its symbols.

use crate::sys::{self, DynamicTables, Function};

/// How the names of their files begin.
pub const MPI_LIBRARY_NAMES: [&str; 6] = [
    "libmpi.",
    "libmpi-",
    "libmpich.",
    "libmpi_cray",
    "libmpi_gnu",
    "libmpi_intel",
];

#[derive(Clone, Copy)]
pub enum AbiFamily {
    OpenMpi,
    Mpich,
}

impl AbiFamily {
    /// By what that family's `mpi.h` refers to. It must be in the very file that has the functions:
    /// a library of the standard ABI may have such a file behind it.
    pub fn of(library: &DynamicTables) -> Option<Self> {
        let has = |name| library.definition(&[name]).is_some();
        has("PMPI_Init").then_some(())?;
        match (has("ompi_mpi_comm_world"), has("MPIR_Dup_fn")) {
            (true, false) => Some(Self::OpenMpi),
            (false, true) => Some(Self::Mpich),
            _ => None,
        }
    }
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

    pub(super) fn family(self) -> Option<AbiFamily> {
        self.with_tables(AbiFamily::of)
    }

    /// `name` is what follows `PMPI_`.
    pub(super) fn function(self, name: &str) -> Option<Function> {
        let found = self.with_tables(|library| library.definition(&["PMPI_", name]))?;
        found.is_function.then_some(Function::at(found.address))
    }

    /// The program may have a copy of it, which is then the one in use.
    pub(super) fn variable(self, name: &str) -> Option<u64> {
        let own = || {
            Some(
                self.with_tables(|library| library.definition(&[name]))?
                    .address,
            )
        };
        Some(sys::global_symbol(name).or_else(own)? as u64)
    }
}
