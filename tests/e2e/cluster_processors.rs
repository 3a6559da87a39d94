//! A real Slurm, one of whose nodes claims to have another processor. `arm/hosts.rs` has a real one.

use crate::RING;
use crate::support::*;

#[test]
#[ignore = "soak"]
fn srun_starts_the_build_for_a_node_and_one_without_it_is_no_suspect() {
    let Some(cluster) = Cluster::up() else { return };
    cluster.sandbox.build(Mpi::OpenMpi4, RING, "");
    let id = cluster.submit("-N2", 2, "srun --mpi=pmix ./app");
    let attach = format!("whyhang attach --slurm {id}");
    cluster.ring_report(&attach);
    cluster.write(
        "uname",
        "#!/bin/sh\n[ $1 = -m ] && echo aarch64 || hostname\n",
    );
    cluster.must("root@n2: mount --bind uname /usr/bin/uname");

    let report = cluster.ring_report(&attach);
    report.assert_one_gap("stacks", "1", "the processor of n2 is aarch64");
    assert!(report.gaps[0].remedy.contains("whyhang-aarch64"));
    assert!(report.findings.iter().all(|it| it.kind != "silent-host"));

    cluster.write(
        "bin/whyhang-aarch64",
        "#!/bin/sh\necho $1 $2 >>~/starts; exec ~/bin/whyhang \"$@\"\n",
    );
    assert_eq!(
        cluster.ring_report(&attach).blame(),
        ("receive-cycle", "0-1")
    );
    assert!(cluster.must("cat starts").contains("agent --call"));
    cluster.await_no_trace();
}

#[test]
#[ignore = "soak"]
fn the_loader_finds_the_recorder_by_its_platform_where_slurm_has_both_kinds() {
    let Some(cluster) = Cluster::up() else { return };
    cluster.sandbox.build(Mpi::OpenMpi4, RING, "");
    let preload = "whyhang run -- srun printenv LD_PRELOAD";
    assert!(!cluster.must(preload).contains("$PLATFORM"));
    cluster.write(
        "bin/scontrol",
        "#!/bin/sh\n/usr/bin/scontrol \"$@\" | sed /=n4/s/x86_64/aarch64/\n",
    );
    assert!(cluster.must(preload).contains("$PLATFORM"));

    let mpirun = Cluster::mpirun(Mpi::OpenMpi4, &["n1", "n2"]);
    cluster.write("script", &format!("#!/bin/sh\n{mpirun} ./app\n"));
    // With that word, whyhang asks Slurm in both cases.
    for job in ["srun --mpi=pmix -N2 ./app", "./script srun"] {
        let outcome = cluster.run(&format!("whyhang run --timeout 60 --grace 0 -- {job}"));
        assert!(outcome.stderr.contains("Deadlock"), "{outcome:?}");
        assert!(!outcome.stderr.contains("ld.so"), "{outcome:?}");
    }
}
