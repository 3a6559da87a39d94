//! The prefix tree of stacks.

use crate::stacks::StackGroup;
use crate::stacks::frames::ShownFrame;

/// A run of frames that all stacks below it share. Only the root's may be empty.
pub struct Branch<'a> {
    pub frames: &'a [ShownFrame<'a>],
    /// The group whose stack ends with these frames.
    pub ending: Option<&'a StackGroup<'a>>,
    /// For each level from the root's children to this branch, whether a sibling follows.
    pub more_siblings: Vec<bool>,
}

/// The branches in the order in which they are drawn. `groups` is sorted by its frames.
pub fn branches<'a>(groups: &[&'a StackGroup<'a>]) -> Vec<Branch<'a>> {
    let part_at = |groups: &'_ [&'a StackGroup<'a>], depth: usize| {
        let parts = groups.chunk_by(|a, b| a.frames.get(depth) == b.frames.get(depth));
        parts.map(<[_]>::to_vec).rev().collect::<Vec<_>>()
    };
    let mut pending =
        Vec::from_iter((!groups.is_empty()).then(|| (groups.to_vec(), 0, Vec::new())));
    let mut branches = Vec::new();
    while let Some((part, start, more_siblings)) = pending.pop() {
        // What the first and last of sorted stacks share, all share.
        let (first, last) = (part[0], part[part.len() - 1]);
        let pairs = first.frames[start..].iter().zip(&last.frames[start..]);
        let end = start + pairs.take_while(|(a, b)| a == b).count();
        let ending = (first.frames.len() == end).then_some(first);
        let children = part_at(&part[ending.iter().len()..], end).into_iter();
        pending.extend(children.enumerate().map(|(from_last, child)| {
            (child, end, [&more_siblings[..], &[from_last > 0]].concat())
        }));
        branches.push(Branch {
            frames: &first.frames[start..end],
            ending,
            more_siblings,
        });
    }
    branches
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;
    use crate::stacks::frames::FrameOwner;

    fn group(offsets: &[u64]) -> StackGroup<'static> {
        let frame = |&offset: &u64| ShownFrame {
            owner: FrameOwner::User,
            source: None,
            function: None,
            module: None,
            offset: Some(offset),
            inlined: false,
            trust: None,
        };
        StackGroup {
            is_main: true,
            frames: offsets.iter().map(frame).collect(),
            ranks: Default::default(),
            threads: 1,
        }
    }

    proptest! {
        #[test]
        fn paths_spell_the_stacks_and_prefixes_stand_once(
            stacks in prop::collection::btree_set(prop::collection::vec(0..3u64, 0..6), 0..20)
        ) {
            let groups: Vec<_> = stacks.iter().map(|stack| group(stack)).collect();
            let (mut path, mut spelled, mut drawn) = (Vec::new(), Vec::new(), 0);
            for branch in branches(&groups.iter().collect::<Vec<_>>()) {
                path.truncate(branch.more_siblings.len());
                path.push(branch.frames.iter().flat_map(|f| f.offset).collect::<Vec<_>>());
                spelled.extend(branch.ending.map(|_| path.concat()));
                drawn += branch.frames.len();
            }
            prop_assert!(spelled.iter().eq(&stacks));
            let prefixes = stacks.iter().flat_map(|s| (1..=s.len()).map(|length| &s[..length]));
            prop_assert_eq!(drawn, prefixes.collect::<BTreeSet<_>>().len());
        }
    }
}
