//! The prefix tree with the ranks of every branch, as pictures need it.

use whyhang_model::RankSet;

use whyhang_analysis::stacks::StackGroup;
use whyhang_analysis::stacks::tree;
use whyhang_analysis::stacks::tree::Branch;

/// In the order in which they are drawn. Those of `groups` that begin alike stand together, and a
/// stack comes before those that continue it.
pub fn branches<'a>(groups: &[&'a StackGroup<'a>]) -> Vec<(Branch<'a>, RankSet)> {
    let (mut all, mut below) = (Vec::new(), Vec::<RankSet>::new());
    // Going backwards, a branch's children have been seen when it comes.
    for branch in tree::branches(groups).into_iter().rev() {
        let depth = branch.more_siblings.len();
        below.resize(depth + 2, RankSet::default());
        let mut ranks = std::mem::take(&mut below[depth + 1]);
        if let Some(group) = branch.ending {
            ranks |= &group.ranks;
        }
        below[depth] |= &ranks;
        all.push((branch, ranks));
    }
    all.reverse();
    all
}
