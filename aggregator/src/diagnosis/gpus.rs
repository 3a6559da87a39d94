//! What a rank that waits on its GPU waits for. Waves are seen at one moment, so this proves nothing.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use whyhang_protocol::{RankSet, Snapshot, WaveState};

use super::causes::minority;
use super::odd_ranks::{Job, common_site, meanwhile, whereabouts};
use super::{Finding, Kind, Mention};
use crate::phrase::{self, agree, ranks_are};
use crate::waves::{self, WaveGroup};

const MAX_SHOWN: usize = 4;
/// Past this many kinds of place, no rank counts as standing out.
const MAX_PLACES: usize = 64;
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

/// The kind of fault that most ranks' waves have.
pub fn fault<'a>(snapshot: &'a Snapshot, job: &Job<'a>) -> Option<Finding<'a>> {
    let mut groups = waves::group(snapshot, None);
    groups.retain(|group| matches!(group.state, WaveState::Faulted(_)));
    let first = groups.iter().max_by_key(|group| group.count)?;
    let WaveState::Faulted(what) = first.state else {
        return None;
    };
    let culprits = RankSet::union_of(groups.iter().map(|group| &group.ranks));
    let summary = format!(
        "{} of {} faulted on the GPU ({what}){}{}",
        phrase::count(first.count, "wave"),
        phrase::ranks(&first.ranks),
        first
            .kernel
            .map_or(String::new(), |name| format!(" in kernel {name}")),
        at(first),
    );
    let waiting = &job.observed - &culprits;
    let mut finding = job.place(Kind::GpuFault, culprits, waiting);
    finding.summary = summary;
    finding.next_step = "A GPU may run a few instructions past a bad access, so read the lines before that one too.".to_owned();
    add_waves(&mut finding, groups);
    Some(finding)
}

/// For `suspects` that wait on their GPUs, or of which only the GPUs are known.
pub fn kernels<'a>(
    snapshot: &'a Snapshot,
    job: &Job<'a>,
    suspects: &RankSet,
    waiting: &RankSet,
) -> Finding<'a> {
    let read = suspects & &snapshot.gpus.read;
    let culprits = match read == *suspects {
        true => odd_ones(&waves::group(snapshot, Some(suspects)), suspects),
        false => suspects.clone(),
    };
    let waiting = RankSet::union_of([waiting, &(&(suspects - &culprits) & &job.observed)]);
    let groups = waves::group(snapshot, Some(&culprits));
    let mut finding = job.place(Kind::GpuKernel, culprits.clone(), waiting);

    let own = &finding.culprit_sites[0];
    let host = match own.0.is_empty() {
        true => format!("the GPU of {} runs", phrase::ranks(&culprits)),
        false => format!(
            "{} {}{}",
            ranks_are(&culprits),
            whereabouts(own),
            common_site(own)
        ),
    };
    let kernels = BTreeSet::from_iter(groups.iter().map(|group| group.kernel));
    // Waves at a barrier only wait for the others.
    let leading = groups
        .iter()
        .max_by_key(|group| (*group.state != WaveState::AtBarrier, group.count));
    let device = leading.map(|group| {
        let kernel = group
            .kernel
            .map_or("a kernel".to_owned(), |name| format!("kernel {name}"));
        let among = if kernels.len() > 1 {
            " among others"
        } else {
            ""
        };
        format!(
            "{kernel}{among}, with {}{}",
            phrase::count(group.count, "wave"),
            at(group)
        )
    });
    let others = meanwhile(&finding.waiting, &finding.waiting_sites);
    let its = agree(&culprits, "its GPU", "their GPUs");
    let (summary, next_step) = match device {
        Some(device) if own.0.is_empty() => {
            (format!("{host} {device}"), "Read what that line waits for.")
        }
        Some(device) => (
            format!(
                "{host}, waiting for {device}{}{others}",
                if others.is_empty() { "" } else { "," }
            ),
            "Read what that line waits for. The waves were seen at one moment, so the kernel may only be slow.",
        ),
        None if own.0.is_empty() => (
            format!("{host} no wave"),
            "Look at the host's side with `whyhang attach`.",
        ),
        None if read == *suspects => (
            format!("{host}, with no wave on {its}{others}"),
            "Look for a copy that does not finish, or a stream that waits for an event that is never recorded.",
        ),
        None => (
            format!("{host}, waiting for {its}{others}"),
            "Find out which kernel or copy does not finish.",
        ),
    };
    (finding.summary, finding.next_step) = (summary, next_step.to_owned());
    add_waves(&mut finding, groups);
    finding
}

