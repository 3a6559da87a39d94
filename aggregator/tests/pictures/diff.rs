//! What counts as a move, and what is not known.

use serde_json::{Value, json};
use whyhang_aggregator::{Detail, Diff};
use whyhang_model::*;

use crate::jobs::generated::{Fault, Generated, assert_fits_a_screen, without_styles};
use crate::jobs::{self, small};

fn compare(before: &Snapshot, after: &Snapshot) -> (Value, String) {
    let diff = Diff::new(before, after, Detail::Program);
    assert_fits_a_screen(&diff.text());
    (
        serde_json::from_str(&diff.json()).unwrap(),
        without_styles(&diff.text()),
    )
}

/// `moved / unmoved`
fn split(before: &Snapshot, after: &Snapshot) -> String {
    let (json, _) = compare(before, after);
    ["moved", "unmoved"]
        .map(|name| json[name].as_str().unwrap())
        .join(" / ")
}

/// Changes what `rank` has in one of a snapshot's tables.
fn change<K: Ord + Clone>(
    table: &mut std::collections::BTreeMap<K, RankSet>,
    rank: u32,
    change: impl Fn(&mut K),
) {
    let own = RankSet::from(Rank(rank));
    for (key, ranks) in std::mem::take(table) {
        let mut changed = key.clone();
        if ranks.contains(Rank(rank)) {
            change(&mut changed);
        }
        for (key, ranks) in [(key, &ranks - &own), (changed, &ranks & &own)] {
            if !ranks.is_empty() {
                *table.entry(key).or_default() |= &ranks;
            }
        }
    }
}

#[test]
fn a_rank_at_another_line_has_moved() {
    let (json, text) = compare(
        &small(Fault::Straggler, false, 5),
        &small(Fault::Strided, false, 5),
    );
    assert_eq!(
        (&json["moved"], &json["unmoved"]),
        (&json!("1-4"), &json!("0"))
    );
    assert!(
        text.starts_with(
            "Ranks 1-4 moved, and rank 0 did not.\nThe MPI calls of rank 0 were not counted"
        ),
        "{text}"
    );
    let words = "  rank 1  was in read at input.c:128 (read_block)\n          now in MPI_Allreduce at solver.c:98 (residual)\n";
    assert!(text.contains(words), "{text}");
}

#[test]
fn mpis_own_loop_and_missing_lines_are_no_move() {
    let job = jobs::job(Fault::Straggler, true, 2, 8);
    let before = jobs::of_hosts(job, 0..2);
    let after = jobs::of_hosts(
        Generated {
            spin_spots: 7,
            ..job
        },
        0..2,
    );
    assert_ne!(before.threads, after.threads);
    assert_eq!(split(&before, &after), " / 0-15");
    assert!(
        compare(&before, &after)
            .1
            .starts_with("Ranks 0-15 did not move.\n\n")
    );

    let mut bare = before.clone();
    (bare.symbols.locations.values_mut()).for_each(|location| location.outer.source = None);
    assert_eq!(split(&before, &bare), " / 0-15");
}

#[test]
fn a_loop_that_comes_round_to_the_same_call_has_moved_if_anything_shows_it() {
    let before = small(Fault::Ring, true, 6);
    let mut after = before.clone();
    change(&mut after.states, 0, |state| {
        let objects = &mut state.record.as_mut().unwrap().objects;
        objects.values_mut().next().unwrap().collectives += 1;
    });
    change(&mut after.messages, 1, |messages| {
        messages[0].tag = Tag::Value(8)
    });
    change(&mut after.threads, 2, |(thread, _)| {
        thread.motion = Motion::Progressing
    });
    // Another rank's doing.
    change(&mut after.messages, 3, |messages| {
        let mut arrived = messages[0];
        arrived.queue = Queue::Unexpected;
        messages.push(arrived);
    });
    assert_eq!(split(&before, &after), "0-2 / 3-5");
    assert_eq!(compare(&before, &after).0["changes"][0]["how"], "progress");
    assert_eq!(split(&after, &after), " / 0-5");
}

