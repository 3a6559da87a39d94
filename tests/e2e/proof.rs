//! What may end a wait from outside MPI stands against a proof, and nothing else does.

use crate::support::*;

pub const OUTSIDE_HELP: &str = "tests/programs/outside_help.c";

#[test]
fn a_timer_or_signal_that_may_run_a_handler_stands_against_a_proof() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::OpenMpi4);
    sandbox.build(mpi, OUTSIDE_HELP, "-rdynamic");
    for (mode, reason) in [
        ("armed_alarm", "a timer"),
        ("early_alarm", "a timer"),
        ("raw_alarm", "a timer"),
        ("processor_timer", "a timer"),
        ("posix_timer", "a timer"),
        ("child_and_handler", "a signal handler"),
    ] {
        let options = format!("--grace 0 --stall-after 1.5 --format json --output {mode}");
        let _job = sandbox.start(&format!(
            "whyhang run {options} -- {}",
            mpi.job(2, &format!("./app {mode}"))
        ));
        // A rank that is starved on its way to the receive brings an earlier report.
        let report = sandbox.await_report(mode, |report| {
            report.verdict != "running" && report.ranks_in("MPI_Recv") == "0-1"
        });
        assert_eq!(
            (&*report.verdict, report.blame()),
            ("stalled", ("receive-cycle", "0-1"))
        );
        let evidence = report.findings[0].evidence.concat();
        assert!(
            evidence.contains(&format!("ranks 0-1 have {reason}")),
            "{mode}: {evidence}"
        );
        sandbox.end_all();
    }
}

/// A starved rank may bring a report, and move while it is sampled for that.
#[track_caller]
fn await_standstill(sandbox: &Sandbox) -> Report {
    sandbox.await_report("stall", |report| report.verdict != "running")
}

#[test]
fn a_handler_that_runs_or_has_replaced_mpis_does_too() {
    // By the time of the first one's look, its alarm has long expired.
    for (mode, stall) in [
        ("running_handler", 3.5),
        ("error_handler", 1.5),
        ("watchdog_and_handler", 1.5),
    ] {
        let (sandbox, mpi) = (Sandbox::new(), Mpi::Mpich);
        sandbox.build(mpi, OUTSIDE_HELP, "-rdynamic");
        let _job = sandbox.start(&format!(
            "whyhang run --keep --stall-after {stall} --format json --output stall -- {}",
            mpi.job(2, &format!("./app {mode}"))
        ));
        assert_eq!(await_standstill(&sandbox).verdict, "stalled", "{mode}");
    }
}

#[track_caller]
fn assert_proven(sandbox: &Sandbox, job: &str) -> Report {
    let (outcome, report) = sandbox.run_watched("--full --grace 0", job);
    assert_eq!(
        (outcome.status, &*report.verdict),
        (Some(124), "deadlock"),
        "{job} {report:#?}"
    );
    assert!(!outcome.stderr.contains("--timeout"), "{outcome:?}");
    report
}

fn has_thread_in(report: &Report, module: &str) -> bool {
    let frames = report
        .stacks
        .iter()
        .filter(|it| !it.main)
        .flat_map(|it| &it.frames);
    frames
        .flat_map(|frame| &frame.module)
        .any(|name| name.contains(module))
}

#[test]
fn an_alarm_that_is_cancelled_or_has_no_handler_does_not() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::OpenMpi4);
    sandbox.build(mpi, OUTSIDE_HELP, "-rdynamic");
    for mode in ["cancelled_alarm", "alarm_without_handler"] {
        assert_proven(&sandbox, &mpi.job(2, &format!("./app {mode}")));
    }
}

