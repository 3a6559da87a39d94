//! What a debugger's front end asks of the agents. Nothing here knows of a prompt.

use serde::{Deserialize, Serialize};
use whyhang_model::RankSet;
use whyhang_model::debug::Action;

use crate::SamplePlan;

/// Each but `Sample` is answered by one [`Event::Answered`](crate::Event::Answered). When a rank
/// comes, stops, runs or ends, an [`Event::Changed`](crate::Event::Changed) says so.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum DebugRequest {
    /// Stops each rank of the run with this name at the start of its program.
    Await(String),
    /// Lets the programs that start from now on pass.
    AwaitNoMore,
    /// Stops the ranks of a world of the latest search.
    Join(String),
    /// Answered like [`Request::Sample`](crate::Request::Sample).
    Sample {
        ranks: RankSet,
        plan: SamplePlan,
        depth: Depth,
    },
    Act(RankSet, Action),
    /// Removes all breakpoints and lets all ranks go.
    Detach,
    Kill,
}

/// Each takes longer than the one before.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Depth {
    Stacks,
    Queues,
    /// Waits out the time that a proof needs.
    Proof,
}
