//! Makes the recorded calls again with the recorded matches, but buffers no message and lets every
//! collective synchronise.
//!
//! When no rank can go on, the waits form a cycle. The replay then *releases* the calls in it that a
//! library may complete early, so that each of its states is one that MPI allows. A rank *stops* for
//! good at a call whose other end is not known, and where a second thread of it begins.

use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use crate::budget::Budget;
use crate::collectives::{Collectives, needed_places};
use crate::job::{Fate, Job, Kind, OpId, Wait};
use crate::messages::Messages;

/// Why an operation is not complete.
#[derive(Clone, Copy, PartialEq)]
pub enum Block {
    /// No library could complete it before this one is posted.
    Needs(OpId),
    /// It would be complete with buffering, or if its collective did not synchronise.
    Synchronizes(OpId),
    Unknown,
}

#[derive(Clone, Default)]
struct RankState {
    /// Its present wait, as an index into the job's.
    at: u32,
    posted: OpId,
    is_stopped: bool,
    /// The operations of this rank for whose posting others wait, each with such a rank, lowest first.
    watchers: BinaryHeap<Reverse<(OpId, u32)>>,
    watched: Option<OpId>,
}

pub struct Replay<'a> {
    pub job: &'a Job,
    pub messages: &'a Messages,
    pub collectives: &'a Collectives,
    pub budget: Budget,
    ranks: Vec<RankState>,
    runnable: Vec<u32>,
    /// The receives that have their messages.
    settled: Vec<Cell<bool>>,
    /// How many members have posted each instance.
    arrived: Vec<u32>,
    /// For each instance, the first place in each group that may not have posted its call.
    absent: Vec<[u32; 2]>,
    /// The ranks that have gone on, in turn, each with the wait that it came to. Only kept for races.
    pub order: Option<Vec<(u32, u32)>>,
}

impl<'a> Replay<'a> {
    pub fn new(job: &'a Job, messages: &'a Messages, collectives: &'a Collectives) -> Self {
        let ranks = job.timelines.iter().map(|timeline| RankState {
            at: timeline.waits.start,
            posted: timeline.ops.start,
            ..RankState::default()
        });
        Self {
            job,
            messages,
            collectives,
            budget: Budget::new(20_000_000 + 30 * job.ops.len() as u64),
            ranks: ranks.collect(),
            runnable: job.ranks().rev().collect(),
            settled: vec![Cell::new(false); job.ops.len()],
            arrived: vec![0; collectives.len()],
            absent: vec![[0; 2]; collectives.len()],
            order: job.ops.iter().any(|op| op.any_source).then(Vec::new),
        }
    }

    #[inline]
    pub fn is_posted(&self, op: OpId) -> bool {
        op < self.ranks[self.job.op(op).rank as usize].posted
    }

    pub fn posted(&self, rank: u32) -> Range<OpId> {
        self.job.timeline(rank).ops.start..self.ranks[rank as usize].posted
    }

    pub fn position(&self, rank: u32) -> u32 {
        self.ranks[rank as usize].at
    }

