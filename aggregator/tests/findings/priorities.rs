//! The order of findings, and which of them explain others away.

use whyhang_model::*;

use crate::job::Source::*;
use crate::job::*;

/// These ranks' Python programs have called `sys.exit`, each with its own status.
fn exiting(job: &[Process], ranks: std::ops::Range<u32>) -> Snapshot {
    let (mut snapshot, exiting) = (snapshot(Records, job), RankSet::from(ranks));
    for ((thread, copies), ranks) in std::mem::take(&mut snapshot.threads) {
        for rank in ranks.iter() {
            let ending = PythonEnding::Exit(2 + rank.0 as i32);
            let python = exiting.contains(rank).then(|| Python {
                ending: Some(ending.into()),
                ..Python::default()
            });
            let own = Thread {
                python,
                ..thread.clone()
            };
            snapshot
                .threads
                .entry((own, copies))
                .or_default()
                .insert(rank);
        }
    }
    snapshot
}

#[test]
fn a_python_failure_explains_away_a_finding_only_for_its_own_ranks() {
    let mut job = vec![collecting(WORLD, &[], "Barrier")];
    job.resize(5, outside());
    let listed = [
        ("early-leaver", "1"),
        ("early-leaver", "2"),
        ("early-leaver", "3"),
    ];
    // Rank 4 finds no room in the report, but has failed all the same.
    expect_in(&exiting(&job, 1..5), &listed);
    expect_in(
        &exiting(&job, 1..4),
        &[&listed[..], &[("outside-mpi", "1-4")]].concat(),
    );
}

#[test]
fn a_python_failure_comes_after_the_crash_of_another_rank() {
    let failure = Failure {
        time: Default::default(),
        cause: FailureCause::Abort(1),
    };
    let job = [
        inside("Abort").with(|it| it.record.failure = Some(failure)),
        outside(),
    ];
    expect_in(
        &exiting(&job, 1..2),
        &[("abort", "0"), ("early-leaver", "1")],
    );
    expect_in(&exiting(&job, 0..1), &[("early-leaver", "0")]);
}

#[test]
fn a_suspension_comes_after_a_rank_that_stands_out_and_before_a_guess() {
    let barrier = collecting(WORLD, &[], "Barrier").stopped();
    expect(
        Stacks,
        &[barrier.clone(), outside().stopped()],
        &[("outside-mpi", "1"), ("suspended", "")],
    );
    expect(
        Stacks,
        &[barrier.clone(), barrier],
        &[("suspended", ""), ("no-odd-rank", "0-1")],
    );
}
