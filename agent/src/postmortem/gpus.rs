//! Finding the rank of a GPU's core, which does not know it, among the cores of the processes.

use std::path::Path;

use whyhang_gpu::nvidia;
use whyhang_model::{Pid, Rank};

use super::rank_assignment::{CoreIdentity, RankAssignment};

/// None unless the evidence leaves just one rank.
pub fn rank_of(path: &Path, assignment: &RankAssignment) -> Option<Rank> {
    let name = path.file_name()?.to_string_lossy().to_lowercase();
    let numbers = name
        .split(|c: char| !c.is_ascii_digit())
        .flat_map(str::parse);
    let numbers = Vec::from_iter(numbers.map(Pid));
    let threads = nvidia::host_threads(path);

    let has_pid = |core: &CoreIdentity| core.pid().is_some_and(|pid| numbers.contains(&pid));
    let has_thread = |core: &CoreIdentity| threads.iter().any(|tid| core.threads.contains(tid));
    let has_same_name = |core: &CoreIdentity| {
        let stem = path.with_extension("");
        stem == core.path
            || (stem == core.path.with_extension("") && stem.file_name() != Some("core".as_ref()))
    };
    let only = |fits: &dyn Fn(&CoreIdentity) -> bool| {
        let mut found = Vec::from_iter(assignment.members.iter().filter(|(_, core)| fits(core)));
        // Pids recur from host to host.
        let host =
            |core: &CoreIdentity| Some(core.host.as_ref()?.split('.').next()?.to_lowercase());
        let is_on_host =
            |core: &CoreIdentity| host(core).is_some_and(|host| has_word(&name, &host));
        let is_beside = |core: &CoreIdentity| core.path.parent() == path.parent();
        for narrow in [&is_on_host as &dyn Fn(&CoreIdentity) -> bool, &is_beside] {
            if found.iter().any(|(_, core)| narrow(core)) {
                found.retain(|(_, core)| narrow(core));
            }
        }
        (found.len() == 1).then(|| *found[0].0)
    };
    (only(&has_pid).or_else(|| only(&has_thread)))
        .or_else(|| named_rank(&name).filter(|rank| rank.0 < assignment.size))
        .or_else(|| only(&has_same_name))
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
