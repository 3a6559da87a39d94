//! What the launcher and an agent say about the traces of `whyhang check`.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};
use whyhang_model::{CallPath, RecorderSetupError};

use crate::EncodedSnapshot;

/// How the name of each run's folder begins.
pub const FOLDER_PREFIX: &str = "traces.whyhang-";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TraceRequest {
    /// Makes this the folder of the host's traces, in place of any other. It goes when the agent
    /// does. Answered by one [`TraceEvent::Opened`].
    Open(OsString),
    /// Answered by [`TraceEvent::Chunk`]s, and then by one [`TraceEvent::Fetched`].
    Fetch,
    /// Each agent takes the sites that are in its own files. Answered by one [`TraceEvent::Resolved`].
    Resolve(Vec<WantedSite>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WantedSite {
    pub file: String,
    /// As that trace has it.
    pub site: u32,
    /// What the answer calls it.
    pub key: u32,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum TraceEvent {
    Opened(Result<Room, RecorderSetupError>),
    /// The next bytes of a file.
    Chunk {
        file: String,
        #[serde(with = "serde_bytes")]
        bytes: Vec<u8>,
    },
    Fetched {
        /// The folder had filled up, and was hidden from jobs that started later.
        was_closed: bool,
    },
    Resolved {
        paths: Vec<(u32, CallPath)>,
        /// Their symbols, and the gaps in those.
        symbols: EncodedSnapshot,
    },
}

/// What traces may take up in a folder.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Room {
    pub bytes: u64,
    /// Its files take up the host's memory.
    pub is_memory: bool,
}
