use std::cell::Cell;

use whyhang_model::ModuleId;
use whyhang_recorder_abi::calls::CallId;
use whyhang_target::memory::Copies;

use super::*;
use crate::mpi::record::plain::Plain;
use crate::mpi::record::plain::bytes_of;

const HEADER: u64 = 0x1000;
const OBJECTS: u64 = 0x10_0000;
const OPERATIONS: u64 = 0x20_0000;
const CHANNELS: u64 = 0x30_0000;
const HANDLES: u64 = 0x40_0000;
const MEMBERS: u64 = 0x50_0000;
const OBJECT: u64 = 77;
const THREAD: Pid = Pid(500);

/// The recorder's structures in a rank.
#[derive(Clone)]
struct FakeRecord {
    header: RecordHeader,
    slot: CallSlot,
    object: MpiObject,
    operations: Vec<RawOperation>,
    channel: layout::Channel,
    handles: Vec<u64>,
}

fn zeroed<T: Plain>() -> T {
    let mut memory = Copies::default();
    memory.insert(0, vec![0; size_of::<T>()]);
    read_table(&memory, array(0, 1), 1).unwrap()[0]
}

fn array(address: u64, length: u64) -> RawArray {
    RawArray { address, length }
}

fn site(offset: u64) -> Option<CodeAddress> {
    let module = ModuleId(1);
    Some(CodeAddress { module, offset })
}

fn read(memory: &impl Memory) -> Option<RankRecord> {
    RankRecord::from_memory(Rank(1), memory, HEADER, &mut site)
}

impl FakeRecord {
    /// Rank 1 of 4 is in `MPI_Waitall` for a receive and a send, on a communicator of 3 and 1.
    fn new() -> Self {
        let operation = |kind, handle, tag| RawOperation {
            kind,
            handle,
            tag,
            object: OBJECT,
            bytes: 8,
            site: 0x400 + handle,
            ..zeroed()
        };
        let mut fake = Self {
            header: RecordHeader {
                magic: layout::MAGIC,
                rank: 1,
                size: 4,
                threads: 1,
                objects: array(OBJECTS, 1),
                operations: array(OPERATIONS, 3),
                channels: array(CHANNELS, 1),
                ..zeroed()
            },
            slot: CallSlot {
                tid: THREAD.0,
                call: CallId::Waitall as u32,
                inside: 1,
                handles: array(HANDLES, 3),
                ..zeroed()
            },
            object: MpiObject {
                id: OBJECT,
                members: MEMBERS,
                local_size: 2,
                origin: CallId::Comm_split as u32,
                collectives: 1,
                ..zeroed()
            },
            operations: vec![
                operation(RawOperation::RECEIVE, 10, ANY),
                zeroed(),
                operation(RawOperation::SEND, 11, 5),
            ],
            channel: layout::Channel {
                object: OBJECT,
                last_tag: 5,
                last_site: 0x40b,
                ..zeroed()
            },
            handles: vec![11, 0, 10],
        };
        fake.object.history[1].call = CallId::Bcast as u32;
        fake.channel.sent[5].add(5, 1);
        fake
    }

    fn pieces(&self) -> [(u64, Vec<u8>); 6] {
        [
            (
                HEADER,
                [bytes_of(&[self.header]), bytes_of(&[self.slot])].concat(),
            ),
            (OBJECTS, bytes_of(&[self.object]).to_vec()),
            (OPERATIONS, bytes_of(&self.operations).to_vec()),
            (CHANNELS, bytes_of(&[self.channel]).to_vec()),
            (HANDLES, bytes_of(&self.handles).to_vec()),
            (MEMBERS, bytes_of(&[3i32, 1]).to_vec()),
        ]
    }

    fn memory(&self) -> Copies {
        memory_of(self.pieces())
    }
}

fn memory_of(pieces: [(u64, Vec<u8>); 6]) -> Copies {
    let mut memory = Copies::default();
    for (address, bytes) in pieces {
        memory.insert(address, bytes);
    }
    memory
}

fn read_changed(change: impl FnOnce(&mut FakeRecord)) -> Option<RankRecord> {
    let mut fake = FakeRecord::new();
    change(&mut fake);
    read(&fake.memory())
}

#[test]
fn tables_become_a_record_with_world_ranks_and_sites() {
    let RankRecord {
        record,
        communicators,
        calls,
        ..
    } = read_changed(|_| {}).unwrap();
    let (id, peer) = (CommunicatorId(OBJECT), Peer::Rank(Rank(3)));
    assert!(record.complete && record.failure.is_none());
    assert_eq!(record.world_size, 4);
    let origin = record.objects[&id].origin.as_ref().unwrap();
    assert_eq!(
        (&*communicators[&id].name, origin.call.name()),
        ("", "MPI_Comm_split")
    );
    assert_eq!(
        communicators[&id].group,
        [Rank(1), Rank(3)].into_iter().collect()
    );

    let operations = record
        .operations
        .iter()
        .map(|it| (it.peer, it.tag, it.site));
    assert_eq!(
        Vec::from_iter(operations),
        [
            (peer, Tag::Any, site(0x40a)),
            (peer, Tag::Value(5), site(0x40b))
        ]
    );
    assert!(matches!(
        record.operations[0].kind,
        OperationKind::Receive { .. }
    ));
    assert!(matches!(
        record.operations[1].kind,
        OperationKind::Send { .. }
    ));
    let collective = record.collective(id, 1).unwrap();
    assert_eq!(
        (collective.call.name(), collective.root),
        ("MPI_Bcast", Some(Rank(3)))
    );
    let channel = &record.channels[&(id, peer)];
    assert_eq!((channel.sent[&5].count, channel.received.len()), (1, 0));

    let call = &calls[&THREAD];
    assert_eq!(
        (call.call.name(), &call.operations[..]),
        ("MPI_Waitall", &[1, 0][..])
    );
    assert!(!call.any && !call.polls && !call.has_ready && !call.has_unknown);
}

