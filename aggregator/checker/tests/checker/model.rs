//! Random programs on the model of MPI that can try every future. One run is traced and checked,
//! and the model says what all other runs would do.

use std::collections::{BTreeSet, HashSet};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use whyhang_model::check::{FaultKind, ForcedMatch};
use whyhang_trace::{ANY, CollectiveKind, Form, SendMode, WaitMode};

use crate::machine::{Machine, Post, Step};
use crate::traces::{Run, trace};

const PROGRAMS: usize = 1500;
const MAX_STATES: usize = 3000;

type Programs = Vec<Vec<Step>>;

/// Each message has a send and a receive, and all make each collective, but at any place.
fn programs(has_choices: bool) -> impl Strategy<Value = Programs> {
    let maybe = move |chance| prop::bool::weighted(if has_choices { chance } else { 0.0 });
    let end = || (0..3usize, 0..6u8, prop::bool::weighted(0.4));
    let message = (
        end(),
        end(),
        0..2,
        prop::bool::weighted(0.15),
        maybe(0.5),
        prop::bool::weighted(0.3),
    );
    let collective =
        prop::option::weighted(0.4, (prop::option::of(0..3usize), [0..6u8, 0..6u8, 0..6u8]));
    let waits = vec((0..3usize, 0..6u8, maybe(0.6)), 0..3);
    (vec(message, 2..5), collective, waits).prop_map(|(messages, collective, waits)| {
        let mut steps = vec![Vec::new(); 3];
        for (sender, receiver, tag, synchronous, any_source, any_tag) in messages {
            let send = Post::Send {
                to: receiver.0,
                tag,
                synchronous,
                buffered: true,
                slow: false,
            };
            let receive = Post::Receive {
                from: (!any_source).then_some(sender.0),
                tag: (!any_tag).then_some(tag),
            };
            for ((rank, place, is_immediate), post) in [(sender, send), (receiver, receive)] {
                steps[rank].push((
                    place,
                    if is_immediate {
                        Step::Immediate(post)
                    } else {
                        Step::Blocking(post)
                    },
                ));
            }
        }
        if let Some((root, places)) = collective {
            let step = Step::Collective {
                root,
                synchronises: false,
                slow: false,
            };
            (steps.iter_mut().zip(places)).for_each(|(steps, place)| steps.push((place, step)));
        }
        waits
            .into_iter()
            .for_each(|(rank, place, any)| steps[rank].push((place, Step::Wait { any })));
        let in_order = |mut steps: Vec<(u8, Step)>| {
            steps.sort_by_key(|step| step.0);
            steps
                .into_iter()
                .map(|step| step.1)
                .chain([Step::Wait { any: false }])
                .collect()
        };
        steps.into_iter().map(in_order).collect()
    })
}

fn is_finished(machine: &Machine, programs: &Programs) -> bool {
    (machine.at.iter().zip(programs)).all(|(&at, steps)| at == steps.len())
}

/// The states of one run, if it finishes.
fn run(programs: &Programs, mut luck: usize) -> Option<Vec<Machine>> {
    let mut states = vec![Machine::start(programs)];
    while let next @ [_, ..] = &states.last()?.successors(programs, true)[..] {
        states.push(next[luck % next.len()].clone());
        luck = luck.rotate_right(3);
    }
    let last = states.last()?;
    (is_finished(last, programs) && last.requests.iter().all(|it| it.partner.is_some()))
        .then_some(states)
}

