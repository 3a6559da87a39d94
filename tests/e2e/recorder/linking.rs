//! Each name leads to the definition that it would lead to without the recorder.

use crate::support::*;

const SHARED: &str = "-O2 -shared -fPIC";

#[track_caller]
fn assert_prints(sandbox: &Sandbox, job: &str, expected: &str) {
    assert_eq!(sandbox.must(job), expected, "without whyhang: {job}");
    let watched = format!("whyhang run --timeout 60 -- {job}");
    assert_eq!(sandbox.must(&watched), expected, "{job}");
}

/// `./host`, and two serial plugins: `own.so` has its stubs inside, and `needy.so` in a library.
fn build_plugins(sandbox: &Sandbox) {
    let host = sandbox.fetch("tests/programs/plugin_host.c");
    let serial = sandbox.fetch("tests/programs/serial_solver.c");
    sandbox.must(&format!(
        "gcc -o host {host} &&
         gcc {SHARED} -DSTUBS -DSOLVER -o own.so {serial} &&
         gcc {SHARED} -DSTUBS -o libmpi.so {serial} &&
         gcc {SHARED} -DSOLVER -o needy.so {serial} $PWD/libmpi.so -Wl,-z,now"
    ));
}

fn build_parallel_plugin(sandbox: &Sandbox, mpi: Mpi, name: &str) {
    let flags = format!("{SHARED} && mv app {name}");
    sandbox.build(mpi, "tests/programs/parallel_solver.c", &flags);
}

#[test]
fn stubs_stay_their_plugins_own_before_and_after_the_real_mpi_starts() {
    let sandbox = Sandbox::new();
    build_plugins(&sandbox);
    // Open MPI 4 makes itself global as it starts, and outranks later stubs with or without whyhang.
    build_parallel_plugin(&sandbox, Mpi::Mpich, "real.so");
    for plugins in [
        "./own.so ./real.so ./needy.so",
        "./needy.so ./real.so ./own.so",
    ] {
        let job = Mpi::Mpich.job(2, &format!("./host {plugins}"));
        assert_prints(&sandbox, &job, &"142 14 142 \n".repeat(2));
    }
}

#[test]
fn a_library_that_is_loaded_privately_is_recorded_beside_stubs_and_after_a_reload() {
    let sandbox = Sandbox::new();
    build_plugins(&sandbox);
    for mpi in Mpi::DEBIAN {
        build_parallel_plugin(&sandbox, mpi, "real.so");
        let job = mpi.job(2, "env HANG=1 ./host ./needy.so -./real.so ./real.so");
        let (outcome, report) = sandbox.run_watched("", &job);
        assert_eq!(
            (&*report.verdict, report.blame()),
            ("deadlock", ("receive-cycle", "0-1")),
            "{mpi:?} {outcome:?}"
        );
    }
}

#[test]
fn a_plugin_whose_stubs_the_real_library_outranks_fails_as_it_would() {
    let sandbox = Sandbox::new();
    sandbox.must(&format!(
        "echo 'int MPI_Bcast(int *data, int count, long type, int root, long comm) {{ return 0; }}
               int share(int value) {{ return MPI_Bcast(&value, 1, 1, 0, 0) != 0; }}' |
         gcc -xc {SHARED} -o plugin.so -"
    ));
    let script =
        "from mpi4py import MPI; import ctypes; print(ctypes.CDLL(\"./plugin.so\").share(1))";
    let job = Mpi::OpenMpi4.job(1, &format!("/usr/bin/python3 -c '{script}'"));
    assert_prints(&sandbox, &job, "1\n");
}

#[test]
fn a_program_with_only_stubs_runs() {
    let sandbox = Sandbox::new();
    build_plugins(&sandbox);
    sandbox.must("gcc -DSOLVER -DMAIN -o app serial_solver.c $PWD/libmpi.so");
    assert_prints(&sandbox, "./app", "142\n");
    assert_prints(&sandbox, "./host ./own.so ./needy.so", "142 142 \n");
}

