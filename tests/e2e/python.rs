//! Python frames, the GIL, and ranks that die of an exception.

mod debugging;
mod pickling;

use std::collections::BTreeSet;

use serde_json::Value;
use whyhang_model::{Rank, RankSet};

use crate::support::python::{DEBIAN, Processes, conda, releases, spy_on};
use crate::support::*;

const STATES: &str = "tests/programs/python_states.py";

fn in_state(sandbox: &Sandbox, pythons: &[String], state: &str) -> Vec<String> {
    let script = sandbox.fetch(STATES);
    Vec::from_iter(pythons.iter().map(|it| format!("{it} {script} {state}")))
}

/// The ranks of the `index`th of several runs of `count`.
fn run_of(index: usize, count: usize) -> String {
    format!("{}-{}", index * count, (index + 1) * count - 1)
}

fn json(sandbox: &Sandbox, options: &str) -> Value {
    let text = sandbox.must(&format!("whyhang report --format json {options}"));
    serde_json::from_str(&text).unwrap()
}

fn has(set: &Value, rank: u32) -> bool {
    (set.as_str()).is_some_and(|set| ranks(set).contains(Rank(rank)))
}

fn lines(frames: &[Value]) -> Vec<(&str, &str, u64)> {
    let python = frames.iter().filter(|frame| frame["language"] == "python");
    let lines = python.map(|frame| {
        let [function, path] = ["function", "path"].map(|key| frame[key].as_str().unwrap());
        (function, path, frame["line"].as_u64().unwrap())
    });
    lines.collect()
}

#[test]
fn every_release_gives_the_frames_and_the_gil_that_py_spy_sees() {
    let sandbox = Sandbox::new();
    let mut pythons = releases();
    // 3.9 is the release whose frames are found by a function's name.
    let shared = cache("python/3.9").display().to_string();
    sandbox.must(&format!(
        "strip -o libpython3.9.so.1.0 {shared}/lib/libpython3.9.so.1.0
         echo 'int Py_BytesMain(int, char **); int main(int n, char **all) {{ return Py_BytesMain(n, all); }}' |
           gcc -s -xc - -xnone -o python ./libpython3.9.so.1.0 -Wl,-rpath,$PWD"
    ));
    pythons.push(format!("env PYTHONHOME={shared} ./python"));
    let spied = pythons.len();
    pythons.extend([conda("3.14t"), conda("3.8")]);
    let processes = Processes::start(&sandbox, in_state(&sandbox, &pythons, "stacks"));
    let read = run_of(0, spied + 1);
    let report = sandbox.attach_until(
        format!("--samples 1 --save seen {}", processes.pids()),
        |report| {
            let waiters = report.stacks.iter().filter(|s| {
                s.frames
                    .iter()
                    .any(|f| f.function.contains("cond_timedwait"))
            });
            ranks(&run_of(0, spied)).is_subset(&RankSet::union_of(waiters.map(|s| &s.ranks)))
                && report.ranks_in("格子") == read
        },
    );
    report.assert_one_gap("symbols", &(spied + 1).to_string(), "is not a Python that");
    assert!(report.gaps_about("stacks").is_empty(), "{report:#?}");

    let (full, brief) = (json(&sandbox, "--full seen"), json(&sandbox, "seen"));
    for (job, rank) in processes.0[..spied].iter().zip(0..) {
        let stacks = full["stacks"].as_array().unwrap().iter();
        let own = stacks
            .filter(|stack| has(&stack["ranks"], rank))
            .map(|stack| {
                let frames = stack["frames"].as_array().unwrap();
                (has(&stack["holds_gil"], rank), lines(frames))
            });
        let oracle = spy_on(&sandbox, job.rank(0));
        let expected = oracle.iter().map(|thread| {
            let frames = thread.frames.iter().rev();
            let lines = frames.map(|f| (&*f.name, &*f.filename, f.line.into()));
            (thread.owns_gil, lines.collect())
        });
        assert_eq!(
            BTreeSet::from_iter(own),
            BTreeSet::from_iter(expected),
            "{}",
            pythons[rank as usize]
        );
    }
    for rank in 0..=spied as u32 {
        let mut functions = report.functions(rank);
        functions.retain(|name| !name.contains("msort"));
        // Names are qualified from 3.11 on.
        (functions.iter_mut()).for_each(|name| *name = name.rsplit('.').next().unwrap());
        let expected = [
            "<module>", "stacks", "qsort_r", "compare", "__init__", "格子",
        ];
        assert_eq!(functions[..functions.len() - 1], expected, "{rank}");
    }
    // The threads are named after what they do.
    for field in ["holds_gil", "awaits_gil"] {
        let stacks = brief["stacks"].as_array().unwrap().iter();
        let marked = Vec::from_iter(stacks.filter(|stack| !stack[field].is_null()));
        assert!(marked.iter().all(|s| {
            s["frames"][0]["function"]
                .as_str()
                .unwrap()
                .ends_with(field)
        }));
        assert!((0..spied as u32).all(|rank| marked.iter().any(|s| has(&s[field], rank))));
    }
    let holder = format!(
        "a thread at python_states.py:{} holds the GIL",
        line_of(STATES, "keeps the lock")
    );
    assert!(sandbox.must("whyhang report seen").contains(&holder));
    assert!(
        sandbox
            .must("whyhang report --full seen")
            .contains("_PyEval_EvalFrameDefault")
    );
}

