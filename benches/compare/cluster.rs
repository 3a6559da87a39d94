use std::time::Instant;

use crate::measure::{Goal, medians, row};
use crate::support::*;

pub fn beside_bare_srun() {
    println!("\n16 ranks on 4 Slurm hosts");
    let Some(cluster) = Cluster::up() else {
        return println!("  not measured: the cluster needs root");
    };
    cluster
        .sandbox
        .build(Mpi::OpenMpi4, "tests/programs/ring.c", "");
    let id = cluster.submit("-N4 -n16", 16, "srun --mpi=pmix ./app");
    let attach = format!("whyhang attach --slurm {id}");
    cluster.ring_report(&attach);
    let seconds = |command: &str| {
        let start = Instant::now();
        let output = cluster.must(command);
        assert!(
            !command.contains("attach") || output.contains("16 ranks on 4 hosts"),
            "{output}"
        );
        start.elapsed().as_secs_f64()
    };
    let bare = format!("srun --overlap --jobid {id} -N4 -n4 --mpi=none true");
    let mut each = vec![("spinning", String::new())];
    // On real hosts, each rank would have a core of its own.
    each.push(("stopped", format!("scancel --signal=STOP {id}.0")));
    for (state, change) in each {
        cluster.must(&change);
        let [entering, bare, one, four] =
            medians(|| ["true", &bare, &format!("{attach} --samples 1"), &attach].map(seconds));
        let [bare, one, four] = [bare, one, four].map(|time| time - entering);
        row(
            &format!("{state}: a bare srun --overlap"),
            bare,
            "s",
            Goal::None,
        );
        let bound = ((2.0 * bare + 0.3) * 100.0).round() / 100.0;
        row(
            &format!("{state}: attach --samples 1"),
            one,
            "s",
            Goal::AtMost(bound),
        );
        row(
            &format!("{state}: attach, which watches for 0.6 s"),
            four,
            "s",
            Goal::None,
        );
    }
}
