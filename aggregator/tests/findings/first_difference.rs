//! The first call in which the ranks' histories differ.

mod programs;
mod random;
mod side_by_side;

use whyhang_aggregator::{Detail, Report};
use whyhang_model::*;

use self::programs::*;
use crate::job::{WORLD, expect_in, inside, outside};

const MISMATCH: &str = "collective-mismatch";
const SWEEP: &str = "Allreduce main:28>sweep:9";
const ENERGY: &str = "Allreduce main:29>energy:15";
const FRAME: &str = "Barrier main:31>write_frame:19";
const STEP: [&str; 2] = [SWEEP, ENERGY];

fn healthy() -> Runs<'static> {
    [rounds(&STEP, 20), once(&[FRAME])].concat()
}

/// The step with this index has other calls.
fn with_step<'a>(step: u64, calls: &[&'a str]) -> Runs<'a> {
    let rest = rounds(&STEP, 19 - step);
    [rounds(&STEP, step), once(calls), rest, once(&[FRAME])].concat()
}

#[test]
fn a_skipped_call_is_found_behind_those_that_paired_up_wrongly() {
    let snapshot = with_odd_rank(with_step(7, &[ENERGY]), healthy());
    assert_eq!(
        summary(&snapshot, MISMATCH, "1"),
        "rank 1 skipped the MPI_Allreduce in `sweep` (collective call 15 on MPI_COMM_WORLD)"
    );
    assert_says(
        &snapshot,
        &[
            "The next 25 collectives paired up wrongly, until the job stopped in `write_frame`.",
            "rank 1 skipped the call at app.c:9",
            "By call 40, rank 1 called MPI_Barrier while ranks 0,2-3 called MPI_Allreduce.",
        ],
    );
    let line = |path: &CallPath| {
        let location = snapshot.symbols.location(*path.0.last().unwrap());
        location.outer.source.as_ref().unwrap().line
    };
    let divergences = Report::new(&snapshot, Detail::Program).open_divergences();
    let [
        Divergence::Paths {
            last_common: Some(last),
            odd,
            usual,
        },
    ] = &divergences[..]
    else {
        panic!("{divergences:?}");
    };
    assert_eq!([last, odd, usual].map(line), [15, 15, 9]);
}

#[test]
fn the_ends_tell_an_added_call_from_a_skipped_one() {
    let check = "Allreduce main:30>check:40";
    let snapshot = with_odd_rank(with_step(7, &[SWEEP, ENERGY, check]), healthy());
    let words = "rank 1 made an extra call of MPI_Allreduce in `check` (collective call 17 ";
    assert!(summary(&snapshot, MISMATCH, "1").starts_with(words));

    let snapshot = with_odd_rank(with_step(7, &[SWEEP, ENERGY, ENERGY]), healthy());
    let words = "rank 1 made 2 calls of MPI_Allreduce in `energy` where ranks 0,2-3 made 1 ";
    assert!(summary(&snapshot, MISMATCH, "1").starts_with(words));
}

#[test]
fn where_the_job_stops_at_once_earlier_rounds_tell_what_was_skipped() {
    let step = [SWEEP, "Bcast main:29>share:12 root=0"];
    let odd = [rounds(&step, 7), once(&step[1..])].concat();
    let snapshot = with_odd_rank(odd.clone(), rounds(&step, 20));
    assert_eq!(
        summary(&snapshot, MISMATCH, "1"),
        "rank 1 skipped the MPI_Allreduce in `sweep`, and called MPI_Bcast with root 0 while \
         ranks 0,2-3 called MPI_Allreduce (collective call 15 on MPI_COMM_WORLD)"
    );
    assert_says(
        &snapshot,
        &["It may instead be that rank 1 repeated 1 call."],
    );
    summary(&played(&[odd.clone(), rounds(&step, 20)]), MISMATCH, "0");

    let ran_ahead = ([odd, once(&step[..1])].concat(), Now::InLastCall);
    let usual = (
        [rounds(&step, 7), once(&step[..1])].concat(),
        Now::InLastCall,
    );
    let snapshot = described(&[usual.clone(), ran_ahead, usual]);
    assert!(summary(&snapshot, MISMATCH, "1").starts_with("rank 1 skipped the MPI_Allreduce"));
}

