//! The exception, signal or Fortran error that came before a rank's hang or death leads the report.

use crate::support::*;

const THROWING: &str = "tests/programs/throwing.cpp";
const HANDLERS: &str = "tests/programs/handlers.c";
const STOPPING: &str = "tests/programs/stopping.f90";

fn run(sandbox: &Sandbox, mpi: Mpi, arguments: &str) -> Report {
    let job = mpi.job(2, &format!("./app {arguments}"));
    sandbox.run_watched("--grace 0", &job).1
}

/// Rank 1 alone is blamed, with these words in the headline and, if there is one, at this mark.
#[track_caller]
pub fn assert_led_by(report: &Report, words: &[&str], mark: Option<(&str, &str)>) {
    let first = report
        .findings
        .first()
        .unwrap_or_else(|| panic!("{report:?}"));
    assert_eq!(first.culprits, "1", "{first:?}");
    assert!(
        words.iter().all(|it| first.summary.contains(it)),
        "{words:?} {first:?}"
    );
    if let Some((source, mark)) = mark {
        let line = line_of(source, mark);
        assert!(
            first.summary.contains(&format!(":{line}")),
            "{mark} {first:?}"
        );
        assert!(
            first.sites.iter().any(|site| site.line == Some(line)),
            "{first:?}"
        );
    }
}

#[test]
fn an_exception_is_shown_with_its_type_message_and_line() {
    let sandbox = Sandbox::new();
    sandbox.build(Mpi::OpenMpi4, THROWING, "");
    for (mode, verdict, words, mark) in [
        (
            "unwinding",
            "deadlock",
            ["std::domain_error", "pressure is negative"],
            "@standard",
        ),
        (
            "text",
            "deadlock",
            ["char const*", "no such boundary"],
            "@text",
        ),
        (
            "bounds",
            "crash",
            ["std::out_of_range", "rank 1 threw"],
            "@bounds",
        ),
        (
            "uncaught",
            "crash",
            ["uncaught exception", "pressure is negative"],
            "@standard",
        ),
    ] {
        let report = run(&sandbox, Mpi::OpenMpi4, mode);
        assert_eq!(report.verdict, verdict, "{mode} {report:?}");
        assert_led_by(&report, &words, Some((THROWING, mark)));
    }
}

#[test]
fn an_exception_that_is_over_is_only_mentioned_and_everyday_ones_are_not() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::Mpich);
    sandbox.build(mpi, THROWING, "");
    let report = run(&sandbox, mpi, "swallowed");
    let Finding {
        summary, evidence, ..
    } = &report.findings[0];
    let evidence = evidence.join(" ");
    assert!(!summary.contains("exception"), "{summary}");
    assert!(
        evidence.contains("pressure is negative") && !evidence.contains("everyday"),
        "{evidence}"
    );
    assert_eq!(run(&sandbox, mpi, "routine 5000").verdict, "finished");
}

#[test]
fn an_exception_is_read_on_a_late_attach_and_from_cores() {
    for (mpi, flags) in [
        (Mpi::Mpich, ""),
        (Mpi::OpenMpi4, "-static-libstdc++ -DOMPI_SKIP_MPICXX"),
    ] {
        let sandbox = Sandbox::new();
        sandbox.build(mpi, THROWING, flags);
        let job = sandbox.launch(mpi, 2, &format!("{} ./app own", cores::SMALL));
        let report = sandbox.attach_until(job.process(), |it| {
            it.is_in(1, "MPI_Barrier") && it.verdict != "running"
        });
        let words = ["MeshError", "cell 12 is inside out"];
        assert_led_by(&report, &words, None);
        if mpi == Mpi::Mpich {
            cores::gcore(&sandbox, &job, "cores");
            assert_led_by(&cores::report(&sandbox, "cores"), &words, None);
        }
    }
}

#[test]
fn a_signal_is_reported_at_its_line_however_its_handler_ends() {
    for (mpi, modes) in [
        (Mpi::Mpich, ["aborts", "raises"]),
        (Mpi::OpenMpi4, ["raises_once", "exits"]),
    ] {
        let sandbox = Sandbox::new();
        sandbox.build(mpi, HANDLERS, "");
        for mode in modes {
            let report = run(&sandbox, mpi, mode);
            assert_eq!(
                (&*report.verdict, report.blame().0),
                ("crash", "fatal-signal"),
                "{mode} {report:?}"
            );
            assert_led_by(&report, &["SIGSEGV"], Some((HANDLERS, "@fault")));
        }
        assert_eq!(run(&sandbox, mpi, "recovers").verdict, "finished");
    }
}

#[test]
fn a_handler_that_blocks_is_a_crash_long_before_the_stall() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::OpenMpi4);
    sandbox.build(mpi, HANDLERS, "");
    let job = mpi.job(2, "./app asserts");
    let _job = sandbox.start(&format!(
        "whyhang run --stall-after 1000 --output r.json -- {job}"
    ));
    let report = sandbox.await_report("r.json", |report| report.verdict == "crash");
    assert_led_by(&report, &["SIGABRT"], Some((HANDLERS, "@assert")));
    assert!(
        report.findings[0].evidence.concat().contains("cells > 10"),
        "{report:?}"
    );
}

#[test]
fn a_handler_that_blocks_is_seen_on_a_late_attach_and_in_cores() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::Mpich);
    sandbox.build(mpi, HANDLERS, "");
    let job = cores::launch(&sandbox, mpi, "blocks blocks");
    let live = sandbox.attach_until(job.process(), |report| report.verdict == "crash");
    cores::gcore(&sandbox, &job, "cores");
    for report in [live, cores::report(&sandbox, "cores")] {
        assert_led_by(&report, &["SIGSEGV", "0x20"], Some((HANDLERS, "@fault")));
    }
}

#[test]
fn fortrans_stop_and_runtime_errors_are_shown_with_their_words() {
    for (mpi, cases) in [
        (
            Mpi::OpenMpi4,
            [
                ("text", "no convergence"),
                ("bounds hangs", "above upper bound"),
            ],
        ),
        (
            Mpi::Mpich,
            [("code", "ERROR STOP"), ("file", "missing.dat")],
        ),
    ] {
        let sandbox = Sandbox::new();
        sandbox.build(mpi, STOPPING, "-fcheck=bounds");
        for (arguments, words) in cases {
            let (report, mark) = (run(&sandbox, mpi, arguments), arguments.split(' ').next());
            assert_eq!(report.blame().0, "runtime-error", "{arguments} {report:?}");
            assert_led_by(
                &report,
                &[words],
                Some((STOPPING, &format!("@{}", mark.unwrap()))),
            );
        }
        assert_eq!(run(&sandbox, mpi, "healthy").verdict, "finished");
    }
}
