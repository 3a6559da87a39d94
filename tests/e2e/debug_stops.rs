//! Where the debugger stops without being asked, its catchpoints, and the other ways to stop or log.

use nix::sys::signal::Signal;

use crate::debug::results;
use crate::support::*;

const DOOMED: &str = "tests/programs/doomed.c";
const STOPPING: &str = "tests/programs/stopping.f90";
const INVALID: &str = "tests/programs/invalid.c";
const OBSERVED: &str = "tests/programs/observed.cpp";

fn at(source: &str, mark: &str) -> String {
    let name = source.rsplit('/').next().unwrap();
    format!("at {name}:{}", line_of(source, &format!("@{mark}")))
}

/// How the stop reads in each mode, and a part of the error's words.
fn doom(mode: &str) -> (String, &'static str) {
    let (cause, words) = match mode {
        "truncate" => ("MPI error MPI_ERR_TRUNCATE in MPI_Recv", "trunc"),
        "peer" => ("MPI error MPI_ERR_RANK in MPI_Send", "nvalid rank"),
        "exit" => ("Exit with status 3 without MPI_Finalize", "Going on"),
        _ => {
            let stop = "Exit with status 0 without MPI_Finalize: rank 1 after returning from main";
            return (stop.to_owned(), "Going on");
        }
    };
    (format!("{cause}: rank 1 {}", at(DOOMED, mode)), words)
}

fn start_and_die(sandbox: &Sandbox, mpi: Mpi, mode: &str) -> prompt::Batch {
    let (stop, words) = doom(mode);
    let steps = [
        ("continue", &*stop),
        ("why", &stop),
        ("print rank", "[1] 1\n"),
        ("continue", "rank"),
    ];
    let job = mpi.job(2, &format!("./app {mode}"));
    let batch = sandbox.debug_expecting(&steps, &format!("-- {job}"));
    assert!(batch.answers[1].contains(words), "{batch:?}");
    assert!(!batch.answers[4].contains("Going on"), "{batch:?}");
    batch
}

/// The ranks get past their wait only once the debugger has them.
fn join(sandbox: &Sandbox, mpi: Mpi, mode: &str) -> (Job, Job) {
    sandbox.must("rm -f go leave");
    let job = sandbox.launch(mpi, 2, &format!("./app {mode} hold"));
    let mut debugger = sandbox.start(&format!("whyhang debug --attach {}", job.process()));
    debugger.await_line("Stopped");
    sandbox.must("touch go");
    (job, debugger)
}

fn hides_finalize(mpi: Mpi) -> bool {
    matches!(mpi, Mpi::Mpich5 | Mpi::Mpich5Abi | Mpi::Mvapich)
}

fn join_and_die(sandbox: &Sandbox, mpi: Mpi, mode: &str) {
    let ((mut job, mut debugger), (stop, words)) = (join(sandbox, mpi, mode), doom(mode));
    debugger.type_in("continue\nfocus 1\ncontinue\n");
    debugger.close_input();
    let output = debugger.finish().stdout;
    let stop = match hides_finalize(mpi) {
        true => stop.replace(" without MPI_Finalize", ""),
        false => stop,
    };
    assert!(
        output.contains(&stop) && output.contains(words),
        "{mpi:?}: {output}"
    );
    assert_eq!(output.matches("Going on").count(), 1, "{mpi:?}: {output}");
    assert!(job.finish().status != Some(0) || mode == "return");
}

fn join_and_end_well(sandbox: &Sandbox, mpi: Mpi) {
    sandbox.must("rm -f leave");
    let mut job = sandbox.launch(mpi, 2, "./app late");
    job.await_line("finalized");
    job.await_line("finalized");
    let mut debugger = sandbox.start(&format!("whyhang debug --attach {}", job.process()));
    debugger.await_line("Stopped");
    sandbox.must("touch leave");
    debugger.type_in("continue\n");
    debugger.close_input();
    let output = debugger.finish().stdout;
    let end = match hides_finalize(mpi) {
        true => "Exit with status 0: ranks 0-1",
        false => "ranks 0-1 exited normally",
    };
    assert!(output.contains(end), "{mpi:?}: {output}");
}

#[test]
fn a_rank_stops_where_it_would_end_the_job_and_then_ends_it_as_it_would_have() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::Mpich);
    sandbox.build(mpi, DOOMED, "");
    let truncated = start_and_die(&sandbox, mpi, "truncate");
    assert!(
        truncated.answers[2].contains("Crash: rank 1 failed with MPI_ERR_TRUNCATE"),
        "{truncated:?}"
    );
    assert_eq!(start_and_die(&sandbox, mpi, "exit").outcome.status, Some(3));
    // An error that is returned ends nothing, and an exit handler may finalize.
    let job = format!("-- {}", mpi.job(2, "./app returns"));
    sandbox.debug_expecting(&[("continue", "ranks 0-1 exited normally")], &job);
}