#[test]
fn loops_that_get_somewhere_are_told_from_those_that_sleep_or_poll() {
    tell_loops_apart(vec![conda("3.9"), conda("3.14")]);
}

#[test]
#[ignore = "soak"]
fn loops_are_told_apart_in_every_release() {
    tell_loops_apart(releases());
}

fn tell_loops_apart(pythons: Vec<String>) {
    let sandbox = Sandbox::new();
    let states = ["counts", "sleeps", "polls"].map(|state| in_state(&sandbox, &pythons, state));
    let computes = in_state(&sandbox, &[DEBIAN.to_owned()], "computes");
    let processes = Processes::start(&sandbox, [states.concat(), computes].concat());
    let count = pythons.len();
    let moving = format!("{},{}", run_of(0, count), 3 * count);
    // A sample may catch a loop between two naps.
    eventually(|| {
        let text = sandbox.must(&format!("whyhang attach --save seen {}", processes.pids()));
        let polling = format!("ranks {} ", run_of(2, count));
        let polls = |line: &str| line.contains(&polling) && line.contains("polling MPI");
        (json(&sandbox, "seen")["moving"] == *moving && text.lines().any(polls))
            .then_some(())
            .ok_or(text)
    });
}

#[test]
fn a_failure_is_known_by_its_exception_or_else_by_its_status() {
    let (sandbox, pythons) = (Sandbox::new(), releases());
    let states = ["raises_and_lingers", "raises", "exits", "ends"];
    let commands = states.map(|state| in_state(&sandbox, &pythons, state));
    let (processes, count) = (Processes::start(&sandbox, commands.concat()), pythons.len());
    let options = format!("--samples 1 --save seen {}", processes.pids());
    let report = sandbox.attach_until(options, |report| {
        let is_settled = |rank| {
            let innermost = report.functions(rank).last().copied();
            matches!(innermost, Some("pause" | "select" | "clock_nanosleep"))
        };
        (0..4 * count as u32).all(is_settled)
    });
    let expected = serde_json::json!([
        { "ranks": run_of(0, count), "exception": "ValueError", "message": "no cells …", "status": 1 },
        { "ranks": run_of(1, count), "status": 1 },
        { "ranks": run_of(2, count), "status": 3 },
    ]);
    assert_eq!(json(&sandbox, "seen")["python_failures"], expected);
    assert_eq!(report.blame(), ("uncaught-exception", &*run_of(0, count)));
    let site = ("python_states.py", line_of(STATES, "dies here"));
    assert!((0..count as u32).all(|rank| report.site(rank) == Some(site)));
}

#[test]
fn an_exception_in_flight_is_evidence_and_no_death() {
    let (sandbox, mut pythons) = (Sandbox::new(), releases());
    pythons.push(conda("3.14t"));
    let commands = ["handles", "hooks"].map(|state| in_state(&sandbox, &pythons, state));
    let processes = Processes::start(&sandbox, commands.concat());
    for job in &processes.0 {
        (job.rank(0)).await_states(|states| states.chars().all(|state| state == 'S'));
    }
    let raised = format!(
        "no cells …), raised at python_states.py:{}.",
        line_of(STATES, "dies here")
    );
    let options = format!("--samples 1 --save seen {}", processes.pids());
    let report = sandbox.attach_until(options, |report| {
        (report.findings[0].summary).contains("waiting for a Python lock")
    });
    // The releases differ in their lines of `threading`, so some stand apart.
    let handlers = report.findings[0].evidence.iter().map(|sentence| {
        assert!(
            sentence.contains(" handling ValueError (") && sentence.ends_with(&raised),
            "{sentence}"
        );
        ranks(sentence.split(' ').nth(1).unwrap())
    });
    let handlers = RankSet::union_of(&Vec::from_iter(handlers));
    assert_eq!(
        handlers,
        ranks(&run_of(0, 2 * pythons.len())),
        "{report:#?}"
    );
    assert_eq!(report.verdict, "stalled");
    assert!(json(&sandbox, "seen")["python_failures"][0].is_null());
}

