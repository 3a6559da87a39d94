//! Jobs of schedulers other than Slurm. Grid Engine is real. PBS, LSF, Flux and PALS are the
//! stand-ins in `tests/schedulers/`, around real ranks.

use crate::RING;
use crate::support::*;

const APPLICATION: &str = "0b5c0de1-aaaa-4bbb-8ccc-0123456789ab";
const LAYOUT: &str = "n1:0-1 n2:2-3";

fn install(cluster: &Cluster, stand_in: &str, names: &[&str]) {
    let text = std::fs::read_to_string(repository("tests/schedulers").join(stand_in)).unwrap();
    for name in names {
        cluster.write(&format!("bin/{name}"), &text);
    }
}

fn with_pbs() -> Option<Cluster> {
    let cluster = Cluster::with_scheduler("none")?;
    install(&cluster, "queue.py", &["qstat", "qselect", "pbsnodes"]);
    install(&cluster, "daemon.py", &["palsd"]);
    Some(cluster)
}

/// Runs a daemon's command on n1 and n2, and waits for the two ranks of each.
fn start_on_both(cluster: &Cluster, command: &str) -> [Job; 2] {
    let start = |host| cluster.start(&format!("scientist@{host}: nice -n 19 {command}"));
    ["n1", "n2"].map(start).map(|mut daemon| {
        daemon.await_ranks(2);
        daemon
    })
}

#[track_caller]
fn assert_whole_ring(cluster: &Cluster, attach: &str) {
    let report = cluster.ring_report(attach);
    assert_eq!((report.size, &*report.layout()), (4, LAYOUT), "{attach}");
    assert!(report.gaps_about("size").is_empty(), "{attach}");
    report.assert_whole_stacks();
}

/// A bare `attach` says which job it has taken.
#[track_caller]
fn assert_takes(cluster: &Cluster, job: &str) {
    let outcome = cluster.run("whyhang attach --format json --samples 1");
    assert_eq!(
        outcome.complaints(),
        [format!("whyhang: this is your {job}")]
    );
    assert_eq!(Report::parse(&outcome.stdout).layout(), LAYOUT);
}

#[test]
fn grid_engine_jobs_are_found_by_their_ids() {
    let Some(cluster) = Cluster::with_scheduler("gridengine") else {
        return;
    };
    cluster
        .run("whyhang attach")
        .assert_refused(&["no running job in Grid Engine"]);
    let submit = |options: &str, mpi: Mpi, output: &str| {
        cluster.sandbox.build(mpi, RING, "");
        cluster.must(&format!("mv app app-{output}"));
        let launcher = mpi.launcher();
        let script = format!("nice -n 19 {launcher} -n 4 ./app-{output}\n");
        cluster.write("batch", &script);
        cluster.must(&format!(
            "qsub -cwd -j y -o {output} -pe mpi 4 {options} batch"
        ));
        cluster.await_output(&format!("grep -c ^ready {output}"), "4");
    };
    // Its hosts are whichever have the least load, in either order.
    let hosts_of = |attach: &str| {
        let report = cluster.ring_report(attach);
        assert_eq!((report.size, report.pids.len()), (4, 4), "{attach}");
        report.assert_whole_stacks();
        let layout = report.layout();
        let mut hosts = Vec::from_iter(layout.split(' ').map(|place| place[..2].to_owned()));
        hosts.sort();
        hosts.join(" ")
    };
    submit("-q all.q@n1,all.q@n2", Mpi::OpenMpi4, "first");
    assert_eq!(hosts_of("whyhang attach --job 1"), "n1 n2");
    assert_eq!(hosts_of("scientist@n2: whyhang attach"), "n1 n2");
    let outcome = cluster.run("whyhang attach --samples 1");
    assert_eq!(
        outcome.complaints(),
        ["whyhang: this is your Grid Engine job 1"]
    );

    submit("-t 3 -N 'a&b'", Mpi::Mpich, "second");
    assert_eq!(hosts_of("whyhang attach --job 2.3"), "n3 n4");
    cluster.run("whyhang attach").assert_refused(&[
        "2 running jobs",
        "whyhang attach --job 1",
        "2.3      2  a&b",
    ]);
    cluster.must("qsub -b y true");
    cluster
        .run("whyhang attach --job 3")
        .assert_refused(&["state qw"]);
    cluster
        .run("whyhang attach --job 99")
        .assert_refused(&["Grid Engine does not show job 99"]);
    cluster.await_no_trace();
}

