//! A worker that is built by hand, whole and damaged.

use whyhang_model::Queue;
use whyhang_target::memory::Memory;

use super::layout::{descriptor, pool, queue, request, ring, tag_match};
use super::{Envelope, TagFormat, TaggedEntry, WorkerError, WorkerLayout};

/// That of UCX 1.13.
const LAYOUT: WorkerLayout = WorkerLayout {
    tag_match: 880,
    request_pool: 136,
    pool_chunks: 40,
    receive_link: 24,
    receive_worker: 104,
    receive_tag: 192,
    receive_length: 48,
    descriptor_size: 48,
};
const WORKER: u64 = 0x1000;
const MATCHING: u64 = WORKER + LAYOUT.tag_match;
const POOL_DATA: u64 = 0x2000;
const CHUNK: u64 = 0x2100;
const ELEMENTS: u64 = 0x3000;
const DESCRIPTORS: u64 = 0x4000;
const STACK: u64 = 0x5000;
const EXPECTED_TABLE: u64 = 0x6000;
const UNEXPECTED_TABLE: u64 = 0xc000;
const END: u64 = 0x10000;
const STRIDE: u64 = 320;
const WILD: u64 = 0xdead_0000;
const ANY_SOURCE: u64 = !0xff00;

#[derive(Clone)]
struct Image(Vec<u8>);

impl Memory for Image {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let rest = self.0.get(address as usize..).filter(|_| address >= WORKER);
        let count = buffer.len().min(rest.map_or(0, <[u8]>::len));
        buffer[..count].copy_from_slice(&rest.unwrap_or_default()[..count]);
        count
    }
}

fn pooled(index: u64) -> u64 {
    ELEMENTS + index * STRIDE + pool::ELEMENT_HEADER
}

fn link(index: u64) -> u64 {
    pooled(index) + LAYOUT.receive_link
}

fn arrived(index: u64) -> u64 {
    DESCRIPTORS + index * 128
}

fn bucket(tag: u64) -> u64 {
    EXPECTED_TABLE + tag % tag_match::BUCKETS * queue::SIZE
}

impl Image {
    fn empty() -> Self {
        let mut image = Self(vec![0; END as usize]);
        let queues = (0..tag_match::BUCKETS).map(bucket);
        for at in queues.chain([MATCHING]) {
            image.set(at + queue::TAIL, at);
        }
        let rings = (0..tag_match::BUCKETS).map(|index| UNEXPECTED_TABLE + index * ring::SIZE);
        for at in rings.chain([MATCHING + tag_match::UNEXPECTED_LIST]) {
            image.set(at + ring::PREVIOUS, at).set(at + ring::NEXT, at);
        }
        (image.set(MATCHING + tag_match::EXPECTED_TABLE, EXPECTED_TABLE))
            .set(MATCHING + tag_match::UNEXPECTED_TABLE, UNEXPECTED_TABLE)
            .set(MATCHING + tag_match::OFFLOAD_THRESHOLD, u64::MAX)
            .set(WORKER + LAYOUT.request_pool + pool::DATA, POOL_DATA)
            .set(POOL_DATA + pool::ELEMENT_SIZE, STRIDE - 24)
            .set(POOL_DATA + pool::ALIGNMENT, 64)
            .set(POOL_DATA + LAYOUT.pool_chunks, CHUNK)
            .set(CHUNK + pool::CHUNK_ELEMENTS, ELEMENTS)
            .set(CHUNK + pool::CHUNK_COUNT, 8);
        image
    }

    /// The receives lie in the pool in another order than that of their posting.
    fn busy() -> Self {
        use descriptor::{EAGER, ONLY_FRAGMENT, RENDEZVOUS, SYNCHRONOUS};
        let mut image = Self::empty();
        image
            .post(pooled(3), 7, u64::MAX)
            .post(pooled(1), 8, ANY_SOURCE);
        image.begin(pooled(4), 9, ANY_SOURCE).meet(pooled(4), 0x309);
        image
            .post(pooled(0), 7, u64::MAX)
            .post(pooled(2), 5, ANY_SOURCE);
        // One is complete, and one is back in the pool.
        let complete = request::TAGGED_RECEIVE | request::COMPLETED;
        image
            .begin(pooled(5), 1, u64::MAX)
            .begin(pooled(6), 2, u64::MAX);
        image.set(pooled(5), u64::from(complete) << 32);
        image.set(pooled(6) - pool::ELEMENT_HEADER, 0);
        (image.arrive(0, 21, EAGER | ONLY_FRAGMENT))
            .arrive(1, 20, EAGER | ONLY_FRAGMENT | SYNCHRONOUS)
            .arrive(2, 21, EAGER)
            .arrive(3, 22, RENDEZVOUS);
        image
    }

