//! No rank, and no library, is blamed without evidence.

use nix::sys::signal::Signal;

use crate::support::*;

const SOURCE: &str = "tests/programs/misleading.c";
const RUN: &str = "whyhang run --";

/// `prefix` goes before the launcher.
fn start(mpi: Mpi, prefix: &str, size: usize, mode: &str) -> (Sandbox, Job) {
    let sandbox = Sandbox::new();
    sandbox.build(mpi, SOURCE, "");
    let program = mpi.job(size, &format!("./app {mode}"));
    let mut job = sandbox.start(&format!("{prefix} {program}"));
    job.await_ranks(size);
    (sandbox, job)
}

/// The report once the ranks stand in these calls.
#[track_caller]
fn settled(sandbox: &Sandbox, job: &Job, calls: &[&str]) -> Report {
    sandbox.attach_until(job.process(), |report| {
        let mut ranks = (0..).zip(calls);
        report.verdict != "running" && ranks.all(|(rank, call)| report.is_in(rank, call))
    })
}

#[test]
fn calls_that_paired_off_by_accident_are_a_mismatch() {
    let (sandbox, job) = start(Mpi::Mpich, RUN, 2, "swapped");
    let report = settled(&sandbox, &job, &["MPI_Wait"; 2]);
    assert_eq!(report.blame(), ("collective-mismatch", "0-1"));
    let words = ["MPI_Igather", "MPI_Iallgather", "collective call 1 on"];
    let summary = &report.findings[0].summary;
    assert!(words.iter().all(|word| summary.contains(word)), "{summary}");
}

#[test]
fn wrong_counts_are_not_blamed_on_the_library() {
    let (sandbox, job) = start(Mpi::Mpich, RUN, 3, "counts");
    let report = settled(
        &sandbox,
        &job,
        &["MPI_Barrier", "MPI_Barrier", "MPI_Alltoallv"],
    );
    assert_eq!(report.blame(), ("count-mismatch", "0,2"));
}

#[test]
fn nor_is_a_claimed_message_or_an_extra_persistent_collective() {
    let (sandbox, job) = start(Mpi::Mpich, RUN, 2, "claimed");
    let report = settled(&sandbox, &job, &["MPI_Ssend", "MPI_Barrier"]);
    assert!(
        report.findings[0]
            .summary
            .contains("MPI_Mprobe were not compared"),
        "{report:#?}"
    );
    drop((job, sandbox));

    let (sandbox, job) = start(Mpi::Mpich, "whyhang run --keep --", 3, "persistent");
    let report = settled(&sandbox, &job, &["MPI_Wait"; 3]);
    assert_eq!(report.blame(), ("collective-mismatch", "1"));
}

#[test]
fn epochs_that_wait_for_each_other_have_no_tags() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::Mpich);
    sandbox.build(mpi, SOURCE, "");
    let (_, report) = sandbox.run_watched("", &mpi.job(2, "./app epochs"));
    assert_eq!(
        (&*report.verdict, report.blame()),
        ("deadlock", ("wait-cycle", "0-1"))
    );
    assert!(!report.findings[0].evidence.concat().contains("tag"));
}

#[test]
fn a_rank_that_has_no_part_in_a_partitioned_send_is_not_blamed() {
    let (sandbox, job) = start(Mpi::Mpich, "whyhang run --keep --", 3, "partitioned");
    let report = settled(&sandbox, &job, &["MPI_Finalize", "MPI_Wait", "MPI_Wait"]);
    assert_eq!(report.blame(), ("unready-partition", "1"));
}

#[test]
fn a_rank_that_skips_a_librarys_own_collective_is_blamed() {
    const SOURCE: &str = "tests/programs/library_sum.c";
    let (sandbox, mpi) = (Sandbox::new(), Mpi::OpenMpi4);
    sandbox.build(mpi, SOURCE, "-DLIBRARY -shared -fPIC -o libsum.so");
    sandbox.build(mpi, SOURCE, "$PWD/libsum.so");
    let (_, watched) = sandbox.run_watched("", &mpi.job(4, "./app"));
    let job = sandbox.launch(mpi, 4, "./app");
    let calls = ["MPI_Recv", "MPI_Barrier", "MPI_Bcast", "MPI_Bcast"];
    for report in [watched, settled(&sandbox, &job, &calls)] {
        assert_eq!(report.blame(), ("collective-mismatch", "1"));
        let summary = &report.findings[0].summary;
        assert!(
            summary.contains("ranks 0,2-3 are in library_sum"),
            "{summary}"
        );
    }
}

fn look_at_pollers(mpi: Mpi, mode: &str, looks: u32) {
    let (sandbox, job) = start(mpi, RUN, 3, mode);
    sandbox.attach_until(job.process(), |report| report.blame() == ("polling", "0-1"));
    for _ in 0..looks {
        let report = sandbox.attach(format!("--samples 1 {}", job.process()));
        assert_eq!(report.blame(), ("polling", "0-1"), "{mode} {report:#?}");
    }
}

#[test]
fn ranks_that_poll_each_other_keep_their_records() {
    look_at_pollers(Mpi::Mpich, "tests_two", 3);
    look_at_pollers(Mpi::Mpich, "probes", 3);
}

#[test]
#[ignore = "soak"]
fn ranks_that_poll_each_other_keep_their_records_in_many_looks() {
    for mpi in Mpi::DEBIAN {
        for mode in ["tests", "tests_two", "probes"] {
            look_at_pollers(mpi, mode, 50);
        }
    }
}

fn stop_in_turn(mpi: Mpi, prefix: &str, looks: u32) {
    let (sandbox, job) = start(mpi, prefix, 4, "solve");
    for look in 0..looks {
        let (number, options) = (look % 4, format!("--interval 0.1 {}", job.process()));
        job.rank(number).stop();
        let report = sandbox.attach_until(&options, |report| report.verdict != "running");
        assert_eq!(
            (&*report.verdict, report.blame(), report.findings.len()),
            ("stalled", ("stopped", &*number.to_string()), 1),
            "{mpi:?} {prefix} {:#?}",
            report.findings
        );
        job.rank(number).signal(Signal::SIGCONT);
        sandbox.attach_until(&options, |report| report.verdict == "running");
    }
}

#[test]
fn a_correct_job_with_a_stopped_rank_has_no_other_fault() {
    stop_in_turn(Mpi::OpenMpi4, "", 2);
    stop_in_turn(Mpi::OpenMpi4, RUN, 1);
}

#[test]
#[ignore = "soak"]
fn a_correct_job_with_a_stopped_rank_has_no_other_fault_in_many_looks() {
    for mpi in Mpi::ALL {
        stop_in_turn(mpi, "", 30);
        stop_in_turn(mpi, RUN, 30);
    }
}
