//! mpi4py's pickling collectives, in Debian's 3.1 and in PyPI's wheel, which are both stripped.

use crate::support::python::DEBIAN;
use crate::support::*;

const SOURCE: &str = "tests/programs/pickling.py";

/// The wheel, on the given library.
fn wheel(sandbox: &Sandbox, mpi: Mpi) -> String {
    let python = cache("mpi4py/bin/python").display().to_string();
    if mpi != Mpi::Mpich {
        return python;
    }
    sandbox.must("ln -sf $(gcc -print-file-name=libmpich.so.12) libmpi.so.12");
    format!("env LD_LIBRARY_PATH=. MPI4PY_LIBMPI=libmpich.so.12 {python}")
}

#[track_caller]
fn assert_rank_1_skipped(report: &Report, method: &str) {
    let (findings, method) = (&report.findings, method.trim_start_matches("pkl5."));
    assert_eq!(
        report.blame(),
        ("collective-mismatch", "1"),
        "{method} {findings:#?}"
    );
    let words = format!("mpi4py's {method}");
    assert!(findings[0].summary.contains(&words), "{findings:#?}");
    let site = ("pickling.py", line_of(SOURCE, "goes ahead"));
    assert_eq!((report.site(1), findings.len()), (Some(site), 1));
}

#[track_caller]
fn assert_proven(sandbox: &Sandbox, mpi: Mpi, python: &str, method: &str) {
    let program = format!("{python} {} {method}", sandbox.fetch(SOURCE));
    let (outcome, report) = sandbox.run_watched("", &mpi.job(4, &program));
    assert_eq!(report.verdict, "deadlock", "{method} {outcome:?}");
    assert_rank_1_skipped(&report, method);
}

#[test]
fn the_rank_that_skips_one_is_blamed_under_run() {
    let sandbox = Sandbox::new();
    assert_proven(&sandbox, Mpi::OpenMpi4, DEBIAN, "allreduce");
    let python = wheel(&sandbox, Mpi::Mpich);
    assert_proven(&sandbox, Mpi::Mpich, &python, "pkl5.alltoall");
}

#[test]
#[ignore = "soak"]
fn every_one_is_known_in_both_releases() {
    let sandbox = Sandbox::new();
    for python in [DEBIAN.to_owned(), wheel(&sandbox, Mpi::OpenMpi4)] {
        for method in "allgather allreduce alltoall exscan gather reduce scan".split(' ') {
            assert_proven(&sandbox, Mpi::OpenMpi4, &python, method);
        }
    }
    let python = wheel(&sandbox, Mpi::Mpich);
    assert_proven(&sandbox, Mpi::Mpich, &python, "allreduce");
}

#[test]
fn the_rank_that_skips_one_is_blamed_on_a_late_attach() {
    attach_late(&[Mpi::OpenMpi4]);
}

#[test]
#[ignore = "soak"]
fn it_is_blamed_on_a_late_attach_to_mpich_too() {
    attach_late(&[Mpi::Mpich]);
}

fn attach_late(libraries: &[Mpi]) {
    for &mpi in libraries {
        let sandbox = Sandbox::new();
        let program = format!(
            "{} {} allreduce",
            wheel(&sandbox, mpi),
            sandbox.fetch(SOURCE)
        );
        let job = sandbox.start(&mpi.job(4, &program));
        let report = sandbox.attach_until(job.process(), |report| {
            let calls = ["MPI_Recv", "MPI_Barrier", "MPI_Bcast"].map(|call| report.ranks_in(call));
            report.verdict == "stalled" && calls == ["0", "1", "2-3"]
        });
        assert_rank_1_skipped(&report, "allreduce");
    }
}

#[test]
fn a_gil_that_one_keeps_is_blamed_and_not_the_library() {
    let sandbox = Sandbox::new();
    let program = format!("{DEBIAN} {} keep_gil", sandbox.fetch(SOURCE));
    let job = sandbox.start(&format!(
        "whyhang run -- {}",
        Mpi::OpenMpi4.job(2, &program)
    ));
    let report = sandbox.attach_until(job.process(), |report| {
        let threads = report.stacks.iter();
        let threads = threads.filter(|it| it.frames.iter().any(|f| f.function == "MPI_Comm_dup"));
        report.verdict == "stalled" && threads.map(|it| it.ranks.len()).sum::<u64>() == 3
    });
    assert_eq!(report.blame(), ("held-gil", "1"), "{:#?}", report.findings);
    let line = line_of(SOURCE, "keeps the GIL");
    let words = format!("a thread in mpi4py's allreduce at pickling.py:{line} keeps the GIL");
    assert!(report.findings[0].summary.contains(&words), "{report:#?}");
}
