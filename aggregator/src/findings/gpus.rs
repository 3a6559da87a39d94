//! What a rank that waits on its GPU waits for. Waves are seen at one moment, so this proves nothing.

use crate::stacks::describe;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use whyhang_model::{GapKind, RankSet, Snapshot, WaveState};

use super::causes::minority;
use super::odd_ranks::Job;
use super::{Finding, Kind, Mention};
use crate::stacks::describe::activities;
use crate::stacks::describe::common_site;
use crate::stacks::describe::meanwhile;
use crate::stacks::waves;
use crate::stacks::waves::WaveGroup;
use crate::wording::english;
use crate::wording::english::agree;
use crate::wording::english::ranks_are;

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
        english::count(first.count, "wave"),
        english::ranks(&first.ranks),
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
    let read = suspects & &wholly_read(snapshot);
    let culprits = match read == *suspects {
        true => odd_ones(&waves::group(snapshot, Some(suspects)), suspects),
        false => suspects.clone(),
    };
    let waiting = RankSet::union_of([waiting, &(&(suspects - &culprits) & &job.observed)]);
    let groups = waves::group(snapshot, Some(&culprits));
    let mut finding = job.place(Kind::GpuKernel, culprits.clone(), waiting);

    let own = &finding.culprit_sites[0];
    let host = match own.0.is_empty() {
        true => format!(
            "the {} of {} {}",
            agree(&culprits, "GPU", "GPUs"),
            english::ranks(&culprits),
            agree(&culprits, "runs", "run")
        ),
        false => format!(
            "{} {}{}",
            ranks_are(&culprits),
            activities(own),
            common_site(own)
        ),
    };
    let kernels = BTreeSet::from_iter(groups.iter().map(|group| group.kernel));
    // Waves at a barrier only wait for the others.
    let leading = groups
        .iter()
        .rev()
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
            english::count(group.count, "wave"),
            at(group)
        )
    });
    let others = match *suspects == culprits {
        true => meanwhile(&finding.waiting, &finding.waiting_sites),
        false => format!(
            " unlike {}",
            english::count((suspects - &culprits).len(), "other rank")
        ),
    };
    let comma = if others.is_empty() { "" } else { "," };
    let its = agree(&culprits, "its GPU", "their GPUs");
    let (summary, next_step) = match device {
        Some(device) if own.0.is_empty() => (
            format!("{host} {device}{comma}{others}"),
            "Read what these waves wait for.",
        ),
        Some(device) => (
            format!("{host}, waiting for {device}{comma}{others}"),
            "Read what these waves wait for. They were seen at one moment, so the kernel may only be slow.",
        ),
        None if own.0.is_empty() => (
            format!(
                "no wave was seen on the GPUs of {}",
                english::ranks(&culprits)
            ),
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

/// A rank whose waves are partly unknown may seem to differ for that alone.
fn wholly_read(snapshot: &Snapshot) -> RankSet {
    &snapshot.gpus.read - &snapshot.with_gap(GapKind::Waves)
}

/// Ranks whose GPUs are in different collectives, or the few that are in none.
pub fn collective_mismatch<'a>(snapshot: &'a Snapshot, job: &Job<'a>) -> Option<Finding<'a>> {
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
    let absent = &wholly_read(snapshot) - &in_library;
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
    let mut finding = job.place(Kind::GpuCollectiveMismatch, culprits, waiting);
    finding.summary = format!("on the GPUs, {few} while {many}");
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
        .and_then(describe::place)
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
