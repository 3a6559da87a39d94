//! Waits and tests.

use core::ffi::c_int;

use whyhang_recorder_abi::calls::{CallId, WaitMode};
use whyhang_trace::{self as trace, Event, List, SiteId, Status, Untracked};

use super::{TracedCall, end_call};
use crate::library::{MpiAbi, Query};
use crate::sys::Pointer;
use crate::tracing::scratch::GivenRequest;
use crate::tracing::{Tracer, with_tracer};

#[derive(Clone, Copy)]
struct Wait {
    which: WaitMode,
    polls: bool,
    requests: Pointer,
}

impl Wait {
    /// The positions of a test's flag, and of the statuses.
    #[inline(always)]
    fn outputs(self) -> (usize, usize) {
        let flag = match self.which {
            WaitMode::Single | WaitMode::Peek => 1,
            WaitMode::All => 2,
            WaitMode::Any => 3,
            WaitMode::Several => return (2, 4),
        };
        (flag, flag + usize::from(self.polls))
    }
}

impl TracedCall<'_, '_> {
    pub(super) fn wait(&mut self, which: WaitMode, polls: bool) -> Option<c_int> {
        (self.call.symbol.index() != CallId::Parrived as usize).then_some(())?;
        let mut peeked = self.call.arguments.word(0);
        let (count, requests) = match which {
            WaitMode::Peek => (1, Pointer(&raw mut peeked as usize)),
            WaitMode::Single => (1, self.call.arguments.pointer(0)),
            _ => (self.int(0).max(0) as usize, self.call.arguments.pointer(1)),
        };
        let wait = Wait {
            which,
            polls,
            requests,
        };
        let mut site = if polls { None } else { Some(self.site()?) };
        let (mut is_written, mut has_unstarted) = (false, false);
        with_tracer(|tracer| {
            self.scratch.requests.resize(count)?;
            self.scratch.ids.resize(count)?;
            self.take_requests(tracer, requests);
            self.ask_for_statuses(tracer, wait);
            match site {
                Some(site) => is_written = self.write_wait(tracer, site, wait),
                None => has_unstarted = self.unstarted(tracer).is_some(),
            }
            Some(())
        })?;
        if which == WaitMode::Peek {
            self.call.arguments.set(0, requests.read());
        }
        let code = self.run();

        let is_empty = polls && code == 0 && self.output(wait.outputs().0) == 0;
        if polls && (!is_empty || has_unstarted) {
            site = self.site();
        }
        let noted = with_tracer(|tracer| {
            self.give_back_requests(Some(tracer), requests);
            match site {
                Some(site) if is_empty => self.write_unstarted(tracer, site),
                Some(site) if code != 0 => self.note_failure(tracer, site, wait, is_written)?,
                Some(site) if is_written || self.write_wait(tracer, site, wait) => {
                    self.complete_all(tracer, site, wait)?;
                    if is_written {
                        end_call(tracer, site, code);
                    }
                }
                _ => {}
            }
            Some(())
        });
        noted.unwrap_or_else(|| self.give_back_requests(None, requests));
        if is_empty {
            self.note_empty_poll();
        }
        Some(code)
    }

    /// Where the program ignores them, and only they can tell what has become of a request.
    #[inline(always)]
    fn ask_for_statuses(&mut self, tracer: &Tracer, wait: Wait) -> Option<()> {
        let (abi, at, given) = (self.call.abi, wait.outputs().1, &self.scratch.requests);
        let requests = || {
            given
                .iter()
                .filter_map(|given| tracer.requests.get(given.index))
        };
        (self.call.arguments.word(at) == abi.status_ignore).then_some(())?;
        requests().find(|request| request.needs_status())?;
        let would_hide = wait.which == WaitMode::All
            && abi.statuses_hide_persistent_errors()
            && requests().any(|request| request.is_persistent);
        (!would_hide).then_some(())?;
        let own = &mut self.scratch.statuses;
        own.resize(abi.status_bytes.div_ceil(8) * given.len())?;
        self.call.arguments.set(at, own.as_mut_ptr() as usize);
        Some(())
    }

    /// A request of which the trace has yet to say that it was never started.
    #[inline(always)]
    fn unstarted(&self, tracer: &mut Tracer) -> Option<GivenRequest> {
        (self.scratch.requests.iter().copied()).find(|given| {
            !given.is_active
                && given
                    .request(tracer)
                    .is_some_and(|request| !request.was_used)
        })
    }

    #[inline(always)]
    fn write_unstarted(&self, tracer: &mut Tracer, site: SiteId) {
        for given in self.scratch.requests.iter().filter(|it| !it.is_active) {
            let was_used = given
                .request(tracer)
                .map(|it| core::mem::replace(&mut it.was_used, true));
            if was_used == Some(false) {
                let request = given.id;
                tracer.write_rare(Event::WaitUnstarted { site, request });
            }
        }
    }

