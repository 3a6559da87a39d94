//! A table of the record.

pub struct CountTable;

impl CountTable {
    pub const EMPTY: Self = Self;
}
