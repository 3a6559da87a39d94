//! Folding keeps what each rank has, and never adds to the evidence.

use std::time::Duration;

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use whyhang_model::*;

const WORLD: CommunicatorId = CommunicatorId(1);

fn receive(from: u32) -> Message {
    Message {
        queue: Queue::Receive,
        purpose: Purpose::PointToPoint,
        communicator: WORLD,
        peer: Peer::Rank(Rank(from)),
        tag: Tag::Any,
        bytes: None,
        matched: false,
        holds_sender: false,
    }
}

fn fold(ranks: impl IntoIterator<Item = (u32, Vec<u32>)>) -> Snapshot {
    let mut host = SnapshotBuilder::default();
    for (rank, peers) in ranks {
        host.add_messages(Rank(rank), peers.into_iter().map(receive).collect());
    }
    host.fold()
}

fn fold_state(threads: Vec<ThreadWait>, record: Option<Record>) -> RankState<FoldedPeer> {
    let mut host = SnapshotBuilder::default();
    host.add_state(
        Rank(0),
        RankState {
            threads,
            record,
            doubts: Default::default(),
        },
        Default::default(),
    );
    host.fold().states.into_keys().next().unwrap()
}

proptest! {
    #[test]
    fn each_rank_gets_its_peers_back(ranks in btree_map(0..12u32, vec(0..12u32, 0..4), 0..12)) {
        let folded = fold(ranks.clone());
        prop_assert_eq!(folded.queues_read().len(), ranks.len() as u64);
        for (messages, members) in &folded.messages {
            for rank in members.iter() {
                let given = ranks[&rank.0].iter().map(|&peer| Peer::Rank(Rank(peer)));
                prop_assert!(messages.iter().map(|message| message.peer.of(rank)).eq(given));
            }
        }
    }

    #[test]
    fn a_standstill_passes_the_same_tests_after_rounding(
        (millis, turn) in (0..4000u64, 0..20u64),
        bytes in 0..400_000_000u64,
        did_io: bool,
    ) {
        let [duration, processor_time] = [millis, turn].map(Duration::from_millis);
        let kind = OperationKind::Collective { number: 1 };
        let write = Operation { kind, object: WORLD, peer: Peer::Any, tag: Tag::Any, bytes, site: None };
        let call = MpiCall::from_symbol("MPI_File_write_all").unwrap();
        let history = vec![Collective { call, root: None, site: None }];
        let seen = Standstill { duration, processor_time, did_io };
        let record = Record {
            quiet: Some(seen),
            objects: [(WORLD, ObjectState { history, ..Default::default() })].into(),
            operations: vec![write.clone()],
            ..Record::default()
        };
        let kept = fold_state(Vec::new(), Some(record)).record.unwrap().quiet.unwrap();
        let tests = |quiet: Standstill| {
            let steps = [SETTLE_TIME, write.collective_settle_time()];
            (steps.map(|step| quiet.duration >= step), quiet.processor_time >= MIN_CPU_TIME, quiet.did_io)
        };
        prop_assert_eq!(tests(kept), tests(seen));
        prop_assert!(kept.duration <= duration && kept.processor_time <= processor_time);
    }
}

#[test]
fn neighbours_and_a_master_fold_together() {
    let peers = |rank| (rank, vec![rank - 1, rank + 1, 0]);
    assert_eq!(fold((64..128).map(peers)).messages.len(), 1);
    let mut one_to_a_host = Snapshot::default();
    (64..128).for_each(|rank| one_to_a_host.merge(fold([peers(rank)])));
    assert_eq!(one_to_a_host.messages.len(), 1);
}

#[test]
fn thread_ids_are_kept_only_beside_a_mutex() {
    let pair = |main, wait, other| {
        let thread = |tid, is_main, wait| ThreadWait {
            tid: Pid(tid),
            is_main,
            wait,
        };
        vec![
            thread(main, true, wait),
            thread(other, false, Wait::Nothing),
        ]
    };
    let joining = fold_state(pair(700, Wait::Join(Pid(31)), 31), None);
    assert_eq!(*joining.threads, pair(1, Wait::Join(Pid(2)), 2));
    // A helper of MPI is not listed, and must not turn into a thread that is.
    let joining_helper = fold_state(pair(700, Wait::Join(Pid(2)), 31), None);
    assert_eq!(*joining_helper.threads, pair(1, Wait::Join(Pid(0)), 2));
    let locking = pair(
        700,
        Wait::Mutex {
            address: 8,
            owner: Pid(31),
        },
        31,
    );
    assert_eq!(*fold_state(locking.clone(), None).threads, locking);
}
