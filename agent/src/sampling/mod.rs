//! Sampling ranks: their stacks, whether they move, and what they wait for.

mod doubts;
mod globals;
mod library_data;
pub mod locks;
mod motion;
pub mod observation;
mod outside_work;
mod progress;
mod rank;
mod runtime_threads;
mod sample;
mod stages;
mod waits;

pub use observation::StackDefect;
pub use rank::{CopyPlan, RankSampler};
pub use sample::{RankAccess, SampleSeries, sample};
pub use stages::send_snapshot;
