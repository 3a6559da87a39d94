//! The collective calls that were made on an object.

/// How many collective calls each object remembers.
pub const HISTORY_LENGTH: usize = 16;

/// One of the latest collective calls on an object.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct HistoryEntry {
    pub call: u32,
    pub root: i32,
    pub site: u64,
}

/// Where an agent finds the call paths and the histories.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct HistoryTables {
    pub address: u64,
}

/// What an object holds of its own history.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ObjectHistory {
    pub address: u64,
}
