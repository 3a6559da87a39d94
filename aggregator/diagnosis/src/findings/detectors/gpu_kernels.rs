//! What a rank that waits on its GPU waits for. Waves are seen at one moment, so this proves nothing.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use whyhang_model::{GapKind, RankSet, Snapshot, WaveState};

use super::odd_ranks;
use crate::findings::causes::minority;
use crate::findings::context::Context;
use crate::findings::{Finding, FindingKind, Mention};
use whyhang_analysis::stacks::describe;
use whyhang_analysis::stacks::describe::activities;
use whyhang_analysis::stacks::describe::common_site;
use whyhang_analysis::stacks::describe::meanwhile;
use whyhang_analysis::stacks::job_threads::JobThreads;
use whyhang_analysis::stacks::waves;
use whyhang_analysis::stacks::waves::WaveGroup;
use whyhang_analysis::wording::english;
use whyhang_analysis::wording::english::agree;
use whyhang_analysis::wording::english::ranks_are;

const MAX_SHOWN: usize = 4;
/// Past this many kinds of place, no rank counts as standing out.
const MAX_PLACES: usize = 64;
pub fn find<'a>(context: &Context<'a, '_>) -> Vec<Finding<'a>> {
    let (&Context { snapshot, job, .. }, suspects) = (context, context.suspects());
    let ranks = match context.has_only_gpus() {
        true => &snapshot.gpus.read,
        false => &suspects.on_gpu,
    };
    if ranks.is_empty() {
        return Vec::new();
    }
    let mut finding = kernels(snapshot, job, ranks, &suspects.waiting);
    finding
        .evidence
        .extend(odd_ranks::apart_among_seen(context));
    vec![finding]
}

/// For `suspects` that wait on their GPUs, or of which only the GPUs are known.
fn kernels<'a>(
    snapshot: &'a Snapshot,
    job: &JobThreads<'a>,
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
    let mut finding = Finding::new(job, FindingKind::GpuKernel, culprits.clone(), waiting);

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
            wave_site(group)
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
    let who = english::ranks(&culprits);
    (finding.summary, finding.next_step) = match device {
        Some(device) if own.0.is_empty() => (
            format!("{host} {device}{comma}{others}"),
            format!("Read what these waves of {who} wait for."),
        ),
        Some(device) => (
            format!("{host}, waiting for {device}{comma}{others}"),
            format!(
                "Read what these waves of {who} wait for. They were seen at one moment, so the kernel may only be slow."
            ),
        ),
        None if own.0.is_empty() => (
            format!(
                "no wave was seen on the GPUs of {}",
                english::ranks(&culprits)
            ),
            format!("Look at the host's side of {who} with `whyhang attach`."),
        ),
        None if read == *suspects => (
            format!("{host}, with no wave on {its}{others}"),
            format!(
                "Look in {who} for a copy that does not finish, or a stream that waits for an event that is never recorded."
            ),
        ),
        None => (
            format!("{host}, waiting for {its}{others}"),
            format!("Find out which kernel or copy of {who} does not finish."),
        ),
    };
    mention_waves(&mut finding, groups);
    finding
}

/// A rank whose waves are partly unknown may seem to differ for that alone.
pub fn wholly_read(snapshot: &Snapshot) -> RankSet {
    &snapshot.gpus.read - &snapshot.with_gap(GapKind::Waves)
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

/// ` in a barrier at solve.hip:12`
pub fn wave_site(group: &WaveGroup) -> String {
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

pub fn mention_waves<'a>(finding: &mut Finding<'a>, mut groups: Vec<WaveGroup<'a>>) {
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
