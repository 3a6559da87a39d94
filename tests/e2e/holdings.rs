//! What a culprit still holds, and the names of communicators and windows.

use crate::support::*;

const SOURCE: &str = "tests/programs/holdings.c";

fn at(mark: &str) -> String {
    format!(
        "at holdings.c:{}",
        line_of(SOURCE, &format!("/* {mark} */"))
    )
}

#[test]
fn a_culprits_locks_and_requests_are_listed_and_a_communicator_has_one_name() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::OpenMpi4);
    sandbox.build(mpi, SOURCE, "");
    let program = mpi.job(3, "--mca osc pt2pt ./app hoard");
    let mut job = sandbox.start(&format!("whyhang run -- {program}"));
    job.await_ranks(3);
    let report = sandbox.attach_until(job.process(), |report| {
        report.blame() == ("outside-mpi", "1")
            && report.is_in(1, "pause")
            && report.ranks_in("MPI_Recv") == "0,2"
    });
    let window = format!("the window made by MPI_Win_create {}", at("created"));
    let split = format!("the communicator made by MPI_Comm_split {}", at("split"));
    let evidence = &report.findings[0].evidence;
    for line in [
        format!(
            "Rank 1 still holds a shared lock for rank 2 on {window}, taken {}.",
            at("locked")
        ),
        format!(
            "Rank 1 has not completed an MPI_Ibarrier call on {split}, begun {}.",
            at("begun")
        ),
        format!(
            "Rank 1 has not completed 2 receives from ranks 0,2 on {split}, begun {}.",
            at("received")
        ),
    ] {
        assert!(evidence.contains(&line), "{line} {evidence:#?}");
    }
    let queued = Message::lines(&report.messages);
    assert_eq!(
        queued.iter().filter(|it| it.contains(&split)).count(),
        4,
        "{queued:#?}"
    );
}
