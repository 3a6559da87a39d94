//! Reports name functions, files, processes and locks as the user would.

use crate::support::python::DEBIAN;
use crate::support::*;

const MPI: Mpi = Mpi::OpenMpi4;
const WAITS: &str = "tests/programs/naming/waits.c";

/// Attaches until the headline has `words`, in which `DIR` is the job's folder.
#[track_caller]
fn await_headline(sandbox: &Sandbox, job: &Job, words: &str) -> Report {
    let words = words.replace("DIR/", &sandbox.path("").display().to_string());
    sandbox.attach_until(job.process(), |report| {
        let first = report.findings.first();
        report.verdict != "running" && first.is_some_and(|it| it.summary.contains(&words))
    })
}

/// Each job has a sandbox of its own, which ends it.
fn start_waits(built: &Sandbox, size: usize, mode: &str) -> (Sandbox, Job) {
    let sandbox = Sandbox::new();
    let program = format!("{} {mode}", built.path("app").display());
    let job = sandbox.launch(MPI, size, &program);
    (sandbox, job)
}

fn build_waits() -> Sandbox {
    let built = Sandbox::new();
    built.build(MPI, WAITS, "");
    built
}

#[test]
fn a_wait_outside_mpi_names_its_object() {
    let built = build_waits();
    for (mode, words) in [
        ("stdin", "reading standard input"),
        ("open", "opening the FIFO DIR/mesh"),
        (
            "system",
            "the child process `sh`, which is waiting for the child process `sleep`, which is asleep",
        ),
        (
            "popen",
            "a pipe, whose other end is held by the child process `cat`, which is reading standard input",
        ),
        ("stopped", "the child process `sh`, which is stopped"),
        ("own_pipe", "whose other end is held by the same process"),
        ("poll", "FIFO DIR/commands"),
        ("select", "receiving from the socket 127.0.0.1:"),
        ("epoll", "reading the FIFO DIR/commands"),
    ] {
        let (sandbox, job) = start_waits(&built, 2, mode);
        let report = await_headline(&sandbox, &job, words);
        assert_eq!(report.blame(), ("outside-mpi", "0"), "{mode}");
        assert!(!report.findings[0].summary.contains("password"));
        if mode == "stdin" {
            let line = line_of(WAITS, "reads its input");
            assert_eq!(report.site(0), Some(("waits.c", line)));
        }
        if mode == "poll" {
            // The first look has left it in `restart_syscall`.
            await_headline(&sandbox, &job, "the socket 127.0.0.1:");
        }
    }
}

#[test]
fn the_rank_that_holds_a_file_lock_is_blamed() {
    let built = build_waits();
    let line = line_of(WAITS, "the last barrier");
    for mode in ["flock", "lockf", "ofd"] {
        let (sandbox, job) = start_waits(&built, 3, mode);
        let words = format!(
            "rank 1 holds the file lock on DIR/results while it is in MPI_Barrier at waits.c:{line}, and ranks 0,2 wait"
        );
        let report = await_headline(&sandbox, &job, &words);
        assert_eq!(report.blame(), ("outside-mpi", "1"), "{mode}");
    }
}

#[test]
fn another_program_that_holds_a_file_lock_is_named() {
    let sandbox = build_waits();
    let mut holder = sandbox.start("flock --no-fork results sh -c 'echo locked; exec sleep 600'");
    holder.await_line("locked");
    let job = sandbox.launch(MPI, 2, "./app foreign_lock");
    let pid = holder.process();
    let words = format!("the file lock on DIR/results, which is held by `sleep` (pid {pid})");
    let report = await_headline(&sandbox, &job, &words);
    assert_eq!(report.blame(), ("outside-mpi", "0"));
}

#[test]
fn recursive_fortran_io_shows_both_statements() {
    const SOURCE: &str = "tests/programs/naming/recursive_io.f90";
    let sandbox = Sandbox::new();
    sandbox.build(MPI, SOURCE, "");
    let job = sandbox.start(&MPI.job(2, "./app"));
    let report = await_headline(&sandbox, &job, "rank 1 hangs in recursive Fortran I/O");
    assert_eq!(report.blame().1, "1");
    let lines = Vec::from_iter(report.findings[0].sites.iter().map(|site| site.line));
    for mark in ["the inner statement", "the outer statement"] {
        assert!(lines.contains(&Some(line_of(SOURCE, mark))), "{report:#?}");
    }
}

#[test]
fn a_librarys_functions_are_named_below_a_stripped_program_and_below_a_binding() {
    const SCRIPT: &str = "tests/programs/naming/through_binding.py";
    let sandbox = Sandbox::new();
    let [solver, binding, script] = ["solver.cpp", "binding.c", "through_binding.py"]
        .map(|name| sandbox.fetch(&format!("tests/programs/naming/{name}")));
    // In a package's folder, it is not the user's own.
    let library = "$PWD/site-packages/libsolver.so";
    sandbox.must(&format!(
        "mkdir site-packages && {} -O1 -DOMPI_SKIP_MPICXX -shared -fPIC -o {library} {solver} && \
         c++ -s -DDRIVER -o app {solver} {library} && cc -g -O2 -shared -fPIC -o binding.so {binding} {library}",
        MPI.tool("mpicxx")
    ));

    let job = sandbox.launch(MPI, 2, "./app");
    let report = await_headline(&sandbox, &job, "outside MPI in spread_on_grid while");
    let sites = report.findings[0].sites.iter();
    let functions = Vec::from_iter(sites.map(|site| site.function.as_deref()));
    assert_eq!(functions, [Some("spread_on_grid"), Some("sum_forces")]);
    // An mpirun that ends by itself removes the session folder, which the next one is making.
    sandbox.end_all();

    let job = sandbox.launch(MPI, 2, &format!("{DEBIAN} {script}"));
    let report = await_headline(&sandbox, &job, "rank 1 is outside MPI");
    assert_eq!(
        report.site(0),
        Some((&*script, line_of(SCRIPT, "runs the solver")))
    );
    assert_eq!(
        report.functions(0),
        ["<module>", "run_solver", "sum_forces", "MPI_Barrier"]
    );
}
