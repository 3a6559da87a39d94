//! Traces on hosts that share no temporary folder.

use super::*;

fn check_on(cluster: &Cluster, setting: &str, launcher: &str) {
    let outcome = cluster.run(&format!("{setting} {CHECK} -- {launcher} ./app faults"));
    let text = cluster.must("cat report.json && rm report.json");
    let checked = Checked {
        outcome,
        report: Report::parse(&text),
        json: serde_json::from_str(&text).unwrap(),
    };
    checked.assert_is(123, "unsafe");
    checked.assert_has_faults(&FAULTS);
    assert!(
        checked.json["check"]["complete"] == true && checked.report.hosts.len() > 1,
        "{text}"
    );
}

#[test]
#[ignore = "soak"]
fn under_srun_and_in_a_shared_folder_all_ranks_are_checked() {
    let Some(cluster) = Cluster::up() else { return };
    let mpi = Mpi::OpenMpi4;
    cluster.sandbox.build(mpi, CHECKED, "");
    // Slurm chooses the hosts, so their agents come after the ranks.
    check_on(&cluster, "", &format!("{} -N4", Cluster::srun(mpi)));
    check_on(
        &cluster,
        "TMPDIR=$PWD",
        &Cluster::mpirun(mpi, &["n1", "n2"]),
    );
    cluster.await_no_trace();
}

#[test]
fn the_traces_of_all_hosts_are_checked_together_and_removed() {
    let Some(cluster) = Cluster::with_scheduler("none") else {
        return;
    };
    cluster.sandbox.build(Mpi::OpenMpi4, CHECKED, "");
    let launcher = Cluster::mpirun(Mpi::OpenMpi4, &["n1", "n2"])
        .replace(":2", ":1")
        .replace("-n 4", "-n 2");
    check_on(&cluster, "TMPDIR=/tmp", &launcher);
    cluster.await_no_trace();
}
