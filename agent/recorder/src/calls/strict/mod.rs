//! `--strict`, which makes standard sends synchronous and puts a barrier before collectives.
//!
//! Most libraries never cancel a send, so a wait for a cancelled one returns only because the
//! message was buffered. That wait is allowed to, and must here too, though the send has been made
//! synchronous. So the message goes from a copy, and a send that is cancelled or freed goes on
//! without the program. A persistent request stays inactive, with such a send for each start.
//!
//! All this lies between the dispatcher and the library. The record has the program's own handles.

mod helpers;
mod replacements;
mod sends;
mod synchronous;

pub use replacements::begin;
use whyhang_recorder_abi::calls::{CallForm, CallId};
use whyhang_recorder_abi::layout::Operation;

use self::helpers::object_id;
use super::call::MpiCall;
use crate::library::MpiSymbol;
use crate::sys::{self, Function};

/// No library buffers a larger message unless it is told to, so those are left as they are.
const MAX_COPY: u64 = 256 << 10;

impl MpiCall<'_> {
    /// What makes this standard send synchronous, unless it has to stay as it is.
    #[cold]
    pub fn synchronous_send(&self, form: CallForm) -> Option<Function> {
        // A buffer on a GPU may be one that only the network can read.
        let can_copy = || match self.bytes(1) {
            0 => self.arguments.int(1) == 0,
            bytes => bytes <= MAX_COPY && sys::is_readable(self.arguments.word(0)),
        };
        let function = match form {
            CallForm::Blocking => {
                return Some(self.symbol.as_call(CallId::Ssend).next())
                    .filter(|next| next.exists());
            }
            _ if self.arguments.int(3) < 0 || !can_copy() => return None,
            CallForm::Immediate => replacements::nonblocking_send::<false> as *const (),
            CallForm::Persistent => object_id(self.handle(5))
                .map(|_| replacements::nonblocking_send::<true> as *const ())?,
        };
        Some(Function::at(function as usize))
    }

    /// It is recorded as a part of the call that it precedes.
    #[cold]
    pub fn strict_barrier(&mut self, communicator: usize) {
        let (next, first) = (self.next, self.arguments.word(0));
        // A communicator that we do not know may reach into a job that runs without this.
        if self.thread.slot().operations[0].kind == Operation::COLLECTIVE {
            self.next = MpiSymbol::profiling(CallId::Barrier).next();
            self.arguments.set(0, self.arguments.word(communicator));
            self.run();
            self.arguments.set(0, first);
            self.next = next;
        }
    }
}
