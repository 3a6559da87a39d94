//! Which vendor's GPU runtime a process has loaded.

use std::sync::Arc;

use whyhang_model::Pid;
use whyhang_target::process::maps::Maps;

const AMD_RUNTIMES: [&str; 2] = ["libhsa-runtime64", "libamdhip64"];

#[derive(Clone, Copy)]
pub struct LoadedRuntimes {
    pub amd: bool,
    pub nvidia: bool,
}

impl LoadedRuntimes {
    pub fn of(pid: Pid) -> Option<Self> {
        let maps = Maps::read(pid, Arc::new).ok()?;
        let names = || maps.code().map(|(_, file)| file.name());
        Some(Self {
            amd: names().any(|name| is_amds_runtime(&name)),
            nvidia: names().any(|name| name.starts_with("libcuda.so")),
        })
    }
}

/// It keeps a thread of its own, so it shows in the stacks of any rank that has started it.
pub fn is_amds_runtime(library: &str) -> bool {
    AMD_RUNTIMES.iter().any(|start| library.starts_with(start))
}