#[test]
fn mpis_own_threads_and_idle_openmp_workers_free_nobody() {
    for (mpi, setting, runtime) in [
        (Mpi::OpenMpi4, "OMP_WAIT_POLICY=active", "libgomp"),
        (Mpi::OpenMpi5, "", "libgomp"),
        (Mpi::Mpich, "MPIR_CVAR_ASYNC_PROGRESS=1", "libgomp"),
        (Mpi::Mpich, "MPICH_CC=clang", "libomp"),
    ] {
        let sandbox = Sandbox::new();
        let (compiler, source) = (mpi.tool("mpicc"), sandbox.fetch(OUTSIDE_HELP));
        sandbox.must(&format!(
            "{setting} {compiler} -O2 -g -fopenmp -rdynamic -o app {source}"
        ));
        let job = format!("env {setting} {}", mpi.job(2, "./app openmp"));
        assert!(has_thread_in(&assert_proven(&sandbox, &job), runtime));
    }
}

#[test]
fn nor_do_threads_at_an_openmp_barrier_or_the_handlers_of_gprof_and_gfortran() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::OpenMpi4);
    for compiler in ["gcc -pg", "clang"] {
        let (wrapper, source) = (mpi.tool("mpicc"), sandbox.fetch(OUTSIDE_HELP));
        sandbox.must(&format!(
            "OMPI_CC='{compiler}' {wrapper} -O2 -g -fopenmp -rdynamic -o app {source}"
        ));
        assert_proven(&sandbox, &mpi.job(2, "./app openmp_barrier"));
    }
    sandbox.build(mpi, "tests/programs/hybrid.f90", "-fopenmp");
    assert_proven(&sandbox, &mpi.job(2, "./app"));
}

#[test]
fn nor_do_the_workers_of_numpy() {
    let sandbox = Sandbox::new();
    let (python, script) = (
        cache("mpi4py/bin/python"),
        sandbox.fetch("tests/programs/numpy_cycle.py"),
    );
    let program = format!("env OPENBLAS_NUM_THREADS=2 {} {script}", python.display());
    let report = assert_proven(&sandbox, &Mpi::OpenMpi4.job(2, &program));
    assert!(has_thread_in(&report, "openblas"));
}

#[test]
fn a_lock_that_was_only_asked_for_blocks_nobody() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::OpenMpi4);
    sandbox.build(mpi, "tests/programs/lazy_lock.c", "");
    let job = mpi.job(3, "--mca osc pt2pt ./app");
    let outcome = undelayed(|| sandbox.run_watched("--grace 0", &job).0);
    let report = Report::parse(&sandbox.must("cat report.json"));
    assert_eq!((outcome.status, &*report.verdict), (Some(0), "finished"));
    assert_eq!(outcome.stderr, "");
}

#[test]
fn a_cancelled_send_does_not_make_a_later_one_look_unreceived() {
    // The other libraries do not cancel sends.
    let (sandbox, mpi) = (Sandbox::new(), Mpi::MpichCh3);
    sandbox.build(mpi, "tests/programs/cancelled_first.c", "");
    let mut job = sandbox.start(&format!(
        "whyhang run --stall-after 1.5 --format json --output stall -- {}",
        mpi.job(3, "./app")
    ));
    assert_eq!(await_standstill(&sandbox).verdict, "stalled");
    sandbox.must("touch go");
    assert_eq!(job.finish().status, Some(0));
}

#[test]
fn the_calls_of_a_fortran_callback_are_counted() {
    count_a_callbacks_calls(&[Mpi::OpenMpi4]);
}

#[test]
#[ignore = "soak"]
fn the_calls_of_a_fortran_callback_are_counted_on_mpich() {
    count_a_callbacks_calls(&[Mpi::Mpich]);
}

fn count_a_callbacks_calls(libraries: &[Mpi]) {
    for &mpi in libraries {
        let sandbox = Sandbox::new();
        sandbox.build(mpi, "tests/programs/finalize_callback.f90", "");
        let report = assert_proven(&sandbox, &mpi.job(2, "./app"));
        assert_eq!(report.blame(), ("receive-cycle", "0-1"), "{mpi:?}");
    }
}
