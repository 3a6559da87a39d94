//! Hosts that do not answer.

use whyhang_model::{GapKind, RankSet};

use crate::findings::context::Context;
use crate::findings::{Finding, FindingKind};
use whyhang_analysis::stacks::describe::meanwhile;
use whyhang_analysis::wording::english;
use whyhang_analysis::wording::english::ranks_are;

pub fn find<'a>(context: &Context<'a, '_>) -> Vec<Finding<'a>> {
    let &Context { snapshot, job, .. } = context;
    let missing = &snapshot.with_gap(GapKind::Silent);
    if missing.is_empty() {
        return Vec::new();
    }
    let waiting = match context.is_stalled() {
        true => &job.in_mpi - missing,
        false => RankSet::default(),
    };
    let hosts = Vec::from_iter(snapshot.silent_hosts.keys().map(String::as_str));
    let (subject, it) = match hosts.len() {
        0 => ("a host does".to_owned(), "it"),
        1 => (english::hosts(&hosts) + " does", "it"),
        _ => (english::hosts(&hosts) + " do", "them"),
    };
    let link = match missing.is_subset(&RankSet::union_of(snapshot.silent_hosts.values())) {
        true => "so",
        false => "and",
    };
    let mut finding = Finding::new(job, FindingKind::SilentHost, missing.clone(), waiting);
    let others = meanwhile(&finding.waiting, &finding.waiting_sites);
    finding.summary = format!(
        "{subject} not answer, {link} {} missing{}{others}",
        ranks_are(missing),
        if others.is_empty() { "" } else { "," },
    );
    let noun = if hosts.len() > 1 { "hosts" } else { "host" };
    finding.next_step = format!(
        "Try to log in to the {noun} of {}, and ask the scheduler about {it}. A host that is down, \
         cut off or overloaded holds up the whole job, but the fault may also lie in the way to {it}.",
        english::ranks(missing)
    );
    vec![finding]
}
