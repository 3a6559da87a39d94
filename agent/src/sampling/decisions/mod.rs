//! Answering divergences: the branches that can have decided them, and one rank's values.

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_model::{Rank, Snapshot};
use whyhang_protocol::DecisionQuery;

use super::thread::UnwoundThread;
use crate::python::PythonReader;

/// Shared by all ranks of a host, which have the same code.
pub struct DecisionRequest {}

impl DecisionRequest {
    /// Source files are read only as far as `owner` may.
    pub fn new(_query: &DecisionQuery, _owner: Option<u32>) -> Self {
        Self {}
    }
}

#[derive(Default)]
pub struct DecisionReader {}

impl DecisionReader {
    /// Called for each thread of each sample, once the rank runs again.
    pub fn note(
        &mut self,
        _request: &DecisionRequest,
        _thread: &UnwoundThread,
        _python: &PythonReader,
    ) {
    }

    /// Adds `decisions`, and the excerpts of their lines.
    pub fn add_to(
        &self,
        _request: &DecisionRequest,
        _space: &AddressSpace,
        _part: &mut Snapshot,
        _rank: Rank,
    ) {
    }
}
