//! What a report says of an earlier failure.

use whyhang_analysis::stacks::describe::{self, activities, common_site, meanwhile};
use whyhang_analysis::wording::english::{self, agree};
use whyhang_model::EarlierFailureKind::{Exception, FailedCheck, RuntimeError, Signal, Stop};
use whyhang_model::ExceptionStage::{Finished, Handled, InFlight, Uncaught};
use whyhang_model::{FailureCause, Snapshot};

use super::failures::{self, SIGABRT};
use super::groups::Failed;
use crate::findings::{Finding, Mention};

/// A longer message stands below the headline.
const MAX_HEADLINE_MESSAGE: usize = 100;

/// Makes the failure the finding's headline. `ending` is how its ranks are dying, if they are.
pub fn lead_with<'a>(
    failed: &Failed<'a>,
    ending: Option<FailureCause>,
    snapshot: &Snapshot,
    finding: &mut Finding<'a>,
) {
    let who = describe::culprit_name(snapshot, &failed.ranks);
    finding.summary = format!("{who} {}{}", event(failed), at(failed));
    match &failed.first.message {
        Some(text) if failed.has_one_message() && text.len() <= MAX_HEADLINE_MESSAGE => {
            finding.summary += &format!(": \"{text}\"");
        }
        _ => finding.evidence.extend(message(failed)),
    }
    // A debugger holds such a rank at its very end, where no exit handler is at fault.
    let is_held_at_end = ending.is_none()
        && matches!(failed.kind(), Stop { .. } | RuntimeError)
        && failed.ranks.is_subset(&snapshot.held);
    let consequence = consequence(failed, ending, finding).filter(|_| !is_held_at_end);
    finding.consequence = consequence.map(|it| english::sentence(&it));
    finding.next_step = next_step(failed, ending.is_some());
    let stands_there = |origin: &Mention| {
        let mut sites = finding.culprit_sites[0].0.keys().map(|it| it.site());
        sites.any(|site| site.is_some_and(|site| site.source == Some(origin.line)))
    };
    let origin = line(failed).filter(|origin| !stands_there(origin));
    finding.origins.extend(origin);
    if failed.first.path.is_empty() {
        let words =
            "The line of the throw is known only under `whyhang run`, with a shared libstdc++.";
        finding.evidence.push(words.to_owned());
    }
}

/// Adds it as evidence, which changes no blame.
pub fn mention<'a>(failed: &Failed<'a>, finding: &mut Finding<'a>) {
    let (who, has) = (
        english::ranks(&failed.ranks),
        agree(&failed.ranks, "has", "have"),
    );
    let since = match failed.kind() {
        Exception {
            stage: Finished { calls_since },
            ..
        } => format!(
            ", caught it, and {has} made {} since; that may be routine, or may have led past a call",
            english::count(*calls_since, "MPI call")
        ),
        Exception { stage: Handled, .. } => format!(", and {has} not left its catch block"),
        Exception {
            stage: InFlight, ..
        } => ", which is still in flight".to_owned(),
        _ => String::new(),
    };
    if *failed.kind() != FailedCheck {
        let words = format!("{who} {}{}{since}", event(failed), at(failed));
        finding.evidence.push(english::sentence(&words));
        if has_just_finished(failed) && failed.ranks.is_subset(&finding.culprits) {
            // The ranks have parted at the throw, and at no branch.
            finding.divergence = None;
            finding.origins.splice(..0, line(failed));
        } else {
            finding.mentions.extend(line(failed));
        }
    }
    finding.evidence.extend(message(failed));
}

/// Whether it is over, and no MPI call has returned since.
pub fn has_just_finished(failed: &Failed) -> bool {
    matches!(
        failed.kind(),
        Exception {
            stage: Finished { calls_since: ..=1 },
            ..
        }
    )
}

fn event(failed: &Failed) -> String {
    match failed.kind() {
        &Signal { number, address } => failures::took(number, address),
        FailedCheck => failures::took(SIGABRT, None),
        Exception { stage, type_name } => {
            let uncaught = if *stage == Uncaught { "uncaught " } else { "" };
            match type_name {
                Some(name) => format!("threw an {uncaught}exception of type {name}"),
                None => format!("threw an {uncaught}exception"),
            }
        }
        Stop { is_error: true } => "ran ERROR STOP".to_owned(),
        Stop { is_error: false } => "ran STOP".to_owned(),
        RuntimeError => "met a Fortran runtime error".to_owned(),
    }
}

/// ` at solver.cpp:15`, or nothing.
fn at(failed: &Failed) -> String {
    (failed.site.as_ref().and_then(describe::at_frame)).unwrap_or_default()
}

fn line<'a>(failed: &Failed<'a>) -> Option<Mention<'a>> {
    let site = failed.site.as_ref()?;
    Some(Mention {
        ranks: failed.ranks.clone(),
        line: site.source?,
        function: site.function,
        verb: match failed.kind() {
            Signal { .. } => "took the signal",
            Exception { .. } => "threw",
            Stop { .. } => "stopped",
            RuntimeError | FailedCheck => "failed",
        },
    })
}

fn message(failed: &Failed) -> Option<String> {
    let (rank, text) = (failed.ranks.first()?, failed.first.message.as_ref()?);
    Some(format!("The message on rank {rank} is \"{text}\"."))
}

fn consequence(failed: &Failed, ending: Option<FailureCause>, finding: &Finding) -> Option<String> {
    let (who, is) = (
        english::ranks(&failed.ranks),
        agree(&failed.ranks, "is", "are"),
    );
    let stage = match failed.kind() {
        Signal { .. } => "in the signal's handler",
        Exception {
            stage: Uncaught, ..
        } => "in std::terminate",
        Exception {
            stage: InFlight, ..
        } => "in a destructor that the exception runs",
        Exception { .. } => "in the catch block",
        Stop { .. } | RuntimeError | FailedCheck => "in an exit handler",
    };
    let positions = &finding.culprit_sites[0];
    Some(match (ending, failed.kind()) {
        (None, _) => format!(
            "{stage}, {who} {is} {}{}{}",
            activities(positions),
            common_site(positions),
            meanwhile(&finding.waiting, &finding.waiting_sites)
        ),
        (Some(FailureCause::Signal { .. }), Signal { .. } | FailedCheck) => return None,
        (Some(ending @ FailureCause::Exit(_)), Stop { .. } | RuntimeError) => {
            format!("{who} then {}", failures::what_happened(ending))
        }
        (Some(ending), _) => format!("{stage}, {who} then {}", failures::what_happened(ending)),
    })
}

fn next_step(failed: &Failed, is_dying: bool) -> String {
    let who = english::ranks(&failed.ranks);
    let (why, cure) = match failed.kind() {
        Signal { .. } | FailedCheck => (
            "failed at this line",
            "A handler of a fatal signal must not allocate, take a lock or wait for other ranks.",
        ),
        Exception {
            stage: InFlight, ..
        } => (
            "threw",
            "Keep collective calls out of destructors, or skip them while std::uncaught_exceptions() is above 0.",
        ),
        Exception { .. } => (
            "threw",
            "Where only some ranks catch an exception, call MPI_Abort and wait for no other rank.",
        ),
        Stop { .. } => (
            "came to this statement",
            "To end the job from one rank, call MPI_Abort.",
        ),
        RuntimeError => (
            "met this error",
            "An exit handler must not wait for other ranks.",
        ),
    };
    let find = format!("Find out why {who} {why}.");
    match is_dying {
        true => find,
        false => format!("{find} {cure}"),
    }
}
