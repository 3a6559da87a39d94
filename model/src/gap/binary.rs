//! Why a binary gives no names or lines.

use serde::{Deserialize, Serialize};

use super::{Gap, GapKind};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum BinaryReason {
    /// The file was written to in place after the process had loaded it.
    Overwritten {
        path: String,
    },
    /// The file was deleted, or another was moved to its path.
    Replaced {
        path: String,
    },
    Unreadable {
        path: String,
    },
    /// Opening a file that a live process maps did not return.
    OpenTimedOut {
        path: String,
    },
    /// The search for a file that a core names did not return.
    SearchTimedOut {
        path: String,
    },
    DebugInfoTimedOut {
        path: String,
    },
    NoLineInfo {
        path: String,
    },
    /// No file was found for a binary that a core names.
    NotFound {
        path: String,
        is_executable: bool,
    },
    /// Only another build was found for a binary that a core names.
    WrongBuild {
        found: BuildMismatch,
        is_executable: bool,
    },
    /// A file given with `--exe` fits no core.
    UnusedExecutable(BuildMismatch),
    /// The file was used, though the core has no first page to compare it with.
    NoBuildIdInCore {
        path: String,
    },
    /// The file was used, though it is newer than the core and has no build-id.
    NewerThanCore {
        path: String,
    },
}

/// A file that is not the build that a core's process ran.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BuildMismatch {
    pub path: String,
    pub difference: BuildDifference,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum BuildDifference {
    /// The core has no build-id, so the headers were compared.
    Headers,
    NoBuildId,
    /// The build-id is right, as in a separate debug file.
    NoCode,
    BuildId {
        found: Vec<u8>,
        expected: Vec<u8>,
    },
}

impl BinaryReason {
    pub fn gap(self) -> Gap {
        Gap::new(GapKind::Symbols, self)
    }
}
