//! Collective calls.

use core::ffi::c_int;

use whyhang_recorder_abi::calls::{CollectiveCall, CreatedObject, ObjectKind};
use whyhang_recorder_abi::layout::{ANY, HistoryEntry, Operation};

use super::call::MpiCall;
use crate::record::with_state;

impl MpiCall<'_> {
    #[inline(always)]
    pub fn collective(&mut self, call: &CollectiveCall) -> c_int {
        let handle = match (call.object_kind, call.frees) {
            (ObjectKind::File, true) => self.arguments.pointer(call.object).read(),
            (ObjectKind::File, false) => self.arguments.word(call.object) as u64,
            (_, true) => self.handle_at(call.object),
            (_, false) => self.handle(call.object),
        };
        let root = call.root.map_or(ANY, |at| self.arguments.int(at));
        // On an intercommunicator, a negative root means that the data arguments are ignored.
        let bytes = call
            .data
            .filter(|_| call.root.is_none() || root >= 0)
            .map_or(0, |at| self.bytes(at));
        self.join(handle, root, bytes);
        self.note_counts(call);
        if self.strict && call.object_kind == ObjectKind::Communicator && call.request.is_none() {
            self.strict_barrier(call.object);
        }
        let (code, was_alone) = match call.makes {
            Some((CreatedObject::Intercommunicator, _)) => self.run_intercomm_create(),
            _ => (self.run(), true),
        };
        if code != 0 {
            return code;
        }
        if let Some((product, at)) = call.makes {
            self.register_created(product, at, was_alone);
        }
        if let Some(at) = call.request {
            let operation = Operation {
                handle: self.handle_at(at),
                ..self.thread.slot().operations[0]
            };
            if !self.abi.is_finished_request(operation.handle) {
                with_state(|state| state.add_request(operation));
            }
        }
        self.after_collective(call);
        if call.frees {
            self.forget(handle);
        }
        code
    }

    /// Gives the call its number among the collectives of an object.
    #[inline(always)]
    pub fn join(&mut self, handle: u64, root: i32, bytes: u64) {
        let operation = Operation {
            bytes,
            ..self.operation(Operation::COLLECTIVE)
        };
        let slot = self.thread.slot();
        let entry = HistoryEntry {
            call: slot.call,
            root,
            site: operation.site,
        };
        slot.operations[0] = operation;
        with_state(|state| {
            state.bind(&mut slot.operations[0], handle);
            state.join_collective(&mut slot.operations[0], entry);
            Some(())
        });
    }
}
