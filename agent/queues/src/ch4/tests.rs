//! Damaged structures, and rank maps that a job on one host does not reach.

use whyhang_model::gap::QueueReason;
use whyhang_model::{Peer, Purpose, Queue, Rank, Tag};
use whyhang_target::memory::Copies;

use super::communicators::{CommunicatorLayout, Communicators};
use super::layout::Ch4Layout;
use super::lists::{ActiveMessageLayout, DatatypeLayout, EntryLayout};
use super::netmod::NetworkQueues;
use super::pool::{PoolFields, PoolLayout};
use super::process::ProcessLayout;
use super::rank_map::MapLayout;
use super::requests::RequestLayout;
use super::target::{Result, Target};
use crate::rank_queues::QueueEntry;

const START: u64 = 0x1000;
const PROCESS: u64 = START;
const COMM_POOL: u64 = START + 0x40;
const REQUEST_POOL: u64 = START + 0x80;
const POSTED: u64 = START + 0xc0;
const TABLE: u64 = START + 0xe0;
const BUILT_IN: u64 = START + 0x100;
const COMM: u64 = BUILT_IN + 3 * OBJECT;
const REQUESTS: [u64; 2] = [COMM + 2 * OBJECT, COMM + 3 * OBJECT];
const END: u64 = COMM + 4 * OBJECT;
const OBJECT: u64 = 128;
const MAP: u64 = COMM + 48;
const NEXT: u64 = 32;
const SOURCE: u64 = 44;
const CONTEXT: u64 = 40;

const INCONSISTENT: QueueReason = QueueReason::Inconsistent { in_core: false };

fn layout() -> Ch4Layout {
    let pool = |address| PoolLayout {
        address,
        object_size: OBJECT as u32,
        fields: PoolFields {
            counts: Some(28),
            kind: 36,
            direct: 48,
        },
    };
    Ch4Layout {
        process: ProcessLayout {
            address: PROCESS,
            initialized: 2,
            comm_world: 32,
            tag_ub: 40,
        },
        communicators: CommunicatorLayout {
            pool: pool(COMM_POOL),
            built_in: BUILT_IN,
            context_id: 16,
            has_wide_context: true,
            rank: 24,
            local_size: 28,
            name: 32,
            map: MapLayout::Device(MAP - COMM),
        },
        requests: RequestLayout {
            pool: pool(REQUEST_POOL),
            further_pools: Vec::new(),
            claimed_kind: 11,
        },
        datatypes: DatatypeLayout {
            pool: pool(0),
            size: 8,
        },
        own_lists: None,
        active_messages: Some(ActiveMessageLayout {
            posted: POSTED,
            entry: EntryLayout {
                next: NEXT,
                context_id: CONTEXT,
                has_wide_context: true,
                source: Some(SOURCE),
                tag: 48,
                count: 56,
                datatype: 52,
            },
            extension: 64,
            status: 0,
            partner: Some(72),
            transfer: None,
        }),
        netmod: None,
        traffic: None,
    }
}

/// Rank 5 of 100 is the first of four in a communicator, and receives from the last two of them.
/// `changes` are `int`s to write from some addresses on.
fn read(changes: &[(u64, &[i32])]) -> Result<Vec<QueueEntry>> {
    let int = |address: u64| address as i32;
    let [first, second] = REQUESTS;
    let request = |at, next, source| {
        [
            0,
            1,
            2,
            0,
            int(at + 24),
            0,
            1,
            0,
            next,
            0,
            48,
            source,
            7,
            0x4c00_0405,
            10,
        ]
    };
    let sound: [(u64, &[i32]); 10] = [
        (PROCESS, &[2, 0, 0, 5, 100, 0, 1, 0, 1, 0, 0xffff]),
        (COMM_POOL + 28, &[2, 1, 1, 0, 0, int(COMM), 0, 2]),
        (REQUEST_POOL + 28, &[2, 0, 11, 0, 0, int(first), 0, 2]),
        (POSTED, &[int(first)]),
        (COMM, &[0, 1, 0, 0, 48, 48, 0, 4]),
        (MAP, &[9, 0, 4, 0, 0, 0, 0, 0, int(TABLE), 0]),
        (MAP + 40, &[11]),
        (TABLE, &[5, 80, 3, 61]),
        (first, &request(first, int(second), 2)),
        (second, &request(second, 0, 3)),
    ];
    let mut bytes = vec![0; (END - START) as usize];
    for (address, values) in sound.iter().chain(changes) {
        let values = Vec::from_iter(values.iter().flat_map(|value| value.to_le_bytes()));
        bytes[(address - START) as usize..][..values.len()].copy_from_slice(&values);
    }
    let mut memory = Copies::default();
    memory.insert(START, bytes);
    let target = Target {
        memory: &memory,
        bias: 0,
        abi: whyhang_debuginfo::binary::mpi_library::Abi::Mpich,
        in_core: false,
    };
    let layout = layout();
    let process = layout.process.read(&target)?;
    let mut communicators = Communicators::read(&layout.communicators, &target, &process)?;
    layout.add_messages(&target, NetworkQueues::default(), &mut communicators)?;
    let all = communicators.into_list().into_iter();
    Ok(all.flat_map(|comm| comm.operations).collect())
}

