//! `--strict` hangs a program that relies on buffering, and no other.

use crate::support::*;

const SENDS: &str = "tests/programs/strict_sends.c";

#[test]
fn sends_that_are_cancelled_freed_or_persistent_end_as_they_would() {
    for mpi in Mpi::ALL.into_iter().chain([Mpi::MpichCh3, Mpi::Mpich5Abi]) {
        let sandbox = Sandbox::new();
        sandbox.build(mpi, SENDS, "");
        let (outcome, report) = sandbox.run_watched("--strict", &mpi.job(2, "./app"));
        assert_eq!(
            (outcome.status, &*report.verdict, &*outcome.stdout),
            (Some(0), "finished", "done\ndone\n"),
            "{mpi:?} {outcome:?}"
        );
    }
}

#[test]
fn a_wait_that_relies_on_buffering_is_a_deadlock() {
    rely_on_buffering(&[Mpi::OpenMpi4]);
}

#[test]
#[ignore = "soak"]
fn such_a_wait_is_a_deadlock_on_mpich_too() {
    rely_on_buffering(&[Mpi::Mpich]);
}

fn rely_on_buffering(libraries: &[Mpi]) {
    for &mpi in libraries {
        let sandbox = Sandbox::new();
        sandbox.build(mpi, SENDS, "");
        for way in ["immediate", "persistent"] {
            let job = mpi.job(2, &format!("./app {way}"));
            assert_eq!(sandbox.must(&job), "done\ndone\n");
            let (outcome, report) = sandbox.run_watched("--strict", &job);
            assert_eq!(report.verdict, "deadlock", "{mpi:?} {way} {outcome:?}");
            let wait = Some(line_of(SENDS, "@wait"));
            let sites = &report.findings[0].sites;
            assert!(sites.iter().any(|site| site.line == wait), "{sites:?}");
        }
    }
}
