//! Starting, completing, cancelling and freeing requests.

mod persistent;

use core::ffi::c_int;

use whyhang_recorder_abi::calls::WaitMode;
use whyhang_recorder_abi::layout::{
    FINISHED_REQUEST, MpiObject, Operation, RawArray, RecordHeader,
};

use super::call::MpiCall;
use crate::library::{MpiAbi, Query};
use crate::record::{SharedState, has_flag, has_threads, raise_flag, with_state};
use crate::sys::Pointer;

impl MpiCall<'_> {
    #[inline(always)]
    pub fn complete(&mut self, which: WaitMode, polls: bool) -> c_int {
        let (count, requests) = match which {
            WaitMode::Single | WaitMode::Peek => (1, self.arguments.pointer(0)),
            _ => (
                self.arguments.int(0).max(0) as usize,
                self.arguments.pointer(1),
            ),
        };
        let (abi, first) = (self.abi, self.handle(0));
        // MPI overwrites the handles of those that it completes.
        let handles = &mut self.thread.private().handles;
        if handles.resize(count).is_none() {
            raise_flag(RecordHeader::INCOMPLETE);
            return self.run();
        }
        let convert = |found| match found {
            _ if abi.is_null_request(found) => 0,
            _ if abi.is_finished_request(found) => FINISHED_REQUEST,
            _ => found,
        };
        match which {
            WaitMode::Peek => handles.fill(convert(first)),
            _ => abi.copy_handles(requests, handles, convert),
        }
        // Loading both fields at once would have to wait for the store of the length.
        self.thread.slot().handles = RawArray {
            address: handles.as_ptr() as u64,
            length: count as u64,
        };
        if which == WaitMode::Peek {
            return self.run_or_poll(true);
        }
        if !has_threads() {
            return self.run_completing(which, polls, 0);
        }
        self.aside().run_claiming(which, polls)
    }

    #[inline(never)]
    fn run_claiming(&mut self, which: WaitMode, polls: bool) -> c_int {
        let claimant = self.thread.number();
        let pass = |call: &mut Self, from, to| {
            let handles = &call.thread.private().handles;
            with_state(|state| {
                state.requests.pass_claims(handles, from, to);
                Some(())
            });
        };
        pass(self, 0, claimant);
        let code = self.run_completing(which, polls, claimant);
        pass(self, claimant, 0);
        code
    }

    #[inline(always)]
    fn run_completing(&mut self, which: WaitMode, polls: bool, claimant: u32) -> c_int {
        let (abi, count) = (self.abi, self.thread.private().handles.len());
        let flag = match which {
            WaitMode::Single => 1,
            WaitMode::All => 2,
            _ => 3,
        };
        let statuses = if which == WaitMode::Several {
            4
        } else {
            flag + usize::from(polls)
        };
        let ignored = self.arguments.word(statuses) == abi.status_ignore;
        let handles = &self.thread.private().handles;
        let wants = |state: &mut SharedState| {
            Some(state.needing_status > 0 && may_ask_for_statuses(state, abi, which, handles))
        };
        if ignored && with_state(wants) == Some(true) {
            let own = &mut self.thread.private().statuses;
            if own
                .resize(abi.status_bytes.div_ceil(8) * count.max(1))
                .is_some()
            {
                let address = own.as_mut_ptr() as usize;
                self.arguments.set(statuses, address);
            }
        }
        let code = self.run_or_poll(polls);
        let output = |at| self.arguments.pointer(at).read::<i32>();
        if code != 0 || (polls && which != WaitMode::Several && output(flag) == 0) {
            return code;
        }

        let (finished, indexes) = match which {
            WaitMode::Any => (1, self.arguments.pointer(2)),
            WaitMode::Several => (output(2).max(0) as usize, self.arguments.pointer(3)),
            _ => (count, Pointer(0)),
        };
        let (arguments, mut moved) = (&*self.arguments, false);
        let handles: &[u64] = &self.thread.private().handles;
        with_state(
            #[inline(always)]
            |state| {
                for position in 0..finished {
                    let index = if indexes.0 == 0 {
                        position
                    } else {
                        indexes.add(4 * position).read::<i32>() as usize
                    };
                    if let Some(&handle) = handles.get(index).filter(|&&handle| handle != 0) {
                        let status = || {
                            let first = arguments.pointer(statuses);
                            (first.0 != abi.status_ignore)
                                .then(|| first.add(position * abi.status_bytes))
                        };
                        moved |= finish(state, abi, (handle, claimant), status)?;
                    }
                }
                Some(())
            },
        );
        self.thread.slot().moves += u64::from(moved);
        code
    }

    pub fn start(&mut self, many: bool) -> c_int {
        let count = if many {
            self.arguments.int(0).max(0) as usize
        } else {
            1
        };
        let (abi, requests, site) = (self.abi, self.arguments.pointer(many.into()), self.site());
        let handles = &mut self.thread.private().handles;
        with_state(|state| {
            handles.resize(count)?;
            for (index, handle) in handles.iter_mut().enumerate() {
                *handle = abi.handle_at(requests, index);
                if let Some(mut operation) = state.request(*handle).copied() {
                    (operation.flags, operation.site) =
                        (operation.flags & !Operation::INACTIVE, site);
                    state.start(&mut operation);
                    if operation.kind == Operation::MATCHED_AHEAD {
                        state.persistent.start(operation.number);
                    }
                    *state.request(*handle)? = operation;
                }
            }
            Some(())
        });
        let code = self.run();
        // Open MPI swaps a request for a new one if the library is still using the old one.
        let handles = &self.thread.private().handles;
        with_state(|state| {
            for (index, &before) in handles.iter().enumerate() {
                let handle = abi.handle_at(requests, index);
                if let Some(operation) = (handle != before)
                    .then(|| state.remove_request(before))
                    .flatten()
                {
                    state.add_request(Operation {
                        handle,
                        ..operation
                    })?;
                }
            }
            Some(())
        });
        code
    }

    pub fn cancel(&mut self) -> c_int {
        let handle = self.handle_at(0);
        with_state(|state| {
            if let Some(operation) = state.request(handle) {
                let was_counted = operation.needs_status();
                operation.flags |= Operation::CANCELLED;
                state.needing_status += usize::from(!was_counted);
            }
            Some(())
        });
        self.run()
    }

    pub fn free_request(&mut self) -> c_int {
        let handle = self.handle_at(0);
        with_state(|state| {
            let Some(operation) = state.remove_request(handle) else {
                return Some(());
            };
            if operation.kind == Operation::MATCHED_AHEAD {
                persistent::free(state, &operation);
            } else if operation.has(Operation::PAIRED) {
                state.remove_request(operation.handle_of_send());
            }
            // Whether it will take a message, or has sent one, can no longer be learnt.
            if !operation.has(Operation::INACTIVE)
                && (operation.kind == Operation::RECEIVE || operation.has(Operation::CANCELLED))
                && let Some(object) = state.object_of(&operation)
            {
                object.flags |= MpiObject::UNCOUNTED;
            }
            Some(())
        });
        self.run()
    }
}

