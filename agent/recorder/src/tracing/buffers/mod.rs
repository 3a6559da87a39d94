//! Noticing a send buffer that changes, and buffers that overlap, while their requests are pending.
#![allow(unsafe_code)]

mod digest;
mod intervals;
mod layout;

use core::ops::{ControlFlow, Range};

use whyhang_recorder_containers::Zeroable;
use whyhang_trace::{Event, SiteId, Untracked};

use self::digest::digest;
use self::intervals::{Intervals, Node};
pub use self::layout::Layout;
use self::layout::{Run, Steps};
use super::Tracer;
use super::datatypes::Datatype;

/// In arrays of two, the place of what a call sends, and of where it receives.
pub const SENT: usize = 0;
pub const RECEIVED: usize = 1;

/// For comparing one buffer with all that are pending. They take a few milliseconds.
const MAX_STEPS: u64 = 1 << 20;

// SAFETY: they are made of plain numbers.
unsafe impl Zeroable for Run {}
// SAFETY: as above.
unsafe impl Zeroable for Node {}

impl Layout {
    /// Adds so many elements of a datatype.
    #[inline(always)]
    pub fn add(&mut self, datatype: &Datatype, offset: i64, count: i64) -> Option<()> {
        self.repeat(datatype.layout.as_ref()?, offset, count, datatype.extent)
    }
}

pub struct Buffer {
    /// Sorted, and with the addresses of its bytes.
    layout: Layout,
    start: i64,
    end: i64,
    is_pending: bool,
    /// Of what is sent, from when its request started.
    digest: Option<u64>,
}

impl Buffer {
    /// None if it has no bytes.
    #[inline(never)]
    pub fn new(mut layout: Layout) -> Option<Self> {
        layout.sort();
        let bounds = layout.bounds()?;
        Some(Self::with_bounds(layout, bounds))
    }

    #[inline(always)]
    fn with_bounds(layout: Layout, bounds: Range<i64>) -> Self {
        Self {
            layout,
            start: bounds.start,
            end: bounds.end,
            is_pending: false,
            digest: None,
        }
    }
}

/// The bounds of the pending requests' buffers, with the requests' indexes.
pub struct PendingBuffers([Intervals; 2]);

impl PendingBuffers {
    pub const EMPTY: Self = Self([Intervals::EMPTY; 2]);

    /// Whether a buffer on this side could conflict with any.
    #[inline(always)]
    pub fn concern(&self, side: usize) -> bool {
        !self.0[RECEIVED].is_empty() || (side == RECEIVED && !self.0[SENT].is_empty())
    }
}

/// Of two buffers with their sides. A receive often names more room than its message needs, so a send
/// conflicts only with its first byte. Further on, a message that does arrive shows as a change.
fn conflict(buffers: [(&Buffer, usize); 2], steps: &mut Steps) -> Option<bool> {
    match buffers {
        [(sent, SENT), (received, _)] | [(received, _), (sent, SENT)] => {
            (sent.layout).meets(&Layout::of_blocks(&[[received.start, 1]])?, steps)
        }
        [(one, _), (other, _)] => one.layout.meets(&other.layout, steps),
    }
}

enum Overlap {
    /// A request's index, and the side of its buffer.
    With(u32, usize),
    Undecided,
}

impl Tracer {
    /// Adds so many elements at an address. `type_id` has been asked for the datatype.
    #[inline(always)]
    pub fn add_to(&self, layout: &mut Layout, address: i64, elements: (i64, u64)) -> Option<()> {
        match elements {
            (..=0, _) => Some(()),
            (count, datatype) => layout.add(self.datatype(datatype)?, address, count),
        }
    }

    /// The buffer that `fill` lays out. If it cannot, the trace says so.
    #[inline(always)]
    pub fn buffer(
        &mut self,
        site: SiteId,
        fill: impl FnOnce(&Self, &mut Layout) -> Option<()>,
    ) -> Option<Buffer> {
        let mut layout = Layout::EMPTY;
        if fill(self, &mut layout).is_none() {
            self.note_untracked(site, Untracked::Buffer);
            return None;
        }
        Buffer::new(layout)
    }

    /// Of so many elements at an address. Most buffers are one block, which is made in place.
    #[inline(always)]
    pub fn buffer_of(
        &mut self,
        site: SiteId,
        address: i64,
        elements: (i64, u64),
    ) -> Option<Buffer> {
        let block = self.datatype(elements.1).and_then(|datatype| {
            (datatype.layout.as_ref()?).as_one_block(address, elements.0, datatype.extent)
        });
        match block {
            Some(block) => Some(Buffer::with_bounds(
                Layout::of_run(block),
                block.start..block.end(),
            )),
            None => self.scattered_buffer(site, address, elements),
        }
    }

    #[inline(never)]
    fn scattered_buffer(
        &mut self,
        site: SiteId,
        address: i64,
        elements: (i64, u64),
    ) -> Option<Buffer> {
        self.buffer(site, |tracer, layout| {
            tracer.add_to(layout, address, elements)
        })
    }

