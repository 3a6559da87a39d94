//! Lines up the members' collective calls on each communicator, and compares them.

mod amounts;
mod signature;

use std::ops::Range;

use whyhang_model::check::FaultKind;
use whyhang_model::gap::CheckReason;
use whyhang_model::{Rank, RankSet};
use whyhang_trace::{CollectiveKind, Form, ROOT};

use crate::budget::Budget;
use crate::communicators::{CommId, Members};
use crate::job::{Amounts, Arguments, Fate, Job, Kind, OpId};
use crate::results::{Class, End, Occurrence, Results};

/// An *instance* is one collective with the calls of all of its members. It is the `partner` of each.
/// Calls that disagree, or that not every member's trace has, make none.
#[derive(Default)]
pub struct Collectives {
    /// Where each instance begins in `calls`, and where the last ends.
    starts: Vec<u32>,
    /// By the members' places.
    calls: Vec<OpId>,
}

/// The calls of one number, by the members' places, without those that their traces lack.
struct Row<'a> {
    job: &'a Job,
    comm: CommId,
    members: &'a Members,
    calls: &'a [OpId],
    budget: &'a Budget,
}

impl<'a> Row<'a> {
    fn arguments(&self, op: OpId) -> &'a Arguments {
        &self.job.arguments[self.job.op(op).data]
    }

    fn place(&self, op: OpId) -> u32 {
        self.job.op(op).peer
    }

    fn number(&self) -> u64 {
        u64::from(self.job.op(self.calls[0]).tag.cast_unsigned()) + 1
    }

    /// Those of the members at these places.
    fn within(&self, places: Range<u32>) -> &'a [OpId] {
        let at = |place| self.calls.partition_point(|&op| self.place(op) < place);
        &self.calls[at(places.start)..at(places.end)]
    }
}

impl Collectives {
    pub fn new(job: &mut Job, results: &mut Results) -> Self {
        let mut by_comm = vec![Vec::new(); job.communicators.len()];
        for (id, op) in (0..)
            .zip(&job.ops)
            .filter(|(_, op)| op.kind == Kind::Collective)
        {
            by_comm[op.comm as usize].push(id);
        }
        let mut all = Self {
            starts: vec![0],
            calls: Vec::new(),
        };
        let budget = Budget::new(500_000_000 + 16 * job.ops.len() as u64);
        for (comm, calls) in (0..).zip(by_comm) {
            all.align(job, comm, &calls, &budget, results);
        }
        for instance in 0..all.len() as u32 {
            (all.calls(instance).iter()).for_each(|&op| job.ops[op as usize].partner = instance);
        }
        all
    }

    fn align(
        &mut self,
        job: &Job,
        comm: CommId,
        calls: &[OpId],
        budget: &Budget,
        results: &mut Results,
    ) {
        let members = job.communicators.members(comm);
        let mut histories =
            Vec::from_iter(calls.chunk_by(|&a, &b| job.op(a).rank == job.op(b).rank));
        histories.sort_unstable_by_key(|history| job.op(history[0]).peer);
        let (mut calls, mut is_aligned, mut has_missed) = (Vec::new(), true, false);
        let mut checks_neighbours = true;
        while !histories.is_empty() {
            let present_before = calls.len();
            calls.clear();
            calls.extend(histories.iter_mut().filter_map(|it| it.split_off_first()));
            histories.retain(|history| !history.is_empty());
            let row = Row {
                job,
                comm,
                members,
                calls: &calls,
                budget,
            };
            let failed = calls
                .iter()
                .filter(|&&op| job.op(op).fate != Fate::Posted)
                .count();
            if failed == members.ranks.len() {
                continue;
            }
            let difference = signature::difference(&row);
            if failed > 0 && difference.is_some() {
                // A call that fails for its arguments may not count as the member's next one.
                let failed = calls
                    .iter()
                    .map(|&op| job.op(op))
                    .filter(|op| op.fate != Fate::Posted);
                return failed.for_each(|op| {
                    results.gap(
                        CheckReason::LastCheckedCall(job.sites[op.site].call()),
                        op.rank,
                    )
                });
            }
            if let Some((odd, usual, difference)) = difference {
                let ends = Vec::from_iter(odd.iter().chain(&usual).map(|&op| End::of(job, op)));
                let is_other_call = signature::is_other_call(&difference);
                let kind = FaultKind::CollectiveMismatch {
                    number: row.number(),
                    difference,
                };
                let found = Occurrence::new(Class::CollectiveMismatch, &ends, comm);
                // After one call too many or too few, all later ones would differ.
                match is_aligned {
                    true => results.add_sides(job, found, odd.len(), || kind),
                    false => results.count_sides_again(&found, odd.len()),
                }
                is_aligned &= !is_other_call;
                continue;
            }
            if !is_aligned {
                continue;
            }
            let is_start = job.communicators.origin(comm) != comm;
            if !is_start && !amounts::compare(&row, &mut checks_neighbours, results) {
                (calls.iter())
                    .for_each(|&op| results.gap(CheckReason::SearchLimit, job.op(op).rank));
            }
            if calls.len() == members.ranks.len() {
                self.calls.extend(&calls);
                self.starts.push(self.calls.len() as u32);
            } else if calls.len() != present_before
                && !has_missed
                && budget.spend(members.ranks.len())
            {
                has_missed = report_absent(&row, results);
            }
        }
    }