    fn set(&mut self, address: u64, value: u64) -> &mut Self {
        self.0[address as usize..][..8].copy_from_slice(&value.to_le_bytes());
        self
    }

    /// Gives the value that it had.
    fn increment(&mut self, address: u64) -> u64 {
        let value = self.word(address).unwrap();
        self.set(address, value + 1);
        value
    }

    fn begin(&mut self, at: u64, tag: u64, mask: u64) -> &mut Self {
        let sequence = self.increment(MATCHING + tag_match::SEQUENCE);
        self.set(at - pool::ELEMENT_HEADER, WORKER + LAYOUT.request_pool)
            .set(at, u64::from(request::TAGGED_RECEIVE) << 32)
            .set(at + LAYOUT.receive_link, WILD)
            .set(at + LAYOUT.receive_worker, WORKER)
            .set(at + LAYOUT.receive_length, 100 + sequence)
            .set(at + LAYOUT.receive_tag, tag)
            .set(at + LAYOUT.receive_tag + request::MASK, mask)
            .set(at + LAYOUT.receive_tag + request::SEQUENCE, sequence)
    }

    fn post(&mut self, at: u64, tag: u64, mask: u64) -> &mut Self {
        let list = if mask == u64::MAX {
            bucket(tag)
        } else {
            MATCHING
        };
        let (tail, link) = (self.word(list + queue::TAIL), at + LAYOUT.receive_link);
        self.increment(list + queue::COUNT);
        self.increment(MATCHING + tag_match::EXPECTED_COUNT);
        (self.begin(at, tag, mask).set(tail.unwrap(), link)).set(list + queue::TAIL, link)
    }

    fn meet(&mut self, at: u64, tag: u64) -> &mut Self {
        self.set(at + LAYOUT.receive_tag + request::SENDER_TAG, tag)
            .set(at + LAYOUT.receive_tag + request::MESSAGE_LENGTH, 55)
    }

    fn arrive(&mut self, index: u64, tag: u64, flags: u32) -> &mut Self {
        let (at, all) = (arrived(index), MATCHING + tag_match::UNEXPECTED_LIST);
        let own_bucket = UNEXPECTED_TABLE + tag * ring::SIZE;
        for (head, link) in [(own_bucket, at), (all, at + descriptor::ARRIVAL_LINK)] {
            let last = self.word(head + ring::PREVIOUS).unwrap();
            self.set(link + ring::PREVIOUS, last)
                .set(link + ring::NEXT, head);
            self.set(last + ring::NEXT, link)
                .set(head + ring::PREVIOUS, link);
        }
        let header = at + LAYOUT.descriptor_size;
        self.set(at + descriptor::LENGTH, 8 << 32 | 20)
            .set(at + descriptor::FLAGS, flags.into())
            .set(header, tag)
            .set(header + descriptor::TOTAL_LENGTH, 9000)
            .set(header + descriptor::OFFERED_LENGTH, 1 << 33)
    }

    fn entries(&self) -> Result<Vec<TaggedEntry>, WorkerError> {
        LAYOUT.read(self, WORKER)
    }
}

#[test]
fn receives_come_in_the_order_of_posting_and_messages_with_their_whole_length() {
    assert_eq!(Image::empty().entries(), Ok(Vec::new()));
    let entries = Image::busy().entries().unwrap().into_iter();
    let entries = entries.map(|it| (it.queue, it.tag, it.bytes, it.matched, it.holds_sender));
    let expected = [
        (Queue::Receive, 7, 100, false, false),
        (Queue::Receive, 8, 101, false, false),
        (Queue::Receive, 0x309, 55, true, false),
        (Queue::Receive, 7, 103, false, false),
        (Queue::Receive, 5, 104, false, false),
        (Queue::Unexpected, 21, 12, false, false),
        (Queue::Unexpected, 20, 12, false, true),
        (Queue::Unexpected, 21, 9000, false, false),
        (Queue::Unexpected, 22, 1 << 33, false, true),
    ];
    assert_eq!(Vec::from_iter(entries), expected);
}

#[test]
fn only_unfinished_requests_of_the_library_count_as_sends() {
    let mut image = Image::busy();
    let complete = request::HAS_CALLBACK | request::COMPLETED;
    for (flags, sends) in [(request::HAS_CALLBACK, 1), (complete, 0), (0, 0)] {
        image.set(pooled(5), u64::from(flags) << 32);
        assert_eq!(LAYOUT.pending_sends(&image, WORKER), Ok(sends));
    }
}

