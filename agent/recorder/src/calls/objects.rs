//! Making, naming and freeing communicators, windows and files.
//!
//! An object's id is a digest of its parent's id, the number of the call that made it, and its
//! members. So all members come to the same one without talking.

use core::ffi::c_int;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use whyhang_recorder_abi::calls::CreatedObject;
use whyhang_recorder_abi::layout::{MpiObject, Operation};
use whyhang_recorder_containers::{Zeroable, hash_words};

use super::call::MpiCall;
use crate::record::{MemberList, Members, with_state};

impl MpiCall<'_> {
    /// Intercommunicators are numbered as they are made, so those that are made at once may come
    /// out in another order on another rank. Says whether this one was the only one.
    #[cold]
    pub fn run_intercomm_create(&mut self, run: fn(&mut Self) -> c_int) -> (c_int, bool) {
        static BEGUN: AtomicU64 = AtomicU64::new(0);
        static ENDED: AtomicU64 = AtomicU64::new(0);
        let ended = ENDED.load(SeqCst);
        let earlier = BEGUN.fetch_add(1, SeqCst);
        let code = run(self);
        let was_alone = earlier == ended && BEGUN.load(SeqCst) == earlier + 1;
        ENDED.fetch_add(1, SeqCst);
        (code, was_alone)
    }

    #[cold]
    pub fn register_created(&mut self, product: CreatedObject, at: usize, was_alone: bool) {
        let handle = match product {
            CreatedObject::File => self.arguments.pointer(at).read(),
            _ => self.handle_at(at),
        };
        let (made_by, origin) = (self.thread.slot().operations[0], self.thread.slot().call);
        self.drop_stale_handle(handle);
        let is_like_parent = !matches!(
            product,
            CreatedObject::Subset | CreatedObject::Intercommunicator
        );
        let has_id =
            made_by.kind == Operation::COLLECTIVE || product == CreatedObject::Intercommunicator;
        if !has_id || handle == self.abi.null_communicator {
            return;
        }
        let members = (!is_like_parent)
            .then(|| Members::of_communicator(self.abi, handle))
            .flatten();
        with_state(|state| {
            let id = hash_words([made_by.object, made_by.number]);
            let parent = state.object_of(&made_by).copied();
            let mut flags = parent.map_or(0, |parent| parent.flags & MpiObject::AMBIGUOUS);
            let object = match (members, parent) {
                // Its two sides have different parents, and only their leaders know its tag.
                (Some(members), _) if product == CreatedObject::Intercommunicator => {
                    let key = members.digest();
                    let (id, ambiguity) = state.next_id_for_key(key);
                    flags = if was_alone {
                        ambiguity
                    } else {
                        MpiObject::AMBIGUOUS
                    };
                    Some(members.into_object(id))
                }
                (Some(members), _) => {
                    Some(hash_words([id, members.digest()])).map(|id| members.into_object(id))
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
            object.map_or(Some(()), |mut object| {
                if product == CreatedObject::Duplicate && object.remote_size == 0 {
                    object.full_history.original_index = made_by.object_index;
                }
                state.add_object(
                    handle,
                    MpiObject {
                        origin,
                        site: made_by.site,
                        flags,
                        ..object
                    },
                )
            })
        });
    }

    /// A call that gives a communicator whose members are not followed.
    pub fn foreign(&mut self, at: usize) -> c_int {
        let code = self.run();
        if code == 0 {
            self.drop_stale_handle(self.handle_at(at));
        }
        code
    }

    /// A handle that MPI has just given out is not that of an earlier object, even if we have not
    /// seen that one freed.
    fn drop_stale_handle(&self, handle: u64) {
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
        // Callbacks may use it until the end; by then another thread may have been given its
        // handle.
        with_state(|state| {
            if code == 0 && Some(state.object(handle).map(|object| object.id)) == known {
                state.free_object(handle);
            }
            Some(())
        });
        code
    }

    pub fn forget(&mut self, handle: u64) {
        let id = self.thread.slot().operations[0].object;
        with_state(|state| {
            if state.object(handle).is_some_and(|object| object.id == id) {
                state.free_object(handle);
            }
            Some(())
        });
    }
}