#[inline(never)]
fn may_ask_for_statuses(
    state: &mut SharedState,
    abi: &MpiAbi,
    which: WaitMode,
    handles: &[u64],
) -> bool {
    let is_persistent = |&handle: &u64| {
        state
            .request(handle)
            .is_some_and(|operation| operation.has(Operation::PERSISTENT))
    };
    let would_hide = which == WaitMode::All
        && abi.statuses_hide_persistent_errors()
        && handles.iter().any(is_persistent);
    // After an error, the table may describe an earlier owner of a handle.
    !would_hide && !has_flag(RecordHeader::INCOMPLETE)
}

/// Says whether anything was still to be finished.
#[inline(always)]
fn finish(
    state: &mut SharedState,
    abi: &MpiAbi,
    (handle, claimant): (u64, u32),
    status: impl FnOnce() -> Option<Pointer>,
) -> Option<bool> {
    if handle == FINISHED_REQUEST {
        return Some(true);
    }
    let Some((at, stored)) = state.requests.find(handle, claimant) else {
        return Some(true);
    };
    if stored.has(Operation::PERSISTENT | Operation::PAIRED) || stored.needs_status() {
        return finish_unusual(state, abi, at, status());
    }
    let operation = *stored;
    if operation.kind == Operation::RECEIVE {
        state.count_received(&operation, [operation.peer, operation.tag]);
    }
    state.requests.remove(at).map(|()| true)
}

#[inline(never)]
fn finish_unusual(
    state: &mut SharedState,
    abi: &MpiAbi,
    at: usize,
    status: Option<Pointer>,
) -> Option<bool> {
    let stored = state.requests.at(at)?;
    let operation = *stored;
    if operation.has(Operation::INACTIVE) {
        return Some(false);
    } else if operation.has(Operation::PERSISTENT) {
        stored.flags = stored.flags & !Operation::CANCELLED | Operation::INACTIVE;
        state.needing_status -= usize::from(operation.needs_status() && !stored.needs_status());
    } else {
        state.remove_request_at(at);
    }
    let is_paired = operation.has(Operation::PAIRED);
    if is_paired {
        state.remove_request(operation.handle_of_send());
    }
    // Of a pair that was cancelled, either half may have gone through.
    if (status.is_none() || is_paired) && operation.needs_status() {
        state.object_of(&operation)?.flags |= MpiObject::UNCOUNTED;
        return Some(true);
    }
    // This query only reads the status, so it is safe under the lock.
    if operation.has(Operation::CANCELLED)
        && abi.ask::<i32>(Query::WasCancelled, status?.0 as u64)? != 0
    {
        if operation.kind == Operation::SEND {
            state.uncount_send(&operation);
        }
    } else if operation.kind == Operation::RECEIVE {
        let envelope = match operation.needs_status() {
            true => abi.source_and_tag(status?),
            false => [operation.peer, operation.tag],
        };
        state.count_received(&operation, envelope);
    }
    Some(true)
}
