//! `whyhang doctor` on machines that have, lack or forbid things.

use std::collections::BTreeMap;

use nix::sys::signal::Signal;

use crate::support::{Cluster, Mpi, Outcome, Sandbox, cache, eventually, gpu_nvidia};

/// Each topic's word, and its text on one line.
struct Checks(BTreeMap<String, (String, String)>, Outcome);

impl Checks {
    /// Also asserts that no process is left, and no file but a recipe and cached lines.
    #[track_caller]
    fn of(sandbox: &Sandbox, script: &str, status: i32) -> Self {
        let list = r"find . | grep -vxE '\./\.cache(/whyhang(/(recipes|debuginfo).*)?)?' | sort";
        let files = sandbox.must(list);
        let outcome = sandbox.run(script);
        assert_eq!(
            (outcome.status, &*outcome.stderr),
            (Some(status), ""),
            "{outcome:?}"
        );
        assert_eq!(sandbox.must(list), files);
        await_no_process(sandbox);
        Self::parse(outcome)
    }

    fn parse(outcome: Outcome) -> Self {
        let table = outcome.stdout.split("\n\n").next().unwrap();
        let table = table.replace(&format!("\n{:21}", ""), " ");
        let checks = table.lines().map(|line| {
            let [word, topic, text] = [&line[..9], &line[9..21], &line[21..]].map(str::trim);
            assert_eq!(word == "problem", text.contains("Remedy: "), "{line}");
            (topic.to_owned(), (word.to_owned(), text.to_owned()))
        });
        Self(checks.collect(), outcome)
    }

    #[track_caller]
    fn assert(&self, topic: &str, word: &str, words: &str) {
        let found = &self.0[topic];
        assert!(
            found.0 == word && found.1.contains(words),
            "{topic}:\n{}",
            self.1.stdout
        );
    }
}

#[track_caller]
fn await_no_process(sandbox: &Sandbox) {
    eventually(|| match &sandbox.processes()[..] {
        [] => Ok(()),
        left => Err(format!("{left:?} are left")),
    });
}

/// In `bin/`. Each notes its arguments in `calls`.
fn stand_in(sandbox: &Sandbox, name: &str, script: &str) {
    let text = format!("#!/bin/sh\necho {name} \"$@\" >>calls\n{script}\n");
    sandbox.must("mkdir -p bin && touch calls");
    std::fs::write(sandbox.path("bin").join(name), text).unwrap();
    sandbox.must(&format!("chmod +x bin/{name}"));
}

#[test]
fn open_mpi_passes_inside_an_allocation_without_a_slurm_step() {
    let Some(cluster) = Cluster::up() else { return };
    let files = "find . /tmp /dev/shm | sort";
    let before = cluster.must(files);
    let checks = Checks::parse(cluster.run(
        "salloc --quiet -w n1,n2 bash -c \
         'whyhang doctor --mpirun mpirun.openmpi && srun printenv SLURM_STEP_ID'",
    ));
    checks.assert("ptrace", "ok", "no descendant");
    checks.assert("MPI", "ok", "Open MPI v4.");
    checks.assert("job", "ok", "proved");
    checks.assert("recorder", "ok", "recorded their calls");
    checks.assert("queues", "ok", "both ranks");
    checks.assert("gdb", "ok", "GNU gdb");
    checks.assert("Slurm", "ok", "you have 1 running job");
    let first_step = "No problem was found.\n0\n0\n";
    assert!(checks.1.stdout.ends_with(first_step), "{:?}", checks.1);
    assert_eq!(cluster.must(files), before);
}

