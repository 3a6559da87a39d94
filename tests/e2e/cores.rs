//! Reports from the core files of real jobs.

mod files;

use nix::sys::signal::Signal::{SIGABRT, SIGQUIT};

use crate::support::cores::*;
use crate::support::*;

const CYCLE: &str = "receive receive pause";

/// Ranks 0 and 1 wait for each other, and rank 2 is outside MPI.
fn hung(sandbox: &Sandbox, mpi: Mpi) -> (Job, Report) {
    sandbox.build(mpi, DYING, "");
    let job = launch(sandbox, mpi, CYCLE);
    let live = sandbox.attach_until(format!("--samples 1 {}", job.process()), |report| {
        report.messages.len() == 2 && report.is_in(2, "pause")
    });
    (job, live)
}

/// All that two reports of one hang must have in common.
fn essence(report: &Report) -> impl PartialEq + std::fmt::Debug {
    let frames = |rank| {
        let frames = report.frames(rank).iter();
        Vec::from_iter(frames.map(|frame| (frame.function.clone(), frame.line)))
    };
    (
        (report.size, report.verdict.clone(), report.pids.clone()),
        Vec::from_iter(report.findings.iter().map(|f| f.summary.clone())),
        Vec::from_iter((0..report.size).map(frames)),
        Message::lines(&report.messages),
        (report.queues_read.clone(), format!("{:?}", report.gaps)),
    )
}

#[test]
fn the_queues_are_read_with_the_installed_mpi_and_never_with_one_that_a_core_names() {
    for (mpi, library) in [
        (Mpi::OpenMpi5, "openmpi5/lib/openmpi/libompi_dbg_msgq.so"),
        (Mpi::MpichCh3, "mpich-ch3/lib/libtvmpich.so"),
    ] {
        let sandbox = Sandbox::new();
        let (job, live) = hung(&sandbox, mpi);
        kill(&sandbox, &job, &[Some(SIGQUIT); 3], "cores");

        let traced = "strace -f -e trace=openat,execve -o trace env XDG_CACHE_HOME=$PWD/empty";
        let (unknown, _) = report_with(&sandbox, traced, "cores");
        unknown.assert_one_gap("queues", "0-2", "only a core names is not loaded");
        assert_eq!(unknown.ranks_in("MPI_Recv"), "0-1");
        let trace = sandbox.must("cat trace");
        assert_eq!(trace.matches("execve(").count(), 2, "env and whyhang");
        assert!(!trace.contains("msgq") && !trace.contains("tvmpich"));

        let path = format!("PATH=$(dirname {}):$PATH", mpi.tool("mpicc"));
        let (installed, _) = report_with(&sandbox, &path, "cores");
        assert_eq!(essence(&installed), essence(&live), "{mpi:?}");
        let given = format!("--queue-library {} cores", cache(library).display());
        assert_eq!(
            essence(&report(&sandbox, &given)),
            essence(&live),
            "{mpi:?}"
        );
    }
}

#[test]
fn only_ranks_that_crashed_are_blamed_each_at_its_faulting_line() {
    let sandbox = Sandbox::new();
    sandbox.build(Mpi::OpenMpi4, DYING, "");
    let modes = "receive thread assert segv,plain_handler segv,aborting_handler plain_handler";
    let job = launch(&sandbox, Mpi::OpenMpi4, modes);
    let outside = [Some(SIGABRT), None, None, None, None, Some(SIGABRT)];
    kill(&sandbox, &job, &outside, "cores");
    let (all, remarks) = report_with(&sandbox, "", "cores");
    let [faults, asserts] = ["@faults", "@assert"].map(|mark| line_of(DYING, mark));
    let findings = Vec::from_iter(all.findings.iter().map(|f| (&*f.kind, &*f.culprits)));
    assert_eq!(
        (&*all.verdict, findings),
        (
            "crash",
            ["3-4", "1", "2"]
                .map(|ranks| ("fatal-signal", ranks))
                .to_vec()
        ),
        "{:#?}",
        all.findings
    );
    let segv = |at| format!("SIGSEGV (segmentation fault) on address {at} at dying.c:{faults}");
    let endings = [
        segv("0x10"),
        segv("0x20"),
        format!("SIGABRT (abort) at dying.c:{asserts}"),
    ];
    for (finding, ending) in all.findings.iter().zip(endings) {
        assert!(finding.summary.ends_with(&ending), "{finding:?}");
    }
    assert!(
        remarks.contains("2 ranks did not crash: SIGABRT"),
        "{remarks}"
    );

    // The usual case: the launcher has ended the others without a core.
    let one = report(&sandbox, "cores/rank1");
    assert_eq!((one.size, one.blame()), (6, ("fatal-signal", "1")));
    one.assert_one_gap("stacks", "0,2-5", "no core file");

    let pid = job.rank(1);
    let text = sandbox.must("whyhang report cores/rank1");
    assert!(
        text.contains("rank 1  crashed ") && text.contains("(cores/rank1/core)."),
        "{text}"
    );
    let text = sandbox.must("head -c 30000 cores/rank1/core >cut; whyhang report cut");
    let headline = format!("Crash: a rank of unknown number (pid {pid}, shown as rank 0) took");
    assert!(
        text.starts_with(&headline) && !text.contains("this line"),
        "{text}"
    );
}

