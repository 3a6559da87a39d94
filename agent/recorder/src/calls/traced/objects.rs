//! Making, naming and freeing communicators, windows, files and operations, and ending MPI.

use core::ffi::c_int;

use whyhang_recorder_abi::calls::{CallId, CreatedObject};
use whyhang_recorder_containers::hash_words;
use whyhang_trace::{
    Amounts, Collective, CollectiveKind, Event, Form, ObjectKind, SiteId, TraceState, UNKNOWN,
};

use super::{TracedCall, end_call, update, write};
use crate::library::datatypes::MAX_NAME_BYTES;
use crate::library::{MpiAbi, world};
use crate::record::{self, ThreadSlot, with_state};
use crate::sites::with_path;
use crate::sys::{self, Arguments};
use crate::tracing::objects::{Creation, Detail, Key, MemberRanks, Origin};
use crate::tracing::{stand_ins, with_tracer};

/// The handle in the variable that argument `at` points to. A file's is a pointer in every ABI.
pub(super) fn handle_in(abi: &MpiAbi, arguments: &Arguments, kind: ObjectKind, at: usize) -> u64 {
    match kind {
        ObjectKind::File => arguments.pointer(at).read(),
        _ => abi.handle_at(arguments.pointer(at), 0),
    }
}

/// Called before the call runs. It lacks the new handle.
pub(super) fn prepare_creation(
    (abi, thread, arguments): (&MpiAbi, &ThreadSlot, &Arguments),
    site: SiteId,
    (kind, at): (ObjectKind, usize),
) -> Creation {
    let (variable, caller) = (arguments.word(at), arguments.return_address() as usize);
    // What a helper's local variable or a binding's temporary held has been copied from there.
    let callers = (thread.stack().contains(&variable))
        .then(|| {
            with_path(thread, arguments, |state, path| {
                state.paths.callers_digest(path)
            })
        })
        .flatten();
    let is_from_binding = !record::addresses().program.contains(&caller)
        && sys::module_of(caller).is_none_or(|module| module.is(&["libmpi", "MPI."]));
    Creation {
        site,
        kind,
        handle: 0,
        origin: Origin {
            variable: variable as u64,
            callers: callers.unwrap_or(0),
        },
        overwritten: (!is_from_binding).then(|| handle_in(abi, arguments, kind, at)),
    }
}

/// Once `MPI_Init` has been recorded.
#[cold]
pub fn add_predefined_communicators(abi: &MpiAbi) {
    for (handle, name) in [(abi.world, "MPI_COMM_WORLD"), (abi.own, "MPI_COMM_SELF")] {
        let (key, name) = (Key::of(ObjectKind::Communicator, handle), name.as_bytes());
        let Some(members) = MemberRanks::of(handle) else {
            continue;
        };
        with_tracer(|tracer| {
            if tracer.objects.get(key).is_none() {
                let (object, detail) = (
                    tracer.objects.next_id(),
                    Detail::Members(members.membership()?),
                );
                (tracer.objects).insert(key, object, Origin::default(), detail)?;
                tracer.write_members(object, Some(&members));
                tracer.write_rare(Event::Name { object, name });
            }
            Some(())
        });
    }
}

impl TracedCall<'_, '_> {
    fn prepare(&self, site: SiteId, kind: ObjectKind, at: usize) -> Creation {
        let call = &self.call;
        prepare_creation((call.abi, &call.thread, call.arguments), site, (kind, at))
    }

    #[cold]
    pub(super) fn prepare_creation(
        &self,
        site: SiteId,
        product: CreatedObject,
        at: usize,
    ) -> Creation {
        let kind = match product {
            CreatedObject::Window => ObjectKind::Window,
            CreatedObject::File => ObjectKind::File,
            _ => ObjectKind::Communicator,
        };
        self.prepare(site, kind, at)
    }

    /// For a communicator, window or file that the record has just added.
    #[cold]
    pub(super) fn add_with_members(&self, creation: Creation, at: usize) {
        let handle = handle_in(self.call.abi, self.call.arguments, creation.kind, at);
        if handle == self.call.abi.null_communicator {
            return;
        }
        let members = MemberRanks::of(handle);
        let membership = members.as_ref().and_then(MemberRanks::membership);
        update(|tracer| {
            let detail = membership.map_or(Detail::None, Detail::Members);
            let object = tracer.add_object(Creation { handle, ..creation }, detail);
            tracer.write_members(object, members.as_ref());
        });
    }

    /// Such a call is the first collective of an object that stands for the group.
    #[cold]
    pub(super) fn create_from_group(&mut self, group: usize, at: usize) -> Option<c_int> {
        let (site, members) = (self.site()?, self.members_of_group(group));
        let creation = self.prepare(site, ObjectKind::Communicator, at);
        update(|tracer| {
            let object = tracer.objects.next_id();
            tracer.write_members(object, members.as_ref());
            tracer.write_rare(Event::Collective(Collective {
                site,
                kind: CollectiveKind::Create,
                form: Form::Blocking,
                object,
                root: None,
                reduction: None,
                in_place: false,
                sent: Amounts::Ignored,
                received: Amounts::Ignored,
                assertion: 0,
                request: 0,
            }));
        });
        let code = self.run_blocking(site);
        if code == 0 {
            self.add_with_members(creation, at);
        }
        Some(code)
    }

