//! The members of communicators and epochs are found without a search.

use crate::support::*;

const SHUFFLED: &str = "tests/programs/shuffled.c";

#[test]
fn members_are_right_and_open_mpi_is_not_made_to_search() {
    // With a daemon for each of two loopback addresses, half of the ranks are only placeholders.
    let two_daemons = format!(
        "{} --mca plm_rsh_agent $PWD/here --mca btl self,tcp --mca osc pt2pt --mca rtc ^hwloc \
         -H 127.0.0.2:2,127.0.0.3:2",
        Mpi::OpenMpi4.launcher()
    );
    for (mpi, launcher, searches) in [
        (Mpi::OpenMpi4, two_daemons, 1),
        (Mpi::OpenMpi5, Mpi::OpenMpi5.launcher(), 1),
        (Mpi::Mpich, Mpi::Mpich.launcher(), 0),
    ] {
        let sandbox = Sandbox::new();
        sandbox.must(
            r#"printf '%s\n' '#!/bin/sh' 'mkdir -p "$HOME/$1"; export TMPDIR=$HOME/$1; shift' \
                 'exec sh -c "$*"' > here; chmod +x here"#,
        );
        sandbox.build(
            mpi,
            SHUFFLED,
            "-DCOUNTER -shared -fPIC && mv app counter.so",
        );
        sandbox.build(mpi, SHUFFLED, "-Wl,--no-as-needed $PWD/counter.so");
        let (outcome, report) = sandbox.run_watched("", &format!("nice {launcher} -n 4 ./app"));
        let first = &report.findings[0];
        assert_eq!(
            (
                &*report.verdict,
                &*first.culprits,
                &*first.waiting,
                outcome.stdout.matches("searched").count()
            ),
            ("deadlock", "0,3", "1-2", searches),
            "{mpi:?} {outcome:?}"
        );
    }
}