#[test]
fn a_joined_job_stops_there_too_but_not_after_it_has_finalized() {
    let sandbox = Sandbox::new();
    sandbox.build(Mpi::Mpich, DOOMED, "");
    join_and_die(&sandbox, Mpi::Mpich, "peer");
    join_and_end_well(&sandbox, Mpi::Mpich);
}

#[test]
#[ignore = "soak"]
fn every_library_stops_at_each_fatal_error_started_and_joined() {
    let sandbox = Sandbox::new();
    let others = [
        Mpi::Intel,
        Mpi::Mpich5,
        Mpi::Mpich5Abi,
        Mpi::Mvapich,
        Mpi::MpichCh3,
    ];
    for mpi in others.into_iter().chain(Mpi::ALL) {
        sandbox.build(mpi, DOOMED, "");
        for mode in ["truncate", "peer", "exit", "return"] {
            start_and_die(&sandbox, mpi, mode);
            join_and_die(&sandbox, mpi, mode);
        }
        join_and_end_well(&sandbox, mpi);
    }
}

#[test]
fn fortran_stops_at_a_runtime_error_and_an_early_stop_with_their_words() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::Mpich);
    sandbox.build(mpi, STOPPING, "-O0 -fcheck=bounds -fno-backtrace");
    let job = |size, mode| format!("-- {}", mpi.job(size, &format!("./app {mode}")));
    for (mode, cause, words) in [
        (
            "bounds",
            "Fortran runtime error",
            "  Index '6' of dimension 1",
        ),
        (
            "text",
            "STOP 'no convergence' without MPI_Finalize",
            "Going on",
        ),
    ] {
        let stop = format!("{cause}: rank 1 {}", at(STOPPING, mode));
        let steps = [
            ("continue", &*stop),
            ("print cells(1)", "[1] 1\n"),
            ("kill", ""),
        ];
        let batch = sandbox.debug_expecting(&steps, &job(2, mode));
        assert!(batch.answers[1].contains(words), "{batch:?}");
    }
    sandbox.debug_expecting(&[("continue", "exited normally")], &job(1, "well"));
}

fn build_invalid(sandbox: &Sandbox) {
    let name = sandbox.fetch(INVALID);
    sandbox.must(&format!(
        "cc -O2 -shared -fPIC -DLIBRARY -o libprobe.so {name}"
    ));
    sandbox.build(Mpi::Mpich, INVALID, "-L. -lprobe -Wl,-rpath,$PWD -lm");
}

const WHOLE: [&str; 2] = ["result 0: probed 1, 3 NaNs", "result 1: probed 1, 4 NaNs"];

#[test]
fn catch_nan_stops_at_the_users_operations_and_changes_no_result() {
    let sandbox = Sandbox::new();
    build_invalid(&sandbox);
    let job = |size, mode| format!("-- {}", Mpi::Mpich.job(size, &format!("./app {mode}")));
    let stop = |who, mark| {
        format!(
            "(invalid floating-point operation): {who} {}",
            at(INVALID, mark)
        )
    };
    let steps = [
        ("catch nan", "Catchpoint 1 (nan), for ranks 0-1."),
        ("continue", &stop("rank 1", "divides")),
        ("print bottom", "[1] 0\n"),
        ("continue", &stop("ranks 0-1", "logarithm")),
        ("continue", &format!("{} in work", at(INVALID, "thread"))),
        ("info break", "already hit 5 times"),
        // The program then blocks all signals, and restores an environment that has the trap on.
        ("detach", ""),
    ];
    let batch = sandbox.debug_expecting(&steps, &job(2, ""));
    assert!(batch.answers[2].contains("A division"), "{batch:?}");
    assert_eq!(results(&batch.outcome.stdout), WHOLE, "{batch:?}");

    let steps = [
        ("catch nan", ""),
        ("continue", "SIGFPE: rank 0"),
        ("detach", ""),
    ];
    let own = sandbox.debug_expecting(&steps, &job(1, "own")).outcome;
    assert!(own.stdout.contains("own handler 8"), "{own:?}");
}

