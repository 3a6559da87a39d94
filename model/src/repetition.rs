//! A loop from which all recent MPI calls of a rank have come.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{CallPath, CodeAddress};

/// The same few calls for far longer than ever before. A healthy job may show that too, so it is
/// only a reason to look at the loop. Its numbers are rounded, so that ranks fold.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Repetition {
    /// The distinct calls.
    pub paths: Vec<CallPath>,
    /// It has lasted at least this long, and for at least this many calls.
    pub duration: Duration,
    pub length: u64,
    pub earlier: EarlierRuns,
    /// Some of the calls are small reductions or broadcasts, and none of their results changes.
    pub has_steady_results: bool,
}

/// What used to interrupt the calls, after at most this many of them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum EarlierRuns {
    OtherCall {
        longest: u64,
        path: CallPath,
        /// It was made more than twice, and so not just around a warm-up.
        has_recurred: bool,
    },
    OtherResult {
        longest: u64,
    },
}

impl Repetition {
    pub fn sites(&self) -> impl Iterator<Item = CodeAddress> {
        let paths = self.paths.iter().chain(self.other_call());
        paths.flat_map(|path| &path.0).copied()
    }

    pub fn other_call(&self) -> Option<&CallPath> {
        match &self.earlier {
            EarlierRuns::OtherCall { path, .. } => Some(path),
            EarlierRuns::OtherResult { .. } => None,
        }
    }

    pub fn longest_before(&self) -> u64 {
        let (EarlierRuns::OtherCall { longest, .. } | EarlierRuns::OtherResult { longest }) =
            self.earlier;
        longest
    }

    /// How long the longest earlier run would take at the present rate.
    pub fn time_before(&self) -> Duration {
        let share = self.longest_before() as f64 / self.length.max(1) as f64;
        Duration::try_from_secs_f64(self.duration.as_secs_f64() * share).unwrap_or_default()
    }
}
