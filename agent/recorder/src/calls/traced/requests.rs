//! Making, starting, cancelling and freeing requests.

use core::ffi::c_int;

use whyhang_recorder_abi::calls::PartitionForm;
use whyhang_recorder_containers::Zeroable;
use whyhang_trace::{Event, Form, List, SiteId, UNKNOWN, Untracked};

use super::{TracedCall, update};
use crate::library::MpiAbi;
use crate::sys::Pointer;
use crate::tracing::requests::Request;
use crate::tracing::scratch::GivenRequest;
use crate::tracing::{Tracer, stand_ins, with_tracer};

/// The index of a stand-in that is the caller's alone.
#[inline(never)]
fn reserve_stand_in() -> Option<u32> {
    with_tracer(|tracer| Some(tracer.requests.take_idle_stand_in()))?.or_else(|| {
        let handle = stand_ins::make()?;
        with_tracer(|tracer| Some(tracer.requests.insert(handle, Request::new(0, false))))?
    })
}

/// Nothing more will be said of this request.
#[cold]
fn give_up(tracer: &mut Tracer, site: SiteId, request: u64) {
    tracer.note_untracked(site, Untracked::Request);
    tracer.write_rare(Event::FreeRequest { site, request });
}

/// The library has given out a handle that we take to be in use: it shares handles that we do not
/// know as such, or has completed that request unseen. Either would make it look pending for ever.
#[inline(always)]
fn drop_earlier_owner(tracer: &mut Tracer, handle: u64) -> Option<()> {
    let index = tracer.requests.index_of(handle)?;
    let earlier = tracer.requests.get(index).filter(|it| it.calls == 0)?;
    give_up(tracer, earlier.site, earlier.id);
    tracer.end_buffers(index, None);
    tracer.requests.remove(index)
}

/// For a call that has put a new request into `variable`. `describe` writes its event.
#[inline(never)]
pub fn add_request(
    abi: &MpiAbi,
    variable: Pointer,
    site: SiteId,
    form: Form,
    describe: &dyn Fn(&mut Tracer, &mut Request),
) {
    let handle = abi.handle_at(variable, 0);
    let is_shared = abi.is_finished_request(handle) || abi.is_null_request(handle);
    let mut request = Request::new(site, form != Form::Immediate);
    request.is_active = !request.is_persistent;
    let needs_stand_in = abi.is_finished_request(handle) && request.is_active;
    let stand_in = needs_stand_in.then(reserve_stand_in).flatten();
    with_tracer(|tracer| {
        request.id = tracer.requests.next_id();
        describe(tracer, &mut request);
        let (id, is_active) = (request.id, request.is_active);
        let index = match stand_in {
            Some(index) => {
                let own = tracer.requests.fill_stand_in(index, handle, request)?;
                abi.set_handle_at(variable, 0, own);
                Some(index)
            }
            None if is_shared => None,
            None => {
                drop_earlier_owner(tracer, handle);
                tracer.requests.insert(handle, request)
            }
        };
        match index {
            Some(index) if is_active => tracer.start_buffers(index)?,
            Some(_) => {}
            None => give_up(tracer, site, id),
        }
        Some(())
    });
}

impl TracedCall<'_, '_> {
    /// The request is where argument `at` points.
    #[inline(always)]
    pub(super) fn add_request(
        &self,
        site: SiteId,
        at: usize,
        form: Form,
        describe: &dyn Fn(&mut Tracer, &mut Request),
    ) {
        let variable = self.call.arguments.pointer(at);
        add_request(self.call.abi, variable, site, form, describe);
    }

    /// Looks up the requests of a call, and gives the library its own handles for stand-ins.
    /// `give_back_requests` must follow the call.
    #[inline(never)]
    pub(super) fn take_requests(&mut self, tracer: &mut Tracer, array: Pointer) {
        let abi = self.call.abi;
        for (position, given) in self.scratch.requests.iter_mut().enumerate() {
            let handle = abi.handle_at(array, position);
            *given = GivenRequest::ZERO;
            if abi.is_null_request(handle) {
                continue;
            }
            (given.handle, given.is_active) = (handle, true);
            given.index = tracer.requests.index_of(handle).unwrap_or(0);
            if let Some(request) = tracer.requests.get_mut(given.index) {
                (given.id, given.shared) = (request.id, request.shared);
                given.is_active = request.is_active || !request.is_persistent;
                request.calls = request.calls.wrapping_add(1);
                if request.shared != 0 {
                    abi.set_handle_at(array, position, request.shared);
                }
            }
        }
    }

