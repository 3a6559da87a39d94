//! A map to sets of ranks, whose keys and ranks stay encoded until all hosts' rows are united.

use foldhash::HashMap;
use postcard::Error::DeserializeBadEncoding;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::{ByteBuf, Bytes};
use smallvec::SmallVec;

use super::{Keyed, Result, bytes_of};
use crate::{RankSet, rank_table};

/// So that a few bytes cannot ask for much memory.
const MAX_SHARED_BYTES: usize = 1024;
/// For all rows of a part together. It is what a frame could hold if nothing were shared.
const MAX_TOTAL_SHARED_BYTES: usize = 256 << 20;

#[derive(Serialize, Deserialize)]
pub struct Row<B> {
    /// How many bytes its key has in common with that of the row before. Ranks that spin in one MPI
    /// call have dozens of stacks, which differ only at their ends.
    shared: usize,
    rest_of_key: B,
    ranks: B,
}

pub fn encode<K: Serialize>(table: Keyed<K>) -> Vec<Row<ByteBuf>> {
    encode_with(table, |key| bytes_of(&key).into_vec())
}

pub fn encode_with<K>(table: Keyed<K>, encode_key: impl Fn(K) -> Vec<u8>) -> Vec<Row<ByteBuf>> {
    let mut previous = Vec::new();
    Vec::from_iter(table.into_iter().map(|(key, ranks)| {
        let key = encode_key(key);
        let pairs = previous.iter().zip(&key).take(MAX_SHARED_BYTES);
        let shared = pairs.take_while(|(a, b)| a == b).count();
        previous = key;
        Row {
            shared,
            rest_of_key: previous[shared..].to_vec().into(),
            ranks: bytes_of(&ranks.gaps_and_lengths()),
        }
    }))
}

/// Each host adds a few ranks to many large sets. Finding the place of each would be a cache miss,
/// so a set is made only at the end, from one list of ranks after another.
#[derive(Default)]
pub struct Table(HashMap<Box<[u8]>, SmallVec<[u8; 16]>>);

impl Table {
    pub fn add(&mut self, rows: Vec<Row<&Bytes>>) -> Result<()> {
        let total = (rows.iter()).fold(0usize, |sum, row| sum.saturating_add(row.shared));
        if total > MAX_TOTAL_SHARED_BYTES {
            return Err(DeserializeBadEncoding);
        }
        let mut key = Vec::new();
        for row in rows {
            if row.shared > key.len().min(MAX_SHARED_BYTES) {
                return Err(DeserializeBadEncoding);
            }
            key.truncate(row.shared);
            key.extend_from_slice(row.rest_of_key);
            match self.0.get_mut(&key[..]) {
                Some(lists) => lists.extend_from_slice(row.ranks),
                None => _ = self.0.insert(key[..].into(), row.ranks[..].into()),
            }
        }
        Ok(())
    }

    pub fn decode<K: Ord + DeserializeOwned>(self) -> Result<Vec<(K, RankSet)>> {
        self.decode_with(|key| postcard::from_bytes(key))
    }

    /// In the order of the keys.
    pub fn decode_with<K: Ord>(
        self,
        decode_key: impl Fn(&[u8]) -> Result<K>,
    ) -> Result<Vec<(K, RankSet)>> {
        let mut runs = Vec::new();
        let rows = self.0.into_iter().map(|(key, lists)| {
            let ranks = RankSet::of_lists(&lists, &mut runs).ok_or(DeserializeBadEncoding)?;
            Ok((decode_key(&key)?, ranks))
        });
        rows.collect::<Result<_>>().map(rank_table::sorted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Rank;

    fn decode(rows: &[Row<ByteBuf>]) -> Result<Vec<(String, RankSet)>> {
        let (bytes, mut table) = (bytes_of(&rows), Table::default());
        table.add(postcard::from_bytes(&bytes)?)?;
        table.decode()
    }

    #[test]
    fn long_keys_share_only_so_much_and_a_row_cannot_claim_more() {
        let row = |rank: u32| (format!("{rank:3000}"), RankSet::from(Rank(rank)));
        let mut rows = encode([0, 1].map(row).into());
        assert_eq!(rows[1].shared, MAX_SHARED_BYTES);
        assert_eq!(decode(&rows).unwrap(), [0, 1].map(row));
        assert!(decode(&rows[1..]).is_err());
        rows[1].shared += 1;
        assert!(decode(&rows).is_err());
    }

    #[test]
    fn many_short_rows_cannot_ask_for_more_than_a_frame_holds() {
        let row = |shared, rest: &'static [u8]| Row {
            shared,
            rest_of_key: Bytes::new(rest),
            ranks: Bytes::new(&[]),
        };
        let most = MAX_TOTAL_SHARED_BYTES / MAX_SHARED_BYTES;
        for (count, is_taken) in [(2, true), (most + 1, false)] {
            let later = (0..count).map(|_| row(MAX_SHARED_BYTES, &[]));
            let rows = [row(0, &[0; MAX_SHARED_BYTES])].into_iter().chain(later);
            assert_eq!(Table::default().add(rows.collect()).is_ok(), is_taken);
        }
    }

    #[test]
    fn ranks_that_are_cut_off_or_out_of_range_are_refused() {
        for ranks in [
            ByteBuf::from([2, 0, 0]),
            bytes_of(&vec![(crate::MAX_RANKS, 0)]),
        ] {
            let mut rows = encode([("key", RankSet::default())].into());
            rows[0].ranks = ranks;
            assert!(decode(&rows).is_err());
        }
    }
}
