//! From what the samplers of some ranks have seen to the parts of a snapshot.

use std::collections::BTreeMap;
use std::time::Duration;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use whyhang_debuginfo::symbols::SymbolRequests;
use whyhang_model::{GapKind, ModuleId, RankSet, Snapshot, SnapshotBuilder};
use whyhang_target::{own_fault, timeout};

use super::rank::RankSampler;
use whyhang_queues::QueueReaders;

const DECISION_TIMEOUT: Duration = Duration::from_secs(30);

/// Ranks whose stacks have been sent, and what the later parts need of that.
pub struct PendingParts<'a> {
    samplers: &'a mut [RankSampler],
    ranks: RankSet,
    wanted: SymbolRequests,
    users: BTreeMap<ModuleId, RankSet>,
}

/// Sends each part for all ranks together, the surest first: stacks with names and `header`, then
/// queues, then lines. If a later part brings the agent down, the earlier ones are out already.
pub fn send_snapshot(
    mut samplers: Vec<RankSampler>,
    header: Snapshot,
    mut queues: Option<QueueReaders>,
    owner: Option<u32>,
    send: impl Fn(Snapshot),
) {
    send_stacks(&mut samplers, header, &send).send_queues_and_lines(queues.as_mut(), owner, &send);
}

/// What samplers that answer divergences have found.
pub fn decide(samplers: Vec<RankSampler>) -> Snapshot {
    let parts = timeout::map(samplers, DECISION_TIMEOUT, |sampler| sampler.decisions());
    let mut all = Snapshot::default();
    parts.into_iter().flatten().for_each(|part| all.merge(part));
    all
}

pub fn send_stacks(
    samplers: &mut [RankSampler],
    header: Snapshot,
    send: impl Fn(Snapshot),
) -> PendingParts<'_> {
    let ranks = RankSet::from_iter(samplers.iter().map(|sampler| sampler.process.rank));
    let mut wanted = SymbolRequests::default();
    samplers
        .iter()
        .for_each(|sampler| wanted.extend(&sampler.wanted));
    let mut names = wanted.names();
    let mut parts = Vec::new();
    fold_ranks(
        samplers,
        |sampler, part| sampler.add_stacks(&names, part),
        |part| parts.push(part),
    );
    let users = wanted.narrow(&parts, &mut names);
    parts[0].merge(Snapshot {
        symbols: names,
        ..header
    });
    parts[0].merge(own_fault::take_deferred(GapKind::OwnFault, &ranks));
    parts.into_iter().for_each(&send);
    PendingParts {
        samplers,
        ranks,
        wanted,
        users,
    }
}

impl PendingParts<'_> {
    /// Source files are quoted only as far as `owner` may read them.
    pub fn send_queues_and_lines(
        self,
        queues: Option<&mut QueueReaders>,
        owner: Option<u32>,
        send: impl Fn(Snapshot),
    ) {
        if let Some(queues) = queues {
            fold_ranks(
                self.samplers,
                |sampler, part| sampler.add_queues(queues, part),
                &send,
            );
        }
        let faults = own_fault::take_deferred(GapKind::Queues, &self.ranks);

        let before = processor_time();
        let mut lines = self.wanted.lines(&self.users, owner);
        lines.cost.debug_info = processor_time().saturating_sub(before);
        lines.merge(faults);
        lines.merge(own_fault::take_deferred(GapKind::Symbols, &self.ranks));
        send(lines);
    }
}

/// Gives one part for all ranks, or several if their tables are too long for one frame.
fn fold_ranks(
    samplers: &mut [RankSampler],
    mut add: impl FnMut(&mut RankSampler, &mut SnapshotBuilder),
    mut give: impl FnMut(Snapshot),
) {
    let mut part = SnapshotBuilder::default();
    for sampler in samplers {
        if part.is_full() {
            give(std::mem::take(&mut part).fold());
        }
        add(sampler, &mut part);
    }
    give(part.fold());
}

fn processor_time() -> Duration {
    let usage = getrusage(UsageWho::RUSAGE_SELF);
    let micros = usage.map_or(0, |u| (u.user_time() + u.system_time()).num_microseconds());
    Duration::from_micros(micros.unsigned_abs())
}
