//! What `run` does about a deadlock or a stall.

mod long_steps;
mod unrecorded;

use nix::sys::signal::Signal;

use crate::RING;
use crate::support::*;

#[test]
fn a_deadlock_is_saved_and_ended_for_an_ordinary_user() {
    let sandbox = Sandbox::ordinary_user();
    sandbox.build(Mpi::OpenMpi4, RING, "");
    let outcome = sandbox.run(&format!("whyhang run -- {}", Mpi::OpenMpi4.job(3, "./app")));
    assert_eq!(outcome.status, Some(124));
    let saved = sandbox.must("whyhang report whyhang-*.snapshot");
    assert!(
        saved.starts_with("Deadlock: ") && outcome.stderr.contains(&saved),
        "{outcome:?}"
    );
}

#[test]
fn keep_leaves_the_job_and_attach_uses_the_recorder_unless_a_rank_is_stopped() {
    let sandbox = Sandbox::new();
    sandbox.build(Mpi::Mpich, RING, "");
    let mut job = sandbox.start(&format!(
        "whyhang run --keep --save s -- {}",
        Mpi::Mpich.job(3, "./app")
    ));
    job.await_ranks(3);
    eventually(|| {
        sandbox
            .path("s")
            .exists()
            .then_some(())
            .ok_or("no report".into())
    });
    // A proof needs each rank to have had its turn on a processor.
    sandbox.attach_until(job.rank(1), |report| report.verdict == "deadlock");
    job.rank(1).stop();
    let report = sandbox.attach(job.process());
    assert_eq!(
        (&*report.verdict, report.blame()),
        ("stalled", ("stopped", "1"))
    );
    job.rank(1).signal(Signal::SIGKILL);
    let outcome = job.finish();
    assert_eq!(
        outcome.stderr.matches("Deadlock: ").count(),
        1,
        "{outcome:?}"
    );
    assert_ne!(outcome.status, Some(124));
}

#[test]
fn strict_exposes_what_buffering_hides() {
    expose_buffering(&[Mpi::OpenMpi4]);
}

#[test]
#[ignore = "soak"]
fn strict_exposes_it_on_mpich_too() {
    expose_buffering(&[Mpi::Mpich]);
}

fn expose_buffering(libraries: &[Mpi]) {
    for &mpi in libraries {
        let sandbox = Sandbox::new();
        sandbox.build(mpi, "examples/c/send_cycle.c", "-DCELLS=1");
        assert_eq!(
            sandbox.run_watched("", &mpi.job(3, "./app")).1.verdict,
            "finished"
        );
        assert_eq!(
            sandbox
                .run_watched("--strict", &mpi.job(3, "./app"))
                .1
                .verdict,
            "deadlock"
        );

        // The root of a small broadcast does not wait, unless it is made to.
        sandbox.must(
            "echo '#include <mpi.h>
             int main(void) { int rank, x = 0; MPI_Init(0, 0); MPI_Comm_rank(MPI_COMM_WORLD, &rank);
               if (rank) MPI_Recv(&x, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
               MPI_Bcast(&x, 1, MPI_INT, 0, MPI_COMM_WORLD);
               if (!rank) MPI_Send(&x, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
               return MPI_Finalize(); }' > early.c",
        );
        sandbox.must(&format!("{} -o app early.c", mpi.tool("mpicc")));
        assert_eq!(
            sandbox.run_watched("", &mpi.job(2, "./app")).1.verdict,
            "finished"
        );
        assert_eq!(
            sandbox
                .run_watched("--strict", &mpi.job(2, "./app"))
                .1
                .verdict,
            "deadlock"
        );
    }
}

#[test]
#[ignore = "soak"]
fn a_stall_is_reported_once_and_the_job_goes_on_until_its_timeout() {
    let sandbox = Sandbox::new();
    sandbox.build(Mpi::Mpich, "examples/c/stuck_on_pipe.c", "");
    let outcome = sandbox.run(&format!(
        "whyhang run --stall-after 0.5 --timeout 8 -- {}",
        Mpi::Mpich.job(2, "./app")
    ));
    let (before, after) = outcome.stderr.split_once("reached its --timeout").unwrap();
    assert_eq!(
        [before, after].map(|part| part.matches("Stalled: rank 1").count()),
        [1, 1],
        "{outcome:?}"
    );
}
