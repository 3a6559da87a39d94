//! Collective calls.

use core::ffi::c_int;

use whyhang_recorder_abi::calls::{CollectiveCall, CreatedObject, ObjectKind};
use whyhang_recorder_abi::layout::{ANY, Operation};
use whyhang_recorder_containers::Zeroable;

use super::call::MpiCall;
use crate::record::{self, PathId, with_state};
use crate::sites::with_path;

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
        let reductions = &record::addresses().reductions;
        let reduction = (call.operation).map_or(0, |at| reductions.number(self.handle(at)));
        self.join(handle, root, reduction, bytes);
        self.note_counts(call);
        if self.strict && call.object_kind == ObjectKind::Communicator && call.request.is_none() {
            self.aside().strict_barrier(call.object);
        }
        let (code, was_alone) = match call.makes {
            Some((CreatedObject::Intercommunicator, _)) => self.run_intercomm_create(Self::run),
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
    pub fn join(&mut self, handle: u64, root: i32, reduction: u8, bytes: u64) {
        let mut operation = Operation {
            kind: Operation::COLLECTIVE,
            peer: ANY,
            bytes,
            site: self.arguments.return_address(),
            ..Operation::ZERO
        };
        let signature = (self.thread.slot().call, root, reduction);
        with_path(
            &self.thread,
            self.arguments,
            #[inline(always)]
            |state, path| {
                if path != PathId::EMPTY {
                    operation.site = state.paths.site(path);
                }
                state.bind(&mut operation, handle);
                state.join_collective(&mut operation, signature, path);
            },
        );
        self.thread.slot().operations[0] = operation;
    }
}
