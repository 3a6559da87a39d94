//! `attach` tells a long step from a stall.

use crate::support::*;
use crate::{assert_running, odd_rank, settled};

const UNEVEN: &str = "tests/programs/uneven.c";

#[test]
fn a_step_that_leaves_no_trace_in_the_program_is_seen() {
    see_a_long_step(&[Mpi::Mpich]);
}

#[test]
#[ignore = "soak"]
fn such_a_step_is_seen_on_open_mpi_too() {
    see_a_long_step(&[Mpi::OpenMpi4, Mpi::OpenMpi5]);
}

fn see_a_long_step(libraries: &[Mpi]) {
    for &mpi in libraries {
        let sandbox = Sandbox::new();
        sandbox.build(mpi, UNEVEN, "");
        assert_running(&sandbox, &sandbox.launch(mpi, 2, "./app 3"));
    }
}

#[test]
fn so_is_a_step_that_is_shorter_than_the_time_between_samples() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::Mpich);
    sandbox.build(mpi, UNEVEN, "");
    let job = sandbox.launch(mpi, 2, "./app 0.3");
    assert_eq!(sandbox.attach(job.process()).verdict, "running");
}

#[test]
fn so_is_a_step_whose_work_a_child_process_does() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::OpenMpi4);
    sandbox.build(mpi, UNEVEN, "-DIN_CHILD");
    let job = sandbox.launch(mpi, 2, "./app 3");
    assert_eq!(sandbox.attach(job.process()).verdict, "running");
}

#[test]
fn work_that_never_ends_is_a_stall_after_a_longer_look_although_it_polls() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::Mpich);
    sandbox.build(mpi, UNEVEN, "-DPOLLS");
    let job = sandbox.launch(mpi, 2, "./app 2");
    for (option, samples) in [("--samples 3", 3.0), ("--interval 0.05", 4.0)] {
        let report = sandbox.attach_until(format!("{option} {}", job.process()), |report| {
            report.blame() == ("outside-mpi", "1")
        });
        assert_eq!(report.sampling["samples"], samples);
    }
    let outcome = sandbox.run(&format!("whyhang attach --format json {}", job.process()));
    let report = Report::parse(&outcome.stdout);
    assert_eq!(
        (&*report.verdict, report.blame()),
        ("stalled", ("outside-mpi", "1"))
    );
    assert_eq!(report.site(1).map(|site| site.0), Some("uneven.c"));
    assert_eq!(
        outcome.stderr.matches("rank 1 is working").count(),
        1,
        "{outcome:?}"
    );
    let span = (report.sampling["samples"] - 1.0) * report.sampling["interval_seconds"];
    assert!(span > 5.0, "{:?}", report.sampling);
}

#[test]
fn the_look_is_short_if_no_awaited_rank_works() {
    let sandbox = Sandbox::new();
    let job = odd_rank(&sandbox, Mpi::Mpich, "", "block");
    settled(&sandbox, &job, "pause");
    let report = sandbox.attach(job.process());
    assert_eq!((report.blame().1, report.sampling["samples"]), ("1", 4.0));
}

#[test]
#[ignore = "soak"]
fn a_step_on_another_host_is_seen() {
    let Some(cluster) = Cluster::up() else { return };
    cluster.sandbox.build(Mpi::Mpich, UNEVEN, "");
    let id = cluster.submit("-N2 -n2", 2, "srun --mpi=pmi2 ./app 5");
    let report =
        Report::parse(&cluster.must(&format!("whyhang attach --format json --slurm {id}")));
    assert_eq!(
        (&*report.verdict, &*report.layout()),
        ("running", "n1:0 n2:1")
    );
}
