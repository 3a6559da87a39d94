//! Open MPI 6's `libmpi_abi`, through a stand-in. MPICH's and Intel's are among the libraries of the
//! other tests.

use crate::support::*;

/// The program has the standard's header, which MPICH brings, and knows nothing else of its library.
fn build(sandbox: &Sandbox, source: &str) {
    let name = sandbox.fetch(source);
    sandbox.must(&format!(
        "{} -O2 -g -fno-crossjumping -c -o app.o {name} && {} -o app app.o $PWD/libmpi_abi.so",
        Mpi::Mpich5Abi.tool("mpicc"),
        Mpi::OpenMpi4.tool("mpicc")
    ));
}

#[test]
fn a_library_in_front_of_open_mpis_core_is_recorded_with_the_standards_handles() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::OpenMpi4);
    let flags = "-shared -fPIC && mv app libmpi_abi.so";
    sandbox.build(mpi, "tests/programs/open_mpi_abi.c", flags);

    build(&sandbox, "examples/c/split_by_some.c");
    let (outcome, report) = sandbox.run_watched("", &mpi.job(4, "./app"));
    assert_eq!(
        (&*report.verdict, report.blame()),
        ("deadlock", ("communicator-creation", "0")),
        "{outcome:?}"
    );

    build(&sandbox, "tests/programs/mpi_errors.c");
    let (outcome, report) = sandbox.run_watched("", &mpi.job(2, "./app datatype"));
    assert_eq!(report.blame(), ("mpi-error", "1"), "{outcome:?}");
    let summary = &report.findings[0].summary;
    assert!(summary.contains("is MPI_DATATYPE_NULL"), "{summary}");
}