    /// Puts back the stand-ins of those that the call has not completed.
    #[inline(never)]
    pub(super) fn give_back_requests(&mut self, tracer: Option<&mut Tracer>, array: Pointer) {
        let abi = self.call.abi;
        for (position, given) in self.scratch.requests.iter().enumerate() {
            if given.shared != 0 && abi.handle_at(array, position) == given.shared {
                abi.set_handle_at(array, position, given.handle);
            }
        }
        if let Some(tracer) = tracer {
            for given in self.scratch.requests.iter() {
                if let Some(request) = given.request(tracer) {
                    request.calls = request.calls.saturating_sub(1);
                }
            }
        }
    }

    /// Runs a call that is given `count` requests, and then `note`, unless the trace has ended.
    fn run_on_requests(
        &mut self,
        (array, count): (Pointer, usize),
        note: impl FnOnce(&mut Self, &mut Tracer, SiteId) -> Option<()>,
    ) -> Option<c_int> {
        let site = self.site()?;
        with_tracer(|tracer| {
            self.scratch.requests.resize(count)?;
            self.take_requests(tracer, array);
            Some(())
        })?;
        let (code, ends_call) = (self.run(), false);
        let noted = with_tracer(|tracer| {
            self.give_back_requests(Some(tracer), array);
            match code {
                0 => return note(self, tracer, site),
                _ => tracer.write_rare(Event::Failed { site, ends_call }),
            }
            Some(())
        });
        noted.unwrap_or_else(|| self.give_back_requests(None, array));
        Some(code)
    }

    pub(super) fn start(&mut self, many: bool) -> Option<c_int> {
        let count = if many { self.int(0).max(0) as usize } else { 1 };
        let array = self.call.arguments.pointer(many.into());
        self.run_on_requests((array, count), |traced, tracer, site| {
            let (given, ids) = (&traced.scratch.requests, &mut traced.scratch.ids);
            ids.resize(0);
            given.iter().try_for_each(|given| ids.push(given.id))?;
            let requests = List::of(ids);
            tracer.write(Event::Start { site, requests });
            for (position, given) in given.iter().enumerate() {
                let Some(request) = given.request(tracer).filter(|it| !it.is_active) else {
                    continue;
                };
                (request.site, request.is_active, request.was_used) = (site, true, true);
                // Open MPI swaps a request for a new one if it is still using the old one.
                let handle = traced.call.abi.handle_at(array, position);
                if handle != given.handle {
                    tracer.requests.change_handle(given.index, handle)?;
                }
                tracer.start_buffers(given.index)?;
            }
            Some(())
        })
    }

    /// Written first, since another thread's wait may return as soon as the library has it.
    pub(super) fn cancel(&mut self) -> Option<c_int> {
        let (site, handle) = (self.site()?, self.call.handle_at(0));
        update(|tracer| {
            let index = tracer.requests.index_of(handle).unwrap_or(0);
            let request = tracer.requests.get_mut(index).map_or(UNKNOWN, |request| {
                request.is_cancelled = request.is_active;
                request.id
            });
            tracer.write_rare(Event::Cancel { site, request });
        });
        self.run_on_requests((self.call.arguments.pointer(0), 1), |_, _, _| Some(()))
    }

    pub(super) fn free_request(&mut self) -> Option<c_int> {
        let variable = self.call.arguments.pointer(0);
        self.run_on_requests((variable, 1), |traced, tracer, site| {
            let given = traced.scratch.requests.first()?;
            let request = given.id;
            tracer.write_rare(Event::FreeRequest { site, request });
            if given.request(tracer).is_some() {
                tracer.end_buffers(given.index, None);
                tracer.requests.remove(given.index)?;
            }
            Some(())
        })
    }

    pub(super) fn mark_ready(&mut self, form: PartitionForm) -> Option<c_int> {
        let site = self.site()?;
        let (at, partitions) = match form {
            PartitionForm::One => (1, 1),
            PartitionForm::Range => (2, self.int(1).saturating_sub(self.int(0)).saturating_add(1)),
            PartitionForm::List => (2, self.int(0)),
        };
        let handle = self.call.handle(at);
        // Written first, since another thread's wait may return as soon as the library has it.
        update(|tracer| {
            let index = tracer.requests.index_of(handle).unwrap_or(0);
            tracer.write_rare(Event::Ready {
                site,
                request: tracer.requests.get(index).map_or(UNKNOWN, |it| it.id),
                partitions: partitions.max(0) as u32,
            });
        });
        Some(self.run_then(site, |_| ()))
    }
}
