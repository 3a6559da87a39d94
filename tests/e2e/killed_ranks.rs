//! A rank that ends without a word is named, with its cause, although the others follow at once.

use crate::support::*;

const KILLED: &str = "tests/programs/killed.c";

/// Before Linux 6.15, a status is lost if the launcher is quicker to take it.
fn keeps_statuses() -> bool {
    procfs::sys::kernel::Version::current().unwrap() >= procfs::sys::kernel::Version::new(6, 15, 0)
}

#[test]
fn sigkill_is_reported_with_the_last_call_and_the_memorys_growth() {
    for mpi in Mpi::DEBIAN {
        let sandbox = Sandbox::new();
        sandbox.build(mpi, KILLED, "");
        let (_, report) = sandbox.run_watched("", &mpi.job(3, "./app grows"));
        assert_eq!(
            (&*report.verdict, report.blame()),
            ("crash", ("lost-rank", "1")),
            "{report:?}"
        );
        assert_eq!(report.site(1), Some(("killed.c", line_of(KILLED, "@last"))));
        let Finding {
            summary, evidence, ..
        } = &report.findings[0];
        assert!(
            summary.contains("SIGKILL") || !keeps_statuses(),
            "{summary}"
        );
        assert!(!summary.contains("memory"), "{summary}");
        assert!(evidence[0].contains("after MPI_Bcast"), "{evidence:?}");
        assert!(
            evidence[1].starts_with("The memory of rank 1 grew"),
            "{evidence:?}"
        );
    }
}

#[test]
fn other_silent_ends_get_their_rank_and_cause() {
    for mpi in Mpi::DEBIAN {
        let sandbox = Sandbox::new();
        sandbox.build(mpi, KILLED, "");
        for (number, name) in [(9, "SIGKILL"), (15, "SIGTERM")]
            .into_iter()
            .filter(|_| keeps_statuses())
        {
            let (_, report) = sandbox.run_watched("", &mpi.job(3, &format!("./app {number}")));
            assert_eq!(report.blame(), ("lost-rank", "1"), "{mpi:?} {report:?}");
            assert!(report.findings[0].summary.contains(name), "{report:?}");
        }
        let (_, report) = sandbox.run_watched("", &mpi.job(3, "./app _exit"));
        assert_eq!(report.blame(), ("early-leaver", "1"), "{mpi:?} {report:?}");
        assert_eq!(report.site(1), Some(("killed.c", line_of(KILLED, "@exit"))));
    }
}

/// With more ranks than processors, those that Hydra kills are often gone before the first one.
fn name_the_first_to_die(rounds: u32) {
    let sandbox = Sandbox::new();
    sandbox.build(Mpi::Mpich, KILLED, "");
    for _ in 0..rounds {
        let (_, report) = sandbox.run_watched("", &Mpi::Mpich.job(4, "./app 9"));
        assert_eq!(report.blame(), ("lost-rank", "1"), "{report:?}");
    }
}

#[test]
fn the_first_to_die_is_named_although_it_is_the_last_to_be_gone() {
    name_the_first_to_die(2);
}

#[test]
#[ignore = "soak"]
fn it_is_named_every_time() {
    name_the_first_to_die(8);
}