#[test]
fn a_core_gives_python_frames_and_quotes_no_file_that_is_newer() {
    let sandbox = Sandbox::new();
    let script = sandbox.path(&sandbox.fetch(STATES));
    let command = format!("{} {DEBIAN} {} joins", cores::SMALL, script.display());
    let processes = Processes::start(&sandbox, [command]);
    let live = sandbox.attach_until(format!("--samples 1 {}", processes.pids()), |report| {
        report.findings[0]
            .summary
            .contains("waiting for a thread to end")
    });
    let joined = format!(
        "Rank 0 cannot exit before the thread in never_ends at python_states.py:{} has ended.",
        line_of(STATES, "outlives the program")
    );
    assert!(live.findings[0].evidence.contains(&joined), "{live:#?}");

    cores::gcore(&sandbox, &processes.0[0], "cores");
    let dead = Report::parse(&sandbox.must("whyhang report --format json cores"));
    assert_eq!(dead.functions(0), live.functions(0));
    assert_eq!(
        dead.site(0),
        Some(("python_states.py", line_of(STATES, "dies here")))
    );
    let text = sandbox.must("whyhang report cores");
    assert!(
        text.contains("| raise ValueError(") && !text.contains("-m mpi4py"),
        "{text}"
    );
    let text = sandbox.must(&format!(
        "sed -i 's/raise ValueError/raise EditedError/' {}; touch -d '1 second' {0}; whyhang report cores",
        script.display()
    ));
    assert!(
        text.contains("python_states.py:") && !text.contains("EditedError"),
        "{text}"
    );
}

#[test]
fn the_recorder_keeps_the_exception() {
    keep_the_exception(vec![conda("3.9"), DEBIAN.to_owned(), conda("3.14")]);
}

#[test]
#[ignore = "soak"]
fn the_recorder_keeps_the_exception_in_every_release() {
    keep_the_exception(releases());
}

fn keep_the_exception(pythons: Vec<String>) {
    let sandbox = Sandbox::new();
    let dying = in_state(&sandbox, &pythons, "raises_in_mpi");
    let newest = [conda("3.14")];
    let others = ["raises_verbosely_in_mpi", "catches_in_mpi", "waits_in_mpi"];
    let others = others.map(|state| in_state(&sandbox, &newest, state));
    let job = Mpi::OpenMpi4.job(1, &[dying, others.concat()].concat().join(" : -n 1 "));
    let (_, report) = sandbox.run_watched("--save seen", &job);
    assert!(!sandbox.path("str_was_called").exists());
    let count = pythons.len();
    let expected = serde_json::json!([
        { "ranks": run_of(0, count), "exception": "ValueError", "message": "no cells …", "status": 1 },
        { "ranks": count.to_string(), "exception": "Verbose", "message": "quiet", "status": 1 },
        { "ranks": (count + 1).to_string(), "status": 1 },
    ]);
    assert_eq!(json(&sandbox, "seen")["python_failures"], expected);
    assert_eq!(report.verdict, "deadlock");
    // ctypes calls through a pointer, so only the recorder's stub names the call.
    let full = Report::parse(&sandbox.must("whyhang report --full --format json seen"));
    let waiter = full.functions(count as u32 + 2);
    let names_it = waiter.iter().filter(|name| name.ends_with("MPI_Barrier"));
    assert_eq!(
        Vec::from_iter(names_it),
        [&"MPI_Barrier", &"PMPI_Barrier"],
        "{waiter:?}"
    );
    assert_eq!(
        report.blame(),
        ("uncaught-exception", &*run_of(0, count)),
        "{report:#?}"
    );
    assert_eq!(
        report.findings[0].evidence,
        ["Rank 0 raised ValueError: no cells …"]
    );
    assert_eq!(
        report.site(0),
        Some(("python_states.py", line_of(STATES, "dies here")))
    );
}

