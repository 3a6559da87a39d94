//! Posts operations, and follows blocking calls to their return or failure.

use std::ops::Range;

use whyhang_model::gap::CheckReason;
use whyhang_trace::{self as trace, Status};

use super::{Loader, Step};
use crate::job::{Fate, Kind, NONE, Op, OpId, SiteId, Wait};

/// An operation that is not posted yet.
#[derive(Clone, Copy)]
pub struct Template {
    pub op: Op,
    /// Its rank's place in the communicator.
    pub place: u32,
    pub is_buffered: bool,
}

/// The operations of one call or request. An exchange has its send first.
#[derive(Clone, Copy, Default)]
pub struct Posted {
    pub first: OpId,
    pub count: u8,
    /// It is a buffered send, which no wait but `MPI_Buffer_detach` waits for.
    pub is_buffered: bool,
    place: u32,
}

impl Posted {
    pub fn ops(self) -> Range<OpId> {
        self.first..self.first + u32::from(self.count)
    }

    pub fn last(self) -> Option<OpId> {
        self.ops().next_back()
    }
}

#[derive(Clone, Copy)]
pub struct OpenCall {
    pub site: SiteId,
    pub posted: Posted,
    /// Of the waits for the requests that it completes.
    pub choice: u32,
    /// It leaves those requests active.
    pub peeks: bool,
    detaches: bool,
}

impl OpenCall {
    pub fn blocking(site: SiteId, posted: Posted) -> Self {
        Self {
            site,
            posted,
            choice: Wait::NEEDED,
            peeks: false,
            detaches: false,
        }
    }

    pub fn plain(site: SiteId) -> Self {
        Self::blocking(site, Posted::default())
    }
}

impl Loader<'_> {
    #[inline]
    pub(super) fn post<const N: usize>(&mut self, templates: [Option<Template>; N]) -> Posted {
        let mut posted = Posted {
            first: self.job.ops.len() as OpId,
            ..Posted::default()
        };
        for Template {
            mut op,
            place,
            is_buffered,
        } in templates.into_iter().flatten()
        {
            if op.kind == Kind::Collective {
                let count = self.requests.collectives.entry(op.comm).or_default();
                op.tag = count.cast_signed();
                *count += 1;
            }
            self.requests
                .buffered
                .extend(is_buffered.then_some(self.job.ops.len() as OpId));
            self.job.ops.push(op);
            posted = Posted {
                count: posted.count + 1,
                is_buffered,
                place,
                ..posted
            };
        }
        posted
    }

    #[inline]
    pub(super) fn await_ops(&mut self, posted: Posted, site: SiteId, choice: u32) {
        if !posted.is_buffered {
            posted.ops().for_each(|op| self.await_op(op, site, choice));
        }
    }

    #[inline]
    fn await_op(&mut self, op: OpId, site: SiteId, choice: u32) {
        let awaited = &mut self.job.ops[op as usize];
        if awaited.wait == NONE {
            awaited.wait = self.job.waits.len() as u32;
            let posted = self.job.ops.len() as OpId;
            self.job.waits.push(Wait {
                op,
                posted,
                site,
                choice,
            });
            if self.job.op(op).kind != Kind::Send {
                self.requests.freed_receives.clear();
            }
        }
    }

    pub(super) fn note_status(&mut self, posted: Posted, status: Status) {
        let Some(op) = posted.last().map(|op| &mut self.job.ops[op as usize]) else {
            return;
        };
        if op.any_source {
            let members = self.job.communicators.members(op.comm);
            let source = members.peer_place(posted.place, status.source);
            op.peer = source.map_or(NONE, |place| members.ranks[place as usize]);
        }
        if op.any_tag && status.tag >= 0 {
            op.tag = status.tag;
        }
    }

    pub(super) fn set_fate(&mut self, posted: Posted, fate: Fate) {
        posted
            .ops()
            .for_each(|op| self.job.ops[op as usize].fate = fate);
    }

    #[inline]
    pub(super) fn enter(&mut self, call: OpenCall) -> Option<OpId> {
        self.thread.poll = None;
        self.thread.open.push(call);
        call.posted.last()
    }

    #[inline]
    pub(super) fn leave(&mut self) -> Step {
        let call = self.thread.open.pop().ok_or(CheckReason::DamagedTrace)?;
        self.thread.poll = None;
        self.await_ops(call.posted, call.site, Wait::NEEDED);
        if call.detaches {
            for op in std::mem::take(&mut self.requests.buffered) {
                self.await_op(op, call.site, Wait::NEEDED);
            }
        }
        Ok(())
    }

    pub(super) fn failed(&mut self, site: trace::SiteId, ends_call: bool) -> Step {
        let site = self.site(site)?;
        let name = &*self.job.sites[site].call;
        let starts_with = |all: &[&str]| all.iter().any(|it| name.starts_with(it));
        let completes = starts_with(&["MPI_Wait", "MPI_Test", "MPI_Request_", "MPI_Cancel"]);
        let posts =
            starts_with(&["MPI_I", "MPI_Start", "MPI_Comm_idup"]) || name.ends_with("_init");
        if name.starts_with("MPI_Win_") {
            self.epochs.is_lost = true;
        }
        if completes {
            self.requests.excused_below = self.job.ops.len() as OpId + 1;
        }
        if ends_call {
            let call = self.thread.open.pop().ok_or(CheckReason::DamagedTrace)?;
            self.thread.poll = None;
            self.set_fate(call.posted, Fate::Failed);
            self.await_ops(call.posted, call.site, Wait::OPTIONAL);
        } else if posts {
            // The trace does not say what it may have sent or taken.
            return Err(self.last_call(site));
        }
        self.gap(self.unknown_call(site));
        Ok(())
    }

    pub(super) fn detach_buffer(&mut self, site: trace::SiteId) -> Step {
        let call = OpenCall::plain(self.call(site)?);
        self.note_thread();
        self.enter(OpenCall {
            detaches: true,
            ..call
        });
        Ok(())
    }
}
