//! Which MPI library a process has, and whether whyhang may look inside it.

use std::sync::Arc;

use whyhang_model::ModuleRole;

use super::{Binary, role};

/// The file names of MPICH, MVAPICH and Open MPI. Vendors such as Cray and IBM add to them.
const OPEN_NAMES: [&str; 3] = ["libmpi", "libmpich", "libmpi_abi"];
/// In the names of functions that closed descendants of those export.
const VENDOR_FUNCTIONS: [&str; 3] = ["I_MPI_", "FJMPI_", "_CRAY_"];
/// The editions of MVAPICH that come only as binaries can be told only by where they are installed.
const VENDOR_FOLDERS: [&str; 6] = [
    "mvapich-plus",
    "mvapich/plus",
    "mvapich2-gdr",
    "mvapich2/gdr",
    "mvapich2-x",
    "/opt/cray/",
];

/// The family whose handles and constants a library has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abi {
    Mpich,
    OpenMpi,
    /// That of the MPI 5 standard.
    Standard,
}

/// The MPI library of one process.
#[derive(Clone)]
pub struct MpiLibrary {
    /// The program itself, if the library is linked statically.
    pub binary: Arc<Binary>,
    /// What the process adds to its link-time addresses.
    pub bias: u64,
    pub abi: Abi,
    /// Licences such as Intel MPI's forbid reverse engineering. So the code and the private data of
    /// a library are read only if it is known to be open source.
    pub is_open_source: bool,
}

impl MpiLibrary {
    /// None unless `binary` defines MPI's functions, with an ABI that whyhang knows.
    pub(crate) fn new(binary: Arc<Binary>, bias: u64) -> Option<Self> {
        let (abi, is_open_source) = (*binary.mpi.get_or_init(|| classify(&binary)))?;
        Some(Self {
            binary,
            bias,
            abi,
            is_open_source,
        })
    }
}

fn classify(binary: &Binary) -> Option<(Abi, bool)> {
    let defines = |name| binary.symbols().address(name).is_some();
    let stem = role::stem(binary.module.name());
    let is_mpich = defines("MPIR_Err_create_code");
    let is_open_mpi = defines("ompi_mpi_init");
    let abi = match () {
        () if !defines("PMPI_Init") => return None,
        () if stem == "libmpi_abi" => Abi::Standard,
        () if is_open_mpi => Abi::OpenMpi,
        () if is_mpich || defines("MPIR_Dup_fn") => Abi::Mpich,
        () => return None,
    };
    let path = binary.module.path.to_ascii_lowercase();
    let exports = |part| binary.symbols().functions_with(part).next().is_some();
    let is_open_source = (is_mpich || is_open_mpi)
        && (OPEN_NAMES.contains(&stem) || binary.module.role != ModuleRole::Mpi)
        && !VENDOR_FOLDERS.iter().any(|folder| path.contains(folder))
        && !VENDOR_FUNCTIONS.into_iter().any(exports);
    Some((abi, is_open_source))
}
