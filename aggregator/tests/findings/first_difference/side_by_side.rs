//! The table of each group's calls.

use serde_json::json;
use whyhang_aggregator::{Detail, Report};

use super::programs::*;
use super::{ENERGY, healthy, with_step};

fn full_text(snapshot: &whyhang_model::Snapshot) -> String {
    anstream::adapter::strip_str(&Report::new(snapshot, Detail::Full).text()).to_string()
}

#[test]
fn loops_are_folded_and_the_first_difference_is_marked() {
    let snapshot = with_odd_rank(with_step(7, &[ENERGY]), healthy());
    let expected = "\
Collective calls on MPI_COMM_WORLD
  call         rank 1                             ranks 0,2-3
  1-14 x 7   | MPI_Allreduce  sweep app.c:9       MPI_Allreduce  sweep app.c:9
             | MPI_Allreduce  energy app.c:15     MPI_Allreduce  energy app.c:15
> 15           MPI_Allreduce  energy app.c:15     MPI_Allreduce  sweep app.c:9
  16           MPI_Allreduce  sweep app.c:9       MPI_Allreduce  energy app.c:15
  17           MPI_Allreduce  energy app.c:15     MPI_Allreduce  sweep app.c:9
  18-39 x 11 | MPI_Allreduce  sweep app.c:9       MPI_Allreduce  energy app.c:15
             | MPI_Allreduce  energy app.c:15     MPI_Allreduce  sweep app.c:9
  40           MPI_Barrier  write_frame app.c:19  MPI_Allreduce  energy app.c:15
";
    let full = full_text(&snapshot);
    assert!(full.contains(expected), "{full}");
    assert!(!text(&snapshot).contains("Collective calls on"));

    let table = &json(&snapshot)["histories"][0];
    assert_eq!(table["first_difference"], 15);
    assert_eq!(table["groups"][0], json!({"ranks": "1", "calls": 40}));
    let marked = &table["blocks"][1];
    assert_eq!(
        (&marked["first"], &marked["rows"][0][1]["line"]),
        (&json!(15), &json!(9))
    );
}

#[test]
fn many_groups_and_long_names_fit_a_terminal_and_stay_text() {
    let name = format!("<img\u{1b}{}", "very_long_".repeat(30));
    let calls = Vec::from_iter((0..60).map(|line| format!("Allreduce {name}:{line}")));
    let calls = Vec::from_iter(calls.iter().map(String::as_str));
    let ranks = (0..12).map(|rank| (once(&calls[..40 + rank]), is(crate::job::outside())));
    let snapshot = described(&Vec::from_iter(ranks));
    let full = full_text(&snapshot);
    let table = full
        .split("\n\n")
        .find(|it| it.starts_with("Collective calls"))
        .unwrap();
    assert!(
        table.lines().count() < 40 && table.contains("ranks 3-11 are not shown"),
        "{table}"
    );
    assert!(
        table.lines().all(|line| line.chars().count() <= 100),
        "{table}"
    );
    let page = Report::new(&snapshot, Detail::Program).html();
    assert!(page.contains("very_long_") && !page.contains("<img") && !page.contains('\u{1b}'));
}