fn traced(programs: &Programs, states: &[Machine]) -> Run {
    let requests = &states.last().unwrap().requests;
    trace(3, |mpi| {
        let rank = mpi.rank as usize;
        let mut own = (0..requests.len()).filter(|&at| requests[at].rank == rank);
        let mut active = Vec::new();
        for (number, &step) in programs[rank].iter().enumerate() {
            mpi.line = Some(100 * (rank as u32 + 1) + number as u32);
            match step {
                Step::Blocking(post) | Step::Immediate(post) => {
                    let form = if step == Step::Blocking(post) {
                        Form::Blocking
                    } else {
                        Form::Immediate
                    };
                    let at = own.next().unwrap();
                    let partner = &requests[requests[at].partner.unwrap()];
                    let request = match (post, partner.post) {
                        (
                            Post::Send {
                                to,
                                tag,
                                synchronous,
                                ..
                            },
                            _,
                        ) => {
                            mpi.mode = if synchronous {
                                SendMode::Synchronous
                            } else {
                                SendMode::Standard
                            };
                            mpi.send_as(form, to as i32, tag)
                        }
                        (Post::Receive { from, tag: wanted }, Post::Send { tag, .. }) => {
                            let wanted =
                                [from.map_or(ANY, |from| from as i32), wanted.unwrap_or(ANY)];
                            mpi.receive_as(form, wanted, Some([partner.rank as i32, tag]))
                        }
                        _ => unreachable!(),
                    };
                    active.extend((form == Form::Immediate).then_some((at, request)));
                }
                Step::Wait { any } => {
                    let after = states.iter().find(|state| state.at[rank] > number).unwrap();
                    let given = Vec::from_iter(active.iter().map(|it| it.1));
                    let completed = active.extract_if(.., |it| after.requests[it.0].returned);
                    let completed = Vec::from_iter(completed.map(|it| it.1));
                    mpi.complete(
                        if any { WaitMode::Any } else { WaitMode::All },
                        false,
                        &given,
                        &completed,
                    );
                }
                Step::Collective {
                    root: Some(root), ..
                } => mpi.bcast(root as i32),
                _ => mpi.all(CollectiveKind::Barrier),
            }
        }
    })
}

/// Every state that can be reached, with whether it has no successor. None if they are too many.
fn explore(programs: &Programs) -> Option<Vec<(Machine, bool)>> {
    let (mut seen, mut pending, mut all) =
        (HashSet::new(), vec![Machine::start(programs)], Vec::new());
    // States that differ only in the order in which ranks posted their requests are one.
    let key = |state: &Machine| {
        let name = |at: usize| {
            (
                state.requests[at].rank,
                state.requests[..at]
                    .iter()
                    .filter(|it| it.rank == state.requests[at].rank)
                    .count(),
            )
        };
        let requests = state
            .requests
            .iter()
            .enumerate()
            .map(|(at, it)| (name(at), it.partner.map(name), it.returned));
        (state.at.clone(), BTreeSet::from_iter(requests))
    };
    while let Some(state) = pending.pop() {
        let next = state.successors(programs, true);
        all.push((state, next.is_empty()));
        pending.extend(next.into_iter().filter(|next| seen.insert(key(next))));
        (seen.len() < MAX_STATES).then_some(())?;
    }
    Some(all)
}

/// Sends are buffered, and collectives do not synchronise, only at the lines that `is_lenient` names.
fn strict(programs: &Programs, is_lenient: impl Fn(u32) -> bool) -> Programs {
    let mut programs = programs.clone();
    for (rank, steps) in (1..).zip(&mut programs) {
        for (number, step) in (0..).zip(steps) {
            match step {
                Step::Blocking(Post::Send { buffered, .. })
                | Step::Immediate(Post::Send { buffered, .. }) => {
                    *buffered = is_lenient(100 * rank + number);
                }
                Step::Collective { synchronises, .. } => {
                    *synchronises = !is_lenient(100 * rank + number)
                }
                _ => {}
            }
        }
    }
    programs
}

fn for_finished_runs(has_choices: bool, mut check: impl FnMut(&Programs, &Machine, Run)) {
    let (mut runner, jobs) = (
        TestRunner::deterministic(),
        (programs(has_choices), any::<usize>()),
    );
    let count = std::env::var("WHYHANG_MODEL_PROGRAMS").map_or(PROGRAMS, |it| it.parse().unwrap());
    for _ in 0..count {
        let (programs, luck) = jobs.new_tree(&mut runner).unwrap().current();
        if let Some(states) = run(&programs, luck) {
            check(
                &programs,
                states.last().unwrap(),
                traced(&programs, &states),
            );
        }
    }
}

#[test]
fn without_choices_just_the_programs_that_hang_unbuffered_are_accused() {
    let mut counts = [0; 2];
    for_finished_runs(false, |programs, _, run| {
        let (outcome, strict) = (run.check(), strict(programs, |_| false));
        let hangs = self::run(&strict, 0).is_none();
        assert_eq!(!outcome.check.faults.is_empty(), hangs, "{programs:?}");
        assert!(outcome.gaps.is_empty() && outcome.check.races.is_empty());
        counts[usize::from(hangs)] += 1;
    });
    assert!(
        counts.iter().all(|&count| count > PROGRAMS / 20),
        "{counts:?}"
    );
}

