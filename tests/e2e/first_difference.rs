//! The first collective call that differs, long before the one in which the job stops.

use crate::support::python::DEBIAN;
use crate::support::*;

const SOURCE: &str = "tests/programs/first_difference.c";
const SKIPPED: &str = "rank 1 skipped the MPI_Allreduce in `limit_step` through `global_max`";

fn built(mpi: Mpi) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.build(mpi, SOURCE, "-O2");
    sandbox
}

#[track_caller]
fn run(sandbox: &Sandbox, mpi: Mpi, size: usize, mode: &str) -> Report {
    let job = mpi.job(size, &format!("./app {mode}"));
    sandbox.run_watched("--grace 0", &job).1
}

#[track_caller]
fn assert_found(report: &Report, words: &[&str], mark: &str) {
    let first = &report.findings[0];
    assert_eq!(report.blame(), ("collective-mismatch", "1"), "{first:#?}");
    assert!(
        words.iter().all(|it| first.words().contains(it)),
        "{first:#?}"
    );
    let line = line_of(SOURCE, mark);
    assert!(first.points_to("first_difference.c", line), "{first:#?}");
}

fn changes_are_found_on(mpi: Mpi, size: usize) {
    let sandbox = built(mpi);
    let skipped = run(&sandbox, mpi, size, "skip");
    assert_found(
        &skipped,
        &[SKIPPED, "call 111 on MPI_COMM_WORLD"],
        "the skipped call",
    );
    assert_eq!(
        skipped.findings[0].consequence.as_deref(),
        Some("The next 13 collectives paired up wrongly, until the job stopped in `save`.")
    );
    let extra = "rank 1 made an extra call of MPI_Allreduce in `measure`";
    assert_found(
        &run(&sandbox, mpi, size, "add"),
        &[extra, "call 113 "],
        "the added call",
    );
    let counts = ["rank 1 made 3 calls of MPI_Allreduce in `solve`", "made 9"];
    assert_found(
        &run(&sandbox, mpi, size, "leave"),
        &counts,
        "the loop's call",
    );
}

#[test]
fn skipped_and_added_calls_and_a_loop_that_was_left_are_found() {
    changes_are_found_on(Mpi::OpenMpi4, 3);
}

#[test]
#[ignore = "soak"]
fn they_are_found_on_other_libraries_and_between_two_ranks() {
    changes_are_found_on(Mpi::Mpich, 2);
    changes_are_found_on(Mpi::OpenMpi5, 4);
}

#[test]
fn the_job_may_stop_on_another_communicator_or_in_a_receive() {
    let mpi = Mpi::OpenMpi4;
    let sandbox = built(mpi);
    assert_found(
        &run(&sandbox, mpi, 4, "row"),
        &[SKIPPED, "call 11 "],
        "the skipped call",
    );
    assert_found(
        &run(&sandbox, mpi, 2, "halo"),
        &[SKIPPED, "call 111 "],
        "the skipped call",
    );
}

#[test]
fn a_truncation_is_traced_to_the_call_that_was_skipped() {
    let report = run(&built(Mpi::OpenMpi4), Mpi::OpenMpi4, 2, "sizes");
    assert_eq!(report.verdict, "crash");
    assert_found(
        &report,
        &["rank 1 skipped the MPI_Allreduce", "call 111 "],
        "in the wrapper",
    );
}

#[test]
fn a_broadcast_from_two_lines_is_not_blamed_for_a_receive_cycle() {
    let report = run(&built(Mpi::Mpich), Mpi::Mpich, 2, "cycle");
    assert_eq!(
        (report.blame(), report.findings.len()),
        (("receive-cycle", "0-1"), 1)
    );
}

#[test]
fn a_skipped_pickling_reduction_is_found() {
    const SCRIPT: &str = "tests/programs/first_difference.py";
    let sandbox = Sandbox::new();
    let job = Mpi::OpenMpi4.job(3, &format!("{DEBIAN} {}", sandbox.fetch(SCRIPT)));
    let (_, report) = sandbox.run_watched("--grace 0", &job);
    let first = &report.findings[0];
    assert_eq!(report.blame(), ("collective-mismatch", "1"), "{first:#?}");
    let words = "rank 1 skipped mpi4py's allreduce in `count_cells`";
    assert!(first.summary.starts_with(words), "{first:#?}");
    let line = line_of(SCRIPT, "the skipped call");
    assert!(first.points_to("first_difference.py", line), "{first:#?}");
}
