//! Whose code a file holds, by its name.

use std::path::Path;

use whyhang_model::{Module, ModuleRole};

/// In these lists, a final `*` matches any ending. Others are whole names, so that a user's
/// `libmpi_helpers` or `libcomm` stays the user's.
const MPI: &str = "libmpi libmpi_abi libmpi_cray* libmpi_cxx libmpi_gnu* libmpi_ibm* \
    libmpi_intel* libmpi_mpifh libmpi_nvidia* libmpi_usempi* libmpich libmpich_* libmpichcxx \
    libmpichf90 libmpichfort libmpicxx* libmpifort* libopen_mpi libwhyhang";

const RUNTIME: &str = "[vdso] ld libc libdl libm libmvec libpthread librt libgcc_s libstdc++ \
    libc++ libc++abi libgfortran libquadmath libifcore libifcoremt libflang libflangrti libgomp libomp libiomp5 libtbb \
    libasan libtsan libubsan \
    mca_* libmca_common* libopen libpmi libpmi2 libpmix libprrte libhwloc \
    libevent libevent_core libevent_extra libevent_pthreads libslurm libslurm_pmi libslurmfull \
    libpals \
    libucc libucc_* libucm libucm_* libucp libucs libuct libuct_* libfabric libpsm2 libpsm_infinipath libibverbs \
    librdmacm libmlx5 libhcoll libcxi libxpmem \
    libcuda libhsa libamdhip64 libopenblas* libscipy_openblas*";

const INTERPRETER: &str = "libpython* libpypy* libffi _cffi_backend";

const PACKAGE_FOLDERS: [&str; 2] = ["/site-packages/", "/dist-packages/"];
const DISTRIBUTION_FOLDERS: [&str; 4] = ["/lib", "/lib64", "/usr/lib", "/usr/lib64"];

pub fn of(path: &Path) -> ModuleRole {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let stem = stem(&name);
    let is_library = name.contains(".so") || name.starts_with('[');
    let is_in = |list: &str| {
        (list.split(' ')).any(|entry| match entry.strip_suffix('*') {
            Some(prefix) => stem.starts_with(prefix),
            None => stem == entry,
        })
    };
    if !is_library {
        match is_python(&name) {
            true => ModuleRole::Interpreter,
            false => ModuleRole::Program,
        }
    } else if is_in(INTERPRETER) || is_in_folder(path, "lib-dynload") {
        ModuleRole::Interpreter
    } else if is_in(MPI) {
        ModuleRole::Mpi
    } else if is_in(RUNTIME) {
        ModuleRole::Runtime
    } else if (DISTRIBUTION_FOLDERS.iter()).any(|folder| path.starts_with(folder))
        || is_in_folder(path, "mpi4py")
        || is_torch(path)
        || is_in_package(&path.to_string_lossy())
    {
        ModuleRole::Library
    } else {
        ModuleRole::Program
    }
}

/// Of a file's name. Versions and the hashes of Python wheels follow a dot or a dash.
pub fn stem(name: &str) -> &str {
    name.split(['.', '-']).next().unwrap_or_default()
}

/// The module as reports have it. mpi4py is unwound like any library that calls MPI, tail calls
/// included, but its generated frames are no more use to a reader than the interpreter's. The same
/// holds for PyTorch's C++.
pub fn shown(module: &Module) -> Module {
    let path = Path::new(&module.path);
    let is_binding =
        module.role == ModuleRole::Library && (is_in_folder(path, "mpi4py") || is_torch(path));
    let role = if is_binding {
        ModuleRole::Interpreter
    } else {
        module.role
    };
    Module {
        role,
        ..module.clone()
    }
}

/// One of PyTorch's own libraries.
pub fn is_torch(path: &Path) -> bool {
    const STEMS: &str = "libtorch libtorch_cpu libtorch_cuda libtorch_hip libtorch_python \
        libtorch_xpu libc10 libc10_cuda libc10_hip libgloo";
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    STEMS.split(' ').any(|known| known == stem(&name))
}

