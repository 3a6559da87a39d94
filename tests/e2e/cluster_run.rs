//! `run` on several hosts, as an ordinary user.

mod variables;

use crate::RING;
use crate::support::*;

const WATCH: &str = "whyhang run --timeout 60 --format json --output report.json --save saved";
const CRASH: &str = "examples/c/crash.c";

#[track_caller]
fn take_report(cluster: &Cluster) -> Report {
    Report::parse(&cluster.must("cat report.json && rm report.json"))
}

#[test]
fn a_deadlock_under_srun_is_proven_and_the_job_ended() {
    proves_under_srun(&[Mpi::OpenMpi4]);
}

#[test]
#[ignore = "soak"]
fn a_deadlock_of_mpich_under_srun_is_proven_and_the_job_ended() {
    proves_under_srun(&[Mpi::Mpich]);
}

fn proves_under_srun(libraries: &[Mpi]) {
    let Some(cluster) = Cluster::up() else { return };
    for &mpi in libraries {
        cluster
            .sandbox
            .build(mpi, "examples/c/collective_mismatch.c", "");
        let outcome = cluster.run(&format!("{WATCH} -- {} -N4 ./app", Cluster::srun(mpi)));
        let report = take_report(&cluster);
        assert_eq!(
            (outcome.status, &*report.verdict),
            (Some(124), "deadlock"),
            "{outcome:?}"
        );
        assert_eq!(report.blame(), ("collective-mismatch", "2"));
        assert!(!outcome.stderr.contains("--timeout"), "{outcome:?}");
        assert!(cluster.must("whyhang report saved").contains(" on n3."));
        cluster.await_output("squeue --noheader", "");
    }
    cluster.await_no_trace();
}

#[test]
fn a_crash_on_another_host_is_caught_even_before_its_agent_has_come() {
    let Some(cluster) = Cluster::up() else { return };
    cluster.sandbox.build(Mpi::OpenMpi4, CRASH, "");
    for launcher in [
        "srun --mpi=pmix --kill-on-bad-exit -N4",
        &Cluster::mpirun(Mpi::OpenMpi4, &["n1", "n2"]),
    ] {
        let outcome = cluster.run(&format!("{WATCH} -- {launcher} ./app"));
        let report = take_report(&cluster);
        assert_eq!(report.blame(), ("fatal-signal", "2"), "{outcome:?}");
        assert!(outcome.stderr.contains("Segmentation fault") && outcome.status != Some(124));
        assert_eq!(report.findings[0].sites[0].file.as_deref(), Some("crash.c"));
        report.assert_whole_stacks();
    }
    cluster.await_no_trace();
}

#[test]
fn in_a_batch_script_each_step_runs_and_the_one_that_hangs_is_ended() {
    ends_the_step_that_hangs(&Mpi::OpenMpi4.launcher());
}

#[test]
#[ignore = "soak"]
fn in_a_batch_script_an_srun_that_hangs_is_ended() {
    ends_the_step_that_hangs("srun --mpi=pmix");
}

fn ends_the_step_that_hangs(launcher: &str) {
    let Some(cluster) = Cluster::up() else { return };
    cluster.sandbox.build(Mpi::OpenMpi4, RING, "");
    // Nothing of whyhang's is on a shared file system.
    cluster.write(
        "steps",
        &format!("srun -n3 -c4 true && srun -n3 -c4 true && {launcher} -n 3 ./app"),
    );
    let script = format!(
        "cp bin/whyhang /tmp; XDG_CACHE_HOME=/tmp/cache /tmp/{WATCH} -- sh steps; echo status $?"
    );
    let id = cluster.submit("-N3 --ntasks-per-node=1 --exclusive", 3, &script);
    cluster.await_output(&format!("grep ^status slurm-{id}.out"), "status 124");
    let report = take_report(&cluster);
    assert_eq!(
        (&*report.verdict, &*report.layout()),
        ("deadlock", "n1:0 n2:1 n3:2")
    );
    cluster.await_output("squeue --noheader", "");
    cluster.await_no_trace();
}

#[test]
fn under_mpirun_the_recorder_gets_to_hosts_that_share_no_folder() {
    records_without_a_shared_folder(&[Mpi::OpenMpi4]);
}

#[test]
#[ignore = "soak"]
fn under_prrte_and_hydra_the_recorder_gets_to_hosts_that_share_no_folder() {
    records_without_a_shared_folder(&[Mpi::OpenMpi5, Mpi::Mpich]);
}

fn records_without_a_shared_folder(libraries: &[Mpi]) {
    let Some(cluster) = Cluster::up() else { return };
    // One host cannot take the cache, so all must agree on another folder.
    cluster.must("root@n2: mkdir /tmp/cache");
    for &mpi in libraries {
        cluster.sandbox.build(mpi, RING, "");
        let passing = if mpi == Mpi::Mpich { "" } else { "-x MINE" };
        let outcome = cluster.run(&format!(
            "MINE=kept XDG_CACHE_HOME=/tmp/cache {WATCH} -- {} {passing} sh -c 'echo $MINE; exec ./app'",
            Cluster::mpirun(mpi, &["n1", "n2"])
        ));
        let report = take_report(&cluster);
        assert_eq!(
            (&*report.verdict, &*report.layout()),
            ("deadlock", "n1:0-1 n2:2-3"),
            "{outcome:?}"
        );
        assert_eq!(outcome.stdout.matches("kept").count(), 4, "{outcome:?}");
        assert!(
            !outcome.stderr.contains("preload") && !outcome.stderr.contains("--timeout"),
            "{outcome:?}"
        );
    }
    cluster.await_no_trace();
}

