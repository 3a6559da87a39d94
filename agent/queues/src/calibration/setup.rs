//! What a calibration job takes over from the user's job, and what keeps it away from that job.
//!
//! Only listed settings are passed on. So it gets no scheduler's or launcher's variable by which it
//! could join the job, and none that names a log file or a port of the job's.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use procfs::process::Process;
use serde::{Deserialize, Serialize};
use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::Binary;
use whyhang_debuginfo::binary::mpi_library::{Abi, MpiLibrary};
use whyhang_model::{ModuleId, Pid};
use whyhang_target::timeout;
use whyhang_target::timeout::READ_TIMEOUT;

/// Besides the MPI library, these hold structures that recipes describe.
const TRANSPORT_LIBRARIES: [&str; 3] = ["libucp", "libfabric", "mca_pml_ucx"];

/// MPICH and MVAPICH take each of their settings under several prefixes.
const MPICH_PREFIXES: [&str; 4] = ["MPIR_CVAR_", "MPIR_PARAM_", "MPICH_", "MVP_"];
/// Those that choose protocols, structures or the bits of a tag.
const MPICH_SETTINGS: [&str; 10] = [
    "PMI_VERSION",
    "CH4_NETMOD",
    "CH4_SHM_POSIX_EAGER",
    "CH4_OFI_ENABLE_AV_TABLE",
    "CH4_OFI_ENABLE_DATA",
    "CH4_OFI_ENABLE_SCALABLE_ENDPOINTS",
    "CH4_OFI_ENABLE_TAGGED",
    "CH4_OFI_CONTEXT_ID_BITS",
    "CH4_OFI_RANK_BITS",
    "CH4_OFI_TAG_BITS",
];
const OTHER_SETTINGS: [&str; 5] = [
    "UCX_PROTO_ENABLE",
    "UCX_MODULE_DIR",
    "OPAL_PREFIX",
    "OPAL_LIBDIR",
    "OMPI_MCA_mca_base_component_path",
];

/// Shared memory and the loopback interface only: no network card, and no GPU.
const NO_DEVICES: [(&str, &str); 13] = [
    ("UCX_TLS", "self,sm,tcp"),
    ("UCX_NET_DEVICES", "lo"),
    ("UCX_MODULES", "cma"),
    ("FI_PROVIDER", "sockets,tcp"),
    ("FI_SOCKETS_IFACE", "lo"),
    ("FI_TCP_IFACE", "lo"),
    // An injected send leaves a rank only while it makes progress, and ours idle between calls.
    ("MPIR_CVAR_CH4_OFI_ENABLE_INJECT", "0"),
    ("MPIR_CVAR_ENABLE_GPU", "0"),
    ("CUDA_VISIBLE_DEVICES", ""),
    ("ROCR_VISIBLE_DEVICES", ""),
    ("ZE_AFFINITY_MASK", ""),
    (
        "HWLOC_COMPONENTS",
        "-cuda,-nvml,-rsmi,-opencl,-levelzero,-gl,-pci,-linuxio",
    ),
    ("UCX_HANDLE_ERRORS", "none"),
];

/// Above any message of a calibration job. The value shows where MPICH keeps that setting.
pub const OFI_EAGER_THRESHOLD: u32 = 1_999_999_871;

/// Open MPI runs as one process, with no daemon, and with nothing but its pml ucx.
const OPEN_MPI: [(&str, &str); 10] = [
    ("OMPI_MCA_ess_singleton_isolated", "1"),
    ("OMPI_MCA_pml", "ucx"),
    ("OMPI_MCA_pml_ucx_tls", "any"),
    ("OMPI_MCA_pml_ucx_devices", "any"),
    ("OMPI_MCA_opal_common_ucx_tls", "any"),
    ("OMPI_MCA_opal_common_ucx_devices", "any"),
    ("OMPI_MCA_btl", "self"),
    ("OMPI_MCA_osc", "sm"),
    ("OMPI_MCA_coll", "basic,self,libnbc,inter"),
    ("OMPI_MCA_accelerator", "null"),
];

#[derive(Clone, Serialize, Deserialize)]
pub struct JobSetup {
    pub(super) library: OsString,
    pub(super) is_open_mpi: bool,
    pub(super) has_standard_abi: bool,
    /// By their names. The calibration job must load the very same.
    pub(super) files: Vec<(String, ModuleId)>,
    pub(super) search_path: OsString,
    pub(super) settings: BTreeMap<String, OsString>,
}

