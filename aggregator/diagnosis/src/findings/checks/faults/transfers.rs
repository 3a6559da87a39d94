//! Transfers that rely on buffering, that disagree on their types, or whose buffers are misused.

use whyhang_analysis::wording::english::{self, agree};
use whyhang_model::check::{Data, Fault, TypeMismatch};

use super::{envelope, first, second, set_roles};
use crate::findings::{CallEnd, Finding, FindingKind};

pub fn buffering(finding: &mut Finding, fault: &Fault, cycle: usize, on: &str) {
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
    let others = Vec::from_iter(others.map(CallEnd::at));
    let cycle = match &others[..] {
        [] => format!(
            "{} would wait for {}",
            english::ranks(&finding.culprits),
            agree(&finding.culprits, "itself", "each other")
        ),
        _ => format!(
            "it would wait for ever, in a cycle with {}",
            english::list(&Vec::from_iter(others.iter().map(String::as_str)))
        ),
    };
    if finding.calls[0]
        .call_name()
        .to_ascii_lowercase()
        .contains("bsend")
    {
        finding.summary = format!(
            "{who} got the buffer of {call} back only because MPI buffered the message elsewhere"
        );
        finding.consequence = Some(format!(
            "With a larger message or another MPI library, {cycle}."
        ));
        finding.next_step =
            "MPI_Buffer_detach may wait for the receiver. Call it after the receives.".into();
    } else if finding.kind == FindingKind::BufferedSend {
        let ended = if finding.calls[0].call_name() == "MPI_Send" {
            "returned"
        } else {
            "completed"
        };
        finding.summary = format!("{call} {ended} on {who} only because MPI buffered the message");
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
        finding.summary = format!(
            "{call} completed on rank {} only because it did not wait for the other members",
            fault.calls[0].rank
        );
        finding.consequence = Some(format!(
            "Any collective may synchronise. If this one did, {cycle}."
        ));
        finding.next_step =
            "Give these calls the same order on all ranks, or make one of them nonblocking.".into();
    }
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

pub fn type_mismatch(finding: &mut Finding, fault: &Fault, mismatch: &TypeMismatch, on: &str) {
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

pub fn unreceived(finding: &mut Finding, fault: &Fault, on: &str) {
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

pub fn changed_buffer(finding: &mut Finding) {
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

pub fn overlap(finding: &mut Finding, other_role: &'static str) {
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