    /// None if the rank has stopped, or has no wait left.
    pub fn wait_of(&self, rank: u32) -> Option<&'a Wait> {
        let state = &self.ranks[rank as usize];
        let is_waiting = !state.is_stopped && state.at < self.job.timeline(rank).waits.end;
        is_waiting.then(|| self.job.wait(state.at))
    }

    /// Whether it has made all of its recorded calls.
    pub fn is_through(&self, rank: u32) -> bool {
        !self.ranks[rank as usize].is_stopped && self.wait_of(rank).is_none()
    }

    /// An operation that must be posted before this receive, which has a partner, gets its message.
    #[inline]
    pub fn missing_for(&self, receive: OpId) -> Option<OpId> {
        let (job, precedence) = (self.job, &self.messages.precedence);
        let unposted = |op: OpId| {
            [op, job.op(op).partner]
                .into_iter()
                .find(|&it| !self.is_posted(it))
        };
        if let missing @ Some(_) = unposted(receive) {
            return missing;
        }
        if precedence.before(receive).is_empty() {
            return None;
        }
        let mut path = vec![(receive, precedence.before(receive))];
        while let Some((op, earlier)) = path.last_mut() {
            self.budget.spend(1);
            match earlier.split_off_first() {
                Some(&next) if self.settled[next as usize].get() => {}
                Some(&next) if !self.is_posted(job.op(next).partner) => {
                    return Some(job.op(next).partner);
                }
                Some(&next) => path.push((next, precedence.before(next))),
                None => {
                    self.settled[*op as usize].set(true);
                    path.pop();
                }
            }
        }
        None
    }

    /// None if it is complete.
    #[inline]
    pub fn block(&mut self, id: OpId) -> Option<Block> {
        let op = self.job.op(id);
        let Some(partner) = op.partner() else {
            let may_return = op.kind == Kind::Send || op.fate != Fate::Posted;
            return (!may_return).then_some(Block::Unknown);
        };
        match op.kind {
            Kind::Send => self.missing_for(partner).map(Block::Synchronizes),
            Kind::SynchronousSend => self.missing_for(partner).map(Block::Needs),
            Kind::Receive | Kind::Probe => self.missing_for(id).map(Block::Needs),
            Kind::Collective
                if self.arrived[partner as usize] as usize
                    == self.collectives.calls(partner).len() =>
            {
                None
            }
            Kind::Collective => {
                let all = self.job.communicators.members(op.comm).all();
                let absent = self.first_absent(id, all)?;
                let needed = self.first_absent(id, needed_places(self.job, id));
                Some(needed.map_or(Block::Synchronizes(absent), Block::Needs))
            }
        }
    }

    /// `places` are one, or begin where a group does.
    fn first_absent(&mut self, op: OpId, places: Range<u32>) -> Option<OpId> {
        let op = self.job.op(op);
        let (calls, members) = (
            self.collectives.calls(op.partner),
            self.job.communicators.members(op.comm),
        );
        if places.len() == 1 {
            return Some(calls[places.start as usize]).filter(|&call| !self.is_posted(call));
        }
        let groups = [
            0..members.first_group,
            members.first_group..members.all().end,
        ];
        groups.into_iter().enumerate().find_map(|(side, group)| {
            let start = group.start.max(self.absent[op.partner as usize][side]);
            let first = (start..group.end).find(|&place| !self.is_posted(calls[place as usize]));
            self.absent[op.partner as usize][side] = first.unwrap_or(group.end);
            first
                .filter(|place| places.contains(place))
                .map(|place| calls[place as usize])
        })
    }

    /// Lets all ranks go as far as they can.
    pub fn run(&mut self) {
        while let Some(rank) = self.runnable.pop().filter(|_| !self.budget.is_spent()) {
            self.advance(rank);
        }
    }

    fn advance(&mut self, rank: u32) {
        if self.ranks[rank as usize].is_stopped {
            return;
        }
        let (before, was_posted) = (self.position(rank), self.ranks[rank as usize].posted);
        loop {
            self.post(rank);
            if (self.job.timeline(rank).horizon).is_some_and(|it| self.position(rank) >= it.1) {
                break self.stop(rank);
            }
            let Some(wait) = self.wait_of(rank) else {
                break;
            };
            match self.block(wait.op) {
                None => self.ranks[rank as usize].at += 1,
                Some(Block::Unknown) => break self.stop(rank),
                Some(Block::Needs(op) | Block::Synchronizes(op)) => break self.watch(rank, op),
            }
        }
        let RankState { at, posted, .. } = self.ranks[rank as usize];
        if let Some(order) = self
            .order
            .as_mut()
            .filter(|_| (before, was_posted) != (at, posted))
        {
            order.push((rank, at));
        }
        while let Some(&Reverse((op, watcher))) = self.ranks[rank as usize].watchers.peek()
            && op < posted
        {
            self.ranks[rank as usize].watchers.pop();
            if self.ranks[watcher as usize].watched == Some(op) {
                self.runnable.push(watcher);
            }
        }
    }

    /// The last member to come to a collective wakes the others.
    #[inline]
    fn post(&mut self, rank: u32) {
        let state = &mut self.ranks[rank as usize];
        let horizon = self.job.timeline(rank).horizon.map_or(OpId::MAX, |it| it.0);
        let end = self.job.posted_at(rank, state.at).min(horizon);
        for op in (std::mem::replace(&mut state.posted, end)..end).map(|op| self.job.op(op)) {
            if let Some(instance) = op.partner().filter(|_| op.kind == Kind::Collective) {
                let calls = self.collectives.calls(instance);
                self.arrived[instance as usize] += 1;
                if self.arrived[instance as usize] as usize == calls.len() {
                    self.runnable
                        .extend(calls.iter().map(|&call| self.job.op(call).rank));
                }
            }
        }
    }

    fn watch(&mut self, rank: u32, op: OpId) {
        let is_new = self.ranks[rank as usize].watched.replace(op) != Some(op);
        if is_new && self.job.op(op).kind != Kind::Collective {
            self.ranks[self.job.op(op).rank as usize]
                .watchers
                .push(Reverse((op, rank)));
        }
    }

    /// Lets the rank's call return as a library may.
    pub fn release(&mut self, rank: u32) {
        let state = &mut self.ranks[rank as usize];
        state.at += 1;
        self.order
            .iter_mut()
            .for_each(|order| order.push((rank, state.at)));
        self.runnable.push(rank);
    }

    pub fn stop(&mut self, rank: u32) {
        self.ranks[rank as usize].is_stopped = true;
    }
}
