//! The first collective call in which the histories of ranks differ.
//!
//! Where that is the call in which the job stands, the waits have named it already, and `explain`
//! adds what the histories know. Any other difference is a finding of its own.

mod failures;
mod words;

use std::mem::discriminant;

use whyhang_analysis::histories::{self, Blame, Change, Difference, Ending};
use whyhang_analysis::wording::english;
use whyhang_model::{Divergence, HistoryCall, RankSet};

use self::failures::Failures;
use self::words::Words;
use super::decisions::stack_paths;
use crate::findings::context::Context;
use crate::findings::{Finding, FindingKind, Verdict};

/// The kinds that the waits give to ranks which disagree about a collective.
const DISAGREEMENTS: [FindingKind; 6] = [
    FindingKind::CollectiveMismatch,
    FindingKind::SkippedCollectiveIo,
    FindingKind::CommunicatorCreation,
    FindingKind::EarlyLeaver,
    FindingKind::NoPartner,
    FindingKind::WaitCycle,
];
/// Further differences that a finding names.
const MAX_LISTED: usize = 3;

pub fn compare<'a>(context: &Context<'a, '_>) -> Vec<Difference<'a>> {
    let waits = context.waits;
    // A rank that waits for a slow one only lags.
    let waits_are_closed = (context.causes().sinks.as_ref()).is_some_and(RankSet::is_empty);
    let blocked = match waits_are_closed {
        true => &waits.waiters.ranks,
        false => &waits.stuck,
    };
    histories::differences(context.snapshot, context.job, waits, blocked)
}

pub fn find<'a>(context: &Context<'a, '_>) -> Vec<Finding<'a>> {
    let first = context.differences().first().filter(|first| {
        let is_new = !first.is_present() || improves_on_waits(context, first);
        is_new && !Failures::around(context, first).came_first
    });
    Vec::from_iter(first.map(|first| finding(context, first)))
}

/// If Python's exceptions followed from it. Their findings are made after those of [`find`].
pub fn before_exception<'a>(context: &Context<'a, '_>) -> Vec<Finding<'a>> {
    let first = context.differences().first();
    let first = first.filter(|first| !Failures::around(context, first).raised.is_empty());
    Vec::from_iter(first.map(|first| finding(context, first)))
}

/// Whether the finding is of a failure that followed from the first difference.
pub fn is_consequence(context: &Context, finding: &Finding) -> bool {
    let first = context.differences().first();
    first.is_some_and(|first| Failures::around(context, first).include(finding))
}

pub fn explain<'a>(context: &Context<'a, '_>, findings: &mut [&mut Finding<'a>]) {
    for finding in findings
        .iter_mut()
        .filter(|it| DISAGREEMENTS.contains(&it.kind))
    {
        let is_its_own = |difference: &&Difference| match difference.blame {
            Blame::Unknown => difference.odd.ranks.is_subset(&finding.culprits),
            _ => difference.odd.ranks == finding.culprits,
        };
        let mut present = context.differences().iter().filter(|it| it.is_present());
        if let Some(difference) = present.find(is_its_own) {
            finding.divergence = divergence(context, difference);
            let words = Words::new(context, difference);
            // A rank that waits for a message has fewer calls only for that reason.
            if finding.kind != FindingKind::WaitCycle {
                finding.evidence.extend(words.rounds_before());
            }
            let both_called = difference.odd_call().and(difference.usual_call()).is_some();
            if both_called && finding.culprits == difference.culprits() {
                finding.consequence = words.undecided();
            }
        }
    }
}

