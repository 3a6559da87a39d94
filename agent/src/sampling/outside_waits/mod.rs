//! The file, process or lock that a thread waits for outside MPI.

use whyhang_debuginfo::symbols::SymbolRequests;
use whyhang_model::{Rank, Snapshot};

use super::thread::UnwoundThread;

#[derive(Default)]
pub struct OutsideWaitReader {}

impl OutsideWaitReader {
    /// Called for each thread of each sample, once the rank runs again.
    pub fn note(&mut self, _thread: &UnwoundThread, _wanted: &mut SymbolRequests) {}

    pub fn add_to(&self, _part: &mut Snapshot, _rank: Rank) {}
}
