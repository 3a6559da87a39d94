//! The first failure is captured with the others as they stood, and the job ends as it would have.

mod endings;

use crate::support::*;

const FAILING: &str = "tests/programs/failing.c";

#[test]
fn each_kind_of_failure_is_reported_at_its_line_and_keeps_its_status() {
    reports_each_kind_of_failure(&[Mpi::OpenMpi4]);
}

#[test]
#[ignore = "soak"]
fn each_kind_of_failure_is_reported_and_keeps_its_status_under_hydra() {
    reports_each_kind_of_failure(&[Mpi::Mpich]);
}

fn reports_each_kind_of_failure(libraries: &[Mpi]) {
    for &mpi in libraries {
        let sandbox = Sandbox::new();
        sandbox.build(mpi, FAILING, "-O1");
        for (mode, mark, words) in [
            (
                "segv",
                "@segv",
                "SIGSEGV (segmentation fault) on address 0x10",
            ),
            ("assert", "@assert", "SIGABRT"),
            ("mpi_abort", "@mpi_abort", "MPI_Abort with code 42"),
            ("exit", "@exit", "exited with status 3"),
            ("own_handler_then_segv", "@segv", "on address 0x10"),
        ] {
            let job = mpi.job(3, &format!("./app {mode}"));
            let (outcome, report) = sandbox.run_watched("--save seen", &job);
            assert_eq!(
                (&*report.verdict, report.blame().1),
                ("crash", "1"),
                "{mpi:?} {mode} {outcome:?}"
            );
            assert!(
                report.findings[0].summary.contains(words),
                "{:?}",
                report.findings
            );
            assert_eq!(report.site(1), Some(("failing.c", line_of(FAILING, mark))));
            assert_eq!(report.ranks_in("MPI_Barrier"), "0,2");
            if mode == "exit" {
                // The frames in which the recorder holds the rank are not the program's.
                let full = Report::parse(&sandbox.must("whyhang report --full --format json seen"));
                let functions = full.functions(1);
                assert!(full.is_in(1, "exit"), "{functions:?}");
                assert!(
                    !functions.iter().any(|name| name.contains("whyhang")),
                    "{functions:?}"
                );
            }
            // Hydra mixes in the status of the ranks that it kills, as they happen to die.
            eventually(|| {
                let plain = sandbox.run(&job).status;
                (plain == outcome.status)
                    .then_some(())
                    .ok_or(format!("{mpi:?} {mode} {plain:?} {outcome:?}"))
            });
        }
    }
}

#[test]
fn the_example_and_a_stack_overflow_are_caught() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::OpenMpi5);
    sandbox.build(mpi, "examples/c/crash.c", "");
    let site = Some(("crash.c", line_of("examples/c/crash.c", "hangs here")));
    assert_eq!(
        sandbox.run_watched("", &mpi.job(4, "./app")).1.site(2),
        site
    );
    sandbox.build(mpi, FAILING, "-O1");
    let (_, report) = sandbox.run_watched(
        "",
        &format!("prlimit --stack=8388608 {}", mpi.job(3, "./app overflow")),
    );
    assert_eq!(
        (report.blame(), report.functions(1)[1]),
        (("fatal-signal", "1"), "overflow")
    );
}

#[test]
fn a_runtime_that_handles_its_own_faults_goes_on() {
    for mpi in Mpi::DEBIAN {
        let sandbox = Sandbox::new();
        sandbox.build(mpi, FAILING, "");
        // UCX would put its own handler over the program's, with or without whyhang.
        let job = format!("env UCX_ERROR_SIGNALS= {}", mpi.job(3, "./app own_handler"));
        let (outcome, report) = sandbox.run_watched("", &job);
        assert_eq!(
            (outcome.status, &*report.verdict),
            (Some(0), "finished"),
            "{outcome:?}"
        );
    }
}

#[test]
fn the_core_file_shows_the_fault_itself() {
    let pattern = std::fs::read_to_string("/proc/sys/kernel/core_pattern").unwrap();
    if !pattern.starts_with("core") {
        return assert!(std::env::var_os("CI").is_none(), "cores go to {pattern}");
    }
    let sandbox = Sandbox::new();
    sandbox.build(Mpi::OpenMpi4, FAILING, "-O1");
    let job = Mpi::OpenMpi4.job(2, "-x UCX_ERROR_SIGNALS= --mca opal_signal '' ./app segv");
    sandbox.run_watched("", &format!("prlimit --core=unlimited {job}"));
    let text =
        sandbox.must("gdb -nx -batch -ex 'p $_siginfo._sifields._sigfault.si_addr' app core*");
    assert!(
        text.contains(&format!("failing.c:{}", line_of(FAILING, "@segv"))) && text.contains("0x10"),
        "{text}"
    );
}

#[test]
fn a_failing_rank_is_not_stranded_when_whyhang_is_gone() {
    let sandbox = Sandbox::new();
    sandbox.build(Mpi::Mpich, FAILING, "");
    let job = format!(
        "kill -KILL $PPID; {}; echo over $?",
        Mpi::Mpich.job(2, "./app mpi_abort")
    );
    assert_eq!(
        sandbox
            .start(&format!("whyhang run -- sh -c '{job}'"))
            .await_line("over"),
        "42"
    );
}

#[test]
fn a_return_from_main_is_named() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::Mpich);
    sandbox.build(mpi, FAILING, "-O1");
    let (_, report) = sandbox.run_watched("", &mpi.job(3, "./app return"));
    assert_eq!(
        report.findings[0].summary,
        "rank 1 exited with status 3 without MPI_Finalize, by returning from main"
    );
}
