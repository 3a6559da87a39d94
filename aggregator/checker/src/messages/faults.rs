//! Messages whose types disagree, and messages that were never received.

use foldhash::HashMap;
use whyhang_model::check::FaultKind;
use whyhang_model::gap::CheckReason;

use crate::job::{Fate, Job, Kind, NONE, Op, OpId};
use crate::results::{Class, End, Occurrence, Results};
use crate::signatures::{Agreement, Rule};

pub fn report(job: &Job, results: &mut Results) {
    let is_idle =
        |op: &Op| op.kind == Kind::Receive && op.partner == NONE && op.fate == Fate::Posted;
    let idle = (0..).zip(&job.ops).filter(|(_, op)| is_idle(op));
    let idle: HashMap<_, OpId> = idle.map(|(id, op)| ((op.rank, op.peer), id)).collect();
    for (id, send) in (0..).zip(&job.ops).filter(|(_, op)| op.is_send()) {
        if let Some(receive) = send.partner() {
            compare_types(job, id, receive, results);
        } else if send.partner == NONE
            && send.fate == Fate::Posted
            && job.timeline(send.peer).has_ended
        {
            let near_miss = idle.get(&(send.peer, send.rank));
            let mut ends = vec![End::of(job, id)];
            ends.extend(near_miss.map(|&receive| End::of(job, receive)));
            let found = Occurrence::new(Class::Unreceived, &ends, send.comm);
            results.add(job, found, || FaultKind::UnreceivedMessage);
        }
    }
}

fn compare_types(job: &Job, send: OpId, receive: OpId, results: &mut Results) {
    let (one, other) = (job.op(send), job.op(receive));
    let data = [one.data, other.data];
    let is_shared = |op: &Op| job.shared_by_threads.contains(&(op.rank, op.comm));
    match job.signatures.compare(data[0], data[1], Rule::Prefix) {
        Agreement::Agrees => {}
        // MPI may have seen the calls of two threads in the other order.
        _ if is_shared(one) || is_shared(other) => {}
        Agreement::Unknown => results.gap(CheckReason::UnknownDatatype, other.rank),
        found => {
            let site = job.matched_receives.get(&receive).copied();
            let receiving = End {
                site: site.unwrap_or(other.site),
                ..End::of(job, receive)
            };
            let ends = [End::of(job, send), receiving];
            let facts = || FaultKind::TypeMismatch(job.signatures.mismatch(data, found));
            results.add(job, Occurrence::new(Class::Types, &ends, one.comm), facts);
        }
    }
}
