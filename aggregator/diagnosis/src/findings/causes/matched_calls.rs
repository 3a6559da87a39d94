//! Calls that have their counterparts and do not return. The library is suspect only if nothing
//! that could be wrong with them was left uncompared.

use std::collections::BTreeSet;

use whyhang_model::RankSet;

use super::Cause;
use crate::findings::FindingKind;
use whyhang_analysis::stacks::describe::activities;
use whyhang_analysis::stacks::job_threads::JobThreads;
use whyhang_analysis::waits::uncompared::Uncompared;
use whyhang_analysis::wording::english;

pub fn cause(job: &JobThreads, agreeing: RankSet, uncompared: &BTreeSet<Uncompared>) -> Cause {
    let place = activities(&job.leading.of(&agreeing));
    let who = format!("{} {place}", english::ranks_are(&agreeing));
    let ranks = english::ranks(&agreeing);
    if uncompared.is_empty() {
        return Cause::new(
            FindingKind::LibraryFault,
            agreeing,
            format!("{who}, and the calls agree, yet none has returned"),
            format!(
                "If the call on {ranks} is not just slow, suspect the MPI library or the network, not the program. Try another transport or version."
            ),
        );
    }
    let left = english::list(&Vec::from_iter(uncompared.iter().map(|it| it.words())));
    let more = match uncompared.contains(&Uncompared::Unrecorded) {
        true => "; `whyhang run` compares more",
        false => "",
    };
    let next_step = format!(
        "Check those in the calls of {ranks}{more}. If they are right and the job is not just slow, try another transport or version of MPI."
    );
    let summary = format!("{who}, and no counterpart is missing, but {left} were not compared");
    Cause::new(FindingKind::UncomparedCalls, agreeing, summary, next_step)
}