    fn members_of_group(&self, at: usize) -> Option<MemberRanks> {
        let (abi, group, call) = (
            self.call.abi,
            self.call.handle(at),
            self.call.symbol.index(),
        );
        let ranks = abi
            .may_have_members(group)
            .then(|| abi.world_ranks(group))??;
        let (parent, tag) = match call {
            _ if call == CallId::Comm_create_group as usize => (
                MemberRanks::of(self.call.handle(0))?.identity,
                self.int(2) as u64,
            ),
            _ if call == CallId::Comm_create_from_group as usize => (1, self.call.string_tag(1)),
            _ => (1, self.call.string_tag(4)),
        };
        let words = ranks.iter().map(|&rank| rank as u64);
        let key = hash_words([call as u64, parent, tag].into_iter().chain(words));
        // A rank that is not in the group gets no communicator, and waits for nobody.
        let is_member = ranks.contains(&record::rank_and_size().0);
        let (id, flags) = with_state(|state| Some(is_member.then(|| state.next_id_for_key(key))))??;
        Some(MemberRanks {
            identity: if flags == 0 && parent != UNKNOWN {
                id
            } else {
                UNKNOWN
            },
            local_size: ranks.len(),
            ranks,
        })
    }

    /// It reaches into another job, so the new communicator has no identity.
    #[cold]
    pub(super) fn foreign(&mut self, at: usize) -> Option<c_int> {
        let site = self.site()?;
        let creation = self.prepare(site, ObjectKind::Communicator, at);
        Some(self.run_then(site, |traced| traced.add_with_members(creation, at)))
    }

    #[cold]
    pub(super) fn create_operation(&mut self) -> Option<c_int> {
        (self.call.symbol.index() == CallId::Op_create as usize).then_some(())?;
        let (site, address, mut function) = (self.site()?, self.call.arguments.word(0), 0);
        let (creation, commutes) = (
            self.prepare(site, ObjectKind::Operation, 2),
            self.int(1) != 0,
        );
        sys::find_module(|_, loaded| {
            let offset = loaded.contains(address).then(|| address - loaded.bias);
            offset.inspect(|&offset| function = offset as u64).is_some()
        });
        Some(self.run_then(site, |traced| {
            let (handle, detail) = (
                traced.call.handle_at(2),
                Detail::Operation { commutes, function },
            );
            with_tracer(|tracer| Some(tracer.add_object(Creation { handle, ..creation }, detail)));
        }))
    }

    #[cold]
    pub(super) fn name(&mut self) -> Option<c_int> {
        let code = self.run();
        let kind = match self.call.symbol.index() == CallId::Win_set_name as usize {
            true => ObjectKind::Window,
            false => ObjectKind::Communicator,
        };
        let (text, mut buffer, mut length) =
            (self.call.arguments.pointer(1), [0; MAX_NAME_BYTES], 0);
        let bytes = (0..).map(|index| text.add(index).read::<u8>());
        for (to, from) in buffer.iter_mut().zip(bytes.take_while(|&byte| byte != 0)) {
            (*to, length) = (from, length + 1);
        }
        let name = buffer.get(..length).unwrap_or_default();
        update(
            |tracer| match tracer.objects.id(kind, self.call.handle(0)) {
                object if object != UNKNOWN && code == 0 => {
                    tracer.write_rare(Event::Name { object, name })
                }
                _ => {}
            },
        );
        Some(code)
    }

    pub(super) fn free_communicator(&mut self) -> Option<c_int> {
        let (site, kind, handle) = (
            self.site()?,
            ObjectKind::Communicator,
            self.call.handle_at(0),
        );
        let object = with_tracer(|tracer| Some(tracer.objects.id(kind, handle)))?;
        Some(self.run_then(site, |_| {
            update(|tracer| tracer.free_object(site, Key::of(kind, handle), object));
        }))
    }

    #[cold]
    pub(super) fn start_again(&mut self) -> Option<c_int> {
        update(|tracer| tracer.set_state(TraceState::Open));
        let code = self.run();
        add_predefined_communicators(self.call.abi);
        Some(code)
    }

    #[cold]
    pub(super) fn finalize(&mut self, is_session: bool) -> Option<c_int> {
        let site = self.site()?;
        stand_ins::free_idle();
        let is_last = match is_session {
            true => world::session_count() == 1 && !world::has_world(),
            false => !world::has_session(),
        };
        is_last.then_some(())?;
        write(Event::Finalize { site });
        let code = self.run();
        update(|tracer| {
            end_call(tracer, site, code);
            tracer.set_state(TraceState::Whole);
            // A session may start MPI anew, in which they would not be valid.
            while tracer.requests.remove_idle_stand_in().is_some() {}
        });
        Some(code)
    }
}
