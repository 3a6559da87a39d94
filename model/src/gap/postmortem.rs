//! What the core files of a job lack, and which files were left out.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::OwnFault;
use crate::RankSet;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum PostmortemReason {
    NoCore,
    DefectiveCore(CoreDefect),
    TimedOut,
    /// The recorder was loaded, but its record cannot be read.
    NoRecord,
    /// No core gives the job's size.
    UnknownSize,
    /// The core has lost its rank number, and was given the only one that was left.
    OnlyFreeRank,
    /// The core was given a number by the order of pids.
    GuessedRank {
        /// Else it has an environment, with no rank number in it.
        has_lost_environment: bool,
    },
    /// The GPU's state is in a compressed core.
    CompressedGpuState,
    UnmatchedGpuCores {
        paths: Vec<String>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum CoreDefect {
    CutOff,
    /// So it lacks the list of its threads or files.
    CutOffBeforeNotes,
    NoThreads,
    Damaged,
    NoFileList,
    /// Memory was needed that had not been kept when the core was unpacked.
    PartlyUnpacked,
}

/// What is said beside a report from cores. It is in no snapshot.
#[derive(Debug, Default)]
pub struct CoreRemarks {
    pub skipped: BTreeMap<SkipReason, Vec<PathBuf>>,
    /// The ranks that did not crash, by the signal that another process sent them.
    pub ended_by: BTreeMap<i32, RankSet>,
}

/// Why a file was left out of a report from cores.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SkipReason {
    NotACore,
    NotARegularFile,
    PermissionDenied,
    Empty,
    /// It is compressed, and does not begin as a core does.
    NoCoreInside,
    UnsupportedCompression,
    CompressedGpuCore,
    OtherArchitecture {
        supported: &'static str,
    },
    /// Since the folder was listed.
    Vanished,
    Changed,
    /// With the error of the temporary file.
    CannotUnpack(String),
    TimedOut,
    OwnFault(OwnFault),
    Launcher,
    Wrapper,
    OtherJob,
    SecondCore,
    /// It is cut off, and the rank that its memory gives has a core.
    RankIsTaken,
    /// It is cut off, and its rank is unknown.
    NoFreeRank,
    NotARank,
    SecondGpuCore,
    UnmatchedGpuCore,
}

impl CoreRemarks {
    pub fn skip(&mut self, path: &Path, reason: SkipReason) {
        let paths = self.skipped.entry(reason).or_default();
        paths.push(path.to_owned());
    }
}
