//! Properties of merging and of the snapshot file.

use std::collections::BTreeMap;
use std::time::Duration;

use proptest::collection::{btree_map, btree_set, vec};
use proptest::prelude::*;
use whyhang_model::file::{FileError, VERSION, decode, encode};
use whyhang_model::*;

// Few distinct values everywhere, so that generated snapshots collide on keys.
const SIZE: u32 = 12;

fn ranks() -> impl Strategy<Value = RankSet> {
    btree_set(0..SIZE, 1..5).prop_map(|ranks| ranks.into_iter().map(Rank).collect())
}

fn word() -> impl Strategy<Value = String> {
    (0..3).prop_map(|number| format!("w{number}"))
}

fn address() -> impl Strategy<Value = CodeAddress> {
    (0..2u64, 0..2u64).prop_map(|(module, offset)| CodeAddress {
        module: ModuleId(module),
        offset,
    })
}

fn line() -> impl Strategy<Value = SourceLine> {
    (word(), 1..3u32).prop_map(|(path, line)| SourceLine { path, line })
}

prop_compose! {
    fn thread()(is_main: bool, addresses in vec(address(), 0..3), count in 1..3u32) -> (Thread, u32) {
        let frames = addresses.into_iter().map(|address| Frame { address, trust: Trust::Cfi });
        let (state, motion) = (ThreadState::Running, Motion::Still);
        (Thread { is_main, frames: frames.collect(), state, motion, python: None }, count)
    }
}

prop_compose! {
    fn location()(source in prop::option::of(line()), function in prop::option::of(word())) -> Location {
        Location { outer: SourceFrame { source, function }, inlined: Vec::new() }
    }
}

prop_compose! {
    fn symbols()(
        modules in btree_map(0..2u64, word(), 0..3),
        locations in btree_map(address(), location(), 0..3),
        excerpts in btree_map(line(), word(), 0..3),
    ) -> Symbols {
        let module = |path| Module { path, build_id: Vec::new(), role: ModuleRole::Program };
        let modules = modules.into_iter().map(|(id, path)| (ModuleId(id), module(path)));
        Symbols { modules: modules.collect(), locations, excerpts, ..Symbols::default() }
    }
}

prop_compose! {
    fn communicator()(
        (name, size, group, remote_group) in (word(), 1..3u32, ranks(), prop::option::of(ranks()))
    ) -> Communicator {
        Communicator { name, size, group, remote_group }
    }
}

prop_compose! {
    fn message()(offset in -1..2, tag in 0..2) -> Message<FoldedPeer> {
        Message {
            queue: Queue::Send,
            purpose: Purpose::PointToPoint,
            communicator: CommunicatorId(0),
            peer: FoldedPeer::Offset(offset),
            tag: Tag::Value(tag),
            bytes: None,
            matched: false,
holds_sender: false,
        }
    }
}

prop_compose! {
    fn snapshot()(
        size in SIZE..SIZE + 3,
        finished: bool,
        (samples, interval, hold, debug_info) in (0..3u32, 0..3u64, 0..3u64, 0..3u64),
        hosts in btree_map(word(), ranks(), 0..3),
        pids in btree_map((0..4u32).prop_map(Rank), (1..4).prop_map(Pid), 0..3),
        threads in btree_map(thread(), ranks(), 0..6),
        symbols in symbols(),
        communicators in btree_map((0..3u64).prop_map(CommunicatorId), communicator(), 0..3),
        queues in btree_map((0..4u32).prop_map(Rank), vec(message(), 0..3), 0..3),
        gaps in btree_map(word().prop_map(|why| Gap::new(GapKind::Exited, gap::OwnFault::Panic(why))), ranks(), 0..3),
    ) -> Snapshot {
        let objects = communicators.clone();
        let state = |pid| RankState { threads: vec![ThreadWait { tid: pid, is_main: true, wait: Wait::Join(pid) }].into(), record: None, doubts: Default::default() };
        let states = by_value(pids.iter().map(|(&rank, &pid)| (rank, state(pid))));
        let (messages, silent_hosts) = (by_value(queues), hosts.clone());
        let pids = Pids::from_iter(pids);
        let sampling = Sampling { samples, interval: Duration::from_millis(interval) };
        let cost = Cost {
            longest_hold: Duration::from_millis(hold),
            debug_info: Duration::from_millis(debug_info),
        };
        let held = RankSet::union_of(hosts.values());
        let cores = held.iter().map(|rank| (rank, format!("core.{hold}"))).collect();
        let exit = finished.then(|| JobExit { ranks: hosts.values().map(|ranks| (LastState::Exited(hold as i32), ranks.clone())).collect(), first: held.clone(), others_resident: Some(hold), ..JobExit::new(ExitStatus::Code(samples as i32)) });
        let standstill = finished.then_some(Duration::from_secs(hold));
        let line = |line| SourceLine { path: String::new(), line };
        let variable = |name: &String| Variable { line: line(1), function: None, name: name.clone(), role: VariableRole::Operand };
        let decision = Decision {
            branches: (0..samples).map(|at| Branch { line: line(at + hold as u32), function: None, kind: BranchKind::Condition }).collect(),
            values: hosts.iter().map(|(name, ranks)| ((variable(name), Reading::Unsigned(hold)), ranks.clone())).collect(),
            trends: hosts.keys().map(|name| (variable(name), [Trend::Steady, Trend::Advancing, Trend::Varying][hold as usize])).collect(),
        };
        let decisions = [(Divergence::Loop { calls: vec![CallPath::default(); interval as usize] }, decision)].into();
        Snapshot { standstill, decisions, size, finished, exit, sampling, hosts, silent_hosts, pids, held, cores, threads, symbols, objects, communicators, messages, states, gaps, cost, ..Snapshot::default() }
    }
}

