//! Finding the job and its ranks.

use crate::support::*;
use crate::{ODD_RANK, RING, odd_rank, settled};

#[track_caller]
fn assert_finds(sandbox: &Sandbox, target: impl std::fmt::Display, job: &Job) {
    let report = sandbox.attach(format!("--samples 1 {target}"));
    let expected = job.ranks.iter().map(|(&rank, process)| (rank, process.0));
    assert_eq!(report.pids, expected.collect(), "given {target}");
    assert_eq!(report.size as usize, job.ranks.len());
}

fn tell_two_jobs_apart(mpi: Mpi) {
    let sandbox = Sandbox::new();
    sandbox.build(mpi, RING, "");
    let jobs = [2, 2].map(|size| sandbox.launch(mpi, size, "./app"));
    for job in &jobs {
        let above = job.process().stat().unwrap().ppid;
        let parent = job.rank(1).stat().unwrap().ppid;
        for target in [job.process().0, job.rank(1).0, above, parent] {
            assert_finds(&sandbox, target, job);
        }
    }
}

#[test]
fn two_jobs_stay_apart_whichever_process_is_named() {
    tell_two_jobs_apart(Mpi::OpenMpi5);
}

fn find_wrapped_ranks(mpi: Mpi) {
    let sandbox = Sandbox::new();
    sandbox.build(mpi, ODD_RANK, "-rdynamic");
    sandbox.must("printf '#!/bin/sh\\nsleep 999 &\\nsh -c \"$* | cat\"\\n' > wrap; chmod +x wrap");
    let job = sandbox.launch(mpi, 3, "./wrap ./app forks");
    assert_finds(&sandbox, job.process(), &job);
    assert_finds(&sandbox, sandbox.processes_named("sleep")[0], &job);
    assert_eq!(
        settled(&sandbox, &job, "forks").blame(),
        ("outside-mpi", "1")
    );
}

#[test]
fn ranks_are_found_behind_wrappers_and_among_their_helpers() {
    find_wrapped_ranks(Mpi::OpenMpi4);
}

/// Outside a container, the children of pid 2 are the kernel's threads.
#[test]
fn ranks_are_found_in_a_container_whose_second_process_is_their_launcher() {
    if can_use_root() {
        let sandbox = Sandbox::new();
        sandbox.build(Mpi::OpenMpi5, RING, "");
        sandbox.must("mkfifo ready");
        let json = sandbox.must(&format!(
            "unshare --pid --fork --mount-proc sh -c '{} -n 2 ./app >ready & test $! = 2 && \
             head -n 2 ready >/dev/null && whyhang attach --samples 1 --format json 2'",
            Mpi::OpenMpi5.launcher()
        ));
        assert_eq!(Report::parse(&json).pids.len(), 2);
    }
}

fn find_an_mpmd_job(mpi: Mpi) {
    let sandbox = Sandbox::new();
    sandbox.build(mpi, RING, "");
    sandbox.must("mv app ring");
    sandbox.build(mpi, ODD_RANK, "-rdynamic");
    let mut job = sandbox.start(&format!(
        "{} -n 2 ./ring : -n 1 ./app block",
        mpi.launcher()
    ));
    job.await_ranks(3);
    assert_finds(&sandbox, job.rank(2), &job);
    let report = sandbox.attach_until(job.process(), |report| {
        report.verdict != "running"
            && report.ranks_in("MPI_Recv") == "0-1"
            && report.ranks_in("MPI_Barrier") == "2"
    });
    assert_eq!(report.site(0), Some(("ring.c", line_of(RING, "@ring"))));
}

#[test]
fn an_mpmd_job_is_one_job() {
    find_an_mpmd_job(Mpi::Mpich);
}

#[test]
#[ignore = "soak"]
fn two_jobs_wrappers_and_mpmd_jobs_are_understood_on_every_library() {
    for mpi in Mpi::ALL {
        tell_two_jobs_apart(mpi);
        find_wrapped_ranks(mpi);
        find_an_mpmd_job(mpi);
    }
}

