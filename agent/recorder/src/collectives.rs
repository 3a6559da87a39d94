//! Collective calls, and the communicators, windows and files that they make.
//!
//! An object's id is a digest of its parent's id, the number of the call that made it, and its
//! members. So all members come to the same one without talking.

use core::ffi::c_int;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use whyhang_recorder_abi::calls::{CallId, CollectiveCall, CreatedObject, ObjectKind};
use whyhang_recorder_abi::layout::{ANY, HistoryEntry, MpiObject, Operation};

use crate::abi::{Abi, Ask};
use crate::dispatch::Call;
use crate::entry::Spelling;
use crate::store::{Array, MemberList, Zeroable};
use crate::thread::with_state;

pub fn mix(words: impl IntoIterator<Item = u64>) -> u64 {
    let stir = |digest: u64, word: u64| {
        let product = u128::from(digest ^ word ^ 0x2d35_8dcc_aa6c_78a5) * 0x8bb8_4b93_962e_acc9;
        (product >> 64) as u64 ^ product as u64
    };
    words.into_iter().fold(0, stir) | 1
}

/// World ranks, own group first.
pub struct Members {
    ranks: Array<i32>,
    local_size: usize,
}

impl Members {
    pub fn of(ranks: &[&[i32]]) -> Option<Self> {
        let mut joined = Array::zeros(ranks.iter().map(|side| side.len()).sum())?;
        joined
            .iter_mut()
            .zip(ranks.iter().copied().flatten())
            .for_each(|(to, from)| *to = *from);
        let local_size = ranks.first()?.len();
        Some(Self {
            ranks: joined,
            local_size,
        })
    }

    /// None if a member is of another job.
    fn of_communicator(abi: &Abi, handle: u64) -> Option<Self> {
        let side = |which| abi.with_group(which, handle, |group| abi.world_ranks(group));
        match abi.ask::<i32>(Ask::IsInter, handle)? {
            0 => Self::of(&[&side(Ask::Group)?]),
            _ => Self::of(&[&side(Ask::Group)?, &side(Ask::RemoteGroup)?]),
        }
    }

    /// The same on both sides of an intercommunicator.
    fn digest(&self) -> u64 {
        let side = |ranks: &[i32]| mix(ranks.iter().map(|&rank| rank as u64));
        let (local, remote) = self.ranks.split_at(self.local_size.min(self.ranks.len()));
        side(local).wrapping_add(side(remote))
    }

    pub fn into_object(self, id: u64) -> MpiObject {
        MpiObject {
            id,
            local_size: self.local_size as u32,
            remote_size: (self.ranks.len() - self.local_size) as u32,
            members: self.ranks.into_address(),
            ..MpiObject::ZERO
        }
    }
}

