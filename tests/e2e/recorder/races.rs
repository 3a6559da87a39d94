//! Threads and children that meet in the recorder neither hang nor make its counts wrong.

use whyhang_model::{Peer, Rank};

use crate::support::*;

const RACING: &str = "tests/programs/racing.c";

#[test]
fn what_one_rank_has_sent_the_other_has_received() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::Mpich);
    // The whole program is in a library with a name like those of Open MPI's components.
    sandbox.build(mpi, RACING, "-shared -fPIC -o libmca_solver.so");
    sandbox.must("cc -o app $PWD/libmca_solver.so");
    for (mode, size) in [
        ("reused_request", 2),
        ("bridges", 2),
        ("callback", 2),
        ("dummy_tags", 3),
    ] {
        let program = mpi.job(size, &format!("./app {mode} wait"));
        let mut job = sandbox.start(&format!("whyhang run -- {program}"));
        job.await_ranks(size);
        sandbox.attach(format!("--samples 1 --save saved {}", job.process()));
        let saved = std::fs::File::open(sandbox.path("saved")).unwrap();
        let snapshot = whyhang_model::file::decode(saved).unwrap();
        let record = |rank| snapshot.records().find(|it| it.1.contains(rank)).unwrap().0;
        for (from, to) in [(Rank(0), Rank(1)), (Rank(1), Rank(0))] {
            assert!(
                record(from).complete && record(from).operations.is_empty(),
                "{mode}"
            );
            let channels = record(from).channels.iter();
            for ((object, peer), own) in
                channels.filter(|it| record(to).objects.contains_key(&it.0.0))
            {
                assert_eq!(peer.of(from), Peer::Rank(to));
                let theirs = record(to).channel(object, to, from).expect(mode);
                assert_eq!(own.sent, theirs.received, "{mode}");
            }
        }
        sandbox.must("touch go");
        assert_eq!(job.finish().status, Some(0));
        sandbox.must("rm go");
    }
}

#[test]
fn forked_children_exit_and_strict_synchronises_all_members_or_none() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::OpenMpi4);
    sandbox.build(mpi, RACING, "-rdynamic");
    for mode in ["forking", "many_groups", "bridges"] {
        let (outcome, _) = sandbox.run_watched("--strict", &mpi.job(2, &format!("./app {mode}")));
        assert_eq!(outcome.status, Some(0), "{mode}: {outcome:?}");
    }
}
