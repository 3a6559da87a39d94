//! Ranks that are in one collective call with different roots.

use std::collections::BTreeMap;

use whyhang_model::{Rank, RankSet};

/// The ranks in the call by their roots, if those differ in a way that no loop over roots explains.
/// `has_absent` is whether some member of the communicator is not in the call.
pub fn sides(by_root: BTreeMap<Rank, RankSet>, has_absent: bool) -> BTreeMap<Rank, RankSet> {
    let all = RankSet::union_of(by_root.values());
    // Where one rank holds a call up, its root may run ahead into the next.
    let has_run_ahead =
        |(&root, ranks): (&Rank, &RankSet)| all.contains(root) && !ranks.contains(root);
    match by_root.len() < 2 || (has_absent && by_root.iter().any(has_run_ahead)) {
        true => BTreeMap::new(),
        false => by_root,
    }
}