#[test]
fn each_accused_call_can_hang_and_nearly_all_sure_hangs_are_accused() {
    let (mut sure, mut found) = (0, 0);
    for_finished_runs(true, |programs, _, run| {
        let outcome = run.check();
        assert!(outcome.gaps.is_empty(), "{programs:?}");
        for fault in &outcome.check.faults {
            let (FaultKind::BufferedSend { cycle } | FaultKind::UnsynchronizedCollective { cycle }) =
                fault.kind
            else {
                panic!("{fault:?}");
            };
            let lines =
                Vec::from_iter(fault.calls[..cycle as usize].iter().map(|call| call.path.0));
            let is_stuck_there = |(state, is_last): &(Machine, bool)| {
                let stands = |rank: usize| {
                    fault
                        .calls
                        .iter()
                        .any(|it| it.path.0 as usize == 100 * (rank + 1) + state.at[rank])
                };
                *is_last
                    && fault.calls[..cycle as usize]
                        .iter()
                        .all(|call| stands(call.rank.index()))
            };
            // The cycle may also need the calls of ranks that could have sent to its wildcards.
            let can_hang = (0..8).any(|others: u32| {
                let strict = strict(programs, |line| {
                    !lines.contains(&line) && others >> (line / 100 - 1) & 1 == 0
                });
                explore(&strict).is_none_or(|all| all.iter().any(is_stuck_there))
            });
            assert!(can_hang, "{fault:#?} in {programs:?}");
        }
        let strict = strict(programs, |_| false);
        if explore(&strict).is_some_and(|all| !all.iter().any(|it| is_finished(&it.0, &strict))) {
            (sure, found) = (
                sure + 1,
                found + usize::from(!outcome.check.faults.is_empty()),
            );
        }
    });
    assert!(
        sure > PROGRAMS / 20 && found * 100 >= sure * 90,
        "{found} of {sure}"
    );
}

/// The source that a wildcard has matched in this state.
fn source(state: &Machine, forced: &ForcedMatch) -> Option<u32> {
    let mut wildcards = state.requests.iter().filter(|it| {
        it.rank == forced.rank.index() && matches!(it.post, Post::Receive { from: None, .. })
    });
    let partner = wildcards.nth(forced.ordinal as usize - 1)?.partner?;
    Some(state.requests[partner].rank as u32)
}

#[test]
fn the_races_are_those_that_some_run_has() {
    let (mut racy, mut hanging) = (0, 0);
    for_finished_runs(true, |programs, last, run| {
        let has_waitany = programs
            .iter()
            .flatten()
            .any(|step| *step == Step::Wait { any: true });
        let Some(all) = explore(programs).filter(|_| !has_waitany) else {
            return;
        };
        let trials = run.check().trials;
        for race in &trials {
            let follows = |state: &Machine| {
                race.order
                    .iter()
                    .all(|it| source(state, it) == Some(it.source.0))
            };
            assert!(
                all.iter().any(|it| follows(&it.0)),
                "{race:#?} in {programs:?}"
            );
            let hangs = all.iter().any(|(state, is_last)| {
                *is_last && follows(state) && !is_finished(state, programs)
            });
            assert!(hangs || !race.would_hang(), "{race:#?} in {programs:?}");
            assert!(!run.has_followed(&race.order));
            hanging += usize::from(race.would_hang());
        }
        let wildcards =
            (0..3).flat_map(|rank| (1..5).map(move |ordinal| (whyhang_model::Rank(rank), ordinal)));
        let matches = wildcards.map(|(rank, ordinal)| ForcedMatch {
            rank,
            ordinal,
            source: rank,
        });
        let matches = Vec::from_iter(matches.filter_map(|it| {
            Some(ForcedMatch {
                source: whyhang_model::Rank(source(last, &it)?),
                ..it
            })
        }));
        assert!(run.has_followed(&matches), "{programs:?}");
        let can_differ = all.iter().any(|(state, _)| {
            matches
                .iter()
                .any(|it| source(state, it).is_some_and(|other| other != it.source.0))
        });
        assert_eq!(!trials.is_empty(), can_differ, "{programs:?} {matches:?}");
        racy += usize::from(can_differ);
    });
    assert!(
        racy > PROGRAMS / 50 && hanging > PROGRAMS / 200,
        "{racy}, {hanging}"
    );
}
