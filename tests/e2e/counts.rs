//! Counts and neighbours of collective calls; partitioned requests, `MPI_Isendrecv` and persistent
//! collectives.

use std::collections::BTreeSet;

use whyhang_analysis::waits::counts::CountComparer;

use crate::support::*;

const COUNTS: &str = "tests/programs/counts.c";
const REQUESTS: &str = "tests/programs/requests.c";

fn built(mpi: Mpi, source: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.build(mpi, source, "");
    sandbox
}

#[track_caller]
fn assert_points_to(report: &Report, source: &str, mark: &str) {
    let line = Some(line_of(source, &format!("/* {mark} */")));
    let sites = &report.findings[0].sites;
    assert!(
        sites.iter().any(|site| site.line == line),
        "{mark} {report:#?}"
    );
}

#[track_caller]
fn assert_says(report: &Report, words: &str) {
    let summary = &report.findings[0].summary;
    assert!(summary.contains(words), "{summary}");
}

fn mismatches_are_found(mpi: Mpi, modes: &[&str]) {
    let sandbox = built(mpi, COUNTS);
    let made = format!(
        "made by MPI_Comm_split at counts.c:{}",
        line_of(COUNTS, "/* reversed */")
    );
    let cases = [
        (
            "unsent",
            "0,2",
            "rank 0 expects 20 bytes from rank 2, which sends 0",
            "exchanged",
        ),
        (
            "ungathered",
            "1,3",
            "rank 1 expects 8 bytes from rank 3, which sends 0",
            "gathered",
        ),
        (
            "undeclared",
            "1-2",
            "rank 2 expects 12 bytes from rank 1, which has not declared",
            "declared",
        ),
    ];
    for (mode, culprits, words, mark) in cases.into_iter().filter(|it| modes.contains(&it.0)) {
        let program = mpi.job(4, &format!("./app {mode}"));
        let mut job = sandbox.start(&format!("whyhang run --keep -- {program}"));
        job.await_ranks(4);
        let report = sandbox.attach_until(job.process(), |it| it.blame().0 == "count-mismatch");
        assert_eq!(report.blame().1, culprits);
        assert_says(&report, words);
        assert_says(&report, if mode == "unsent" { &made } else { "" });
        assert_points_to(&report, COUNTS, mark);
        sandbox.end_all();
    }
}

#[test]
fn counts_and_neighbours_that_disagree_are_named() {
    mismatches_are_found(Mpi::Mpich, &["unsent", "ungathered", "undeclared"]);
}

#[test]
#[ignore = "soak"]
fn neighbours_that_disagree_are_named_on_open_mpi() {
    mismatches_are_found(Mpi::OpenMpi4, &["undeclared"]);
    mismatches_are_found(Mpi::OpenMpi5, &["undeclared"]);
}

#[test]
#[ignore = "soak"]
fn counts_and_neighbours_are_compared_under_the_standard_abi() {
    mismatches_are_found(Mpi::Mpich5Abi, &["unsent", "ungathered", "undeclared"]);
}

#[test]
fn a_truncation_in_a_collective_has_both_ends() {
    let mpi = Mpi::Mpich;
    let (_, report) = built(mpi, COUNTS).run_watched("", &mpi.job(4, "./app truncated"));
    assert_eq!((&*report.verdict, report.blame().1), ("crash", "0,2"));
    assert_says(
        &report,
        "rank 0 expects 8 bytes from rank 2, which sends 36",
    );
}

#[test]
fn the_counts_of_correct_calls_are_all_known_and_agree() {
    for mpi in Mpi::DEBIAN {
        let sandbox = built(mpi, COUNTS);
        let mut job = sandbox.start(&format!("whyhang run -- {}", mpi.job(4, "./app correct")));
        job.await_ranks(4);
        sandbox.attach(format!("--samples 1 --save job.whyhang {}", job.process()));
        let saved = std::fs::read(sandbox.path("job.whyhang")).unwrap();
        let snapshot = whyhang_model::file::decode(&saved[..]).unwrap();
        let calls = snapshot
            .counts
            .keys()
            .map(|it| (it.object, it.first, it.call.name()));
        let (calls, comparer) = (BTreeSet::from_iter(calls), CountComparer::new(&snapshot));
        assert_eq!(calls.len(), 19, "{mpi:?} {calls:?}");
        for (object, number, call) in calls {
            assert!(comparer.agree(object, number), "{mpi:?} {call} {number}");
        }
    }
}

fn faulty_requests_are_proven(mpi: Mpi) {
    let sandbox = built(mpi, REQUESTS);
    for (mode, blame, words, mark) in [
        (
            "unready",
            ("unready-partition", "2"),
            "rank 2 never marked partition 4 ready",
            Some("partitioned"),
        ),
        (
            "unstarted",
            ("collective-mismatch", "1"),
            "rank 1 did not start",
            Some("persistent"),
        ),
        ("wrong_tag", ("near-miss", "0,2"), "rank 2 sent tag 8", None),
    ] {
        // The program has its partitioned transfers only with MPICH.
        if mode == "unready" && !matches!(mpi, Mpi::Mpich) {
            continue;
        }
        let (_, report) = sandbox.run_watched("--grace 0", &mpi.job(3, &format!("./app {mode}")));
        assert_eq!(
            (&*report.verdict, report.blame()),
            ("deadlock", blame),
            "{report:#?}"
        );
        assert_says(&report, words);
        mark.into_iter()
            .for_each(|mark| assert_points_to(&report, REQUESTS, mark));
    }
}

fn slow_requests_run_to_their_end(mpi: Mpi) {
    let job = mpi.job(3, "./app correct");
    built(mpi, REQUESTS).must(&format!("whyhang run --grace 0 --timeout 60 -- {job}"));
}

#[test]
fn requests_that_are_matched_ahead_take_part_in_proofs() {
    faulty_requests_are_proven(Mpi::Mpich);
}

#[test]
fn such_requests_of_a_slow_rank_prove_nothing() {
    slow_requests_run_to_their_end(Mpi::Mpich);
}

#[test]
#[ignore = "soak"]
fn such_requests_are_understood_on_open_mpi_5() {
    faulty_requests_are_proven(Mpi::OpenMpi5);
    slow_requests_run_to_their_end(Mpi::OpenMpi5);
}
