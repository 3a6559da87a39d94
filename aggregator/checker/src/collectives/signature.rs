//! Whether the members have made the same collective call, with the same root and operation.

use std::hash::Hash;

use foldhash::HashMap;
use whyhang_model::check::{Difference, Root};
use whyhang_trace::{CollectiveKind, PROC_NULL, ROOT};

use super::Row;
use crate::job::{Amounts, OpId, Reduction};

/// The calls of the minority, those of the majority, and how their first calls differ.
pub type Disagreement = (Vec<OpId>, Vec<OpId>, Difference);

pub fn is_other_call(difference: &Difference) -> bool {
    matches!(difference, Difference::Call | Difference::Form)
}

/// The calls with the rarest key and those with the most common one, unless all have the same.
pub fn split<K: Eq + Hash>(
    calls: &[OpId],
    key: impl Fn(OpId) -> Option<K>,
) -> Option<(Vec<OpId>, Vec<OpId>)> {
    let mut keys = calls.iter().filter_map(|&op| key(op));
    let first = keys.next()?;
    keys.find(|other| *other != first)?;
    let mut groups = HashMap::<K, Vec<OpId>>::default();
    for &op in calls {
        key(op)
            .into_iter()
            .for_each(|key| groups.entry(key).or_default().push(op));
    }
    let mut groups = Vec::from_iter(groups.into_values());
    groups.sort_unstable_by_key(|group| (std::cmp::Reverse(group.len()), group[0]));
    Some((groups.pop()?, groups.swap_remove(0)))
}

pub fn difference(row: &Row) -> Option<Disagreement> {
    use CollectiveKind::*;

    let (job, first) = (row.job, row.job.op(row.calls[0]));
    let is_as_first = |&op: &OpId| (job.op(op).data, job.op(op).site) == (first.data, first.site);
    if row.calls.iter().all(is_as_first) && !row.members.is_inter() {
        return None;
    }
    let call = |op| {
        let kind = row.arguments(op).kind;
        let name = &*job.sites[job.op(op).site].call;
        Some((kind, matches!(kind, Create | File).then_some(name)))
    };
    if let Some((odd, usual)) = split(row.calls, call) {
        return Some((odd, usual, Difference::Call));
    }
    if let Some((odd, usual)) = split(row.calls, |op| Some(row.arguments(op).form)) {
        return Some((odd, usual, Difference::Form));
    }
    // The requests' arguments have been compared where they were made.
    if job.communicators.origin(row.comm) != row.comm {
        return None;
    }
    if let Some((odd, usual)) = split_by_root(row) {
        let root = |calls: &[OpId]| match row.arguments(calls[0]).root {
            Some(ROOT) => Root::Own,
            root => root
                .and_then(|it| it.try_into().ok())
                .map_or(Root::Null, Root::Rank),
        };
        let difference = Difference::Root(root(&odd), root(&usual));
        return Some((odd, usual, difference));
    }
    let is_idle = |op| row.arguments(op).root == Some(PROC_NULL);
    let reduction = |op| row.arguments(op).reduction.filter(|_| !is_idle(op));
    let without_function = |op| match reduction(op)? {
        Reduction::User { commutes, .. } => Some(Reduction::User {
            commutes,
            function: 0,
        }),
        predefined => Some(predefined),
    };
    // Two places may have two copies of one function, as two programs or templates do.
    let function = |op| match reduction(op)? {
        Reduction::User {
            function: function @ 1..,
            ..
        } if job.op(op).site == first.site => Some(function),
        _ => None,
    };
    if let Some((odd, usual)) =
        split(row.calls, without_function).or_else(|| split(row.calls, function))
    {
        let name = |calls: &[OpId]| match reduction(calls[0]) {
            Some(Reduction::Predefined(name)) => {
                Some(whyhang_model::printable(&job.reductions[name]))
            }
            _ => None,
        };
        let difference = Difference::Operation(name(&odd), name(&usual));
        return Some((odd, usual, difference));
    }
    let in_place = |op| {
        let arguments = row.arguments(op);
        let has_data = match &arguments.sent {
            Amounts::Ignored => false,
            Amounts::Same(data) => job.signatures.has_elements(*data),
            Amounts::PerPeer(all) => all.iter().any(|&data| job.signatures.has_elements(data)),
        };
        let is_for_all = matches!(
            arguments.kind,
            Allgather
                | Allgatherv
                | Alltoall
                | Alltoallv
                | Alltoallw
                | Allreduce
                | ReduceScatterBlock
        );
        (is_for_all && has_data).then_some(arguments.in_place)
    };
    split(row.calls, in_place).map(|(odd, usual)| (odd, usual, Difference::InPlace))
}

fn split_by_root(row: &Row) -> Option<(Vec<OpId>, Vec<OpId>)> {
    let given = |op| row.arguments(op).root;
    let root = |op| match given(op)? {
        ROOT if row.members.is_inter() => Some(row.place(op)),
        root => row.members.peer_place(row.place(op), root),
    };
    split(row.calls, root).or_else(|| {
        // On an intercommunicator, only the others in the root's group give `MPI_PROC_NULL`.
        let named = *row.calls.iter().find(|&&op| root(op).is_some())?;
        let place = root(named).filter(|_| row.members.is_inter())?;
        let is_bystander =
            |op| row.place(op) != place && row.members.group_of(place).contains(&row.place(op));
        let odd = row
            .calls
            .iter()
            .find(|&&op| given(op) == Some(PROC_NULL) && !is_bystander(op))?;
        Some((vec![*odd], vec![named]))
    })
}
