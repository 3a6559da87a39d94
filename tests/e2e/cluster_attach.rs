//! Attaching to jobs on several hosts, as an ordinary user.

use crate::RING;
use crate::support::*;

#[test]
fn a_slurm_job_that_fills_its_nodes_is_found_in_every_way_again_and_again() {
    let Some(cluster) = Cluster::up() else { return };
    cluster.sandbox.build(Mpi::OpenMpi4, RING, "");
    let id = cluster.submit("-N4 --exclusive", 8, "srun --mpi=pmix -n8 -c2 ./app");
    cluster.must("cp bin/whyhang /tmp");
    for attach in [
        format!("whyhang attach --slurm {id}"),
        format!("whyhang attach --job {id}"),
        format!("whyhang attach --slurm ' {id}.0\r'"),
        // The other hosts do not have this file.
        format!("/tmp/whyhang attach --slurm {id}"),
        format!("whyhang attach --slurm {id} --rsh ssh"),
        format!("scientist@master: whyhang attach --slurm {id}"),
        "scientist@n1: whyhang attach".to_owned(),
        "scientist@n1: whyhang attach $(pgrep -o srun)".to_owned(),
        "scientist@n3: whyhang attach $(pgrep -o app)".to_owned(),
    ] {
        let report = cluster.ring_report(&attach);
        assert_eq!(report.layout(), "n1:0-1 n2:2-3 n3:4-5 n4:6-7", "{attach}");
        assert_eq!(report.blame(), ("receive-cycle", "0-7"), "{attach}");
        assert_eq!(report.site(7), Some(("ring.c", line_of(RING, "@ring"))));
        assert!(report.gaps.is_empty(), "{attach}: {:?}", report.gaps);
    }
    cluster.await_no_trace();

    let screen = cluster.must(&format!(
        "TERM=xterm script -qec 'whyhang attach --slurm {id}' /dev/null"
    ));
    assert!(
        screen.contains("of 4 hosts") && screen.contains("of 8 ranks"),
        "{screen}"
    );
    cluster
        .run(&format!("whyhang attach --slurm {id}.99"))
        .assert_refused(&["no step 99"]);
    cluster
        .run("whyhang attach --slurm 4711")
        .assert_refused(&["job 4711", "squeue"]);
    let waiting = cluster.must("sbatch --parsable --wrap true");
    cluster
        .run(&format!("whyhang attach --slurm {waiting}"))
        .assert_refused(&["PENDING"]);

    // A job that waits does not count.
    let outcome = cluster.run("whyhang attach --samples 1 --format json");
    let chosen = format!("whyhang: this is your Slurm job {id}");
    assert_eq!(outcome.complaints(), [chosen]);
    assert_eq!(Report::parse(&outcome.stdout).size, 8);
    assert_steps_suit_the_site(&cluster, &id);
}

/// Wrappers make the real Slurm look like a newer one, on Slingshot and among several clusters.
fn assert_steps_suit_the_site(cluster: &Cluster, id: &str) {
    let real = "[ $SLURM_CLUSTERS = far ] && unset SLURM_CLUSTERS || exit 1";
    for (name, script) in [
        ("squeue", "echo CLUSTER: far; exec /usr/bin/squeue \"$@\""),
        ("scontrol", "echo 'SwitchType    = switch/hpe_slingshot'"),
        (
            "srun",
            "[ $1 = --version ] && exec echo slurm 24.05.1\n\
             echo \"$@\" >>steps; exec /usr/bin/srun \"$@\"",
        ),
    ] {
        cluster.write(
            &format!("bin/{name}"),
            &format!("#!/bin/sh\n{real}\n{script}\n"),
        );
    }
    let report = cluster.ring_report(&format!("SLURM_CLUSTERS=far whyhang attach --job {id}.0"));
    assert!(report.gaps.is_empty(), "{:?}", report.gaps);
    let steps = cluster.must("cat steps");
    assert!(
        steps.lines().all(|step| step.contains("--network=no_vni")),
        "{steps}"
    );
}

#[test]
fn steps_side_by_side_are_told_apart() {
    let Some(cluster) = Cluster::up() else { return };
    cluster.sandbox.build(Mpi::Mpich, RING, "");
    let step = "srun --mpi=pmi2 --overlap -N2";
    let script = format!("srun true; {step} -n2 ./app & {step} -n3 ./app & {step} -n2 sleep 999");
    let id = cluster.submit("-N2 -n4", 5, &script);
    let outcome = cluster.run(&format!("whyhang attach --slurm {id}"));
    outcome.assert_refused(&["2 MPI jobs", "JOB.STEP"]);
    let sizes = outcome.stderr.lines().skip(2).map(|row| {
        let step = row.split_whitespace().next().unwrap();
        let report = cluster.ring_report(&format!("whyhang attach --slurm {step}"));
        report.assert_whole_stacks();
        report.size
    });
    assert_eq!(sizes.sum::<u32>(), 5);
}

