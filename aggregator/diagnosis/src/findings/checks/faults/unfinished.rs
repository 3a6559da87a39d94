//! Requests, epochs and objects that were begun and not ended.

use whyhang_analysis::wording::english::{self, agree};
use whyhang_model::check::{Epoch, Handle, LeakSign, RequestProblem};

use super::{first, set_roles};
use crate::findings::Finding;

pub fn request(finding: &mut Finding, problem: RequestProblem) {
    let (who, call) = first(finding);
    let (summary, role, next_step) = match problem {
        RequestProblem::NeverStarted
            if finding
                .calls
                .last()
                .is_some_and(|it| it.call_name().ends_with("inalize")) =>
        {
            (
                format!("{who} never started the request of {call}"),
                "comes while it is unused",
                "Start it with MPI_Start, or release it with MPI_Request_free.",
            )
        }
        RequestProblem::NeverStarted => (
            format!("{who} waited for the request of {call}, which was never started"),
            "waits for it",
            "Call MPI_Start first. A wait for an inactive request returns at once, with no data.",
        ),
        RequestProblem::StartedTwice => (
            format!("{who} started the request of {call} while it was still active"),
            "starts it again",
            "Complete the request with MPI_Wait before starting it again.",
        ),
        RequestProblem::Freed => (
            format!("{who} freed the request of {call} while it was still active"),
            "frees it",
            "Complete the request with MPI_Wait in place of freeing it.",
        ),
        RequestProblem::NeverCompleted if finding.calls[0].call_name().ends_with("probe") => (
            format!("{who} never received the message that {call} had taken"),
            "comes while it is held",
            "Receive it with MPI_Mrecv. No other receive can match it any more.",
        ),
        RequestProblem::NeverCompleted => (
            format!("{who} never completed the request of {call}"),
            "comes while it is active",
            "Keep each request in a variable of its own, and complete it with MPI_Wait.",
        ),
    };
    set_roles(&mut finding.calls, &["makes the request", role]);
    (finding.summary, finding.next_step) = (summary, next_step.into());
}

pub fn open_epoch(finding: &mut Finding, epoch: Epoch) {
    let (who, call) = first(finding);
    let unclosed = |what: &str, closer: &str| {
        (
            format!("{who} never ended the {what} of {call}"),
            format!("Call {closer} before the window is freed."),
        )
    };
    let is_access = !matches!(epoch, Epoch::Lock | Epoch::Access | Epoch::Exposure);
    (finding.summary, finding.next_step) = match epoch {
        Epoch::Lock if finding.calls[0].call_name().ends_with("_all") => {
            unclosed("lock", "MPI_Win_unlock_all")
        }
        Epoch::Lock => unclosed("lock", "MPI_Win_unlock"),
        Epoch::Access => unclosed("access epoch", "MPI_Win_complete"),
        Epoch::Exposure => unclosed("exposure epoch", "MPI_Win_wait"),
        Epoch::Fence => (
            format!("no fence has completed {call} on {who}"),
            "Call MPI_Win_fence after it, on all members.".to_owned(),
        ),
        Epoch::Unopened => (
            format!("{who} called {call} outside any epoch"),
            "Open one first, with MPI_Win_fence, MPI_Win_lock or MPI_Win_start.".to_owned(),
        ),
    };
    let role = if is_access {
        "accesses the window"
    } else {
        "opens the epoch"
    };
    set_roles(&mut finding.calls, &[role, "comes while it is open"]);
}

/// With the call that frees one.
pub fn handle_name(handle: Handle) -> (&'static str, &'static str) {
    match handle {
        Handle::Communicator => ("communicator", "MPI_Comm_free"),
        Handle::Datatype => ("datatype", "MPI_Type_free"),
        Handle::Window => ("window", "MPI_Win_free"),
        Handle::File => ("file", "MPI_File_close"),
        Handle::Group => ("group", "MPI_Group_free"),
        Handle::Operation => ("operation", "MPI_Op_free"),
        Handle::Request => ("persistent request", "MPI_Request_free"),
        Handle::Info => ("info object", "MPI_Info_free"),
        Handle::Other => ("object", "its own call"),
    }
}

pub fn leak(finding: &mut Finding, handle: Handle, sign: LeakSign, count: u64) {
    set_roles(&mut finding.calls, &["makes it", "frees others from there"]);
    let ((who, call), (noun, free)) = (first(finding), handle_name(handle));
    let total = agree(&finding.culprits, "", " in all");
    finding.summary = format!(
        "{who} leaked {}{total} from {call}",
        english::count(count, noun)
    );
    finding.evidence.push(match sign {
        LeakSign::LostHandle => "Another handle was stored in the same variable, and the earlier one was never used again.",
        LeakSign::Growth => "This call has made more and more of them, and the earlier ones were never used again.",
        LeakSign::MustBeFreed => "The standard demands that it is released before MPI_Finalize.",
    }.into());
    finding.next_step = format!("Release each one with {free} after its last use.");
}
