//! The words for each kind of fault.

use whyhang_analysis::stacks::job_threads::JobThreads;
use whyhang_analysis::wording::english::{self, agree};
use whyhang_model::check::{
    Check, CheckedCall, Data, Difference, Epoch, Fault, FaultKind, Handle, LeakSign,
    RequestProblem, Root, TypeMismatch,
};
use whyhang_model::{RankSet, Snapshot};

use super::races;
use crate::findings::{CallEnd, Finding, FindingKind};

pub fn kind(fault: &Fault) -> FindingKind {
    match &fault.kind {
        FaultKind::BufferedSend { .. } => FindingKind::BufferedSend,
        FaultKind::UnsynchronizedCollective { .. } => FindingKind::UnsynchronizedCollective,
        FaultKind::CollectiveMismatch { .. } => FindingKind::CollectiveMismatch,
        FaultKind::MissingCollective { .. } => FindingKind::MissingCollective,
        FaultKind::TypeMismatch(it) if it.element.is_none() => FindingKind::CountMismatch,
        FaultKind::TypeMismatch(_) => FindingKind::TypeMismatch,
        FaultKind::UnreceivedMessage => FindingKind::UnreceivedMessage,
        FaultKind::UnfinishedRequest(_) => FindingKind::UnfinishedRequest,
        FaultKind::OpenEpoch(_) => FindingKind::OpenEpoch,
        FaultKind::Leak { .. } => FindingKind::Leak,
        FaultKind::ChangedSendBuffer => FindingKind::ChangedSendBuffer,
        FaultKind::OverlappingReceives | FaultKind::ReceiveOverlapsSend => {
            FindingKind::OverlappingBuffers
        }
        FaultKind::Race { .. } => FindingKind::Race,
    }
}

/// Tells apart the faults of one kind that the same calls can have side by side.
pub fn facet(fault: &Fault) -> u8 {
    match &fault.kind {
        FaultKind::CollectiveMismatch { difference, .. } => match difference {
            Difference::Root(..) => 1,
            Difference::Operation(..) => 2,
            _ => 0,
        },
        FaultKind::UnfinishedRequest(problem) => *problem as u8,
        _ => 0,
    }
}

/// Without the calls that only show how the fault came to light, such as `MPI_Finalize`.
pub fn own_ends<'e, 'a>(fault: &Fault, ends: &'e [CallEnd<'a>]) -> &'e [CallEnd<'a>] {
    let count = match fault.kind {
        FaultKind::Race { .. } => 3,
        _ => ends
            .iter()
            .take_while(|it| it.call_name() != "MPI_Finalize")
            .count()
            .max(1),
    };
    &ends[..count.min(ends.len())]
}

/// `calls` is not empty.
pub fn finding<'a>(
    snapshot: &'a Snapshot,
    check: &Check,
    job: &JobThreads<'a>,
    fault: &Fault,
    calls: Vec<CallEnd<'a>>,
    count: u64,
) -> Finding<'a> {
    let mut finding = Finding::new(job, kind(fault), RankSet::default(), RankSet::default());
    (finding.culprits, finding.occurrences) = (calls[0].ranks.clone(), Some(count));
    finding.calls = calls;
    let on = fault
        .object
        .as_ref()
        .map_or(String::new(), |it| match &*it.name {
            "" if it.members().len() == u64::from(snapshot.size) => {
                " on an unnamed object of all ranks".to_owned()
            }
            "" => format!(" on an unnamed object of {}", english::ranks(&it.members())),
            name => format!(" on {name}"),
        });
    match &fault.kind {
        &FaultKind::BufferedSend { cycle } | &FaultKind::UnsynchronizedCollective { cycle } => {
            buffering(&mut finding, fault, cycle as usize, &on)
        }
        FaultKind::CollectiveMismatch { number, difference } => {
            let place = format!("collective call {}{on}", english::number(*number));
            collective_mismatch(&mut finding, difference, &place)
        }
        FaultKind::MissingCollective { number, absent } => {
            let place = format!("collective call {}{on}", english::number(*number));
            missing_collective(&mut finding, absent, &place)
        }
        FaultKind::TypeMismatch(mismatch) => type_mismatch(&mut finding, fault, mismatch, &on),
        FaultKind::UnreceivedMessage => unreceived(&mut finding, fault, &on),
        FaultKind::UnfinishedRequest(problem) => request(&mut finding, *problem),
        FaultKind::OpenEpoch(epoch) => open_epoch(&mut finding, *epoch),
        FaultKind::Leak { handle, sign } => leak(&mut finding, *handle, *sign, count),
        FaultKind::ChangedSendBuffer => changed_buffer(&mut finding),
        FaultKind::OverlappingReceives => overlap(&mut finding, "is still pending"),
        FaultKind::ReceiveOverlapsSend => overlap(&mut finding, "sends them meanwhile"),
        FaultKind::Race { order } => races::confirmed(&mut finding, check, fault, order),
    }
    if count > 1 && finding.kind != FindingKind::Leak {
        let times = english::number(count);
        finding
            .evidence
            .push(format!("It occurred {times} times at these lines."));
    }
    finding
}