#[test]
fn an_mpirun_in_a_batch_script_is_found_by_the_jobs_id() {
    finds_mpirun_in_a_batch_script(&[Mpi::Mpich]);
}

#[test]
#[ignore = "soak"]
fn open_mpis_mpirun_in_a_batch_script_is_found_by_the_jobs_id() {
    finds_mpirun_in_a_batch_script(&[Mpi::OpenMpi4, Mpi::OpenMpi5]);
}

fn finds_mpirun_in_a_batch_script(libraries: &[Mpi]) {
    let Some(cluster) = Cluster::up() else { return };
    for &mpi in libraries {
        cluster.sandbox.build(mpi, RING, "");
        let launcher = mpi.launcher().replace("self,sm", "self,tcp");
        let id = cluster.submit("-N3 -n3", 3, &format!("{launcher} -n 3 ./app"));
        for attach in [
            &format!("whyhang attach --slurm {id}"),
            "scientist@n1: whyhang attach",
        ] {
            let report = cluster.ring_report(attach);
            assert_eq!(report.layout(), "n1:0 n2:1 n3:2", "{mpi:?} {attach}");
            report.assert_whole_stacks();
        }
        cluster.must(&format!("scancel --full --signal=KILL {id}"));
        cluster.await_output("squeue --noheader", "");
    }
}

#[test]
fn an_mpirun_is_followed_over_ssh_with_no_shared_file_system() {
    follows_over_ssh(&[Mpi::OpenMpi4]);
}

#[test]
#[ignore = "soak"]
fn the_mpiruns_of_three_libraries_are_followed_over_ssh_side_by_side() {
    follows_over_ssh(&Mpi::ALL);
}

fn follows_over_ssh(libraries: &[Mpi]) {
    let Some(cluster) = Cluster::up() else { return };
    // Logins that talk, and another release in the place of ours.
    cluster.write(
        ".bashrc",
        "[[ $BASH_EXECUTION_STRING = *agent* ]] && printf 'Welcome!\\nto the cluster'\n",
    );
    cluster.must("cp bin/whyhang /tmp; ssh n2 cp /bin/true /tmp/whyhang");
    let mut jobs = Vec::new();
    for (&mpi, name) in libraries.iter().zip(["a", "b", "c"]) {
        cluster.sandbox.build(mpi, RING, "");
        cluster.must(&format!(
            "for host in n1 n2; do scp -q -O app $host:/tmp/{name}; done; rm app"
        ));
        jobs.push(cluster.launch(
            4,
            &format!("{} /tmp/{name}", Cluster::mpirun(mpi, &["n1", "n2"])),
        ));
    }
    if jobs.len() > 1 {
        cluster
            .run("/tmp/whyhang attach")
            .assert_refused(&[&format!("{} MPI jobs", jobs.len())]);
    }
    for ((job, pid), mpi) in jobs.iter().zip(libraries) {
        let report = cluster.ring_report(&format!("/tmp/whyhang attach {pid}"));
        assert_eq!(report.layout(), "n1:0-1 n2:2-3", "{mpi:?}");
        assert!(
            job.ranks
                .iter()
                .all(|(rank, process)| report.pids[rank] == process.0)
        );
        assert_eq!(report.messages.len(), 4, "{mpi:?}");
        report.assert_whole_stacks();
        // From a rank, the way leads over the launcher's host.
        let report = cluster.ring_report(&format!("scientist@n2: whyhang attach {}", job.rank(3)));
        assert_eq!(report.layout(), "n1:0-1 n2:2-3", "{mpi:?}");
    }
    cluster.await_no_trace();
}

#[test]
fn where_no_shell_is_allowed_the_jobs_own_launcher_starts_the_agents() {
    starts_agents_without_a_shell(&[Mpi::OpenMpi4]);
}

#[test]
#[ignore = "soak"]
fn where_no_shell_is_allowed_prrte_and_hydra_start_the_agents() {
    starts_agents_without_a_shell(&[Mpi::OpenMpi5, Mpi::Mpich]);
}

