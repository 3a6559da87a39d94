//! Programs that start MPI through sessions, with or without `MPI_Init`.

use crate::support::*;

const PROGRAM: &str = "tests/programs/sessions.c";

/// A mode, the finding's kind and culprits, and the mark of a line at which ranks wait.
type Fault = (&'static str, &'static str, &'static str, &'static str);

const CYCLE: Fault = ("cycle", "receive-cycle", "0-3", "cycle");
const ABSENT: Fault = ("absent", "communicator-creation", "1", "create");
/// Two pairs of ranks wait for each other.
const INTER: Fault = ("inter", "receive-cycle", "0-3", "inter");
const WORLD_FIRST: Fault = ("world_first", "collective-mismatch", "1", "sum");
const WORLD_LATER: Fault = ("world_later", "collective-mismatch", "1", "sum");
/// Open MPI's `MPI_Session_finalize` does not wait, so there the rank exits.
const LEAVER: Fault = ("leaver", "early-leaver", "1", "sum");

fn built(mpi: Mpi) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.build(mpi, PROGRAM, "-fno-crossjumping");
    sandbox
}

fn are_proven(mpi: Mpi, faults: &[Fault]) {
    let sandbox = built(mpi);
    for &(mode, kind, culprits, mark) in faults {
        let (outcome, report) = sandbox.run_watched("", &mpi.job(4, &format!("./app {mode}")));
        assert_eq!(
            (&*report.verdict, report.blame()),
            ("deadlock", (kind, culprits)),
            "{mpi:?} {mode} {outcome:?}"
        );
        let (first, line) = (&report.findings[0], line_of(PROGRAM, &format!("@{mark}.")));
        assert!(first.points_to("sessions.c", line), "{mpi:?} {first:#?}");
        assert!(!first.words().contains("MPI_Finalize"), "{first:#?}");
    }
}

fn finish(mpi: Mpi, options: &str, modes: &[&str]) {
    let sandbox = built(mpi);
    for mode in modes {
        let (outcome, report) = sandbox.run_watched(options, &mpi.job(3, &format!("./app {mode}")));
        assert_eq!(
            (outcome.status, &*report.verdict, &*outcome.stdout),
            (Some(0), "finished", "3\n"),
            "{mpi:?} {mode} {outcome:?}"
        );
    }
}

#[test]
fn hangs_are_proven_without_mpi_init() {
    are_proven(Mpi::Mpich, &[LEAVER]);
    are_proven(Mpi::OpenMpi5, &[ABSENT]);
}

#[test]
fn a_rank_that_has_a_session_left_has_not_finalized() {
    finish(Mpi::Mpich, "--strict", &["outlives"]);
}

#[test]
#[ignore = "soak"]
fn every_use_of_sessions_is_understood_on_every_library() {
    for mpi in [Mpi::Mpich, Mpi::OpenMpi5, Mpi::Mpich5, Mpi::Mpich5Abi] {
        are_proven(mpi, &[CYCLE, ABSENT, INTER, WORLD_FIRST, WORLD_LATER]);
        if !mpi.is_open_mpi() {
            are_proven(mpi, &[LEAVER]);
        }
        finish(mpi, "", &["several", "outlives"]);
        finish(mpi, "--strict", &["plain"]);
        let (_, report) = built(mpi).run_watched("", &mpi.job(2, "./app error"));
        assert_eq!(report.blame(), ("mpi-error", "1"), "{mpi:?}");
        assert!(report.findings[0].summary.contains("dest is 2"), "{mpi:?}");
    }
}
