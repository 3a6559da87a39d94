//! Where ranks parted, as far as their stacks alone tell.

use std::cmp::Reverse;

use whyhang_analysis::stacks::position::Position;
use whyhang_analysis::waits::calls;
use whyhang_model::{CallPath, Divergence, FrameRole, RankSet};

use crate::findings::Finding;
use crate::findings::context::Context;

/// Between the largest group of the culprits and that of the ranks which wait. Where all ranks
/// are blamed, it is between their two largest groups.
pub fn divergence(context: &Context, finding: &Finding) -> Option<Divergence> {
    let culprits = largest_first(&finding.culprit_sites[0].0);
    let &(odd, _) = culprits.first()?;
    let others = largest_first(&finding.waiting_sites.0).into_iter();
    let (usual, _) = (others.chain(culprits)).find(|(other, _)| other.path != odd.path)?;
    Some(Divergence::Paths {
        last_common: None,
        odd: path_of(context, odd)?,
        usual: path_of(context, usual)?,
    })
}

fn largest_first<'p, 'a>(
    groups: impl IntoIterator<Item = (&'p Position<'a>, &'p RankSet)>,
) -> Vec<(&'p Position<'a>, &'p RankSet)> {
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, ranks)| (Reverse(ranks.len()), ranks.first()));
    groups
}

/// The way to where most of these ranks stand.
pub fn present_path(context: &Context, ranks: &RankSet) -> Option<CallPath> {
    let positions = context.job.leading.of(ranks);
    let (position, _) = positions.0.iter().max_by_key(|(_, ranks)| ranks.len())?;
    path_of(context, position)
}

fn path_of(context: &Context, position: &Position) -> Option<CallPath> {
    let (thread, ..) = context.job.all.iter().find(|(_, at, _)| at == position)?;
    let roles = context.snapshot.symbols.parts(&thread.frames);
    let own = (thread.frames.iter().zip(&roles)).filter(|(_, role)| **role == FrameRole::Program);
    let path = Vec::from_iter(own.map(|(frame, _)| frame.address));
    // mpi4py finalizes when the script has ended.
    let has_ended =
        roles.contains(&FrameRole::Interpreter) && position.call().is_some_and(calls::is_finalize);
    (has_ended || !path.is_empty()).then_some(CallPath(path))
}
