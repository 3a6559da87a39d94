//! One-sided accesses, and their epochs.

use core::ffi::c_int;

use whyhang_recorder_abi::calls::{CALL_COUNT, CALLS, FlushLevel, RmaCall};
use whyhang_trace::{
    EpochCall, Event, Form, List, MODE_NOCHECK, MODE_NOPRECEDE, MODE_NOSUCCEED, ObjectKind, SiteId,
};

use super::{TracedCall, update};
use crate::tracing::Tracer;

impl TracedCall<'_, '_> {
    pub(super) fn assertion(&self, at: usize) -> u32 {
        let constants = self.call.abi.constants();
        let bits = [
            (self.call.abi.lock_unchecked, MODE_NOCHECK),
            (constants.mode_no_precede, MODE_NOPRECEDE),
            (constants.mode_no_succeed, MODE_NOSUCCEED),
        ];
        let given = bits.into_iter().filter(|bit| self.int(at) & bit.0 != 0);
        given.map(|bit| bit.1).sum()
    }

    /// `window` is a position. Where the call has an assertion, that comes right before it.
    fn write_epoch(&self, site: SiteId, call: EpochCall, window: usize) {
        let assertion = match call {
            EpochCall::Lock { .. }
            | EpochCall::LockAll
            | EpochCall::Post { .. }
            | EpochCall::Start { .. } => self.assertion(window - 1),
            _ => 0,
        };
        update(|tracer| {
            let window = (tracer.objects).id(ObjectKind::Window, self.call.handle(window));
            tracer.write_rare(Event::Epoch {
                site,
                window,
                call,
                assertion,
            });
        });
    }

    fn run_epoch(&mut self, call: EpochCall, window: usize) -> Option<c_int> {
        let site = self.site()?;
        self.write_epoch(site, call, window);
        Some(self.run_blocking(site))
    }

    pub(super) fn lock(&mut self, all: bool) -> Option<c_int> {
        let (target, exclusive) = (self.rank(1), self.int(0) == self.call.abi.lock_exclusive);
        match all {
            true => self.run_epoch(EpochCall::LockAll, 1),
            false => self.run_epoch(EpochCall::Lock { target, exclusive }, 3),
        }
    }

    /// A flush is left out.
    pub(super) fn unlock(&mut self, all: bool, completion: FlushLevel) -> Option<c_int> {
        let target = self.rank(0);
        match completion {
            FlushLevel::Unlock if all => self.run_epoch(EpochCall::UnlockAll, 0),
            FlushLevel::Unlock => self.run_epoch(EpochCall::Unlock { target }, 1),
            _ => None,
        }
    }

    pub(super) fn open_epoch(&mut self, exposes: bool) -> Option<c_int> {
        let (abi, group) = (self.call.abi, self.call.handle(0));
        let ranks = abi.may_have_members(group).then(|| abi.world_ranks(group));
        // A member of another job has no world rank, and the window then has no identity.
        let ranks = ranks.flatten();
        let group = List::of(ranks.as_deref().unwrap_or_default());
        match exposes {
            true => self.run_epoch(EpochCall::Post { group }, 2),
            false => self.run_epoch(EpochCall::Start { group }, 2),
        }
    }

    pub(super) fn close_epoch(&mut self, exposes: bool, polls: bool) -> Option<c_int> {
        if !polls {
            let call = exposes.then_some(EpochCall::Wait { polls });
            return self.run_epoch(call.unwrap_or(EpochCall::Complete), 0);
        }
        let site = self.site()?;
        Some(self.run_then(site, |traced| match traced.output(1) {
            0 => traced.note_empty_poll(),
            _ => traced.write_epoch(site, EpochCall::Wait { polls }, 0),
        }))
    }

    /// The origin of a call that also fetches is where it puts the result.
    pub(super) fn access(&mut self, access: RmaCall) -> Option<c_int> {
        let (site, target) = (self.site()?, self.rank(access.target));
        let [at_origin, at_target] = match access.data {
            Some(at) => [access.target - 2, at].map(|at| self.data(self.elements(at))),
            None => [self.data((1, self.call.handle(access.target - 1))); 2],
        };
        let window = self.call.handle(access.window);
        let write = |tracer: &mut Tracer, request| {
            let window = tracer.objects.id(ObjectKind::Window, window);
            tracer.write_rare(Event::Access {
                site,
                window,
                target,
                at_origin,
                at_target,
                request,
            });
        };
        let has_request = CALLS[self.call.symbol.index() % CALL_COUNT]
            .0
            .starts_with('R');
        Some(self.run_then(site, |traced| match has_request {
            true => traced.add_request(site, access.window + 1, Form::Immediate, &|tracer, it| {
                write(tracer, it.id);
            }),
            false => update(|tracer| write(tracer, 0)),
        }))
    }
}