/// Whether the histories know better which ranks are odd, or what those have skipped.
fn improves_on_waits(context: &Context, difference: &Difference) -> bool {
    let mut causes = context.causes().causes.iter();
    let Some(cause) = causes.find(|cause| DISAGREEMENTS.contains(&cause.kind)) else {
        return difference.odd_call().and(difference.usual_call()).is_some();
    };
    if cause.kind != FindingKind::CollectiveMismatch || !difference.others.is_empty() {
        return false;
    }
    match cause.culprits == difference.culprits() {
        true => matches!(
            difference.change,
            Change::Skipped { .. } | Change::Added { .. } | Change::Swapped
        ),
        false => {
            let is_mismatch = difference.odd_call().and(difference.usual_call()).is_some();
            difference.is_confirmed || (is_mismatch && difference.blame != Blame::Unknown)
        }
    }
}

fn finding<'a>(context: &Context<'a, '_>, first: &Difference<'a>) -> Finding<'a> {
    let mut culprits = first.culprits();
    let mut likewise = Vec::new();
    for other in context.differences().iter().skip(1) {
        let is_new = other.blame != Blame::Unknown && !other.odd.ranks.is_subset(&culprits);
        if is_new && is_same_fault(context, first, other) {
            culprits |= &other.odd.ranks;
            likewise.push(other);
        }
    }
    let waiting = match context.verdict {
        Verdict::Running => RankSet::default(),
        _ => &context.job.in_mpi - &culprits,
    };
    let mut finding = Finding::new(context.job, kind(context, first), culprits, waiting);
    let words = Words::new(context, first);
    finding.summary = words.summary();
    let sentences = words.consequence().into_iter().chain(words.undecided());
    finding.consequence = sentences.reduce(|one, other| format!("{one} {other}"));
    finding.evidence = words.evidence();
    for other in likewise.iter().take(MAX_LISTED) {
        let summary = Words::new(context, other).summary();
        finding.evidence.push(format!("Likewise, {summary}."));
    }
    if let Some(more @ [_, ..]) = likewise.get(MAX_LISTED..) {
        let ranks = RankSet::union_of(more.iter().map(|it| &it.odd.ranks));
        (finding.evidence).push(format!("So did {}.", english::ranks(&ranks)));
    }
    finding.next_step = words.next_step();
    (finding.origins, finding.mentions) = words.lines();
    finding.divergence = divergence(context, first);
    finding.stacks_show_parting = first.is_present();
    finding
}

/// Whether both are the same change to a call from the same line.
fn is_same_fault(context: &Context, one: &Difference, other: &Difference) -> bool {
    let line = |difference: &Difference<'_>| {
        let path = &words::subject(difference)?.path.0;
        let symbols = &context.snapshot.symbols;
        Some(Vec::from_iter(path.iter().map(|&it| symbols.location(it))))
    };
    discriminant(&one.change) == discriminant(&other.change)
        && !(other.is_present() && other.odd.ending == Some(Ending::Elsewhere))
        && line(one) == line(other)
}

fn kind(context: &Context, difference: &Difference) -> FindingKind {
    let skipped = difference
        .usual_call()
        .and_then(|it| FindingKind::of_skipped(&it.call));
    match (difference.change, skipped) {
        (Change::Skipped { .. } | Change::FewerRounds(_), Some(kind)) => kind,
        (Change::FewerRounds(rounds), None)
            if rounds.is_open && difference.odd.ranks.is_subset(&context.waits.finalizing) =>
        {
            FindingKind::EarlyLeaver
        }
        _ => FindingKind::CollectiveMismatch,
    }
}

fn divergence(context: &Context, difference: &Difference) -> Option<Divergence> {
    if matches!(difference.change, Change::Forgotten { .. }) {
        return None;
    }
    let path = |call: Option<&HistoryCall>, ranks| match call {
        Some(call) => Some(call.path.clone()).filter(|path| !path.0.is_empty()),
        None => stack_paths::present_path(context, ranks),
    };
    let previous = difference.odd.history.call(difference.number - 1);
    let odd = path(difference.odd_call(), &difference.odd.ranks)?;
    let usual = path(difference.usual_call(), &difference.usual.ranks)?;
    (odd != usual).then(|| Divergence::Paths {
        last_common: previous.map(|call| call.path.clone()),
        odd,
        usual,
    })
}
