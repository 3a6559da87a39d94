//! A lost host costs a gap, and a lost launcher leaves nothing.

use crate::RING;
use crate::support::*;

pub const CUT_OFF: &str = "root@n3: nft 'add table inet cut; \
    add chain inet cut in { type filter hook input priority 0; policy drop; }; \
    add chain inet cut out { type filter hook output priority 0; policy drop; }'";
pub const RECONNECT: &str = "root@n3: nft flush ruleset";
const FREEZE: &str = "root@n3: kill -STOP -1";
const THAW: &str = "root@n3: kill -CONT -1";
/// It takes 10 s.
const LONG_LOOK: &str = "--format json --samples 100 --interval 0.1";

#[track_caller]
fn assert_n3_is_suspected(report: &Report, its_ranks: &str, others: &str) {
    assert_eq!(
        (&*report.verdict, report.blame()),
        ("stalled", ("silent-host", its_ranks)),
        "{report:#?}"
    );
    assert!(report.findings[0].summary.contains("n3"), "{report:#?}");
    assert_eq!(report.ranks_in("MPI_Recv"), others);
    report.assert_one_gap("stacks", its_ranks, "n3 did not answer");
}

/// Until the agent on n3 has taken a sample, which makes its sleeping ranks sleep anew.
fn await_sampling(cluster: &Cluster) {
    cluster.await_output("root@n3: pgrep -c whyhang-agent", "1");
    let naps = "root@n3: grep -h ^voluntary /proc/$(pgrep -o app)/status";
    let before = cluster.must(naps);
    eventually(|| {
        (cluster.must(naps) != before)
            .then_some(())
            .ok_or("not sampled".into())
    });
}

#[test]
fn a_slurm_node_that_is_frozen_is_named() {
    names_a_slurm_node(FREEZE, THAW, "--format json");
}

/// Slurm ends a step that has not started on all nodes after 10 s, and the look outlasts that.
#[test]
#[ignore = "soak"]
fn a_slurm_node_that_is_cut_off_is_named() {
    names_a_slurm_node(CUT_OFF, RECONNECT, LONG_LOOK);
}

fn names_a_slurm_node(fault: &str, cure: &str, options: &str) {
    let Some(cluster) = Cluster::up() else { return };
    cluster.sandbox.build(Mpi::OpenMpi4, RING, "");
    let id = cluster.submit("-N4", 4, "srun --mpi=pmix ./app");
    let attach = format!("whyhang attach --slurm {id}");
    cluster.ring_report(&attach);
    cluster.must(fault);
    let report = Report::parse(&cluster.must(&format!("{attach} --host-timeout 5 {options}")));
    assert_n3_is_suspected(&report, "2", "0-1,3");
    assert_eq!((report.gaps.len(), &*report.queues_read), (1, "0-1,3"));
    cluster.must(cure);
    assert_eq!(
        cluster.ring_report(&attach).blame(),
        ("receive-cycle", "0-3")
    );
    cluster.await_no_trace();
}

#[test]
fn a_host_that_is_slow_dead_or_loses_its_agent_is_named() {
    names_a_failing_host("root@n3: kill -KILL $(pgrep whyhang-agent)");
}

#[test]
#[ignore = "soak"]
fn a_host_that_freezes_during_a_look_is_named() {
    names_a_failing_host(FREEZE);
}

