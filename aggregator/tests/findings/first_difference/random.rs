//! Random programs of nested loops, and histories that no program would leave.

use proptest::prelude::*;
use whyhang_aggregator::{Detail, Report};
use whyhang_model::*;

use super::programs::*;
use crate::job::{WORLD, inside, outside};

const RANKS: usize = 4;

/// A line that makes a collective call. Rank 0 may have a line of its own for it.
#[derive(Clone, Copy, Debug)]
struct Statement {
    is_barrier: bool,
    has_root_line: bool,
}

/// An outer loop around inner ones, each with its number of rounds.
#[derive(Clone, Debug)]
struct Program {
    steps: usize,
    loops: Vec<(Vec<Statement>, u64)>,
}

fn programs() -> impl Strategy<Value = Program> {
    let statement = (prop::bool::weighted(0.15), prop::bool::weighted(0.3));
    let statement = statement.prop_map(|(is_barrier, has_root_line)| Statement {
        is_barrier,
        has_root_line,
    });
    let inner = (prop::collection::vec(statement, 2..5), 1..6u64);
    (3..6usize, prop::collection::vec(inner, 1..4))
        .prop_map(|(steps, loops)| Program { steps, loops })
}

impl Program {
    fn cycles(&self, rank: usize) -> Vec<(Vec<String>, u64)> {
        let loops = self
            .loops
            .iter()
            .enumerate()
            .map(|(outer, (body, rounds))| {
                let body = body.iter().enumerate().map(|(inner, statement)| {
                    let call = if statement.is_barrier {
                        "Barrier"
                    } else {
                        "Allreduce"
                    };
                    let line =
                        100 * outer + 2 * inner + usize::from(statement.has_root_line && rank == 0);
                    format!("{call} main:{outer}>f{outer}_{inner}:{}", line + 1)
                });
                (Vec::from_iter(body), *rounds)
            });
        let step = Vec::from_iter(loops);
        let steps = std::iter::repeat_n(step, self.steps).flatten();
        steps
            .chain([(vec!["Gather main:99".to_owned()], 1)])
            .collect()
    }
}

fn runs(cycles: &[(Vec<String>, u64)]) -> Runs<'_> {
    let runs = cycles
        .iter()
        .map(|(cycle, count)| rounds(&Vec::from_iter(cycle.iter().map(String::as_str)), *count));
    runs.flatten().collect()
}

/// Segments that cut the loops anywhere, and calls of few kinds.
fn arbitrary_history() -> impl Strategy<Value = (Vec<(Vec<usize>, u64)>, u8)> {
    let length = prop_oneof![1..9u64, 1..1u64 << 40];
    let run = (prop::collection::vec(0..4usize, 0..5), length);
    (prop::collection::vec(run, 0..6), 0..3u8)
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn one_fault_gives_its_rank_and_call(
        program in programs(),
        culprit in 1..RANKS,
        [run, round, call] in any::<[prop::sample::Index; 3]>(),
        is_added: bool,
    ) {
        let mut all = Vec::from_iter((0..RANKS).map(|rank| program.cycles(rank)));
        // After the first step, so that there is an order to break, and before the last.
        let loops = program.loops.len();
        let run = loops + run.index(loops * (program.steps - 2));
        let (cycle, count) = all[culprit][run].clone();
        let (round, call) = (round.index(count as usize) as u64, call.index(cycle.len()));
        let before: u64 = runs(&all[culprit][..run]).iter().map(|it| it.1).sum();
        let number = before + round * cycle.len() as u64 + call as u64 + 1;
        let mut faulty = cycle.clone();
        let function = match is_added {
            true => {
                faulty.insert(call, "Allreduce main:7>extra:777".to_owned());
                "`extra`".to_owned()
            }
            false => format!("`{}`", faulty.remove(call).split(['>', ':']).nth(2).unwrap()),
        };
        let parts = [(cycle.clone(), round), (faulty, 1), (cycle, count - round - 1)];
        all[culprit].splice(run..=run, parts);

        let snapshot = played(&Vec::from_iter(all.iter().map(|cycles| runs(cycles))));
        let (report, text) = (json(&snapshot), text(&snapshot));
        let first = &report["findings"][0];
        prop_assert_eq!(&first["culprits"], &culprit.to_string(), "{}", text);
        prop_assert_eq!(&report["histories"][0]["first_difference"], number, "{}", text);
        // Where the job stops within that call, what the rank meant to do next is not known.
        let stops_at_once = report["histories"][0]["groups"][0]["calls"] == number;
        prop_assert!(stops_at_once || first["summary"].as_str().unwrap().contains(&function), "{}", text);
    }

    #[test]
    fn no_fault_gives_no_difference(
        program in programs(),
        progress in any::<[prop::sample::Index; RANKS]>(),
        is_deadlocked: bool,
    ) {
        let all = Vec::from_iter((0..RANKS).map(|rank| program.cycles(rank)));
        let ranks = all.iter().zip(progress).zip(1..).map(|((cycles, progress), next)| {
            let now = match is_deadlocked {
                true => inside("Recv").receives(WORLD, next % RANKS as u32),
                false => outside(),
            };
            (runs(&cycles[..progress.index(cycles.len())]), is(now))
        });
        let report = json(&described(&Vec::from_iter(ranks)));
        prop_assert!(report["histories"][0]["first_difference"].is_null(), "{}", report["findings"]);
    }

    #[test]
    fn no_history_causes_a_panic(ranks in prop::collection::vec(arbitrary_history(), 2..4)) {
        let calls = ["Allreduce main:1", "Allreduce main:2", "Barrier main:3", "Bcast main:4 root=1"];
        let ranks = Vec::from_iter(ranks.into_iter().map(|(runs, now)| {
            let runs = runs.into_iter().map(|(cycle, length)| {
                (Vec::from_iter(cycle.into_iter().map(|at| calls[at])), length)
            });
            let runs: Runs = runs.collect();
            let now = match now {
                0 if runs.last().is_some_and(|run| !run.0.is_empty()) => Now::InLastCall,
                1 => is(inside("Recv").receives(WORLD, 0)),
                _ => Now::Finalizing,
            };
            (runs, now)
        }));
        let snapshot: Snapshot = described(&ranks);
        let report = Report::new(&snapshot, Detail::Full);
        prop_assert!(report.text().lines().count() < 200);
    }
}
