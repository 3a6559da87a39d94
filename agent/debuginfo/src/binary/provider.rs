//! What a library is, by the symbols that it defines. Unlike its name, that is evidence.

use whyhang_model::ModuleRole;

use super::Binary;

#[derive(Clone, Copy, PartialEq)]
pub enum Provider {
    /// The C and C++ libraries, the loader and the sanitizers, which any thread passes through.
    System,
    /// An MPI library, or one that it is built on and that starts threads for it.
    Mpi,
    /// What such threads wait in. Programs use these too.
    EventLoop,
    /// Its workers run only what another thread of the process gives them.
    ThreadPool,
}

/// The commonest come first, as each name costs a search.
const MARKER_SYMBOLS: [(Provider, &str); 6] = [
    (Provider::System, "gnu_get_libc_version"),
    (
        Provider::Mpi,
        "opal_progress PMIx_Init ucs_async_context_init",
    ),
    (
        Provider::EventLoop,
        "event_base_loop evthread_use_pthreads ibv_get_async_event rdma_get_cm_event",
    ),
    (
        Provider::ThreadPool,
        "GOMP_parallel __kmpc_fork_call exec_blas_async TBB_runtime_interface_version",
    ),
    (
        Provider::Mpi,
        "PMPI_Init orte_init PMI_Init PMI2_Init ucp_init_version uct_md_open fi_getinfo \
         psm2_init psm_init hcoll_init ucc_init_version",
    ),
    (
        Provider::System,
        "_pthread_cleanup_push _rtld_global __vdso_clock_gettime __cxa_throw \
         __sanitizer_print_stack_trace",
    ),
];

pub fn of(binary: &Binary) -> Option<Provider> {
    // A program that links one of them statically has its symbols, and code of its own too.
    if !matches!(binary.module.role, ModuleRole::Mpi | ModuleRole::Runtime) {
        return None;
    }
    let defines = |name: &str| binary.symbols().address(name).is_some();
    let marked = MARKER_SYMBOLS
        .iter()
        .find(|(_, names)| names.split(' ').any(defines));
    marked.map(|&(provider, _)| provider).or_else(|| {
        let stem = binary.module.name().split('.').next()?;
        let is_component = stem.starts_with("mca_") && defines(&format!("{stem}_component"));
        is_component.then_some(Provider::Mpi)
    })
}
