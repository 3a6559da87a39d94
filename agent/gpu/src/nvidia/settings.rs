//! The variables that have the driver write a core on demand.

use std::env;
use std::ffi::{OsStr, OsString};
use std::hash::{BuildHasher, RandomState};

use super::scratch::{self, FOLDER, PREFIX};

pub const ON_DEMAND: &str = "CUDA_ENABLE_USER_TRIGGERED_COREDUMP";
pub const PIPE: &str = "CUDA_COREDUMP_PIPE";
pub const FILE: &str = "CUDA_COREDUMP_FILE";
pub const FLAGS: &str = "CUDA_COREDUMP_GENERATION_FLAGS";
const ON_EXCEPTION: &str = "CUDA_ENABLE_COREDUMP_ON_EXCEPTION";

const LIGHT: &str = "skip_abort,skip_nonrelocated_elf_images,skip_global_memory,\
    skip_shared_memory,skip_local_memory,skip_constbank_memory";

/// What `run --gpu` sets in the ranks. `is_named` says whether the job's command or its scripts
/// mention a variable.
pub fn variables(is_named: impl Fn(&str) -> bool) -> Vec<(&'static str, OsString)> {
    // Those who have set up dumps of their own get them just as they asked.
    let has_own_dumps = env::var_os(ON_DEMAND).is_some()
        || [ON_DEMAND, ON_EXCEPTION, FLAGS, FILE, PIPE]
            .into_iter()
            .any(is_named)
        || env::var_os(ON_EXCEPTION).is_some_and(|value| value != "0")
        || env::var_os(FLAGS).is_some_and(|flags| !skips_abort(&flags));
    if has_own_dumps {
        return Vec::new();
    }
    scratch::sweep_at_exit();
    // The pipe's name is there for all to see, and must not give the folder's away.
    let unique = || {
        format!(
            "{FOLDER}/{PREFIX}{:016x}.%h.%p",
            RandomState::new().hash_one(())
        )
    };
    let all = [
        (ON_DEMAND, "1".to_owned()),
        (FLAGS, LIGHT.to_owned()),
        (PIPE, unique()),
        (FILE, unique() + "/core"),
    ];
    let unset = all
        .into_iter()
        .filter(|(name, _)| env::var_os(name).is_none());
    unset.map(|(name, value)| (name, value.into())).collect()
}

/// Without this flag, the driver aborts the process after a dump.
pub fn skips_abort(flags: &OsStr) -> bool {
    (flags.as_encoded_bytes().split(|&byte| byte == b',')).any(|flag| flag == b"skip_abort")
}
