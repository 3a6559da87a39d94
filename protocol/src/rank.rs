//! World ranks and sets of them.

use std::fmt;
use std::ops::{BitAnd, BitOrAssign, Range, RangeInclusive, Sub};
use std::str::FromStr;

use range_set_blaze::RangeSetBlaze;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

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

/// A set of world ranks, written as `0-5,7`. Its cost follows its ranges, not its ranks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RankSet(RangeSetBlaze<u32>);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a rank or a range of ranks below {MAX_RANKS}; write sets like 0-5,7")]
pub struct RankSetError(String);

impl RankSet {
    pub fn len(&self) -> u64 {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, rank: Rank) -> bool {
        self.0.contains(rank.0)
    }

    pub fn is_subset(&self, other: &Self) -> bool {
        self.0.is_subset(&other.0)
    }

    pub fn is_disjoint(&self, other: &Self) -> bool {
        self.0.is_disjoint(&other.0)
    }

    pub fn insert(&mut self, rank: Rank) {
        self.0.insert(rank.0);
    }

    pub fn first(&self) -> Option<Rank> {
        self.0.first().map(Rank)
    }

    pub fn last(&self) -> Option<Rank> {
        self.0.last().map(Rank)
    }

    /// The length of a table that has an entry for each of these ranks.
    pub fn end(&self) -> usize {
        self.last().map_or(0, |last| last.index() + 1)
    }

    pub fn iter(&self) -> impl Iterator<Item = Rank> + '_ {
        self.0.iter().map(Rank)
    }

    pub fn ranges(&self) -> impl ExactSizeIterator<Item = RangeInclusive<u32>> + '_ {
        self.0.ranges()
    }

    pub fn union_of<'a>(sets: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut all = Self::default();
        for set in sets {
            all |= set;
        }
        all
    }
}

impl From<Rank> for RankSet {
    fn from(rank: Rank) -> Self {
        Self::from_iter([rank])
    }
}

impl From<Range<u32>> for RankSet {
    fn from(range: Range<u32>) -> Self {
        let last = range.end.checked_sub(1);
        Self(last.map(|last| range.start..=last).into_iter().collect())
    }
}

impl FromIterator<Rank> for RankSet {
    fn from_iter<I: IntoIterator<Item = Rank>>(ranks: I) -> Self {
        Self(ranks.into_iter().map(|rank| rank.0).collect())
    }
}

impl BitOrAssign<&RankSet> for RankSet {
    fn bitor_assign(&mut self, other: &RankSet) {
        self.0 |= &other.0;
    }
}

impl BitAnd for &RankSet {
    type Output = RankSet;

    fn bitand(self, other: Self) -> RankSet {
        RankSet(&self.0 & &other.0)
    }
}

impl Sub for &RankSet {
    type Output = RankSet;

    fn sub(self, other: Self) -> RankSet {
        RankSet(&self.0 - &other.0)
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
            (first <= last && last < MAX_RANKS).then_some(first..=last)
        };
        text.split(',')
            .map(str::trim)
            .filter(|item| !item.is_empty())
            .map(|item| parse_range(item).ok_or_else(|| RankSetError(item.to_owned())))
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

/// Text formats get the written form. Binary ones get (distance, length - 1) pairs, which keep a
/// strided set at two bytes a rank.
impl Serialize for RankSet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            return serializer.collect_str(self);
        }
        let mut previous = 0;
        serializer.collect_seq(self.ranges().map(|range| {
            let (first, last) = range.into_inner();
            (first - std::mem::replace(&mut previous, last), last - first)
        }))
    }
}

impl<'de> Deserialize<'de> for RankSet {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            let text = String::deserialize(deserializer)?;
            return text.parse().map_err(de::Error::custom);
        }
        let mut last = 0u32;
        Vec::<(u32, u32)>::deserialize(deserializer)?
            .into_iter()
            .map(|(distance, extra)| {
                let first = last.checked_add(distance)?;
                last = first.checked_add(extra)?;
                (last < MAX_RANKS).then_some(first..=last)
            })
            .collect::<Option<_>>()
            .map(Self)
            .ok_or_else(|| de::Error::custom("rank out of range"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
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
        let overflowing = postcard::to_stdvec(&vec![(5u32, u32::MAX)]).unwrap();
        assert!(postcard::from_bytes::<RankSet>(&overflowing).is_err());
    }
}
