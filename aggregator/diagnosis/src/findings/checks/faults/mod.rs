//! The words for each kind of fault.

mod collectives;
mod transfers;
mod unfinished;

use whyhang_analysis::stacks::job_threads::JobThreads;
use whyhang_analysis::wording::english;
use whyhang_model::check::{Check, CheckedCall, Difference, Fault, FaultKind};
use whyhang_model::{MpiCall, RankSet, Snapshot};

use self::collectives::{collective_mismatch, missing_collective};
use self::transfers::{buffering, changed_buffer, overlap, type_mismatch, unreceived};
pub use self::unfinished::handle_name;
use self::unfinished::{leak, open_epoch, request};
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
    let object = object_noun(&fault.calls[0].call);
    let on = fault
        .object
        .as_ref()
        .map_or(String::new(), |it| match &*it.name {
            "" if it.members().len() == u64::from(snapshot.size) => {
                format!(" on an unnamed {object} of all ranks")
            }
            "" => format!(
                " on an unnamed {object} of {}",
                english::ranks(&it.members())
            ),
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
    if count > finding.calls[0].ranks.len() && finding.kind != FindingKind::Leak {
        let times = english::number(count);
        finding
            .evidence
            .push(format!("It occurred {times} times in all."));
    }
    finding
}

/// A window or a file is made on a communicator.
fn object_noun(call: &MpiCall) -> &'static str {
    let is_constructor = ["create", "allocate", "open"]
        .iter()
        .any(|it| call.name().contains(it));
    match is_constructor {
        false if call.is_on_file() => "file",
        false if call.is_on_window() || is_access(call) => "window",
        _ => "communicator",
    }
}

fn is_access(call: &MpiCall) -> bool {
    let name = call.name().to_ascii_lowercase();
    ["put", "get", "accumulate", "_op", "_swap"]
        .iter()
        .any(|end| name.ends_with(end))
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
