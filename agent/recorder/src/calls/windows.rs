//! One-sided synchronisation.
//!
//! Locks and epochs are kept as requests under synthetic handles. Posting and completing an epoch
//! are counted as messages on the window, which starting and waiting receive.

use core::ffi::c_int;

use whyhang_recorder_abi::calls::{FlushLevel, RmaCall};
use whyhang_recorder_abi::layout::{ANY, Operation};
use whyhang_recorder_containers::hash_words;

use super::call::MpiCall;
use crate::library::Query;
use crate::record::{SharedState, with_state};

const POSTED: i32 = 0;
const COMPLETED: i32 = 1;
const LOCKED: i32 = 2;
/// The least that an access counts for, as each may be a message.
const ELEMENT_BYTES: u64 = 64;

/// Real handles have the top bit clear.
fn synthetic_handle(window: u64, purpose: i32, index: i32) -> u64 {
    hash_words([window, purpose as u64, index as u64]) | 1 << 63
}

/// The lock on this target, or else that on all targets.
fn covering_lock(state: &mut SharedState, window: u64, peer: i32) -> Option<&mut Operation> {
    let [own, of_all] = [peer, ANY].map(|peer| synthetic_handle(window, LOCKED, peer));
    let handle = state.request(own).map_or(of_all, |_| own);
    state.request(handle)
}

/// The operations of an open epoch.
fn epoch(state: &mut SharedState, window: u64, tag: i32) -> impl Iterator<Item = Operation> {
    (0..).map_while(move |index| state.request(synthetic_handle(window, tag, index)).copied())
}

impl MpiCall<'_> {
    pub fn lock(&mut self, all: bool) -> c_int {
        let (peer, assertion, window) = match all {
            true => (ANY, self.arguments.int(0), self.handle(1)),
            false => (self.arguments.int(1), self.arguments.int(2), self.handle(3)),
        };
        if (all || peer >= 0) && assertion & self.abi.lock_unchecked == 0 {
            let is_exclusive = !all && self.arguments.int(0) == self.abi.lock_exclusive;
            let flags = if is_exclusive {
                Operation::EXCLUSIVE
            } else {
                0
            };
            let handle = synthetic_handle(window, LOCKED, peer);
            self.begin(
                0,
                Operation {
                    peer,
                    flags,
                    handle,
                    ..self.operation(Operation::LOCK)
                },
                window,
            );
            with_state(|state| state.add_request(self.thread.slot().operations[0]));
        }
        self.run()
    }

    /// Adds its bytes to the lock that covers it, since a flush may take long for them alone.
    pub fn access(&mut self, call: RmaCall) -> c_int {
        let (peer, window) = (self.arguments.int(call.target), self.handle(call.window));
        let bytes = call.data.map_or(ELEMENT_BYTES, |at| self.bytes(at));
        with_state(|state| {
            if let Some(lock) =
                covering_lock(state, window, peer).filter(|_| peer >= 0 && bytes > 0)
            {
                lock.bytes = lock.bytes.saturating_add(bytes.max(ELEMENT_BYTES));
            }
            Some(())
        });
        self.run()
    }

    /// A library may take the lock only now.
    pub fn flush(&mut self, all: bool, completion: FlushLevel) -> c_int {
        let (peer, window) = match all {
            true => (ANY, self.handle(0)),
            false => (self.arguments.int(0), self.handle(1)),
        };
        // `MPI_PROC_NULL` may have the number that stands for all targets here.
        if !all && peer < 0 {
            return self.run();
        }
        let asked = with_state(|state| Some(covering_lock(state, window, peer).copied())).flatten();
        if let Some(lock) = asked {
            self.thread.slot().operations[0] = lock;
        }
        let code = self.run();
        let own = synthetic_handle(window, LOCKED, peer);
        let flushed = asked.map_or(0, |lock| lock.bytes);
        with_state(|state| {
            match (completion, state.request(own)) {
                (FlushLevel::Unlock, _) => drop(state.remove_request(own)),
                // Without an access, a flush need not reach the target.
                (FlushLevel::AtTarget, Some(lock)) if flushed > 0 => {
                    lock.bytes = lock.bytes.saturating_sub(flushed);
                    lock.flags |= if all { 0 } else { Operation::GRANTED };
                }
                _ => {}
            }
            Some(())
        });
        code
    }

    pub fn open_epoch(&mut self, exposes: bool) -> c_int {
        let (abi, group, window) = (self.abi, self.handle(0), self.handle(2));
        let peers = abi.with_group(Query::WindowGroup, window, |members| {
            abi.translate(group, members)
        });
        let (tag, flags) = if exposes {
            (COMPLETED, 0)
        } else {
            (POSTED, Operation::DEFERRABLE)
        };
        let awaited = Operation {
            tag,
            flags,
            ..self.operation(Operation::RECEIVE)
        };
        with_state(|state| {
            for (&peer, index) in peers?.iter().zip(0..) {
                let mut awaited = Operation {
                    peer,
                    handle: synthetic_handle(window, tag, index),
                    ..awaited
                };
                state.bind(&mut awaited, window);
                state.start(&mut awaited);
                state.add_request(awaited)?;
                if exposes {
                    state.start(&mut Operation {
                        kind: Operation::SEND,
                        tag: POSTED,
                        ..awaited
                    });
                }
            }
            Some(())
        });
        if !exposes {
            self.await_epoch(window, tag);
        }
        self.run()
    }

    pub fn close_epoch(&mut self, exposes: bool, polls: bool) -> c_int {
        let (window, tag) = (self.handle(0), if exposes { COMPLETED } else { POSTED });
        self.await_epoch(window, tag);
        let handles = &self.thread.private().handles;
        with_state(|state| {
            for &handle in handles.iter().filter(|_| !exposes) {
                let awaited = *state.request(handle)?;
                state.start(&mut Operation {
                    kind: Operation::SEND,
                    tag: COMPLETED,
                    ..awaited
                });
            }
            Some(())
        });
        let code = self.run_or_poll(polls);
        if !polls || self.arguments.pointer(1).read::<i32>() != 0 {
            self.thread.slot().moves += 1;
            let handles = &self.thread.private().handles;
            with_state(|state| {
                for &handle in handles.iter() {
                    let awaited = state.remove_request(handle)?;
                    state.count_received(&awaited, [awaited.peer, tag]);
                }
                Some(())
            });
        }
        code
    }

    fn await_epoch(&mut self, window: u64, tag: i32) {
        let handles = &mut self.thread.private().handles;
        with_state(|state| {
            handles.resize(epoch(state, window, tag).count())?;
            (handles.iter_mut().zip(epoch(state, window, tag)))
                .for_each(|(handle, awaited)| *handle = awaited.handle);
            Some(())
        });
        self.thread.slot().handles = self.thread.private().handles.as_raw();
    }
}
