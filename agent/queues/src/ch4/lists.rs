//! The lists that ch4 matches itself: those of active messages, which carry all traffic within a
//! node, and those of communicators with one member.

use serde::{Deserialize, Serialize};
use whyhang_model::gap::QueueReason;
use whyhang_model::{Queue, Tag};
use whyhang_target::memory::Memory;

use super::netmod::{NetworkEntry, NetworkPeer};
use super::pool::{BUILT_IN, PoolLayout};
use super::target::{Result, Target};
use crate::rank_queues::MAX_ENTRIES;

/// MPICH's own ABI has -2 for any source and -1 for any tag. A build for the standard ABI has them the
/// other way round. No other negative value is ever on a list.
const WILDCARDS: [i32; 2] = [-1, -2];

/// `MPIDI_per_vci_t` is padded to whole cache lines, and has had two or three of them.
const VCI_BYTES: [u64; 4] = [128, 192, 256, 320];
/// From a VCI's posted list to its pool of extensions, which it has once it is started.
const EXTENSION_POOL: u64 = 16;

/// Bits of the status in `MPIDIG_req_ext_t`.
pub const SYNCHRONOUS: u64 = 1 << 1;
pub const UNEXPECTED: u64 = 1 << 2;
const MATCHED: u64 = 1 << 6;
pub const RENDEZVOUS: u64 = 1 << 7;
const IN_PROGRESS: u64 = 1 << 8;

/// Offsets in an `MPIR_Request` that is on a list.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct EntryLayout {
    pub next: u64,
    pub context_id: u64,
    pub has_wide_context: bool,
    /// None on a communicator with one member.
    pub source: Option<u64>,
    pub tag: u64,
    pub count: u64,
    pub datatype: u64,
}

#[derive(Serialize, Deserialize)]
pub struct DatatypeLayout {
    pub pool: PoolLayout,
    pub size: u64,
}

#[derive(Serialize, Deserialize)]
pub struct SelfLayout {
    pub receives: u64,
    pub sends: u64,
    pub entry: EntryLayout,
}

#[derive(Serialize, Deserialize)]
pub struct ActiveMessageLayout {
    /// The head of the first VCI's posted list, which that of its unexpected list follows.
    pub posted: u64,
    pub entry: EntryLayout,
    /// The pointer to a request's `MPIDIG_req_ext_t`, and the offset of the status in that.
    pub extension: u64,
    pub status: u64,
    /// A receive from any source is posted twice, and each request points to the other.
    pub partner: Option<u64>,
    pub transfer: Option<TransferLayout>,
}

/// For a receive over shared memory that has met its message, and is on no list.
#[derive(Serialize, Deserialize)]
pub struct TransferLayout {
    pub is_local: u64,
    /// The count in the request's `MPI_Status`. Before MPICH 4.3, that is set only at the end.
    pub bytes: Option<u64>,
    /// In the extension of a message that had been unexpected: the receive that waits for it, if
    /// that has a request of its own.
    pub receive: Option<u64>,
}

impl DatatypeLayout {
    fn size(&self, target: &Target<impl Memory>, handle: u32) -> Option<u64> {
        match handle >> 30 {
            BUILT_IN => Some((handle >> 8 & 0xff).into()),
            _ => (target.word(self.pool.read(target).ok()?.object(handle)?, self.size)).ok(),
        }
    }
}

impl EntryLayout {
    /// The requests on the list whose head is the variable `head`.
    pub fn requests(&self, target: &Target<impl Memory>, head: u64) -> Result<Vec<u64>> {
        let (mut requests, mut next) = (Vec::new(), target.word(target.variable(head), 0)?);
        while next != 0 {
            // A cycle comes back to the middle of what has been walked.
            if requests.get(requests.len() / 2) == Some(&next) {
                return Err(target.inconsistent());
            }
            if requests.len() == MAX_ENTRIES {
                return Err(QueueReason::TooManyEntries);
            }
            requests.push(next);
            next = target.word(next, self.next)?;
        }
        Ok(requests)
    }

    fn list(
        &self,
        target: &Target<impl Memory>,
        datatypes: &DatatypeLayout,
        (head, queue): (u64, Queue),
    ) -> Result<Vec<NetworkEntry>> {
        let read = |request| {
            let size = datatypes.size(target, target.int(request, self.datatype)?.cast_unsigned());
            let count = target.word(request, self.count)?;
            Ok(NetworkEntry {
                bytes: size.and_then(|size| size.checked_mul(count)),
                ..self.envelope(target, request, queue)?
            })
        };
        self.requests(target, head)?.into_iter().map(read).collect()
    }

