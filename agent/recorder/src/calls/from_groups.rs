//! Making a communicator from a group.
//!
//! Only the group's members make such a call. So it is the first collective of a placeholder object
//! with those members, and the communicator is made from that.

use core::ffi::c_int;

use whyhang_recorder_abi::calls::CreatedObject;
use whyhang_recorder_abi::layout::{ANY, MpiObject, Operation};
use whyhang_recorder_containers::hash_words;

use super::call::MpiCall;
use super::lifecycle;
use crate::record::{Members, with_state};

/// The largest `MPI_MAX_STRINGTAG_LEN`.
const MAX_STRING_TAG: usize = 1024;

impl MpiCall<'_> {
    /// `MPI_Comm_create_group`.
    pub fn create_group(&mut self) -> c_int {
        let tag = self.arguments.int(2) as u64;
        let placeholder = self.form(self.handle(1), Some(self.handle(0)), tag);
        let code = self.run();
        self.finish(placeholder, code, (CreatedObject::Duplicate, 3), true)
    }

    /// `MPI_Comm_create_from_group`.
    pub fn create_from_group(&mut self) -> c_int {
        let placeholder = self.form(self.handle(0), None, self.string_tag(1));
        let code = self.run_from_session();
        self.finish(placeholder, code, (CreatedObject::Duplicate, 4), true)
    }

    /// `MPI_Intercomm_create_from_groups`. Only the leader knows the other group, so like
    /// `MPI_Intercomm_create`, it is a collective of the local one.
    pub fn create_from_groups(&mut self) -> c_int {
        let placeholder = self.form(self.handle(0), None, self.string_tag(4));
        let (code, was_alone) = self.run_intercomm_create(Self::run_from_session);
        let made = (CreatedObject::Intercommunicator, 7);
        self.finish(placeholder, code, made, was_alone)
    }

    /// After MPI has ended once, members that look finalized may yet come. So the wait proves
    /// nothing.
    fn run_from_session(&mut self) -> c_int {
        let kind = self.thread.slot().operations[0].kind;
        if lifecycle::has_ended_once() {
            self.thread.slot().operations[0].kind = Operation::UNKNOWN;
        }
        let code = self.run();
        self.thread.slot().operations[0].kind = kind;
        code
    }

    pub fn string_tag(&self, at: usize) -> u64 {
        let text = self.arguments.pointer(at);
        let bytes = (0..MAX_STRING_TAG).map(|index| text.add(index).read::<u8>());
        hash_words(bytes.take_while(|&byte| byte != 0).map(u64::from))
    }

    /// Joins the call to a new placeholder, and gives that one's handle.
    fn form(&mut self, group: u64, parent: Option<u64>, tag: u64) -> u64 {
        let ranks = (self.abi.may_have_members(group))
            .then(|| self.abi.world_ranks(group))
            .flatten();
        let members = (ranks.filter(|it| !it.is_empty())).and_then(|it| Members::of(&[&it]));
        let origin = self.thread.slot().call;
        // No handle is the address of a place on the stack.
        let placeholder = self.thread.private().frame as u64;
        with_state(|state| {
            let parent = match parent {
                Some(handle) => state.object(handle).map(|it| (it.id, it.flags)),
                None => Some((origin.into(), 0)),
            };
            if let Some((members, (parent, inherited))) = members.zip(parent) {
                let key = hash_words([parent, members.digest(), tag]);
                let (id, ambiguity) = state.next_id_for_key(key);
                let object = MpiObject {
                    origin,
                    flags: MpiObject::FORMING | inherited & MpiObject::AMBIGUOUS | ambiguity,
                    ..members.into_object(id)
                };
                state.add_object(placeholder, object)?;
            }
            Some(())
        });
        self.join(placeholder, ANY, 0, 0);
        placeholder
    }

    fn finish(
        &mut self,
        placeholder: u64,
        code: c_int,
        (product, at): (CreatedObject, usize),
        was_alone: bool,
    ) -> c_int {
        if code == 0 {
            self.register_created(product, at, was_alone);
        }
        self.forget(placeholder);
        code
    }
}