fn names_a_failing_host(during_a_look: &str) {
    let Some(cluster) = Cluster::up() else { return };
    cluster.sandbox.build(Mpi::Mpich, RING, "");
    let (_job, pid) = cluster.launch(
        4,
        &format!("{} ./app", Cluster::mpirun(Mpi::Mpich, &["n1", "n3"])),
    );
    let patient = format!("whyhang attach {pid}");
    let attach = format!("{patient} --host-timeout 4");
    cluster.ring_report(&patient);

    // A byte at a time, and never a whole message.
    cluster.write("slow", "#!/bin/bash\n[ $1 = n3 ] || exec ssh \"$@\"\nssh \"$@\" | while dd bs=1 count=1 status=none; do sleep 0.5; done\n");
    assert_n3_is_suspected(
        &cluster.ring_report(&format!("{attach} --rsh ./slow")),
        "2-3",
        "0-1",
    );

    cluster.await_no_trace();
    let mut look = cluster.start(&format!(
        "{attach} --format json --samples 50 --interval 0.1"
    ));
    await_sampling(&cluster);
    cluster.must(during_a_look);
    assert_n3_is_suspected(&Report::parse(&look.finish().stdout), "2-3", "0-1");
    cluster.must(THAW);
    // An agent that was frozen may still hold its ranks.
    cluster.await_no_trace();
    assert_eq!(cluster.ring_report(&patient).ranks_in("MPI_Recv"), "0-3");

    // With its address known, calls to the dead host get no answer at all.
    cluster.must("root@login: ip neighbour replace 10.77.0.3 lladdr 02:00:00:00:00:03 dev eth0");
    cluster.must("root@master: ip link delete to-n3; kill -KILL $(cat /run/cluster/n3.pid); rm /run/cluster/n3.pid");
    assert_n3_is_suspected(&cluster.ring_report(&attach), "2-3", "0-1");
    cluster.await_no_trace();
}

#[test]
fn under_run_a_frozen_host_is_a_stall_and_never_a_deadlock() {
    let Some(cluster) = Cluster::up() else { return };
    cluster.sandbox.build(Mpi::Mpich, RING, "");
    let mpirun = Cluster::mpirun(Mpi::Mpich, &["n1", "n3"]);
    // A standstill is reported as a stall only once, so that must come well after the freeze.
    let (mut job, pid) = cluster.spawn_unniced(&format!(
        "whyhang run --keep --host-timeout 4 --stall-after 10 --format json --output report.json -- {mpirun} ./app"
    ));
    job.await_ranks(4);
    let await_verdict = |verdict: &str| {
        (cluster.sandbox).await_report("report.json", |report| report.verdict == verdict)
    };
    await_verdict("deadlock");
    cluster.must(FREEZE);
    let report = cluster.ring_report(&format!("whyhang attach {pid} --host-timeout 4"));
    assert_n3_is_suspected(&report, "2-3", "0-1");
    assert_n3_is_suspected(&await_verdict("stalled"), "2-3", "0-1");
}

#[test]
fn agents_leave_when_the_launcher_dies_or_is_cut_off() {
    let Some(cluster) = Cluster::up() else { return };
    cluster.sandbox.build(Mpi::OpenMpi4, RING, "");
    let id = cluster.submit("-N3", 3, "srun --mpi=pmix ./app");
    cluster.must("cp bin/whyhang /tmp");
    // Over a shared step, and over ssh with a copy of the program.
    let looks = ["whyhang attach", "/tmp/whyhang attach --rsh ssh"]
        .map(|attach| format!("{attach} --slurm {id} --samples 100 --interval 1"));
    for look in &looks {
        let (_look, pid) = cluster.spawn_unniced(look);
        await_sampling(&cluster);
        cluster.must(&format!("kill -KILL {pid}"));
        cluster.await_no_trace();
    }

    let looks = looks.map(|look| cluster.spawn_unniced(&look));
    cluster.await_output("root@n3: pgrep -c whyhang-agent", "2");
    cluster.must(CUT_OFF);
    cluster.await_output("root@n3: pgrep -c whyhang-agent", "0");
    cluster.must(RECONNECT);
    looks
        .iter()
        .for_each(|(_, pid)| drop(cluster.must(&format!("kill {pid}"))));
    cluster.await_no_trace();
    let report = cluster.ring_report(&format!("whyhang attach --slurm {id}"));
    assert_eq!(report.blame(), ("receive-cycle", "0-2"));
}
