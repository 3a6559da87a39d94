//! What a collective call sends to each member, and expects from each.

use whyhang_recorder_abi::calls::CollectiveCall;

use super::call::MpiCall;

impl MpiCall<'_> {
    /// Called when the call has its number, before it runs.
    #[inline(always)]
    pub fn note_counts(&mut self, _call: &CollectiveCall) {}

    /// Called when it has succeeded, and its request or its new object is in the tables.
    #[inline(always)]
    pub fn after_collective(&mut self, _call: &CollectiveCall) {}
}
