//! Which of several sides that disagree has gone wrong.

use whyhang_analysis::stacks::frames::ShownFrame;
use whyhang_analysis::stacks::position::Positions;
use whyhang_model::RankSet;

use crate::findings::context::Context;

/// Ranks that have made one call, with the frames that led to it.
pub type Side<'a> = (RankSet, Vec<ShownFrame<'a>>);

pub struct Blame {
    pub culprits: RankSet,
    /// Set if no side is the largest.
    pub caveat: Option<&'static str>,
}

pub fn by_position<'a>(positions: &Positions<'a>) -> Vec<Side<'a>> {
    let sides = positions.0.iter();
    Vec::from_iter(sides.map(|(at, ranks)| (ranks.clone(), at.path.clone())))
}

/// Those that handle an exception, or else all but the largest side, or else the side that is
/// furthest on in the script, since it has left something out.
pub fn choose(context: &Context, sides: &[Side]) -> Blame {
    let union = |wanted: &dyn Fn(&Side) -> bool| {
        RankSet::union_of(sides.iter().filter(|it| wanted(it)).map(|it| &it.0))
    };
    let blame = |culprits, caveat| Blame { culprits, caveat };
    let all = union(&|_| true);
    let handling = (context.job).ranks_with(|it| it.is_main && it.handled().is_some());
    let handling = union(&|side| side.0.is_subset(&handling));
    if !handling.is_empty() && handling != all {
        return blame(handling, None);
    }
    let most = sides.iter().map(|side| side.0.len()).max().unwrap_or(0);
    if sides.iter().filter(|side| side.0.len() == most).count() == 1 {
        return blame(union(&|side| side.0.len() < most), None);
    }
    let later = |best, side| if is_further(side, best) { side } else { best };
    let last = sides.iter().reduce(later);
    match last.filter(|last| {
        sides
            .iter()
            .all(|it| it.0 == last.0 || is_further(last, it))
    }) {
        Some(last) => blame(
            last.0.clone(),
            Some(
                "No side has the most ranks, so the one that is further on in the script is blamed.",
            ),
        ),
        None => blame(
            all,
            Some("No side has the most ranks, so any may be at fault."),
        ),
    }
}

fn is_further(own: &Side, other: &Side) -> bool {
    let mut pairs = own.1.iter().zip(&other.1);
    let parting = pairs.find(|(own, other)| own.source != other.source);
    parting.is_some_and(|(own, other)| {
        let lines = own.source.zip(other.source);
        own.function == other.function
            && lines.is_some_and(|(own, other)| own.path == other.path && own.line > other.line)
    })
}
