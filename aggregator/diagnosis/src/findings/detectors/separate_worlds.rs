//! An MPI library that does not fit its launcher, and runs each rank as a job of its own.

use whyhang_model::RankSet;

use crate::findings::context::Context;
use crate::findings::{Finding, FindingKind};
use whyhang_analysis::wording::english;
use whyhang_analysis::wording::english::agree;

pub fn find<'a>(context: &Context<'a, '_>) -> Vec<Finding<'a>> {
    let (&Context { snapshot, job, .. }, isolated) = (context, &context.waits.isolated);
    if isolated.is_empty() {
        return Vec::new();
    }
    let mut finding = Finding::new(
        job,
        FindingKind::SeparateWorlds,
        isolated.clone(),
        RankSet::default(),
    );
    finding.summary = format!(
        "the launcher started {}, but MPI runs {} as {}",
        english::count(snapshot.size.into(), "rank"),
        english::ranks(isolated),
        agree(
            isolated,
            "a separate job of size 1",
            "separate jobs of size 1"
        ),
    );
    finding.next_step = format!(
        "Start {} with the mpirun that belongs to the program's MPI library, or for MPICH under \
         Slurm, with `srun --mpi=pmi2`. This launcher does not fit that library.",
        english::ranks(isolated)
    );
    vec![finding]
}
