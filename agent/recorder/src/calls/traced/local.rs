//! The calls that need no other rank, and make or free a handle. The record has none of them.

use core::ffi::c_int;

use whyhang_recorder_abi::calls::CALL_COUNT;
use whyhang_trace::{Event, Form, ObjectKind, SiteId, UNKNOWN};

use super::objects::{handle_in, prepare_creation};
use super::requests::add_request;
use super::{is_in_library, is_internal, update};
use crate::library::local_calls::LocalKind;
use crate::library::{MpiAbi, Query};
use crate::record::{self, ThreadSlot};
use crate::sys::{Arguments, Function};
use crate::tracing::objects::{Creation, Detail, Key, Origin};
use crate::tracing::{self, Tracer, datatypes, sites, with_tracer};

pub struct LocalCall<'a> {
    /// In the table of local calls.
    pub index: usize,
    pub kind: LocalKind,
    pub is_large: bool,
    pub arguments: &'a Arguments,
    pub next: Function,
}

/// It may be used, and the trace has no `Created` for it.
fn add_reference(tracer: &mut Tracer, datatype: u64) {
    let key = Key::of(ObjectKind::Datatype, datatype);
    match tracer.objects.get_mut(key) {
        Some(object) => object.extra_references = object.extra_references.saturating_add(1),
        None => drop((tracer.objects).insert(key, UNKNOWN, Origin::default(), Detail::None)),
    }
}

impl LocalCall<'_> {
    pub fn trace(&self) -> c_int {
        let is_traced = tracing::is_active() && !is_internal(self.arguments.return_address());
        let settings = record::settings().filter(|_| is_traced);
        let code = settings.and_then(|settings| self.dispatch(&settings.abi));
        code.unwrap_or_else(|| self.run())
    }

    fn run(&self) -> c_int {
        self.next.forward(self.arguments)
    }

    fn run_then(&self, note: impl FnOnce()) -> Option<c_int> {
        let code = self.run();
        if code == 0 {
            note();
        }
        Some(code)
    }

    /// None if the call has not run.
    fn dispatch(&self, abi: &MpiAbi) -> Option<c_int> {
        let thread = ThreadSlot::current()?;
        let site = || sites::site_of(&thread, self.arguments, CALL_COUNT + self.index);
        let handle = |kind, at| handle_in(abi, self.arguments, kind, at);
        match self.kind {
            // No callback ends in such a call, so the library has jumped here.
            LocalKind::Makes(..) | LocalKind::MakesRequest(_)
                if is_in_library(self.arguments.return_address()) =>
            {
                None
            }
            LocalKind::Makes(kind, at) => {
                let creation =
                    prepare_creation((abi, &thread, self.arguments), site()?, (kind, at));
                self.run_then(|| add(abi, handle(kind, at), creation))
            }
            LocalKind::LendsDatatype(at) => self.run_then(|| {
                update(|tracer| add_reference(tracer, handle(ObjectKind::Datatype, at)));
            }),
            LocalKind::GetsContents => self.run_then(|| {
                self.add_contents(abi);
            }),
            LocalKind::MakesRequest(at) => {
                let (site, variable) = (site()?, self.arguments.pointer(at));
                self.run_then(|| {
                    add_request(abi, variable, site, Form::Immediate, &|tracer, it| {
                        let request = it.id;
                        tracer.write_rare(Event::LocalRequest { site, request });
                    });
                })
            }
            LocalKind::Frees(kind) => self.free(site()?, Key::of(kind, handle(kind, 0))),
        }
    }

    fn free(&self, site: SiteId, key: Key) -> Option<c_int> {
        let object = with_tracer(|tracer| {
            (tracer.objects).prefer_variable(key, self.arguments.word(0) as u64);
            Some(tracer.objects.get(key).map(|object| object.id))
        })??;
        self.run_then(|| update(|tracer| tracer.free_object(site, key, object)))
    }

    fn add_contents(&self, abi: &MpiAbi) -> Option<()> {
        let (queries, parts) = (datatypes::queries()?, if self.is_large { 8 } else { 6 });
        let envelope = queries.envelope(abi, abi.handle(self.arguments.word(0)))?;
        for index in 0..envelope.datatypes {
            let part = abi.handle_at(self.arguments.pointer(parts), index);
            if datatypes::is_derived(abi, &queries, part) {
                update(|tracer| add_reference(tracer, part));
            }
        }
        Some(())
    }
}

fn add(abi: &MpiAbi, handle: u64, creation: Creation) {
    // The empty group is predefined.
    let is_owned = creation.kind != ObjectKind::Group
        || (abi.may_have_members(handle) && abi.ask::<i32>(Query::GroupSize, handle) > Some(0));
    if is_owned {
        with_tracer(|tracer| {
            Some(tracer.add_object(Creation { handle, ..creation }, Detail::None))
        });
    }
}
