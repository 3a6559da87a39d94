//! Whether each member of a collective expects just what the others send to it.

use foldhash::HashMap;
use whyhang_model::check::{Difference, FaultKind};
use whyhang_model::gap::CheckReason;
use whyhang_trace::{CollectiveKind, PROC_NULL, ROOT};

use super::Row;
use super::signature::split;
use crate::job::{Amounts, OpId};
use crate::results::{Class, End, Occurrence, Results};
use crate::signatures::{Agreement, DataId, Rule};

/// A sender's data for one receiver, and what that expects.
struct Transfer {
    calls: [OpId; 2],
    data: [DataId; 2],
}

struct Comparison<'a> {
    row: &'a Row<'a>,
    mismatches: Vec<(Transfer, Agreement)>,
    unknown: Option<OpId>,
}

/// False if the budget did not allow it. The neighbours themselves are compared only once.
pub fn compare(row: &Row, checks_neighbours: &mut bool, results: &mut Results) -> bool {
    use CollectiveKind::*;

    let mut comparison = Comparison {
        row,
        mismatches: Vec::new(),
        unknown: None,
    };
    let (first, members) = (row.arguments(row.calls[0]), row.members);
    let groups = [
        0..members.first_group,
        members.first_group..members.all().end,
    ];
    let is_root = |&op: &OpId| match row.arguments(op).root {
        Some(ROOT) => true,
        root => !members.is_inter() && root == Some(row.place(op).cast_signed()),
    };
    let root = row.calls.iter().copied().find(is_root);
    let peers = |op| row.within(members.peers_of(row.place(op)));
    match first.kind {
        Barrier | Create | Fence | Free | File => return true,
        Bcast if root.is_none() => comparison.all_alike(row.calls),
        Bcast | Scatter | Scatterv => root
            .into_iter()
            .for_each(|root| comparison.each_pair(&[root], peers(root))),
        Gather | Gatherv => root
            .into_iter()
            .for_each(|root| comparison.each_pair(peers(root), &[root])),
        Allgather | Allgatherv | Alltoall | Alltoallv | Alltoallw => {
            for senders in groups.map(|group| row.within(group)) {
                senders
                    .first()
                    .inspect(|&&op| comparison.each_pair(senders, peers(op)));
            }
        }
        Reduce | Allreduce | Scan | Exscan => comparison.all_alike(row.calls),
        ReduceScatter | ReduceScatterBlock => {
            groups
                .into_iter()
                .for_each(|group| comparison.all_alike(row.within(group)));
        }
        NeighborAllgather | NeighborAllgatherv | NeighborAlltoall | NeighborAlltoallv
        | NeighborAlltoallw => {
            if let Some(calls) = comparison.along_edges().filter(|_| *checks_neighbours) {
                let (ends, difference) =
                    (calls.map(|op| End::of(row.job, op)), Difference::Neighbours);
                let found = Occurrence::new(Class::CollectiveMismatch, &ends, row.comm);
                results.add(row.job, found, || FaultKind::CollectiveMismatch {
                    number: row.number(),
                    difference,
                });
                *checks_neighbours = false;
            }
        }
    }
    comparison.report(results);
    !row.budget.is_spent()
}

