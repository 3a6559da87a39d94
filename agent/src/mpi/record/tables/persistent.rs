//! A rank's partitioned requests and persistent collectives.

use whyhang_model::{CommunicatorId, Peer, PersistentRequest, RequestKey};
use whyhang_recorder_abi::calls::CallId;
use whyhang_recorder_abi::layout::{self, MAX_PERSISTENT_REQUESTS, RawArray};
use whyhang_target::memory::Memory;

use super::TableReader;
use crate::mpi::record::call_name;
use crate::mpi::record::plain::{plain, read_table};

plain!(layout::PersistentRequest);

impl<M: Memory> TableReader<'_, M> {
    /// Adds them to their objects, and gives the key of each entry of the table.
    pub(super) fn persistent(&mut self, table: RawArray) -> Option<Vec<Option<RequestKey>>> {
        let all = read_table(self.memory, table, MAX_PERSISTENT_REQUESTS + 1)?;
        Some(all.iter().map(|raw| self.add_persistent(raw)).collect())
    }

    fn add_persistent(&mut self, raw: &layout::PersistentRequest) -> Option<RequestKey> {
        let sends = raw.call == CallId::Psend_init as u32;
        let key = match self.peer(raw.object, raw.peer) {
            _ if !sends && raw.call != CallId::Precv_init as u32 => {
                RequestKey::Collective(raw.number)
            }
            Peer::Rank(peer) => RequestKey::Partitioned {
                sends,
                offset: peer.0.wrapping_sub(self.rank.0).cast_signed(),
                tag: raw.tag,
                number: raw.number as u32,
            },
            _ => return None,
        };
        let request = PersistentRequest {
            call: call_name(raw.call)?,
            site: self.site(raw.site),
            starts: raw.starts,
            bytes: raw.bytes,
            partitions: raw.partitions,
            unready: if sends {
                raw.partitions.saturating_sub(raw.ready)
            } else {
                0
            },
            first_unready: raw.first_unready().filter(|_| sends),
        };
        let object = self.record.objects.get_mut(&CommunicatorId(raw.object))?;
        object.persistent.insert(key, request);
        Some(key)
    }
}
