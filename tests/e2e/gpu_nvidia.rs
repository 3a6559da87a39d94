//! Dumping living ranks, through a stand-in driver and through cuda-gdb.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::support::gpu_nvidia::*;
use crate::support::warps::*;
use crate::support::*;

const PREPARED: &str = "env CUDA_ENABLE_USER_TRIGGERED_COREDUMP=1";
const SKIP_ABORT: &str = "CUDA_COREDUMP_GENERATION_FLAGS=skip_global_memory,skip_abort";

/// Rank 1 waits for a hung kernel. The others wait for it, with kernels that get on.
fn hung_job(sandbox: &Sandbox, mpi: Mpi, size: u32) {
    let cubin = Cubin::halo("-lineinfo");
    let gpu = |rank| match rank {
        1 => hung(&cubin, rank),
        _ => {
            (Core::of(&cubin, rank).warps(4)).lanes(ALL_LANES, &[cubin.at("// exchanges", "CALL")])
        }
    };
    build_job(sandbox, mpi, &Vec::from_iter((0..size).map(gpu)));
}

/// One rank, which waits for a hung kernel.
fn lone_rank(sandbox: &Sandbox, environment: &str) -> Job {
    if !sandbox.path("app").exists() {
        build_job(sandbox, Mpi::Mpich, &[hung(&Cubin::halo("-lineinfo"), 0)]);
    }
    sandbox.launch(Mpi::Mpich, 1, &format!("{environment} ./app 0"))
}

fn attach(sandbox: &Sandbox, job: &Job) -> Report {
    sandbox.attach(format!("--gpu --samples 1 {}", job.process()))
}

#[track_caller]
fn assert_unharmed(job: &Job) {
    job.rank(0)
        .await_states(|states| !states.is_empty() && states.chars().all(|state| state == 'S'));
    let status = fs::read_to_string(format!("/proc/{}/status", job.rank(0))).unwrap();
    assert!(status.contains("TracerPid:\t0\n"), "{status}");
}

/// Puts the real cuda-gdb on the rank's PATH. Without a GPU its `gcore` writes nothing, so
/// `command` runs in its place.
fn debugger_with_gcore(sandbox: &Sandbox, command: &str) -> String {
    let (path, real) = (sandbox.path("bin/cuda-gdb"), tool("cuda-gdb"));
    let script = format!(
        "#!/bin/bash\nexec {real} \"$@\" < <(sed -u 's|gcore --no-cpu --cuda-lightweight --cuda-core-file|{command}|')\n"
    );
    fs::create_dir_all(sandbox.path("bin")).unwrap();
    fs::write(&path, script).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    "env PATH=$PWD/bin:$PATH".to_owned()
}

#[test]
fn run_has_the_driver_dump_and_leaves_nothing_behind() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::OpenMpi4);
    hung_job(&sandbox, mpi, 3);
    // The time must not run out before the ranks have come to their waits.
    let timed_out = [5, 20, 80].into_iter().find_map(|seconds| {
        let outcome = sandbox.run(&format!(
            "whyhang run --gpu --timeout {seconds} --interval 0.05 --format json --output report.json -- {}",
            mpi.job(3, "./app 1")
        ));
        assert_eq!(outcome.status, Some(124), "{outcome:?}");
        let report = Report::parse(&fs::read_to_string(sandbox.path("report.json")).ok()?);
        let has_settled = report.ranks_in("cudaStreamSynchronize") == "1"
            && report.ranks_in("MPI_Barrier") == "0,2";
        has_settled.then_some((outcome, report))
    });
    let (outcome, report) = timed_out.expect("no report shows the ranks in their waits");
    let others = format!("0,2: 8 running in {}", in_kernel("// exchanges"));
    assert_eq!(
        waves(&report),
        [vec![others], hung_waves("1", 1)].concat(),
        "{:?}",
        report.gaps
    );
    assert_eq!(
        (&*report.gpus_read, report.gaps_about("waves").len()),
        ("0-2", 0)
    );

    let dumps = Vec::from_iter(
        outcome
            .stdout
            .lines()
            .flat_map(|l| l.strip_prefix("dumped into ")),
    );
    assert_eq!(BTreeSet::from_iter(&dumps).len(), 3, "{outcome:?}");
    for dump in dumps {
        let (folder, pipe) = dump.split_once(" with mode 700, asked through ").unwrap();
        assert!(
            !Path::new(folder).exists() && !Path::new(pipe).exists(),
            "{dump}"
        );
    }
}

