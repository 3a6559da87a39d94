//! A map to sets of ranks, whose keys stay encoded until all hosts' rows are united.

use std::ops::Range;

use foldhash::HashMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::{ByteBuf, Bytes};

use super::{Keyed, Result, bytes_of};
use crate::{RankSet, rank_table};

#[derive(Serialize, Deserialize)]
pub struct Row<B>(B, RankSet);

pub fn encode(table: Keyed<impl Serialize>) -> Vec<Row<ByteBuf>> {
    Vec::from_iter((table.into_iter()).map(|(key, ranks)| Row(bytes_of(&key), ranks)))
}

#[derive(Default)]
pub struct Table(HashMap<Box<[u8]>, Union>);

struct Union {
    ranks: RankSet,
    /// A column gets one rank from each of its hosts. Sorting those once is cheaper than finding
    /// the place of each.
    single_runs: Vec<Range<u32>>,
}

impl Table {
    pub fn add(&mut self, rows: Vec<Row<&Bytes>>) {
        for Row(key, ranks) in rows {
            let Some(known) = self.0.get_mut(&key[..]) else {
                let single_runs = Vec::new();
                self.0.insert(key[..].into(), Union { ranks, single_runs });
                continue;
            };
            match ranks.as_one_run() {
                Some(run) => known.single_runs.push(run),
                None => known.ranks |= &ranks,
            }
        }
    }

    /// In the order of the keys.
    pub fn decode<K: Ord + DeserializeOwned>(self) -> Result<Vec<(K, RankSet)>> {
        let rows = self.0.into_iter().map(|(key, mut all)| {
            all.single_runs.sort_unstable_by_key(|run| run.start);
            all.ranks |= &RankSet::of_runs(all.single_runs);
            Ok((postcard::from_bytes(&key)?, all.ranks))
        });
        rows.collect::<Result<_>>().map(rank_table::sorted)
    }
}
