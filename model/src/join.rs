//! Joining maps so that the order of merging cannot show in the result.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use crate::RankSet;

/// A map up to this many times as long as the other is walked beside it, and not searched.
const WALK_RATIO: usize = 8;

/// `combine` must be associative and commutative.
pub fn join<K: Ord, V>(
    map: &mut BTreeMap<K, V>,
    other: BTreeMap<K, V>,
    combine: impl Fn(&mut V, V),
) {
    if map.is_empty() {
        *map = other;
        return;
    }
    if map.len() > WALK_RATIO * other.len() {
        for (key, value) in other {
            match map.entry(key) {
                Entry::Occupied(mut known) => combine(known.get_mut(), value),
                Entry::Vacant(new) => _ = new.insert(value),
            }
        }
        return;
    }
    // Most hosts send the same keys, and stacks are slow to compare.
    let (mut known, mut new) = (map.iter_mut().peekable(), Vec::new());
    for (key, value) in other {
        loop {
            match known.peek_mut().map(|(own, slot)| ((*own).cmp(&key), slot)) {
                Some((Ordering::Less, _)) => _ = known.next(),
                Some((Ordering::Equal, slot)) => {
                    combine(slot, value);
                    known.next();
                    break;
                }
                _ => break new.push((key, value)),
            }
        }
    }
    map.extend(new);
}

pub fn unite<K: Ord>(map: &mut BTreeMap<K, RankSet>, other: BTreeMap<K, RankSet>) {
    join(map, other, |known, ranks| *known |= &ranks);
}

pub fn keep_greatest<K: Ord, V: Ord>(map: &mut BTreeMap<K, V>, other: BTreeMap<K, V>) {
    join(map, other, |known, value| {
        if *known < value {
            *known = value;
        }
    });
}

#[cfg(test)]
mod tests {
    use proptest::collection::btree_map;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn walking_and_searching_both_join(
            a in btree_map(0..60u8, 0..9u8, 0..50),
            b in btree_map(0..60u8, 0..9u8, 0..9),
        ) {
            let mut joined = a.clone();
            keep_greatest(&mut joined, b.clone());
            prop_assert!((0..60).all(|key| joined.get(&key) == a.get(&key).max(b.get(&key))));
        }
    }
}
