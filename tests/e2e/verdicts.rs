//! Telling stuck from moving, and who stands out.

mod blame;

use crate::support::*;
use crate::{HEALTHY, RING, assert_running, odd_line, odd_rank, settled};

const MOTION: &str = "tests/programs/motion.c";

#[test]
fn a_healthy_job_is_running_although_it_is_always_in_the_same_call() {
    look_at_a_healthy_job(&[Mpi::Mpich]);
}

#[test]
#[ignore = "soak"]
fn a_healthy_job_is_running_on_open_mpi_too() {
    look_at_a_healthy_job(&[Mpi::OpenMpi4, Mpi::OpenMpi5]);
}

fn look_at_a_healthy_job(libraries: &[Mpi]) {
    for &mpi in libraries {
        let sandbox = Sandbox::new();
        sandbox.build(mpi, HEALTHY, "");
        assert_running(&sandbox, &sandbox.launch_unniced(mpi, 2, "./app"));
    }
}

#[test]
fn work_naps_and_polling_of_one_rank_are_not_progress() {
    for (mode, function, kind) in [
        ("slow", "slow", "outside-mpi"),
        ("napping", "nanosleep", "outside-mpi"),
        ("polling", "MPI_Iprobe", "small-group"),
    ] {
        let sandbox = Sandbox::new();
        let job = odd_rank(&sandbox, Mpi::OpenMpi4, "", mode);
        settled(&sandbox, &job, function);
        let report = sandbox.attach(format!("--samples 4 {}", job.process()));
        assert_eq!(
            (&*report.verdict, report.blame()),
            ("stalled", (kind, "1")),
            "{mode}"
        );
        assert_eq!(report.findings[0].waiting, "0,2");
        assert_eq!(report.site(0), odd_line("@barrier"));

        // Alone, only the rank that works counts as moving.
        let alone = sandbox.attach(format!("--pids {}", job.rank(1)));
        assert_eq!(alone.verdict == "running", mode == "slow", "{mode}");
    }
}

#[test]
fn a_stopped_rank_stands_out_among_equal_stacks() {
    let sandbox = Sandbox::new();
    sandbox.build(Mpi::Mpich, RING, "");
    let job = sandbox.launch(Mpi::Mpich, 3, "./app");
    let report = sandbox.attach_until(job.process(), |r| r.blame() == ("receive-cycle", "0-2"));
    assert_eq!(report.ranks_in("MPI_Recv"), "0-2");
    job.rank(2).stop();
    assert_eq!(sandbox.attach(job.process()).blame(), ("stopped", "2"));
    [0, 1].into_iter().for_each(|rank| job.rank(rank).stop());
    assert_eq!(sandbox.attach(job.process()).blame(), ("suspended", ""));
}

#[test]
fn ranks_under_the_launcher_of_another_mpi_are_separate_worlds() {
    let sandbox = Sandbox::new();
    sandbox.build(Mpi::Mpich, RING, "");
    let job = Mpi::OpenMpi4.job(3, "./app");
    let mut job = sandbox.start(&format!(
        "whyhang run --format json --output report -- {job}"
    ));
    (0..3).for_each(|_| drop(job.await_line("ready 0 ")));
    sandbox.attach_until(format!("--interval 0.02 {}", job.process()), |report| {
        report.verdict != "running" && report.ranks_in("MPI_Recv") == "0-2"
    });
    job.process().signal(nix::sys::signal::Signal::SIGTERM);
    job.finish();
    let report = Report::parse(&sandbox.must("cat report"));
    assert_eq!(
        (&*report.verdict, report.blame()),
        ("stalled", ("separate-worlds", "0-2"))
    );
    assert_eq!(report.findings.len(), 1);
}

fn in_mode(mpi: Mpi, mode: &str, flags: &str) -> (Sandbox, Job) {
    let sandbox = Sandbox::new();
    sandbox.build(mpi, MOTION, &format!("-rdynamic {flags}"));
    let job = sandbox.launch(mpi, 2, &format!("./app {mode}"));
    (sandbox, job)
}

#[test]
fn heartbeats_and_naps_between_polls_do_not_hide_a_hang() {
    look_past_heartbeats_and_naps(Mpi::OpenMpi4, "");
}

#[test]
#[ignore = "soak"]
fn nor_do_they_on_mpich_without_optimisation() {
    look_past_heartbeats_and_naps(Mpi::Mpich, "-O0");
}

fn look_past_heartbeats_and_naps(mpi: Mpi, flags: &str) {
    for mode in [
        "heartbeat_beside_receive",
        "heartbeat_beside_pause",
        "poll_and_nap",
    ] {
        let (sandbox, job) = in_mode(mpi, mode, flags);
        let options = format!("--interval 0.05 {}", job.process());
        sandbox.attach_until(&options, |report| report.verdict == "stalled");
        for _ in 0..3 {
            let report = sandbox.attach(&options);
            assert_eq!(
                (&*report.verdict, report.blame().1),
                ("stalled", "0-1"),
                "{mode}"
            );
        }
    }
}

#[test]
fn progress_is_seen_without_a_counter_on_the_stack() {
    for (mpi, mode) in [
        (Mpi::Mpich, "counter_in_global"),
        (Mpi::Mpich, "listener_beside_work"),
        (Mpi::Mpich, "nap_between_steps"),
        (Mpi::OpenMpi4, "nothing_but_tests"),
        (Mpi::OpenMpi5, "nothing_but_tests"),
    ] {
        let sandbox = Sandbox::new();
        sandbox.build(mpi, MOTION, "-rdynamic");
        let job = sandbox.launch_unniced(mpi, 2, &format!("./app {mode}"));
        assert_eq!(sandbox.attach(job.process()).verdict, "running", "{mode}");
    }
}

#[test]
fn a_listener_does_not_speak_for_its_rank() {
    let (sandbox, job) = in_mode(Mpi::OpenMpi4, "listener_beside_pause", "");
    let report = sandbox.attach_until(job.process(), |report| {
        report.blame() == ("outside-mpi", "1")
    });
    assert_eq!(
        report.site(1),
        Some(("motion.c", line_of(MOTION, "@pause")))
    );
}
