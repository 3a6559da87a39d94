//! The sending or the receiving half of a point-to-point call.

use core::ffi::c_int;

use whyhang_trace::{ANY, Envelope, Event, INVALID, ObjectKind, PROC_NULL, SiteId, Status};

use super::{TracedCall, end_call, update};
use crate::sys::Pointer;
use crate::tracing::Tracer;
use crate::tracing::buffers::Buffer;

/// One direction of a call, before its handles have been looked up.
#[derive(Clone, Copy)]
pub struct Half {
    pub address: i64,
    pub elements: (i64, u64),
    pub communicator: u64,
    /// As the library gets them, so a forced source is not `ANY`.
    pub peer: i32,
    pub tag: i32,
}

impl Half {
    #[inline(always)]
    pub fn envelope(&self, tracer: &Tracer, wildcard: u64) -> Envelope {
        Envelope {
            communicator: (tracer.objects).id(ObjectKind::Communicator, self.communicator),
            peer: if wildcard == 0 { self.peer } else { ANY },
            tag: self.tag,
        }
    }

    #[inline(always)]
    pub fn buffer(&self, tracer: &mut Tracer, site: SiteId) -> Option<Buffer> {
        (self.peer != PROC_NULL).then_some(())?;
        tracer.buffer_of(site, self.address, self.elements)
    }

    /// For a call that blocks.
    #[inline(always)]
    pub fn check(&self, tracer: &mut Tracer, site: SiteId, side: usize) {
        if tracer.pending.concern(side) {
            let buffer = self.buffer(tracer, site);
            tracer.check_buffer(site, buffer.as_ref(), side);
        }
    }

    #[inline(always)]
    pub fn expected(&self) -> Status {
        Status {
            source: self.peer,
            tag: self.tag,
        }
    }
}

impl TracedCall<'_, '_> {
    #[inline(always)]
    pub(super) fn rank(&self, at: usize) -> i32 {
        match self.int(at) {
            rank @ 0.. => rank,
            rank if rank == self.call.abi.null_process => PROC_NULL,
            rank if self.call.abi.is_any_source(rank) => ANY,
            _ => INVALID,
        }
    }

    /// From the positions of a buffer, which has its count and datatype after it, and of a peer,
    /// which has its tag after it.
    #[inline(always)]
    pub(super) fn half(&self, buffer: usize, peer: usize, communicator: usize) -> Half {
        Half {
            address: self.call.arguments.word(buffer) as i64,
            elements: self.elements(buffer + 1),
            communicator: self.call.handle(communicator),
            peer: self.rank(peer),
            tag: match self.int(peer + 1) {
                tag @ 0.. => tag,
                tag if tag == self.call.abi.constants().any_tag => ANY,
                _ => INVALID,
            },
        }
    }

    /// Runs a call that finds a message, and says which that was if it has.
    #[inline(always)]
    pub(super) fn run_matching(&mut self, status: usize, half: &Half) -> (c_int, Status) {
        let (abi, mut own_status) = (self.call.abi, [0u64; 4]);
        if half.peer == PROC_NULL || (half.peer != ANY && half.tag != ANY) {
            return (self.run(), half.expected());
        }
        if self.call.arguments.word(status) == abi.status_ignore {
            (self.call.arguments).set(status, own_status.as_mut_ptr() as usize);
        }
        let status = Pointer(self.call.arguments.word(status));
        let code = self.run();
        let [source, tag] = abi.source_and_tag(status);
        (code, Status { source, tag })
    }

    #[inline(never)]
    pub(super) fn run_receiving(&mut self, site: SiteId, status: usize, half: &Half) -> c_int {
        let (code, status) = self.run_matching(status, half);
        update(|tracer| {
            if code == 0 {
                tracer.write(Event::Matched(status));
            }
            end_call(tracer, site, code);
        });
        code
    }
}
