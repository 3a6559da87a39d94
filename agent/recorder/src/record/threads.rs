//! Each thread's slots in the record.
#![allow(unsafe_code)]

use core::cell::UnsafeCell;
use core::ops::Range;
use core::sync::atomic::{Ordering, compiler_fence};

use whyhang_recorder_abi::layout::{CallSlot, MAX_THREADS, RecordHeader};
use whyhang_recorder_arch as arch;
use whyhang_recorder_containers::Array;

use super::header::{header, raise_flag};
use super::lock::{Shared, holds_lock, lock, unlock};
use crate::sys;
use crate::sys::Arguments;

static PRIVATE: Shared<[PrivateSlot; MAX_THREADS]> =
    Shared(UnsafeCell::new([const { PrivateSlot::NEW }; MAX_THREADS]));

/// The part of a slot that agents do not read.
pub struct PrivateSlot {
    /// Where the current call's arguments lie on the stack; zero between calls.
    pub frame: usize,
    /// The slot for calls from callbacks, plus one.
    nested: usize,
    /// The thread's own stack. It ends at zero until it is first needed.
    stack: Range<usize>,
    pub handles: Array<u64>,
    pub statuses: Array<u64>,
}

impl PrivateSlot {
    const NEW: Self = Self {
        frame: 0,
        nested: 0,
        stack: 0..0,
        handles: Array::EMPTY,
        statuses: Array::EMPTY,
    };
}

/// One of the calling thread's slots, with its private part.
#[repr(C)]
pub struct ThreadSlot(*mut CallSlot, *mut PrivateSlot);

impl ThreadSlot {
    fn at(index: usize) -> Self {
        let slots = header().wrapping_add(1).cast::<CallSlot>();
        Self(
            slots.wrapping_add(index),
            PRIVATE.0.get().cast::<PrivateSlot>().wrapping_add(index),
        )
    }

    #[inline(always)]
    pub fn current() -> Option<Self> {
        // SAFETY: the two words are this thread's alone, and hold zeros or an earlier result.
        let own = unsafe { &mut *arch::thread_local_words().cast::<Self>() };
        if own.0.is_null() {
            *own = Self::at(claim(0)?);
        }
        Some(Self(own.0, own.1))
    }

    #[inline(always)]
    pub fn is_first(&self) -> bool {
        self.1 == Self::at(0).1
    }

    /// The same slot. Only one of the two may be in use at a time.
    #[inline(always)]
    pub fn copy(&self) -> Self {
        Self(self.0, self.1)
    }

    /// Of its slot, from 1 on.
    pub fn number(&self) -> u32 {
        ((self.0 as usize - Self::at(0).0 as usize) / size_of::<CallSlot>()) as u32 + 1
    }

    pub fn nested(&mut self) -> Option<Self> {
        if self.private().nested == 0 {
            self.private().nested = claim(self.slot().depth + 1)? + 1;
        }
        let mut nested = Self::at(self.private().nested - 1);
        nested.private().stack = self.private().stack.clone();
        Some(nested)
    }

    #[inline(always)]
    pub fn slot(&mut self) -> &mut CallSlot {
        // SAFETY: only this thread writes to it, and its index came from `claim`.
        unsafe { &mut *self.0 }
    }

    #[inline(always)]
    pub fn private(&mut self) -> &mut PrivateSlot {
        // SAFETY: as above.
        unsafe { &mut *self.1 }
    }

    #[inline(always)]
    pub fn stack(&self) -> Range<usize> {
        // SAFETY: as above, and the reference ends here.
        let stack = unsafe { &mut (*self.1).stack };
        if stack.end == 0 {
            *stack = sys::own_stack().unwrap_or(1..1);
        }
        stack.clone()
    }

    /// Those of the call that is under way.
    pub fn arguments(&mut self) -> Option<&Arguments> {
        // SAFETY: the frame is on this thread's stack, above the caller's.
        unsafe { (self.private().frame as *const Arguments).as_ref() }
    }

    /// An agent may look at any instant, so none of the recorder's stores may pass this one.
    #[inline(always)]
    pub fn set_inside(&mut self, inside: bool) {
        // Only the library's own stores lie on the other side.
        let order = |is_recorders_side| match is_recorders_side {
            true => arch::order_stores(),
            false => compiler_fence(Ordering::SeqCst),
        };
        order(inside);
        // SAFETY: a plain store that the compiler may not drop.
        unsafe { (&raw mut self.slot().inside).write_volatile(inside.into()) };
        order(!inside);
    }
}

/// A fresh slot, or that of a thread that has ended.
#[cold]
fn claim(depth: u32) -> Option<usize> {
    (!holds_lock()).then_some(())?;
    let take = || {
        // SAFETY: the lock is held, and no thread owns the slot that is written to.
        let threads = unsafe { &mut (*header()).threads };
        let ended = (0..*threads as usize)
            .find(|&index| !sys::thread_exists(ThreadSlot::at(index).slot().tid));
        let index = ended.or(Some(*threads as usize).filter(|&next| next < MAX_THREADS))?;
        let mut thread = ThreadSlot::at(index);
        (thread.private().frame, thread.private().nested) = (0, 0);
        thread.private().stack = 0..0;
        (thread.slot().tid, thread.slot().depth, thread.slot().inside) = (sys::tid(), depth, 0);
        arch::order_stores();
        *threads = (*threads).max(index as u64 + 1);
        Some(index)
    };
    lock();
    let index = take();
    unlock();
    if index.is_none() {
        raise_flag(RecordHeader::INCOMPLETE);
    }
    index
}
