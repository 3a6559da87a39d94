//! Ranks that repeat one loop for far longer than it ever took.

mod confirmation;
mod culprits;

use std::cmp::Reverse;
use std::collections::BTreeSet;

use whyhang_analysis::wording::english::{self, agree};
use whyhang_model::{CallPath, Divergence, EarlierRuns, RankSet, Repetition, Snapshot};

use self::confirmation::{Sign, StuckLoop};
use crate::findings::context::Context;
use crate::findings::{Finding, FindingKind, Verdict};

/// A job's ranks may have loops of several kinds, such as a manager's and the workers'.
const MAX_GROUPS: usize = 3;

/// What the agents must be asked before anything can be said.
pub fn questions(snapshot: &Snapshot) -> Vec<Divergence> {
    let groups = groups(snapshot).into_iter();
    let both = groups.flat_map(|(it, _)| [Some(own_loop(it)), wider_loop(it)]);
    both.flatten().collect()
}

pub fn find<'a>(context: &Context<'a, '_>) -> Vec<Finding<'a>> {
    let snapshot = context.snapshot;
    let stuck = groups(snapshot).into_iter().find_map(|(repetition, _)| {
        let decision = snapshot.decisions.get(&own_loop(repetition))?;
        let wider = wider_loop(repetition).and_then(|it| snapshot.decisions.get(&it));
        StuckLoop::confirm(repetition, decision, wider)
    });
    let is_alive = matches!(context.verdict, Verdict::Running | Verdict::Stalled);
    Vec::from_iter(stuck.filter(|_| is_alive).map(|it| finding(context, &it)))
}

/// The ranks that make the same calls, the largest group first.
fn groups(snapshot: &Snapshot) -> Vec<(&Repetition, RankSet)> {
    let all = Vec::from_iter(
        snapshot
            .repetitions
            .iter()
            .filter(|it| !it.0.paths.is_empty()),
    );
    let groups = all.chunk_by(|a, b| a.0.paths == b.0.paths).map(|group| {
        let ranks = RankSet::union_of(group.iter().map(|it| it.1));
        (group[0].0, ranks)
    });
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, ranks)| Reverse(ranks.len()));
    groups.truncate(MAX_GROUPS);
    groups
}

fn own_loop(repetition: &Repetition) -> Divergence {
    let calls = repetition.paths.clone();
    Divergence::Loop { calls }
}

/// The loop that also holds the call which used to come between.
fn wider_loop(repetition: &Repetition) -> Option<Divergence> {
    let calls = repetition.paths.iter().chain([repetition.other_call()?]);
    let calls = calls.cloned().collect();
    Some(Divergence::Loop { calls })
}

fn finding<'a>(context: &Context<'a, '_>, stuck: &StuckLoop<'a>) -> Finding<'a> {
    let (repetition, exit) = (stuck.repetition, stuck.exit);
    // The ranks of one loop need not make the same calls in it.
    let function = |path: &CallPath| {
        let frames = path
            .0
            .iter()
            .flat_map(|&it| context.snapshot.symbols.location(it).frames());
        frames.into_iter().any(|it| it.function == exit.function)
    };
    let own = BTreeSet::from_iter(&repetition.paths);
    let is_same_loop =
        |it: &Repetition| (it.paths.iter()).any(|it| own.contains(it) || function(it));
    let repetitions = context.snapshot.repetitions.iter();
    let ranks = RankSet::union_of(repetitions.filter(|it| is_same_loop(it.0)).map(|it| it.1));
    let odd = culprits::find(stuck.decision);
    let culprits = (odd.as_ref()).map_or_else(RankSet::default, |odd| odd.1.clone());
    let waiting = &ranks - &culprits;
    let mut finding = Finding::new(context.job, FindingKind::Livelock, culprits, waiting);
    finding.divergence = Some(own_loop(repetition));

    let who = match ranks.len() == u64::from(context.snapshot.size) && ranks.len() > 1 {
        true => "all ranks".to_owned(),
        false => english::ranks(&ranks),
    };
    let place = (exit.function.as_ref()).map_or(String::new(), |name| format!(" in `{name}`"));
    let how = match stuck.sign {
        Sign::Overdue => "far longer than it ever took",
        Sign::Stopped => "and what its exit tests no longer changes",
        Sign::NeverMoved => "and what its exit tests has never changed",
    };
    finding.summary = format!(
        "{who} {} repeated one loop{place} for {} s, {how}",
        agree(&ranks, "has", "have"),
        repetition.duration.as_secs_f64(),
    );
    let before = english::count(repetition.longest_before(), "call");
    let earlier = match repetition.earlier {
        EarlierRuns::OtherCall { .. } => {
            format!(". Until then, a call from outside it came after at most {before}")
        }
        EarlierRuns::OtherResult { longest: 0 } => {
            ", with the same results from the first round on".to_owned()
        }
        EarlierRuns::OtherResult { .. } => format!(
            ", with the same results. Until then, the results changed after at most {before}"
        ),
    };
    finding.consequence = Some(format!(
        "The last {} MPI calls all came from that loop{earlier}.",
        english::number(repetition.length)
    ));
    finding.evidence.extend(stuck.outer_counter.map(|counter| {
        format!(
            "`{}`, the counter of the loop at {}:{}, stands still.",
            counter.name,
            counter.line.file_name(),
            counter.line.line
        )
    }));
    let at = format!("{}:{}", exit.line.file_name(), exit.line.line);
    finding.next_step = match odd {
        Some((variable, ranks)) => {
            let (name, ranks) = (&variable.name, english::ranks(&ranks));
            finding.summary += &format!("; `{name}` stands out on {ranks}");
            format!("Find what sets `{name}` on {ranks}, and why the exit at {at} is never taken.")
        }
        None => format!(
            "Find why {} the exit at {at}, and give the loop a limit on its rounds.",
            agree(&ranks, "that rank never takes", "no rank takes")
        ),
    };
    finding
}
