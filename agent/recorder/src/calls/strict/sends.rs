//! The table of the program's nonblocking sends, by their handles.

use whyhang_recorder_containers::{Map, Slab, Zeroable};

use super::helpers::abi;
use super::synchronous::{SendArguments, SynchronousSend};
use crate::library::Query;
use crate::sys::SpinLock;

const MAX_SENDS: usize = 1 << 24;

#[derive(Clone, Copy)]
pub struct StrictSend {
    /// The program's. Unless the send is persistent, that is the transfer's request.
    pub handle: u64,
    pub message: SendArguments,
    /// For a persistent send, the id of its communicator. Otherwise zero.
    pub object: u64,
    /// Its communicator has no other rank.
    pub is_single_rank: bool,
    pub transfer: SynchronousSend,
    /// After `MPI_Cancel`, a request that is complete and was not cancelled.
    pub placeholder: u64,
    /// Its place among the requests of the current call.
    pub position: usize,
}

// SAFETY: it is made of plain numbers.
#[allow(unsafe_code)]
unsafe impl Zeroable for StrictSend {}

struct SendTable {
    by_handle: Map,
    sends: Slab<StrictSend, MAX_SENDS>,
}

static SENDS: SpinLock<SendTable> = SpinLock::new(SendTable {
    by_handle: Map::EMPTY,
    sends: Slab::EMPTY,
});

impl StrictSend {
    pub fn new(handle: u64, message: SendArguments) -> Self {
        let ask = |what| abi().ask::<i32>(what, message.communicator as u64);
        let is_single_rank = ask(Query::Size) == Some(1) && ask(Query::IsInter) == Some(0);
        Self {
            handle,
            message,
            is_single_rank,
            ..Self::ZERO
        }
    }

    /// It is out of the table while MPI has it, since MPI may then give its handle to another
    /// thread.
    pub fn take(handle: u64) -> Option<Self> {
        SENDS.with(|table| {
            let index = table.by_handle.remove(handle)?;
            table.sends.release(index);
            table.sends.get(index).copied()
        })
    }

    pub fn keep(self) {
        // Without memory for this, it is a plain synchronous send whose copy is never freed.
        SENDS.with(|table| {
            table
                .by_handle
                .insert(self.handle, table.sends.insert(self)?)
        });
    }

    pub fn is_persistent(&self) -> bool {
        self.object != 0
    }

    /// What MPI is asked about in place of the program's handle.
    pub fn awaited(&self) -> u64 {
        match (self.placeholder, self.transfer.request) {
            (0, 0) => self.handle,
            (0, request) | (request, _) => request,
        }
    }
}
