//! A receive whose request lies on a stack, as that of Open MPI's `MPI_Recv` does. Once its message
//! has begun to arrive, nothing in the worker need point to it.

use std::ops::Range;

use memchr::memmem;
use whyhang_target::memory::{Copies, Memory};

use super::TaggedEntry;
use super::expected::matched_receive;
use super::fields::{unsigned, word};
use super::layout::{WorkerLayout, request};

/// The usual limit of a stack's size. Of a larger one the deepest part is searched.
const MAX_SEARCHED_BYTES: u64 = 8 << 20;

impl WorkerLayout {
    /// `stack` has no request that is on a queue. It changes all the time, so it is searched through
    /// `unverified`, and only the request is read through `memory`.
    pub fn matched_on_stack(
        &self,
        unverified: &impl Memory,
        memory: &impl Memory,
        worker: u64,
        stack: Range<u64>,
    ) -> Option<TaggedEntry> {
        let length = (stack.end.saturating_sub(stack.start)).min(MAX_SEARCHED_BYTES);
        let (mut copy, pointer) = (Copies::default(), worker.to_le_bytes());
        let bytes = unverified.bytes(stack.start, length as usize);
        let fields = Vec::from_iter(memmem::find_iter(&bytes, &pointer));
        copy.insert(stack.start, bytes);
        let mut addresses = (fields.into_iter())
            .map(|offset| (stack.start + offset as u64).wrapping_sub(self.receive_worker));
        let address = addresses.find(|&address| self.is_matched(&copy, address))?;
        matched_receive(memory, self, address).ok()
    }

    /// The requests of earlier calls lie there too, in part overwritten. All of those were complete.
    fn is_matched(&self, memory: &impl Memory, address: u64) -> bool {
        let flags = unsigned(memory, address, request::FLAGS);
        let mask = word(
            memory,
            address.wrapping_add(self.receive_tag),
            request::MASK,
        );
        flags.is_ok_and(|flags| flags & !request::OPTIONAL == request::TAGGED_RECEIVE)
            && memory.array(address.wrapping_add(request::STATUS)) == Some([0])
            && mask.is_ok_and(|mask| mask.leading_ones() > 0 && mask.trailing_ones() > 0)
            && matched_receive(memory, self, address).is_ok()
    }
}
