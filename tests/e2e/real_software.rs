//! Libraries that make the MPI calls for their users.

use crate::support::{Mpi, Sandbox, line_of};

const CHECKPOINT: &str = "tests/programs/checkpoint.c";

#[test]
fn a_rank_that_skips_a_write_of_parallel_hdf5_is_blamed_and_a_healthy_run_is_unchanged() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::OpenMpi4);
    sandbox.build(
        mpi,
        CHECKPOINT,
        "$(pkg-config --cflags --libs hdf5-openmpi)",
    );
    let job = mpi.job(3, "./app");
    sandbox.must(&format!("{job} && mv checkpoint.h5 plain.h5"));
    let (outcome, report) = sandbox.run_watched("--strict", &job);
    assert_eq!((outcome.status, &*report.verdict), (Some(0), "finished"));
    sandbox.must("cmp checkpoint.h5 plain.h5");

    let (outcome, report) = sandbox.run_watched("", &format!("{job} write"));
    assert_eq!((outcome.status, &*report.verdict), (Some(124), "deadlock"));
    assert_eq!(report.blame(), ("collective-mismatch", "1"));
    assert!(
        report.findings[0]
            .summary
            .contains("ranks 0,2 are inside H5Dwrite")
    );
    let line = |mark| Some(("checkpoint.c", line_of(CHECKPOINT, mark)));
    assert_eq!(report.site(1), line("rank 1 goes ahead"));
    assert_eq!(report.site(0), line("the others wait"));
    assert_eq!(report.ranks_in("H5Dwrite"), "0,2");
}

#[test]
fn ranks_in_one_call_of_a_library_without_lines_are_named_together() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::Mpich);
    let flags = "-g0 -shared -fPIC -Dmain=solve";
    sandbox.build(mpi, "examples/c/collective_mismatch.c", flags);
    let caller = "int solve(int, char **);\nint main(int n, char **all) { solve(n, all); }\n";
    std::fs::write(sandbox.path("caller.c"), caller).unwrap();
    sandbox.must("mv app libsolver.so && cc -g -o app caller.c $PWD/libsolver.so");
    let (_, report) = sandbox.run_watched("", &mpi.job(4, "./app"));
    let summary = &report.findings[0].summary;
    assert!(
        summary.contains("; ranks 0-3 are inside solve"),
        "{summary}"
    );
}
