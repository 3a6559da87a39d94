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

#[test]
fn a_file_that_is_no_whole_snapshot_is_refused() {
    let sandbox = Sandbox::new();
    let sleeper = sandbox.start("sleep 999");
    sandbox.attach(format!(
        "--samples 1 --save good --pids {}",
        sleeper.process()
    ));
    let change = |at| {
        format!("cp good bad; printf '\\x63' | dd of=bad bs=1 seek={at} conv=notrunc status=none")
    };
    sandbox
        .run("whyhang report good --output ./good")
        .assert_refused(&["overwrite"]);
    sandbox
        .run("whyhang attach --save new --output ./new")
        .assert_refused(&["overwrite"]);
    for (make, words) in [
        ("true".to_owned(), "No such file"),
        ("head -c -1 good > bad".to_owned(), "cut off"),
        ("head -c 5 good > bad".to_owned(), "cut off"),
        ("echo '{}' > bad".to_owned(), "not a whyhang snapshot"),
        (change(12), "upgrade whyhang"),
        (change(28), "damaged"),
        ("tr -d '\\r' < good > bad".to_owned(), "binary mode"),
        ("ln -sf /dev/zero bad".to_owned(), "not a whyhang snapshot"),
    ] {
        sandbox
            .run(&format!("{make}; whyhang report bad"))
            .assert_refused(&[words]);
    }
}

/// The aggregator's tests compare the reports of all saved snapshots.
#[test]
fn the_report_command_prints_the_recorded_report_of_a_saved_snapshot() {
    let sandbox = Sandbox::new();
    let path = repository("tests/snapshots/lock_order-mpich.whyhang");
    for (format, extension) in [("text", "txt"), ("json", "json")] {
        let report = sandbox.must(&format!(
            "whyhang report --format {format} '{}'",
            path.display()
        ));
        assert_eq!(
            report,
            std::fs::read_to_string(path.with_extension(extension)).unwrap()
        );
    }
}
