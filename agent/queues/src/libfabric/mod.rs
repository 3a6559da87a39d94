//! The tagged messages that libfabric's software providers hold.
//!
//! Nothing here knows MPI: an [`Operation`] has libfabric's own tag and address.

mod completions;
mod fields;
mod lists;
mod objects;
mod operation;
mod sockets;
mod tcp;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};
use whyhang_target::memory::Memory;

pub use self::fields::{ReadError, require, table, word};
pub use self::objects::{Class, Endpoint, provider_name};
pub use self::operation::{Marker, Markers, Operation, Operations, State};
use self::sockets::SocketsLayout;
use self::tcp::TcpLayout;

const TCP: &str = "tcp";
const SOCKETS: &str = "sockets";

#[derive(Serialize, Deserialize)]
pub enum ProviderLayout {
    Tcp(TcpLayout),
    Sockets(SocketsLayout),
}

impl ProviderLayout {
    /// Layered providers, such as `tcp;ofi_rxm`, have queues of their own and are not among these.
    pub fn exists_for(name: &str) -> bool {
        [TCP, SOCKETS].contains(&name)
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Tcp(_) => TCP,
            Self::Sockets(_) => SOCKETS,
        }
    }

    /// The result shows both markers.
    pub fn learn(
        name: &str,
        memory: &impl Memory,
        endpoint: Endpoint,
        markers: Markers,
    ) -> Option<Self> {
        let layout = match name {
            TCP => Self::Tcp(TcpLayout::learn(memory, endpoint, markers)?),
            SOCKETS => Self::Sockets(SocketsLayout::learn(memory, endpoint, markers)?),
            _ => return None,
        };
        let found = layout.read(memory, memory, endpoint).ok()?;
        found.marked(State::Posted, markers.receive)?;
        found.marked(State::Unexpected, markers.message)?;
        Some(layout)
    }

    /// Whatever changes with the queues is read through `watched`. `direct` is the same memory, for
    /// large tables and scattered entries, which would be too costly to read twice.
    pub fn read(
        &self,
        watched: &impl Memory,
        direct: &impl Memory,
        endpoint: Endpoint,
    ) -> Result<Operations, ReadError> {
        match self {
            Self::Tcp(layout) => layout.read(watched, direct, endpoint),
            Self::Sockets(layout) => layout.read(watched, endpoint),
        }
    }

    /// A number that changes with messages, and not with polls or probes.
    pub fn traffic(&self, memory: &impl Memory, endpoint: Endpoint) -> Option<u64> {
        match self {
            Self::Tcp(layout) => layout.traffic(memory, endpoint).ok(),
            Self::Sockets(layout) => layout.bytes_queued(memory, endpoint).ok(),
        }
    }
}
