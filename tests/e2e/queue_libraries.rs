//! Finding a queue library, and surviving a bad one.

use crate::RING;
use crate::support::*;

/// Packaged MPICH names no library, so the program can name ours. In this folder it is taken for a
/// closed MPI, which no other reader may read.
fn job_naming(sandbox: &Sandbox, flags: &str, environment: &str) -> Job {
    let source = sandbox.fetch("tests/programs/names_library.c");
    sandbox.must("mkdir mvapich-plus; cp $(gcc -print-file-name=libmpich.so.12) mvapich-plus");
    let flags = format!("{source} -Wl,-rpath,$PWD/mvapich-plus {flags}");
    sandbox.build(Mpi::Mpich, RING, &flags);
    sandbox.launch(Mpi::Mpich, 2, &format!("env {environment} ./app"))
}

fn build_library(sandbox: &Sandbox, output: &str, flags: &str) {
    let source = sandbox.fetch("tests/programs/queue_library.c");
    sandbox.must(&format!(
        "mkdir -p lib; gcc -shared -fPIC -o {output} {source} {flags}"
    ));
}

fn reported_under(uid: u32) -> [String; 2] {
    [0, 1].map(|rank| format!("{rank} receive {} tag 77: {uid}", 1 - rank))
}

#[test]
fn the_library_is_found_however_the_rank_names_it() {
    for (flags, environment) in [
        (r#"-DNAME=\"$PWD/lib/libq.so\""#, ""),
        (r#"-DLIST=\"$PWD/lib/libq.so\""#, ""),
        (r#"-DNAME=\"libq.so\""#, "LD_LIBRARY_PATH=/none:lib"),
        (r#"-DNAME=\"libq.so\" -Wl,-rpath,'$ORIGIN/lib'"#, ""),
    ] {
        let sandbox = Sandbox::new();
        build_library(&sandbox, "lib/libq.so", "");
        let job = job_naming(&sandbox, flags, environment);
        let report = sandbox.attach(format!("--samples 1 {}", job.process()));
        assert_eq!(
            Message::lines(&report.messages),
            reported_under(nix::unistd::getuid().as_raw()),
            "{flags}"
        );
        report.assert_one_gap("queues", "0-1", "does not report unexpected messages");
    }
}

#[test]
fn a_bad_library_costs_a_gap_and_the_stacks_still_come() {
    let sandbox = Sandbox::new();
    let job = job_naming(&sandbox, r#"-DNAME=\"/no/such/libq.so\""#, "");
    sandbox.attach(job.process()).assert_one_gap(
        "queues",
        "0-1",
        "/no/such/libq.so does not exist",
    );
    for (flags, words) in [
        ("-DVERSION=3", "interface version 3"),
        ("-DWIDTH=4", "addresses of 4 bytes"),
        ("-Dmqs_next_operation=other", "lacks mqs_next_operation"),
        ("-c", "does not load"),
        (r#"-DFIELD=\"am\""#, "has no field am"),
        ("-DMISBEHAVE='return 107'", "code 107: it went"),
        (
            "-DMISBEHAVE='*(volatile int *)0 = 0'",
            "crashed with SIGSEGV",
        ),
        ("-DMISBEHAVE='exit(0)'", "ended its process"),
        ("-DMISBEHAVE='for (;;)'", "did not finish"),
        ("-DMISBEHAVE='return 0'", "or is cyclic"),
        (
            "-DMISBEHAVE='process->fetch(handle, 8, 4, &raw)'",
            "do not make sense",
        ),
    ] {
        build_library(&sandbox, "bad.so", flags);
        let report = sandbox.attach(format!(
            "--samples 1 --queue-library bad.so {}",
            job.process()
        ));
        report.assert_one_gap("queues", "0-1", words);
        assert_eq!(
            (&*report.ranks_in("MPI_Recv"), &*report.queues_read),
            ("0-1", "")
        );
        assert_eq!(sandbox.processes_named("whyhang-queues"), []);
    }
}

#[test]
fn a_crash_for_one_rank_and_chatter_cost_the_others_nothing() {
    let sandbox = Sandbox::new();
    let chatter = r#"puts("chatter"), fflush(stdout), fputs("chatter", stderr), getchar()"#;
    build_library(
        &sandbox,
        "lib/libq.so",
        &format!("-DMISBEHAVE='{chatter}; if (rank == 0) abort()'"),
    );
    let job = job_naming(&sandbox, r#"-DNAME=\"lib/libq.so\""#, "");
    let outcome = sandbox.run(&format!("whyhang attach --format json {}", job.process()));
    assert_eq!(outcome.stderr, "");
    assert_eq!(Report::parse(&outcome.stdout).queues_read, "1");
}

#[test]
fn memory_that_changes_during_the_read_is_a_gap() {
    let sandbox = Sandbox::new();
    // The library itself makes the change, after it has read the variable.
    let change = r#"image->symbol(handle, "pending_tag", &address), process->fetch(handle, address, 4, &raw);
        FILE *pids = fopen(PIDS, "r"); char path[99]; int pid; fscanf(pids, "%d", &pid); fclose(pids);
        sprintf(path, "/proc/%d/mem", pid); FILE *memory = fopen(path, "w"); raw++;
        fseek(memory, address, SEEK_SET), fwrite(&raw, 4, 1, memory), fclose(memory)"#;
    let flags = format!(
        r#"-w -DPIDS=\"$PWD/pid\" -DMISBEHAVE='if (rank == 0) {{ {}; }}'"#,
        change.replace('\n', "")
    );
    build_library(&sandbox, "lib/libq.so", &flags);
    let job = job_naming(&sandbox, r#"-DNAME=\"lib/libq.so\""#, "");
    sandbox.must(&format!("echo {} > pid", job.rank(0)));
    let report = sandbox.attach(job.process());
    assert_eq!(report.queues_read, "1");
    assert!(
        report
            .gaps
            .iter()
            .any(|gap| gap.ranks == ranks("0") && gap.why.contains("changed"))
    );
}

#[test]
fn under_root_the_library_runs_as_the_ranks_owner() {
    if can_use_root() {
        let sandbox = Sandbox::ordinary_user();
        build_library(&sandbox, "lib/libq.so", "");
        let job = job_naming(&sandbox, r#"-DNAME=\"lib/libq.so\""#, "");
        assert_eq!(
            Message::lines(&sandbox.attach_as_root(&job).messages),
            reported_under(65534)
        );
    }
}
