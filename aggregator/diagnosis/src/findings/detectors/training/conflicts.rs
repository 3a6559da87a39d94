//! Members of a group that have made different collective calls.

use whyhang_analysis::stacks::call_paths;
use whyhang_analysis::stacks::position::Positions;
use whyhang_analysis::training::counts::CountConflict;
use whyhang_analysis::training::logs::{Conflict, Side};
use whyhang_analysis::training::shift;
use whyhang_analysis::wording::english::{self, agree};
use whyhang_model::{CallLog, Divergence, RankSet};

use super::blame::{self, Blame};
use super::words::{self, SAME_ORDER, ranks_have};
use crate::findings::context::Context;
use crate::findings::{Finding, FindingKind};

pub fn in_logs<'a>(context: &Context<'a, '_>) -> Vec<Finding<'a>> {
    let conflicts = context.groups.conflicts.iter().take(super::MAX_FINDINGS);
    Vec::from_iter(conflicts.filter_map(|conflict| of_logs(context, conflict)))
}

fn of_logs<'a>(context: &Context<'a, '_>, conflict: &Conflict<'a>) -> Option<Finding<'a>> {
    let (snapshot, &Conflict { group, number, .. }) = (context.snapshot, conflict);
    let Blame { culprits, caveat } = choose(context, conflict);
    let sides = || conflict.sides.iter();
    let odd = sides().find(|side| side.ranks.is_subset(&culprits))?;
    let usual = (sides().find(|side| side.ranks.is_disjoint(&culprits)))
        .or_else(|| sides().find(|side| side.ranks != odd.ranks))?;
    let waiting = &RankSet::union_of(sides().map(|side| &side.ranks)) - &culprits;
    let kind = match odd.call.operation == usual.call.operation {
        true => FindingKind::CountMismatch,
        false => FindingKind::CollectiveMismatch,
    };
    let mut finding = Finding::new(context.job, kind, culprits, waiting);

    let call = |side: &Side| words::call(snapshot, side.call, kind == FindingKind::CountMismatch);
    let called = |side: &Side| format!("{} called {}", ranks_have(&side.ranks), call(side));
    let positions = [odd, usual].map(|side| context.job.leading.of(&side.ranks));
    let stands_in_it = kind == FindingKind::CollectiveMismatch
        && [odd, usual].iter().all(|side| side.log.length() == number)
        && positions.iter().all(names_its_call);
    let (number_words, group) = (english::number(number), &group.name);
    if stands_in_it {
        let own = words::standing(&odd.ranks, &positions[0]);
        let others = words::standing(&usual.ranks, &positions[1]);
        finding.summary = format!("{own} while {others}");
    } else {
        finding.summary = format!("{} while {}", called(odd), called(usual));
        let mention =
            |side: &Side, verb| words::mention(snapshot, &side.ranks, &side.call.path, verb);
        finding.origins.extend(mention(odd, "made the call"));
        finding
            .mentions
            .extend(mention(usual, "made the other call"));
    }
    finding.evidence.push(format!(
        "By the flight recorder, these calls are collective {number_words} of {group}."
    ));
    let rest = sides().filter(|side| ![&odd.ranks, &usual.ranks].contains(&&side.ranks));
    let rest = rest.take(super::MAX_FINDINGS);
    (finding.evidence).extend(rest.map(|side| english::sentence(&called(side))));
    finding.evidence.extend(caveat.map(str::to_owned));
    let who = english::ranks(&finding.culprits);
    finding.next_step = match kind {
        FindingKind::CountMismatch => format!(
            "Check that {who} {} the same call as the others, with a tensor of the same size and type.",
            agree(&finding.culprits, "makes", "make")
        ),
        _ => format!("Find where the path of {who} left the others'. {SAME_ORDER}"),
    };
    if !trace_back(context, &mut finding, [odd.log, usual.log], number) {
        finding.divergence = divergence([odd.log, usual.log], number);
    }
    Some(finding)
}

fn names_its_call(positions: &Positions) -> bool {
    let mut calls = positions.0.keys().map(|position| position.torch_call());
    !positions.0.is_empty() && calls.all(|call| call.is_some_and(|it| !it.is_wait()))
}

