use std::cell::Cell;

use whyhang_model::{Queue, Tag};
use whyhang_target::memory::{Copies, Memory};

use super::addresses::AddressTableLayout;
use super::match_bits::MatchBits;
use crate::ch4::netmod::{NetworkEntry, NetworkPeer};
use crate::libfabric::{Operation, ReadError, State};

const WITH_DATA: MatchBits = MatchBits {
    tag: (1 << 31) - 1,
    source: 0,
    acknowledgement: 1 << 51,
    protocol: 3 << 54,
    synchronous: 1 << 54,
};
const WITHOUT_DATA: MatchBits = MatchBits {
    tag: (1 << 20) - 1,
    source: ((1 << 23) - 1) << 20,
    acknowledgement: 1 << 59,
    protocol: 3 << 62,
    synchronous: 1 << 62,
};

fn operation(state: State, tag: u64, ignore: u64) -> Operation {
    Operation {
        state,
        address: Some(4),
        tag,
        ignore,
        data: None,
        bytes: 0,
        context: 0xc0,
        is_rendezvous: false,
    }
}

fn unpack(bits: MatchBits, operation: Operation) -> Result<Option<NetworkEntry>, ReadError> {
    bits.unpack(&operation, |address| {
        Ok(NetworkPeer::InWorld(address as u32 + 1))
    })
}

fn envelope(bits: MatchBits, operation: Operation) -> (Queue, u32, NetworkPeer, Tag) {
    let entry = unpack(bits, operation).unwrap().unwrap();
    (entry.queue, entry.context_id, entry.peer, entry.tag)
}

#[test]
fn a_source_in_the_match_bits_is_a_rank_of_the_communicator() {
    let (bits, tag) = (WITHOUT_DATA, 496 << 43 | 6 << 20 | 77);
    let named = NetworkPeer::InCommunicator(6);
    let seen = |state, tag, ignore| envelope(bits, operation(state, tag, ignore));
    let value = Tag::Value(77);
    assert_eq!(
        seen(State::Posted, tag, bits.protocol),
        (Queue::Receive, 496, named, value)
    );
    assert_eq!(
        seen(State::Unexpected, tag, 0),
        (Queue::Unexpected, 496, named, value)
    );
    let open = bits.protocol | bits.source | bits.tag;
    let wild = (Queue::Receive, 496, NetworkPeer::Any, Tag::Any);
    assert_eq!(seen(State::Posted, 496 << 43, open), wild);
    // There the bits name the sender itself, or nobody.
    let send = (Queue::Send, 496, NetworkPeer::InWorld(5), value);
    assert_eq!(seen(State::Sending, tag, 0), send);
    assert_eq!(seen(State::Posted, tag | bits.acknowledgement, 0), send);
}

#[test]
fn a_rendezvous_holds_its_sender_and_has_a_size_only_if_it_tells_one() {
    for (protocol, data, bytes, expected) in [
        (0, 3, 8, (Some(8), false)),
        (1, 3, 8, (Some(8), true)),
        (2, 100_000 << 32 | 3, 0, (Some(100_000), true)),
        (3, 3, 0, (None, true)),
        (2, 3, 2048, (None, true)),
    ] {
        let message = Operation {
            data: Some(data),
            bytes,
            ..operation(State::Unexpected, protocol << 54 | 7, 0)
        };
        let entry = unpack(WITH_DATA, message).unwrap().unwrap();
        assert_eq!((entry.bytes, entry.holds_sender), expected);
        assert_eq!(entry.peer, NetworkPeer::InCommunicator(3));
    }
}

#[test]
fn mpichs_own_receives_are_left_out_and_unknown_masks_are_refused() {
    let bits = WITH_DATA;
    let contents = operation(State::Posted, 1 << 53 | 7, bits.protocol);
    assert_eq!(unpack(bits, contents), Ok(None));
    for ignore in [0, bits.protocol | 0xff, WITHOUT_DATA.protocol] {
        let receive = operation(State::Posted, 7, ignore);
        assert_eq!(unpack(bits, receive), Err(ReadError::Inconsistent));
    }
}

struct Counted(Copies, Cell<usize>);

impl Memory for Counted {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        self.1.set(self.1.get() + 1);
        self.0.read(address, buffer)
    }
}

const TABLE: AddressTableLayout = AddressTableLayout {
    variable: 0x100,
    size: 0,
    entries: 8,
    stride: 8,
};

fn table(size: u64, addresses: impl IntoIterator<Item = u64>) -> Counted {
    let words = [0x108, size].into_iter().chain(addresses);
    let mut copies = Copies::default();
    copies.insert(0x100, words.flat_map(u64::to_le_bytes).collect());
    Counted(copies, Cell::new(0))
}

#[test]
fn an_address_is_found_in_a_large_table_with_few_reads() {
    // MPICH 5 numbers the rank itself first.
    let memory = table(100_000, (1..=70_000).chain([0]).chain(70_001..100_000));
    let mut ranks = TABLE.open(&memory, 0).unwrap();
    for (address, rank) in [(500, 499), (90_000, 90_000), (1, 0), (500, 499)] {
        assert_eq!(ranks.rank_at(address), Ok(Some(rank)));
    }
    assert!(memory.1.get() < 10);
    assert_eq!(ranks.rank_at(0), Ok(Some(70_000)));
    assert_eq!(ranks.rank_at(u64::MAX - 1), Ok(None));
    assert_eq!(memory.1.get(), 100_002);
}

#[test]
fn a_damaged_table_names_nobody() {
    for (size, addresses) in [(3, &[5, 5, 5][..]), (3, &[0]), (0, &[]), (1 << 31, &[0])] {
        let memory = table(size, addresses.iter().copied());
        let rank = TABLE.open(&memory, 0).and_then(|mut it| it.rank_at(2));
        assert!(rank.is_err(), "{size} {addresses:?}");
    }
}

#[test]
fn further_endpoints_are_used_only_if_each_address_has_one_rank() {
    let layout = AddressTableLayout {
        stride: 24,
        ..TABLE
    };
    for (entries, expected) in [
        (&[0, 2, 0, 1, 3, 0][..], Some(0)),
        (&[1, 2, 0x140, 0, 2, 0x150, 0, 1, 2, 3], Some(1)),
        (&[0, 2, 0, 1, 2, 0], None),
        (&[0, 2, 0, 1, u64::MAX, 0], None),
    ] {
        let memory = table(2, entries.iter().copied());
        let mut ranks = layout.open(&memory, 0).unwrap();
        assert_eq!(ranks.further_rank_at(2, 2), expected, "{entries:?}");
        assert_eq!(ranks.further_rank_at(4, 2), None);
    }
}
