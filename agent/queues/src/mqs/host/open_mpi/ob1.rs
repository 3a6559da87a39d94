//! What Open MPI's queue library omits, from the lists of its pml ob1.
//!
//! ob1's types are in no installed header or debug file. Their offsets stand here, and are used
//! only if the running library's class sizes are the ones they go with. Each object that is
//! reached must then be of the expected class, and each list as long as it says.

use std::collections::HashMap;

use whyhang_model::{Purpose, Queue, Tag};

use super::{class_size, pool};
use crate::group::RankGroup;
use crate::mqs::host::target::TargetRank;
use crate::open_mpi::CommunicatorTable;
use crate::rank_queues::QueueEntry;

/// The sizes of a communicator. It has two mutexes, which are 8 bytes longer on aarch64.
const COMMUNICATORS: [(u64, CommunicatorFields); 2] = [
    (240, CommunicatorFields::with_mutex(64)),
    (256, CommunicatorFields::with_mutex(72)),
];
const PEER_BYTES: u64 = 168;
/// The sizes of a fragment, and where it has its segments.
const FRAGMENTS: [(u64, u64); 2] = [(656, 136), (680, 160)];
const CLASSES: [&str; 3] = [
    "mca_pml_ob1_comm_t",
    "mca_pml_ob1_comm_proc_t",
    "mca_pml_ob1_recv_frag_t",
];

const SEND_SEQUENCE: u64 = 28;
const SPECIFIC_RECEIVES: u64 = 40;
const UNEXPECTED: u64 = 104;
const HEADER: u64 = 56;

/// Header types: the whole message, or the offer of a long one.
const EAGER: u8 = 65;
const RENDEZVOUS: u8 = 66;
const RENDEZVOUS_GET: u8 = 67;
const EAGER_HEADER_BYTES: u64 = 14;

const ANY_TAG: i32 = -1;
const PROBE: i32 = 4;
const MATCHED_PROBE: i32 = 6;

#[derive(Clone, Copy)]
struct CommunicatorFields {
    wild_receives: u64,
    peers: u64,
    peer_count: u64,
}

impl CommunicatorFields {
    /// `bytes` is the size of an `opal_mutex_t`.
    const fn with_mutex(bytes: u64) -> Self {
        Self {
            wild_receives: 24 + bytes,
            peers: 88 + 2 * bytes,
            peer_count: 96 + 2 * bytes,
        }
    }
}

struct Ob1Reader<'a> {
    target: &'a TargetRank<'a>,
    /// A list's sentinel and length, and an item's link.
    list: [u64; 3],
    request: [u64; 6],
    datatype_size: u64,
    classes: [u64; 3],
    communicator: CommunicatorFields,
    segments: u64,
}

pub fn knows_layout(target: &TargetRank) -> bool {
    Ob1Reader::new(target).is_some()
}

/// Adds all of it, or nothing. Sends are on no list, so `sends` has those of the pool.
pub fn add_omitted(
    target: &TargetRank,
    communicators: &mut CommunicatorTable,
    mut sends: HashMap<u64, Vec<u64>>,
) -> Option<()> {
    let reader = Ob1Reader::new(target)?;
    let [lists] = target.offsets("ompi_communicator_t", ["c_pml_comm"])?;
    let mut found = Vec::new();
    for entry in communicators.0.values() {
        let peers = entry.comm.peers();
        let mut operations = match target.word(entry.address, lists)? {
            0 => Vec::new(),
            lists => reader.read_lists(lists, peers)?,
        };
        for request in sends.remove(&entry.address).unwrap_or_default() {
            operations.extend(reader.omitted_request(request, Queue::Send, peers)?);
        }
        found.push(operations);
    }
    for (entry, mut operations) in communicators.0.values_mut().zip(found) {
        entry.comm.operations.append(&mut operations);
    }
    Some(())
}

/// The sum of the sequence numbers that the rank has given its messages.
pub fn sent_count(target: &TargetRank, communicators: &CommunicatorTable) -> Option<u64> {
    let reader = Ob1Reader::new(target)?;
    let [lists] = target.offsets("ompi_communicator_t", ["c_pml_comm"])?;
    let mut sum = 0u64;
    for entry in communicators.0.values() {
        for (_, peer) in reader.peers(target.word(entry.address, lists)?, entry.comm.peers())? {
            sum = sum.wrapping_add(target.int(peer, SEND_SEQUENCE)? as u64);
        }
    }
    Some(sum)
}

