//! Loops that never end, and healthy ones that look like them.

use std::time::Duration;

use whyhang_aggregator::{Detail, Report};
use whyhang_model::VariableRole::*;
use whyhang_model::*;

use crate::job::*;

const EXIT: u32 = 14;
const LIMIT: u32 = 11;
const HEAD: u32 = 10;
const OUTER_HEAD: u32 = 30;

/// A variable's line, name and role; its values by rank; and what each later reading adds.
type Described<'a> = (u32, &'a str, VariableRole, [f64; 3], [f64; 2]);

const STILL: [f64; 2] = [0.0; 2];
const RISING: [f64; 2] = [1.0, 2.0];
const ANYONE: Described = (EXIT, "anyone", Operand, [1.0; 3], STILL);
const REDO: Described = (HEAD, "redo", InLoop, [0.0, 1.0, 0.0], STILL);

fn step(value: f64, change: [f64; 2]) -> Described<'static> {
    (OUTER_HEAD, "step", LoopCounter, [value; 3], change)
}

fn line(line: u32) -> SourceLine {
    let path = "/src/solver.c".to_owned();
    SourceLine { path, line }
}

fn decision(exits: &[u32], variables: &[Described], reading: usize) -> Decision {
    let function = Some("solve".to_owned());
    let mut decision = Decision::default();
    decision.branches.extend(exits.iter().map(|&it| Branch {
        line: line(it),
        function: function.clone(),
        kind: BranchKind::LoopExit,
    }));
    for &(number, name, role, values, [second, third]) in variables {
        let variable = Variable {
            line: line(number),
            function: function.clone(),
            name: name.to_owned(),
            role,
        };
        for (rank, value) in (0..).map(Rank).zip(values) {
            let value = Reading::Double((value + [0.0, second, third][reading]).to_bits());
            let ranks = decision.values.entry((variable.clone(), value));
            ranks.or_default().insert(rank);
        }
    }
    decision
}

/// The culprits, if a livelock is found. With `wider`, a call used to come between, and the loop
/// that holds that too has this exit.
fn culprits(exits: &[u32], wider: Option<u32>, variables: &[Described]) -> Option<String> {
    culprits_after(3, exits, wider, variables)
}

/// `longest` is how many calls its earlier runs had.
fn culprits_after(
    longest: u64,
    exits: &[u32],
    wider: Option<u32>,
    variables: &[Described],
) -> Option<String> {
    let job = vec![collecting(WORLD, &[], "Allreduce").through(&["app:solve"]); 3];
    let mut snapshot = snapshot(Source::Stacks, &job);
    let (thread, _) = snapshot.threads.keys().next().unwrap();
    let path = |at: usize| CallPath(vec![thread.frames[at].address]);
    let repetition = Repetition {
        paths: vec![path(0)],
        duration: Duration::from_secs(60),
        length: 1_000_000,
        earlier: match wider {
            None => EarlierRuns::OtherResult { longest },
            Some(_) => EarlierRuns::OtherCall {
                longest,
                path: path(1),
                has_recurred: true,
            },
        },
        has_steady_results: wider.is_none(),
    };
    snapshot.repetitions.insert(repetition, (0..3).into());
    let report = Report::new(&snapshot, Detail::Program);
    assert!(!report.has_livelock());
    let open = report.open_divergences();
    drop(report);
    for divergence in open {
        let answer = match divergence.sites().count() {
            1 => {
                let [mut first, second, third] = [0, 1, 2].map(|it| decision(exits, variables, it));
                first.note_trends(&[&second, &third]);
                first
            }
            _ => decision(wider.as_slice(), &[], 0),
        };
        snapshot.decisions.insert(divergence, answer);
    }
    let report = Report::new(&snapshot, Detail::Program);
    (report.has_livelock()).then(|| report.culprits().unwrap().to_string())
}

#[test]
fn a_counter_around_the_loop_must_stand_still_past_its_start() {
    let with = |step| culprits(&[EXIT], None, &[ANYONE, REDO, step]);
    assert_eq!(with(step(4.0, STILL)).unwrap(), "1");
    assert_eq!(with(step(4.0, RISING)), None);
    assert_eq!(with(step(1.0, STILL)), None);
    assert_eq!(culprits(&[EXIT], None, &[ANYONE, REDO]), None);
}

#[test]
fn a_call_that_has_stopped_counts_only_if_it_lies_outside_the_loop() {
    let with = |wider| culprits(&[EXIT], Some(wider), &[ANYONE, REDO]);
    assert_eq!(with(OUTER_HEAD).unwrap(), "1");
    assert_eq!(with(EXIT), None);
}

#[test]
fn an_exit_that_comes_nearer_clears_the_loop_unless_its_results_stagnate() {
    let error = |change| (EXIT, "error", Operand, [0.5; 3], change);
    let solve = |change| {
        let variables = [error(change), REDO, step(4.0, STILL)];
        culprits(&[EXIT], Some(OUTER_HEAD), &variables)
    };
    assert_eq!(solve([-0.1, -0.2]), None);
    assert!(solve([0.1, 0.0]).is_some());

    let round = |line, role| (line, "round", role, [900.0; 3], RISING);
    let counted = [
        round(LIMIT, Operand),
        round(HEAD, LoopCounter),
        REDO,
        step(4.0, STILL),
    ];
    assert_eq!(culprits(&[LIMIT], None, &counted), None);
    let both = [&counted[..], &[ANYONE]].concat();
    assert_eq!(culprits(&[LIMIT, EXIT], Some(OUTER_HEAD), &both), None);
    assert_eq!(culprits(&[LIMIT, EXIT], None, &both).unwrap(), "1");
}

#[test]
fn only_values_that_stand_out_name_culprits() {
    for (name, values, expected) in [
        ("residual", [0.2, 0.3, f64::NAN], "2"),
        ("residual", [0.2, 900.0, 0.3], "1"),
        ("converged", [0.0, 7.0, 7.0], "0"),
        ("residual", [0.2, 0.3, 0.4], ""),
        ("n", [0.0, 1.0, 2.0], ""),
        ("cells", [34.0, 33.0, 33.0], ""),
        ("is_root", [1.0, 0.0, 0.0], ""),
    ] {
        let variables = [
            ANYONE,
            (HEAD, name, InLoop, values, STILL),
            step(4.0, STILL),
        ];
        assert_eq!(culprits(&[EXIT], None, &variables).unwrap(), expected);
    }
}

#[test]
fn a_first_run_is_stuck_only_if_nothing_advances_and_its_exit_tests_a_nan() {
    let with = |more: &[Described]| {
        let condition = (EXIT, "!anyone", Condition, [0.0; 3], STILL);
        culprits_after(0, &[EXIT], None, &[&[condition], more].concat())
    };
    let total = (EXIT, "total", Operand, [f64::NAN; 3], STILL);
    let own = (HEAD, "own", InLoop, [0.5, f64::NAN, 0.5], STILL);
    assert_eq!(with(&[total, own]).unwrap(), "1");
    let time = (HEAD, "time", InLoop, [0.5; 3], RISING);
    assert_eq!(with(&[total, own, time]), None);
    // As when one rank reads a long input for all.
    assert_eq!(with(&[ANYONE, REDO]), None);
}