    /// Says whether it has any active request. Without one, it is left out.
    fn write_wait(&mut self, tracer: &mut Tracer, site: SiteId, wait: Wait) -> bool {
        self.write_unstarted(tracer, site);
        let (active, mut count) = (self.scratch.requests.iter().filter(|it| it.is_active), 0);
        for (id, given) in self.scratch.ids.iter_mut().zip(active) {
            (*id, count) = (given.id, count + 1);
        }
        if count > 0 {
            tracer.write(Event::Wait {
                site,
                mode: match wait.which {
                    WaitMode::Single | WaitMode::All => trace::WaitMode::All,
                    WaitMode::Any => trace::WaitMode::Any,
                    WaitMode::Several => trace::WaitMode::Some,
                    WaitMode::Peek => trace::WaitMode::Peek,
                },
                polls: wait.polls,
                requests: List::of(self.scratch.ids.get(..count).unwrap_or_default()),
            });
        }
        count > 0
    }

    #[inline(always)]
    fn complete_all(&self, tracer: &mut Tracer, site: SiteId, wait: Wait) -> Option<()> {
        let (abi, arguments) = (self.call.abi, &self.call.arguments);
        let (count, indexes) = match wait.which {
            WaitMode::Any => (1, Some(arguments.pointer(2))),
            WaitMode::Several => (self.output(2).max(0) as usize, Some(arguments.pointer(3))),
            _ => (self.scratch.requests.len(), None),
        };
        let statuses =
            Some(arguments.pointer(wait.outputs().1)).filter(|it| it.0 != abi.status_ignore);
        for position in 0..count {
            let index = indexes.map_or(position, |it| it.add(4 * position).read::<i32>() as usize);
            if let Some(given) = self.scratch.requests.get(index).filter(|it| it.is_active) {
                let status = statuses.map(|first| first.add(position * abi.status_bytes));
                write_completion(tracer, abi, given, status, site);
                match wait.which {
                    WaitMode::Peek if given.id != 0 => tracer.end_buffers(given.index, Some(site)),
                    _ => retire(tracer, given, Some(site))?,
                }
            }
        }
        Some(())
    }

    /// Only the handles that have become null are known to be complete.
    #[cold]
    fn note_failure(
        &self,
        tracer: &mut Tracer,
        site: SiteId,
        wait: Wait,
        ends_call: bool,
    ) -> Option<()> {
        for (position, given) in self.scratch.requests.iter().enumerate() {
            let abi = self.call.abi;
            if given.request(tracer).is_none() {
                continue;
            }
            tracer.end_buffers(given.index, None);
            if abi.is_null_request(abi.handle_at(wait.requests, position)) {
                let request = given.id;
                tracer.write_rare(Event::FreeRequest { site, request });
                tracer.requests.remove(given.index)?;
            }
        }
        tracer.write_rare(Event::Failed { site, ends_call });
        Some(())
    }
}

#[inline(always)]
fn write_completion(
    tracer: &mut Tracer,
    abi: &MpiAbi,
    given: &GivenRequest,
    status: Option<Pointer>,
    site: SiteId,
) {
    let (mut matched, mut cancelled) = (None, Some(false));
    if let Some(request) = given.request(tracer) {
        let status = status.filter(|_| request.has_true_status);
        if request.is_cancelled && request.shared == 0 {
            // This query only reads the status, so it is safe under the lock.
            let answer = status.and_then(|it| abi.ask::<i32>(Query::WasCancelled, it.0 as u64));
            cancelled = answer.map(|flag| flag != 0);
        }
        let read = || {
            let [source, tag] = abi.source_and_tag(request.expected.and(status)?);
            Some(Status { source, tag })
        };
        matched = (request.known_status().or_else(read)).filter(|_| cancelled == Some(false));
    }
    if cancelled.is_none() {
        tracer.note_untracked(site, Untracked::Call);
    }
    tracer.write(Event::Completed {
        request: given.id,
        status: matched,
        cancelled: cancelled == Some(true),
    });
}

#[inline(always)]
fn retire(tracer: &mut Tracer, given: &GivenRequest, site: Option<SiteId>) -> Option<()> {
    let Some(request) = given.request(tracer) else {
        return Some(());
    };
    (request.is_active, request.is_cancelled) = (false, false);
    let is_persistent = request.is_persistent;
    tracer.end_buffers(given.index, site);
    match is_persistent {
        true => Some(()),
        false => tracer.requests.remove(given.index),
    }
}