impl<'a> Ob1Reader<'a> {
    fn new(target: &'a TargetRank<'a>) -> Option<Self> {
        let [communicator, peer, fragment] =
            CLASSES.map(|name| class_size(target, name).unwrap_or(0));
        (peer == PEER_BYTES).then_some(())?;
        let fields = [
            "req_pml_complete",
            "req_type",
            "req_peer",
            "req_tag",
            "req_count",
            "req_datatype",
        ];
        Some(Self {
            target,
            list: pool::list_offsets(target)?,
            request: target.offsets("mca_pml_base_request_t", fields)?,
            datatype_size: target.offsets("opal_datatype_t", ["size"])?[0],
            classes: CLASSES.map(|name| target.symbol(&format!("{name}_class")).unwrap_or(0)),
            communicator: COMMUNICATORS.iter().find(|it| it.0 == communicator)?.1,
            segments: FRAGMENTS.iter().find(|it| it.0 == fragment)?.1,
        })
    }

    fn is_a(&self, object: u64, class: usize) -> Option<()> {
        (self.target.word(object, 0)? == self.classes[class]).then_some(())
    }

    fn items(&self, list: u64) -> Option<Vec<u64>> {
        pool::list_items(self.target, list, self.list)
    }

    /// A peer's lists are made when they are first needed.
    fn peers(&self, lists: u64, group: &RankGroup) -> Option<Vec<(i32, u64)>> {
        let (target, mut peers) = (self.target, Vec::new());
        if lists != 0 {
            self.is_a(lists, 0)?;
            let count = target.word(lists, self.communicator.peer_count)?;
            (count == u64::from(group.len())).then_some(())?;
            let table = target.word(lists, self.communicator.peers)?;
            for index in 0..group.len() {
                let peer = target.word(table, 8 * u64::from(index))?;
                if peer != 0 {
                    self.is_a(peer, 1)?;
                    peers.push((index as i32, peer));
                }
            }
        }
        Some(peers)
    }

    fn read_lists(&self, lists: u64, peers: &RankGroup) -> Option<Vec<QueueEntry>> {
        let known = self.peers(lists, peers)?;
        let mut posted = self.items(lists + self.communicator.wild_receives)?;
        let mut operations = Vec::new();
        for (index, peer) in known {
            posted.append(&mut self.items(peer + SPECIFIC_RECEIVES)?);
            for fragment in self.items(peer + UNEXPECTED)? {
                operations.push(self.unexpected(fragment, index, peers)?);
            }
        }
        for request in posted {
            operations.extend(self.omitted_request(request, Queue::Receive, peers)?);
        }
        Some(operations)
    }

    fn unexpected(&self, fragment: u64, source: i32, peers: &RankGroup) -> Option<QueueEntry> {
        let (target, header) = (self.target, fragment.wrapping_add(HEADER));
        self.is_a(fragment, 2)?;
        (target.int(header, 4)? == source).then_some(())?;
        let tag = target.int(header, 8)?;
        let bytes = match target.short(header, 0)? as u8 {
            EAGER => (target.word(fragment, self.segments + 8)?).checked_sub(EAGER_HEADER_BYTES)?,
            RENDEZVOUS | RENDEZVOUS_GET => target.word(header, 16)?,
            _ => return None,
        };
        Some(QueueEntry {
            queue: Queue::Unexpected,
            purpose: if tag < 0 {
                Purpose::Collective
            } else {
                Purpose::PointToPoint
            },
            peer: peers.peer(source),
            tag: Tag::Value(tag),
            bytes: Some(bytes),
            matched: false,
            holds_sender: false,
        })
    }

    /// The inner value is none for a request that the queue library has reported already.
    fn omitted_request(
        &self,
        request: u64,
        queue: Queue,
        peers: &RankGroup,
    ) -> Option<Option<QueueEntry>> {
        let (target, [complete, kind, peer, tag, count, datatype]) = (self.target, self.request);
        let tag = target.int(request, tag)?;
        let purpose = match target.int(request, kind)? {
            _ if target.int(request, complete)? != 0 => return Some(None),
            _ if tag < ANY_TAG => Purpose::Collective,
            PROBE | MATCHED_PROBE => Purpose::Probe,
            _ => return Some(None),
        };
        let bytes = || {
            let size = target.word(target.word(request, datatype)?, self.datatype_size)?;
            size.checked_mul(target.word(request, count)?)
        };
        Some(Some(QueueEntry {
            queue,
            purpose,
            peer: peers.peer(target.int(request, peer)?),
            tag: if tag == ANY_TAG {
                Tag::Any
            } else {
                Tag::Value(tag)
            },
            bytes: bytes().filter(|_| purpose != Purpose::Probe),
            matched: false,
            holds_sender: false,
        }))
    }
}
