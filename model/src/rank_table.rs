//! Reading a map from what was seen to the ranks that showed it.
//!
//! Two keys of a later whyhang may differ only in a field that this one skips. A plain map would
//! keep the last of them, and lose the ranks of the other.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::marker::PhantomData;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::RankSet;

/// Equal keys get the ranks of both.
pub fn unite<K: Ord>(rows: Vec<(K, RankSet)>) -> BTreeMap<K, RankSet> {
    BTreeMap::from_iter(sorted(rows))
}

/// The same, as a list.
pub fn sorted<K: Ord>(mut rows: Vec<(K, RankSet)>) -> Vec<(K, RankSet)> {
    rows.sort_by(|a, b| a.0.cmp(&b.0));
    // The ranks of the rows that were dropped, each with the place of the row that was kept.
    let (mut dropped, mut kept) = (Vec::new(), 0);
    rows.dedup_by(|(key, ranks), (before, _)| {
        let is_same = key == before;
        match is_same {
            true => dropped.push((kept, std::mem::take(ranks))),
            false => kept += 1,
        }
        is_same
    });
    for equal in dropped.chunk_by(|a, b| a.0 == b.0) {
        let all = &mut rows[equal[0].0].1;
        *all = RankSet::union_of(equal.iter().map(|(_, ranks)| ranks).chain([&*all]));
    }
    rows
}

/// For keys that say how many of something each rank has: a rank that is under two equal keys has
/// twice as many.
pub fn add_up<K: Ord + Clone, N: Ord + Copy + Into<u64> + TryFrom<u64>>(
    rows: Vec<((K, N), RankSet)>,
) -> BTreeMap<(K, N), RankSet> {
    if rows.is_sorted_by(|a, b| a.0 < b.0) {
        return BTreeMap::from_iter(rows);
    }
    let (mut pending, mut table) = (BTreeMap::<_, VecDeque<_>>::new(), BTreeMap::new());
    for (key, ranks) in rows {
        pending.entry(key).or_default().push_back(ranks);
    }
    while let Some(((key, count), mut sets)) = pending.pop_first() {
        let doubled = count.into().checked_mul(2).filter(|&count| count > 0);
        let doubled = doubled.and_then(|count| N::try_from(count).ok());
        // In rounds of pairs, so that a large set is not gone through once for each small one.
        while let Some(mut all) = sets.pop_front() {
            let Some(other) = sets.pop_front() else {
                table.extend((!all.is_empty()).then_some(((key, count), all)));
                break;
            };
            let twice = &all & &other;
            all |= &other;
            if let Some(doubled) = doubled.filter(|_| !twice.is_empty()) {
                all = &all - &twice;
                pending
                    .entry((key.clone(), doubled))
                    .or_default()
                    .push_back(twice);
            }
            sets.push_back(all);
        }
    }
    table
}

pub fn deserialize_united<'de, D: Deserializer<'de>, K: Deserialize<'de> + Ord>(
    deserializer: D,
) -> Result<BTreeMap<K, RankSet>, D::Error> {
    deserializer.deserialize_map(Rows(PhantomData)).map(unite)
}

pub fn deserialize_added<'de, D: Deserializer<'de>, K: Deserialize<'de> + Ord + Clone>(
    deserializer: D,
) -> Result<BTreeMap<(K, u64), RankSet>, D::Error> {
    deserializer.deserialize_map(Rows(PhantomData)).map(add_up)
}

struct Rows<K>(PhantomData<K>);

impl<'de, K: Deserialize<'de>> Visitor<'de> for Rows<K> {
    type Value = Vec<(K, RankSet)>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a map to sets of ranks")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::Rank;

    type Row = ((u8, u32), RankSet);

    fn totals(rows: impl IntoIterator<Item = Row>) -> BTreeMap<(u8, Rank), u32> {
        let mut totals = BTreeMap::new();
        for ((key, count), ranks) in rows {
            for rank in ranks.iter() {
                *totals.entry((key, rank)).or_default() += count;
            }
        }
        totals
    }

    proptest! {
        #[test]
        fn adding_up_keeps_the_total_of_each_rank(
            rows in vec(((0..2u8, 1..5u32), vec((0..4u32).prop_map(Rank), 1..4)), 0..12)
        ) {
            let rows = rows.into_iter().map(|(key, ranks)| (key, RankSet::from_iter(ranks)));
            let rows = Vec::from_iter(rows);
            let table = add_up(rows.clone());
            prop_assert!(table.values().all(|ranks| !ranks.is_empty()));
            prop_assert_eq!(totals(table), totals(rows));
        }
    }
}
