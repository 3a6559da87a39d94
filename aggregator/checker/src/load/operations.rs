//! The calls that make operations: sends, receives, probes and collectives.

use whyhang_trace::{
    self as trace, ANY, Collective, CollectiveKind, Data, Envelope, Exchange, Form, MODE_NOSUCCEED,
    Probe, Receive, RequestId, Send, SendMode, Status,
};

use super::calls::{OpenCall, Template};
use super::{Loader, Step};
use crate::communicators::Context;
use crate::job::{Amounts, Arguments, Fate, Kind, NONE, Op, OpId, Reduction, SiteId, Wait};
use crate::signatures::UNKNOWN_DATA;

impl Loader<'_> {
    fn blank_op(&self, kind: Kind, site: SiteId, comm: u32) -> Op {
        Op {
            kind,
            fate: Fate::Posted,
            any_source: false,
            any_tag: false,
            rank: self.rank,
            site,
            comm,
            peer: NONE,
            tag: 0,
            data: UNKNOWN_DATA,
            partner: NONE,
            wait: NONE,
        }
    }

    /// None for `MPI_PROC_NULL`, for arguments that MPI refuses, and on an unknown communicator.
    #[inline]
    fn message(
        &mut self,
        kind: Kind,
        site: SiteId,
        envelope: Envelope,
        data: Option<Data>,
    ) -> Option<Template> {
        let data = data.map_or(UNKNOWN_DATA, |data| self.data(data));
        let own = self.membership(envelope.communicator)?;
        if own.thread != Some(self.thread_id) {
            match own.thread {
                Some(_) => _ = self.job.shared_by_threads.insert((self.rank, own.comm)),
                None => {
                    self.definitions
                        .objects
                        .get_mut(&envelope.communicator)?
                        .thread = Some(self.thread_id)
                }
            }
        }
        let mut op = self.blank_op(kind, site, own.comm);
        op.any_source = envelope.peer == ANY && !op.is_send();
        op.any_tag = envelope.tag == ANY && !op.is_send();
        if !op.any_source {
            let members = self.job.communicators.members(own.comm);
            op.peer = members.ranks[members.peer_place(own.place, envelope.peer)? as usize];
        }
        (op.tag, op.data) = (envelope.tag, data);
        let template = Template {
            op,
            place: own.place,
            is_buffered: false,
        };
        (op.tag >= 0 || op.any_tag).then_some(template)
    }

    /// Partitioned requests pair up in the order in which they were made.
    fn in_own_context(&mut self, mut template: Template) -> Template {
        let Op {
            comm: parent,
            tag,
            peer,
            ..
        } = template.op;
        let is_send = template.op.is_send();
        let ends = if is_send {
            [self.rank, peer]
        } else {
            [peer, self.rank]
        };
        let made = self
            .requests
            .partitioned
            .entry((parent, peer, tag, is_send))
            .or_default();
        *made += 1;
        let context = Context::Partitioned {
            parent,
            ends,
            tag,
            number: *made,
        };
        template.op.comm = self.job.communicators.add_context(parent, context);
        template
    }

    #[inline]
    fn begin(
        &mut self,
        site: SiteId,
        form: Form,
        template: Option<Template>,
        request: RequestId,
    ) -> Option<OpId> {
        match form {
            Form::Blocking => {
                let call = OpenCall::blocking(site, self.post([template]));
                return self.enter(call);
            }
            Form::Immediate => {
                let posted = self.post([template]);
                self.add_request(request, site, posted);
                return posted.last();
            }
            Form::Persistent => self.add_persistent(request, site, template),
            Form::Partitioned { .. } => {
                let template = template.map(|it| self.in_own_context(it));
                self.add_persistent(request, site, template);
            }
        }
        None
    }

    fn number(&mut self, op: Option<OpId>, ordinal: u64) {
        let op = op.filter(|&op| ordinal > 0 && self.job.op(op).any_source);
        self.job.ordinals.extend(op.map(|op| (op, ordinal)));
    }

    pub(super) fn send(&mut self, send: Send) -> Step {
        let site = self.call(send.site)?;
        let kind = match send.mode {
            SendMode::Synchronous => Kind::SynchronousSend,
            _ => Kind::Send,
        };
        let is_buffered = send.mode == SendMode::Buffered;
        let template = self.message(kind, site, send.to, Some(send.data));
        let template = template.map(|it| Template { is_buffered, ..it });
        self.begin(site, send.form, template, send.request);
        Ok(())
    }

    pub(super) fn receive(&mut self, receive: Receive) -> Step {
        let site = self.call(receive.site)?;
        let template = self.message(Kind::Receive, site, receive.from, Some(receive.data));
        let op = self.begin(site, receive.form, template, receive.request);
        self.number(op, receive.wildcard);
        Ok(())
    }

    pub(super) fn exchange(&mut self, call: Exchange) -> Step {
        let site = self.call(call.site)?;
        let send = self.message(Kind::Send, site, call.to, Some(call.sent));
        let receive = self.message(Kind::Receive, site, call.from, Some(call.received));
        let posted = self.post([send, receive]);
        self.number(posted.last(), call.wildcard);
        match call.request {
            0 => _ = self.enter(OpenCall::blocking(site, posted)),
            request => self.add_request(request, site, posted),
        }
        Ok(())
    }

    pub(super) fn probe(&mut self, probe: Probe) -> Step {
        let site = self.call(probe.site)?;
        let kind = if probe.message == 0 {
            Kind::Probe
        } else {
            Kind::Receive
        };
        let template = self.message(kind, site, probe.from, None);
        let posted = self.post([template]);
        self.number(posted.last(), probe.wildcard);
        if probe.message != 0 && posted.last().is_some() {
            self.add_request(probe.message, site, posted);
        }
        match probe.polls {
            true => {
                self.await_ops(posted, site, Wait::OPTIONAL);
                self.thread.poll = Some(OpenCall::blocking(site, posted));
            }
            false => _ = self.enter(OpenCall::blocking(site, posted)),
        }
        Ok(())
    }

    pub(super) fn receive_matched(
        &mut self,
        site: trace::SiteId,
        message: RequestId,
        data: Data,
        request: RequestId,
    ) -> Step {
        let (site, data) = (self.call(site)?, self.data(data));
        if let Some(op) = self.take_message(message) {
            self.job.ops[op as usize].data = data;
            self.job.matched_receives.insert(op, site);
        }
        let form = if request == 0 {
            Form::Blocking
        } else {
            Form::Immediate
        };
        self.begin(site, form, None, request);
        Ok(())
    }

    pub(super) fn matched(&mut self, status: Status) {
        if let Some(call) = self.thread.poll.take().or(self.thread.open.last().copied()) {
            self.note_status(call.posted, status);
        }
    }

    pub(super) fn collective(&mut self, call: Collective) -> Step {
        let site = self.call(call.site)?;
        match call.kind {
            CollectiveKind::Fence => self.fence(call.object, call.assertion & MODE_NOSUCCEED == 0),
            CollectiveKind::Free => self.report_epochs(call.object, site),
            _ => {}
        }
        let reduction = match call.reduction {
            Some(trace::Reduction::Predefined(name)) => {
                Some(Reduction::Predefined(self.job.reductions.add(name.into())))
            }
            Some(trace::Reduction::User { commutes, function }) => {
                // mpi4py lends its callbacks to operations in the order of their making.
                let function = if self.definitions.has_python {
                    0
                } else {
                    function
                };
                Some(Reduction::User { commutes, function })
            }
            Some(trace::Reduction::Unknown) | None => None,
        };
        let mut arguments = Arguments {
            kind: call.kind,
            form: call.form,
            root: call.root,
            reduction,
            in_place: call.in_place,
            sent: self.amounts(call.sent),
            received: self.amounts(call.received),
        };
        let Some(own) = self.membership(call.object) else {
            self.begin(site, call.form, None, call.request);
            return Ok(());
        };
        let mut op = self.blank_op(Kind::Collective, site, own.comm);
        (op.peer, op.data) = (own.place, self.job.arguments.add(arguments.clone()));
        let mut template = Template {
            op,
            place: own.place,
            is_buffered: false,
        };
        if call.form == Form::Persistent {
            // Making the request is a collective of its own, and each start one in a new context.
            let made = self.post([Some(template)]);
            self.await_ops(made, site, Wait::NEEDED);
            let (parent, number) = (own.comm, self.requests.collectives[&own.comm]);
            let context = Context::PersistentCollective { parent, number };
            self.entries += self.job.communicators.members(parent).ranks.len() as u64 / 8;
            template.op.comm = self.job.communicators.add_context(parent, context);
            arguments.form = Form::Immediate;
            template.op.data = self.job.arguments.add(arguments);
        }
        self.begin(site, call.form, Some(template), call.request);
        Ok(())
    }

    fn amounts(&mut self, amounts: trace::Amounts) -> Amounts {
        match amounts {
            trace::Amounts::Ignored => Amounts::Ignored,
            trace::Amounts::Unknown => Amounts::Same(UNKNOWN_DATA),
            trace::Amounts::Same(data) => Amounts::Same(self.data(data)),
            trace::Amounts::PerPeer(all) => {
                self.entries += all.len() as u64 / 4;
                Amounts::PerPeer(all.iter().map(|data| self.data(data)).collect())
            }
        }
    }
}