#[test]
fn run_leaves_the_users_own_dumps_as_they_are() {
    let sandbox = Sandbox::new();
    let set = |own: &str, option: &str| {
        let all = sandbox.must(&format!("{own} whyhang run --no-recorder {option} -- env"));
        let set = all
            .lines()
            .filter(|line| line.starts_with("CUDA_") && line.contains("COREDUMP"));
        BTreeSet::from_iter(set.map(str::to_owned))
    };
    assert_eq!(set("", ""), BTreeSet::new());
    for own in [
        "CUDA_ENABLE_COREDUMP_ON_EXCEPTION=1",
        "CUDA_ENABLE_USER_TRIGGERED_COREDUMP=0",
        "CUDA_COREDUMP_GENERATION_FLAGS=skip_global_memory",
    ] {
        assert_eq!(set(own, "--gpu"), [own.to_owned()].into());
    }
    let with_file = set("CUDA_COREDUMP_FILE=mine.%p", "--gpu");
    assert!(with_file.len() == 4 && with_file.contains("CUDA_COREDUMP_FILE=mine.%p"));
}

#[test]
fn a_rank_that_its_user_prepared_is_dumped_only_on_request_and_goes_on() {
    let sandbox = Sandbox::new();
    let job = lone_rank(&sandbox, &format!("{PREPARED} {SKIP_ABORT}"));
    let unasked = sandbox.attach(format!("--samples 1 {}", job.process()));
    assert_eq!(unasked.gpus_read, "");
    assert!(!sandbox.must("ls").contains("core_"));

    assert_eq!(waves(&attach(&sandbox, &job)), hung_waves("0", 1));
    assert!(sandbox.must("ls").contains("core_"));
    // The first core is still there, and must not be taken for the second.
    let cubin = Cubin::halo("-lineinfo");
    Core::of(&cubin, 0)
        .spinning(&cubin, 7)
        .write(&sandbox, "0.nvcudmp");
    assert_eq!(
        waves(&attach(&sandbox, &job)),
        [format!("0: 7 running in {}", spin())]
    );
    assert_unharmed(&job);

    job.rank(0).stop();
    attach(&sandbox, &job).assert_one_gap("waves", "0", "the rank is stopped");
    job.rank(0).signal(nix::sys::signal::Signal::SIGCONT);
    fs::remove_file(sandbox.path("0.nvcudmp")).unwrap();
    attach(&sandbox, &job).assert_one_gap("waves", "0", "the rank exited before");
}

#[test]
fn no_dump_is_asked_for_that_could_do_harm() {
    let sandbox = Sandbox::new();
    // Whether the host has a cuda-gdb or not, the gap starts with why the driver was not asked.
    let refuses = |environment: &str, words: &str| {
        let job = lone_rank(&sandbox, environment);
        let report = attach(&sandbox, &job);
        report.assert_one_gap("waves", "0", words);
        assert!(report.is_in(0, "main") && report.gpus_read.is_empty());
        assert!(!sandbox.must("ls").contains("core_"));
        assert_unharmed(&job);
    };
    refuses("", "not started for dumps on demand");
    refuses(PREPARED, "flags lack skip_abort");
    refuses(
        &format!("{PREPARED} {SKIP_ABORT} CUDA_MPS_PIPE_DIRECTORY=mps"),
        "through MPS",
    );
    refuses(
        &format!("{PREPARED} {SKIP_ABORT} CUDA_COREDUMP_PIPE=shared"),
        "no file of its own",
    );
    install_driver(&sandbox, "535.104.05");
    refuses(&format!("{PREPARED} {SKIP_ABORT}"), "older than 550");
}

#[test]
fn a_driver_is_reached_at_the_pipe_of_its_manual_too() {
    let sandbox = Sandbox::new();
    let pipe = "DEFAULT_PIPE=corepipe.cuda.%h.%p";
    let job = lone_rank(&sandbox, &format!("{PREPARED} {SKIP_ABORT} {pipe}"));
    assert_eq!(waves(&attach(&sandbox, &job)), hung_waves("0", 1));
}

#[test]
fn a_driver_that_a_container_mounts_as_libcuda_so_1_keeps_its_version() {
    if !can_use_root() {
        return;
    }
    let sandbox = Sandbox::new();
    build_job(&sandbox, Mpi::Mpich, &[hung(&Cubin::halo("-lineinfo"), 0)]);
    sandbox.must(
        "rm libcuda.so.1; touch libcuda.so.1; cp libcuda.so.580.65.06 libcuda.so.535.104.05
         echo 'mount --bind libcuda.so.$1 libcuda.so.1 && shift && exec \"$@\"' >contain",
    );
    let contained = |version| {
        let start = format!("{PREPARED} {SKIP_ABORT} unshare --mount sh contain {version}");
        attach(&sandbox, &lone_rank(&sandbox, &start))
    };
    contained("535.104.05").assert_one_gap("waves", "0", "older than 550");
    assert_eq!(waves(&contained("580.65.06")), hung_waves("0", 1));
}

