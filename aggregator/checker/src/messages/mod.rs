//! Pairs each receive with its send, as MPI's rules and the recorded statuses dictate.

mod channels;
mod faults;
mod precedence;

use foldhash::HashMap;
use whyhang_trace::ANY;

pub use self::channels::{Channels, Cursor};
pub use self::faults::report;
pub use self::precedence::Precedence;
use crate::communicators::CommId;
use crate::job::{Fate, Job, Kind, NONE, Op, OpId, UNCERTAIN};
use crate::signatures::{Agreement, Rule, Signatures};

pub struct Messages {
    pub channels: Channels,
    pub precedence: Precedence,
}

/// Sets the partners of all sends, receives and probes.
pub fn pair(job: &mut Job) -> Messages {
    let channels = Channels::new(job);
    let are_all_sends_known = job.timelines.iter().all(|it| !it.is_cut);
    for rank in job.ranks() {
        let mut receiver = Receiver {
            channels: &channels,
            signatures: &job.signatures,
            rank,
            cursors: HashMap::default(),
            unresolved: HashMap::default(),
        };
        for op in job.timeline(rank).ops.clone() {
            if job.op(op).is_receive_or_probe() && job.op(op).fate != Fate::Cancelled {
                receiver.take(&mut job.ops, op);
            }
        }
        receiver.finish(&mut job.ops, are_all_sends_known);
    }
    let precedence = Precedence::new(job, &channels);
    Messages {
        channels,
        precedence,
    }
}

/// Goes through one rank's receives in the order of their posting. Messages do not overtake each
/// other, so each takes the first fitting one of its source that is left.
struct Receiver<'a> {
    channels: &'a Channels,
    signatures: &'a Signatures,
    rank: u32,
    cursors: HashMap<(CommId, u32), Cursor<'a>>,
    /// The receives that may have taken some message, by communicator, source or `NONE`, and tag or
    /// `ANY`. Where one fits, nobody knows which message a later receive got. The value is the
    /// receive, while it is alone and no later one was in doubt.
    unresolved: HashMap<(CommId, u32, i32), Option<OpId>>,
}

impl Receiver<'_> {
    /// Whether an unresolved receive fits this message.
    fn is_contested(&mut self, send: &Op) -> bool {
        let mut is_contested = false;
        if !self.unresolved.is_empty() {
            for (source, tag) in [
                (send.rank, send.tag),
                (send.rank, ANY),
                (NONE, send.tag),
                (NONE, ANY),
            ] {
                if let Some(alone) = self.unresolved.get_mut(&(send.comm, source, tag)) {
                    (*alone, is_contested) = (None, true);
                }
            }
        }
        is_contested
    }

    fn leave_unresolved(&mut self, op: &Op, alone: Option<OpId>) {
        let known = self.unresolved.entry((op.comm, op.peer, op.tag));
        known.and_modify(|alone| *alone = None).or_insert(alone);
    }

    fn first_left(&mut self, ops: &[Op], comm: CommId, source: u32, tag: i32) -> Option<OpId> {
        let cursor = (self.cursors.entry((comm, source)))
            .or_insert_with(|| Cursor::new(self.channels.sends(self.rank, comm, source)));
        cursor.first(ops, tag, |send| send.partner != NONE)
    }

    fn take(&mut self, ops: &mut [Op], id: OpId) {
        let op = ops[id as usize];
        let takes = op.kind == Kind::Receive;
        // A receive that fails for the length of its message has taken it.
        let is_truncated = op.fate == Fate::Failed
            && self
                .first_left(ops, op.comm, op.peer, op.tag)
                .is_some_and(|send| {
                    let found =
                        self.signatures
                            .compare(ops[send as usize].data, op.data, Rule::Prefix);
                    !matches!(found, Agreement::Agrees | Agreement::Unknown)
                });
        if op.peer == NONE || op.fate != Fate::Posted && !is_truncated {
            ops[id as usize].partner = UNCERTAIN;
            if takes {
                self.leave_unresolved(&op, (op.fate == Fate::Posted).then_some(id));
            }
            return;
        }
        let Some(send_id) = self.first_left(ops, op.comm, op.peer, op.tag) else {
            return;
        };
        let send = ops[send_id as usize];
        let is_certain = !self.is_contested(&send) && send.fate == Fate::Posted;
        if !is_certain && takes {
            // It may have got the next message instead.
            self.leave_unresolved(&op, None);
        }
        ops[id as usize].partner = if is_certain { send_id } else { UNCERTAIN };
        if takes {
            ops[send_id as usize].partner = if is_certain { id } else { UNCERTAIN };
        }
    }

    fn finish(mut self, ops: &mut [Op], are_all_sends_known: bool) {
        if self.unresolved.is_empty() {
            return;
        }
        let alone = self.unresolved.values().flatten().copied();
        let alone =
            Vec::from_iter(alone.filter(|_| self.unresolved.len() == 1 && are_all_sends_known));
        let sole = alone
            .first()
            .and_then(|&receive| Some((receive, self.sole_message(ops, receive)?)));
        if let Some((receive, send)) = sole {
            (ops[receive as usize].partner, ops[send as usize].partner) = (send, receive);
            ops[receive as usize].peer = ops[send as usize].rank;
            return;
        }
        for &id in self.channels.all_to(self.rank) {
            if ops[id as usize].partner == NONE && self.is_contested(&ops[id as usize]) {
                ops[id as usize].partner = UNCERTAIN;
            }
        }
    }

    /// A wildcard without a status, as when its message was too long, may have had no choice.
    fn sole_message(&mut self, ops: &[Op], receive: OpId) -> Option<OpId> {
        let op = &ops[receive as usize];
        let senders = self.channels.senders(self.rank, op.comm);
        let left = senders.iter();
        let left =
            Vec::from_iter(left.filter_map(|it| self.first_left(ops, op.comm, it.source, op.tag)));
        match left[..] {
            [send] if ops[send as usize].fate == Fate::Posted => Some(send),
            _ => None,
        }
    }
}
