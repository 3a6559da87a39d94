//! The table of partitioned requests and persistent collectives.
#![allow(unsafe_code)]

use whyhang_recorder_abi::layout::{MAX_PERSISTENT_REQUESTS, PersistentRequest};
use whyhang_recorder_arch::order_stores;
use whyhang_recorder_containers::{Map, Slab};

use super::header::header;

/// Other ranks may still wait for a request that this one has freed.
const REMEMBERED_FREED: usize = 64;
const MAX_KEYS: usize = 1 << 14;

pub struct PersistentTable {
    requests: Slab<PersistentRequest, MAX_PERSISTENT_REQUESTS>,
    /// How many partitioned requests have been made under each key.
    counts_by_key: Map,
    freed: [u32; REMEMBERED_FREED],
    freed_count: usize,
}

impl PersistentTable {
    pub const EMPTY: Self = Self {
        requests: Slab::EMPTY,
        counts_by_key: Map::EMPTY,
        freed: [0; REMEMBERED_FREED],
        freed_count: 0,
    };

    pub fn next_number(&mut self, key: u64) -> Option<u32> {
        let earlier = self.counts_by_key.get(key);
        (earlier.is_some() || self.counts_by_key.len() < MAX_KEYS).then_some(())?;
        let number = earlier.unwrap_or(0).checked_add(1)?;
        self.counts_by_key.insert(key, number).map(|_| number)
    }

    pub fn add(&mut self, request: PersistentRequest) -> Option<u32> {
        let index = self.requests.insert(request);
        order_stores();
        // SAFETY: whoever has the state is the only one to write this field.
        unsafe { (*header()).persistent = self.requests.items.as_raw() };
        index
    }

    pub fn get(&mut self, index: u64) -> Option<&mut PersistentRequest> {
        self.requests.get(index as u32)
    }

    pub fn start(&mut self, index: u64) {
        if let Some(request) = self.get(index) {
            request.starts += 1;
            (request.ready, request.ready_bits) = (0, Default::default());
        }
    }

    /// Gives the object of the earlier request that is forgotten for it, with that object's index.
    pub fn free(&mut self, index: u64) -> Option<(u64, u32)> {
        self.freed_count += 1;
        let place = &mut self.freed[self.freed_count % REMEMBERED_FREED];
        let oldest = core::mem::replace(place, index as u32);
        let request = self.requests.get(oldest)?;
        let object = (core::mem::take(&mut request.object), request.object_index);
        self.requests.release(oldest);
        Some(object)
    }
}