#[test]
fn mpich_is_calibrated_without_a_compiler_and_the_vendors_libraries_load() {
    let sandbox = Sandbox::new();
    gpu_nvidia::install_driver(&sandbox, "580.65.06");
    let (amd, cuda) = (cache("amd"), cache("cuda"));
    let script = format!(
        "mpirun=$(command -v {}); PATH= LD_LIBRARY_PATH=$PWD:{amd}/lib:{amd}/conda/lib CUDA_HOME={} \
         {} doctor --mpirun $mpirun",
        Mpi::Mpich.launcher(),
        cuda.display(),
        sandbox.program,
        amd = amd.display(),
    );
    let checks = Checks::of(&sandbox, &script, 0);
    checks.assert("MPI", "ok", "MPICH 4.");
    checks.assert("job", "ok", "proved");
    checks.assert("recorder", "ok", "recorded their calls");
    checks.assert("queues", "ok", "both ranks");
    checks.assert("AMD GPU", "ok", "amd-dbgapi 0.");
    checks.assert("NVIDIA GPU", "ok", "driver 580.65.06");
    checks.assert("NVIDIA GPU", "ok", "13.2");
    assert!(checks.1.stdout.ends_with("No problem was found.\n"));

    sandbox.build(Mpi::Mpich, crate::RING, "");
    let job = sandbox.launch(Mpi::Mpich, 2, "./app");
    let attach = sandbox.run(&format!("whyhang attach --format json {}", job.process()));
    let report = crate::Report::parse(&attach.stdout);
    assert_eq!((&*report.queues_read, &*attach.stderr), ("0-1", ""));
}

#[test]
fn what_is_absent_is_no_problem_and_what_is_broken_is() {
    let sandbox = Sandbox::new();
    let doctor = format!("PATH=$PWD/bin {} doctor", sandbox.program);
    let checks = Checks::of(&sandbox, &doctor, 0);
    for topic in ["MPI", "gdb", "Slurm"] {
        checks.assert(topic, "absent", "PATH");
    }
    checks.assert("job", "untried", "MPI");
    checks.assert("recorder", "ok", "loads");
    assert!(checks.1.stdout.contains("\nNo job could be tried"));
    let mixed =
        format!("{doctor} --mpirun $mpirun --mpi-library /usr/lib/x86_64-linux-gnu/libmpi.so.40");
    let mixed = format!("mpirun=$(command -v {}); {mixed}", Mpi::Mpich.launcher());
    Checks::of(&sandbox, &mixed, 0).assert("MPI", "problem", "of one MPI");

    stand_in(&sandbox, "mpirun", "exec srun \"$@\"");
    stand_in(&sandbox, "srun", "echo slurm 23.02.7");
    stand_in(
        &sandbox,
        "squeue",
        "echo Unable to contact slurm controller >&2; exit 1",
    );
    stand_in(&sandbox, "sattach", "");
    stand_in(&sandbox, "gdb", "printf 'no \\033[2J python'; exit 1");
    sandbox.must(
        "mkdir lib && echo text >lib/libcuda.so.1 &&
         echo '__attribute__((constructor)) void crash() { __builtin_trap(); }' |
         gcc -shared -xc - -o lib/librocm-dbgapi.so.0",
    );
    let checks = Checks::of(
        &sandbox,
        &format!("ulimit -c 0; LD_LIBRARY_PATH=$PWD/lib {doctor}"),
        0,
    );
    checks.assert("MPI", "untried", "other hosts");
    checks.assert("gdb", "problem", r"no \u{1b}[2J python");
    checks.assert("AMD GPU", "problem", "SIGILL");
    checks.assert("NVIDIA GPU", "problem", "too short");
    checks.assert("Slurm", "problem", "Unable to contact");
    assert_eq!(
        sandbox.must("grep srun calls | sort -u"),
        "srun --version\n"
    );
    sandbox
        .run("whyhang doctor --mpirun nowhere")
        .assert_refused(&["no program nowhere"]);
}

#[test]
fn the_log_does_not_take_the_place_of_a_launchers_complaint() {
    let sandbox = Sandbox::new();
    stand_in(&sandbox, "mpirun", "echo no slots here >&2; exit 1");
    let library = "--mpi-library /usr/lib/x86_64-linux-gnu/libmpi.so.40";
    let outcome = sandbox.run(&format!(
        "WHYHANG_LOG=debug whyhang doctor --mpirun bin/mpirun {library}"
    ));
    assert!(outcome.stdout.contains("no slots here"), "{outcome:?}");
}

