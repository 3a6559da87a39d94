//! The branch that split the ranks, and its values.

use serde_json::{Value, json};
use whyhang_aggregator::{Detail, Report};
use whyhang_model::*;

use crate::job::*;

/// Rank 1 has left a loop in which the others still reduce.
fn early_leaver(size: usize) -> Snapshot {
    let mut job = vec![collecting(WORLD, &[], "Allreduce").through(&["app:solve"]); size];
    job[1] = collecting(WORLD, &[], "Barrier").through(&["app:output"]);
    snapshot(Source::Records, &job)
}

fn line(line: u32) -> SourceLine {
    let path = "/src/solver.c".to_owned();
    SourceLine { path, line }
}

fn exit_at(number: u32) -> Branch {
    Branch {
        line: line(number),
        function: Some("solve".to_owned()),
        kind: BranchKind::LoopExit,
    }
}

fn double(value: f64) -> Reading {
    Reading::Double(value.to_bits())
}

type Values<'a> = &'a [(u32, &'a str, VariableRole, &'a [Reading])];

/// Answers the snapshot's one divergence. Each variable has a reading for each rank.
fn answer(mut snapshot: Snapshot, exits: &[u32], values: Values) -> Snapshot {
    let open = Report::new(&snapshot, Detail::Program).open_divergences();
    let [divergence] = &open[..] else {
        panic!("{open:?}");
    };
    let mut decision = Decision {
        branches: exits.iter().copied().map(exit_at).collect(),
        ..Decision::default()
    };
    for &(number, name, role, readings) in values {
        for (rank, &reading) in (0..).map(Rank).zip(readings) {
            let variable = Variable {
                line: line(number),
                function: Some("solve".to_owned()),
                name: name.to_owned(),
                role,
            };
            let ranks = decision.values.entry((variable, reading)).or_default();
            ranks.insert(rank);
        }
    }
    snapshot.decisions.insert(divergence.clone(), decision);
    let excerpt = "if (residual < tolerance) break;".to_owned();
    snapshot.symbols.excerpts.insert(line(14), excerpt);
    assert!(
        Report::new(&snapshot, Detail::Program)
            .open_divergences()
            .is_empty()
    );
    snapshot
}

fn text(snapshot: &Snapshot) -> String {
    anstream::adapter::strip_str(&Report::new(snapshot, Detail::Program).text()).to_string()
}

#[track_caller]
fn assert_has(text: &str, lines: &[&str]) {
    assert!(text.contains(&lines.join("\n")), "{text}");
}

#[test]
fn the_only_branch_leads_the_report_with_its_values() {
    let snapshot = answer(
        early_leaver(3),
        &[14],
        &[
            (
                14,
                "residual",
                VariableRole::Operand,
                &[3.8e-6, 4.3e-7, 3.8e-6].map(double),
            ),
            (
                14,
                "tolerance",
                VariableRole::Operand,
                &[Reading::OptimisedOut; 3],
            ),
            (
                14,
                "scale",
                VariableRole::Operand,
                &[Reading::OptimisedOut; 3],
            ),
            (
                10,
                "sweep",
                VariableRole::LoopCounter,
                &[7, 6, 7].map(Reading::Signed),
            ),
            (
                5,
                "step",
                VariableRole::LoopCounter,
                &[Reading::Signed(2); 3],
            ),
        ],
    );
    assert_has(
        &text(&snapshot),
        &[
            "  rank 1 left the loop at solver.c:14",
            "      14 | if (residual < tolerance) break;",
            "    residual          rank 1: 4.3e-07  ranks 0,2: 3.8e-06",
            "    scale, tolerance  ranks 0-2: optimised out",
            "    sweep             rank 1: 6  ranks 0,2: 7",
            "    These are the present values",
        ],
    );
    let report = Report::new(&snapshot, Detail::Program);
    let json: Value = serde_json::from_str(&report.json()).unwrap();
    let finding = &json["findings"][0];
    let mut sites = finding["sites"].as_array().unwrap().iter();
    assert!(sites.any(|site| site["line"] == 14 && site["ranks"] == "1"));
    assert_eq!(finding["values"][0]["name"], "residual");
    assert_eq!(
        finding["values"][0]["groups"][0],
        json!({"ranks": "1", "known": true, "value": "4.3e-07", "number": 4.3e-7})
    );
    assert!(report.html().contains("rank 1: 4.3e-07"));
}

#[test]
fn of_two_exits_the_one_whose_condition_differs_comes_first_and_is_not_stated_as_a_fact() {
    let snapshot = answer(
        early_leaver(3),
        &[10, 14],
        &[
            (
                10,
                "i < n",
                VariableRole::Condition,
                &[Reading::Bool(true); 3],
            ),
            (
                10,
                "n",
                VariableRole::Operand,
                &[100, 200, 100].map(Reading::Signed),
            ),
            (
                14,
                "done",
                VariableRole::Condition,
                &[false, true, false].map(Reading::Bool),
            ),
        ],
    );
    let text = text(&snapshot);
    assert_has(&text, &["  rank 1 probably left the loop at solver.c:14"]);
    assert_has(
        &text,
        &["Rank 1 may instead have left the others at solver.c:10."],
    );
    assert!(!text.contains("200"), "{text}");
}

#[test]
fn many_values_are_summed_up_and_close_ones_keep_their_digits() {
    let readings = Vec::from_iter((0..40).map(|rank| double(1.0 + f64::from(rank) * 1e-7)));
    let snapshot = answer(
        early_leaver(40),
        &[14],
        &[(14, "x", VariableRole::Operand, &readings)],
    );
    assert_has(
        &text(&snapshot),
        &["x  rank 1: 1.0000001  rank 0: 1  rank 2: 1.0000002  ranks 3-39: 1.0000003 to 1.0000039"],
    );
}

#[test]
fn ranks_at_one_place_leave_nothing_to_ask() {
    let job = [1, 0].map(|peer| inside("Recv").receives(WORLD, peer));
    let snapshot = snapshot(Source::Records, &job);
    assert_eq!(
        Report::new(&snapshot, Detail::Program).open_divergences(),
        []
    );
}
