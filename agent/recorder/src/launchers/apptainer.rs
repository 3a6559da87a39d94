//! Getting into a container of Apptainer's, which may have neither the host's home nor its variables.
//!
//! Apptainer is asked to bind the recorder among the libraries that it adds to a container, where a
//! failure is only a warning. It is written in Go, and sees no variable that is set after it has
//! begun. So it begins again.

use core::ffi::CStr;

use super::strings::{CommandLine, StringBuilder, remove_variable, set_variable, split, variable};
use super::{FORWARD, PRELOAD, forwarded, recorder};
use crate::sys;

const COMMANDS: [&[u8]; 3] = [b"exec", b"run", b"shell"];
/// With these, the value of `PRELOAD_INSIDE` would not be evaluated, or no library be bound.
const EXCLUDING_OPTIONS: [&[u8]; 3] = [b"--no-eval", b"--compat", b"--containlibs"];
const INSTANCE: &[u8] = b"instance://";
/// Likewise, or they give the container a preload of the user's, which ours would displace. Each
/// follows `APPTAINER` or `SINGULARITY`.
const EXCLUDING_VARIABLES: [&[u8]; 4] =
    [b"_NO_EVAL", b"_COMPAT", b"_CONTAINLIBS", b"ENV_LD_PRELOAD"];
const LIBRARIES: &CStr = c"APPTAINER_CONTAINLIBS";
const PRELOAD_INSIDE: &CStr = c"APPTAINERENV_LD_PRELOAD";
const FOLDER_INSIDE: &[u8] = b"/.singularity.d/libs/";

/// Where it does nothing, the container has the recorder if it sees the host's file and variables.
pub fn enter_container(arguments: &CommandLine) -> Option<()> {
    // A comma would end the name in Apptainer's list.
    let recorder = recorder().filter(|it| !it.contains(&b','))?;
    let words = || (1..arguments.count()).map(|at| arguments.get(at));
    let excludes = |word| {
        let option = split(word, b'=').next().unwrap_or_default();
        EXCLUDING_OPTIONS.contains(&option) || word.starts_with(INSTANCE)
    };
    let is_excluded = words().any(excludes) || EXCLUDING_VARIABLES.into_iter().any(is_set);
    let starts_container = words().any(|word| COMMANDS.contains(&word));
    (starts_container && !is_excluded && sys::variable(PRELOAD) == Some(recorder)).then_some(())?;
    let program = super::strings::own_program()?;
    // SingularityCE has a program `singularity` too, which evaluates values only in some modes.
    program.to_bytes().ends_with(b"/apptainer").then_some(())?;

    // Apptainer's shell evaluates this inside, once the image has set its own value. An image with
    // another C library, or too old a one, could start no program with the recorder.
    let inside = joined(&[FOLDER_INSIDE, split(recorder, b'/').last()?])?.to_bytes();
    let preload = joined(&[
        b"${LD_PRELOAD:+$LD_PRELOAD:}$(test -e ",
        inside,
        b" && LD_PRELOAD=",
        inside,
        b" /bin/sh -c : 2>/dev/null && echo ",
        inside,
        b")",
    ])?;
    set_variable(LIBRARIES, file_of(recorder)?);
    set_variable(PRELOAD_INSIDE, preload);
    remove_variable(PRELOAD);
    let list = sys::variable(FORWARD).map(|names| (FORWARD.to_bytes(), names));
    for (name, value) in forwarded().chain(list) {
        let inside = joined(&[b"APPTAINERENV_", name])?;
        if variable(inside.to_bytes()).is_none() {
            set_variable(inside, joined(&[value])?);
        }
    }
    arguments.execute(program);
    None
}

/// Only the loader knows `$PLATFORM`, which the entry has if the job's hosts differ in their processors.
fn file_of(entry: &[u8]) -> Option<&'static CStr> {
    const PROCESSOR: &[u8] = if cfg!(target_arch = "aarch64") {
        b"aarch64"
    } else {
        b"x86_64"
    };
    let name = split(entry, b'/').last()?;
    match entry.strip_suffix(name)?.strip_suffix(b"$PLATFORM/") {
        Some(folder) => joined(&[folder, PROCESSOR, b"/", name]),
        None => joined(&[entry]),
    }
}

fn is_set(suffix: &[u8]) -> bool {
    let names = [&b"APPTAINER"[..], b"SINGULARITY"].map(|prefix| joined(&[prefix, suffix]));
    (names.into_iter().flatten()).any(|name| variable(name.to_bytes()).is_some())
}

fn joined(parts: &[&[u8]]) -> Option<&'static CStr> {
    let mut buffer = StringBuilder::new();
    for part in parts {
        buffer.push(part);
    }
    buffer.finish()
}
