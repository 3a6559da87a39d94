//! The arrays that one traced call works in.
#![allow(unsafe_code)]

use whyhang_recorder_abi::layout::MAX_THREADS;
use whyhang_recorder_containers::{Array, Zeroable, leak};
use whyhang_trace::{Data, RequestId};

use super::Tracer;
use super::requests::Request;
use crate::record::ThreadSlot;

/// For each slot. A table of the values themselves would take room in the recorder's file.
static mut SCRATCH: [Option<&'static mut Scratch>; MAX_THREADS] = [const { None }; _];

/// One of the requests that a call was given.
#[derive(Clone, Copy)]
pub struct GivenRequest {
    /// As the program has it.
    pub handle: u64,
    /// What the library gets in its place, or zero.
    pub shared: u64,
    pub id: RequestId,
    /// In the table of requests, or zero.
    pub index: u32,
    pub is_active: bool,
}

impl GivenRequest {
    /// None if it is unknown, or gone.
    #[inline(always)]
    pub fn request<'a>(&self, tracer: &'a mut Tracer) -> Option<&'a mut Request> {
        (tracer.requests.get_mut(self.index)).filter(|it| it.id == self.id && it.id != 0)
    }
}

// SAFETY: it is made of plain numbers, and of `false`.
unsafe impl Zeroable for GivenRequest {}

pub struct Scratch {
    is_in_use: bool,
    pub requests: Array<GivenRequest>,
    pub ids: Array<RequestId>,
    pub statuses: Array<u64>,
    /// What a collective sends, and receives.
    pub amounts: [Array<Data>; 2],
}

impl Scratch {
    const NEW: Self = Self {
        is_in_use: false,
        requests: Array::EMPTY,
        ids: Array::EMPTY,
        statuses: Array::EMPTY,
        amounts: [Array::EMPTY; 2],
    };

    /// None if the slot's last call has not given it back, since it was left by a jump, or if
    /// there is no memory.
    #[inline(always)]
    pub fn take(thread: &ThreadSlot) -> Option<&'static mut Self> {
        let index = (thread.number() as usize - 1) % MAX_THREADS;
        // SAFETY: a slot has one call at a time, and an earlier call's reference is gone.
        let place = unsafe { &mut *(&raw mut SCRATCH).cast::<Option<&mut Self>>().add(index) };
        let scratch = match place {
            Some(scratch) => scratch,
            None => place.insert(leak(Self::NEW)?),
        };
        (!core::mem::replace(&mut scratch.is_in_use, true)).then_some(scratch)
    }

    #[inline(always)]
    pub fn give_back(&mut self) {
        self.is_in_use = false;
    }
}
