//! Faults that lie outside the program: hosts that do not answer, and an MPI that does not fit
//! its launcher.

use whyhang_model::{RankSet, Snapshot};

use super::odd_ranks::Job;
use super::{Finding, Kind};
use crate::stacks::describe::meanwhile;
use crate::wording::english;
use crate::wording::english::agree;
use crate::wording::english::ranks_are;

/// `waiting` are the ranks that were seen not to get on.
pub fn silent_hosts<'a>(
    snapshot: &Snapshot,
    job: &Job<'a>,
    missing: &RankSet,
    waiting: RankSet,
) -> Finding<'a> {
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
    let mut finding = job.place(Kind::SilentHost, missing.clone(), waiting);
    let others = meanwhile(&finding.waiting, &finding.waiting_sites);
    finding.summary = format!(
        "{subject} not answer, {link} {} missing{}{others}",
        ranks_are(missing),
        if others.is_empty() { "" } else { "," },
    );
    finding.next_step = format!(
        "A host that is down, cut off or overloaded holds up the whole job, but the fault may \
         also lie in the way to {it}. Try to log in to {it}, and ask the scheduler about {it}."
    );
    finding
}

pub fn separate_worlds<'a>(snapshot: &Snapshot, job: &Job<'a>, isolated: &RankSet) -> Finding<'a> {
    let mut finding = job.place(Kind::SeparateWorlds, isolated.clone(), RankSet::default());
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
    finding
}

/// In a job of unknown size, nothing follows from how the ranks that were seen compare.
pub fn allow_for_unseen_ranks<'a>(job: &Job<'a>, findings: &mut Vec<Finding<'a>>) {
    let comparisons = [Kind::SmallGroup, Kind::NoOddRank, Kind::LibraryFault];
    findings.retain(|finding| !comparisons.contains(&finding.kind));
    if findings.is_empty() && !job.observed.is_empty() {
        let mut finding = job.place(Kind::Unreadable, RankSet::default(), job.observed.clone());
        let others = meanwhile(&finding.waiting, &finding.waiting_sites);
        finding.summary = format!("the job may have ranks that were not seen{others}");
        finding.next_step =
            "The cause may lie there, unseen. The gaps below say what is missing.".to_owned();
        findings.push(finding);
    }
}
