//! Persistent requests that were waited for and never started.
//!
//! MPI allows that, and the wait returns at once. It is a fault where another rank has the other end.

use foldhash::HashMap;
use whyhang_model::check::{FaultKind, RequestProblem};

use crate::job::{Fate, Job, Kind, NONE, Op};
use crate::results::{Class, End, Occurrence, Results};

/// For each receiver and communicator.
const MAX_ENDS: usize = 64;

pub fn report(job: &Job, results: &mut Results) {
    if job.unstarted.is_empty() {
        return;
    }
    let channel = |op: &Op| (if op.is_send() { op.peer } else { op.rank }, op.comm);
    let is_unmatched = |op: &&Op| op.partner == NONE && op.fate == Fate::Posted;
    let mut loose_ends = HashMap::<_, Vec<&Op>>::default();
    for op in (job.unstarted.iter().map(|it| &it.0)).chain(job.ops.iter().filter(is_unmatched)) {
        let ends = loose_ends.entry((channel(op), op.is_send())).or_default();
        ends.extend((ends.len() < MAX_ENDS && op.kind != Kind::Collective).then_some(op));
    }
    for (op, waited) in &job.unstarted {
        // Until a rank comes to its end, it may yet start the request.
        let is_late = job.timeline(op.rank).finalize.is_some();
        let others = loose_ends.get(&(channel(op), !op.is_send()));
        let mut others = others
            .into_iter()
            .flatten()
            .filter(|other| other.rank != op.rank);
        let is_missed = match op.kind {
            Kind::Collective => is_late,
            Kind::Receive => is_late && others.any(|send| op.fits(send)),
            _ => others.any(|receive| receive.fits(op)),
        };
        if is_missed {
            let ends = [op.site, *waited].map(|site| End::at(site, op.rank));
            let found = Occurrence::new(Class::UnstartedRequest, &ends, op.comm);
            results.add(job, found, || {
                FaultKind::UnfinishedRequest(RequestProblem::NeverStarted)
            });
        }
    }
}
