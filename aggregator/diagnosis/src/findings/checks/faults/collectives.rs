//! Collectives that disagree, or that some members have left out.

use whyhang_analysis::wording::english;
use whyhang_model::RankSet;
use whyhang_model::check::{Difference, Root};

use super::{first, second, set_roles};
use crate::findings::Finding;

fn root(root: Root) -> String {
    match root {
        Root::Rank(rank) => format!("root {rank}"),
        Root::Own => "root MPI_ROOT".to_owned(),
        Root::Null => "root MPI_PROC_NULL".to_owned(),
    }
}

pub fn collective_mismatch(finding: &mut Finding, difference: &Difference, place: &str) {
    set_roles(&mut finding.calls, &["differs", "is its counterpart"]);
    let (who, call) = first(finding);
    let (others, other_call) = second(finding).unwrap_or(("the others".into(), "another".into()));
    let operation = |name: &Option<String>| {
        name.clone()
            .unwrap_or("an operation of the program's".into())
    };
    let giving = |own: String, theirs: String| {
        format!("{who} gave {own} to {call} while {others} gave {theirs}")
    };
    let (summary, next_step) = match difference {
        Difference::Call => (
            format!("{who} called {call} while {others} called {other_call}"),
            "Have all members make the same collective calls in the same order.",
        ),
        Difference::Form => (
            format!("{who} called {call} while {others} called {other_call}"),
            "Blocking, nonblocking and persistent collectives do not match each other. Use one form on all ranks.",
        ),
        Difference::Root(own, theirs) => (
            giving(root(*own), root(*theirs)),
            "Give the same root on all ranks.",
        ),
        Difference::Operation(None, None) => (
            format!("{who} and {others} gave different operations of the program's to {call}"),
            "Give the same operation on all ranks.",
        ),
        Difference::Operation(own, theirs) => (
            giving(operation(own), operation(theirs)),
            "Give the same operation on all ranks.",
        ),
        Difference::InPlace => (
            format!("{who} and {others} disagree on MPI_IN_PLACE in {call}"),
            "Give MPI_IN_PLACE on all ranks or on none.",
        ),
        Difference::Neighbours => (
            format!("{who} and {others} disagree on whether they are neighbours in {call}"),
            "List each edge of the topology at both of its ends, equally often.",
        ),
    };
    (finding.summary, finding.next_step) = (format!("{summary} ({place})"), next_step.into());
}

pub fn missing_collective(finding: &mut Finding, absent: &RankSet, place: &str) {
    set_roles(
        &mut finding.calls,
        &["has no counterpart", "ends without it"],
    );
    let (who, call) = first(finding);
    finding.summary = format!(
        "{} never joined {call}, which {who} called ({place})",
        english::ranks(absent)
    );
    finding.culprits = absent.clone();
    finding.next_step = "Have all members make this call, or none.".into();
}
