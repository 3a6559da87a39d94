//! Ranks whose GPUs disagree about a collective call of NCCL or RCCL.

use std::collections::BTreeMap;

use whyhang_model::{RankSet, Snapshot};

use super::gpu_kernels;
use crate::findings::causes::minority;
use crate::findings::context::Context;
use crate::findings::{Finding, FindingKind};
use whyhang_analysis::stacks::job_threads::JobThreads;
use whyhang_analysis::stacks::waves;
use whyhang_analysis::wording::english;
use whyhang_analysis::wording::english::ranks_are;

/// As NCCL and RCCL spell them in their kernels' names. One that is part of another comes after it.
const COLLECTIVES: [&str; 7] = [
    "AllReduce",
    "AllGather",
    "ReduceScatter",
    "AllToAll",
    "Broadcast",
    "SendRecv",
    "Reduce",
];

pub fn find<'a>(context: &Context<'a, '_>) -> Vec<Finding<'a>> {
    match context.is_stalled() {
        true => Vec::from_iter(mismatch(context.snapshot, context.job)),
        false => Vec::new(),
    }
}

/// Ranks whose GPUs are in different collectives, or the few that are in none.
fn mismatch<'a>(snapshot: &'a Snapshot, job: &JobThreads<'a>) -> Option<Finding<'a>> {
    let mut sides = BTreeMap::<_, (&str, RankSet)>::new();
    let mut in_library = RankSet::default();
    for group in waves::group(snapshot, None) {
        // RCCL has one kernel for all collectives, which calls a function for each.
        let names = group
            .kernel
            .into_iter()
            .chain(group.frames.iter().filter_map(|frame| frame.function));
        let mut names = names
            .filter(|name| name.contains("nccl") || name.contains("rccl"))
            .peekable();
        if names.peek().is_some() {
            in_library |= &group.ranks;
        }
        let named = names
            .find_map(|name| Some((COLLECTIVES.iter().find(|&word| name.contains(word))?, name)));
        if let Some((collective, name)) = named {
            sides
                .entry(collective)
                .or_insert((name, RankSet::default()))
                .1 |= &group.ranks;
        }
    }
    let mut sides = Vec::from_iter(sides.into_values());
    sides.sort_by_key(|(_, ranks)| ranks.len());
    let side = |(name, ranks): &(&str, RankSet)| format!("{} in {name}", ranks_are(ranks));
    // One that all of these ranks are in sets none apart.
    let all = RankSet::union_of(sides.iter().map(|(_, ranks)| ranks));
    let differing = Vec::from_iter(sides.iter().filter(|(_, ranks)| *ranks != all));
    let absent = &gpu_kernels::wholly_read(snapshot) - &in_library;
    let (culprits, few, many) = match (&differing[..], sides.last()?) {
        ([few, .., many], _) => (
            minority(differing.iter().map(|(_, ranks)| ranks)),
            side(few),
            side(many),
        ),
        (_, many) if (1..many.1.len()).contains(&absent.len()) => {
            let few = format!("{} in no collective", ranks_are(&absent));
            (absent, few, side(many))
        }
        _ => return None,
    };
    let waiting = &job.observed - &culprits;
    let mut finding = Finding::new(job, FindingKind::GpuCollectiveMismatch, culprits, waiting);
    finding.summary = format!("on the GPUs, {few} while {many}");
    finding.next_step = format!(
        "Compare the collective calls of {} with those of the others. Ranks that share a communicator must make the same ones in the same order.",
        english::ranks(&finding.culprits)
    );
    Some(finding)
}