#[test]
fn an_mpirun_that_leaves_its_pbs_or_lsf_job_by_ssh_is_followed() {
    let Some(cluster) = with_pbs() else { return };
    cluster.sandbox.build(Mpi::OpenMpi4, RING, "");
    // Open MPI passes neither scheduler's variables to n2.
    let variables = "PBS_JOBID=7[2].master LSB_JOBID=7 LSB_JOBINDEX=2";
    let mpirun = Cluster::mpirun(Mpi::OpenMpi4, &["n1", "n2"]);
    let mut job = cluster.start(&format!(
        "scientist@n1: env {variables} {mpirun} nice -n 19 ./app"
    ));
    job.await_ranks(4);

    // From the mpirun's own host, its hosts count, whichever the scheduler has given.
    cluster.write("jobs", "7[2] scientist running n1 ring\n");
    assert_whole_ring(&cluster, "scientist@n1: whyhang attach");

    let own = "7[2] scientist running n1,n2 ring\n";
    let others = "7[3] scientist running n3 ring\n8 scientist waiting - b\n9 root running n4 c\n";
    for scheduler in ["PBS", "LSF"] {
        cluster.write("jobs", own);
        assert_takes(&cluster, &format!("{scheduler} job 7[2]"));
        cluster.write("jobs", &format!("{own}{others}"));
        for (option, words) in [
            ("", "whyhang attach --job '7[2]'"),
            ("--job 7", "7[2], 7[3]"),
            ("--job 8", "attach while it runs"),
            ("--job 9", "another user's (root)"),
            ("--job 99", &format!("{scheduler} does not show job 99")),
            ("--job '7[3]'", "no rank of the job is on n3"),
            ("--job fA", "Flux (flux)"),
        ] {
            let outcome = cluster.run(&format!("whyhang attach {option}"));
            outcome.assert_refused(&[words]);
        }
        cluster.must("rm -f bin/pbsnodes");
        install(&cluster, "queue.py", &["bjobs"]);
    }
    let output = cluster.must("whyhang debug --job '7[2]' --batch -ex 'print size'");
    assert!(output.contains("[0-3] 4"), "{output}");
    cluster.await_no_trace();
}

#[test]
fn a_pals_application_is_found_from_its_job_its_mpiexec_and_a_rank() {
    let Some(cluster) = with_pbs() else { return };
    cluster.sandbox.build(Mpi::Mpich, RING, "");
    cluster.write("jobs", "7 scientist running n1,n2,n3 ring\n");
    let palsd = format!("palsd {APPLICATION} n1,n2 2 env PBS_JOBID=7.master ./app");
    let daemons = start_on_both(&cluster, &palsd);
    for id in ["7.master".into(), format!("7/{APPLICATION}")] {
        assert_whole_ring(&cluster, &format!("whyhang attach --job {id}"));
    }
    assert_whole_ring(&cluster, "scientist@n2: whyhang attach");

    let source = cluster.sandbox.fetch("tests/schedulers/pals_mpiexec.c");
    cluster.sandbox.must(&format!("cc -o mpiexec {source}"));
    let place = |rank: u32| {
        format!(
            "n{} {}",
            rank / 2 + 1,
            daemons[rank as usize / 2].rank(rank)
        )
    };
    let table = [0, 1, 2, 3].map(place).join(" ");
    for (host, job) in [("n1", "PBS_JOBID=7.master"), ("login", "")] {
        let mut mpiexec = cluster.start(&format!(
            "scientist@{host}: echo pid $$; {job} exec ./mpiexec {APPLICATION} {table}"
        ));
        let pid = mpiexec.await_line("pid ");
        mpiexec.await_line("listed");
        assert_whole_ring(&cluster, &format!("scientist@{host}: whyhang attach {pid}"));
    }
    cluster.await_no_trace();
}

