//! Intel MPI on several hosts, as an ordinary user.

use crate::RING;
use crate::support::*;

/// Its `mpirun`, or its `mpiexec`, on TCP.
fn launcher(name: &str) -> String {
    let root = cache("intel-mpi").display().to_string();
    format!(
        "env I_MPI_ROOT={root} PATH={root}/bin:$PATH FI_PROVIDER=tcp I_MPI_PIN=0 {root}/bin/{name}"
    )
}

fn cluster_with(source: &str) -> Option<Cluster> {
    let cluster = Cluster::up()?;
    cluster.sandbox.build(Mpi::Intel, source, "");
    Some(cluster)
}

#[track_caller]
fn assert_ring(cluster: &Cluster, attach: &str, layout: &str) {
    let report = cluster.ring_report(attach);
    assert_eq!(report.layout(), layout, "{attach}: {:?}", report.gaps);
    assert_eq!(report.blame().0, "receive-cycle", "{attach}");
    assert_eq!(report.site(1), Some(("ring.c", line_of(RING, "@ring"))));
}

#[track_caller]
fn assert_proven(cluster: &Cluster, job: &str, layout: &str) {
    let outcome = cluster.run(&format!(
        "whyhang run --timeout 60 --grace 0 --format json --output report.json -- nice {job}"
    ));
    let report = Report::parse(&cluster.must("cat report.json && rm report.json"));
    assert_eq!(
        (outcome.status, &*report.verdict, &*report.layout()),
        (Some(124), "deadlock", layout),
        "{outcome:?}"
    );
}

#[test]
fn remote_ranks_are_found_and_their_deadlock_is_proven() {
    let Some(cluster) = cluster_with(RING) else {
        return;
    };
    let job = format!("{} -hosts n1,n2 -ppn 1 -n 2 ./app", launcher("mpirun"));
    assert_proven(&cluster, &job, "n1:0 n2:1");
    let (job, pid) = cluster.launch(2, &job);
    assert_ring(&cluster, &format!("whyhang attach {pid}"), "n1:0 n2:1");
    let from_rank = format!("scientist@n2: whyhang attach {}", job.rank(1));
    assert_ring(&cluster, &from_rank, "n1:0 n2:1");
}

#[test]
#[ignore = "soak"]
fn jobs_side_by_side_are_followed_through_their_trees_of_proxies() {
    let Some(cluster) = cluster_with(RING) else {
        return;
    };
    let cases = [
        ("mpirun", "login,n1,n2,n3", "login:0 n1:1 n2:2 n3:3"),
        ("mpiexec", "n4,n3,n2,n1", "n1:3 n2:2 n3:1 n4:0"),
    ];
    let jobs = cases.map(|(name, hosts, _)| {
        let options = format!("-branch-count 2 -hosts {hosts} -ppn 1 -n 4");
        cluster.launch(4, &format!("{} {options} ./app", launcher(name)))
    });
    cluster
        .run("whyhang attach")
        .assert_refused(&["2 MPI jobs"]);
    for ((job, pid), (_, hosts, layout)) in jobs.iter().zip(cases) {
        assert_ring(&cluster, &format!("whyhang attach {pid}"), layout);
        let last = hosts.rsplit(',').next().unwrap();
        let from_leaf = format!("scientist@{last}: whyhang attach {}", job.rank(3));
        assert_ring(&cluster, &from_leaf, layout);
    }
    cluster.await_no_trace();
}

#[test]
#[ignore = "soak"]
fn a_job_in_a_batch_script_is_found_and_proven() {
    let Some(cluster) = cluster_with(RING) else {
        return;
    };
    let (job, layout) = (
        format!("{} -n 3 ./app", launcher("mpirun")),
        "n1:0 n2:1 n3:2",
    );
    let id = cluster.submit("-N3 -n3", 3, &job);
    assert_ring(&cluster, &format!("whyhang attach --slurm {id}"), layout);
    for host in ["n1", "n3"] {
        assert_ring(
            &cluster,
            &format!("scientist@{host}: whyhang attach"),
            layout,
        );
    }
    cluster.must(&format!("scancel --full --signal=KILL {id}"));
    cluster.await_output("squeue --noheader", "");

    let run = "whyhang run --timeout 60 --grace 0 --format json --output report.json";
    let id = cluster.submit("-N3 -n3", 3, &format!("{run} -- {job}; echo status $?"));
    cluster.await_output(&format!("grep ^status slurm-{id}.out"), "status 124");
    let report = Report::parse(&cluster.must("cat report.json"));
    assert_eq!((&*report.verdict, &*report.layout()), ("deadlock", layout));
}

#[test]
#[ignore = "soak"]
fn where_no_shell_is_allowed_its_launcher_starts_the_agents() {
    let Some(cluster) = cluster_with(RING) else {
        return;
    };
    cluster.write(
        "gate",
        "#!/bin/bash\n[[ $* = *hydra_* ]] && exec ssh \"$@\"\nexit 1\n",
    );
    let options = "-hosts n1,n2 -bootstrap ssh -bootstrap-exec $HOME/gate -ppn 1 -n 2";
    let job = format!("{} {options} ./app", launcher("mpirun"));
    assert_proven(&cluster, &job, "n1:0 n2:1");
    let (_job, pid) = cluster.launch(2, &job);
    assert_ring(&cluster, &format!("whyhang attach {pid}"), "n1:0 n2:1");
}

#[test]
#[ignore = "soak"]
fn the_debugger_starts_a_job_and_joins_one() {
    let Some(cluster) = cluster_with(RING) else {
        return;
    };
    let job = format!("{} -hosts n1,n2 -ppn 2 -n 4 ./app", launcher("mpirun"));
    let commands = "-ex 'break exchange' -ex continue -ex 'print rank / 2'";
    let output = cluster
        .run(&format!("whyhang debug --batch {commands} -- {job}"))
        .stdout;
    for part in ["Breakpoint 1: ranks 0-3", "[0-1] 0\n[2-3] 1\n"] {
        assert!(output.contains(part), "{part:?} in {output}");
    }
    let (_job, pid) = cluster.launch(4, &job);
    let output = cluster.must(&format!("whyhang debug --batch -ex bt --attach {pid}"));
    assert!(output.contains("4 ranks on 2 hosts"), "{output}");
}
