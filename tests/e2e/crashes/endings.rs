//! Jobs that end before any rank can be sampled.

use crate::support::*;

const ENDINGS: &str = "tests/programs/endings.c";

#[test]
fn sigkill_and_an_mpi_error_are_crashes_and_a_status_after_finalize_is_not() {
    tells_crashes_from_statuses(&[Mpi::Mpich]);
}

#[test]
#[ignore = "soak"]
fn crashes_are_told_from_a_status_after_finalize_on_open_mpi() {
    tells_crashes_from_statuses(&[Mpi::OpenMpi4, Mpi::OpenMpi5]);
}

fn tells_crashes_from_statuses(libraries: &[Mpi]) {
    for &mpi in libraries {
        let sandbox = Sandbox::new();
        sandbox.build(mpi, ENDINGS, "");
        for mode in ["killed_at_once", "truncated"] {
            let (outcome, report) = sandbox.run_watched("", &mpi.job(2, &format!("./app {mode}")));
            assert!(
                report.verdict == "crash" && ["", "1"].contains(&report.blame().1),
                "{mpi:?} {mode} {report:?}"
            );
            assert_ne!(outcome.status, Some(0));
        }
        let job = mpi.job(2, "./app status_3");
        let outcome = sandbox.run(&format!("whyhang run --output report.txt -- {job}"));
        assert_eq!(
            (outcome.status, &*sandbox.must("cat report.txt")),
            (
                Some(3),
                "Finished: the job ended by itself, with status 3.\n"
            ),
            "{mpi:?}"
        );
    }
}

#[test]
fn a_job_that_is_killed_after_a_stall_is_a_crash_with_the_stalls_stacks() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::Mpich);
    sandbox.build(mpi, ENDINGS, "");
    sandbox.must("touch go");
    let mut job = sandbox.start(&format!(
        "whyhang run --stall-after 1 --output r.json -- {}",
        mpi.job(2, "./app late")
    ));
    job.await_ranks(2);
    // A slow start may have been reported as a stall before.
    sandbox.await_report("r.json", |report| {
        report.verdict == "stalled" && report.ranks_in("main") == "0-1"
    });
    job.rank(1).signal(nix::sys::signal::Signal::SIGKILL);
    job.finish();
    let report = sandbox.await_report("r.json", |_| true);
    assert_eq!(
        (&*report.verdict, &*report.ranks_in("main")),
        ("crash", "0-1")
    );
}

#[test]
fn sigkill_after_finalize_is_a_crash_although_hydra_gives_a_plain_status() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::Mpich);
    sandbox.build(mpi, ENDINGS, "");
    let (outcome, report) = sandbox.run_watched("", &mpi.job(1, "./app killed_late"));
    assert_eq!((outcome.status, &*report.verdict), (Some(9), "crash"));
}

#[test]
fn a_rank_that_leaves_with_success_has_not_vanished() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::Mpich);
    sandbox.build(mpi, ENDINGS, "");
    let job = mpi.job(1, "./app left");
    let (_, report) = sandbox.run_watched("", &format!("sh -c '{job}; true'"));
    assert_eq!(report.verdict, "finished");
}

#[test]
fn a_lost_rank_is_reported_although_a_script_hides_the_status() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::Mpich);
    sandbox.build(mpi, ENDINGS, "");
    let job = mpi.job(2, "./app killed_at_once");
    let outcome = sandbox.run(&format!("whyhang run -- sh -c '{job}; true'"));
    assert!(
        outcome.status == Some(0) && outcome.stderr.contains("Crash: rank"),
        "{outcome:?}"
    );
}

#[test]
fn the_rank_that_vanished_first_is_named_and_the_others_with_their_call() {
    let Some(cluster) = Cluster::up() else { return };
    cluster.sandbox.build(Mpi::Mpich, ENDINGS, "");
    // Slurm ends the others so long after the first.
    let job = "srun --mpi=pmi2 --wait 3 -N3 ./app killed";
    let outcome = cluster.run(&format!("salloc -N3 whyhang run --output r.json -- {job}"));
    let report = Report::parse(&cluster.must("cat r.json"));
    assert_eq!(
        (&*report.verdict, report.blame()),
        ("crash", ("lost-rank", "1")),
        "{report:?} {outcome:?}"
    );
    let evidence = &report.findings[0].evidence;
    let tells = |who, how| (evidence.iter()).any(|it| it.starts_with(who) && it.ends_with(how));
    assert!(
        tells("Rank 1", "was last seen in no recorded call.")
            && tells("Ranks 0,2", "were last seen in MPI_Barrier."),
        "{evidence:?}"
    );
}

#[test]
fn a_command_that_fails_with_nothing_recorded_has_not_finished() {
    let sandbox = Sandbox::new();
    for (script, status, words) in [
        ("exit 9", Some(9), "the job ended with status 9"),
        (
            "kill -KILL $$",
            None,
            "the job's command was ended by SIGKILL",
        ),
    ] {
        let outcome = sandbox.run(&format!(
            "exec whyhang run --output r.json -- sh -c '{script}'"
        ));
        let json = sandbox.must("cat r.json");
        let report = Report::parse(&json);
        assert_eq!((outcome.status, &*outcome.stderr), (status, ""));
        assert_eq!(
            (&*report.verdict, report.blame()),
            ("crash", ("failed-job", ""))
        );
        assert_eq!(report.findings[0].summary, words);
        assert!(json.contains(&format!("\"exit_status\": {},", status.unwrap_or(137))));
    }
}