fn peers(changes: &[(u64, &[i32])]) -> Vec<Peer> {
    Vec::from_iter(read(changes).unwrap().iter().map(|entry| entry.peer))
}

#[test]
fn sound_structures_give_their_receives() {
    let receive = |rank| QueueEntry {
        queue: Queue::Receive,
        purpose: Purpose::PointToPoint,
        peer: Peer::Rank(Rank(rank)),
        tag: Tag::Value(7),
        bytes: Some(40),
        matched: false,
        holds_sender: false,
    };
    assert_eq!(read(&[]), Ok(vec![receive(3), receive(61)]));
}

#[test]
fn every_mode_of_a_rank_map_gives_world_ranks() {
    let ranks = |ranks: [u32; 2]| ranks.map(|rank| Peer::Rank(Rank(rank)));
    assert_eq!(peers(&[(MAP, &[3, 0, 4, 5])]), ranks([7, 8]));
    assert_eq!(peers(&[(MAP, &[5, 0, 4, 5, 10])]), ranks([25, 35]));
    assert_eq!(peers(&[(MAP, &[4, 0, 4, 5, -1])]), ranks([3, 2]));
    assert_eq!(peers(&[(MAP, &[7, 0, 4, 5, 10, 3])]), ranks([7, 15]));
    let pairs = peers(&[(MAP, &[10]), (TABLE, &[0, 5, 0, 6, 1, 7, 0, 8])]);
    assert_eq!(pairs, [Peer::Unknown, Peer::Rank(Rank(8))]);
    // An intercommunicator with another job.
    let spawned = peers(&[(MAP, &[0, 1, 4]), (MAP + 40, &[3, 0, 4, 5])]);
    assert_eq!(spawned, [Peer::Unknown; 2]);
}

#[test]
fn a_list_that_differs_from_the_pool_is_a_gap() {
    let mismatch = |counted, found| Err(QueueReason::CountMismatch { counted, found });
    assert_eq!(read(&[(REQUESTS[0] + NEXT, &[0])]), mismatch(2, 1));
    assert_eq!(read(&[(REQUESTS[1] + 24, &[0])]), mismatch(1, 2));
    let unknown = read(&[(REQUESTS[1] + CONTEXT, &[64])]);
    assert_eq!(unknown, Err(QueueReason::UnknownCommunicator));
}

#[test]
fn cycles_wild_pointers_and_huge_sizes_are_gaps() {
    let [first, second] = REQUESTS;
    let damages: [&[(u64, &[i32])]; 10] = [
        &[(second + NEXT, &[first as i32])],
        &[(second + NEXT, &[second as i32])],
        &[(second + NEXT, &[-8, -1])],
        &[(second + SOURCE, &[4])],
        &[(COMM_POOL, &[COMM as i32]), (COMM + 8, &[COMM as i32])],
        &[(REQUEST_POOL + 24, &[i32::MAX])],
        &[(MAP + 8, &[i32::MAX])],
        &[(MAP + 32, &[-4, -1])],
        &[(MAP, &[7, 0, 4, 5, 10, 0])],
        &[(TABLE + 4, &[100])],
    ];
    for damage in damages {
        assert_eq!(read(damage), Err(INCONSISTENT), "{damage:x?}");
    }
}

#[test]
fn no_single_damage_causes_a_panic_or_a_longer_list() {
    for address in (START..END).step_by(4) {
        for value in [0, 1, -1, i32::MIN, i32::MAX, 1 << 20, address as i32] {
            let entries = read(&[(address, &[value])]).unwrap_or_default();
            assert!(entries.len() <= 2, "{address:x} {value}");
        }
    }
}