    fn envelope(
        &self,
        target: &Target<impl Memory>,
        request: u64,
        queue: Queue,
    ) -> Result<NetworkEntry> {
        let source = self.source.map(|offset| target.int(request, offset));
        Ok(NetworkEntry {
            queue,
            context_id: target.context_id(request, self.context_id, self.has_wide_context)?,
            peer: match source.transpose()?.unwrap_or(0) {
                rank if WILDCARDS.contains(&rank) => NetworkPeer::Any,
                rank => NetworkPeer::InCommunicator(rank.cast_unsigned()),
            },
            tag: match target.int(request, self.tag)? {
                tag if WILDCARDS.contains(&tag) => Tag::Any,
                tag => Tag::Value(tag),
            },
            bytes: None,
            matched: false,
            holds_sender: false,
            request: Some(request),
        })
    }
}

impl SelfLayout {
    pub fn read(
        &self,
        target: &Target<impl Memory>,
        datatypes: &DatatypeLayout,
    ) -> Result<Vec<NetworkEntry>> {
        let list = |list| self.entry.list(target, datatypes, list);
        let mut entries = list((self.receives, Queue::Receive))?;
        entries.append(&mut list((self.sends, Queue::Send))?);
        Ok(entries)
    }
}

impl ActiveMessageLayout {
    pub fn read(
        &self,
        target: &Target<impl Memory>,
        datatypes: &DatatypeLayout,
        vci: u64,
    ) -> Result<Vec<NetworkEntry>> {
        let list = |list| self.entry.list(target, datatypes, list);
        let posted = match vci {
            0 => self.posted,
            _ => self.posted + vci * self.vci_bytes(target)?,
        };
        let mut entries = list((posted, Queue::Receive))?;
        for mut entry in list((posted + 8, Queue::Unexpected))? {
            let status = self.status(target, entry.request.unwrap_or(0))?;
            entry.holds_sender = status & (SYNCHRONOUS | RENDEZVOUS) != 0;
            entries.push(entry);
        }
        Ok(entries)
    }

    /// If this is wrong, the lists of further VCIs do not add up to their pools of requests.
    fn vci_bytes(&self, target: &Target<impl Memory>) -> Result<u64> {
        let pool = target.variable(self.posted + EXTENSION_POOL);
        let is_second = |&bytes: &u64| target.word(pool, bytes).is_ok_and(|it| it != 0);
        (VCI_BYTES.into_iter().find(is_second)).ok_or(QueueReason::SeveralVcis)
    }

    fn status(&self, target: &Target<impl Memory>, request: u64) -> Result<u64> {
        let extension = target.word(request, self.extension)?;
        Ok(target.int(extension, self.status)?.cast_unsigned().into())
    }

    /// The other request of a receive from any source.
    pub fn partner(&self, target: &Target<impl Memory>, request: u64) -> Result<Option<u64>> {
        let Some(offset) = self.partner else {
            return Ok(None);
        };
        let partner = target.word(request, offset)?;
        Ok((partner != 0 && target.word(partner, offset)? == request).then_some(partner))
    }

    /// For a pending receive that is on no list: what it has been matched with over shared memory,
    /// and the request that waits for this one.
    pub fn under_way(
        &self,
        target: &Target<impl Memory>,
        request: u64,
    ) -> Result<Option<(NetworkEntry, Option<u64>)>> {
        let Some(transfer) = &self.transfer else {
            return Ok(None);
        };
        if target.int(request, transfer.is_local)? != 1 {
            return Ok(None);
        }
        let extension = target.word(request, self.extension)?;
        let status = match extension {
            0 => 0,
            _ => self.status(target, request)?,
        };
        if status & (IN_PROGRESS | MATCHED | RENDEZVOUS) == 0 {
            return Ok(None);
        }
        let was_unexpected = status & (MATCHED | RENDEZVOUS) != 0;
        let waiting = transfer.receive.filter(|_| was_unexpected);
        let waiting = waiting.map(|offset| target.word(extension, offset));
        // Bit 32 says whether the request was cancelled.
        let count = transfer.bytes.filter(|_| status & UNEXPECTED == 0);
        let count = count.map(|it| target.word(request, it)).transpose()?;
        let entry = NetworkEntry {
            bytes: count.map(|count| count >> 33 << 32 | count & 0xffff_ffff),
            matched: true,
            ..self.entry.envelope(target, request, Queue::Receive)?
        };
        Ok(Some((entry, waiting.transpose()?.filter(|&it| it != 0))))
    }
}
