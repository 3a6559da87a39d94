//! Where the fields of UCX's structures lie. Those that move between releases and builds are
//! learned, and the rest stand here.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkerLayout {
    /// In `ucp_worker_t`: `tm` and `req_mp`.
    pub tag_match: u64,
    pub request_pool: u64,
    /// In `ucs_mpool_data_t`.
    pub pool_chunks: u64,
    /// In `ucp_request_t`: `recv.queue`, `recv.worker`, `recv.tag` and the room in the buffer.
    pub receive_link: u64,
    pub receive_worker: u64,
    pub receive_tag: u64,
    pub receive_length: u64,
    /// The size of `ucp_recv_desc_t`. The message's header follows it.
    pub descriptor_size: u64,
}

/// `ucp_tag_match_t`.
pub mod tag_match {
    pub const WILDCARD_QUEUE: u64 = 0;
    pub const EXPECTED_TABLE: u64 = 24;
    pub const SEQUENCE: u64 = 32;
    pub const EXPECTED_COUNT: u64 = 40;
    pub const UNEXPECTED_LIST: u64 = 48;
    pub const UNEXPECTED_TABLE: u64 = 64;
    pub const OFFLOADED_SENDS: u64 = 112;
    /// The shortest receive that is handed to the network card. All ones until a card can match.
    pub const OFFLOAD_THRESHOLD: u64 = 176;
    pub const SIZE: u64 = 192;
    pub const BUCKETS: u64 = 1024;
}

/// `ucp_request_queue_t`. Its tail points to the last link, or to the queue itself.
pub mod queue {
    pub const TAIL: u64 = 8;
    pub const COUNT: u64 = 16;
    pub const SIZE: u64 = 24;
}

/// `ucs_list_link_t`, of which rings are made.
pub mod ring {
    pub const PREVIOUS: u64 = 0;
    pub const NEXT: u64 = 8;
    pub const SIZE: u64 = 16;
}

/// `ucp_request_t`.
pub mod request {
    pub const STATUS: u64 = 0;
    pub const FLAGS: u64 = 4;
    pub const USER_DATA: u64 = 16;
    /// From `recv.tag` on.
    pub const MASK: u64 = 8;
    pub const SEQUENCE: u64 = 16;
    pub const SENDER_TAG: u64 = 32;
    pub const MESSAGE_LENGTH: u64 = 40;

    pub const COMPLETED: u32 = 1 << 0;
    pub const HAS_CALLBACK: u32 = 1 << 6;
    pub const TAGGED_RECEIVE: u32 = 1 << 17;
    /// The others that a receive without a callback can have: its buffer has gaps, and its address
    /// has gone to the sender.
    pub const OPTIONAL: u32 = 1 << 11 | 1 << 18;

    pub fn is_pending_receive(flags: u32) -> bool {
        flags & (COMPLETED | TAGGED_RECEIVE) == TAGGED_RECEIVE
    }

    /// The requests that UCX makes for itself have no callback.
    pub fn is_pending_send(flags: u32) -> bool {
        flags & (COMPLETED | TAGGED_RECEIVE | HAS_CALLBACK) == HAS_CALLBACK
    }
}

/// `ucs_mpool_t`, its data and its chunks.
pub mod pool {
    pub const DATA: u64 = 8;
    pub const ELEMENT_SIZE: u64 = 0;
    pub const ALIGNMENT: u64 = 8;
    pub const NEXT_CHUNK: u64 = 0;
    pub const CHUNK_ELEMENTS: u64 = 8;
    pub const CHUNK_COUNT: u64 = 16;
    /// An element starts with the pool's address while it is in use. The request follows.
    pub const ELEMENT_HEADER: u64 = 8;
}

/// `ucp_recv_desc_t`. It starts with its link in its bucket's ring.
pub mod descriptor {
    pub const ARRIVAL_LINK: u64 = 16;
    pub const LENGTH: u64 = 32;
    pub const PAYLOAD_OFFSET: u64 = 36;
    pub const FLAGS: u64 = 40;
    /// Without and with the name that a debug build adds.
    pub const SIZES: [u64; 2] = [48, 56];
    /// In the header of a first fragment, and of a rendezvous offer. Both start with the tag.
    pub const TOTAL_LENGTH: u64 = 8;
    pub const OFFERED_LENGTH: u64 = 32;

    pub const EAGER: u32 = 1 << 1;
    pub const ONLY_FRAGMENT: u32 = 1 << 2;
    pub const SYNCHRONOUS: u32 = 1 << 3;
    pub const OFFLOADED: u32 = 1 << 4;
    pub const RENDEZVOUS: u32 = 1 << 6;
}