#[test]
fn two_mpi_libraries_in_one_process_each_get_their_own_calls() {
    let sandbox = Sandbox::new();
    build_plugins(&sandbox);
    build_parallel_plugin(&sandbox, Mpi::MpichCh3, "mpich.so");
    build_parallel_plugin(&sandbox, Mpi::OpenMpi5, "open.so");
    // The launcher's library has both ranks, and the other is alone in its world.
    for (plugins, sums) in [
        ("./mpich.so ./open.so", "7 14 \n"),
        ("./open.so ./mpich.so", "14 7 \n"),
    ] {
        let job = Mpi::OpenMpi5.job(2, &format!("./host {plugins}"));
        assert_prints(&sandbox, &job, &sums.repeat(2));
    }
}

#[test]
fn a_program_finds_only_the_functions_that_its_library_has() {
    let sandbox = Sandbox::new();
    let source = sandbox.fetch("tests/programs/optional_calls.c");
    for (compiler, found) in [
        ("gcc".to_owned(), "000 000 1\n"),
        (Mpi::OpenMpi4.tool("mpicc"), "100 100 1\n"),
        (Mpi::Mpich.tool("mpicc"), "111 111 1\n"),
    ] {
        sandbox.must(&format!("{compiler} -Wl,--no-as-needed -o app {source}"));
        assert_prints(&sandbox, "./app", found);
    }
}

#[test]
fn a_program_that_only_has_a_session_runs() {
    let sandbox = Sandbox::new();
    let program = format!(
        "env MPI4PY_LIBMPI={} LD_LIBRARY_PATH={} {} {}",
        cache("openmpi5/lib/libmpi.so.40").display(),
        cache("openmpi5/lib").display(),
        cache("mpi4py/bin/python").display(),
        sandbox.fetch("tests/programs/session.py")
    );
    assert_prints(&sandbox, &Mpi::OpenMpi5.job(2, &program), "3\n");
}

#[test]
fn a_partial_library_of_the_standard_abi_passes_through() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::OpenMpi4);
    let source = "tests/programs/standard_abi.c";
    let flags = format!("-DLIBRARY {SHARED} -Wl,--no-as-needed && mv app libmpi_abi.so");
    sandbox.build(mpi, source, &flags);
    sandbox.build(mpi, source, "$PWD/libmpi_abi.so");
    assert_prints(
        &sandbox,
        &mpi.job(2, "./app"),
        &"42, not recorded\n".repeat(2),
    );
}

#[test]
fn the_debugger_still_meets_the_ranks_of_an_unknown_library_in_mpi_init() {
    let sandbox = Sandbox::new();
    build_plugins(&sandbox);
    sandbox.must(&format!(
        "gcc {SHARED} -g -DSTUBS -DWHOLE -DSOLVER -Wl,--hash-style=sysv -o other.so serial_solver.c"
    ));
    let batch = sandbox.debug(
        &["where", "continue"],
        &format!("-- {}", Mpi::Mpich.job(2, "./host ./other.so")),
    );
    assert!(batch.answers[0].contains("solve"), "{:?}", batch.answers);
    assert_eq!(batch.outcome.stdout.matches("142 \n").count(), 2);
}

#[test]
fn every_way_of_linking_is_recorded() {
    let sandbox = Sandbox::new();
    for flags in [
        "-no-pie -fno-pie -fno-omit-frame-pointer -pg",
        "-fno-plt -Wl,-z,now,-z,noseparate-code",
    ] {
        sandbox.build(Mpi::OpenMpi4, "examples/c/receive_cycle.c", flags);
        let (outcome, report) = sandbox.run_watched("", &Mpi::OpenMpi4.job(2, "./app"));
        assert_eq!(report.verdict, "deadlock", "{flags} {outcome:?}");
    }
}

#[test]
fn a_program_finds_its_library_its_signal_actions_and_its_stack_as_they_were() {
    // Only this one sets no handlers for faults itself.
    let (sandbox, mpi) = (Sandbox::new(), Mpi::MpichCh3);
    sandbox.build(mpi, "tests/programs/introspective.c", "");
    let alone = sandbox.must(&mpi.job(1, "./app"));
    assert!(
        alone.contains("libmpi") && alone.contains("default 1"),
        "{alone}"
    );
    assert_eq!(
        sandbox.must(&format!("whyhang run -- {}", mpi.job(1, "./app"))),
        alone
    );
}
