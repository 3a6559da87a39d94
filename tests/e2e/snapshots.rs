//! Saving a snapshot, and reporting from it.

use std::os::unix::fs::MetadataExt;

use crate::support::*;
use crate::{RING, odd_rank, settled};

#[test]
fn a_snapshot_gives_the_same_report_without_the_job_or_its_files() {
    let sandbox = Sandbox::new();
    let job = odd_rank(&sandbox, Mpi::OpenMpi4, "", "inlined");
    settled(&sandbox, &job, "MPI_Recv");
    sandbox.must("echo old > 0; chmod 644 0; ln 0 reader");
    let forms = ["", "--full", "--format json"].into_iter().enumerate();
    let live = forms.map(|(name, form)| {
        (
            name,
            form,
            sandbox.must(&format!(
                "whyhang attach {} {form} --save {name}",
                job.process()
            )),
        )
    });
    let live: Vec<_> = live.collect();
    job.process().signal(nix::sys::signal::Signal::SIGTERM);
    sandbox.must("rm app odd_rank.c");
    assert!(live[0].2.contains("| MPI_Recv(&value"), "{}", live[0].2);
    for (name, form, text) in live {
        assert_eq!(sandbox.must(&format!("whyhang report {form} {name}")), text);
    }
    assert_eq!(sandbox.path("0").metadata().unwrap().mode() & 0o777, 0o600);
    assert_eq!(
        sandbox.must("cat reader"),
        "old\n",
        "the file is replaced, not rewritten"
    );
}

#[test]
fn the_ranks_of_a_real_ring_fold_into_few_states() {
    let sandbox = Sandbox::new();
    sandbox.build(Mpi::OpenMpi4, RING, "");
    let (_, report) = sandbox.run_watched("--save saved", &Mpi::OpenMpi4.job(16, "./app"));
    assert_eq!(
        (&*report.verdict, report.blame()),
        ("deadlock", ("receive-cycle", "0-15"))
    );
    let saved = std::fs::File::open(sandbox.path("saved")).unwrap();
    let snapshot = whyhang_model::file::decode(saved).unwrap();
    // The last rank wraps round, and a busy machine may not give every rank its turn.
    assert!(
        (2..=3).contains(&snapshot.states.len()),
        "{:#?}",
        snapshot.states
    );
    assert_eq!((snapshot.messages.len(), snapshot.objects.len()), (2, 1));
}