impl Comparison<'_> {
    fn compare(&mut self, calls: [OpId; 2], sent: Option<DataId>, expected: Option<DataId>) {
        /// Enough to tell which member is the odd one.
        const MAX_MISMATCHES: usize = 1 << 16;

        let Some(data) = sent.zip(expected).map(<[_; 2]>::from) else {
            return;
        };
        match self
            .row
            .job
            .signatures
            .compare(data[0], data[1], Rule::Equal)
        {
            Agreement::Agrees => {}
            Agreement::Unknown => self.unknown = Some(calls[1]),
            found if self.mismatches.len() < MAX_MISMATCHES => {
                self.mismatches.push((Transfer { calls, data }, found))
            }
            _ => {}
        }
    }

    fn each_pair(&mut self, senders: &[OpId], receivers: &[OpId]) {
        let row = self.row;
        let index = |op| (row.place(op) - row.members.group_of(row.place(op)).start) as usize;
        let (sent, received) = (
            |op| &row.arguments(op).sent,
            |op| &row.arguments(op).received,
        );
        let mut compare = |sender, receiver| {
            let (sent, expected) = (
                sent(sender).of_peer(index(receiver)),
                received(receiver).of_peer(index(sender)),
            );
            self.compare([sender, receiver], sent, expected);
        };
        let mut all =
            (senders.iter().map(|&op| sent(op))).chain(receivers.iter().map(|&op| received(op)));
        if senders.len().min(receivers.len()) > 1 && all.all(|it| matches!(it, Amounts::Same(_))) {
            // Each need only be compared with a typical member of the other side.
            let sender = typical(senders, |op| sent(op).of_peer(0));
            let receiver = typical(receivers, |op| received(op).of_peer(0));
            senders.iter().for_each(|&op| compare(op, receiver));
            receivers.iter().for_each(|&op| compare(sender, op));
        } else if row.budget.spend(senders.len() * receivers.len()) {
            for &sender in senders {
                receivers
                    .iter()
                    .for_each(|&receiver| compare(sender, receiver));
            }
        }
    }

    /// The members of a reduction all give the same counts and type.
    fn all_alike(&mut self, calls: &[OpId]) {
        let row = self.row;
        let given = |op| {
            let arguments = row.arguments(op);
            let sides = [&arguments.sent, &arguments.received].into_iter();
            sides
                .filter(|_| arguments.root != Some(PROC_NULL))
                .find(|&it| *it != Amounts::Ignored)
        };
        let Some((odd, usual)) = split(calls, given) else {
            return;
        };
        let Some(expected) = given(usual[0]) else {
            return;
        };
        let length = match expected {
            Amounts::PerPeer(all) => all.len(),
            _ => 1,
        };
        for &op in odd
            .iter()
            .chain(calls.iter().filter(|op| odd.binary_search(op).is_err()))
        {
            for peer in (0..length).take_while(|_| row.budget.spend(1)) {
                self.compare(
                    [op, usual[0]],
                    given(op).and_then(|it| it.of_peer(peer)),
                    expected.of_peer(peer),
                );
            }
        }
    }

    /// Gives two members that do not agree on how often one is the other's neighbour.
    fn along_edges(&mut self) -> Option<[OpId; 2]> {
        let row = self.row;
        let neighbours = |op| {
            row.job
                .communicators
                .neighbours
                .get(&(row.comm, row.place(op)))
        };
        let call_at = |place| {
            row.within(place..place + 1)
                .first()
                .copied()
                .filter(|&op| neighbours(op).is_some())
        };
        // The indexes that each edge has in the lists of its two ends.
        let mut edges = HashMap::<[OpId; 2], [Vec<usize>; 2]>::default();
        for (op, own) in row
            .calls
            .iter()
            .filter_map(|&op| Some((op, neighbours(op)?)))
        {
            (row.budget
                .spend(4 * (own.sources.len() + own.destinations.len())))
            .then_some(())?;
            for (side, list) in [&own.destinations, &own.sources].into_iter().enumerate() {
                for (index, other) in list
                    .iter()
                    .enumerate()
                    .filter_map(|(at, it)| Some((at, call_at((*it)?)?)))
                {
                    let edge = if side == 0 { [op, other] } else { [other, op] };
                    edges.entry(edge).or_default()[side].push(index);
                }
            }
        }
        let mut edges = Vec::from_iter(edges);
        edges.sort_unstable();
        for (calls, [out, into]) in edges {
            if out.len() != into.len() {
                return Some(calls);
            }
            let (sent, received) = (
                &row.arguments(calls[0]).sent,
                &row.arguments(calls[1]).received,
            );
            // Libraries pair several edges between the same two members in different orders.
            let agrees =
                |&at: &usize, &other: &usize| match sent.of_peer(at).zip(received.of_peer(other)) {
                    Some((sent, expected)) => {
                        row.job.signatures.compare(sent, expected, Rule::Equal) == Agreement::Agrees
                    }
                    None => true,
                };
            let lone = out.iter().position(|at| {
                row.budget.spend(into.len()) && !into.iter().any(|other| agrees(at, other))
            });
            lone.inspect(|&at| {
                self.compare(calls, sent.of_peer(out[at]), received.of_peer(into[at]))
            });
        }
        None
    }

    /// One fault for the whole collective, which begins at the member that differs from most others.
    fn report(self, results: &mut Results) {
        let (row, job) = (self.row, self.row.job);
        self.unknown
            .inspect(|&op| results.gap(CheckReason::UnknownDatatype, job.op(op).rank));
        let Some((Transfer { calls, data }, found)) = self.mismatches.first() else {
            return;
        };
        let all = || self.mismatches.iter().map(|it| it.0.calls);
        let involving = |op: &OpId| all().filter(|it| it.contains(op)).count();
        let is_root = |op| row.arguments(op).root == Some(row.place(op).cast_signed());
        // A root that agrees with most of the others is not the odd one.
        let weight = |op: &OpId| match is_root(*op) && 2 * involving(op) < row.calls.len() {
            true => 0,
            false => involving(op),
        };
        let swaps = weight(&calls[1]) > weight(&calls[0]);
        let [odd, usual] = if swaps { [calls[1], calls[0]] } else { *calls };
        let side = usize::from(swaps);
        let alike = self
            .mismatches
            .iter()
            .filter(|it| it.0.data == *data && it.0.calls[1 - side] == usual);
        let mut ends = vec![End::of(job, odd)];
        ends.extend(alike.map(|it| End::of(job, it.0.calls[side])));
        ends.push(End::of(job, usual));
        results.add_sides(
            job,
            Occurrence::new(Class::Types, &ends, row.comm),
            ends.len() - 1,
            || {
                let mut facts = job.signatures.mismatch(*data, *found);
                facts.is_collective = true;
                if swaps {
                    std::mem::swap(&mut facts.first, &mut facts.second);
                    facts
                        .element
                        .iter_mut()
                        .for_each(|it| std::mem::swap(&mut it.first, &mut it.second));
                }
                FaultKind::TypeMismatch(facts)
            },
        );
    }
}

fn typical(calls: &[OpId], key: impl Fn(OpId) -> Option<DataId>) -> OpId {
    split(calls, key).map_or(calls[0], |(_, usual)| usual[0])
}
