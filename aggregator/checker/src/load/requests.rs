//! Follows requests to their completion.

use foldhash::{HashMap, HashSet};
use whyhang_model::check::{FaultKind, RequestProblem};
use whyhang_model::gap::CheckReason;
use whyhang_trace::{self as trace, List, RequestId, Status, UNKNOWN, WaitMode};

use super::calls::{OpenCall, Posted, Template};
use super::{Loader, Step};
use crate::communicators::CommId;
use crate::job::{Fate, Kind, NONE, Op, OpId, SiteId, Wait};
use crate::results::{Class, End};

struct Active {
    started: SiteId,
    posted: Posted,
    is_cancelled: bool,
    /// It may be complete though no wait has shown that.
    is_excused: bool,
}

struct Persistent {
    made: SiteId,
    template: Option<Template>,
    was_started: bool,
}

#[derive(Default)]
pub struct Requests {
    active: HashMap<RequestId, Active>,
    persistent: HashMap<RequestId, Persistent>,
    /// The sites of which some persistent request has been started.
    started_sites: HashSet<SiteId>,
    /// The requests that were waited for before any start, each with the site of its wait.
    unstarted: Vec<(Op, SiteId)>,
    /// Receives that were freed while active, since the last call that could show them complete.
    pub freed_receives: Vec<[End; 2]>,
    pub buffered: Vec<OpId>,
    /// The requests that began before this operation may have been completed by a call that failed.
    pub excused_below: OpId,
    /// How many collectives the rank has posted on each communicator.
    pub collectives: HashMap<CommId, u32>,
    /// How many partitioned requests it has made, by communicator, peer, tag and direction.
    pub partitioned: HashMap<(CommId, u32, i32, bool), u32>,
    /// The next `FreeRequest` is the recorder's own, for a request that it cannot follow.
    pub drops_next: bool,
}

/// Persistent requests share the table of objects, whose ids are small.
fn as_object(request: RequestId) -> u64 {
    !request
}

