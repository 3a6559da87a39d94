//! What the cycles and sinks of the wait-for graph show. `causes` tells the kinds apart.

use whyhang_model::RankSet;

use crate::findings::causes::evidence;
use crate::findings::context::Context;
use crate::findings::{Finding, Verdict};

pub fn find<'a>(context: &Context<'a, '_>) -> Vec<Finding<'a>> {
    let causes = &context.causes().causes;
    if causes.is_empty() {
        return Vec::new();
    }
    let behind = match context.verdict {
        Verdict::Running => RankSet::default(),
        _ => &context.job.in_mpi - &context.suspects().ranks(),
    };
    evidence::findings(context, causes, &behind)
}
