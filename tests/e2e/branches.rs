//! The branch that split the ranks, and its values.

use crate::support::*;

const PARTING: &str = "tests/programs/parting.c";

fn names_the_loop(report: &Report) -> bool {
    let line = line_of(PARTING, "@converge");
    (report.findings.first()).is_some_and(|it| it.points_to("parting.c", line))
}

/// Rank 1 can leave the third reduction while another rank is still in it.
fn has_left_the_third_round(report: &Report) -> bool {
    let is_behind = |rank| {
        let value = report.findings[0].value("solver->residual", rank);
        value.and_then(|it| it.parse::<f64>().ok()) == Some(1.0 / 8.0)
    };
    report.verdict != "running" && names_the_loop(report) && ![0, 2].into_iter().any(is_behind)
}

#[track_caller]
fn assert_residuals(report: &Report) {
    assert!(names_the_loop(report), "{report:?}");
    let residual = |rank| -> f64 {
        let value = report.findings[0].value("solver->residual", rank);
        value.unwrap().parse().unwrap()
    };
    assert!((residual(1) - 1.0 / 64.0).abs() < 1e-3, "{report:?}");
    assert!((residual(0) - 1.0 / 16.0).abs() < 1e-3, "{report:?}");
}

#[test]
fn run_finds_the_branch_in_a_function_that_has_returned() {
    let sandbox = Sandbox::new();
    sandbox.build(Mpi::OpenMpi4, PARTING, "");
    let (_, report) = sandbox.run_watched("--grace 0", &Mpi::OpenMpi4.job(3, "./app skip"));
    let finding = &report.findings[0];
    assert!(
        finding.points_to("parting.c", line_of(PARTING, "@skip")),
        "{finding:?}"
    );
    let load = finding.values.iter().find(|it| it.name == "load").unwrap();
    assert!(load.groups.iter().all(|group| !group.known), "{load:?}");
    assert_eq!(finding.value("limit", 1), Some("3"));
}

#[test]
fn a_late_attach_finds_a_loop_in_a_fortran_main_program() {
    const SOURCE: &str = "tests/programs/parting.f90";
    let sandbox = Sandbox::new();
    sandbox.build(Mpi::OpenMpi4, SOURCE, "");
    let job = sandbox.launch(Mpi::OpenMpi4, 3, "./app");
    let report = sandbox.attach_until(job.process(), |report| {
        report.verdict != "running"
            && report.ranks_in("MPI_Barrier") == "1"
            && report.ranks_in("MPI_Allreduce") == "0,2"
    });
    let finding = &report.findings[0];
    // The optimiser has a branch where the bound is set, but the source has none.
    let named =
        ["@blocks", "@fewer"].map(|it| finding.points_to("parting.f90", line_of(SOURCE, it)));
    assert_eq!(named, [true, false], "{finding:?}");
    let blocks = [0, 1].map(|rank| finding.value("blocks", rank));
    assert_eq!(blocks, [Some("4"), Some("3")]);
}

#[test]
fn a_late_attach_and_cores_show_the_loop_and_its_residuals() {
    let sandbox = Sandbox::new();
    sandbox.build(Mpi::OpenMpi4, PARTING, "");
    let job = cores::launch(&sandbox, Mpi::OpenMpi4, "converge converge converge");
    assert_residuals(&sandbox.attach_until(job.process(), has_left_the_third_round));

    let report = sandbox.attach_until(format!("--no-values {}", job.process()), |report| {
        report.verdict != "running"
    });
    assert!(names_the_loop(&report) && report.findings[0].values.is_empty());

    cores::gcore(&sandbox, &job, "cores");
    drop(job);
    assert_residuals(&cores::report(&sandbox, "cores"));
}

#[test]
fn a_method_a_loop_within_epochs_and_a_signal_handler_are_named() {
    let (sandbox, mpi, source) = (Sandbox::new(), Mpi::OpenMpi4, "tests/programs/parting.cpp");
    sandbox.build(mpi, source, "");
    let finding = |mode: &str, mark| {
        let (_, mut report) =
            sandbox.run_watched("--grace 0", &mpi.job(3, &format!("./app {mode}")));
        let first = report.findings.remove(0);
        assert_eq!(first.culprits, "1", "{first:#?}");
        assert!(
            first.points_to("parting.cpp", line_of(source, mark)),
            "{first:#?}"
        );
        first
    };
    let method = finding("method", "skips on its own");
    assert_eq!(
        [0, 1].map(|rank| method.value("cells", rank)),
        [Some("10"), Some("0")]
    );
    let epochs = finding("epochs", "has fewer batches");
    assert!(epochs.summary.contains("made 9 calls"), "{epochs:#?}");
    assert!(
        finding("handler", "is interrupted")
            .next_step
            .contains("signal handler")
    );
}
