//! Damaged structures, which no real job shows on demand. `tests/e2e/libfabric.rs` has real ones.

use std::collections::BTreeMap;

use whyhang_target::memory::Memory;

use super::sockets::SocketsLayout;
use super::tcp::connection::ConnectionLayout;
use super::tcp::{TcpLayout, shared};
use super::*;

const END: u64 = 0x10_0000;
const ENDPOINT: Endpoint = Endpoint {
    transmit: 0x1000,
    receive: 0x1000,
    completions: 0x5000,
};
const RING: u64 = 0x6000;
const CONTEXT: u64 = 0x1_0000;
const DOMAIN: u64 = 0x2_0000;
const SOURCES: u64 = 0x3_0000;
const SAVED: u64 = 0x4_0000;
const CONNECTIONS: u64 = 0x5_0000;
const CONNECTION: u64 = 0x6_0000;
const ENTRIES: [u64; 6] = [0x7_0000, 0x7_1000, 0x7_2000, 0x7_3000, 0x7_4000, 0x7_5000];
const ANY: u64 = u64::MAX;
const TAG: u64 = 136;
const LISTS: u64 = CONNECTION + 184;

/// Zeros from the second page up to `END`, but for these words.
#[derive(Clone, Default)]
struct Heap(BTreeMap<u64, u64>);

impl Heap {
    fn put(&mut self, address: u64, values: &[u64]) {
        (self.0).extend((address..).step_by(8).zip(values.iter().copied()));
    }
}

impl Memory for Heap {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        if !(0x1000..END).contains(&address) || !address.is_multiple_of(8) {
            return 0;
        }
        let count = buffer.len().min((END - address) as usize);
        buffer[..count].fill(0);
        for (at, value) in self.0.range(address..address + count as u64) {
            buffer[(at - address) as usize..][..8].copy_from_slice(&value.to_le_bytes());
        }
        count
    }
}

/// Of a tagged message with completion data.
fn header(tag: u64, bytes: u64) -> [u64; 4] {
    [0x20_0000_0001_0103, 32 + bytes, 9, tag]
}

/// Three receives, the second for any source. One saved message, and a send under way.
fn tcp() -> (ProviderLayout, Heap) {
    let mut heap = Heap::default();
    let [first, second, third, message, send, _] = ENTRIES;
    heap.put(ENDPOINT.receive + 400, &[CONTEXT, CONNECTIONS]);
    heap.put(ENDPOINT.completions + 200, &[RING]);
    heap.put(RING, &[8, 7, 15, 15]);
    heap.put(CONTEXT, &[Class::SharedReceiveContext as u64]);
    heap.put(CONTEXT + shared::DOMAIN, &[DOMAIN]);
    heap.put(CONTEXT + shared::ANY_SOURCE, &[second, second, SOURCES]);
    heap.put(CONTEXT + shared::NEXT_SEQUENCE, &[3]);
    heap.put(CONTEXT + shared::ENDPOINT, &[ENDPOINT.receive]);
    heap.put(SOURCES + 32, &[first, third]);
    for (number, (entry, next, address)) in
        (0..).zip([(first, third, 2), (second, 0, ANY), (third, 0, 2)])
    {
        heap.put(entry, &[next, 0, 2, 0, 30, 0, 10]);
        heap.put(
            entry + TAG - 8,
            &[number, 100 + number, 0, address, 0x408, 0, 0xc0],
        );
    }
    heap.put(DOMAIN + 384, &[DOMAIN + 384, DOMAIN + 384, SAVED, SAVED]);
    heap.put(SAVED, &[DOMAIN + 400, DOMAIN + 400, message, message, 1]);
    heap.put(message + TAG, &[200, 0, 2, 0, 0x100]);
    heap.put(message + TAG + 56, &header(200, 12));
    heap.put(CONNECTIONS + 16, &[CONNECTIONS + 0x4000]);
    heap.put(CONNECTIONS + 0x4000, &[CONNECTION, 2]);
    heap.put(LISTS - 8, &[send, LISTS, LISTS]);
    heap.put(LISTS + 160, &[CONTEXT, 4, CONNECTIONS + 0x4000]);
    heap.put(send + TAG + 40, &[0xc1]);
    heap.put(send + TAG + 56, &header(300, 1 << 30));
    let layout = TcpLayout {
        shared: 400,
        saved: 400,
        tag: TAG,
        connection: ConnectionLayout {
            incoming: 0,
            lists: LISTS - CONNECTION,
        },
        completions: 200,
    };
    (ProviderLayout::Tcp(layout), heap)
}

/// A receive, a buffer for active messages, and a message.
fn sockets() -> (ProviderLayout, Heap) {
    let mut heap = Heap::default();
    let [receive, buffer, message, ..] = ENTRIES;
    let (posted, unexpected) = (ENDPOINT.receive + 304, ENDPOINT.receive + 320);
    heap.put(ENDPOINT.receive, &[Class::ReceiveContext as u64]);
    heap.put(
        posted,
        &[receive + 280, buffer + 280, message + 280, message + 280],
    );
    heap.put(receive + 8, &[1 << 32, 0, 40, 0, 0xc0, 2, 0, 100]);
    heap.put(receive + 280, &[buffer + 280, posted]);
    heap.put(buffer + 280, &[posted, receive + 280]);
    heap.put(message + 8, &[1 << 32 | 1, 12, 12, 1 << 17, 0, 2, 9, 200]);
    heap.put(message + 280, &[unexpected, unexpected]);
    let layout = SocketsLayout {
        lists: 304,
        link: 280,
        queued: 0,
    };
    (ProviderLayout::Sockets(layout), heap)
}

