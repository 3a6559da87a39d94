//! Merging over MPI, with daemons that are built for Open MPI 4.

use crate::RING;
use crate::support::*;

fn cluster() -> Option<Cluster> {
    let cluster = Cluster::up()?;
    cluster.sandbox.must(&format!(
        "strip -o bin/whyhang-mpi {}",
        env!("CARGO_BIN_EXE_whyhang-mpi")
    ));
    Some(cluster)
}

#[test]
fn the_daemons_give_the_report_of_the_direct_links_and_these_take_over_from_a_dead_one() {
    let Some(cluster) = cluster() else { return };
    assert!(!cluster.must("ldd bin/whyhang").contains("libmpi"));
    cluster.sandbox.build(Mpi::OpenMpi4, RING, "");
    let id = cluster.submit("-N4 -n6", 6, "srun --mpi=pmix ./app");
    let attach = format!("whyhang attach --slurm {id}");
    cluster.ring_report(&attach);
    let direct = cluster.must(&attach);
    // As if it were started from a rank, whose job the daemons must not join.
    let environment = cluster.must("scientist@n1: grep -z '^PMI\\|^SLURM' /proc/$(pgrep -o app)/environ | xargs -0 printf '%q '");
    let outcome = cluster.run(&format!("env {environment} {attach} --transport mpi"));
    assert_eq!((outcome.stdout.trim(), &*outcome.stderr), (&*direct, ""));
    for transport in ["", "--transport mpi"] {
        let outcome = cluster.run(&format!("WHYHANG_LOG=debug {attach} {transport}"));
        assert_eq!(outcome.stdout.trim(), direct);
        for host in ["n1", "n2", "n3", "n4"] {
            let line = format!("agent@{host}] whyhang_agent::sampling");
            assert!(outcome.stderr.contains(&line), "{line}: {outcome:?}");
        }
    }

    // An agent of the last look must not pass for one of the next.
    cluster.await_no_trace();
    let mut look = cluster.start(&format!(
        "{attach} --transport mpi --samples 20 --format json"
    ));
    cluster.await_output("root@n3: pgrep -c whyhang-agent", "1");
    cluster.must("root@n3: kill -KILL $(pgrep whyhang-mpi)");
    let outcome = look.finish();
    assert!(
        outcome.stderr.contains("direct links take over"),
        "{outcome:?}"
    );
    let report = Report::parse(&outcome.stdout);
    assert_eq!(
        (report.blame(), report.gaps.len()),
        (("receive-cycle", "0-5"), 0)
    );
    cluster.await_no_trace();

    cluster.must("rm bin/whyhang-mpi");
    cluster
        .run(&format!("{attach} --transport mpi"))
        .assert_refused(&["--features mpi"]);
}

#[test]
fn run_watches_through_the_daemons_and_goes_on_without_them() {
    let Some(cluster) = cluster() else { return };
    let run = "whyhang run --transport mpi --timeout 100 --format json --output report.json --";
    let report = || Report::parse(&cluster.must("cat report.json && rm report.json"));
    let mpirun = Cluster::mpirun(Mpi::OpenMpi4, &["n1", "n2"]);
    cluster
        .sandbox
        .build(Mpi::OpenMpi4, "examples/c/crash.c", "");
    let outcome = cluster.run(&format!("{run} {mpirun} ./app"));
    assert_eq!(report().blame(), ("fatal-signal", "2"), "{outcome:?}");
    assert!(!outcome.stderr.contains("direct links"), "{outcome:?}");

    cluster.must("rm app");
    cluster.sandbox.build(Mpi::OpenMpi4, RING, "");
    cluster.write("late", "#!/bin/sh\necho waiting $SLURM_JOB_ID; until [ -e go ]; do sleep 0.05; done; exec \"$@\"\n");
    for loses_daemons in [false, true] {
        let mut job = cluster.start(&format!("salloc -N3 {run} ./late srun --mpi=pmix ./app"));
        let id = job.await_line("waiting");
        assert_eq!(cluster.must("root@master: pgrep -c whyhang-mpi"), "3");
        if loses_daemons {
            cluster.must(&format!("scancel --signal=KILL {id}.0"));
        }
        cluster.must("touch go");
        let (outcome, report) = (job.finish(), report());
        assert_eq!(
            (
                &*report.verdict,
                report.blame(),
                outcome.stderr.contains("direct links take over")
            ),
            ("deadlock", ("receive-cycle", "0-2"), loses_daemons),
            "{outcome:?}"
        );
        assert!(!outcome.stderr.contains("--timeout"), "{outcome:?}");
        cluster.must("rm go");
    }
    cluster.await_no_trace();
}

#[test]
fn the_jobs_mpirun_starts_the_daemons_and_a_wrong_world_size_is_noticed() {
    let Some(cluster) = cluster() else { return };
    for mpi in Mpi::DEBIAN {
        cluster.sandbox.build(mpi, RING, "");
        let (_job, pid) =
            cluster.launch(4, &format!("{} ./app", Cluster::mpirun(mpi, &["n1", "n2"])));
        cluster.ring_report(&format!("whyhang attach {pid}"));
        let direct = cluster.must(&format!("whyhang attach {pid}"));
        let outcome = cluster.run(&format!("whyhang attach {pid} --transport mpi"));
        assert_eq!(outcome.stdout.trim(), direct);
        assert_eq!(
            outcome.stderr.contains("1 of 2 daemons"),
            mpi == Mpi::Mpich,
            "{outcome:?}"
        );
        assert_eq!(
            outcome.stderr.is_empty(),
            mpi == Mpi::OpenMpi4,
            "{outcome:?}"
        );
        cluster.must(&format!("kill {pid}; rm app"));
    }
}
