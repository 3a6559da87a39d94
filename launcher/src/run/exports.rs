//! srun passes on what its `--export` says. With `ALL`, the environment wins over the values there.

use std::env;
use std::ffi::OsString;

use super::command;
use super::forwarding::Variable;

const OPTION: &str = "--export";
const DEFAULT: &str = "SLURM_EXPORT_ENV";

/// The places of srun's own `--export` lists in a command, each with where it begins in its word.
fn lists(words: &[OsString]) -> Vec<(usize, usize)> {
    let (mut found, mut is_sruns) = (Vec::new(), false);
    let first = command::position_of("srun", words).unwrap_or(words.len());
    for (at, word) in words.iter().enumerate().skip(first) {
        if at == first || word == ":" {
            is_sruns = true;
        } else if is_sruns && words[at - 1] == OPTION {
            found.push((at, 0));
        } else if is_sruns && word.to_string_lossy().starts_with(&format!("{OPTION}=")) {
            found.push((at, OPTION.len() + 1));
        } else if command::program(word).is_some() || std::path::Path::new(word).is_file() {
            // It may still be the value of an option such as `--output`.
            is_sruns &= words[at - 1]
                .to_str()
                .is_some_and(|option| ["-o", "-e", "-i", "-w", "-J"].contains(&option));
        }
    }
    found
}

/// The value that the command gives its ranks for `name`.
pub fn given(words: &[OsString], name: &str) -> Option<OsString> {
    let lists = lists(words)
        .into_iter()
        .filter_map(|(at, start)| words[at].to_str()?.get(start..));
    let mut items = lists.flat_map(|list| list.split(','));
    items.find_map(|item| Some(item.strip_prefix(name)?.strip_prefix('=')?.into()))
}

/// Whether a script gives one of `names` a value there, which ours would hide.
pub fn is_set_by_script(words: &[OsString], names: &[&str]) -> bool {
    let inline = words
        .iter()
        .filter_map(|word| Some(word.to_str().filter(|text| text.contains(' '))?.to_owned()));
    command::scripts(words).chain(inline).any(|text| {
        let mut lists = text
            .split(OPTION)
            .skip(1)
            .filter_map(|rest| rest.split_whitespace().next());
        lists.any(|list| names.iter().any(|name| list.contains(&format!("{name}="))))
    })
}

/// Adds `variables` to the lists that would leave them out.
pub fn pass_on(words: &mut [OsString], variables: &mut Vec<Variable>) {
    let names = Vec::from_iter(variables.iter().map(|(name, _)| *name));
    let extended = |list: &str| {
        let is_ours = |item: &str| names.contains(&item.split('=').next().unwrap_or_default());
        let kept = list
            .split(',')
            .filter(|item| !item.eq_ignore_ascii_case("NONE") && !is_ours(item));
        let has_all = list.split(',').any(|item| item.eq_ignore_ascii_case("ALL"));
        (!has_all).then(|| Vec::from_iter(kept.chain(names.iter().copied())).join(","))
    };
    for (at, start) in lists(words) {
        let changed = words[at]
            .to_str()
            .and_then(|word| Some(word[..start].to_owned() + &extended(&word[start..])?));
        words[at] = changed.map_or(words[at].clone(), Into::into);
    }
    let default = env::var(DEFAULT).ok().and_then(|list| extended(&list));
    variables.extend(default.map(|list| (DEFAULT, list.into())));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_sruns_own_lists_gain_our_variables() {
        let line =
            "srun --export=NONE /bin/sh --export=NONE : --export A,X=1 true : --export=ALL true";
        let mut words = Vec::from_iter(line.split(' ').map(OsString::from));
        assert_eq!(given(&words, "X"), Some("1".into()));
        pass_on(&mut words, &mut vec![("X", "1:2".into())]);
        assert_eq!(
            words.join(" ".as_ref()),
            "srun --export=X /bin/sh --export=NONE : --export A,X true : --export=ALL true"
        );
    }
}
