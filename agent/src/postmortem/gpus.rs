//! Finding the rank of a GPU's core, which does not know it, among the cores of the processes.

use std::path::Path;

use whyhang_gpu::nvidia;
use whyhang_model::{Pid, Rank};

use super::rank_assignment::{Identity, Roster};

/// None unless the evidence leaves just one rank.
pub fn rank_of(path: &Path, roster: &Roster) -> Option<Rank> {
    let name = path.file_name()?.to_string_lossy().to_lowercase();
    let numbers = name
        .split(|c: char| !c.is_ascii_digit())
        .flat_map(str::parse);
    let numbers = Vec::from_iter(numbers.map(Pid));
    let threads = nvidia::host_threads(path);

    let has_pid = |core: &Identity| core.pid().is_some_and(|pid| numbers.contains(&pid));
    let has_thread = |core: &Identity| threads.iter().any(|tid| core.threads.contains(tid));
    let is_namesake = |core: &Identity| {
        let stem = path.with_extension("");
        stem == core.path
            || (stem == core.path.with_extension("") && stem.file_name() != Some("core".as_ref()))
    };
    let only = |fits: &dyn Fn(&Identity) -> bool| {
        let mut found = Vec::from_iter(roster.members.iter().filter(|(_, core)| fits(core)));
        // Pids recur from host to host.
        let host = |core: &Identity| Some(core.host.as_ref()?.split('.').next()?.to_lowercase());
        let is_on_host = |core: &Identity| host(core).is_some_and(|host| has_word(&name, &host));
        let is_beside = |core: &Identity| core.path.parent() == path.parent();
        for narrow in [&is_on_host as &dyn Fn(&Identity) -> bool, &is_beside] {
            if found.iter().any(|(_, core)| narrow(core)) {
                found.retain(|(_, core)| narrow(core));
            }
        }
        (found.len() == 1).then(|| *found[0].0)
    };
    (only(&has_pid).or_else(|| only(&has_thread)))
        .or_else(|| named_rank(&name).filter(|rank| rank.0 < roster.size))
        .or_else(|| only(&is_namesake))
}

/// `rank3`, `rank_3`
fn named_rank(name: &str) -> Option<Rank> {
    let rest = name
        .rsplit_once("rank")?
        .1
        .trim_start_matches(['.', '-', '_']);
    let digits = rest.split(|c: char| !c.is_ascii_digit()).next()?;
    digits.parse().ok().map(Rank)
}

/// `node1` is not in `node12`.
fn has_word(text: &str, word: &str) -> bool {
    text.match_indices(word).any(|(at, _)| {
        !text[..at].ends_with(char::is_alphanumeric)
            && !text[at + word.len()..].starts_with(char::is_alphanumeric)
    })
}
