//! An MPI error under a fatal handler gets a report, and the job ends as it would have.

use crate::support::*;

pub const PROGRAM: &str = "tests/programs/mpi_errors.c";
/// Otherwise two modes may share one call instruction, and so one line.
pub const FLAGS: &str = "-fno-crossjumping";

/// A mode, the ranks at fault, and words of the summary. The mode marks the line.
type Case = (&'static str, &'static str, &'static str);

#[rustfmt::skip]
const COMMON: &[Case] = &[
    ("dest", "1", "dest is 2, but MPI_COMM_WORLD has ranks 0-1"),
    ("contiguous", "1", "MPI_ERR_COUNT in MPI_Type_contiguous"),
    ("everyone", "0-1", "on rank 0, root is 2"),
    ("early", "0-1", "before MPI_Init"),
    ("late", "1", "after MPI_Finalize"),
];

#[rustfmt::skip]
const MORE: &[Case] = &[
    ("source", "1", "source is -5"),
    ("tag", "1", "tag is -7"),
    ("count", "1", "count is -1"),
    ("datatype", "1", "datatype is MPI_DATATYPE_NULL"),
    ("communicator", "1", "comm is MPI_COMM_NULL"),
    ("operation", "1", "op is MPI_OP_NULL"),
    ("bitwise", "1", "MPI_ERR_OP in MPI_Allreduce"),
    ("root", "1", "root is 9"),
    ("buffer", "1", "buf is a null pointer"),
    ("request", "1", "request is a null pointer"),
    ("uncommitted", "1", "MPI_ERR_TYPE in MPI_Send"),
    ("rank_of_null", "1", "MPI_ERR_COMM in MPI_Comm_rank"),
    ("shift", "1", "MPI_ERR_TOPOLOGY in MPI_Cart_shift"),
    ("group", "1", "MPI_ERR_RANK in MPI_Group_incl"),
    ("epoch", "1", "MPI_ERR_RMA_SYNC in MPI_Put"),
    ("target", "1", "target_rank is 7"),
    ("window", "1", "win is MPI_WIN_NULL"),
];

fn line(mark: &str) -> u32 {
    line_of(PROGRAM, &format!("@{mark}."))
}

fn has_site(report: &Report, of: &str, mark: &str) -> bool {
    let mut sites = report.findings[0].sites.iter();
    sites.any(|site| site.ranks == ranks(of) && site.line == Some(line(mark)))
}

#[track_caller]
pub fn check(sandbox: &Sandbox, job: &str, (mode, culprits, words): Case) -> (Outcome, Report) {
    let (outcome, report) = sandbox.run_watched("", job);
    let findings = &report.findings;
    assert_eq!(
        (&*report.verdict, report.blame(), findings.len()),
        ("crash", ("mpi-error", culprits), 1),
        "{job} {findings:?} {outcome:?}"
    );
    assert!(
        findings[0].summary.contains(words) && has_site(&report, culprits, mode),
        "{job} {findings:?}"
    );
    (outcome, report)
}

fn check_all(mpi: Mpi, cases: &[Case], more_arguments: &str) {
    let sandbox = Sandbox::new();
    sandbox.build(mpi, PROGRAM, FLAGS);
    for &case in cases {
        let program = format!("./app {} {more_arguments}", case.0);
        let job = match case.1 {
            // Both must fail within a quarter of a second, and a niced rank may get no turn in that.
            "0-1" => format!("{} -n 2 {program}", mpi.launcher()),
            _ => mpi.job(2, &program),
        };
        check(&sandbox, &job, case);
    }
}

#[test]
fn the_rank_the_line_the_call_and_the_argument_are_named() {
    for mpi in Mpi::DEBIAN {
        check_all(mpi, COMMON, "");
    }
    let errors_abort = ("errors_abort", "1", "count is -1");
    check_all(Mpi::OpenMpi5, &[errors_abort], "");
}

#[test]
#[ignore = "soak"]
fn every_kind_of_error_is_reported_on_every_library() {
    for mpi in Mpi::ALL.into_iter().chain([Mpi::MpichCh3]) {
        check_all(mpi, COMMON, "threads");
        check_all(mpi, MORE, "");
        // Debian's MPICH itself crashes in this handler, and the other has no files.
        if matches!(mpi, Mpi::OpenMpi4 | Mpi::OpenMpi5) {
            check_all(mpi, &[("file", "1", "the file does not exist")], "");
        }
        check_truncations(
            mpi,
            &["receive", "wildcard", "wait", "waitall", "without_statuses"],
        );
    }
}

#[test]
#[ignore = "soak"]
fn every_kind_of_error_is_reported_under_the_standard_abi() {
    let mpi = Mpi::Mpich5Abi;
    check_all(mpi, COMMON, "threads");
    check_all(mpi, MORE, "");
    check_truncations(mpi, &["receive", "wildcard", "wait", "without_statuses"]);
}

/// The exit status, and the library's message without the words that differ from run to run. MPICH's
/// rank prints that, and Open MPI's launcher.
fn ending(sandbox: &Sandbox, outcome: &Outcome) -> (Option<i32>, String) {
    let own = sandbox.must("cat errors; rm errors");
    let relayed = outcome.stderr.lines().filter(|line| line.contains("***"));
    let words = own.lines().chain(relayed).flat_map(str::split_whitespace);
    let varies = |word: &str| ["0x", "[", "Abort("].iter().any(|it| word.contains(it));
    let stable = Vec::from_iter(words.filter(|word| !varies(word)));
    (outcome.status, stable.join(" "))
}

#[test]
fn the_job_ends_with_the_same_message_and_status() {
    // Open MPI 4's launcher often loses the message, with or without whyhang.
    for mpi in [Mpi::OpenMpi5, Mpi::Mpich, Mpi::MpichCh3] {
        let sandbox = Sandbox::new();
        sandbox.build(mpi, PROGRAM, FLAGS);
        // With one rank, the launcher has no status of another to mix in.
        let job = mpi.job(1, "sh -c 'exec ./app everyone 2> errors'");
        let plain = ending(&sandbox, &sandbox.run(&job));
        assert!(plain.1.contains("_Bcast"), "{plain:?}");
        let (outcome, _) = check(&sandbox, &job, ("everyone", "0", "root is 1"));
        assert_eq!(ending(&sandbox, &outcome), plain);
    }
}

fn check_truncations(mpi: Mpi, modes: &[&'static str]) {
    let sandbox = Sandbox::new();
    sandbox.build(mpi, PROGRAM, FLAGS);
    for &mode in modes {
        let job = mpi.job(2, &format!("./app {mode}"));
        let words = "a message of 128 bytes from rank 0 with tag 7 was truncated, \
                     as the receive has room for only 8 bytes";
        let (_, report) = check(&sandbox, &job, (mode, "1", words));
        let is_blocking = ["receive", "wildcard"].contains(&mode);
        assert!(
            has_site(&report, "0", "sender") && (is_blocking || has_site(&report, "1", "posted")),
            "{job} {:?}",
            report.findings
        );
    }
}

#[test]
fn a_truncation_shows_both_ends_with_their_sizes() {
    check_truncations(Mpi::OpenMpi4, &["wildcard", "without_statuses"]);
    check_truncations(Mpi::Mpich, &["receive", "waitall"]);
    check_truncations(Mpi::Mpich5Abi, &["waitall"]);
}

#[test]
fn the_line_that_leaks_communicators_is_named() {
    let cases = [
        ("communicators", "0-1", "ran out of communicators"),
        ("one_leaker", "1", "made by MPI_Comm_dup"),
    ];
    check_all(Mpi::Mpich, &cases, "");
}

#[test]
#[ignore = "soak"]
fn leaks_are_traced_up_to_high_limits() {
    check_all(Mpi::Mpich, &[("requests", "1", "ran out of requests")], "");
    let case = ("one_leaker", "1", "ran out of communicators");
    check_all(Mpi::OpenMpi4, &[case], "");
}

#[test]
fn the_programs_own_handlers_behave_as_before() {
    for mpi in Mpi::DEBIAN {
        let sandbox = Sandbox::new();
        sandbox.build(mpi, PROGRAM, FLAGS);
        let (outcome, report) = sandbox.run_watched("", &mpi.job(2, "./app handlers"));
        assert_eq!(
            (outcome.status, &*outcome.stdout, &*report.verdict),
            (
                Some(0),
                "fatal 1\ninherited 1\nhandled 1\nhandled 1\nreturned 1\n",
                "finished"
            ),
            "{mpi:?}"
        );
    }
}

#[track_caller]
fn check_wrong_destination(sandbox: &Sandbox, job: &str, source: &str) {
    let (_, report) = sandbox.run_watched("", job);
    let line = report.site(1).map(|(_, line)| line);
    assert_eq!(
        (report.blame(), line),
        (("mpi-error", "1"), Some(line_of(source, "@dest."))),
        "{job} {:?}",
        report.findings
    );
    assert!(report.findings[0].summary.contains("dest is 2"));
}

fn check_fortran(mpi: Mpi, binding: &str) {
    const SOURCE: &str = "tests/programs/mpi_errors.F90";
    let sandbox = Sandbox::new();
    let (compiler, name) = (mpi.tool("mpif90"), sandbox.fetch(SOURCE));
    sandbox.must(&format!("{compiler} -g -O2 -D{binding} -o app {name}"));
    check_wrong_destination(&sandbox, &mpi.job(2, "./app"), SOURCE);
}

#[test]
fn an_error_in_fortran_is_reported_at_its_line() {
    check_fortran(Mpi::Mpich, "F08");
    check_fortran(Mpi::OpenMpi4, "HEADER");
}

#[test]
#[ignore = "soak"]
fn errors_are_reported_through_all_of_fortrans_bindings() {
    for mpi in Mpi::DEBIAN {
        for binding in ["HEADER", "MODULE", "F08"] {
            check_fortran(mpi, binding);
        }
    }
}

#[test]
fn mpi4py_still_raises_unless_its_handler_is_fatal() {
    const SOURCE: &str = "tests/programs/mpi_errors.py";
    let sandbox = Sandbox::new();
    let script = format!("{} {}", python::DEBIAN, sandbox.fetch(SOURCE));
    let job = |mode| Mpi::OpenMpi4.job(2, &format!("{script} {mode}"));
    let (outcome, report) = sandbox.run_watched("", &job("raises"));
    assert_eq!(
        (&*outcome.stdout, &*report.verdict),
        ("raised True\n", "finished")
    );
    check_wrong_destination(&sandbox, &job("fatal"), SOURCE);
}