/// The role of a Python source file.
pub fn of_script(path: &str) -> ModuleRole {
    const STANDARD: [&str; 2] = ["/lib/python3", "/lib64/python3"];
    let is_standard = STANDARD.iter().any(|folder| path.contains(folder));
    // Cython puts a package's files into tracebacks as they lay when it was built.
    let is_cythons = [".pyx", ".pxi"].iter().any(|end| path.ends_with(end))
        && path.find('/').is_some_and(|at| at > 0);
    // Python's own tracebacks leave out the machinery of `import` too.
    if path.starts_with("<frozen importlib") {
        ModuleRole::Interpreter
    } else if is_standard || is_cythons || path.starts_with("<frozen ") || is_in_package(path) {
        ModuleRole::Library
    } else {
        ModuleRole::Program
    }
}

fn is_in_folder(path: &Path, name: &str) -> bool {
    path.parent().is_some_and(|folder| folder.ends_with(name))
}

fn is_in_package(path: &str) -> bool {
    PACKAGE_FOLDERS.iter().any(|folder| path.contains(folder))
}

/// `python`, `python3.13t`, `platform-python3.6`, `pypy3`
fn is_python(name: &str) -> bool {
    let name = name.trim_start_matches("platform-");
    let version = name.strip_prefix("python").or(name.strip_prefix("pypy"));
    version.is_some_and(|version| version.bytes().all(|c| b"0123456789.dmt".contains(&c)))
}

/// By the name of a file, without its folder.
pub fn is_recorder(name: &str) -> bool {
    name.starts_with(whyhang_recorder_abi::RECORDER_NAME)
}

pub fn is_recorder_file(file: &whyhang_target::process::maps::MappedFile) -> bool {
    is_recorder(&file.name())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reports_know_the_recorder_by_its_name() {
        let module = Module {
            path: format!("/cache/{}-01.so", whyhang_recorder_abi::RECORDER_NAME),
            build_id: Vec::new(),
            role: ModuleRole::Mpi,
        };
        assert!(module.is_recorder());
    }

    #[test]
    fn look_alikes_stay_the_programs() {
        for (path, role) in [
            ("/opt/lib/libmpi.so.40.30.4", ModuleRole::Mpi),
            ("/site-packages/libmpi-3f2a91.so.12", ModuleRole::Mpi),
            ("/opt/lib/libopen_mpi.so.0", ModuleRole::Mpi),
            ("/opt/lib/libopen-pal.so.80", ModuleRole::Runtime),
            ("/lib64/libc-2.17.so", ModuleRole::Runtime),
            ("[vdso]", ModuleRole::Runtime),
            ("/usr/lib/libhdf5.so.103", ModuleRole::Library),
            ("/home/u/libmpi_helpers.so", ModuleRole::Program),
            ("/home/u/libcomm.so", ModuleRole::Program),
            ("/home/u/libeventgen.so", ModuleRole::Program),
            ("/home/u/mca_solver", ModuleRole::Program),
            ("/env/bin/python3.13t", ModuleRole::Interpreter),
            ("/usr/lib/libpython3.9.so.1.0", ModuleRole::Interpreter),
            (
                "/lib/python3.12/lib-dynload/select.so",
                ModuleRole::Interpreter,
            ),
            ("/site-packages/h5py/h5f.so", ModuleRole::Library),
            ("/home/u/python_driver", ModuleRole::Program),
        ] {
            assert_eq!(of(Path::new(path)), role, "{path}");
        }
        for (path, role) in [
            ("/env/lib/python3.12/threading.py", ModuleRole::Library),
            ("/u/.local/site-packages/a/b.py", ModuleRole::Library),
            ("<frozen runpy>", ModuleRole::Library),
            ("<frozen importlib._bootstrap>", ModuleRole::Interpreter),
            ("/home/u/python3/lib/solve.py", ModuleRole::Program),
            ("<string>", ModuleRole::Program),
        ] {
            assert_eq!(of_script(path), role, "{path}");
        }
    }
}
