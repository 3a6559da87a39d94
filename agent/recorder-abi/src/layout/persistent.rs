//! Partitioned requests and persistent collectives, which are matched when they are made.

/// Further ones are not followed.
pub const MAX_PERSISTENT_REQUESTS: usize = 4096;
/// Of later partitions, it is only known how many are ready.
pub const LISTED_PARTITIONS: usize = 1024;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct PersistentRequest {
    /// Zero in an unused entry.
    pub object: u64,
    /// The number of the collective call that made it. For a partitioned request, it counts those
    /// with the same direction, peer and tag.
    pub number: u64,
    pub site: u64,
    pub starts: u64,
    pub bytes: u64,
    pub call: u32,
    /// The recorder's own.
    pub object_index: u32,
    pub peer: i32,
    pub tag: i32,
    pub partitions: u32,
    /// How many have been marked ready since the latest start, and a bit for each.
    pub ready: u32,
    pub ready_bits: [u64; LISTED_PARTITIONS / 64],
}

impl PersistentRequest {
    pub fn mark_ready(&mut self, partition: u32) {
        let bit = 1 << (partition % 64);
        match self.ready_bits.get_mut(partition as usize / 64) {
            _ if partition >= self.partitions => return,
            Some(word) if *word & bit != 0 => return,
            Some(word) => *word |= bit,
            None => {}
        }
        self.ready = self.ready.saturating_add(1);
    }

    pub fn first_unready(&self) -> Option<u32> {
        let mut listed = 0..self.partitions.min(LISTED_PARTITIONS as u32);
        listed.find(|&at| self.ready_bits[at as usize / 64] & 1 << (at % 64) == 0)
    }
}
