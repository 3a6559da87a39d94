//! Whether a stuck replay shows a deadlock, or only that a run without buffering would differ.
//!
//! The replay insists on the recorded matches and results. A real run would let a wildcard take
//! another message, a wait end with another request, or a test say no. After that the program may
//! do anything, so a cycle is a fault only if none of this can reach it.

use foldhash::{HashMap, HashSet};

use crate::communicators::CommId;
use crate::job::{Fate, Job, Kind, Op, OpId, Wait};
use crate::messages::Cursor;
use crate::replay::{Block, Replay};

/// A rank's pending receives and probes that could still match differently.
#[derive(Clone, Default)]
struct Undecided {
    ops: Vec<OpId>,
    /// Its operations below this one have been looked at.
    end: OpId,
}

pub struct Escapes<'a> {
    undecided: Vec<Undecided>,
    cursors: HashMap<(u32, CommId, u32), Cursor<'a>>,
    /// Where a message might have arrived before it was cancelled.
    cancelled: HashSet<(u32, CommId)>,
    /// The last search that has reached each rank.
    reached: Vec<u64>,
    search: u64,
}

impl<'a> Escapes<'a> {
    pub fn new(job: &Job) -> Self {
        let cancelled = job
            .ops
            .iter()
            .filter(|op| op.is_send() && op.fate != Fate::Posted);
        Self {
            undecided: vec![Undecided::default(); job.timelines.len()],
            cursors: HashMap::default(),
            cancelled: cancelled.map(|op| (op.peer, op.comm)).collect(),
            reached: vec![0; job.timelines.len()],
            search: 0,
        }
    }

    /// `cycle` has the ranks, each with the operation that it waits for.
    pub fn can_go_on(
        &mut self,
        replay: &mut Replay<'a>,
        cycle: impl Iterator<Item = (u32, OpId)>,
    ) -> bool {
        let job = replay.job;
        self.search += 1;
        let mut pending = Vec::from_iter(cycle.map(|(rank, awaited)| (rank, Some(awaited))));
        pending
            .iter()
            .for_each(|it| self.reached[it.0 as usize] = self.search);
        let mut next = 0;
        while let Some(&(rank, awaited)) = pending.get(next) {
            next += 1;
            let Some(wait) = replay.wait_of(rank) else {
                match replay.is_through(rank) && job.timeline(rank).has_ended {
                    true => continue,
                    false => return true,
                }
            };
            if wait.choice == Wait::OPTIONAL {
                return true;
            }
            for &op in job.choices_of(wait) {
                let Some(wakers) = self.wakers(replay, op, awaited.filter(|_| op == wait.op))
                else {
                    return true;
                };
                if !replay.budget.spend(wakers.len()) {
                    return true;
                }
                for &waker in wakers {
                    if std::mem::replace(&mut self.reached[waker as usize], self.search)
                        != self.search
                    {
                        pending.push((waker, None));
                    }
                }
            }
        }
        false
    }

    /// The ranks of which one must go on before this operation can complete. None if it need not.
    fn wakers(
        &mut self,
        replay: &mut Replay<'a>,
        id: OpId,
        awaited: Option<OpId>,
    ) -> Option<&'a [u32]> {
        let (job, op) = (replay.job, replay.job.op(id));
        let (Block::Needs(missing) | Block::Synchronizes(missing)) = replay.block(id)? else {
            return None;
        };
        // Another thread may make the missing call while the first one waits.
        let missing = awaited.unwrap_or(missing);
        let horizon = |rank: u32| job.timeline(rank).horizon;
        if horizon(job.op(missing).rank).is_some_and(|it| missing >= it.0) {
            return None;
        }
        if op.kind == Kind::Collective {
            return Some(std::slice::from_ref(&job.op(missing).rank));
        }
        let is_shared = |rank: u32| job.shared_by_threads.contains(&(rank, op.comm));
        let members = &job.communicators.members(op.comm).ranks;
        if is_shared(op.rank)
            || is_shared(op.peer)
            || op.any_source && members.iter().any(|&it| horizon(it).is_some())
        {
            return None;
        }
        let receiver = if op.is_send() { op.peer } else { op.rank };
        if self.cancelled.contains(&(receiver, op.comm))
            || self.has_other_match(replay, receiver, op.comm)
        {
            return None;
        }
        Some(match op.any_source {
            true => members,
            false => std::slice::from_ref(&op.peer),
        })
    }

    /// Whether a message has been sent that fits a pending receive, though the replay has not matched it.
    fn has_other_match(&mut self, replay: &Replay<'a>, rank: u32, comm: CommId) -> bool {
        let (job, channels) = (replay.job, &replay.messages.channels);
        let (undecided, posted) = (&mut self.undecided[rank as usize], replay.posted(rank));
        let is_undecided = |&id: &OpId| {
            let op = job.op(id);
            op.is_receive_or_probe()
                && match op.partner() {
                    Some(_) => op.any_source && replay.missing_for(id).is_some(),
                    None => op.wait >= replay.position(rank),
                }
        };
        replay.budget.spend(undecided.ops.len());
        undecided.ops.retain(is_undecided);
        undecided
            .ops
            .extend((undecided.end.max(posted.start)..posted.end).filter(is_undecided));
        undecided.end = posted.end;
        let is_taken = |send: &Op| {
            send.partner()
                .is_some_and(|it| replay.missing_for(it).is_none())
        };
        undecided
            .ops
            .iter()
            .map(|&id| job.op(id))
            .filter(|op| op.comm == comm)
            .any(|op| {
                let senders = channels.senders(rank, comm);
                !replay.budget.spend(senders.len())
                    || senders
                        .iter()
                        .filter(|it| op.any_source || it.source == op.peer)
                        .any(|channel| {
                            let cursor = (self.cursors.entry((rank, comm, channel.source)))
                                .or_insert_with(|| Cursor::new(channels.sends_of(channel)));
                            let first = cursor.first(&job.ops, op.wanted_tag(), is_taken);
                            first.is_some_and(|send| replay.is_posted(send))
                        })
            })
    }
}
