//! Open MPI passes on to other hosts only the variables that it is told to.
//!
//! No setting from outside is safe for that. Version 4 refuses to start if it gets
//! `mca_base_env_list` together with `-x`, also one in a `--tune` file, and in both versions a
//! list in the environment hides that of a parameter file.
#![allow(unsafe_code)]

use core::ffi::{CStr, c_char, c_int};
use core::mem::transmute;

use super::strings::{CommandLine, StringBuilder, contains, set_variable, split};
use super::{PRELOAD, forwarded, push_with_recorder, value_of, with_recorder};
use crate::sys;

const LIST: &CStr = c"OMPI_MCA_mca_base_env_list";
const SUCCESS: c_int = 0;
const ERROR: c_int = -1;

/// The address of an array of `NAME=VALUE`, which is null or ends with null.
type Variables = *mut *mut *const c_char;

/// By the time that version 5's mpirun has become `prterun`, it has put the list of its parameter
/// files into the environment. `--tune` and `-x` override that list, and `--mca` may replace it.
pub fn extend_version_5_lists(arguments: &mut CommandLine) {
    let inherited = sys::variable(LIST).unwrap_or_default();
    let is_list = |arguments: &CommandLine, at| arguments.get(at - 1) == b"mca_base_env_list";
    let places = 1..arguments.count();
    // A list on the command line would override the values of such a file.
    let is_tuned = (places.clone()).any(|at| contains(arguments.get(at), b"-tune"));
    for at in places.clone() {
        if is_list(arguments, at) {
            // A name with two values is an error.
            let is_free = |name: &[u8]| {
                let lists = places.clone().filter(|&at| is_list(arguments, at));
                let mut lists = lists.map(|at| arguments.get(at)).chain([inherited]);
                !is_tuned && !lists.any(|list| has(list, name))
            };
            if let Some(list) = extended(arguments.get(at), is_free) {
                arguments.set(at, list);
            }
        }
    }
    if let Some(list) = extended(inherited, |name| !has(inherited, name)) {
        set_variable(LIST, list);
    }
}

fn has(list: &[u8], name: &[u8]) -> bool {
    split(list, b';').any(|item| item == name || value_of(item, name).is_some())
}

fn extended(given: &[u8], is_free: impl Fn(&[u8]) -> bool) -> Option<&'static CStr> {
    let mut list = StringBuilder::new();
    for item in split(given, b';') {
        list.separate(b';');
        match value_of(item, PRELOAD.to_bytes()) {
            Some(_) => push_with_recorder(&mut list, item),
            None => _ = list.push(item),
        }
    }
    for (name, value) in forwarded().filter(|(name, _)| is_free(name)) {
        // The list may pass through a remote shell, and a bare name's value must have no `=`.
        if !value.iter().any(|byte| b";\"'`$\\\n".contains(byte)) {
            list.separate(b';').push(name).push(b"=").push(value);
        } else if !value.contains(&b'=') {
            list.separate(b';').push(name);
        }
    }
    list.finish()
}

/// Version 4's mpirun asks this for the `-x` of its files. What it gets goes together with `-x`
/// on the command line, but not with the list.
///
/// # Safety
/// As for Open MPI's own function.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_base_var_process_env_list_from_file(variables: Variables) -> c_int {
    type Original = unsafe extern "C" fn(Variables) -> c_int;
    let Some(next) = sys::next_symbol("mca_base_var_process_env_list_from_file") else {
        return ERROR;
    };
    // SAFETY: that is its type, and the caller's argument is passed on.
    unsafe {
        let status = transmute::<usize, Original>(next)(variables);
        if status == SUCCESS && sys::variable(LIST).is_none() {
            add_ours(variables);
        }
        status
    }
}

/// Version 4's mpirun asks this for the variables of the list, wherever that was set.
///
/// # Safety
/// As for Open MPI's own function.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_base_var_process_env_list(
    list: *const u8,
    variables: Variables,
) -> c_int {
    type Original = unsafe extern "C" fn(*const u8, Variables) -> c_int;
    let Some(next) = sys::next_symbol("mca_base_var_process_env_list") else {
        return ERROR;
    };
    // Early releases have `variables` alone, in the place of `list`.
    let has_both = sys::variable(LIST).is_some_and(|own| own.as_ptr() == list);
    // SAFETY: the caller's registers are passed on, and used only if they are as declared.
    unsafe {
        let status = transmute::<usize, Original>(next)(list, variables);
        if status == SUCCESS && has_both {
            add_ours(variables);
        }
        status
    }
}

/// The user's values stay.
///
/// # Safety
/// `variables` must be an array of Open MPI's.
unsafe fn add_ours(variables: Variables) -> Option<()> {
    type Set = unsafe extern "C" fn(*const c_char, *const c_char, bool, Variables) -> c_int;
    // SAFETY: that is its type in all releases that get here.
    let set = unsafe { transmute::<usize, Set>(sys::next_symbol("opal_setenv")?) };
    let terminated = |text| {
        let mut buffer = StringBuilder::new();
        buffer.push(text);
        buffer.finish()
    };
    for (name, value) in forwarded() {
        // SAFETY: the caller's promise. It copies both strings.
        unsafe {
            let (value, overwrites) = match find(*variables, name) {
                Some(own) if name == PRELOAD.to_bytes() => (with_recorder(own)?, true),
                _ => (terminated(value)?, false),
            };
            set(
                terminated(name)?.as_ptr(),
                value.as_ptr(),
                overwrites,
                variables,
            );
        }
    }
    Some(())
}

/// # Safety
/// `entries` must be null, or strings up to a null, which outlive the result.
unsafe fn find<'a>(entries: *const *const c_char, name: &[u8]) -> Option<&'a [u8]> {
    // SAFETY: the caller's promise.
    let entry = |at| unsafe {
        Some(CStr::from_ptr(Some(*entries.add(at)).filter(|it| !it.is_null())?).to_bytes())
    };
    (!entries.is_null()).then_some(())?;
    (0..).map_while(entry).find_map(|it| value_of(it, name))
}