#[test]
fn what_the_recorder_cannot_reach_is_said_before_the_job_starts() {
    let Some(cluster) = Cluster::up() else { return };
    for (before, job, words) in [
        ("cd /tmp; HOME=/tmp", "-- srun -N2", "may not see"),
        (
            "",
            "--rsh false -- mpiexec.mpich -hosts n1,n2 -n 2",
            "no agent could be started on n1, n2",
        ),
    ] {
        let outcome = cluster.run(&format!("{before} whyhang run {job} echo begun 2>&1"));
        assert!(
            outcome.stdout.lines().next().unwrap().contains(words),
            "{outcome:?}"
        );
        assert_eq!(
            (outcome.status, outcome.stdout.matches("begun").count()),
            (Some(0), 2)
        );
        cluster
            .run(&format!("{before} whyhang run --strict {job} echo begun"))
            .assert_refused(&["--strict", words]);
    }
    // With a shared working folder, there is nothing to say.
    let outcome = undelayed(|| cluster.run("HOME=/tmp whyhang run -- srun -N2 true"));
    assert_eq!((outcome.status, &*outcome.stderr), (Some(0), ""));
    cluster.await_no_trace();
}

#[test]
fn sruns_own_export_list_keeps_its_meaning_and_gains_the_recorder() {
    let Some(cluster) = Cluster::up() else { return };
    for (before, option, others) in [
        ("", "--export=ALL,LD_PRELOAD=libm.so.6", "libm.so.6: kept"),
        ("", "--export LD_PRELOAD=libm.so.6", "libm.so.6: "),
        ("", "--export=NONE", " "),
        ("SLURM_EXPORT_ENV=NONE", "", " "),
    ] {
        let show = "/bin/sh -c 'echo \"${LD_PRELOAD%%/*} $MINE|${LD_PRELOAD##*/} $WHYHANG_RUN\"'";
        let seen = cluster
            .run(&format!(
                "MINE=kept {before} whyhang run -- srun {option} {show}"
            ))
            .stdout;
        assert!(
            seen.starts_with(&format!("{others}|libwhyhang")) && seen.contains(" whyhang-"),
            "{option}: {seen}"
        );
    }
}

#[test]
fn ranks_that_the_recorder_misses_are_pointed_out() {
    let Some(cluster) = Cluster::up() else { return };
    cluster.sandbox.build(Mpi::Mpich, RING, "");
    let srun = "srun -N2 --mpi=pmi2 --export=NONE";
    // The count is of the ranks that have loaded MPI by then, so whyhang is held until both have.
    cluster.write("steps", &format!("kill -STOP $PPID; exec {srun} ./app"));
    let (mut job, whyhang) = cluster.spawn_unniced("whyhang run -- sh steps 2>&1");
    job.await_ranks(2);
    cluster.must(&format!("kill -CONT {whyhang}"));
    job.await_line("the recorder has not reached at least 2 of the ranks, such as rank 0:");
}

#[test]
fn a_rank_without_the_recorder_is_pointed_out_if_it_comes_after_the_agents() {
    let Some(cluster) = Cluster::up() else { return };
    cluster.sandbox.build(Mpi::Mpich, RING, "");
    // Rank 0 never loads MPI, so there is just one rank to count.
    let late = "/bin/sh -c '[ $PMI_RANK = 1 ] || exec /bin/sleep 60; /bin/sleep 1; exec ./app'";
    cluster.write(
        "steps",
        &format!("exec srun -N2 --mpi=pmi2 --export=NONE {late}"),
    );
    cluster
        .start("whyhang run -- sh steps 2>&1")
        .await_line("the recorder has not reached at least 1 of the ranks, such as rank 1:");
}

#[test]
fn run_in_the_wrong_place_is_refused() {
    let Some(cluster) = Cluster::up() else { return };
    cluster
        .run("whyhang run -- sbatch --wrap true")
        .assert_refused(&["in its script"]);
    let outcome = cluster.run("srun -n2 whyhang run -- true");
    assert_eq!(
        outcome.stderr.matches("before the launcher").count(),
        2,
        "{outcome:?}"
    );
}

#[test]
fn open_mpi_passes_the_recorder_on_wherever_its_hosts_are_named() {
    let Some(cluster) = Cluster::up() else { return };
    cluster.write("hosts", "n1\n");
    let job = "mpirun.openmpi -n 1 sh -c 'echo $LD_PRELOAD' --auto-tune";
    let seen = cluster.must(&format!(
        "OMPI_MCA_orte_default_hostfile=hosts whyhang run -- {job}"
    ));
    assert!(seen.contains("libwhyhang"), "{seen}");
    cluster.write(
        "bin/wrapper",
        "#!/bin/sh\nexec mpirun.openmpi --mca mca_base_env_list A=1 \"$@\"",
    );
    assert_eq!(cluster.must("whyhang run -- wrapper -n 1 printenv A"), "1");
}