fn summary(found: &Operations) -> Vec<(State, Option<u64>, u64, u64)> {
    let list = found.list.iter();
    list.map(|it| (it.state, it.address, it.tag, it.bytes))
        .collect()
}

fn read_changed(
    (layout, mut heap): (ProviderLayout, Heap),
    changes: &[(u64, &[u64])],
) -> Result<Operations, ReadError> {
    changes
        .iter()
        .for_each(|(address, values)| heap.put(*address, values));
    layout.read(&heap, &heap, ENDPOINT)
}

#[test]
fn receives_of_all_sources_come_in_the_order_of_posting() {
    let found = read_changed(tcp(), &[]).unwrap();
    let expected = [
        (State::Posted, Some(2), 100, 40),
        (State::Posted, None, 101, 40),
        (State::Posted, Some(2), 102, 40),
        (State::Unexpected, Some(2), 200, 12),
        (State::Sending, Some(2), 300, 1 << 30),
    ];
    assert_eq!(
        (summary(&found), found.is_backlogged),
        (expected.into(), false)
    );
    let found = read_changed(sockets(), &[]).unwrap();
    assert_eq!(summary(&found), [expected[0], expected[3]]);
}

#[test]
fn a_connection_that_has_stopped_shows_its_message_and_the_backlog() {
    let stopped = DOMAIN + 384;
    let changes: [(u64, &[u64]); 3] = [
        (stopped, &[LISTS, LISTS]),
        (LISTS, &[stopped, stopped]),
        (CONNECTION, &header(201, 5)),
    ];
    let found = read_changed(tcp(), &changes).unwrap();
    assert!(found.is_backlogged);
    assert!(summary(&found).contains(&(State::Unexpected, Some(2), 201, 5)));
}

#[test]
fn a_completed_receive_is_matched_and_a_probes_result_is_nothing() {
    let flags = 0x2_0408;
    let changes: [(u64, &[u64]); 3] = [
        (RING + 24, &[17]),
        (RING + 32 + 7 * 48, &[0xc2, flags, 12, 0, 9, 200]),
        (RING + 32, &[0xc3, flags, 12, 0xbf, 9, 200]),
    ];
    let found = read_changed(tcp(), &changes).unwrap();
    let matched = found.list.iter().filter(|it| it.state == State::Matched);
    assert_eq!(Vec::from_iter(matched.map(|it| it.context)), [0xc3]);
}

#[test]
fn cycles_short_lists_and_absurd_counts_are_refused() {
    let [first, _, third, message, send, _] = ENTRIES;
    for (fixture, address, values) in [
        (tcp as fn() -> _, third, &[first][..]),
        (tcp, first, &[0]),
        (tcp, first + 16, &[1 << 40]),
        (tcp, first + 32, &[u64::MAX]),
        (tcp, message, &[message]),
        (tcp, message + TAG + 64, &[31]),
        (tcp, SAVED, &[SAVED]),
        (tcp, SAVED + 32, &[2]),
        (tcp, RING, &[1 << 62, (1 << 62) - 1]),
        (tcp, RING + 24, &[u64::MAX]),
        (tcp, LISTS + 160, &[DOMAIN]),
        (tcp, CONTEXT + shared::ENDPOINT, &[DOMAIN]),
        (sockets, first + 280, &[first + 280]),
        (sockets, first + 280, &[ENDPOINT.receive + 304]),
        (sockets, ENDPOINT.receive, &[Class::Endpoint as u64]),
    ] {
        let result = read_changed(fixture(), &[(address, values)]);
        assert_eq!(result.err(), Some(ReadError::Inconsistent), "{address:x}");
    }
    let queued_twice = read_changed(tcp(), &[(LISTS + 32, &[send, send]), (send, &[send])]);
    assert_eq!(queued_twice.err(), Some(ReadError::Inconsistent));
    let wild = read_changed(tcp(), &[(first, &[END])]);
    assert_eq!(wild.err(), Some(ReadError::Unreadable(END)));
}

#[test]
fn an_array_whose_chunks_are_all_one_is_refused_before_it_fills_memory() {
    let mut changes = Vec::from([(ENDPOINT.receive + 408, &[CONNECTIONS; 1024][..])]);
    changes.push((CONNECTIONS, &[CONNECTIONS + 0x4000; 1024]));
    assert_eq!(
        read_changed(tcp(), &changes).err(),
        Some(ReadError::Inconsistent)
    );
}

#[test]
fn no_damaged_word_causes_a_panic_or_a_loop() {
    for (layout, heap) in [tcp(), sockets()] {
        let intact = layout.read(&heap, &heap, ENDPOINT).unwrap().list.len();
        let mut refused = 0;
        for &address in heap.0.keys() {
            for value in [
                0,
                1,
                address,
                ENTRIES[0],
                END - 8,
                1 << 63,
                u64::MAX - 7,
                u64::MAX,
            ] {
                let mut heap = heap.clone();
                heap.put(address, &[value]);
                match layout.read(&heap, &heap, ENDPOINT) {
                    Ok(found) => assert!(found.list.len() <= intact + 1),
                    Err(_) => refused += 1,
                }
            }
        }
        assert!(refused > 0);
    }
}
