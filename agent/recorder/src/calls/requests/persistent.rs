//! Making partitioned requests and persistent collectives, and marking partitions ready.

use core::ffi::c_int;

use whyhang_recorder_abi::calls::PartitionForm;
use whyhang_recorder_abi::layout::{MpiObject, Operation, PersistentRequest};
use whyhang_recorder_containers::{Zeroable, hash_words};

use crate::calls::call::MpiCall;
use crate::record::{SharedState, with_state};

const NOT_STARTED: u32 = Operation::PERSISTENT | Operation::INACTIVE;

impl MpiCall<'_> {
    #[cold]
    pub fn add_persistent_collective(&mut self, at: usize) {
        let (handle, slot) = (self.handle_at(at), self.thread.slot());
        let operation = Operation {
            handle,
            flags: NOT_STARTED,
            ..slot.operations[0]
        };
        let request = PersistentRequest {
            number: operation.number,
            call: slot.call,
            ..PersistentRequest::ZERO
        };
        with_state(|state| add(state, operation, Some(request)));
    }

    /// Such requests are matched in the order in which they are made.
    pub fn make_partitioned(&mut self) -> c_int {
        let code = self.run();
        if code != 0 {
            return code;
        }
        let (partitions, count) = (self.arguments.int(1).max(0), self.arguments.word(2) as i64);
        let (peer, tag, object) = (self.arguments.int(4), self.arguments.int(5), self.handle(6));
        let elements = count.saturating_mul(partitions.into());
        let mut operation = Operation {
            handle: self.handle_at(8),
            flags: NOT_STARTED,
            bytes: self.abi.bytes(elements, self.arguments.word(3)),
            ..self.operation(Operation::LOCAL)
        };
        let call = self.thread.slot().call;
        with_state(|state| {
            if peer < 0 {
                return state.add_request(operation);
            }
            state.bind(&mut operation, object);
            (operation.peer, operation.tag) = (peer, tag);
            let key = hash_words([operation.object, call.into(), peer as u64, tag as u64]);
            let request = (state.persistent.next_number(key)).map(|number| PersistentRequest {
                number: number.into(),
                call,
                peer,
                tag,
                bytes: operation.bytes,
                partitions: partitions as u32,
                ..PersistentRequest::ZERO
            });
            add(state, operation, request)
        });
        code
    }

    /// Noted first, so that the record errs toward a partition being under way.
    pub fn mark_ready(&mut self, form: PartitionForm) -> c_int {
        let arguments = &self.arguments;
        let handle = self.handle(if form == PartitionForm::One { 1 } else { 2 });
        with_state(|state| {
            let operation = state.request(handle).copied();
            let followed = operation.filter(|it| it.kind == Operation::MATCHED_AHEAD);
            if let Some(request) = followed.and_then(|it| state.persistent.get(it.number)) {
                let (first, last) = (arguments.int(0), request.partitions as i32 - 1);
                let mark = |partition: i32| request.mark_ready(partition as u32);
                match form {
                    PartitionForm::One => [first].into_iter().for_each(mark),
                    PartitionForm::Range => {
                        (first.max(0)..=arguments.int(1).min(last)).for_each(mark)
                    }
                    PartitionForm::List => (0..first.max(0) as usize)
                        .map(|index| arguments.pointer(1).add(4 * index).read())
                        .for_each(mark),
                }
            }
            Some(())
        });
        self.run()
    }
}

fn add(
    state: &mut SharedState,
    mut operation: Operation,
    request: Option<PersistentRequest>,
) -> Option<()> {
    let index = request
        .filter(|_| operation.object != 0)
        .and_then(|request| {
            state.persistent.add(PersistentRequest {
                object: operation.object,
                object_index: operation.object_index,
                site: operation.site,
                ..request
            })
        });
    match index {
        Some(index) => {
            (operation.kind, operation.number) = (Operation::MATCHED_AHEAD, index.into())
        }
        None => {
            operation.kind = Operation::UNKNOWN;
            note_missing(state, &operation);
        }
    }
    state.add_request(operation)
}

pub fn free(state: &mut SharedState, operation: &Operation) {
    if let Some((object, object_index)) = state.persistent.free(operation.number) {
        let forgotten = Operation {
            object,
            object_index,
            ..Operation::ZERO
        };
        note_missing(state, &forgotten);
    }
}

fn note_missing(state: &mut SharedState, operation: &Operation) {
    if let Some(object) = state.object_of(operation) {
        object.flags |= MpiObject::LACKS_REQUESTS;
    }
}
