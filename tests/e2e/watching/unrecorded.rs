//! Jobs that the recorder does not watch, or not wholly.

use nix::sys::signal::Signal;

use crate::support::*;
use crate::{ODD_RANK, RING};

const STATIC: &str = "-l:libmpich.a -lhwloc -lucp -lucs -lm -Wl,--as-needed";

/// whyhang's words come with the job's output.
fn watch(sandbox: &Sandbox, options: &str, job: &str) -> Job {
    sandbox.start(&format!(
        "whyhang run --stall-after 1 {options} -- {job} 2>&1"
    ))
}

/// The headline of the report, once it has the job as it hangs.
#[track_caller]
fn await_stall(job: &mut Job) -> String {
    assert_eq!(
        job.await_line("no MPI progress for "),
        "1 s; the job runs on"
    );
    job.await_line("Stalled: ")
}

#[test]
fn a_static_mpi_is_said_to_be_unrecorded_and_its_stall_is_reported() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::Mpich);
    sandbox.build(mpi, RING, STATIC);
    assert!(!sandbox.must("ldd app").contains("libmpi"));
    let mut job = watch(&sandbox, "", &mpi.job(2, "./app"));
    job.await_line("2 ranks, such as rank 0, are not recorded so far");
    let headline = await_stall(&mut job);
    assert!(headline.contains("in MPI_Recv"), "{headline}");
}

#[test]
fn a_program_without_mpi_is_too() {
    for (command, notice) in [
        (Mpi::Mpich.job(1, "sleep 999"), "rank 0 is not recorded"),
        ("sleep 999".to_owned(), "nothing is recorded"),
    ] {
        let sandbox = Sandbox::new();
        let mut job = watch(&sandbox, "", &command);
        job.await_line(notice);
        let headline = await_stall(&mut job);
        assert!(headline.contains("nanosleep"), "{headline}");
    }
}

#[test]
fn a_stall_is_reported_without_the_recorder_and_the_job_is_left() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::OpenMpi4);
    sandbox.build(mpi, ODD_RANK, "-rdynamic");
    let mut job = watch(&sandbox, "--no-recorder", &mpi.job(2, "./app block"));
    job.await_ranks(2);
    assert!(await_stall(&mut job).starts_with("rank 1 is outside MPI"));
    assert!(job.rank(1).stat().is_some());
    job.process().signal(Signal::SIGTERM);
    let outcome = job.finish();
    assert!(
        outcome.status != Some(124) && !outcome.stdout.contains("not recorded"),
        "{outcome:?}"
    );
}

#[test]
fn a_stall_is_reported_if_only_some_ranks_are_recorded() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::Mpich);
    sandbox.build(mpi, RING, "");
    let command = mpi.job(1, "./app : -n 1 env -u LD_PRELOAD ./app");
    let mut job = watch(&sandbox, "", &command);
    assert!(await_stall(&mut job).contains("MPI_Recv"));
}

#[test]
#[ignore = "soak"]
fn long_steps_without_the_recorder_are_no_stall() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::Mpich);
    sandbox.build(mpi, "tests/programs/uneven.c", "");
    let options = "--no-recorder --stall-after 5 --timeout 11";
    let outcome = sandbox.run(&format!(
        "whyhang run {options} -- {}",
        mpi.job(2, "./app 2")
    ));
    assert!(
        outcome.complaints()[0].starts_with("whyhang: the job has reached its --timeout"),
        "{outcome:?}"
    );
}

#[test]
fn the_notice_is_taken_back_once_a_slow_job_has_come_to_mpi_init() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::Mpich);
    sandbox.build(mpi, "tests/programs/endings.c", "");
    let mut job = sandbox.start(&format!("whyhang run -- {} 2>&1", mpi.job(2, "./app late")));
    assert!(
        job.await_line("not recorded so far")
            .contains("has not come to MPI_Init")
    );
    sandbox.must("touch go");
    job.await_line("all ranks are recorded now");
    sandbox.must("touch stop");
    assert_eq!(job.finish().status, Some(0));
}

#[test]
fn a_limit_on_address_space_costs_no_report() {
    let sandbox = Sandbox::new();
    sandbox.must(&format!("strip -o whyhang {}", sandbox.program));
    let run = "prlimit --as=300000000 ./whyhang run --stall-after 1 -- sleep 999 2>&1";
    await_stall(&mut sandbox.start(run));
}

#[test]
fn an_agent_that_cannot_live_is_reported() {
    let sandbox = Sandbox::new();
    // From the job's start on, whyhang's children have too few files to begin with.
    let script = "prlimit --pid $PPID --nofile=3; kill -KILL $(pgrep -P $PPID -x whyhang-agent); exec sleep 999";
    let mut job = watch(&sandbox, "", &format!("sh -c '{script}'"));
    assert!(
        job.await_line("the job is not watched: ")
            .contains("ulimit")
    );
}