#[test]
fn a_move_of_a_caller_or_of_another_thread_is_named() {
    let mut before = small(Fault::Ring, false, 3);
    let is_main = |((thread, _), _): &(&(Thread, u32), _)| thread.is_main;
    let ((mut worker, _), _) = before
        .threads
        .iter()
        .find(is_main)
        .map(|(k, v)| (k.clone(), v))
        .unwrap();
    worker.is_main = false;
    worker.frames.truncate(6);
    before.threads.insert((worker, 1), RankSet::from(0..3));
    let mut after = before.clone();
    change(&mut after.threads, 0, |(thread, _)| {
        thread.frames.swap(4, 5)
    });
    change(&mut after.threads, 1, |(thread, _)| {
        thread.frames.truncate(if thread.is_main { 99 } else { 5 })
    });
    let (json, text) = compare(&before, &after);
    assert_eq!(json["moved"], "0-1");
    for words in [
        "by way of driver.c:62",
        "by way of driver.c:73",
        "another thread is elsewhere",
    ] {
        assert!(text.contains(words), "{text}");
    }
}

#[test]
fn a_stack_that_was_cut_short_and_a_nap_between_polls_are_no_move() {
    let mut before = small(Fault::Ring, false, 3);
    change(&mut before.threads, 1, |(thread, _)| {
        thread.motion = Motion::Polling
    });
    let mut after = before.clone();
    for rank in [0, 2] {
        change(&mut after.threads, rank, |(thread, _)| {
            drop(thread.frames.drain(..5))
        });
    }
    after.add_gap(
        gap::OwnFault::NoThread.gap(GapKind::PartialStack),
        &Rank(0).into(),
    );
    for (snapshot, depth) in [(&mut before, 8), (&mut after, 7)] {
        change(&mut snapshot.threads, 1, |(thread, _)| {
            thread.frames.truncate(depth)
        });
    }
    assert_eq!(split(&before, &after), "2 / 0-1");
}

#[test]
fn a_rank_that_was_not_read_has_neither_moved_nor_stayed() {
    let job = jobs::job(Fault::Ring, true, 4, 1);
    let (before, mut after) = (jobs::of_hosts(job, 1..4), jobs::of_hosts(job, 0..3));
    after.add_gap(
        Gap::new(GapKind::Exited, gap::ProcessReason::Exited),
        &Rank(3).into(),
    );
    assert_eq!(split(&before, &after), " / 1-2");
    let words = "Not compared\n  rank 0: not read in the first snapshot\n  \
                 rank 3: not read in the second snapshot: the process has exited\n";
    assert!(compare(&before, &after).1.ends_with(words));
}

#[test]
fn no_rank_moves_between_two_jobs() {
    let before = small(Fault::Ring, true, 4);
    let mut again = before.clone();
    again.pids = (0..4).map(|rank| (Rank(rank), Pid(7))).collect();
    let mut rebuilt = before.clone();
    let modules = std::mem::take(&mut rebuilt.symbols.modules).into_iter();
    rebuilt.symbols.modules = modules
        .map(|(id, module)| (ModuleId(!id.0), module))
        .collect();
    for (after, words) in [
        (rebuilt, "their programs differ"),
        (
            small(Fault::Straggler, true, 6),
            "the first has 4 ranks and the second 6 ranks",
        ),
        (again, "and pid 7 in the second"),
    ] {
        let (json, text) = compare(&before, &after);
        assert_eq!(
            (&json["same_job"], split(&before, &after)),
            (&json!(false), " / ".to_owned())
        );
        let text = text.replace('\n', " ");
        assert!(
            text.starts_with("These snapshots are of different jobs: ") && text.contains(words),
            "{text}"
        );
    }
}