    pub fn len(&self) -> usize {
        self.starts.len() - 1
    }

    #[inline]
    pub fn calls(&self, instance: u32) -> &[OpId] {
        let at = instance as usize;
        &self.calls[self.starts[at] as usize..self.starts[at + 1] as usize]
    }
}

fn report_absent(row: &Row, results: &mut Results) -> bool {
    let job = row.job;
    let absent = row
        .members
        .all()
        .filter(|&place| row.within(place..place + 1).is_empty());
    let absent = absent.map(|place| row.members.ranks[place as usize]);
    let absent = Vec::from_iter(absent.filter(|&rank| job.timeline(rank).has_ended));
    if absent.is_empty() {
        return false;
    }
    let mut ends = Vec::from_iter(row.calls.iter().map(|&op| End::of(job, op)));
    ends.extend(
        absent
            .iter()
            .filter_map(|&rank| Some(End::at(job.timeline(rank).finalize?, rank))),
    );
    let found = Occurrence::new(Class::MissingCollective, &ends, row.comm);
    results.add_sides(job, found, row.calls.len(), || {
        FaultKind::MissingCollective {
            number: row.number(),
            absent: RankSet::from_iter(absent.into_iter().map(Rank)),
        }
    });
    true
}

/// The places of the members without whose calls no library can complete this one.
pub fn needed_places(job: &Job, op: OpId) -> Range<u32> {
    use CollectiveKind::*;

    let op = job.op(op);
    let (arguments, members) = (&job.arguments[op.data], job.communicators.members(op.comm));
    let peers = members.peers_of(op.peer);
    let receives_from_each = match &arguments.received {
        Amounts::Ignored => false,
        Amounts::Same(data) => job.signatures.has_elements(*data),
        Amounts::PerPeer(all) => all.iter().all(|&data| job.signatures.has_elements(data)),
    };
    let root = arguments
        .root
        .and_then(|root| members.peer_place(op.peer, root));
    let is_root = arguments.root == Some(ROOT) || root == Some(op.peer);
    match arguments.kind {
        _ if arguments.form == Form::Persistent => 0..0,
        Barrier => peers,
        Create if matches!(&*job.sites[op.site].call, "MPI_Comm_split" | "MPI_Comm_dup") => peers,
        _ if !receives_from_each => 0..0,
        Bcast | Scatter | Scatterv => root.map_or(0..0, |root| root..root + 1),
        Gather | Gatherv | Reduce if is_root => peers,
        Allgather | Allgatherv | Alltoall | Alltoallv | Alltoallw => peers,
        Allreduce | ReduceScatter | ReduceScatterBlock => peers,
        Scan | Exscan => 0..op.peer,
        _ => 0..0,
    }
}
