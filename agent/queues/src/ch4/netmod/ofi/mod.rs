//! MPICH's netmod ofi. `MPIDI_OFI_global` has a libfabric endpoint for each VCI and network card.

mod addresses;
mod learn;
mod match_bits;
#[cfg(test)]
mod tests;
mod variables;

use serde::{Deserialize, Serialize};
use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::mpi_library::MpiLibrary;
use whyhang_model::gap::QueueReason;
use whyhang_target::memory::Memory;

use self::addresses::AddressTableLayout;
use self::match_bits::MatchBits;
use super::{NetworkPeer, NetworkQueues};
use crate::libfabric::{
    self, Class, Endpoint, ProviderLayout, ReadError, State, require, table, word,
};

#[derive(Serialize, Deserialize)]
pub struct OfiLayout {
    /// The link-time address of the pointer to the chosen provider's `fi_info`.
    info: u64,
    contexts: Contexts,
    /// The link-time address of the widths of the match bits, if settings can change them.
    widths: Option<u64>,
    /// That of `MPIR_CVAR_CH4_OFI_EAGER_THRESHOLD`, in a release that has it.
    eager_threshold: Option<u64>,
    provider: ProviderLayout,
    bits: MatchBits,
    addresses: AddressTableLayout,
    /// From the context of the receive for an acknowledgement to its pointer to the send's request.
    acknowledged: u64,
}

/// The array of `MPIDI_OFI_context_t`. Each starts with its domain and ends with an [`Endpoint`].
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Contexts {
    /// Its link-time address.
    start: u64,
    words: u8,
    capacity: u16,
}

impl Contexts {
    /// Those that are open among the first `count`. The first carries all traffic by default.
    fn endpoints(
        self,
        memory: &impl Memory,
        bias: u64,
        count: u16,
    ) -> Result<Vec<Endpoint>, ReadError> {
        let size = usize::from(self.words.max(1));
        let all = table(
            memory,
            self.start.wrapping_add(bias),
            size * usize::from(count),
        )?;
        let open = all.chunks(size).filter_map(|context| match *context {
            [domain, .., transmit, receive, completions] if domain != 0 && receive != 0 => {
                Some(Endpoint {
                    transmit,
                    receive,
                    completions,
                })
            }
            _ => None,
        });
        Ok(open.collect())
    }
}

impl OfiLayout {
    /// A provider that no layout describes fits every one, so that `read` can name it.
    pub fn is_active(&self, space: &AddressSpace, library: &MpiLibrary) -> bool {
        let has_widths = |widths: u64| {
            let expected = self.bits.widths().map(u32::to_le_bytes);
            space.memory.bytes(widths.wrapping_add(library.bias), 12) == expected.as_flattened()
        };
        match self.provider_name(space, library) {
            Some(name) if name == self.provider.name() => self.widths.is_none_or(has_widths),
            Some(name) => !ProviderLayout::exists_for(&name),
            None => false,
        }
    }

    fn provider_name(&self, space: &AddressSpace, library: &MpiLibrary) -> Option<String> {
        let info = word(&space.memory, self.info, library.bias).ok()?;
        libfabric::provider_name(&space.memory, info)
    }

    pub fn read(
        &self,
        space: &AddressSpace,
        library: &MpiLibrary,
        memory: &impl Memory,
    ) -> Result<NetworkQueues, QueueReason> {
        let failed = |error: ReadError| error.reason(space);
        let direct = &space.memory;
        let name = self.provider_name(space, library);
        let name = name.ok_or(QueueReason::MpiNotInitialized)?;
        if name != self.provider.name() {
            let name = format!("libfabric's {name} provider");
            return Err(QueueReason::UnreadableTransport { name });
        }
        let mut addresses = self.addresses.open(direct, library.bias).map_err(failed)?;
        let endpoints = (self.contexts).endpoints(direct, library.bias, self.contexts.capacity);
        let endpoints = endpoints.map_err(failed)?;
        require(!endpoints.is_empty()).map_err(failed)?;
        let threshold = self
            .eager_threshold
            .map(|it| word(direct, it, library.bias));
        let threshold = threshold
            .transpose()
            .map_err(failed)?
            .map(|it| u64::from(it as u32));
        let mut queues = NetworkQueues::default();
        for (index, &endpoint) in endpoints.iter().enumerate() {
            require(Class::CompletionQueue.is_of(direct, endpoint.completions)).map_err(failed)?;
            let found = self.provider.read(memory, direct, endpoint);
            let found = found.map_err(failed)?;
            for operation in &found.list {
                let by_address = |address| {
                    let rank = match index {
                        0 => addresses.rank_at(address)?,
                        _ => addresses.further_rank_at(address, endpoints.len()),
                    };
                    Ok(rank.map_or(NetworkPeer::Unknown, NetworkPeer::InWorld))
                };
                let Some(mut entry) = self.bits.unpack(operation, by_address).map_err(failed)?
                else {
                    continue;
                };
                if entry.peer == NetworkPeer::Unknown && endpoints.len() > 1 {
                    return Err(QueueReason::SeveralVcis);
                }
                // MPICH 5 offers libfabric no more of a buffer than an eager message could fill.
                if operation.state == State::Posted && entry.bytes == threshold {
                    entry.bytes = None;
                }
                if self.bits.is_acknowledgement(operation) {
                    let request = word(direct, operation.context, self.acknowledged);
                    entry.request = Some(request.map_err(failed)?);
                }
                queues.entries.push(entry);
            }
            if found.is_backlogged {
                queues.gaps = vec![QueueReason::UnexpectedLimit];
            }
        }
        Ok(queues)
    }

    pub fn traffic(&self, space: &AddressSpace, library: &MpiLibrary) -> Option<u64> {
        let (memory, contexts) = (&space.memory, self.contexts);
        (self.provider_name(space, library)).filter(|name| name == self.provider.name())?;
        let endpoints = contexts.endpoints(memory, library.bias, contexts.capacity);
        endpoints.ok()?.into_iter().try_fold(0u64, |sum, endpoint| {
            Some(sum.wrapping_add(self.provider.traffic(memory, endpoint)?))
        })
    }
}
