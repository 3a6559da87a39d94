//! A rank's histories of collective calls.

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::symbols::SymbolRequests;
use whyhang_model::{Rank, Snapshot};

use super::RankRecord;

pub fn add_to(
    _part: &mut Snapshot,
    _rank: Rank,
    _record: &RankRecord,
    _space: &AddressSpace,
    _wanted: &mut SymbolRequests,
) {
}
