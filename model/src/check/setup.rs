//! What `whyhang check` adds to the faults of the traces: its further runs, and what does not count.

use serde::{Deserialize, Serialize};

use super::ForcedMatch;

/// A further run of the command, in which a race's other match was forced.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trial {
    pub order: Vec<ForcedMatch>,
    pub outcome: TrialOutcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TrialOutcome {
    /// The first four confirm the race.
    Deadlock,
    /// No rank made progress for far longer than the first run had taken.
    Stall,
    /// It crashed, or its status was another. A further run has finished, so it is not just that the job ran before.
    Crash,
    /// It finished, with a fault that the first run did not have.
    Fault,
    Finished,
    /// The forced matches did not all happen, so the run shows nothing.
    NotFollowed,
    /// It failed, and no run has shown that the job can be repeated at all.
    UnexplainedFailure,
    /// It was ended at its time limit, or its traces were not checked to their end.
    Inconclusive,
}

impl TrialOutcome {
    pub fn confirms(self) -> bool {
        matches!(
            self,
            Self::Deadlock | Self::Stall | Self::Crash | Self::Fault
        )
    }
}

/// Which faults count towards the verdict. The snapshot keeps the others too.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FaultFilter {
    pub suppressions: Vec<Suppression>,
    /// Faults that lie wholly inside a library count as well.
    pub includes_libraries: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Suppression {
    /// As JSON names a kind of finding. None stands for all.
    pub kind: Option<String>,
    /// Of a function, file, line or binary, with `*` for any text.
    pub pattern: String,
}
