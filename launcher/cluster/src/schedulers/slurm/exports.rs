//! srun passes on what its `--export` says, so a list without `ALL` must name our variables.
//! Lists with `ALL` are the recorder's business, once it is loaded into srun.

use std::env;
use std::ffi::OsString;

use crate::process::variables::{SHARED, Variable};
use crate::process::{find_program, position_of};

const OPTION: &str = "--export";
const DEFAULT: &str = "SLURM_EXPORT_ENV";

/// The places of srun's own `--export` lists in a command, each with where it begins in its word.
fn lists(words: &[OsString]) -> Vec<(usize, usize)> {
    let (mut found, mut is_sruns) = (Vec::new(), false);
    let first = position_of("srun", words).unwrap_or(words.len());
    for (at, word) in words.iter().enumerate().skip(first) {
        if at == first || word == ":" {
            is_sruns = true;
        } else if is_sruns && words[at - 1] == OPTION {
            found.push((at, 0));
        } else if is_sruns && word.to_string_lossy().starts_with(&format!("{OPTION}=")) {
            found.push((at, OPTION.len() + 1));
        } else if find_program(word).is_some() || std::path::Path::new(word).is_file() {
            // It may still be the value of an option such as `--output`.
            is_sruns &= words[at - 1]
                .to_str()
                .is_some_and(|option| ["-o", "-e", "-i", "-w", "-J"].contains(&option));
        }
    }
    found
}

/// Adds `variables` to the lists that would leave them out. Gives the new default list, if any.
pub fn pass_on(words: &mut [OsString], variables: &[Variable]) -> Option<Variable> {
    for (at, start) in lists(words) {
        let changed = words[at].to_str().and_then(|word| {
            Some(word[..start].to_owned() + &extended(&word[start..], variables)?)
        });
        words[at] = changed.map_or(words[at].clone(), Into::into);
    }
    Some((
        DEFAULT,
        extended(&env::var(DEFAULT).ok()?, variables)?.into(),
    ))
}

/// The list's own values stay, and what it leaves out of the user's environment stays out.
fn extended(list: &str, variables: &[Variable]) -> Option<String> {
    let items = list.split(',');
    let items = items.take_while(|item| !item.eq_ignore_ascii_case("NONE"));
    let mut items = Vec::from_iter(items.map(str::to_owned));
    if items.iter().any(|item| item.eq_ignore_ascii_case("ALL")) {
        return None;
    }
    for &(name, ref value) in variables {
        // A comma would end the value.
        let part = (value.to_str()).filter(|part| SHARED.contains(&name) && !part.contains(','));
        let listed = (items.iter_mut()).rfind(|item| item.split('=').next() == Some(name));
        match (listed, part) {
            (Some(item), Some(part)) if item.contains('=') => *item += &format!(":{part}"),
            (Some(_), _) => {}
            (None, Some(part)) => items.push(format!("{name}={part}")),
            (None, None) => items.push(name.to_owned()),
        }
    }
    Some(items.join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changed(line: &str) -> OsString {
        let mut words = Vec::from_iter(line.split(' ').map(OsString::from));
        pass_on(
            &mut words,
            &[("LD_PRELOAD", "ours".into()), ("X", "1".into())],
        );
        words.join(" ".as_ref())
    }

    #[test]
    fn only_sruns_own_lists_gain_our_variables() {
        assert_eq!(
            changed("srun --export=NONE /bin/sh --export=NONE : --export=ALL true"),
            "srun --export=LD_PRELOAD=ours,X /bin/sh --export=NONE : --export=ALL true"
        );
    }

    #[test]
    fn each_component_keeps_its_own_values() {
        assert_eq!(
            changed(
                "srun --export LD_PRELOAD=a,X=2 true : --export=LD_PRELOAD=b true : --export=LD_PRELOAD true"
            ),
            "srun --export LD_PRELOAD=a:ours,X=2 true : --export=LD_PRELOAD=b:ours,X true : --export=LD_PRELOAD,X true"
        );
    }
}
