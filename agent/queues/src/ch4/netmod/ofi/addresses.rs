//! MPICH's address table, which has each world rank's `fi_addr_t`.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use whyhang_target::memory::Memory;

use crate::libfabric::{ReadError, require, word};

/// Far more than any machine runs.
const MAX_RANKS: u32 = 1 << 24;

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
}
