//! Each example is diagnosed at the line that it marks.

use crate::support::*;

fn assert_diagnosed(sandbox: &Sandbox, mpi: Mpi, source: &str, culprits: &str, function: &str) {
    let job = sandbox.start(&format!("{} -n 4 ./app", mpi.launcher()));
    let site = source
        .rsplit('/')
        .next()
        .zip(Some(line_of(source, "hangs here")));
    let culprit = ranks(culprits).first().unwrap().0;
    let report = sandbox.attach_until(format!("{} --interval 0.05", job.process()), |report| {
        report.blame().1 == culprits && report.site(culprit) == site
    });
    assert_eq!(
        report.findings[0].sites[0].function.as_deref(),
        Some(function)
    );
    report.assert_whole_stacks();
}

fn check(libraries: &[Mpi], source: &str, culprits: &str, function: &str) {
    for &mpi in libraries {
        let sandbox = Sandbox::new();
        sandbox.build(mpi, source, "");
        assert_diagnosed(&sandbox, mpi, source, culprits, function);
    }
}

#[test]
fn collective_mismatch() {
    check(
        &Mpi::ALL,
        "examples/c/collective_mismatch.c",
        "2",
        "reload_table",
    );
}

#[test]
fn receive_cycle() {
    check(&Mpi::ALL, "examples/c/receive_cycle.c", "0-3", "shift_left");
}

#[test]
fn stuck_on_pipe() {
    check(
        &Mpi::ALL,
        "examples/c/stuck_on_pipe.c",
        "1",
        "read_settings",
    );
}

#[test]
fn lock_order() {
    check(
        &Mpi::DEBIAN,
        "examples/cpp/lock_order.cpp",
        "1",
        "mesh::Patch<double>::copy_from",
    );
}

#[test]
fn early_leaver() {
    check(
        &Mpi::DEBIAN,
        "examples/fortran/early_leaver.f90",
        "1",
        "early_leaver",
    );
}

#[test]
fn wrong_tag() {
    // A target folder of its own, since the one of this test run is locked.
    let target = cache("examples-openmpi");
    let built = std::process::Command::new(env!("CARGO"))
        .args([
            "build",
            "--locked",
            "-qp",
            "whyhang-examples",
            "--examples",
            "--target-dir",
        ])
        .arg(&target)
        .env("MPICC", "mpicc.openmpi")
        .current_dir(repository(""))
        .status();
    assert!(built.unwrap().success());
    let sandbox = Sandbox::new();
    std::fs::copy(target.join("debug/examples/wrong_tag"), sandbox.path("app")).unwrap();
    let source = "examples/rust/wrong_tag.rs";
    assert_diagnosed(
        &sandbox,
        Mpi::OpenMpi4,
        source,
        "0",
        "wrong_tag::collect_result",
    );
}