#[test]
fn a_cuda_gdb_whose_gcore_lacks_the_options_does_not_attach() {
    let sandbox = Sandbox::new();
    // The help of `detach` stands for that of an older `gcore`.
    sandbox.must(&format!(
        r#"mkdir bin; echo '#!/bin/bash
exec {} "$@" < <(sed -u -e "w {}" -e "s/help gcore/help detach/")' >bin/cuda-gdb; chmod +x bin/*"#,
        tool("cuda-gdb"),
        sandbox.path("commands").display()
    ));
    let job = lone_rank(&sandbox, "env PATH=$PWD/bin:$PATH");
    attach(&sandbox, &job).assert_one_gap("waves", "0", "lacks options");
    let commands = sandbox.must("cat commands");
    assert!(
        commands.contains("help") && !commands.contains("attach"),
        "{commands}"
    );
}

#[test]
fn the_real_cuda_gdb_leaves_a_rank_without_a_gpu_running() {
    let sandbox = Sandbox::new();
    let job = lone_rank(
        &sandbox,
        &format!("env CUDA_HOME={}", cache("cuda").display()),
    );
    attach(&sandbox, &job).assert_one_gap("waves", "0", "CUDA is not initialized");
    assert_unharmed(&job);
}

#[test]
fn a_rank_that_another_debugger_holds_costs_only_its_own_warps() {
    let sandbox = Sandbox::new();
    hung_job(&sandbox, Mpi::Mpich, 2);
    let job = sandbox.launch(Mpi::Mpich, 2, &format!("{PREPARED} {SKIP_ABORT} ./app 0 1"));
    let debugger = format!("{} -nx -q --readnever -p {}", tool("cuda-gdb"), job.rank(0));
    let mut other = sandbox.start(&debugger);
    other.type_in("echo holding\\n\n");
    other.await_line("holding");
    let report = attach(&sandbox, &job);
    report.assert_one_gap("waves", "0", "another debugger holds");
    assert_eq!(waves(&report), hung_waves("1", 1));
}

#[test]
fn attach_reads_the_core_that_cuda_gdb_writes_and_survives_its_failures() {
    let sandbox = Sandbox::new();
    let copy = format!("shell cp {}", sandbox.path("0.nvcudmp").display());
    let job = lone_rank(&sandbox, &debugger_with_gcore(&sandbox, &copy));
    assert_eq!(waves(&attach(&sandbox, &job)), hung_waves("0", 1));
    assert_unharmed(&job);

    let dies_stopping = format!("shell kill -STOP {}; kill -KILL $PPID; :", job.rank(0));
    for (command, words) in [
        (
            "kill inferiors 1\"\\n6-interpreter-exec console \"echo",
            "it tried to kill the rank",
        ),
        (&dies_stopping, "SIGKILL"),
    ] {
        debugger_with_gcore(&sandbox, command);
        attach(&sandbox, &job).assert_one_gap("waves", "0", words);
        assert_unharmed(&job);
    }
}

#[test]
fn root_dumps_and_debugs_as_the_ranks_owner() {
    if !can_use_root() {
        return;
    }
    let sandbox = Sandbox::new();
    build_job(&sandbox, Mpi::Mpich, &[hung(&Cubin::halo("-lineinfo"), 0)]);
    sandbox.must(
        "mkdir bin; printf '#!/bin/sh\\necho \"user $(id -u), $SECRET.\"' >bin/cuda-gdb
         chmod 755 bin/cuda-gdb; chown -R nobody .",
    );
    let start = |environment: &str| {
        let launch = Mpi::Mpich.job(
            1,
            &format!("env PATH=$PWD/bin:/usr/bin {environment} ./app 0"),
        );
        let mut job = sandbox.start(&format!(
            "setpriv --reuid 65534 --regid 65534 --clear-groups {launch}"
        ));
        job.await_ranks(1);
        let attach = format!(
            "SECRET=1 whyhang attach --gpu --samples 1 --format json {}",
            job.process()
        );
        Report::parse(&sandbox.must(&attach))
    };
    start("").assert_one_gap("waves", "0", "(user 65534, )");
    let private = format!("{PREPARED} {SKIP_ABORT} CUDA_COREDUMP_FILE=$PWD/whyhang-gpu-%p/core");
    assert_eq!(waves(&start(&private)), hung_waves("0", 1));
}