#[test]
fn the_ranks_of_one_host_never_pass_for_a_pals_job_that_has_told_them_no_size() {
    let Some(cluster) = with_pbs() else { return };
    cluster.write("jobs", "7 scientist running n1,n2 a\n");
    cluster.write(
        "task",
        "#!/bin/sh\necho ready $PALS_RANKID $$\nexec sleep 999\n",
    );
    let rank = "env -u PMI_RANK -u PMI_SIZE PBS_JOBID=7.master ./task";
    let _daemons = start_on_both(&cluster, &format!("palsd {APPLICATION} n1,n2 2 {rank}"));
    // In the midst of its exec, a process shows no variables.
    cluster.await_output("root@master: pgrep -cfx 'sleep 999'", "4");
    let attach = |options: &str| {
        let attach = format!("scientist@n1: whyhang attach --samples 1 {options}");
        cluster.report_until(&attach, |_| true)
    };
    // The file of PALS has the size, and the ranks of a host that cannot be reached.
    let report = attach("");
    assert!(report.layout() == LAYOUT && report.gaps_about("size").is_empty());
    let report = attach("--rsh false");
    assert_eq!((report.size, &*report.layout()), (4, "n1:0-1"));
    report.assert_one_gap("stacks", "2-3", "n2");

    cluster.must("for host in n1 n2; do ssh $host rm '/tmp/apinfo-*'; done");
    for (options, layout, ranks) in [("", LAYOUT, "0-3"), ("--rsh false", "n1:0-1", "0-1")] {
        let report = attach(options);
        assert_eq!(report.layout(), layout);
        report.assert_one_gap("size", ranks, "more ranks");
    }
}

#[test]
fn run_finds_the_ranks_that_pals_starts_beside_it() {
    let Some(cluster) = with_pbs() else { return };
    cluster.write("jobs", "7 scientist running n1,n2 a\n");
    let program = "examples/c/collective_mismatch.c";
    cluster.sandbox.build(Mpi::Mpich, program, "");
    let variables = "$(env | grep -E '^(WHYHANG_|LD_PRELOAD|PBS_)')";
    let palsd = format!("nice -n 19 bin/palsd {APPLICATION} n1,n2 2 env {variables} ./app");
    cluster.write(
        "bin/mpiexec",
        &format!("#!/bin/bash\nfor host in n1 n2; do ssh $host {palsd} & done; wait\n"),
    );
    let outcome = cluster.run(
        "scientist@n1: PBS_JOBID=7.master whyhang run --timeout 60 --output r.json -- mpiexec ./app",
    );
    let report = Report::parse(&cluster.must("cat r.json"));
    assert_eq!((&*report.verdict, &*report.layout()), ("deadlock", LAYOUT));
    assert_eq!(report.blame(), ("collective-mismatch", "2"), "{outcome:?}");
    cluster.await_no_trace();
}

#[test]
fn a_flux_job_is_found_inside_its_batch_job() {
    let Some(cluster) = Cluster::with_scheduler("none") else {
        return;
    };
    install(&cluster, "queue.py", &["flux"]);
    install(&cluster, "daemon.py", &["flux-shell"]);
    install(&cluster, "flux-broker", &["flux-broker-0"]);
    cluster.sandbox.build(Mpi::Mpich, RING, "");
    // The system's instance knows only the batch job.
    cluster.write("jobs", "fA scientist running n1,n2 batch\n");
    let batch = "flux-shell ƒA n1,n2 1 flux-broker-0";
    let _daemons = start_on_both(&cluster, &format!("{batch} flux-shell ƒB n1,n2 2 ./app"));
    for attach in [
        "whyhang attach --job ƒA",
        "whyhang attach --job fA/fB",
        "scientist@n2: whyhang attach",
    ] {
        assert_whole_ring(&cluster, attach);
    }
    assert_takes(&cluster, "Flux job fA");

    // What `flux run` and `flux alloc` become.
    cluster.write("attach", "echo pid $$; sleep 999; exit\n");
    cluster.must("cp /bin/sh bin/flux-job");
    let mut launcher = cluster.start("scientist@n1: flux-job attach ƒA");
    for target in [launcher.await_line("pid "), String::new()] {
        assert_whole_ring(&cluster, &format!("scientist@n1: whyhang attach {target}"));
    }

    let _second = start_on_both(&cluster, &format!("{batch} flux-shell ƒC n1,n2 2 ./app"));
    cluster.run("whyhang attach --job fA").assert_refused(&[
        "2 MPI jobs",
        "--job JOB/STEP",
        "fA/fB",
        "fA/fC",
    ]);
    assert_whole_ring(&cluster, "whyhang attach --job fA/fC");
    cluster
        .run("whyhang run -- flux batch script")
        .assert_refused(&["flux batch only submits"]);
    cluster.await_no_trace();
}
