//! Telling stuck from moving, and who stands out.

use crate::support::*;
use crate::{HEALTHY, RING, odd_line, odd_rank, settled};

#[test]
fn a_healthy_job_is_running_although_it_is_always_in_the_same_call() {
    for mpi in Mpi::ALL {
        let sandbox = Sandbox::new();
        sandbox.build(mpi, HEALTHY, "");
        let job = sandbox.launch(mpi, 2, "./app");
        let report = sandbox.attach(job.process());
        assert_eq!(
            (&*report.verdict, report.blame().1),
            ("running", ""),
            "{mpi:?}"
        );
    }
}

#[test]
fn work_naps_and_polling_of_one_rank_are_not_progress() {
    for (mode, function, kind) in [
        ("slow", "slow", "outside-mpi"),
        ("napping", "nanosleep", "outside-mpi"),
        ("polling", "MPI_Iprobe", "small-group"),
    ] {
        let sandbox = Sandbox::new();
        let job = odd_rank(&sandbox, Mpi::OpenMpi4, "", mode);
        settled(&sandbox, &job, function);
        let report = sandbox.attach(job.process());
        assert_eq!(
            (&*report.verdict, report.blame()),
            ("stalled", (kind, "1")),
            "{mode}"
        );
        assert_eq!(report.findings[0].waiting, "0,2");
        assert_eq!(report.site(0), odd_line("@barrier"));

        // Alone, only the rank that works counts as moving.
        let alone = sandbox.attach(format!("--pids {}", job.rank(1)));
        assert_eq!(alone.verdict == "running", mode == "slow", "{mode}");
    }
}

#[test]
fn a_stopped_rank_stands_out_among_equal_stacks() {
    let sandbox = Sandbox::new();
    sandbox.build(Mpi::Mpich, RING, "");
    let job = sandbox.launch(Mpi::Mpich, 3, "./app");
    let report = sandbox.attach_until(job.process(), |r| r.blame() == ("no-odd-rank", "0-2"));
    assert!(report.findings[0].summary.contains("in MPI_Recv at ring.c"));
    job.rank(2).stop();
    assert_eq!(sandbox.attach(job.process()).blame(), ("stopped", "2"));
}