    #[inline(never)]
    fn find_overlap(&self, buffer: &Buffer, side: usize) -> Option<Overlap> {
        let mut steps = Steps(MAX_STEPS);
        let mut search = |other_side: usize| {
            let mut visit = |index| {
                let other =
                    (self.requests.get(index)).and_then(|it| it.buffers[other_side].as_ref());
                match other
                    .and_then(|other| conflict([(other, other_side), (buffer, side)], &mut steps))
                {
                    Some(false) => ControlFlow::Continue(()),
                    Some(true) => ControlFlow::Break(Overlap::With(index, other_side)),
                    None => ControlFlow::Break(Overlap::Undecided),
                }
            };
            self.pending.0[other_side].search(&(buffer.start..buffer.end), &mut visit)
        };
        search(RECEIVED).or_else(|| (side == RECEIVED).then(|| search(SENT))?)
    }

    /// `later` is the site and the side of the buffer that was looked for.
    #[cold]
    fn note_overlap(&mut self, overlap: Overlap, later: (SiteId, usize)) {
        let Overlap::With(index, side) = overlap else {
            return self.note_untracked(later.0, Untracked::Buffer);
        };
        if let Some(request) = self.requests.get_mut(index) {
            // A change that the receive makes would be the same fault again.
            if let Some(buffer) = &mut request.buffers[side % 2] {
                buffer.digest = None;
            }
            let pending = (request.site, side);
            self.write_overlap(pending, later);
        }
    }

    fn write_overlap(&mut self, pending: (SiteId, usize), later: (SiteId, usize)) {
        let event = Event::BuffersOverlap {
            pending: pending.0,
            pending_receives: pending.1 == RECEIVED,
            later: later.0,
            later_receives: later.1 == RECEIVED,
        };
        self.write_once([1, pending.0, later.0], event);
    }

    /// For a call that blocks.
    #[inline(always)]
    pub fn check_buffer(&mut self, site: SiteId, buffer: Option<&Buffer>, side: usize) {
        if let Some(overlap) = buffer.and_then(|buffer| self.find_overlap(buffer, side)) {
            self.note_overlap(overlap, (site, side));
        }
    }

    /// The two halves of an exchange must be apart as well. Says whether they are not.
    pub fn check_halves(&mut self, site: SiteId, halves: &[Option<Buffer>; 2]) -> bool {
        let [Some(sent), Some(received)] = halves else {
            return false;
        };
        let meet = conflict([(sent, SENT), (received, RECEIVED)], &mut Steps(MAX_STEPS));
        match meet {
            Some(false) => {}
            Some(true) => self.write_overlap((site, SENT), (site, RECEIVED)),
            None => self.note_untracked(site, Untracked::Buffer),
        }
        meet != Some(false)
    }

    /// Checks a request's buffers against the pending ones, and adds them to those.
    #[inline(never)]
    pub fn start_buffers(&mut self, index: u32) -> Option<()> {
        let (site, mut is_overwritten) = (self.requests.get(index)?.site, false);
        for side in [SENT, RECEIVED] {
            let buffer = self.requests.get(index)?.buffers[side].as_ref();
            let buffer = buffer.filter(|_| self.pending.concern(side));
            if let Some(overlap) = buffer.and_then(|buffer| self.find_overlap(buffer, side)) {
                is_overwritten |= side == SENT;
                self.note_overlap(overlap, (site, side));
            }
        }
        let mut is_unreadable = false;
        for (side, buffer) in self.requests.get_mut(index)?.buffers.iter_mut().enumerate() {
            let Some(buffer) = buffer else { continue };
            self.pending.0[side].insert(buffer.start..buffer.end, index)?;
            buffer.is_pending = true;
            if side == SENT && !is_overwritten {
                buffer.digest = digest(&buffer.layout);
                is_unreadable = buffer.digest.is_none();
            }
        }
        if is_unreadable {
            self.note_untracked(site, Untracked::Buffer);
        }
        Some(())
    }

    /// A request's buffers are the program's again. With the site of the call that has completed it,
    /// what it has sent must be as it was.
    #[inline(never)]
    pub fn end_buffers(&mut self, index: u32, completed_at: Option<SiteId>) {
        let Some(request) = self.requests.get_mut(index) else {
            return;
        };
        let (started, mut changed_by) = (request.site, None);
        for (side, buffer) in request.buffers.iter_mut().enumerate() {
            let Some(buffer) = buffer.as_mut().filter(|buffer| buffer.is_pending) else {
                continue;
            };
            self.pending.0[side].remove(buffer.start, index);
            buffer.is_pending = false;
            if let Some(before) = buffer.digest.take() {
                changed_by = completed_at.filter(|_| digest(&buffer.layout) != Some(before));
            }
        }
        if let Some(noticed) = changed_by {
            self.write_once(
                [2, started, noticed],
                Event::BufferChanged { started, noticed },
            );
        }
    }
}
