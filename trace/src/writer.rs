//! Writes a trace in memory, for tests and benchmarks. The recorder has a sink of its own.

use crate::encoding::{Field, Sink};
use crate::event::Event;
use crate::header::{Header, TraceState};

/// `B` is such as `Vec<u8>`.
pub struct Writer<B> {
    header: Header,
    bytes: B,
}

impl<B: Extend<u8>> Sink for Writer<B> {
    #[inline]
    fn put(&mut self, byte: u8) {
        self.bytes.extend([byte]);
        self.header.length += 1;
    }
}

impl<B: Default + Extend<u8> + AsMut<[u8]>> Writer<B> {
    pub fn new(rank: u32, world_size: u32) -> Self {
        let header = Header {
            length: Header::SIZE as u64,
            state: TraceState::Open,
            rank,
            world_size,
            pid: 0,
            started: 0,
        };
        let mut bytes = B::default();
        bytes.extend(header.to_bytes());
        Self { header, bytes }
    }

    pub fn push(&mut self, event: Event) {
        event.write(self);
    }

    pub fn finish(mut self, state: TraceState) -> B {
        self.header.state = state;
        self.bytes.as_mut()[..Header::SIZE].copy_from_slice(&self.header.to_bytes());
        self.bytes
    }
}