fn starts_agents_without_a_shell(libraries: &[Mpi]) {
    let Some(cluster) = Cluster::up() else { return };
    cluster.write("gate", "#!/bin/bash\n[[ $* = *@(orted|prted|hydra_)* ]] && exec ssh \"$@\"\necho 'gate: denied' >&2\n");
    for &mpi in libraries {
        cluster.sandbox.build(mpi, RING, "");
        let options = match mpi {
            Mpi::Mpich => "-launcher ssh -launcher-exec $HOME/gate",
            // These daemons leave their shell, so only their connections show the hosts.
            _ => "--mca plm_rsh_agent $HOME/gate --mca plm_rsh_no_tree_spawn 1",
        };
        let (_job, pid) = cluster.launch(
            4,
            &format!("{} {options} ./app", Cluster::mpirun(mpi, &["login", "n2"])),
        );
        let report = cluster.ring_report(&format!("whyhang attach {pid}"));
        assert_eq!(
            report.layout(),
            "login:0-1 n2:2-3",
            "{mpi:?} {:?}",
            report.gaps
        );

        // That we cannot get there says nothing against the host.
        let report = cluster.ring_report(&format!("whyhang attach {pid} --rsh ./gate"));
        report.assert_one_gap(
            "stacks",
            "2-3",
            "no agent could be started on n2 (gate: denied)",
        );
        assert_ne!(report.blame().0, "silent-host");
        cluster.must(&format!("kill {pid}; rm app"));
    }
    cluster.await_no_trace();
}

#[test]
fn hosts_can_be_named_by_hand() {
    let Some(cluster) = Cluster::up() else { return };
    cluster.sandbox.build(Mpi::Mpich, RING, "");
    let _job = cluster.launch(
        4,
        &format!("{} ./app", Cluster::mpirun(Mpi::Mpich, &["n1", "n2"])),
    );
    cluster.write(
        "hosts",
        "# the job's\r\nN1 slots=2\r\n\r\n n2:2\r\n10.77.0.2\r\n",
    );
    for hosts in ["'n[1-3]'", "hosts"] {
        let report = cluster.ring_report(&format!("scientist@n4: whyhang attach --hosts {hosts}"));
        assert_eq!(report.layout(), "n1:0-1 n2:2-3");
    }
    let report = cluster.ring_report("whyhang attach --hosts n1,nn2");
    report.assert_one_gap("stacks", "2-3", "resolve");
    assert_ne!(report.blame().0, "silent-host");
    let report = cluster.ring_report("scientist@n4: whyhang attach --hosts n1");
    report.assert_one_gap("stacks", "2-3", "on another host");
    cluster
        .run("scientist@n4: whyhang attach --hosts n3")
        .assert_refused(&["no rank", "n3"]);
    cluster
        .run("scientist@n4: whyhang attach --hosts n9")
        .assert_refused(&["n9", "resolve"]);
}

#[test]
fn a_heterogeneous_job_is_one_job_and_an_array_is_several() {
    let Some(cluster) = Cluster::up() else { return };
    cluster.sandbox.build(Mpi::Mpich, RING, "");
    let _job = cluster.launch(2, "srun --mpi=pmi2 -w n1 ./app : -w n2 ./app");
    for id in ["1", "1+1", "1.0+1"] {
        let report = cluster.ring_report(&format!("whyhang attach --slurm {id}"));
        assert_eq!(report.layout(), "n1:0 n2:1", "{id}");
    }
    let id = cluster.must("sbatch --parsable --array 1-3%2 --wrap 'sleep 999'");
    cluster.await_output(&format!("squeue -h -t RUNNING -j {id} | wc -l"), "2");
    cluster
        .run(&format!("whyhang attach --slurm {id}"))
        .assert_refused(&[&format!("{id}_1, {id}_2")]);
    cluster
        .run("scientist@n4: whyhang attach")
        .assert_refused(&[
            "3 running jobs",
            "whyhang attach --job 1`",
            &format!("{id}_2"),
        ]);
}

#[test]
fn ranks_that_know_no_size_are_one_job_on_all_the_hosts_that_are_named() {
    let Some(cluster) = Cluster::up() else { return };
    let start = |host: &str, rank: u32| {
        let program = "sh -c 'echo pid $$; exec sleep 999'";
        let variables = format!("PMIX_NAMESPACE=job PMIX_RANK={rank}");
        let mut job = cluster.start(&format!("scientist@{host}: exec env {variables} {program}"));
        let pid = job.await_line("pid ");
        (job, pid)
    };
    let ranks = [start("login", 0), start("n1", 1)];
    // In the midst of its exec, a process shows no variables.
    cluster.await_output("root@master: pgrep -cfx 'sleep 999'", "2");
    let attach = format!("whyhang attach --samples 1 --hosts n1 {}", ranks[0].1);
    let report = cluster.report_until(&attach, |_| true);
    assert_eq!(report.layout(), "login:0 n1:1");
    report.assert_one_gap("size", "0-1", "more ranks");
}
