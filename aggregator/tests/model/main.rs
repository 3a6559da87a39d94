//! Random programs on a model of MPI that knows the truth: no rank that can go on is ever called
//! deadlocked, and nearly all jobs that cannot go on are proven so.

mod machine;
mod persistent;

use std::time::Duration;

use machine::{Machine, Post, Step};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use whyhang_aggregator::{Detail, Report};
use whyhang_model::*;

const WORLD: CommunicatorId = CommunicatorId(1);
const PROGRAMS: usize = 20_000;

fn step(size: usize) -> impl Strategy<Value = Step> {
    // The last tag shares its bucket with the first.
    let tag = || prop_oneof![4 => Just(0), 1 => Just(1), 1 => Just(TAG_BUCKETS as i32)];
    let rarely = || prop::bool::weighted(0.2);
    let post = move || {
        prop_oneof![
            (0..size, tag(), rarely(), any::<bool>(), rarely()).prop_map(
                |(to, tag, synchronous, buffered, slow)| Post::Send {
                    to,
                    tag,
                    synchronous,
                    buffered,
                    slow
                }
            ),
            (
                prop::option::weighted(0.7, 0..size),
                prop::option::weighted(0.7, tag())
            )
                .prop_map(|(from, tag)| Post::Receive { from, tag }),
        ]
    };
    prop_oneof![
        4 => post().prop_map(Step::Blocking),
        4 => post().prop_map(Step::Immediate),
        3 => any::<bool>().prop_map(|any| Step::Wait { any }),
        2 => (prop::option::of(0..2usize), any::<bool>(), rarely()).prop_map(|(root, synchronises, slow)| Step::Collective { root, synchronises, slow }),
        1 => Just(Step::Compute),
    ]
}

fn call(name: &str) -> MpiCall {
    MpiCall::from_symbol(name).unwrap()
}

fn rank(index: usize) -> Rank {
    Rank(index as u32)
}

fn world(size: usize) -> Communicator {
    Communicator {
        name: String::new(),
        size: size as u32,
        group: RankSet::from(0..size as u32),
        remote_group: None,
    }
}

fn count(tallies: &mut std::collections::BTreeMap<u32, MessageCounts>, tag: i32) -> u64 {
    let tally = tallies.entry(tag as u32 % TAG_BUCKETS).or_default();
    (tally.count, tally.tags) = (tally.count + 1, tally.tags + tag as u64);
    tally.squares += (tag * tag) as u64;
    tally.count
}