#[test]
fn of_equal_calls_only_the_numbers_are_given() {
    let program = |calls, after: &[&'static str]| [rounds(&[SWEEP], calls), once(after)].concat();
    let counts = "ank 1 made 19 calls of MPI_Allreduce in `sweep` where ranks 0,2-3 made";
    for (after, kind, start) in [
        (&[][..], "early-leaver", "rank 1 has reached MPI_Finalize"),
        (&[FRAME], MISMATCH, "rank 1 called MPI_Barrier while"),
        (&[ENERGY, FRAME], MISMATCH, "rank 1 made 19 calls"),
    ] {
        let snapshot = with_odd_rank(program(19, after), program(20, after));
        let summary = summary(&snapshot, kind, "1");
        assert!(summary.starts_with(start), "{summary}");
        assert_says(&snapshot, &[counts]);
    }
}

#[test]
fn a_rank_that_leaves_a_loop_is_found_though_its_later_calls_pair_with_the_loops() {
    let program = |calls| [rounds(&[SWEEP], calls), rounds(&[ENERGY], 3)].concat();
    let snapshot = with_odd_rank(program(7), program(50));
    let words =
        "rank 1 made 7 calls of MPI_Allreduce in `sweep` where ranks 0,2-3 made at least 11";
    assert!(summary(&snapshot, "early-leaver", "1").starts_with(words));

    let snapshot = with_odd_rank(program(50), program(7));
    let words =
        "rank 1 made at least 11 calls of MPI_Allreduce in `sweep` where ranks 0,2-3 made 7";
    assert!(summary(&snapshot, MISMATCH, "1").starts_with(words));
}

#[test]
fn a_rank_may_skip_a_call_again_and_again() {
    let always = [rounds(&[ENERGY], 20), once(&[FRAME])].concat();
    let twice = [
        rounds(&STEP, 3),
        once(&[ENERGY]),
        rounds(&STEP, 3),
        once(&[ENERGY]),
    ]
    .concat();
    let twice = [twice, rounds(&STEP, 12), once(&[FRAME])].concat();
    for (odd, number) in [(always, 1), (twice, 7)] {
        let snapshot = with_odd_rank(odd, healthy());
        let words =
            format!("rank 1 skipped the MPI_Allreduce in `sweep` (collective call {number} ");
        assert!(summary(&snapshot, MISMATCH, "1").starts_with(&words));
        assert_says(&snapshot, &["Rank 1 did so again later."]);
    }
}

#[test]
fn several_ranks_or_half_of_them_may_skip() {
    let skips = |step| with_step(step, &[ENERGY]);
    let snapshot = played(&[skips(10), healthy(), skips(7)]);
    assert!(summary(&snapshot, MISMATCH, "0,2").starts_with("rank 2 skipped"));
    assert_says(&snapshot, &["Likewise, rank 0 skipped", "call 21 on"]);

    for step in [0, 7] {
        let half = played(&[skips(step), skips(step), healthy(), healthy()]);
        assert!(summary(&half, MISMATCH, "0-1").starts_with("ranks 0-1 skipped"));
    }
    let check = "Allreduce main:30>check:40";
    let adds = played(&[with_step(7, &[SWEEP, ENERGY, check]), healthy()]);
    assert!(summary(&adds, MISMATCH, "0").starts_with("rank 0 made an extra call"));
}

#[test]
fn a_call_is_named_where_its_wrapper_or_library_was_called() {
    let sweep = "Allreduce main:28>sweep:9>global_sum:3";
    let energy = "Allreduce main:29>energy:15>global_sum:3";
    let norm = "Allreduce main:30>solve:22>VecNorm:>VecNorm_MPI:";
    let step = [sweep, energy, norm];
    for (calls, words, line) in [
        ([energy, norm], "in `sweep` through `global_sum`", 9),
        ([sweep, energy], "of VecNorm in `solve`", 22),
    ] {
        let program = |calls| [rounds(&step, 3), once(calls), rounds(&step, 3)].concat();
        let snapshot = with_odd_rank(program(&calls), program(&step));
        let origin = format!("skipped the call at app.c:{line}");
        assert_says(
            &snapshot,
            &[&format!("skipped the MPI_Allreduce {words}"), &origin],
        );
    }
}

#[test]
fn mismatches_that_completed_count_while_the_job_runs() {
    let [gather, share] = ["Igather main:5 root=0", "Iallgather main:6"];
    let [sum, max] = ["Allreduce main:7 op=MPI_SUM", "Allreduce main:7 op=MPI_MAX"];
    let [first, second] = ["Bcast main:8 root=0", "Bcast main:8 root=1"];
    for (odd, usual, words) in [
        (
            &[share, gather][..],
            &[gather, share][..],
            "in opposite orders",
        ),
        (
            &[max],
            &[sum],
            "with MPI_MAX while ranks 0,2 called MPI_Allreduce with MPI_SUM",
        ),
        (
            &[second],
            &[first],
            "with root 1 while ranks 0,2 called MPI_Bcast with root 0",
        ),
        (
            &[first],
            &[],
            "rank 1 made an extra call of MPI_Bcast in `main` while ranks 0,2 called MPI_Allreduce",
        ),
    ] {
        let rank = |calls| (with_step(7, calls), is(outside()));
        let mut snapshot = described(&[rank(usual), rank(odd), rank(usual)]);
        let threads = std::mem::take(&mut snapshot.threads).into_iter();
        snapshot.threads.extend(threads.map(|(mut thread, ranks)| {
            thread.0.motion = Motion::Progressing;
            (thread, ranks)
        }));
        let summary = summary(&snapshot, MISMATCH, "1");
        assert!(
            summary.contains(words) && summary.contains("call 15 "),
            "{summary}"
        );
        assert_eq!(json(&snapshot)["verdict"], "running");
    }
}

#[test]
fn one_collective_from_two_lines_is_no_fault() {
    let [root, leaf] = ["Allreduce main:20", "Allreduce main:22"];
    let copy = "Allreduce main:28'>sweep:9";
    let turns = |own| (0..3).map(move |turn| if turn == own { root } else { leaf });
    for own in [
        [vec![root, SWEEP], vec![leaf, SWEEP], vec![leaf, copy]],
        [0, 1, 2].map(|own| Vec::from_iter(turns(own))),
    ] {
        let before = |rank: usize| rounds(&own[rank], 5000);
        let ring = [0, 1, 2].map(|rank| {
            let from = (rank as u32 + 1) % 3;
            (before(rank), is(inside("Recv").receives(WORLD, from)))
        });
        summary(&described(&ring), "receive-cycle", "0-2");

        let waits = |rank| {
            (
                [before(rank), once(&own[rank][..1])].concat(),
                Now::InLastCall,
            )
        };
        for (now, kind) in [
            (outside(), "outside-mpi"),
            (inside("Recv").receives(WORLD, 0), "wait-cycle"),
        ] {
            let snapshot = described(&[waits(0), (before(1), is(now)), waits(2)]);
            assert!(
                expect_first(&snapshot).starts_with(kind),
                "{}",
                text(&snapshot)
            );
        }

        let after = |rank| {
            if rank == 1 {
                with_step(7, &[ENERGY])
            } else {
                healthy()
            }
        };
        let snapshot = played(&[0, 1, 2].map(|rank| [before(rank), after(rank)].concat()));
        let number = whyhang_analysis::wording::english::number(5000 * own[0].len() as u64 + 15);
        let words =
            format!("rank 1 skipped the MPI_Allreduce in `sweep` (collective call {number} ");
        assert!(summary(&snapshot, MISMATCH, "1").starts_with(&words));
    }
}

fn expect_first(snapshot: &Snapshot) -> String {
    json(snapshot)["findings"][0]["kind"]
        .as_str()
        .unwrap()
        .to_owned()
}

#[test]
fn a_master_with_its_own_lines_is_on_the_side_that_it_keeps_step_with() {
    let master = ["Allreduce main:5>lead:50", "Allreduce main:5>lead:51"];
    let leads = [rounds(&master, 20), once(&["Barrier main:6"])].concat();
    let snapshot = played(&[leads, with_step(7, &[ENERGY]), healthy()]);
    assert!(summary(&snapshot, MISMATCH, "1").starts_with("rank 1 skipped the MPI_Allreduce in `"));
    assert_says(
        &snapshot,
        &["(collective call 15 on", "while ranks 0,2 called"],
    );
}

#[test]
fn the_hang_may_be_in_a_receive() {
    let odd = [rounds(&STEP, 7), once(&[ENERGY])].concat();
    let usual = (rounds(&STEP, 8), Now::InLastCall);
    let odd = (odd, is(inside("Recv").receives(WORLD, 0)));
    let snapshot = described(&[usual.clone(), odd, usual]);
    assert!(
        summary(&snapshot, MISMATCH, "1")
            .starts_with("rank 1 skipped the MPI_Allreduce in `sweep`")
    );
}

#[test]
fn a_rank_without_a_history_is_neither_blamed_nor_cleared() {
    let skips = with_step(7, &[ENERGY]);
    let mut snapshot = played(&[healthy(), skips.clone(), skips, healthy()]);
    for ranks in snapshot.histories.values_mut() {
        *ranks = &*ranks - &Rank(2).into();
    }
    summary(&snapshot, MISMATCH, "1");
    assert_says(
        &snapshot,
        &["while ranks 0,3 called MPI_Allreduce in `sweep`"],
    );
}

/// Ranks 0 and 1 are one row, and ranks 2 and 3 another. Each rank is in its row's last call or,
/// with `true`, in a barrier of the world.
fn grid(rows: [(Runs, bool); 4]) -> Snapshot {
    let mut symbols = Symbols::default();
    let row = |rank: u32| CommunicatorId(10 + u64::from(rank / 2));
    let ranks = Vec::from_iter(rows.iter().zip(0..).map(|((runs, is_past), rank)| {
        let world = history(WORLD, &rounds(&[FRAME], u64::from(*is_past)), &mut symbols);
        let own = history(row(rank), runs, &mut symbols);
        let process = in_last_call(if *is_past { &world } else { &own }, &symbols);
        (process, vec![world, own])
    }));
    let mut snapshot = assemble(ranks, symbols);
    for first in [0, 2] {
        let communicator = Communicator {
            name: format!("row {}", first / 2),
            size: 2,
            group: RankSet::from(first..first + 2),
            remote_group: None,
        };
        snapshot.objects.insert(row(first), communicator);
    }
    snapshot
}

#[test]
fn the_difference_may_be_in_a_row_and_the_hang_in_the_world() {
    let skips = [rounds(&STEP, 7), once(&[ENERGY]), rounds(&STEP, 2)].concat();
    for (odd, usual, words) in [
        (
            skips,
            rounds(&STEP, 10),
            "skipped the MPI_Allreduce in `sweep` (collective call 15 on row 0)",
        ),
        (
            rounds(&[SWEEP], 7),
            rounds(&[SWEEP], 8),
            "made 7 calls of MPI_Allreduce in `sweep`",
        ),
    ] {
        let past = (usual.clone(), true);
        let snapshot = grid([(usual, false), (odd, true), past.clone(), past]);
        let summary = summary(&snapshot, MISMATCH, "1");
        assert!(summary.contains(words), "{summary}");
    }
}

#[test]
fn pickling_reductions_are_aligned_like_other_calls() {
    let [sum, norm] = ["allreduce main:7", "allreduce main:8"];
    let mut symbols = Symbols::default();
    let odd = [rounds(&[sum, norm], 6), once(&[norm, sum, norm, FRAME])].concat();
    let ranks = Vec::from_iter((0..3).map(|rank| {
        let world = rounds(&[FRAME], u64::from(rank == 1));
        let world = history(WORLD, &world, &mut symbols);
        let (process, runs) = match rank {
            1 => (in_last_call(&world, &symbols), odd.clone()),
            _ => {
                let process = inside("Recv").receives(crate::job::COPY, 1);
                (process.pickling("allreduce"), rounds(&[sum, norm], 8))
            }
        };
        (process, vec![world, history(WORLD, &runs, &mut symbols)])
    }));
    let summary = summary(&assemble(ranks, symbols), MISMATCH, "1");
    assert!(
        summary.starts_with("rank 1 skipped mpi4py's allreduce in `main` (collective call 13 ")
    );
}

#[test]
fn a_difference_a_trillion_calls_back_is_found() {
    let many = 1_000_000_000_000;
    let odd = [
        rounds(&STEP, many),
        once(&[ENERGY]),
        rounds(&STEP, many),
        once(&[FRAME]),
    ];
    let usual = (rounds(&STEP, 2 * many + 1), Now::InLastCall);
    let snapshot = described(&[usual.clone(), (odd.concat(), Now::InLastCall), usual]);
    assert!(summary(&snapshot, MISMATCH, "1").contains("(collective call 2,000,000,000,001 on"));
}

#[test]
fn a_difference_among_forgotten_calls_is_bracketed() {
    const FORGOTTEN: u64 = 1 << 21;
    let rank = |kept: Runs<'static>| ([vec![(vec![], FORGOTTEN)], kept].concat(), Now::InLastCall);
    let usual = rank(rounds(&STEP, 50));
    let odd = rank([once(&[ENERGY]), rounds(&STEP, 49), once(&[FRAME])].concat());
    for (has_other_signatures, words) in [
        (
            false,
            "rank 1 skipped 1 collective that ranks 0,2 made, between calls 1,048,577 and 1,114,112",
        ),
        (
            true,
            "rank 1 made another collective call than ranks 0,2, between calls 1,048,577 and 1,114,112",
        ),
    ] {
        let mut snapshot = described(&[usual.clone(), odd.clone(), usual.clone()]);
        for (mut history, ranks) in std::mem::take(&mut snapshot.histories) {
            history.checkpoints = Vec::from_iter((1..=32).map(|at| {
                let differs = at > 16 && ranks.len() == 1;
                Checkpoint {
                    number: at << 16,
                    signatures: u64::from(differs && has_other_signatures),
                    paths: u64::from(differs),
                }
            }));
            snapshot.histories.insert(history, ranks);
        }
        let summary = summary(&snapshot, MISMATCH, "1");
        assert!(summary.starts_with(words), "{summary}");
    }
}

#[test]
fn sizes_that_differ_between_two_lines_lead_to_the_skipped_call() {
    let ranks = [0, 1, 2].map(|rank| {
        let last = if rank == 1 { ENERGY } else { SWEEP };
        let mut symbols = Symbols::default();
        let runs = [rounds(&STEP, 7), once(&[last])].concat();
        let mut process = in_last_call(&history(WORLD, &runs, &mut symbols), &symbols);
        process.record.operations[0].bytes = if rank == 1 { 800 } else { 8 };
        (runs, is(process))
    });
    let snapshot = described(&ranks);
    expect_in(&snapshot, &[(MISMATCH, "1")]);
    assert_says(
        &snapshot,
        &["rank 1 skipped the MPI_Allreduce in `sweep` (collective call 15"],
    );
}

#[test]
fn two_ranks_that_swap_their_first_calls_cannot_be_told_apart() {
    let [gather, share] = ["Igather main:5 root=0", "Iallgather main:6"];
    let ranks = [once(&[gather, share]), once(&[share])].map(|it| (it, Now::InLastCall));
    let snapshot = described(&ranks);
    summary(&snapshot, MISMATCH, "0-1");
    assert_says(
        &snapshot,
        &[
            "The calls do not show which side is right.",
            "Rank 0 went on to call MPI_Iallgather too",
        ],
    );
    assert_eq!(
        Report::new(&snapshot, Detail::Program)
            .open_divergences()
            .len(),
        1
    );
}