impl Call<'_> {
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
        if self.strict && call.object_kind == ObjectKind::Communicator && call.request.is_none() {
            self.synchronise(call.object);
        }
        let (code, was_alone) = match call.makes {
            Some((CreatedObject::Bridge, _)) => self.run_bridging(),
            _ => (self.run(), true),
        };
        if code != 0 {
            return code;
        }
        if let Some((product, at)) = call.makes {
            self.adopt(product, at, was_alone);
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
        if call.frees {
            self.forget(handle);
        }
        code
    }

    /// Bridges are numbered as they are made, so those that are made at once may come out in
    /// another order on another rank. Says whether this one was the only one.
    #[cold]
    fn run_bridging(&mut self) -> (c_int, bool) {
        static BEGUN: AtomicU64 = AtomicU64::new(0);
        static ENDED: AtomicU64 = AtomicU64::new(0);
        let ended = ENDED.load(SeqCst);
        let earlier = BEGUN.fetch_add(1, SeqCst);
        let code = self.run();
        let was_alone = earlier == ended && BEGUN.load(SeqCst) == earlier + 1;
        ENDED.fetch_add(1, SeqCst);
        (code, was_alone)
    }

    #[inline(always)]
    fn join(&mut self, handle: u64, root: i32, bytes: u64) {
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

    /// The barrier of `--strict`. It is recorded as a part of the call that it precedes.
    #[cold]
    fn synchronise(&mut self, communicator: usize) {
        let (next, first) = (self.next, self.arguments.word(0));
        // A communicator that we do not know may reach into a job that runs without this.
        if self.thread.slot().operations[0].kind == Operation::COLLECTIVE {
            self.next = Spelling::profiling(CallId::Barrier).next();
            self.arguments.set(0, self.arguments.word(communicator));
            self.run();
            self.arguments.set(0, first);
            self.next = next;
        }
    }

    #[cold]
    fn adopt(&mut self, product: CreatedObject, at: usize, was_alone: bool) {
        let handle = match product {
            CreatedObject::File => self.arguments.pointer(at).read(),
            _ => self.handle_at(at),
        };
        let (made_by, origin) = (self.thread.slot().operations[0], self.thread.slot().call);
        self.disown(handle);
        let is_like_parent = !matches!(product, CreatedObject::Subset | CreatedObject::Bridge);
        let has_lineage = made_by.kind == Operation::COLLECTIVE || product == CreatedObject::Bridge;
        if !has_lineage || handle == self.abi.null_communicator {
            return;
        }
        let members = (!is_like_parent)
            .then(|| Members::of_communicator(self.abi, handle))
            .flatten();
        with_state(|state| {
            let id = mix([made_by.object, made_by.number]);
            let parent = state.object_of(&made_by).copied();
            let mut flags = parent.map_or(0, |parent| parent.flags & MpiObject::AMBIGUOUS);
            let object = match (members, parent) {
                // The two sides of a bridge have different parents, and only leaders know its tag.
                (Some(members), _) if product == CreatedObject::Bridge => {
                    let key = members.digest();
                    let (id, ambiguity) = state.next_in_lineage(key);
                    flags = if was_alone {
                        ambiguity
                    } else {
                        MpiObject::AMBIGUOUS
                    };
                    Some(members.into_object(id))
                }
                (Some(members), _) => {
                    Some(mix([id, members.digest()])).map(|id| members.into_object(id))
                }
                (None, Some(parent)) if is_like_parent => match parent.member_list() {
                    Some(ranks) => {
                        let (local, remote) = ranks.split_at_checked(parent.local_size as usize)?;
                        Members::of(&[local, remote]).map(|members| members.into_object(id))
                    }
                    None => Some(MpiObject {
                        id,
                        local_size: parent.local_size,
                        ..MpiObject::ZERO
                    }),
                },
                _ => None,
            };
            object.map_or(Some(()), |object| {
                state.add_object(
                    handle,
                    MpiObject {
                        origin,
                        flags,
                        ..object
                    },
                )
            })
        });
    }

    /// Only the group's members call it, so it is the first collective of the new communicator.
    pub fn create_group(&mut self) -> c_int {
        let members = self
            .abi
            .world_ranks(self.handle(1))
            .filter(|ranks| !ranks.is_empty());
        let members = members.and_then(|ranks| Members::of(&[&ranks]));
        let (parent, tag, origin) = (
            self.handle(0),
            self.arguments.int(2) as u64,
            self.thread.slot().call,
        );
        // No handle is the address of a place on the stack.
        let stand_in = self.thread.private().frame as u64;
        with_state(|state| {
            if let Some((members, parent)) = members.zip(state.object(parent)) {
                let key = mix([parent.id, members.digest(), tag]);
                let inherited = parent.flags & MpiObject::AMBIGUOUS;
                let (id, ambiguity) = state.next_in_lineage(key);
                let flags = MpiObject::FORMING | inherited | ambiguity;
                state.add_object(
                    stand_in,
                    MpiObject {
                        origin,
                        flags,
                        ..members.into_object(id)
                    },
                )?;
            }
            Some(())
        });
        self.join(stand_in, ANY, 0);
        let code = self.run();
        if code == 0 {
            self.adopt(CreatedObject::Duplicate, 3, true);
        }
        self.forget(stand_in);
        code
    }

    pub fn foreign(&mut self, at: usize) -> c_int {
        let code = self.run();
        if code == 0 {
            self.disown(self.handle_at(at));
        }
        code
    }

    /// A handle that MPI has just given out is not that of an earlier object, even if we have not
    /// seen that one freed.
    fn disown(&self, handle: u64) {
        with_state(|state| {
            state.free_object(handle);
            Some(())
        });
    }

    pub fn name(&mut self) -> c_int {
        let (code, handle, text) = (self.run(), self.handle(0), self.arguments.pointer(1));
        let mut name = [0; 64];
        let bytes = (0..name.len() - 1).map(|index| text.add(index).read::<u8>());
        name.iter_mut()
            .zip(bytes.take_while(|&byte| byte != 0))
            .for_each(|(to, from)| *to = from);
        with_state(|state| {
            state
                .object(handle)
                .into_iter()
                .for_each(|object| object.name = name);
            Some(())
        });
        code
    }

    /// No library makes it wait for the other members, so it has no number among the collectives.
    pub fn free(&mut self) -> c_int {
        let handle = self.handle_at(0);
        let known = with_state(|state| Some(state.object(handle).map(|object| object.id)));
        let code = self.run();
        // Callbacks may use it until the end; by then another thread may have been given its handle.
        with_state(|state| {
            if code == 0 && Some(state.object(handle).map(|object| object.id)) == known {
                state.free_object(handle);
            }
            Some(())
        });
        code
    }

    fn forget(&mut self, handle: u64) {
        let id = self.thread.slot().operations[0].object;
        with_state(|state| {
            if state.object(handle).is_some_and(|object| object.id == id) {
                state.free_object(handle);
            }
            Some(())
        });
    }
}