/// What the recorder would hold.
fn state(machine: &Machine, programs: &[Vec<Step>], own: usize) -> RankState {
    let duration = Duration::from_secs(2);
    let mut record: Record = Record {
        world_size: programs.len() as u32,
        complete: true,
        quiet: Some(Standstill {
            duration,
            processor_time: duration,
            did_io: false,
        }),
        ..Record::default()
    };
    let (awaited, mut operations) = (machine.awaited(programs, own), Vec::new());
    let operation = |kind, peer, tag| Operation {
        kind,
        object: WORLD,
        peer,
        tag,
        bytes: 4096,
        site: None,
    };
    for (at, request) in machine
        .requests
        .iter()
        .enumerate()
        .filter(|(_, r)| r.rank == own)
    {
        let pending = match request.post {
            Post::Send {
                to,
                tag,
                synchronous,
                ..
            } => {
                let number = count(
                    &mut record
                        .channels
                        .entry((WORLD, Peer::Rank(rank(to))))
                        .or_default()
                        .sent,
                    tag,
                );
                operation(
                    OperationKind::Send {
                        synchronous,
                        number,
                    },
                    Peer::Rank(rank(to)),
                    Tag::Value(tag),
                )
            }
            Post::Receive { from, tag } => {
                if let Some(send) = request
                    .partner
                    .filter(|_| request.returned)
                    .map(|at| &machine.requests[at])
                    && let Post::Send { tag, .. } = send.post
                {
                    count(
                        &mut record
                            .channels
                            .entry((WORLD, Peer::Rank(rank(send.rank))))
                            .or_default()
                            .received,
                        tag,
                    );
                }
                let kind = OperationKind::Receive {
                    deferrable: false,
                    order: at as u64,
                };
                operation(
                    kind,
                    from.map_or(Peer::Any, |from| Peer::Rank(rank(from))),
                    tag.map_or(Tag::Any, Tag::Value),
                )
            }
        };
        operations.extend(
            awaited
                .contains(&at)
                .then_some(record.operations.len() as u32),
        );
        record
            .operations
            .extend((!request.returned).then_some(pending));
    }
    let history = machine.roots[own].iter().map(|root| Collective {
        call: call(if root.is_some() {
            "MPI_Bcast"
        } else {
            "MPI_Barrier"
        }),
        root: root.map(rank),
        site: None,
    });
    let number = machine.roots[own].len() as u64;
    let world = ObjectState {
        collectives: number,
        history: history.collect(),
        ..ObjectState::default()
    };
    record.objects.insert(WORLD, world);

    let step = programs[own].get(machine.at[own]);
    if let Some(Step::Collective { .. }) = step {
        operations.push(record.operations.len() as u32);
        record.operations.push(operation(
            OperationKind::Collective { number },
            Peer::Any,
            Tag::Any,
        ));
    }
    let wait = match step {
        Some(Step::Compute) => Wait::Nothing,
        _ => Wait::Mpi(ActiveCall {
            call: call(if step.is_some() {
                "MPI_Wait"
            } else {
                "MPI_Finalize"
            }),
            any: step == Some(&Step::Wait { any: true }),
            polls: false,
            operations,
            has_ready: false,
            has_unknown: false,
        }),
    };
    RankState {
        doubts: Default::default(),
        threads: vec![ThreadWait {
            tid: Pid(1),
            is_main: true,
            wait,
        }],
        record: Some(record),
    }
}

#[test]
fn deadlock_is_never_false_and_seldom_missed() {
    let mut runner = TestRunner::deterministic();
    let jobs = (2..5usize).prop_flat_map(|size| (vec(vec(step(size), 1..7), size), any::<usize>()));
    let (mut dead, mut proven, mut alive) = (0, 0, 0);
    for _ in 0..PROGRAMS {
        let (programs, mut luck) = jobs.new_tree(&mut runner).unwrap().current();
        let (size, mut machine) = (programs.len(), Machine::start(&programs));
        while let next @ [_, ..] = &machine.successors(&programs, false)[..] {
            (machine, luck) = (next[luck % next.len()].clone(), luck.rotate_right(3));
        }
        let Some(can_go_on) = machine.can_go_on(&programs) else {
            continue;
        };
        let mut snapshot = Snapshot {
            size: size as u32,
            ..Snapshot::default()
        };
        // How ranks share hosts decides the form in which each peer is stored.
        for ranks in Vec::from_iter(0..size).chunks(1 + luck % size) {
            let mut host = SnapshotBuilder::default();
            for &own in ranks {
                let objects = [(WORLD, world(size))].into();
                host.add_state(rank(own), state(&machine, &programs, own), objects);
            }
            snapshot.merge(host.fold());
        }
        assert!(snapshot.is_consistent());
        let report = Report::new(&snapshot, Detail::Program);
        for stuck in report.deadlocked().iter() {
            assert!(
                !can_go_on[stuck.0 as usize],
                "rank {stuck} of {programs:#?} in {machine:?}"
            );
        }
        assert_eq!(
            report.deadlocked().is_empty(),
            !report.text().contains("Deadlock: rank")
        );
        if can_go_on.contains(&true) {
            alive += 1;
        } else if (0..size).any(|own| machine.at[own] < programs[own].len()) {
            (dead, proven) = (
                dead + 1,
                proven + usize::from(report.is_wholly_deadlocked()),
            );
        }
    }
    assert!(
        alive > PROGRAMS / 5 && dead > PROGRAMS / 5,
        "{alive} alive, {dead} dead"
    );
    assert!(proven * 10 > dead * 9, "{proven} of {dead} proven");
}