impl JobSetup {
    pub(super) fn of(pid: Pid, space: &AddressSpace, library: &MpiLibrary) -> Option<Self> {
        let read = move || Process::new(pid.0).ok()?.environ().ok();
        let environment = timeout::run(READ_TIMEOUT, read)??;
        let binaries = described_binaries(space, library);
        let paths = Vec::from_iter(binaries.iter().map(|binary| reachable_path(binary)));
        // For libraries that the job has found by other means, such as Python's extension modules.
        let folders = paths.iter().filter_map(|path| Some(path.parent()?.into()));
        let listed = environment.get(&OsString::from("LD_LIBRARY_PATH"));
        let listed = listed.into_iter().flat_map(env::split_paths);
        let program = space.scope(|_| false);
        let run_path = program.binaries().flat_map(|binary| binary.run_path());
        let search_path = Vec::from_iter(listed.chain(run_path).chain(folders));
        let settings = environment.into_iter().filter_map(|(name, value)| {
            let name = name.into_string().ok()?;
            let value = passed_on(&name, value)?;
            Some((name, value))
        });
        Some(Self {
            library: paths.first()?.into(),
            is_open_mpi: library.abi == Abi::OpenMpi,
            has_standard_abi: library.abi == Abi::Standard,
            files: identities(&binaries),
            search_path: env::join_paths(search_path.iter().filter(|it| it.is_absolute())).ok()?,
            settings: settings.collect(),
        })
    }

    /// The same, with one more variable, which overrides any other.
    pub fn with(&self, name: &str, value: &str) -> Self {
        let mut setup = self.clone();
        setup.settings.insert(name.into(), value.into());
        setup
    }

    pub(super) fn environment(&self) -> impl Iterator<Item = (&str, OsString)> {
        let fixed = NO_DEVICES.into_iter().chain(OPEN_MPI);
        let fixed = fixed.map(|(name, value)| (name, value.into()));
        let settings = (self.settings.iter()).map(|(name, value)| (&**name, value.clone()));
        let search_path = [("LD_LIBRARY_PATH", self.search_path.clone())];
        let threshold = OFI_EAGER_THRESHOLD.to_string().into();
        let threshold = [("MPIR_CVAR_CH4_OFI_EAGER_THRESHOLD", threshold)];
        fixed.chain(threshold).chain(search_path).chain(settings)
    }
}

/// The files that a recipe for this rank describes, the MPI library first.
pub fn described_files(space: &AddressSpace, library: &MpiLibrary) -> Vec<(String, ModuleId)> {
    identities(&described_binaries(space, library))
}

fn described_binaries(space: &AddressSpace, library: &MpiLibrary) -> Vec<Arc<Binary>> {
    let others = TRANSPORT_LIBRARIES.iter();
    let others = others.filter_map(|stem| Some(space.library(stem)?.0));
    Vec::from_iter([Arc::clone(&library.binary)].into_iter().chain(others))
}

fn identities(binaries: &[Arc<Binary>]) -> Vec<(String, ModuleId)> {
    let identify = |binary: &Arc<Binary>| (binary.module.name().to_owned(), binary.id);
    binaries.iter().map(identify).collect()
}

/// Through the rank's root, if that is not ours.
fn reachable_path(binary: &Binary) -> PathBuf {
    let (root, path) = (&binary.site.root, &binary.site.path);
    match root.as_ref().zip(path.strip_prefix("/").ok()) {
        Some((root, relative)) => root.join(relative),
        None => path.clone(),
    }
}

fn passed_on(name: &str, value: OsString) -> Option<OsString> {
    let setting = MPICH_PREFIXES.iter().find_map(|it| name.strip_prefix(it));
    if name == "FI_PROVIDER" || setting == Some("OFI_USE_PROVIDER") {
        return Some(software_providers(value.to_str()?).into());
    }
    let is_listed =
        setting.is_some_and(|it| MPICH_SETTINGS.contains(&it)) || OTHER_SETTINGS.contains(&name);
    is_listed.then_some(value)
}

/// Those of libfabric's providers that open no device and that a filter admits, or else tcp.
fn software_providers(filter: &str) -> &'static str {
    let excluded = filter.strip_prefix('^');
    let admits = |provider: &str| {
        let mut listed = excluded.unwrap_or(filter).split(',');
        filter.is_empty()
            || listed.any(|it| it.eq_ignore_ascii_case(provider)) != excluded.is_some()
    };
    match (admits("sockets"), admits("tcp")) {
        (true, true) => "sockets,tcp",
        (true, false) => "sockets",
        (false, _) => "tcp",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_leads_to_the_job_its_files_or_its_devices_is_passed_on() {
        for name in ["MPIR_CVAR_CH4_NETMOD", "MPICH_CH4_NETMOD", "OPAL_PREFIX"] {
            assert_eq!(passed_on(name, "x".into()), Some("x".into()), "{name}");
        }
        for (filter, providers) in [
            ("tcp", "tcp"),
            ("Sockets", "sockets"),
            ("verbs;ofi_rxm", "tcp"),
            ("cxi,tcp", "tcp"),
            ("^sockets", "tcp"),
            ("^verbs", "sockets,tcp"),
        ] {
            assert_eq!(passed_on("FI_PROVIDER", filter.into()).unwrap(), providers);
        }
        for name in [
            "PMI_FD",
            "PMI_PORT",
            "PMIX_SERVER_URI4",
            "SLURM_JOB_ID",
            "OMPI_MCA_orte_hnp_uri",
            "LD_PRELOAD",
            "UCX_LOG_FILE",
            "UCX_NET_DEVICES",
            "MPICH_PORT_RANGE",
            "CUDA_VISIBLE_DEVICES",
        ] {
            assert_eq!(passed_on(name, "verbs".into()), None, "{name}");
        }
    }
}
