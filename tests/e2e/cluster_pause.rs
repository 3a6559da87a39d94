//! A network that pauses and comes back ends no job.

use std::thread::sleep;
use std::time::Duration;

use crate::cluster_faults::{CUT_OFF, RECONNECT};
use crate::support::*;

/// whyhang's own links, from the login node, stay up.
const PART_FROM_N1: &str = "root@n3: nft 'add table inet cut; \
    add chain inet cut in { type filter hook input priority 0; }; \
    add rule inet cut in ip saddr 10.77.0.1 drop'";

fn start(cluster: &Cluster, mpi: Mpi, rounds: u32) -> Job {
    cluster
        .sandbox
        .build(mpi, "tests/programs/first_contact.c", "");
    let mpirun = Cluster::mpirun(mpi, &["n1", "n3"])
        .replace(":2", "")
        .replace("-n 4", "-n 2");
    let options = "--grace 0 --stall-after 2 --format json --output stall.json";
    cluster.must("rm -f go stall.json");
    let (mut job, _) =
        cluster.spawn_unniced(&format!("whyhang run {options} -- {mpirun} ./app {rounds}"));
    job.await_ranks(2);
    job
}

#[test]
fn sends_that_wait_for_a_connection_are_no_send_cycle() {
    let Some(cluster) = Cluster::up() else { return };
    let mut job = start(&cluster, Mpi::OpenMpi4, 1);
    cluster.must(PART_FROM_N1);
    cluster.must("touch go");
    // A slow start may have been reported as a stall before.
    let is_sending = |report: &Report| report.ranks_in("MPI_Send") == "0-1";
    let report = cluster.sandbox.await_report("stall.json", is_sending);
    assert_eq!(report.verdict, "stalled");
    assert!(
        report.findings[0].evidence.concat().contains("TCP"),
        "{report:#?}"
    );
    cluster.must(RECONNECT);
    let outcome = job.finish();
    assert_eq!(outcome.status, Some(0), "{outcome:?}");
}

#[test]
#[ignore = "soak"]
fn a_pause_of_half_a_minute_at_first_contact_or_later() {
    let Some(cluster) = Cluster::up() else { return };
    for (mpi, fault, is_first) in [
        (Mpi::OpenMpi4, PART_FROM_N1, true),
        (Mpi::OpenMpi4, PART_FROM_N1, false),
        (Mpi::OpenMpi4, CUT_OFF, true),
        (Mpi::OpenMpi5, PART_FROM_N1, true),
        (Mpi::OpenMpi5, CUT_OFF, false),
    ] {
        let mut job = start(&cluster, mpi, 3000);
        if is_first {
            cluster.must(fault);
            cluster.must("touch go");
        } else {
            cluster.must("touch go; sleep 0.5");
            cluster.must(fault);
        }
        sleep(Duration::from_secs(30));
        cluster.must(RECONNECT);
        let outcome = job.finish();
        assert_eq!(
            outcome.status,
            Some(0),
            "{mpi:?} {fault} {is_first}: {outcome:?}"
        );
    }
}
