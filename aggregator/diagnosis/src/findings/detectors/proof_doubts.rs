//! Why a job in which all ranks wait is not called deadlocked.

use crate::findings::Finding;
use crate::findings::context::Context;
use whyhang_analysis::waits::doubts;

pub fn mention(context: &Context, findings: &mut [&mut Finding]) {
    if let Some(first) = findings.first_mut()
        && context.is_stalled()
        && context.job.observed.is_subset(&context.job.in_mpi)
    {
        first.evidence.extend(doubts::evidence(context.snapshot));
    }
}