impl Loader<'_> {
    #[inline]
    pub(super) fn add_request(&mut self, request: RequestId, started: SiteId, posted: Posted) {
        if request != UNKNOWN {
            let active = Active {
                started,
                posted,
                is_cancelled: false,
                is_excused: false,
            };
            self.requests.active.insert(request, active);
        }
    }

    pub(super) fn add_persistent(
        &mut self,
        request: RequestId,
        made: SiteId,
        template: Option<Template>,
    ) {
        let persistent = Persistent {
            made,
            template,
            was_started: false,
        };
        self.requests.persistent.insert(request, persistent);
        self.objects.add_request(as_object(request), made);
    }

    /// The matched probe that has taken it.
    pub(super) fn take_message(&mut self, message: RequestId) -> Option<OpId> {
        let op = self.requests.active.remove(&message)?.posted.last();
        op.filter(|&op| self.job.op(op).kind == Kind::Receive)
    }

    pub(super) fn start(&mut self, site: trace::SiteId, requests: List<RequestId>) -> Step {
        let site = self.call(site)?;
        for request in requests {
            let Some(persistent) = self.requests.persistent.get_mut(&request) else {
                return Err(self.last_call(site));
            };
            let (made, template) = (persistent.made, persistent.template);
            if !std::mem::replace(&mut persistent.was_started, true) {
                self.requests.started_sites.insert(made);
            }
            self.objects.note_use(as_object(request));
            if !self.note_thread() {
                let shared = template.map(|it| (self.rank, it.op.comm));
                self.job.shared_by_threads.extend(shared);
            }
            if let Some(active) = self.requests.active.get(&request)
                && self.is_pending(active)
            {
                let ends = [self.made_at(made, active.posted), self.end(site)];
                self.report_request(Class::Request, &ends, RequestProblem::StartedTwice);
            }
            let posted = self.post([template]);
            self.add_request(request, site, posted);
        }
        Ok(())
    }

    pub(super) fn begin_wait(
        &mut self,
        site: trace::SiteId,
        mode: WaitMode,
        polls: bool,
        requests: List<RequestId>,
    ) -> Step {
        let mut call = OpenCall::plain(self.call(site)?);
        self.note_thread();
        call.peeks = mode == WaitMode::Peek;
        if polls {
            call.choice = Wait::OPTIONAL;
            self.thread.poll = Some(call);
            return Ok(());
        }
        if mode != WaitMode::All && requests.len() > 1 {
            call.choice = self.add_choices(requests);
        }
        self.enter(call);
        Ok(())
    }

    fn add_choices(&mut self, requests: List<RequestId>) -> u32 {
        /// Beyond this many in the job, a wait for any of several is taken for a test.
        const MAX_CHOICES: usize = 1 << 26;

        let (start, choices) = (self.job.choices.len(), &mut self.job.choices);
        choices.push(0);
        for request in requests {
            let can_block =
                |it: &&Active| it.posted.count > 0 && !it.posted.is_buffered && !it.is_cancelled;
            match self.requests.active.get(&request).filter(can_block) {
                Some(active) if choices.len() < MAX_CHOICES => choices.extend(active.posted.ops()),
                _ => {
                    choices.truncate(start);
                    return Wait::OPTIONAL;
                }
            }
        }
        choices[start] = (choices.len() - start - 1) as u32;
        start as u32
    }

    pub(super) fn completed(
        &mut self,
        request: RequestId,
        status: Option<Status>,
        cancelled: bool,
    ) -> Step {
        let call = self.thread.poll.or(self.thread.open.last().copied());
        let call = call.ok_or(CheckReason::DamagedTrace)?;
        let Some(mut active) = self.requests.active.remove(&request) else {
            return Ok(());
        };
        let posted = active.posted;
        status.inspect(|&status| self.note_status(posted, status));
        if cancelled || active.is_cancelled {
            self.set_fate(
                posted,
                if cancelled {
                    Fate::Cancelled
                } else {
                    Fate::Posted
                },
            );
        }
        // A wait for a request that was marked for cancelling returns whatever other ranks do.
        let choice = if active.is_cancelled {
            Wait::OPTIONAL
        } else {
            call.choice
        };
        self.await_ops(posted, call.site, choice);
        if call.peeks {
            active.is_excused = true;
            self.requests.active.insert(request, active);
        }
        Ok(())
    }

    pub(super) fn wait_unstarted(&mut self, site: trace::SiteId, request: RequestId) -> Step {
        let site = self.site(site)?;
        let persistent = self.requests.persistent.get(&request);
        let template = persistent.and_then(|it| it.template);
        self.requests
            .unstarted
            .extend(template.map(|it| (it.op, site)));
        Ok(())
    }

    pub(super) fn cancel(&mut self, site: trace::SiteId, request: RequestId) -> Step {
        let site = self.call(site)?;
        match self.requests.active.get_mut(&request) {
            Some(active) if !active.is_excused => {
                active.is_cancelled = true;
                let posted = active.posted;
                self.set_fate(posted, Fate::Unknown);
            }
            None if request == UNKNOWN && !self.job.ops.is_empty() => {
                self.gap(self.unknown_call(site))
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn free_request(&mut self, site: trace::SiteId, request: RequestId) -> Step {
        let site = self.call(site)?;
        let is_dropped = std::mem::take(&mut self.requests.drops_next);
        if self.requests.persistent.remove(&request).is_some() {
            self.objects.remove(as_object(request));
        }
        let Some(active) = self.requests.active.remove(&request) else {
            return Ok(());
        };
        if is_dropped {
            // The program may still cancel it.
            self.set_fate(active.posted, Fate::Unknown);
        } else if let Some(op) = active.posted.last()
            && self.is_pending(&active)
            && !active.is_cancelled
        {
            let ends = [End::of(self.job, op), self.end(site)];
            match self.job.op(op).kind {
                Kind::Collective => {
                    self.report_request(Class::FreedRequest, &ends, RequestProblem::Freed)
                }
                Kind::Receive => self.requests.freed_receives.push(ends),
                _ => {}
            }
        }
        Ok(())
    }

    fn is_pending(&self, active: &Active) -> bool {
        !active.is_excused && active.posted.first >= self.requests.excused_below
    }

    fn made_at(&self, site: SiteId, posted: Posted) -> End {
        End {
            op: posted.last().unwrap_or(NONE),
            ..self.end(site)
        }
    }

    fn report_request(&mut self, class: Class, ends: &[End], problem: RequestProblem) {
        self.report(class, ends, None, FaultKind::UnfinishedRequest(problem));
    }

    /// At the rank's end.
    pub(super) fn report_requests(&mut self, finalize: SiteId, has_ended: bool) {
        let mut active = Vec::from_iter(std::mem::take(&mut self.requests.active));
        active.retain(|(_, active)| self.is_pending(active));
        active.sort_unstable_by_key(|it| it.0);
        for (request, active) in active {
            self.objects.remove(as_object(request));
            let made = self.requests.persistent.get(&request).map(|it| it.made);
            let mut ends = vec![self.made_at(made.unwrap_or(active.started), active.posted)];
            ends.extend(made.map(|_| self.end(active.started)));
            ends.push(self.end(finalize));
            self.report_request(Class::Request, &ends, RequestProblem::NeverCompleted);
        }
        for ends in std::mem::take(&mut self.requests.freed_receives) {
            self.report_request(Class::FreedRequest, &ends, RequestProblem::Freed);
        }
        let is_idle = |it: &Persistent| {
            !self.requests.started_sites.contains(&it.made) && it.template.is_some()
        };
        let left = self
            .requests
            .persistent
            .iter()
            .filter(|it| has_ended && is_idle(it.1));
        let mut left = Vec::from_iter(left.map(|(&request, it)| (request, it.made)));
        left.sort_unstable();
        for (request, made) in left {
            self.objects.remove(as_object(request));
            let ends = [self.end(made), self.end(finalize)];
            self.report_request(Class::IdleRequest, &ends, RequestProblem::NeverStarted);
        }
    }

    /// A program may wait for an array of requests, of which it needs only some in this run.
    pub(super) fn keep_unstarted(&mut self) {
        let is_idle = |it: &&(Op, SiteId)| !self.requests.started_sites.contains(&it.0.site);
        self.job
            .unstarted
            .extend(self.requests.unstarted.iter().filter(is_idle));
    }
}