#[test]
fn a_launcher_is_tried_with_its_own_library_or_with_none() {
    let sandbox = Sandbox::new();
    let source = sandbox.fetch("tests/programs/no_ptrace.c");
    sandbox.must(&format!("gcc -o no_ptrace {source}; mkdir lib"));
    // Without ptrace, no job is started.
    let doctor = "./no_ptrace whyhang doctor --mpirun bin/mpirun";
    let install = |file: &str, version: &str| {
        sandbox.must(&format!(
            "echo 'void MPI_Get_library_version(char *text) {{ __builtin_strcpy(text, \"{version}\"); }}' |
             gcc -shared -fPIC -xc - -o lib/{file}"
        ))
    };
    // The system has both an MPICH and an Open MPI, of other installations.
    for version in ["HYDRA Version: 4.0.2", "mpirun Open MPI 3.1.6"] {
        stand_in(&sandbox, "mpirun", &format!("echo {version}"));
        Checks::of(&sandbox, doctor, 125).assert("MPI", "problem", "no shared library of its own");
    }
    stand_in(&sandbox, "mpirun", "echo HYDRA Version: 4.3.0");
    install("libmpich.so.12", "MPICH Version: 3.4");
    Checks::of(&sandbox, doctor, 125).assert("MPI", "problem", "no shared library of its own");
    install("libmpi_abi.so.1", "MVAPICH Version: 5");
    Checks::of(&sandbox, doctor, 125).assert("MPI", "ok", "libmpi_abi.so.1");
    install("libmpi.so.0", "MVAPICH Version: 4.1");
    Checks::of(&sandbox, doctor, 125).assert("MPI", "ok", "MVAPICH 4.1");
}

#[test]
#[ignore = "soak"]
fn the_trial_job_runs_on_the_standard_abi() {
    let (mpirun, library) = (
        cache("mpich5/bin/mpiexec"),
        cache("mpich5/lib/libmpi_abi.so.1"),
    );
    let doctor = format!(
        "whyhang doctor --mpirun {} --mpi-library {}",
        mpirun.display(),
        library.display()
    );
    let checks = Checks::of(&Sandbox::new(), &doctor, 0);
    checks.assert("job", "ok", "proved");
    checks.assert("recorder", "ok", "recorded their calls");
}

#[test]
#[ignore = "soak"]
fn mvapichs_launcher_gets_mvapichs_library() {
    let doctor = format!("whyhang doctor --mpirun {}", Mpi::Mvapich.launcher());
    let checks = Checks::of(&Sandbox::new(), &doctor, 0);
    checks.assert("MPI", "ok", "mvapich/lib/libmpi.so.0");
    checks.assert("job", "ok", "proved");
}

#[test]
#[ignore = "soak"]
fn intels_launcher_gets_intels_library() {
    let root = cache("intel-mpi").display().to_string();
    let doctor =
        format!("I_MPI_ROOT={root} I_MPI_FABRICS=shm PATH={root}/bin:$PATH whyhang doctor");
    let checks = Checks::parse(Sandbox::new().run(&doctor));
    checks.assert("MPI", "ok", "Intel(R) MPI");
    checks.assert("job", "ok", "proved");
}

#[test]
fn forbidden_ptrace_is_status_125_with_its_remedy() {
    let sandbox = Sandbox::new();
    let source = sandbox.fetch("tests/programs/no_ptrace.c");
    sandbox.must(&format!("gcc -o no_ptrace {source}"));
    let checks = Checks::of(&sandbox, "./no_ptrace whyhang doctor", 125);
    checks.assert("ptrace", "problem", "seccomp");
    checks.assert("job", "untried", "ptrace");
}

#[test]
fn an_interrupt_ends_a_launcher_that_hangs() {
    let sandbox = Sandbox::new();
    stand_in(&sandbox, "mpirun", "sleep 600; exit");
    let mut doctor = sandbox.start("whyhang doctor --mpirun bin/mpirun");
    eventually(|| {
        sandbox
            .processes_named("sleep")
            .pop()
            .ok_or("no sleep".into())
    });
    doctor.process().signal(Signal::SIGINT);
    let outcome = doctor.finish();
    assert_eq!((outcome.status, &*outcome.stdout), (Some(130), ""));
    await_no_process(&sandbox);
    assert_eq!(sandbox.must("ls -A"), "bin\ncalls\n");
}
