//! Waves that have faulted on a GPU.

use whyhang_model::{RankSet, Snapshot, WaveState};

use super::gpu_kernels;
use crate::findings::context::Context;
use crate::findings::{Finding, FindingKind};
use whyhang_analysis::stacks::job_threads::JobThreads;
use whyhang_analysis::stacks::waves;
use whyhang_analysis::wording::english;

pub fn has_faulted_wave(snapshot: &Snapshot) -> bool {
    let mut waves = snapshot.gpus.waves.iter();
    waves.any(|((wave, _), ranks)| matches!(wave.state, WaveState::Faulted(_)) && !ranks.is_empty())
}

pub fn find<'a>(context: &Context<'a, '_>) -> Vec<Finding<'a>> {
    match context.is_crashing() {
        true => Vec::from_iter(fault(context.snapshot, context.job)),
        false => Vec::new(),
    }
}

/// The kind of fault that most ranks' waves have.
fn fault<'a>(snapshot: &'a Snapshot, job: &JobThreads<'a>) -> Option<Finding<'a>> {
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
        gpu_kernels::wave_site(first),
    );
    let waiting = &job.observed - &culprits;
    let mut finding = Finding::new(job, FindingKind::GpuFault, culprits, waiting);
    finding.summary = summary;
    finding.next_step = format!(
        "Read that line in the kernel of {}, and the lines before it: a GPU may run a few instructions past a bad access.",
        english::ranks(&first.ranks)
    );
    gpu_kernels::mention_waves(&mut finding, groups);
    Some(finding)
}