/// Ranks whose GPUs are in different collectives.
pub fn collective_mismatch<'a>(snapshot: &'a Snapshot, job: &Job<'a>) -> Option<Finding<'a>> {
    let (groups, mut sides) = (
        waves::group(snapshot, None),
        BTreeMap::<_, (&str, RankSet)>::new(),
    );
    for group in &groups {
        let Some(kernel) = group
            .kernel
            .filter(|name| name.contains("nccl") || name.contains("rccl"))
        else {
            continue;
        };
        if let Some(collective) = COLLECTIVES.iter().find(|&name| kernel.contains(name)) {
            sides
                .entry(collective)
                .or_insert((kernel, RankSet::default()))
                .1 |= &group.ranks;
        }
    }
    // One that all of these ranks are in sets none apart.
    let all = RankSet::union_of(sides.values().map(|(_, ranks)| ranks));
    let mut sides = Vec::from_iter(sides.into_values().filter(|(_, ranks)| *ranks != all));
    sides.sort_by_key(|(_, ranks)| ranks.len());
    let [few, .., many] = &sides[..] else {
        return None;
    };
    let side = |(kernel, ranks): &(&str, RankSet)| format!("{} in {kernel}", ranks_are(ranks));
    let culprits = minority(sides.iter().map(|(_, ranks)| ranks));
    let waiting = &job.observed - &culprits;
    let mut finding = job.place(Kind::GpuCollectiveMismatch, culprits, waiting);
    finding.summary = format!("on the GPUs, {} while {}", side(few), side(many));
    finding.next_step = "If these ranks share a communicator, they must make the same collective calls in the same order.".to_owned();
    Some(finding)
}

/// The ranks whose waves are in other functions than those of most ranks; else all.
fn odd_ones(groups: &[WaveGroup], all: &RankSet) -> RankSet {
    // A loop is caught at another of its lines each time.
    let mut places = BTreeMap::<_, RankSet>::new();
    for group in groups {
        let function = group
            .frames
            .iter()
            .rfind(|frame| !frame.inlined)
            .and_then(|frame| frame.function);
        *places
            .entry((group.kernel, function, group.state))
            .or_default() |= &group.ranks;
    }
    let mut classes = vec![all.clone()];
    for ranks in places.values() {
        let parts = classes
            .iter()
            .flat_map(|class| [class & ranks, class - ranks]);
        classes = parts.filter(|part| !part.is_empty()).collect();
        if classes.len().max(places.len()) > MAX_PLACES {
            return all.clone();
        }
    }
    minority(classes.iter())
}

fn at(group: &WaveGroup) -> String {
    let place = group
        .site()
        .and_then(phrase::place)
        .map(|place| format!(" at {place}"));
    let barrier = (*group.state == WaveState::AtBarrier).then_some(" in a barrier");
    format!(
        "{}{}",
        barrier.unwrap_or_default(),
        place.unwrap_or_default()
    )
}

fn add_waves<'a>(finding: &mut Finding<'a>, mut groups: Vec<WaveGroup<'a>>) {
    groups.sort_by_key(|group| (*group.state == WaveState::AtBarrier, Reverse(group.count)));
    for group in groups.into_iter().take(MAX_SHOWN) {
        let Some((site, line)) = group.site().and_then(|site| Some((site, site.source?))) else {
            continue;
        };
        let verb = match group.state {
            WaveState::Running => "had waves",
            WaveState::AtBarrier => "had waves in a barrier",
            WaveState::Faulted(_) => "had faulted waves",
        };
        let (ranks, function) = (group.ranks.clone(), site.function);
        finding.mentions.push(Mention {
            ranks,
            line,
            function,
            verb,
        });
    }
}