#[test]
fn each_kind_of_damage_is_refused() {
    use WorkerError::{Inconsistent, Offloaded, TooManyEntries, Unreadable};
    let mismatch = |found, counted| WorkerError::CountMismatch { found, counted };
    let next_arrival = |index| arrived(index) + descriptor::ARRIVAL_LINK + ring::NEXT;
    let lost_bucket = UNEXPECTED_TABLE + 22 * ring::SIZE;
    let sender_tag = pooled(4) + LAYOUT.receive_tag + request::SENDER_TAG;
    let offloaded = descriptor::EAGER | descriptor::OFFLOADED;
    for (address, value, error) in [
        (link(1), link(1), mismatch(3, 2)),
        (MATCHING, WILD, Unreadable(WILD)),
        (MATCHING + queue::COUNT, u32::MAX.into(), TooManyEntries),
        (MATCHING + tag_match::EXPECTED_COUNT, 5, mismatch(4, 5)),
        (MATCHING + tag_match::EXPECTED_COUNT, 2, Inconsistent),
        (
            MATCHING + tag_match::EXPECTED_TABLE,
            END - 8,
            Unreadable(END),
        ),
        (MATCHING + tag_match::OFFLOAD_THRESHOLD, 1024, Offloaded),
        (bucket(7) + queue::TAIL, bucket(7), mismatch(2, 4)),
        (pooled(3), 0, Inconsistent),
        (sender_tag, 0x308, Inconsistent),
        (CHUNK + pool::NEXT_CHUNK, CHUNK, Inconsistent),
        (CHUNK + pool::CHUNK_COUNT, u32::MAX.into(), TooManyEntries),
        (POOL_DATA + pool::ALIGNMENT, 0, Inconsistent),
        (POOL_DATA + pool::ELEMENT_SIZE, u64::MAX, Inconsistent),
        (next_arrival(2), next_arrival(1) - ring::NEXT, Inconsistent),
        (next_arrival(2), WILD, Unreadable(WILD)),
        (lost_bucket + ring::NEXT, lost_bucket, mismatch(4, 3)),
        (arrived(0) + descriptor::LENGTH, 8 << 32 | 7, Inconsistent),
        (arrived(0) + descriptor::FLAGS, 0, Inconsistent),
        (arrived(0) + descriptor::FLAGS, offloaded.into(), Offloaded),
    ] {
        let result = Image::busy().set(address, value).entries();
        assert_eq!(result, Err(error), "{value:#x} at {address:#x}");
    }
}

#[test]
fn no_damage_to_one_word_loses_a_posted_receive_or_an_unexpected_message() {
    let mut image = Image::busy();
    let unmatched = |entries: Vec<TaggedEntry>| entries.iter().filter(|it| !it.matched).count();
    for address in (WORKER..END).step_by(8) {
        let whole = image.word(address).unwrap();
        // The empty buckets are all alike.
        if whole == 0 || (address >= EXPECTED_TABLE && address - whole.min(address) <= 8) {
            continue;
        }
        for value in [0, 1, u64::MAX, address, whole ^ 8, link(1), arrived(1)] {
            let count = image.set(address, value).entries().map_or(8, unmatched);
            assert_eq!(count, 8, "{value:#x} at {address:#x}");
        }
        image.set(address, whole);
    }
}

#[test]
fn only_an_unfinished_request_on_the_stack_is_a_transfer() {
    let (earlier, current) = (STACK + 0x100, STACK + 0x800);
    let search =
        |image: &Image| LAYOUT.matched_on_stack(image, image, WORKER, STACK..STACK + 0x1000);
    let mut image = Image::empty();
    image.begin(earlier, 3, u64::MAX).meet(earlier, 3);
    let complete = request::TAGGED_RECEIVE | request::COMPLETED;
    for overwritten in [u64::from(complete) << 32, 1.125f64.to_bits(), 0] {
        assert_eq!(search(image.set(earlier, overwritten)), None);
    }
    let found = search(image.begin(current, 4, ANY_SOURCE).meet(current, 0x204)).unwrap();
    assert_eq!((found.tag, found.bytes, found.matched), (0x204, 55, true));
}

#[test]
fn wildcards_are_told_by_the_mask_and_a_mask_of_another_format_is_refused() {
    let format = TagFormat {
        context: 0xffff_0000,
        source: 0xff00,
        tag: 0xff,
    };
    let entry = Image::busy().entries().unwrap()[0];
    let unpack = |mask| {
        let tag = 0x0003_0201;
        let envelope = format.unpack(&TaggedEntry { tag, mask, ..entry });
        envelope.map(
            |Envelope {
                 context,
                 source,
                 tag,
             }| (context, source, tag),
        )
    };
    assert_eq!(unpack(u64::MAX), Ok((3, Some(2), Some(1))));
    assert_eq!(unpack(ANY_SOURCE), Ok((3, None, Some(1))));
    assert_eq!(unpack(!0x7f), Ok((3, Some(2), None)));
    assert_eq!(unpack(!0x0f00), Err(WorkerError::Inconsistent));
    assert_eq!(unpack(0xffff), Err(WorkerError::Inconsistent));
}
