//! What an agent is to read when it samples a job.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};
use whyhang_model::{Divergence, Sampling, Symbols};

/// How to look at a job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SamplePlan {
    pub sampling: Sampling,
    /// Stands in for the queue library that the ranks name.
    pub queue_library: Option<OsString>,
    pub gpus: GpuChoice,
    pub round: SampleRound,
    /// Leaves out queues and lines. What remains tells whether the job moves.
    pub brief: bool,
    /// Whether a query that follows may ask for the values of variables.
    pub with_values: bool,
    /// If this is set, the answer has only decisions and the text of their lines.
    pub query: Option<DecisionQuery>,
}

/// Asks for the branches that have decided these divergences.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DecisionQuery {
    pub divergences: Vec<Divergence>,
    /// The modules and locations of the addresses in their paths.
    pub symbols: Symbols,
    /// Whether the values of the program's variables may be sent.
    pub with_values: bool,
}

/// How the samples of one request go with those of others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SampleRound {
    Only,
    /// The agent keeps them, in place of any that it has of that world.
    First,
    /// They follow those that were kept, and the answer covers all.
    Further,
}

/// Which GPUs a sample reads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum GpuChoice {
    #[default]
    None,
    /// The job is lost anyway. NVIDIA's GPUs would have needed preparing.
    Amd,
    All,
}
