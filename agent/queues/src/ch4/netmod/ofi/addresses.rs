//! MPICH's address table, which has each world rank's `fi_addr_t`.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use whyhang_target::memory::Memory;

use crate::libfabric::{ReadError, require, table, word};

/// Far more than any machine runs.
const MAX_RANKS: u32 = 1 << 24;
/// In MPICH 5's entry, the pointer to the addresses of all of a rank's endpoints.
const ALL_ADDRESSES: u64 = 16;

#[derive(Serialize, Deserialize)]
pub struct AddressTableLayout {
    /// The link-time address of the pointer to the table.
    pub variable: u64,
    /// Where the table has the number of its entries.
    pub size: u64,
    /// The first entry. Each starts with the address of the rank's first endpoint.
    pub entries: u64,
    /// Up to 32 KiB, since a build with UCX leaves room for its endpoints.
    pub stride: u64,
}

pub struct AddressTable<'a, M> {
    layout: &'a AddressTableLayout,
    memory: &'a M,
    start: u64,
    size: u32,
    /// By their addresses, the ranks whose entries have been read.
    ranks: HashMap<u64, u32>,
    is_read: Vec<bool>,
    unread: u32,
    /// The rank at each address of the endpoints after the first, once that has been asked for.
    further: Option<Vec<u32>>,
}

impl AddressTableLayout {
    pub fn open<'a, M: Memory>(
        &'a self,
        memory: &'a M,
        bias: u64,
    ) -> Result<AddressTable<'a, M>, ReadError> {
        let table = word(memory, self.variable, bias)?;
        let size = word(memory, table, self.size)? as u32;
        require((1..=MAX_RANKS).contains(&size))?;
        Ok(AddressTable {
            layout: self,
            memory,
            start: table.wrapping_add(self.entries),
            size,
            ranks: HashMap::new(),
            is_read: vec![false; size as usize],
            unread: size,
            further: None,
        })
    }
}

impl<M: Memory> AddressTable<'_, M> {
    fn entry(&self, rank: u32) -> u64 {
        (self.start).wrapping_add(self.layout.stride.wrapping_mul(rank.into()))
    }

    /// Addresses are numbered in the order of ranks, after the rank itself or the first of each node.
    /// So a search downward from the same number reads few entries of a large table.
    pub fn rank_at(&mut self, address: u64) -> Result<Option<u32>, ReadError> {
        let after = address.min((self.size - 1).into()) as u32 + 1;
        for rank in (0..after).rev().chain((after..self.size).rev()) {
            if self.unread == 0 || self.ranks.contains_key(&address) {
                break;
            }
            if !std::mem::replace(&mut self.is_read[rank as usize], true) {
                self.unread -= 1;
                let found = word(self.memory, self.entry(rank), 0)?;
                require(self.ranks.insert(found, rank).is_none())?;
            }
        }
        Ok(self.ranks.get(&address).copied())
    }

    /// As `rank_at`, for an address that an endpoint after the first of `endpoints` uses.
    ///
    /// MPICH 4 has a rank's addresses in its entry, and MPICH 5 points to them. A calibration job
    /// has one endpoint, so neither is taken unless it gives every address to exactly one rank.
    pub fn further_rank_at(&mut self, address: u64, endpoints: usize) -> Option<u32> {
        if self.further.is_none() {
            let pointed_to =
                self.invert(endpoints, |entry| word(self.memory, entry, ALL_ADDRESSES));
            let ranks = pointed_to.or_else(|| self.invert(endpoints, Ok));
            self.further = Some(ranks.unwrap_or_default());
        }
        self.further.as_ref()?.get(address as usize).copied()
    }

    fn invert(
        &self,
        endpoints: usize,
        addresses_of: impl Fn(u64) -> Result<u64, ReadError>,
    ) -> Option<Vec<u32>> {
        let count = endpoints.checked_mul(self.size as usize);
        let mut ranks = vec![None; count.filter(|&it| it <= MAX_RANKS as usize)?];
        for rank in 0..self.size {
            let start = addresses_of(self.entry(rank)).ok()?;
            for address in table(self.memory, start, endpoints).ok()? {
                *ranks.get_mut(address as usize)? = Some(rank);
            }
        }
        ranks.into_iter().collect()
    }
}
