//! Members of a communicator that NCCL itself finds fault with.

use std::collections::BTreeMap;

use whyhang_analysis::wording::english::{self, agree, ranks_are};
use whyhang_model::{MemberFaultKind, RankSet};

use super::words::ranks_have;
use crate::findings::context::Context;
use crate::findings::{Finding, FindingKind};

pub fn find<'a>(context: &Context<'a, '_>) -> Vec<Finding<'a>> {
    let collectives = &context.snapshot.collectives;
    let mut faults = BTreeMap::<_, (_, RankSet)>::new();
    for (fault, ranks) in &collectives.faults {
        let Some(group) = collectives.groups.get(&fault.group) else {
            continue;
        };
        // Those that create a communicator wait for the rest, and all members may leave one together.
        let is_fault = match fault.kind {
            MemberFaultKind::Initializing => false,
            MemberFaultKind::Leaving => !group.group.is_subset(ranks),
            _ => true,
        };
        if is_fault {
            let known = faults.entry(&fault.kind);
            known.or_insert((group, RankSet::default())).1 |= &(ranks - &context.job.stopped);
        }
    }
    let faults = faults.into_iter().filter(|(_, it)| !it.1.is_empty());
    let findings = faults.map(|(fault, (group, ranks))| {
        let (who, name) = (english::ranks(&ranks), &group.name);
        let last_words = format!("Look in the job's output for the last words of {who}, and check the host and its network.");
        let (kind, summary, next_step) = match fault {
            MemberFaultKind::Dead => (
                FindingKind::Exited,
                format!("NCCL has given up {who} of {name} as dead"),
                last_words,
            ),
            MemberFaultKind::Unresponsive => (
                FindingKind::Unreadable,
                format!("{who} of {name} {} not answer NCCL", agree(&ranks, "does", "do")),
                last_words,
            ),
            MemberFaultKind::Error(error) => (
                FindingKind::RuntimeError,
                format!("{} met the error {error} on {name}", ranks_have(&ranks)),
                format!("Look for the warnings of {who}, with NCCL_DEBUG=WARN."),
            ),
            MemberFaultKind::Leaving => (
                FindingKind::EarlyLeaver,
                format!("{} leaving {name} while other members still use it", ranks_are(&ranks)),
                format!("Find out why {who} stopped early."),
            ),
            MemberFaultKind::Missing | MemberFaultKind::Initializing => (
                FindingKind::CommunicatorCreation,
                format!("{} missing from {name}", ranks_are(&ranks)),
                format!("Find out why {who} never created it, or destroyed it early."),
            ),
        };
        let waiting = &group.group - &ranks;
        Finding {
            summary,
            next_step,
            ..Finding::new(context.job, kind, ranks, waiting)
        }
    });
    findings.collect()
}
