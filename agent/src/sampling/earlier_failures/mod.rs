//! The failure that a rank has met and not yet died of, such as an exception in flight.

pub mod signals;

use whyhang_debuginfo::symbols::SymbolRequests;
use whyhang_model::{Rank, Snapshot};

use super::thread::UnwoundThread;

#[derive(Default)]
pub struct EarlierFailureReader {}

impl EarlierFailureReader {
    /// Called for each thread of each sample, once the rank runs again.
    pub fn note(&mut self, _thread: &UnwoundThread, _wanted: &mut SymbolRequests) {}

    pub fn add_to(&self, _part: &mut Snapshot, _rank: Rank) {}
}
