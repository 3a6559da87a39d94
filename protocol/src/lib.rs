//! What the launcher and its agents say to each other, and how it is framed and encrypted.

pub mod activity;
pub mod child_link;
pub mod debug;
mod gather;
pub mod incremental;
pub mod link;
pub mod log;
mod message;
mod sample_plan;
mod search;
pub mod secure;
pub mod traces;
pub mod wire;

pub use gather::{EncodedSnapshot, ParallelMerge};
pub use message::{Event, FIRST_SUSPICION, Identity, Quiescence, RecorderLayout, Request, Status};
pub use sample_plan::{DecisionQuery, GpuChoice, SamplePlan, SampleRound};
pub use search::{
    Found, HostRanks, JobChoice, JobLocator, JobScope, JobSummary, LauncherAddress, RankProcess,
    SchedulerJob, SearchError, Survey, WorldPart, same_host,
};
