//! The library counts handles across processes. Counted for each rank, equal ranks look equal.

use std::collections::BTreeMap;

#[derive(Default)]
pub struct HandleNumbers {
    by_handle: BTreeMap<u64, u64>,
    last: u64,
}

impl HandleNumbers {
    pub fn of(&mut self, handle: u64) -> u64 {
        *self.by_handle.entry(handle).or_insert_with(|| {
            self.last += 1;
            self.last
        })
    }

    /// `handles` are all that there are now, in ascending order. No number is given twice.
    pub fn renew(&mut self, handles: &[u64]) {
        (self.by_handle).retain(|handle, _| handles.binary_search(handle).is_ok());
        for &handle in handles {
            self.of(handle);
        }
    }
}