#[test]
fn the_mpir_table_finds_ranks_that_wiped_their_environment() {
    let sandbox = Sandbox::new();
    sandbox.must(
        "echo '#include <stdlib.h>
         #include <string.h>
         extern char **environ;
         __attribute__((constructor)) static void move_environment(void) {
           for (char **entry = environ; *entry; entry++)
             if (strstr(*entry, \"RANK=\")) {
               char *old = *entry;
               *entry = strdup(old);
               memset(old, 0, strlen(old));
             }
         }' > wipe.c",
    );
    sandbox.build(Mpi::OpenMpi4, RING, "wipe.c");
    let job = sandbox.launch(Mpi::OpenMpi4, 3, "./app");
    let environment = std::fs::read(format!("/proc/{}/environ", job.rank(1))).unwrap();
    assert!(!String::from_utf8_lossy(&environment).contains("RANK="));
    assert_finds(&sandbox, job.process(), &job);
    assert_finds(&sandbox, job.rank(1), &job);
}

#[test]
fn without_a_pid_it_takes_the_only_job_or_lists_them() {
    let sandbox = Sandbox::only_user();
    sandbox
        .run("whyhang attach")
        .assert_refused(&["no MPI job"]);
    let first = odd_rank(&sandbox, Mpi::Mpich, "", "forks");
    assert_finds(&sandbox, "", &first);
    let second = odd_rank(&sandbox, Mpi::OpenMpi4, "", "block");
    let [one, two] = [&first, &second].map(|job| format!(" {}      3  mpi", job.process()));
    sandbox
        .run("whyhang attach")
        .assert_refused(&["2 MPI jobs", &one, &two]);
}

#[test]
fn a_program_started_without_a_launcher_is_a_job_of_one() {
    let sandbox = Sandbox::new();
    sandbox.build(Mpi::Mpich, RING, "");
    let mut job = sandbox.start("./app");
    job.await_ranks(1);
    assert_finds(&sandbox, job.process(), &job);
}

#[test]
fn pids_takes_any_processes_as_people_list_them() {
    let sandbox = Sandbox::new();
    let sleepers = [(); 2].map(|()| sandbox.start("sleep 999"));
    let [a, b] = [0, 1].map(|index| sleepers[index].process());
    for list in [
        format!("{b},{a}"),
        format!("$'{b}\\r\\n{a}, {b}'"),
        format!("{b} {a}"),
    ] {
        let report = sandbox.attach_until(format!("--samples 1 --pids {list}"), |report| {
            report.ranks_in("clock_nanosleep") == "0-1"
        });
        assert_eq!(report.pids, [(0, b.0), (1, a.0)].into());
    }
}

#[test]
fn listed_ranks_of_one_job_keep_their_world_ranks() {
    let sandbox = Sandbox::new();
    let job = odd_rank(&sandbox, Mpi::OpenMpi4, "", "block");
    let report = sandbox.attach(format!("--pids {},{}", job.rank(2), job.rank(1)));
    assert_eq!(report.pids, [(1, job.rank(1).0), (2, job.rank(2).0)].into());
    report.assert_one_gap("stacks", "0", "--pids");
}

#[test]
fn a_wrapper_that_outlives_its_program_is_not_the_rank() {
    let sandbox = Sandbox::new();
    sandbox.build(Mpi::OpenMpi4, RING, "");
    let job = sandbox.launch(Mpi::OpenMpi4, 2, "sh -c './app; sleep 999'");
    job.rank(1).signal(nix::sys::signal::Signal::SIGKILL);
    eventually(|| (sandbox.processes_named("sleep").pop()).ok_or("no sleep".into()));
    let report = sandbox.attach_until(job.process(), |report| {
        report.verdict != "running" && report.is_in(0, "MPI_Recv") && !report.pids.contains_key(&1)
    });
    report.assert_one_gap("stacks", "1", "only its wrapper script runs");
    assert_eq!(report.blame(), ("exited", "1"));
}

/// As a launcher starts them that gives `PMIX_RANK` and no size.
pub const WITHOUT_SIZE: &str = "env -u OMPI_COMM_WORLD_RANK -u OMPI_COMM_WORLD_SIZE";

#[test]
fn a_size_that_the_launcher_does_not_give_comes_from_mpi() {
    let sandbox = Sandbox::new();
    sandbox.build(Mpi::OpenMpi5, RING, "");
    // No search finds the last rank, as if it were on another host.
    let ranks = format!("{WITHOUT_SIZE} ./app : -n 1 {WITHOUT_SIZE} WHYHANG_TOOL=1 ./app");
    let mut job = sandbox.start(&Mpi::OpenMpi5.job(2, &ranks));
    job.await_ranks(3);
    let report = sandbox.attach(format!("--samples 1 {}", job.rank(0)));
    assert_eq!((report.size, report.gaps_about("size").len()), (3, 0));
    report.assert_one_gap("stacks", "2", "another host");
}

#[test]
fn a_size_that_nothing_gives_is_a_gap_and_no_rank_is_blamed_for_being_few() {
    let sandbox = Sandbox::new();
    let ranks = [(0, "sleep 999"), (1, "sleep 999"), (2, "tail -f /dev/null")];
    let ranks = ranks.map(|(rank, program)| {
        let name = sandbox.path("").display().to_string();
        sandbox.start(&format!(
            "env PMIX_NAMESPACE={name} PMIX_RANK={rank} {program}"
        ))
    });
    eventually(
        || match ["sleep", "tail"].map(|name| sandbox.processes_named(name).len()) {
            [2, 1] => Ok(()),
            found => Err(format!("{found:?}")),
        },
    );
    let target = format!("--samples 1 {}", ranks[0].process());
    let report = sandbox.attach_until(&target, |it| {
        it.ranks_in("clock_nanosleep").starts_with("0-")
    });
    report.assert_one_gap("size", "0-2", "more ranks");
    assert_eq!(report.blame(), ("unreadable", ""));
    let text = sandbox.must(&format!("whyhang attach {target}"));
    assert!(text.contains("Stacks: at least 3 ranks"), "{text}");
}