#[test]
fn a_request_that_cannot_be_identified_is_unknown_and_not_absent() {
    let changes: [fn(&mut FakeRecord); 4] = [
        |fake| fake.handles[1] = 99,
        |fake| fake.operations[1] = fake.operations[0],
        |fake| fake.operations[0].kind = 1234,
        |fake| fake.object.flags = MpiObject::AMBIGUOUS,
    ];
    for (index, change) in changes.into_iter().enumerate() {
        assert!(
            read_changed(change).unwrap().calls[&THREAD].has_unknown,
            "{index}"
        );
    }
}

#[test]
fn a_cancelled_request_may_be_over_and_makes_the_counts_unknown() {
    let read = read_changed(|fake| fake.operations[0].flags = RawOperation::CANCELLED).unwrap();
    assert!(read.calls[&THREAD].has_ready);
    assert!(read.record.objects[&CommunicatorId(OBJECT)].uncounted);
}

#[test]
fn outside_a_call_only_a_poll_is_remembered() {
    let after = |call: CallId| {
        let read = read_changed(|fake| (fake.slot.inside, fake.slot.call) = (0, call as u32));
        read.unwrap()
            .calls
            .remove(&THREAD)
            .map(|call| (call.polls, call.any))
    };
    assert_eq!(after(CallId::Waitany), None);
    assert_eq!(after(CallId::Testany), Some((true, true)));
}

/// A rank that changes its record while the last of the tables is read.
struct Torn {
    memories: [Copies; 2],
    has_changed: Cell<bool>,
}

impl Memory for Torn {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        self.has_changed
            .set(self.has_changed.get() || address == HANDLES);
        self.memories[usize::from(self.has_changed.get())].read(address, buffer)
    }
}

#[test]
fn torn_tables_keep_their_calls_and_prove_nothing() {
    let read_across = |change: fn(&mut FakeRecord)| {
        let (before, mut after) = (FakeRecord::new(), FakeRecord::new());
        change(&mut after);
        let memories = [before.memory(), after.memory()];
        let read = read(&Torn {
            memories,
            has_changed: Cell::new(false),
        })
        .unwrap();
        assert_eq!(read.calls.len(), 1);
        read.record.complete
    };
    assert!(read_across(|fake| fake.slot.polls += 1));
    assert!(!read_across(|fake| fake.slot.moves += 1));
    assert!(!read_across(
        |fake| fake.header.flags = RecordHeader::FINALIZING
    ));
}

#[test]
fn oversized_or_unreadable_tables_give_an_incomplete_record() {
    let changes: [fn(&mut FakeRecord); 10] = [
        |fake| fake.header.objects.length = MAX_LARGE_ITEMS as u64 + 1,
        |fake| fake.header.operations.length = u64::MAX,
        |fake| fake.header.operations.length += 1,
        |fake| fake.header.channels.address = u64::MAX,
        |fake| fake.slot.handles.length = MAX_ITEMS as u64 + 1,
        |fake| fake.slot.call = u32::MAX,
        |fake| fake.object.local_size = u32::MAX,
        |fake| (fake.object.members, fake.object.local_size) = (0, MAX_RANKS + 1),
        |fake| fake.object.origin = u32::MAX,
        |fake| fake.object.history[1].call = u32::MAX,
    ];
    for (index, change) in changes.into_iter().enumerate() {
        let read = read_changed(change).unwrap();
        assert!(!read.record.complete && read.calls.is_empty(), "{index}");
    }
}

#[test]
fn a_header_can_rule_out_a_proof_or_the_whole_record() {
    let is_complete = |change: fn(&mut FakeRecord)| Some(read_changed(change)?.record.complete);
    assert_eq!(
        is_complete(|fake| fake.header.flags = RecordHeader::INCOMPLETE),
        Some(false)
    );
    assert_eq!(is_complete(|fake| fake.header.rank = 2), Some(false));
    assert_eq!(is_complete(|fake| fake.header.magic += 1), None);
    assert_eq!(is_complete(|fake| fake.header.threads = u64::MAX), None);
}

#[test]
fn garbage_in_any_word_leaves_no_dangling_operation() {
    let sound = FakeRecord::new().pieces();
    for (piece, (_, bytes)) in sound.iter().enumerate() {
        for at in (0..bytes.len()).step_by(4) {
            for garbage in [0, 1, 0x7fff_ffff, 0x8000_0000, u32::MAX] {
                let mut pieces = sound.clone();
                pieces[piece].1[at..at + 4].copy_from_slice(&garbage.to_le_bytes());
                let Some(read) = read(&memory_of(pieces)) else {
                    continue;
                };
                let operations = &read.record.operations;
                let mut awaited = read.calls.values().flat_map(|call| &call.operations);
                assert!(awaited.all(|&index| (index as usize) < operations.len()));
                let is_valid = |peer| !matches!(peer, Peer::Rank(rank) if rank.0 >= MAX_RANKS);
                assert!(operations.iter().all(|operation| is_valid(operation.peer)));
            }
        }
    }
}
