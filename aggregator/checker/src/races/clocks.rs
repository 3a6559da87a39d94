//! One component of the vector clocks: how much of one rank's run precedes each operation.
//!
//! It follows only what every library must order, so standard sends are buffered here.

use crate::budget::Budget;
use crate::collectives::needed_places;
use crate::job::{Kind, NONE, OpId};
use crate::replay::Replay;

/// For each operation, the waits of `target` below this index happen before it is posted. It is
/// `NONE` for one that the replay has not posted.
pub fn of(replay: &Replay, target: u32, budget: &Budget) -> Option<Vec<u32>> {
    let job = replay.job;
    budget
        .spend(job.ops.len() + job.waits.len())
        .then_some(())?;
    let mut seen = vec![NONE; job.ops.len()];
    // For each instance, the latest clock in each of its groups.
    let mut joined = vec![[None; 2]; replay.collectives.len()];
    let ranks = job
        .timelines
        .iter()
        .map(|it| (it.waits.start, it.ops.start, 0));
    let mut ranks: Vec<(u32, OpId, u32)> = ranks.collect();
    for &(rank, end) in replay.order.as_ref()? {
        let (at, posted, clock) = &mut ranks[rank as usize];
        loop {
            let next = job.posted_at(rank, *at);
            seen[std::mem::replace(posted, next) as usize..next as usize].fill(*clock);
            if *at == end {
                break;
            }
            let id = job.wait(*at).op;
            let op = job.op(id);
            *at += 1;
            let learnt = match (op.kind, op.partner()) {
                _ if rank == target => *at,
                (Kind::Send, _) | (_, None) => 0,
                (Kind::Collective, Some(instance)) => {
                    let places = needed_places(job, id);
                    let group = job.communicators.members(op.comm).group_of(places.start);
                    let calls = &replay.collectives.calls(instance)
                        [places.start as usize..places.end as usize];
                    let latest = || {
                        budget.spend(calls.len());
                        calls
                            .iter()
                            .map(|&call| seen[call as usize])
                            .max()
                            .unwrap_or(0)
                    };
                    match places == group {
                        true => *joined[instance as usize][usize::from(group.start > 0)]
                            .get_or_insert_with(latest),
                        false => latest(),
                    }
                }
                // Its end shows that a blocking receive has matched, as that call's return does.
                (Kind::SynchronousSend, Some(receive))
                    if job.op(receive).rank == target
                        && job
                            .waits
                            .get(job.op(receive).wait as usize)
                            .is_some_and(|it| it.posted == receive + 1) =>
                {
                    job.op(receive).wait + 1
                }
                (_, Some(partner)) => seen[partner as usize],
            };
            *clock = learnt.max(*clock);
        }
        (!budget.is_spent()).then_some(())?;
    }
    Some(seen)
}
