//! With `--export=ALL,NAME=VALUE`, srun lets its own environment win over the value. So where only
//! `run` has set the variable, our part moves from the environment to the end of that value.

use core::ffi::CStr;

use super::strings::{CommandLine, StringBuilder, remove_variable, set_variable, split};
use super::{ASAN_OPTION, PRELOAD, recorder, value_of};
use crate::sys;

const OPTION: &[u8] = b"--export";
/// srun takes any start of an option that fits no other.
const SHORTEST_OPTION: &[u8] = b"--exp";
const DEFAULT_LISTS: [&CStr; 2] = [c"SLURM_EXPORT_ENV", c"SRUN_EXPORT_ENV"];

pub fn keep_exported_values(arguments: &mut CommandLine) {
    let preload = (PRELOAD, recorder().unwrap_or_default());
    for (name, ours) in [preload, (c"ASAN_OPTIONS", ASAN_OPTION.to_bytes())] {
        if sys::variable(name) == Some(ours) && extend_lists(arguments, name.to_bytes(), ours) {
            remove_variable(name);
        }
    }
}

/// Whether any list gives `name` a value beside `ALL`.
fn extend_lists(arguments: &mut CommandLine, name: &[u8], ours: &[u8]) -> bool {
    let is_option = |word: &[u8]| OPTION.starts_with(word) && word.starts_with(SHORTEST_OPTION);
    let mut is_given = false;
    for at in 1..arguments.count() {
        let word = arguments.get(at);
        let first = split(word, b'=').next().unwrap_or_default();
        let parts = match is_option(arguments.get(at - 1)) {
            true => word.split_at_checked(0),
            false => (word.split_at_checked(first.len() + 1)).filter(|_| is_option(first)),
        };
        if let Some(extended) = parts.and_then(|(start, list)| extended(start, list, name, ours)) {
            arguments.set(at, extended);
            is_given = true;
        }
    }
    for variable in DEFAULT_LISTS {
        if let Some(list) = sys::variable(variable).and_then(|it| extended(b"", it, name, ours)) {
            set_variable(variable, list);
            is_given = true;
        }
    }
    is_given
}

fn extended(start: &[u8], list: &[u8], name: &[u8], ours: &[u8]) -> Option<&'static CStr> {
    let is_given = |item| value_of(item, name).is_some();
    let has_all = split(list, b',').any(|item| item.eq_ignore_ascii_case(b"ALL"));
    (has_all && split(list, b',').any(is_given)).then_some(())?;
    let mut buffer = StringBuilder::new();
    for (index, item) in split(list, b',').enumerate() {
        buffer.push(if index == 0 { start } else { b"," });
        buffer.push(item);
        // A comma would end the value.
        if is_given(item) && !ours.contains(&b',') {
            buffer.push(b":").push(ours);
        }
    }
    buffer.finish()
}