#[test]
fn recorded_calls_explain_a_hang_but_one_moment_proves_nothing() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::Mpich);
    sandbox.build(mpi, DYING, "");
    let watched = format!("whyhang run -- {}", mpi.job(3, &format!("./app {CYCLE}")));
    let mut job = sandbox.start(&watched);
    job.await_ranks(3);
    sandbox.attach_until(job.rank(0), |report| report.verdict == "deadlock");
    kill(&sandbox, &job, &[Some(SIGQUIT); 3], "first");
    let cores = report(&sandbox, "first");
    // This MPICH has no queues to read.
    assert_eq!(
        (&*cores.verdict, cores.blame(), &*cores.queues_read),
        ("stalled", ("receive-cycle", "0-1"), "")
    );

    // Without the stack, which has the environment, the recorder still knows the rank.
    sandbox.must("head -c -100000 first/rank1/core >cut");
    let cut = report(&sandbox, "cut");
    assert_eq!(
        (cut.size, Vec::from_iter(cut.pids)),
        (3, vec![(1, job.rank(1).0)])
    );

    // Hydra names no job, so nothing but its daemon tells two runs apart.
    let again = launch(&sandbox, mpi, "pause pause pause");
    kill(&sandbox, &again, &[Some(SIGQUIT); 3], "second");
    let again = launch(&sandbox, mpi, "pause pause pause");
    kill(&sandbox, &again, &[Some(SIGQUIT); 3], "third");
    let (mixed, remarks) = report_with(&sandbox, "", "first/rank0 second/rank1 third/rank2");
    assert_eq!(Vec::from_iter(mixed.pids), [(2, again.rank(2).0)]);
    assert!(
        remarks.contains("second/rank1/core, first/rank0/core: of another job"),
        "{remarks}"
    );
}

#[test]
fn a_core_of_four_gigabytes_takes_little_memory() {
    let sandbox = Sandbox::new();
    sandbox.build(Mpi::Mpich, DYING, "");
    let job = launch(&sandbox, Mpi::Mpich, "large,segv");
    kill(&sandbox, &job, &[], "cores");
    assert!(sandbox.path("cores/rank0/core").metadata().unwrap().len() > 4 << 30);
    let (report, kibibytes) = report_with(&sandbox, "/usr/bin/time -f %M", "cores");
    assert_eq!(report.site(0), Some(("dying.c", line_of(DYING, "@faults"))));
    assert!(
        kibibytes.trim().parse::<u32>().unwrap() < 100 << 10,
        "{kibibytes}"
    );
}

#[test]
fn a_core_shows_threads_that_wait_for_each_others_mutexes() {
    let sandbox = Sandbox::new();
    sandbox.build(Mpi::Mpich, "examples/cpp/lock_order.cpp", "");
    let mut job = sandbox.start(&format!("{SMALL} {}", Mpi::Mpich.job(2, "./app")));
    let live = sandbox.attach_until(job.process(), |report| report.blame().0 == "mutex-cycle");
    job.ranks
        .extend((live.pids.iter()).map(|(&rank, &pid)| (rank, Process(pid))));
    gcore(&sandbox, &job, "cores");
    assert_eq!(report(&sandbox, "cores").blame(), live.blame());
}

#[test]
fn cores_without_a_size_take_it_from_mpi_or_say_that_it_is_unknown() {
    let sandbox = Sandbox::new();
    sandbox.build(Mpi::OpenMpi4, DYING, "");
    let without_size = crate::discovery::WITHOUT_SIZE;
    let job = sandbox.launch(
        Mpi::OpenMpi4,
        3,
        &format!("{without_size} {SMALL} ./app {CYCLE}"),
    );
    kill(&sandbox, &job, &[Some(SIGQUIT); 3], "cores");
    let first = report(&sandbox, "cores/rank0");
    assert_eq!((first.size, first.gaps_about("size").len()), (3, 0));
    first.assert_one_gap("stacks", "1-2", "no core");

    sandbox.must("mkdir lone; echo 'int main(void) { __builtin_trap(); }' | gcc -xc - -o trap");
    sandbox.run("cd lone; ulimit -c unlimited; PMIX_RANK=0 ../trap");
    report(&sandbox, "lone").assert_one_gap("size", "0", "more ranks");
}