#[test]
fn the_rank_that_raised_is_blamed_under_run_and_attach() {
    const SOURCE: &str = "examples/python/uncaught_exception.py";
    let sandbox = Sandbox::new();
    let script = sandbox.fetch(SOURCE);
    let job = |options| Mpi::OpenMpi4.job(3, &format!("{DEBIAN} {options} {script}"));
    for (options, verdict, call) in [
        ("", "deadlock", "MPI_Finalize"),
        ("-m mpi4py", "crash", "MPI_Abort"),
    ] {
        let (outcome, report) = sandbox.run_watched("--save seen", &job(options));
        assert_eq!(
            (&*report.verdict, report.blame()),
            (verdict, ("uncaught-exception", "2")),
            "{outcome:?}"
        );
        assert_eq!(report.findings.len(), 1);
        assert_eq!(
            report.site(2),
            Some((&*script, line_of(SOURCE, "hangs here")))
        );
        let expected = [
            "<module>",
            "total_mass",
            "load_cells",
            "[uncaught ValueError]",
            call,
        ];
        assert_eq!(report.functions(2), expected);
        assert!(
            sandbox
                .must("whyhang report seen")
                .contains("| raise ValueError(")
        );
        report.assert_whole_stacks();
    }
    let job = sandbox.start(&job(""));
    let report = sandbox.attach_until(job.process(), |report| {
        report.verdict != "running"
            && report.is_in(2, "MPI_Finalize")
            && report.ranks_in("total_mass") == "0-1"
    });
    assert_eq!(report.blame(), ("early-leaver", "2"));
    assert!(report.findings[0].summary.contains("uncaught exception"));
}

#[test]
fn findings_stand_at_the_users_python_lines() {
    for (name, kind, culprit, functions) in [
        (
            "collective_destructor",
            "collective-mismatch",
            1,
            &["<module>", "step", "Field.__del__", "MPI_Barrier"][..],
        ),
        (
            "gil_held",
            "wait-cycle",
            0,
            &["<module>", "synchronise", "MPI_Barrier"],
        ),
    ] {
        let (sandbox, source) = (Sandbox::new(), format!("examples/python/{name}.py"));
        let script = sandbox.fetch(&source);
        let (outcome, report) =
            sandbox.run_watched("", &Mpi::OpenMpi4.job(3, &format!("{DEBIAN} {script}")));
        assert_eq!(
            (&*report.verdict, report.blame()),
            ("deadlock", (kind, &*culprit.to_string())),
            "{outcome:?}"
        );
        assert_eq!(report.functions(culprit), functions);
        assert_eq!(
            report.site(culprit),
            Some((&*script, line_of(&source, "hangs here")))
        );
        let blames_gil = report.findings[0].summary.contains("keeps the GIL");
        assert_eq!(blames_gil, name == "gil_held");
    }
}

#[test]
fn jobs_that_can_go_on_are_not_called_stuck() {
    let sandbox = Sandbox::new();
    let script = sandbox.fetch("tests/programs/python_job.py");
    let late = Mpi::OpenMpi4.job(2, &format!("{DEBIAN} {script} late_thread"));
    let (outcome, report) = sandbox.run_watched("", &late);
    assert_eq!((outcome.status, &*report.verdict), (Some(0), "finished"));

    // MPICH has no counters to read, so only Python's variables can show the progress.
    sandbox.must("ln -s $(gcc -print-file-name=libmpich.so.12) libmpi.so.12");
    let wheel = cache("mpi4py/bin/python");
    let program = format!(
        "env LD_LIBRARY_PATH=. MPI4PY_LIBMPI=libmpich.so.12 {} {script} loop",
        wheel.display()
    );
    let job = sandbox.launch_unniced(Mpi::Mpich, 2, &program);
    let report = sandbox.attach(job.process());
    assert_eq!(report.verdict, "running", "{report:#?}");
}

#[test]
fn an_interpreter_that_is_linked_into_a_program_is_read() {
    const SOURCE: &str = "tests/programs/embedded_python.c";
    let sandbox = Sandbox::new();
    sandbox.must(&format!(
        "gcc -O1 -g -no-pie -rdynamic -o app {} $({DEBIAN}-config --includes) \
           $({DEBIAN}-config --configdir)/libpython3.??.a -lm -lz -lexpat",
        sandbox.fetch(SOURCE)
    ));
    let processes = Processes::start(&sandbox, ["env PYTHONHOME=/usr ./app".to_owned()]);
    let options = format!("--samples 1 {}", processes.pids());
    let report = sandbox.attach_until(options, |report| report.is_in(0, "pause"));
    let placed = report.frames(0).iter().filter(|frame| frame.line.is_some());
    let placed = Vec::from_iter(placed.map(|frame| &*frame.function));
    assert_eq!(placed, ["main", "<module>", "step", "solve"]);
    assert_eq!(
        report.site(0),
        Some(("embedded_python.c", line_of(SOURCE, "waits here")))
    );
}