#[test]
fn a_job_that_catches_nans_survives_a_killed_agent_and_a_joined_one_refuses() {
    let sandbox = Sandbox::new();
    build_invalid(&sandbox);
    let job = Mpi::Mpich.job(2, "./app endless");
    let mut debugger = sandbox.start(&format!("nice whyhang debug -- {job}"));
    debugger.type_in("catch nan\ncontinue\n");
    debugger.await_ranks(2);
    // A new child has its parent's name for a moment.
    let agent = eventually(|| match sandbox.processes_named("whyhang-agent")[..] {
        [agent] => Ok(agent),
        ref found => Err(format!("the agent is {found:?}")),
    });
    agent.signal(Signal::SIGKILL);
    sandbox.must("touch stop");
    debugger.close_input();
    let outcome = debugger.finish();
    assert_eq!(results(&outcome.stdout), WHOLE, "{outcome:?}");

    sandbox.must("rm stop");
    let job = sandbox.launch(Mpi::Mpich, 1, "./app endless");
    let steps = [("catch nan", "needs a job that `whyhang debug` has started")];
    sandbox.debug_expecting(&steps, &format!("--attach {}", job.process()));
}

#[test]
fn loops_are_left_hits_logged_and_ignored_and_reads_and_exceptions_caught() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::Mpich);
    sandbox.build(mpi, OBSERVED, "-O0");
    let place = |mark| at(OBSERVED, mark)[3..].to_owned();
    let all_at = |mark| format!("ranks 0-1 {}", at(OBSERVED, mark));
    let steps: &[(&str, &str)] = &[
        (
            r#"dprintf add,"%s %02d %.1f %d\n", label, i, i / 2.0, i == 1 && rank"#,
            "Dprintf 1 at",
        ),
        ("condition 1 i < 3", ""),
        (r#"dprintf add,"%d", nothing"#, "nothing"),
        ("break add", "Breakpoint 2"),
        ("ignore 2 3", "Will ignore next 3 crossings"),
        ("continue", "Breakpoint 2: ranks 0-1"),
        ("print i", "[0-1] 3\n"),
        ("info break", "already hit 8 times"),
        ("delete", ""),
        (&format!("advance {}", place("ends")), &all_at("loop")),
        ("until", &all_at("after")),
        ("print total", "[0-1] 15\n"),
        ("advance nothing", "nothing"),
        ("advance depth", &all_at("recurses")),
        (&format!("until {}", place("returns")), &all_at("returns")),
        ("print n", "[0-1] 3\n"),
        ("rwatch limit", "Hardware read watchpoint 3"),
        ("continue", &all_at("reads")),
        ("delete", ""),
        ("awatch limit", "access (read/write) watchpoint 4"),
        ("continue", "Old value = [0-1] 5\nNew value = [0-1] 6\n"),
        ("catch throw (", "no regular expression"),
        ("catch throw range", "Catchpoint 5 (throw range)"),
        (
            "continue",
            &format!("(exception thrown): {} in lookup", all_at("looks")),
        ),
        ("print index", "[0-1] 5\n"),
        ("tcatch catch", "Catchpoint 6"),
        ("catch rethrow", "Catchpoint 7"),
        (
            "continue",
            &format!("(exception caught): {}", all_at("handles")),
        ),
        ("continue", "std::out_of_range: vector::_M_range_check"),
        ("continue", "ranks 0-1 exited normally"),
    ];
    let batch = sandbox.debug_expecting(steps, &format!("-- {}", mpi.job(2, "./app")));
    // A rank that is held up for long gets lines of its own.
    for rank in [0, 1] {
        let own = ["[0-1] ".to_owned(), format!("[{rank}] ")];
        let lines = batch.answers[6].lines();
        let logged = lines.filter_map(|line| own.iter().find_map(|it| line.strip_prefix(it)));
        let expected = [
            "sum 00 0.0 0",
            &format!("sum 01 0.5 {rank}"),
            "sum 02 1.0 0",
        ];
        assert_eq!(Vec::from_iter(logged), expected, "{batch:?}");
    }
    assert!(batch.answers[29].contains(&all_at("rethrows")), "{batch:?}");

    let stop = format!(
        "Uncaught exception (SIGABRT): rank 0 {} in main\n",
        at(OBSERVED, "uncaught")
    );
    let steps = [
        ("continue", &*stop),
        ("print doubled", "[0] 5\n"),
        ("continue", "by SIGABRT"),
    ];
    let batch = sandbox.debug_expecting(&steps, &format!("-- {}", mpi.job(1, "./app dies")));
    assert!(
        batch.answers[1].contains("It is std::out_of_range: vector"),
        "{batch:?}"
    );
}
