//! What `run` adds to the job's environment.

use std::env;
use std::ffi::{OsStr, OsString};

pub type Variable = (&'static str, OsString);

/// The variables that may have a value already, to which ours is added.
pub const SHARED: [&str; 2] = ["LD_PRELOAD", "ASAN_OPTIONS"];

/// Has the recorder, once it is loaded into a launcher, pass on `variables` to other hosts.
pub fn forwarding(variables: &[Variable]) -> Variable {
    let names = Vec::from_iter(variables.iter().map(|(name, _)| *name));
    ("WHYHANG_FORWARD", names.join(",").into())
}

/// Ours comes last, so that another profiling tool keeps its place in front of MPI.
pub fn after_users_value((name, ours): Variable) -> Variable {
    match env::var_os(name).filter(|own| SHARED.contains(&name) && !own.is_empty()) {
        Some(own) => (name, [own, ours].join(OsStr::new(":"))),
        None => (name, ours),
    }
}