/// The last role is for all further calls.
pub fn set_roles(ends: &mut [CallEnd], roles: &[&'static str]) {
    for (index, end) in ends.iter_mut().enumerate() {
        end.role = roles.get(index).or(roles.last()).unwrap_or(&"");
    }
}

/// The first call's ranks, and the call with its line.
fn first(finding: &Finding) -> (String, String) {
    (
        english::ranks(&finding.calls[0].ranks),
        finding.calls[0].at(),
    )
}

fn second(finding: &Finding) -> Option<(String, String)> {
    (finding.calls.get(1)).map(|end| (english::ranks(&end.ranks), end.at()))
}

/// ` to rank 1 with tag 7`
fn envelope(call: &CheckedCall, direction: &str) -> String {
    let peer = call
        .peer
        .map(|it| format!(" {direction} {}", english::peer(it)));
    let tag = call.tag.map(|it| format!(" with {}", english::tag(it)));
    peer.unwrap_or_default() + &tag.unwrap_or_default()
}

fn buffering(finding: &mut Finding, fault: &Fault, cycle: usize, on: &str) {
    let (who, call) = first(finding);
    for (index, end) in finding.calls.iter_mut().enumerate() {
        end.role = match index < cycle.max(1) {
            true => "would block",
            false => "would wait or come too late",
        };
        if index < cycle {
            finding.culprits |= &end.ranks;
        }
    }
    let others = finding.calls.iter().take(cycle).skip(1).take(3);
    let others =
        Vec::from_iter(others.map(|it| format!("{} in {}", english::ranks(&it.ranks), it.at())));
    let cycle = match &others[..] {
        [] => format!(
            "{} would wait for {}",
            english::ranks(&finding.culprits),
            agree(&finding.culprits, "itself", "each other")
        ),
        _ => format!(
            "it would wait for ever, together with {}",
            english::list(&Vec::from_iter(others.iter().map(String::as_str)))
        ),
    };
    if finding.kind == FindingKind::BufferedSend {
        finding.summary = format!("{call} returned on {who} only because MPI buffered the message");
        finding.consequence = Some(format!(
            "With a larger message or another MPI library, {cycle}."
        ));
        let send = &fault.calls[0];
        finding.evidence.push(format!(
            "Rank {} sends{}{on}.",
            send.rank,
            envelope(send, "to")
        ));
        finding.next_step = "Post the receive first with MPI_Irecv, or use MPI_Sendrecv.".into();
    } else {
        finding.summary =
            format!("{call} returned on {who} only because it did not wait for the other members");
        finding.consequence = Some(format!(
            "Any collective may synchronise. If this one did, {cycle}."
        ));
        finding.next_step =
            "Give these calls the same order on all ranks, or make one of them nonblocking.".into();
    }
}

fn root(root: Root) -> String {
    match root {
        Root::Rank(rank) => format!("root {rank}"),
        Root::Own => "root MPI_ROOT".to_owned(),
        Root::Null => "root MPI_PROC_NULL".to_owned(),
    }
}

fn collective_mismatch(finding: &mut Finding, difference: &Difference, place: &str) {
    set_roles(&mut finding.calls, &["differs", "its counterpart"]);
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

fn missing_collective(finding: &mut Finding, absent: &RankSet, place: &str) {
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

/// `4 × MPI_INT`
fn amount(data: &Data) -> String {
    let count = english::number(data.count);
    match &data.datatype {
        Some(name) => format!("{count} × {name}"),
        None => format!(
            "{count} × a derived type ({})",
            english::count(data.elements, "element")
        ),
    }
}

fn type_mismatch(finding: &mut Finding, fault: &Fault, mismatch: &TypeMismatch, on: &str) {
    let TypeMismatch {
        first: own,
        second: theirs,
        element,
        is_collective,
    } = mismatch;
    let [role, other_role] = [own, theirs].map(|it| if it.is_sent { "sends" } else { "receives" });
    set_roles(&mut finding.calls, &[role, other_role]);
    let side = |end: &CallEnd, data: &Data| {
        let verb = if data.is_sent { "sent" } else { "expected" };
        format!(
            "{} {verb} {} in {}",
            english::ranks(&end.ranks),
            amount(data),
            end.at()
        )
    };
    finding.summary = match &finding.calls[..] {
        [one, other, ..] => format!("{}, but {}", side(one, own), side(other, theirs)),
        _ => {
            let (who, call) = first(finding);
            format!(
                "{who} gave {} for one end of {call}, but {} for the other",
                amount(own),
                amount(theirs)
            )
        }
    };
    if let Some(other) = finding.calls.get(1).filter(|_| !is_collective) {
        finding.culprits |= &other.ranks;
        let send = &fault.calls[0];
        finding.evidence.push(format!(
            "Rank {} sends{}{on}.",
            send.rank,
            envelope(send, "to")
        ));
    }
    if let Some(it) = element
        .as_ref()
        .filter(|_| own.datatype.is_none() || theirs.datatype.is_none())
    {
        finding.evidence.push(format!(
            "Element {} of their type signatures, counted from 0, is {} in the first and {} in the second.",
            english::number(it.index), it.first, it.second
        ));
    }
    finding.next_step = match (element, is_collective) {
        (Some(_), _) => "Give both ends the same sequence of basic types. MPI copies the bytes, and converts nothing.",
        (None, true) => "In a collective, each pair of ranks must send and expect just the same amount.",
        (None, false) => "Give the receiving end room for all that is sent.",
    }
    .into();
}

fn unreceived(finding: &mut Finding, fault: &Fault, on: &str) {
    set_roles(
        &mut finding.calls,
        &["is never received", "matches nothing"],
    );
    let (who, call) = first(finding);
    finding.summary = format!("a message that {who} sent with {call} was never received");
    let send = &fault.calls[0];
    finding.evidence.push(format!(
        "Rank {} sends{}{on}.",
        send.rank,
        envelope(send, "to")
    ));
    finding.next_step = match fault.calls.get(1) {
        Some(receive) => {
            let words = format!(
                "Rank {} expects one{}.",
                receive.rank,
                envelope(receive, "from")
            );
            finding.evidence.push(words);
            "Make the ranks, tags and communicators of these two calls agree."
        }
        None => {
            "Receive the message, or do not send it. A larger one would block its sender for ever."
        }
    }
    .into();
}

fn request(finding: &mut Finding, problem: RequestProblem) {
    let (who, call) = first(finding);
    let (summary, role, next_step) = match problem {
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
        RequestProblem::NeverCompleted => (
            format!("{who} never completed the request of {call}"),
            "comes while it is active",
            "Keep each request in a variable of its own, and complete it with MPI_Wait.",
        ),
    };
    set_roles(&mut finding.calls, &["makes the request", role]);
    (finding.summary, finding.next_step) = (summary, next_step.into());
}

fn open_epoch(finding: &mut Finding, epoch: Epoch) {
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

fn leak(finding: &mut Finding, handle: Handle, sign: LeakSign, count: u64) {
    set_roles(&mut finding.calls, &["makes it", "replaces it"]);
    let ((who, call), (noun, free)) = (first(finding), handle_name(handle));
    finding.summary = format!("{who} leaked {} from {call}", english::count(count, noun));
    finding.evidence.push(match sign {
        LeakSign::LostHandle => "Another handle was stored in the same variable, and the earlier one was never used again.",
        LeakSign::Growth => "This call has made more and more of them, and the earlier ones were never used again.",
        LeakSign::MustBeFreed => "The standard demands that it is released before MPI_Finalize.",
    }.into());
    finding.next_step = format!("Release each one with {free} after its last use.");
}

fn changed_buffer(finding: &mut Finding) {
    set_roles(
        &mut finding.calls,
        &["begins the send", "finds the data changed"],
    );
    let (who, call) = first(finding);
    finding.summary = format!("{who} changed the buffer of {call} before its request was complete");
    finding.next_step =
        "Look between these two lines for a write to the buffer. Wait first, or send a copy."
            .into();
}

fn overlap(finding: &mut Finding, other_role: &'static str) {
    set_roles(
        &mut finding.calls,
        &["receives into the same bytes", other_role],
    );
    let (who, call) = first(finding);
    finding.summary = match second(finding) {
        Some((_, pending)) if pending == call => {
            format!("on {who}, two transfers of {call} use the same bytes at once")
        }
        Some((_, pending)) => format!("on {who}, {call} and {pending} use the same bytes at once"),
        None => format!("on {who}, the buffers of {call} overlap"),
    };
    finding.next_step =
        "Give each transfer its own buffer, or complete the first before the second begins.".into();
}
