//! Whose code a file holds, by its name.

use std::path::Path;

use whyhang_protocol::ModuleRole;

/// In these lists, a final `*` matches any ending. Others are whole names, so that a user's
/// `libmpi_helpers` or `libcomm` stays the user's.
const MPI: &str = "libmpi libmpi_abi libmpi_cray* libmpi_cxx libmpi_gnu* libmpi_ibm* \
    libmpi_intel* libmpi_mpifh libmpi_nvidia* libmpi_usempi* libmpich libmpich_* libmpichcxx \
    libmpichf90 libmpichfort libmpicxx* libmpifort* libwhyhang";

const RUNTIME: &str = "[vdso] ld libc libdl libm libmvec libpthread librt libgcc_s libstdc++ \
    libc++ libc++abi libgfortran libquadmath libifcore* libflang* libgomp libomp libiomp5 libtbb \
    libasan libtsan libubsan \
    mca_* libmca_common* libopen libpmi libpmi2 libpmix libprrte libevent* libhwloc libslurm* \
    libucc* libucm* libucp libucs libuct* libfabric libpsm2 libpsm_infinipath libibverbs \
    librdmacm libmlx5 libhcoll libcxi libxpmem \
    libcuda libhsa libamdhip64 libopenblas* libscipy_openblas*";

const DISTRIBUTION_FOLDERS: [&str; 4] = ["/lib", "/lib64", "/usr/lib", "/usr/lib64"];

pub fn of(path: &Path) -> ModuleRole {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    // Versions and the hashes of Python wheels follow a dot or a dash.
    let stem = name.split(['.', '-']).next().unwrap_or_default();
    let is_library = name.contains(".so") || name.starts_with('[');
    let is_in = |list: &str| {
        (list.split(' ')).any(|entry| match entry.strip_suffix('*') {
            Some(prefix) => stem.starts_with(prefix),
            None => stem == entry,
        })
    };
    if !is_library {
        ModuleRole::Program
    } else if is_in(MPI) {
        ModuleRole::Mpi
    } else if is_in(RUNTIME) {
        ModuleRole::Runtime
    } else if (DISTRIBUTION_FOLDERS.iter()).any(|folder| path.starts_with(folder)) {
        ModuleRole::Library
    } else {
        ModuleRole::Program
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn look_alikes_stay_the_programs() {
        for (path, role) in [
            ("/opt/lib/libmpi.so.40.30.4", ModuleRole::Mpi),
            ("/site-packages/libmpi-3f2a91.so.12", ModuleRole::Mpi),
            ("/opt/lib/libopen-pal.so.80", ModuleRole::Runtime),
            ("/lib64/libc-2.17.so", ModuleRole::Runtime),
            ("[vdso]", ModuleRole::Runtime),
            ("/usr/lib/libhdf5.so.103", ModuleRole::Library),
            ("/home/u/libmpi_helpers.so", ModuleRole::Program),
            ("/home/u/libcomm.so", ModuleRole::Program),
            ("/home/u/mca_solver", ModuleRole::Program),
        ] {
            assert_eq!(of(Path::new(path)), role, "{path}");
        }
    }
}
