//! The findings of a plain `attach` are the same whichever way an MPI library is read.

use crate::support::*;

const LATE_FAULTS: &str = "tests/programs/late_faults.c";

/// The mode, the finding, its culprits, and words that it must hold.
type Case = (&'static str, &'static str, &'static str, &'static str);

const CASES: [Case; 7] = [
    (
        "receives",
        "receive-cycle",
        "0-1",
        "Rank 0 receives from rank 1, tag 7",
    ),
    ("sends", "send-cycle", "0-2", "to take 16,777,216 bytes"),
    (
        "probes",
        "receive-cycle",
        "0-2",
        "probe the rank above, tag 7",
    ),
    ("tag", "near-miss", "0-1", "but rank 1 sent tag 8"),
    ("root", "collective-mismatch", "2", "MPI_Bcast with root 0"),
    (
        "communicator",
        "collective-mismatch",
        "2",
        "(on MPI_COMM_WORLD)",
    ),
    ("leaver", "early-leaver", "2", "from rank 2, tag 7"),
];

fn assert_findings(stack: impl Into<MpiStack>, has_queues: bool) {
    let (stack, sandbox) = (stack.into(), Sandbox::new());
    sandbox.build(stack.mpi, LATE_FAULTS, "");
    for (mode, kind, culprits, words) in CASES {
        // Within a host, it buffers even these messages.
        if (stack.mpi, mode) == (Mpi::Intel, "sends") {
            continue;
        }
        let job = sandbox.launch(stack, 3, &format!("./app {mode}"));
        let options = format!("--samples 2 --interval 0.02 {}", job.process());
        let report = sandbox.attach_until(options, |report| {
            let is_in_mpi = |rank| (report.functions(rank).iter()).any(|it| it.starts_with("MPI_"));
            (0..3).all(is_in_mpi)
                && report.verdict == "stalled"
                && report.blame() == (kind, culprits)
        });
        let (found, gaps) = (report.findings[0].words(), report.gaps_about("queues"));
        assert!(found.contains(words), "{stack:?} {mode}: {found}");
        match has_queues {
            // A library may have let go of its queues in MPI_Finalize.
            true => assert!(
                gaps.is_empty() || mode == "leaver",
                "{stack:?} {mode}: {gaps:?}"
            ),
            false => assert!(
                gaps.len() == 1 && gaps[0].remedy.contains("whyhang run"),
                "{stack:?} {mode}: {gaps:?}"
            ),
        }
        sandbox.end_all();
    }
}

#[test]
fn stripped_mpich_gives_the_findings_of_ob1() {
    assert_findings(Mpi::Mpich, true);
}

#[test]
fn so_does_open_mpi_over_ucx() {
    assert_findings(Mpi::OpenMpi5.over(Transport::Ucx), true);
}

#[test]
fn so_do_the_arguments_alone() {
    assert_findings(Mpi::OpenMpi5.over(Transport::Libfabric), false);
}

#[test]
#[ignore = "soak"]
fn so_does_every_other_library_and_transport() {
    assert_findings(Mpi::OpenMpi4, true);
    assert_findings(Mpi::Intel, false);
    assert_findings(Mpi::OpenMpi4.over(Transport::Ucx), true);
    for mpi in [Mpi::Mpich5, Mpi::Mpich5Abi, Mpi::MpichWheel, Mpi::Mvapich] {
        for transport in [Transport::Default, Transport::Ucx, Transport::Libfabric] {
            assert_findings(mpi.over(transport), true);
        }
    }
}
