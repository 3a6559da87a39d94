//! A table of the record.

pub struct PersistentTable;

impl PersistentTable {
    pub const EMPTY: Self = Self;
}
