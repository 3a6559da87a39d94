//! World ranks and sets of them.

use std::fmt;
use std::ops::{BitAnd, BitOrAssign, Range, RangeInclusive, Sub};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::numbers::{Numbers, Runs};
use crate::packed;

/// The largest job that whyhang accepts.
pub const MAX_RANKS: u32 = 1 << 26;

/// A rank in `MPI_COMM_WORLD`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Rank(pub u32);

impl Rank {
    /// Its place in a table that has an entry for each rank.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl fmt::Display for Rank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A set of world ranks, written as `0-5,7`. Long runs and strides are both cheap.
#[derive(Clone, Default)]
pub struct RankSet(Numbers);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a rank or a range of ranks below {MAX_RANKS}; write sets like 0-5,7")]
pub struct RankSetError(String);

impl RankSet {
    /// `runs` are not empty, and in the order of their starts.
    pub(crate) fn of_runs(runs: Vec<Range<u32>>) -> Self {
        Self(Numbers::of_runs(runs.into()))
    }

    /// For each run, its distance from the last rank of the one before, and its length less one.
    /// That keeps a strided set at two bytes a rank.
    pub(crate) fn gaps_and_lengths(&self) -> Vec<(u32, u32)> {
        let mut previous = 0;
        Vec::from_iter(self.ranges().map(|range| {
            let (first, last) = range.into_inner();
            (first - std::mem::replace(&mut previous, last), last - first)
        }))
    }

    /// The union of such lists, which follow each other in postcard's encoding. `runs` is only
    /// room to work in.
    pub(crate) fn of_lists(lists: &[u8], runs: &mut Vec<Range<u32>>) -> Option<Self> {
        let mut rest = lists;
        runs.clear();
        while !rest.is_empty() {
            let (mut items, mut last) = (postcard::Deserializer::from_bytes(rest), 0);
            for _ in 0..usize::deserialize(&mut items).ok()? {
                runs.push(next_run(
                    &mut last,
                    Deserialize::deserialize(&mut items).ok()?,
                )?);
            }
            rest = items.finalize().ok()?;
        }
        Some(Self(Numbers::of_any_runs(runs)))
    }

    #[inline]
    pub fn len(&self) -> u64 {
        self.0.len().into()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn contains(&self, rank: Rank) -> bool {
        self.0.contains(rank.0)
    }

    pub fn is_subset(&self, other: &Self) -> bool {
        self.len() <= other.len() && (self - other).is_empty()
    }

    pub fn is_disjoint(&self, other: &Self) -> bool {
        (self & other).is_empty()
    }

    #[inline]
    pub fn insert(&mut self, rank: Rank) {
        self.0.insert(rank.0..rank.0.saturating_add(1));
    }

    pub fn first(&self) -> Option<Rank> {
        self.iter().next()
    }

    pub fn last(&self) -> Option<Rank> {
        self.0.end().checked_sub(1).map(Rank)
    }

    /// The length of a table that has an entry for each of these ranks.
    pub fn end(&self) -> usize {
        self.0.end() as usize
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Rank> + '_ {
        self.0.runs().flatten().map(Rank)
    }

    pub fn ranges(&self) -> impl Iterator<Item = RangeInclusive<u32>> + '_ {
        self.0.runs().map(|run| run.start..=run.end - 1)
    }

    pub fn union_of<'a>(sets: impl IntoIterator<Item = &'a Self>) -> Self {
        Self(Numbers::union(sets.into_iter().map(|set| &set.0)))
    }
}

/// From an item of [`RankSet::gaps_and_lengths`]. It moves `last` on.
#[inline]
fn next_run(last: &mut u32, (distance, extra): (u32, u32)) -> Option<Range<u32>> {
    let first = last.checked_add(distance)?;
    *last = first.checked_add(extra)?;
    (*last < MAX_RANKS).then(|| first..*last + 1)
}

impl PartialEq for RankSet {
    fn eq(&self, other: &Self) -> bool {
        self.len() == other.len() && self.0.runs().eq(other.0.runs())
    }
}

impl Eq for RankSet {}

impl From<Rank> for RankSet {
    fn from(rank: Rank) -> Self {
        Self::from_iter([rank])
    }
}

impl From<Range<u32>> for RankSet {
    fn from(range: Range<u32>) -> Self {
        let mut set = Self::default();
        set.0.insert(range);
        set
    }
}

impl FromIterator<Rank> for RankSet {
    fn from_iter<I: IntoIterator<Item = Rank>>(ranks: I) -> Self {
        let mut set = Self::default();
        ranks.into_iter().for_each(|rank| set.insert(rank));
        set
    }
}

impl BitOrAssign<&RankSet> for RankSet {
    fn bitor_assign(&mut self, other: &RankSet) {
        self.0.add(&other.0);
    }
}

impl BitAnd for &RankSet {
    type Output = RankSet;

    fn bitand(self, other: Self) -> RankSet {
        RankSet(self.0.shared_with(&other.0))
    }
}

impl Sub for &RankSet {
    type Output = RankSet;

    fn sub(self, other: Self) -> RankSet {
        RankSet(self.0.without(&other.0))
    }
}

impl fmt::Debug for RankSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{{{self}}}")
    }
}

impl fmt::Display for RankSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, range) in self.ranges().enumerate() {
            if index > 0 {
                f.write_str(",")?;
            }
            match range.into_inner() {
                (first, last) if first == last => write!(f, "{first}")?,
                (first, last) => write!(f, "{first}-{last}")?,
            }
        }
        Ok(())
    }
}

impl FromStr for RankSet {
    type Err = RankSetError;

