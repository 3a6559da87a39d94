extern crate std;

use std::vec::Vec;

use crate::match_order::{self, ForcedMatch};
use crate::*;

const DATA: Data = Data {
    count: u64::MAX,
    datatype: 3,
};

const EVENTS: [Event; 6] = [
    Event::Site {
        id: 1,
        call: "MPI_Irecv",
        digest: 1 << 63,
        frames: List::of(&[
            Frame::Native {
                module: 1,
                address: 0x7fff_1234_5678,
            },
            Frame::Python {
                function: b"main",
                file: b"\xff.py",
                line: 300,
            },
        ]),
    },
    Event::Receive(Receive {
        site: 1,
        form: Form::Partitioned { partitions: 8 },
        from: Envelope {
            communicator: 1,
            peer: i32::MIN,
            tag: i32::MAX,
        },
        data: DATA,
        request: 128,
        wildcard: 1,
    }),
    Event::Collective(Collective {
        site: 2,
        kind: CollectiveKind::ReduceScatter,
        form: Form::Blocking,
        object: 1,
        root: Some(ROOT),
        reduction: Some(Reduction::Predefined("MPI_SUM")),
        in_place: true,
        sent: Amounts::PerPeer(List::of(&[DATA, DATA])),
        received: Amounts::Ignored,
        assertion: 0,
        request: 0,
    }),
    Event::Return,
    Event::Start {
        site: 3,
        requests: List::EMPTY,
    },
    Event::Completed {
        request: 128,
        status: Some(Status { source: 2, tag: 0 }),
        cancelled: false,
    },
];

fn written() -> Vec<u8> {
    let mut writer = Writer::new(2, 4);
    EVENTS.into_iter().for_each(|event| writer.push(event));
    writer.finish(TraceState::DiskFull)
}

#[test]
fn events_come_back_without_the_unused_end_of_the_file() {
    let mut bytes = written();
    bytes.extend([0; 100]);
    let trace = Trace::read(&bytes).unwrap();
    let header = trace.header;
    assert_eq!(
        (header.rank, header.world_size, header.state),
        (2, 4, TraceState::DiskFull)
    );
    assert_eq!(trace.events().collect::<Vec<_>>(), EVENTS.map(Ok));
}

#[test]
fn a_trace_that_is_cut_anywhere_is_damaged() {
    let bytes = written();
    for length in 0..bytes.len() {
        let last = Trace::read(&bytes[..length]).and_then(|trace| trace.events().last().unwrap());
        assert!(last.is_err(), "{length}");
    }
}

#[test]
fn no_changed_byte_makes_more_events_than_bytes() {
    let original = written();
    for at in 0..original.len() {
        for byte in 0..=u8::MAX {
            let mut bytes = original.clone();
            bytes[at] = byte;
            let events = Trace::read(&bytes).map_or(0, |trace| trace.events().count());
            assert!(events <= bytes.len() - Header::SIZE);
        }
    }
}

#[test]
fn a_match_order_is_read_as_people_type_it() {
    let order = [(0, 1, 2), (3, 14, 0)].map(|(rank, ordinal, source)| ForcedMatch {
        rank,
        ordinal,
        source,
    });
    assert!(match_order::parse(" 0:1:2, 3 : 14:0,\r\n").eq(order.map(Ok)));
    for wrong in ["0:1", "0:0:1", "0:1:2:3", "0:1:-1", "x"] {
        assert!(match_order::parse(wrong).eq([Err(wrong)]));
    }
}
