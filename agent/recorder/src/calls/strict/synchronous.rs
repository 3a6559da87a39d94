//! Synchronous sends from a copy of the message, which can outlive the program's request.

use core::ffi::c_int;

use whyhang_recorder_abi::calls::CallId;
use whyhang_recorder_containers::{Array, RawBuffer, Zeroable};

use super::helpers::{abi, address, checked, library, out_of_memory};
use crate::library::Query;
use crate::sys::{self, Pointer, SpinLock};

/// The first six arguments of a send.
#[derive(Clone, Copy)]
pub struct SendArguments {
    pub buffer: usize,
    pub count: usize,
    pub datatype: usize,
    pub peer: usize,
    pub tag: usize,
    pub communicator: usize,
}

/// A synchronous send that is under way. Its request is zero if there is none.
#[derive(Clone, Copy)]
pub struct SynchronousSend {
    pub request: u64,
    pub copy: RawBuffer,
}

// SAFETY: it is made of plain numbers.
#[allow(unsafe_code)]
unsafe impl Zeroable for SynchronousSend {}

/// The sends that the program has given up waiting for. They are tested in turn, to free their
/// copies.
struct Abandoned {
    sends: Array<SynchronousSend>,
    turn: usize,
}

static ABANDONED: SpinLock<Abandoned> = SpinLock::new(Abandoned {
    sends: Array::EMPTY,
    turn: 0,
});

impl SynchronousSend {
    pub fn begin(message: SendArguments, request: Pointer) -> Result<Self, c_int> {
        (0..2).for_each(|_| Self::test_abandoned());
        let (abi, communicator) = (abi(), message.communicator);
        let (mut copy, mut size, mut used) = (RawBuffer::NONE, 0i32, 0i32);
        let mut code = Ok(());
        if message.count as i32 != 0 {
            let (count, datatype) = (message.count, message.datatype);
            let words = [count, datatype, communicator, address(&mut size)];
            checked(abi.function(Query::PackSize).call(words))?;
            copy = RawBuffer::new(size as usize).ok_or_else(out_of_memory)?;
            code = checked(abi.function(Query::Pack).call([
                message.buffer,
                count,
                datatype,
                copy.address(),
                size as usize,
                address(&mut used),
                communicator,
            ]));
        }
        let send = |()| {
            checked(library(CallId::Issend).call([
                copy.address(),
                used as usize,
                abi.packed as usize,
                message.peer,
                message.tag,
                communicator,
                request.0,
            ]))
        };
        code.and_then(send).inspect_err(|_| copy.free())?;
        let request = abi.handle_at(request, 0);
        Ok(Self { request, copy })
    }

    pub fn is_complete(self) -> bool {
        let mut flag = 0i32;
        let words = [
            self.request as usize,
            address(&mut flag),
            abi().status_ignore,
        ];
        library(CallId::Request_get_status).call(words) != 0 || flag != 0
    }

    pub fn abandon(self) {
        ABANDONED.with(|table| table.sends.push(self));
    }

    fn next_abandoned() -> Option<Self> {
        ABANDONED.with(|table| {
            table.turn = (table.turn + 1).checked_rem(table.sends.len())?;
            table.sends.swap_remove(table.turn)
        })
    }

    fn test_abandoned() {
        if let Some(mut send) = Self::next_abandoned() {
            let mut flag = 0i32;
            let request = address(&mut send.request);
            library(CallId::Test).call([request, address(&mut flag), abi().status_ignore]);
            match flag {
                0 => send.abandon(),
                _ => send.copy.free(),
            }
        }
    }
}

/// Tests the abandoned sends until all are complete, or for this many nanoseconds.
pub fn await_abandoned(timeout: u64) {
    let start = sys::nanoseconds();
    while ABANDONED.with(|table| !table.sends.is_empty())
        && sys::nanoseconds().wrapping_sub(start) < timeout
    {
        SynchronousSend::test_abandoned();
    }
}

/// For the calls that wait for, or complain of, requests that are still held. The copies have to
/// stay.
pub fn free_abandoned() {
    while let Some(mut send) = SynchronousSend::next_abandoned() {
        library(CallId::Request_free).call([address(&mut send.request)]);
    }
}