/// Between two sides of one size, a call that one of them has left out decides.
fn choose(context: &Context, conflict: &Conflict) -> Blame {
    let path = |it: &Side| call_paths::shown_frames(&context.snapshot.symbols, &it.call.path.0);
    let sides = conflict.sides.iter().map(|it| (it.ranks.clone(), path(it)));
    let blame = blame::choose(context, &Vec::from_iter(sides));
    let ([one, other], Some(_)) = (&conflict.sides[..], blame.caveat) else {
        return blame;
    };
    let lacks = |own: &Side, whole: &Side| {
        shift::find(own.log, whole.log, conflict.number).map(|it| (it.count, own.ranks.clone()))
    };
    let lacking = lacks(one, other).into_iter().chain(lacks(other, one));
    lacking
        .min_by_key(|it| it.0)
        .map_or(blame, |(_, culprits)| Blame {
            culprits,
            caveat: Some("No side has the most ranks, so the one that lacks a call is blamed."),
        })
}

/// Leads the finding with an earlier call that the culprits have left out or added, if there is one.
pub fn trace_back<'a>(
    context: &Context<'a, '_>,
    finding: &mut Finding<'a>,
    [odd, usual]: [&CallLog; 2],
    latest: u64,
) -> bool {
    let snapshot = context.snapshot;
    let skipped = shift::find(odd, usual, latest).map(|it| (it, "skipped", "skipped the call"));
    let added =
        shift::find(usual, odd, latest).map(|it| (it, "made an extra", "made the extra call"));
    // In a loop, to leave out a part of one round is also to add the rest of it.
    let Some((shift, what, verb)) = skipped.into_iter().chain(added).min_by_key(|it| it.0.count)
    else {
        return false;
    };
    let more = match shift.count {
        1 => String::new(),
        count => format!(" and {} after it", english::count(count - 1, "call")),
    };
    let summary = format!(
        "{} {what} {}{more}, as collective {}",
        english::ranks(&finding.culprits),
        words::call(snapshot, shift.skipped, false),
        english::number(shift.number)
    );
    let now = std::mem::replace(&mut finding.summary, summary);
    finding.consequence = Some(format!(
        "From there on the calls pair wrongly, and now {now}."
    ));
    let origin = words::mention(snapshot, &finding.culprits, &shift.skipped.path, verb);
    finding.origins.splice(..0, origin);
    finding.divergence = divergence([odd, usual], shift.number);
    finding.kind = FindingKind::CollectiveMismatch;
    true
}

fn divergence([odd, usual]: [&CallLog; 2], number: u64) -> Option<Divergence> {
    let path =
        |log: &CallLog, number| Some(log.call(number)?.path.clone()).filter(|it| !it.0.is_empty());
    let (own, others) = (path(odd, number)?, path(usual, number)?);
    let before = number.saturating_sub(1);
    (own != others).then(|| Divergence::Paths {
        last_common: path(odd, before).filter(|it| path(usual, before).as_ref() == Some(it)),
        odd: own,
        usual: others,
    })
}

pub fn in_counts<'a>(context: &Context<'a, '_>) -> Vec<Finding<'a>> {
    let finding = |&CountConflict { group, sides }: &CountConflict| {
        let [(usual, usual_call), (odd, odd_call)] = sides;
        let Blame { culprits, caveat } = blame::choose(
            context,
            &[usual, odd].map(|ranks| {
                let positions = blame::by_position(&context.job.leading.of(ranks));
                let path = positions.into_iter().next().map(|side| side.1);
                (ranks.clone(), path.unwrap_or_default())
            }),
        );
        let waiting = &RankSet::union_of([usual, odd]) - &culprits;
        let mut finding = Finding::new(
            context.job,
            FindingKind::CollectiveMismatch,
            culprits,
            waiting,
        );
        finding.summary = format!(
            "{} launched {odd_call} while {} launched {usual_call}",
            ranks_have(odd),
            ranks_have(usual)
        );
        finding.evidence.push(format!(
            "On {}, each side has launched its operation more often than the other has.",
            group.name
        ));
        finding.evidence.extend(caveat.map(str::to_owned));
        let who = english::ranks(&finding.culprits);
        finding.next_step =
            format!("Compare the collective calls of {who} with the others'. {SAME_ORDER}");
        finding
    };
    let conflicts = context.groups.count_conflicts.iter();
    Vec::from_iter(conflicts.take(super::MAX_FINDINGS).map(finding))
}