fn by_value<T: Ord>(values: impl IntoIterator<Item = (Rank, T)>) -> BTreeMap<T, RankSet> {
    let mut sets = BTreeMap::<_, RankSet>::new();
    for (rank, value) in values {
        sets.entry(value).or_default().insert(rank);
    }
    sets
}

fn merged(first: &Snapshot, second: &Snapshot) -> Snapshot {
    let mut both = first.clone();
    both.merge(second.clone());
    both
}

proptest! {
    #[test]
    fn merging_is_commutative(a in snapshot(), b in snapshot()) {
        prop_assert_eq!(merged(&a, &b), merged(&b, &a));
    }

    #[test]
    fn merging_is_associative(a in snapshot(), b in snapshot(), c in snapshot()) {
        prop_assert_eq!(merged(&merged(&a, &b), &c), merged(&a, &merged(&b, &c)));
    }

    #[test]
    fn merging_loses_no_rank(a in snapshot(), b in snapshot()) {
        prop_assert_eq!(&merged(&Snapshot::default(), &a), &a);
        let both = merged(&a, &b);
        for (thread, ranks) in a.threads.iter().chain(&b.threads) {
            prop_assert!((ranks - &both.threads[thread]).is_empty());
        }
    }

    #[test]
    fn parts_that_are_sent_merge_as_snapshots_do(parts in [snapshot(), snapshot(), snapshot()]) {
        let (mut one, mut all) = (part::Merger::default(), Snapshot::default());
        let mut other = one.sibling();
        for (at, sent) in parts.into_iter().enumerate() {
            let merger = if at == 0 { &mut other } else { &mut one };
            merger.add(&part::encode(&sent)).unwrap();
            all.merge(sent);
        }
        let both = one.finish().unwrap().join(other.finish().unwrap());
        prop_assert_eq!(both.into_snapshot().unwrap(), all);
    }

    #[test]
    fn a_file_gives_back_the_snapshot(saved in snapshot()) {
        prop_assert_eq!(decode(&encode(&saved).unwrap()[..]).unwrap(), saved);
    }

    #[test]
    fn a_cut_or_changed_file_is_refused(saved in snapshot(), at: prop::sample::Index, flip in 1..=255u8) {
        let mut bytes = encode(&saved).unwrap();
        let at = at.index(bytes.len() - 1) + 1;
        prop_assert!(matches!(decode(&bytes[..at]), Err(FileError::CutOff)));
        bytes[at] ^= flip;
        prop_assert!(decode(&bytes[..]).is_err());
    }
}

#[test]
fn a_newer_file_is_named_as_such() {
    let mut bytes = encode(&Snapshot::default()).unwrap();
    bytes[12] += 1;
    assert!(matches!(decode(&bytes[..]), Err(FileError::Newer(v)) if v == VERSION + 1));
}

#[test]
fn ranks_outside_the_job_are_refused() {
    let mut snapshot = Snapshot::default();
    snapshot.hosts.insert("a".into(), Rank(0).into());
    let bytes = encode(&snapshot).unwrap();
    assert!(matches!(decode(&bytes[..]), Err(FileError::Damaged)));
}

#[test]
fn a_small_file_cannot_ask_for_unbounded_work() {
    let message = Message {
        queue: Queue::Receive,
        purpose: Purpose::PointToPoint,
        communicator: CommunicatorId(0),
        peer: FoldedPeer::Offset(1),
        tag: Tag::Any,
        bytes: None,
        matched: false,
        holds_sender: false,
    };
    let size = 1 << 20;
    let most = (MAX_EXPANDED_ENTRIES / u64::from(size)) as usize - 1;
    let opens = |count| {
        let snapshot = Snapshot {
            size,
            messages: [(vec![message; count], RankSet::from(0..size))].into(),
            ..Snapshot::default()
        };
        decode(&encode(&snapshot).unwrap()[..]).is_ok()
    };
    assert_eq!((opens(most), opens(most + 1)), (true, false));
}
