//! Getting from a launcher to its ranks.
//!
//! The launcher inherits `LD_PRELOAD` too. Only here, however deep in scripts it was started, are
//! its real arguments and settings known, so that ours can be added without a conflict.
#![allow(unsafe_code)]

mod apptainer;
mod open_mpi;
mod srun;
mod strings;

use core::ffi::{CStr, c_char};

use whyhang_recorder_abi::RECORDER_NAME;

pub use self::strings::CommandLine;
use self::strings::{StringBuilder, contains, split};
use crate::sys;

const PRELOAD: &CStr = c"LD_PRELOAD";
const FORWARD: &CStr = c"WHYHANG_FORWARD";
const MPIRUNS: [&[u8]; 5] = [b"mpirun", b"mpiexec", b"orterun", b"prterun", b"oshrun"];
/// Those of Open MPI and Hydra that give the ranks a variable.
const VARIABLE_OPTIONS: [&[u8]; 3] = [b"-x", b"-genv", b"-env"];

/// Called before the program's `main`, with the arguments that `main` will get.
pub fn forward_variables(arguments: &mut CommandLine) {
    let name = split(arguments.get(0), b'/').last().unwrap_or_default();
    if forwarded().next().is_none() {
        return;
    }
    if contains(name, b"srun") {
        srun::keep_exported_values(arguments);
    } else if name == b"apptainer" || name == b"singularity" {
        apptainer::enter_container(arguments);
    } else if MPIRUNS.iter().any(|known| contains(name, known)) {
        join_given_preloads(arguments);
        if contains(name, b"prterun") {
            open_mpi::extend_version_5_lists(arguments);
        }
    }
}

/// AddressSanitizer refuses to start behind a preloaded library. `run` says the same in
/// `ASAN_OPTIONS`, but a script may replace that.
#[unsafe(no_mangle)]
pub extern "C" fn __asan_default_options() -> *const c_char {
    ASAN_OPTION.as_ptr()
}

const ASAN_OPTION: &CStr = c"verify_asan_link_order=0";

/// The variables that `run` wants its ranks to have, with their present values.
fn forwarded() -> impl Iterator<Item = (&'static [u8], &'static [u8])> {
    let names = split(sys::variable(FORWARD).unwrap_or_default(), b',');
    names.filter_map(|name| Some((name, strings::variable(name)?)))
}

/// The recorder's entry in `LD_PRELOAD`.
fn recorder() -> Option<&'static [u8]> {
    let mut entries = sys::variable(PRELOAD)?.split(|byte| b": ".contains(byte));
    entries.find(|entry| contains(entry, RECORDER_NAME.as_bytes()))
}

/// What follows `NAME=`.
fn value_of<'a>(assignment: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    assignment.strip_prefix(name)?.strip_prefix(b"=")
}

/// Writes a value of `LD_PRELOAD`, or an assignment to it, with the recorder at its end.
fn push_with_recorder(buffer: &mut StringBuilder, preloads: &[u8]) {
    buffer.push(preloads);
    if let Some(recorder) = recorder().filter(|recorder| !contains(preloads, recorder)) {
        buffer.push(b":").push(recorder);
    }
}

fn with_recorder(preloads: &[u8]) -> Option<&'static CStr> {
    let mut buffer = StringBuilder::new();
    push_with_recorder(&mut buffer, preloads);
    buffer.finish()
}

/// `-x LD_PRELOAD=VALUE` and `-genv LD_PRELOAD VALUE` replace what the ranks would inherit.
fn join_given_preloads(arguments: &mut CommandLine) {
    for at in 1..arguments.count() {
        let (option, name) = (arguments.get(at), arguments.get(at + 1));
        let place = match VARIABLE_OPTIONS.contains(&option) {
            true if value_of(name, PRELOAD.to_bytes()).is_some() => at + 1,
            true if name == PRELOAD.to_bytes() && option != b"-x" => at + 2,
            _ => continue,
        };
        if let Some(joined) = with_recorder(arguments.get(place)) {
            arguments.set(place, joined);
        }
    }
}