    fn from_str(text: &str) -> Result<Self, RankSetError> {
        let parse_range = |item: &str| {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            let (first, last) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
            (first <= last && last < MAX_RANKS).then(|| first..last + 1)
        };
        let runs = text
            .split(',')
            .map(str::trim)
            .filter(|item| !item.is_empty())
            .map(|item| parse_range(item).ok_or_else(|| RankSetError(item.to_owned())));
        let mut runs = runs.collect::<Result<Vec<Range<u32>>, _>>()?;
        runs.sort_by_key(|run| run.start);
        Ok(Self::of_runs(runs))
    }
}

/// Text formats get the written form, and binary ones gaps and lengths.
impl Serialize for RankSet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            return serializer.collect_str(self);
        }
        packed::serialize(&self.gaps_and_lengths(), serializer)
    }
}

impl<'de> Deserialize<'de> for RankSet {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            let text = String::deserialize(deserializer)?;
            return text.parse().map_err(de::Error::custom);
        }
        let (mut last, mut runs) = (0u32, Runs::new());
        packed::for_each(deserializer, |item| {
            next_run(&mut last, item).map(|run| runs.push(run))
        })?;
        Ok(Self(Numbers::of_runs(runs)))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    /// Runs and strides, near and far, so that each form of storage meets each.
    fn mixed() -> impl Strategy<Value = (RankSet, BTreeSet<u32>)> {
        let length = prop_oneof![1..4u32, 1..600u32];
        let piece = (
            prop_oneof![5 => 0..500u32, 1 => 90_000..90_200u32],
            length,
            1..4usize,
        );
        prop::collection::vec(piece, 0..5).prop_map(|pieces| {
            let (mut set, mut plain) = (RankSet::default(), BTreeSet::new());
            for (first, length, stride) in pieces {
                let ranks = (first..first + length).step_by(stride);
                set |= &match stride {
                    1 => RankSet::from(first..first + length),
                    _ => ranks.clone().map(Rank).collect(),
                };
                plain.extend(ranks);
            }
            (set, plain)
        })
    }

    proptest! {
        #[test]
        fn agrees_with_a_plain_set((a, plain_a) in mixed(), (b, plain_b) in mixed()) {
            for (set, plain) in [
                (RankSet::union_of([&a, &b]), &plain_a | &plain_b),
                (&a & &b, &plain_a & &plain_b),
                (&a - &b, &plain_a - &plain_b),
            ] {
                prop_assert!(set.ranges().flatten().eq(plain.iter().copied()));
                prop_assert_eq!((set.len(), set.is_empty()), (plain.len() as u64, plain.is_empty()));
                let ends = [set.first(), set.last()].map(|end| end.map(|rank| rank.0));
                prop_assert_eq!(ends, [plain.first().copied(), plain.last().copied()]);
                prop_assert!((0..1200).all(|rank| set.contains(Rank(rank)) == plain.contains(&rank)));
                prop_assert_eq!(set.is_subset(&a), plain.is_subset(&plain_a));
                prop_assert_eq!(b.is_subset(&set), plain_b.is_subset(&plain));
                prop_assert_eq!(set.is_disjoint(&b), plain.is_disjoint(&plain_b));
                prop_assert_eq!(set == a, plain == plain_a);
                prop_assert_eq!(set.to_string(), RankSet::from_iter(set.iter()).to_string());
                let bytes = postcard::to_stdvec(&set).unwrap();
                prop_assert_eq!(postcard::from_bytes::<RankSet>(&bytes).unwrap(), set);
            }
        }

        #[test]
        fn many_sets_unite_in_any_order(sets in prop::collection::vec(mixed(), 0..40)) {
            let plain = BTreeSet::from_iter(sets.iter().flat_map(|it| &it.1).copied());
            let lists = sets.iter().flat_map(|it| postcard::to_stdvec(&it.0.gaps_and_lengths()));
            let lists = Vec::from_iter(lists.flatten());
            for all in [
                RankSet::union_of(sets.iter().map(|it| &it.0)),
                RankSet::of_lists(&lists, &mut vec![0..1, 5..6]).unwrap(),
            ] {
                prop_assert!(all.ranges().flatten().eq(plain.iter().copied()));
                prop_assert_eq!(all.len(), plain.len() as u64);
                prop_assert_eq!(all.last().map(|rank| rank.0), plain.last().copied());
            }
        }

        #[test]
        fn round_trips_through_text_and_bytes(
            ranks in prop::collection::btree_set(prop_oneof![0..40u32, 0..MAX_RANKS], 0..60)
        ) {
            let set: RankSet = ranks.iter().copied().map(Rank).collect();
            prop_assert!(set.iter().map(|rank| rank.0).eq(ranks));
            prop_assert_eq!(&set.to_string().parse::<RankSet>().unwrap(), &set);
            let bytes = postcard::to_stdvec(&set).unwrap();
            prop_assert_eq!(postcard::from_bytes::<RankSet>(&bytes).unwrap(), set);
        }
    }

    #[test]
    fn reads_sets_as_people_type_them() {
        let set: RankSet = " 7, 0 - 3,2-5,\r\n".parse().unwrap();
        assert_eq!(set.to_string(), "0-5,7");
    }

    #[test]
    fn refuses_what_is_not_a_set() {
        for text in ["x", "3-1", "-1", "1-", "0-4294967295"] {
            assert_eq!(text.parse::<RankSet>(), Err(RankSetError(text.into())));
        }
        let read = |pair: (u32, u32)| {
            let packed = postcard::to_stdvec(&vec![pair]).unwrap();
            postcard::from_bytes::<RankSet>(&postcard::to_stdvec(&packed).unwrap()).ok()
        };
        for pair in [(5, u32::MAX), (u32::MAX, 5), (MAX_RANKS - 1, 1)] {
            assert_eq!(read(pair), None);
        }
        assert_eq!(read((5, 1)), Some(RankSet::from(5..7)));
    }
}
