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
    finding.next_step = "The launcher does not fit the program's MPI library. Use the mpirun that \
                         belongs to that library, or for MPICH under Slurm, `srun --mpi=pmi2`."
        .to_owned();
    vec![finding]
}
