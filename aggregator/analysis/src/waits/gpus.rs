//! The wait source for ranks that wait on their GPUs. It proves nothing, as a kernel may be slow.

use whyhang_model::{GapKind, RankSet};

use super::Evidence;
use super::graph::WaitGraph;
use crate::stacks::position::Position;

pub(super) fn add_waits<'a>(evidence: &Evidence<'a, '_>, waits: &mut WaitGraph<'a>) {
    let Evidence { snapshot, job, .. } = evidence;
    waits.on_gpu = job.leading.ranks_where(Position::is_on_gpu);
    let threads = job.all.iter().filter(|thread| thread.1.is_on_gpu());
    let waiting = RankSet::union_of(threads.map(|thread| thread.2));
    waits.unread_gpus = &(&waiting - &snapshot.gpus.read) - &snapshot.with_gap(GapKind::Waves);
}
