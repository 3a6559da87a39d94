//! What whyhang does with a job.

pub mod collect;
pub mod debugger;
pub mod job;
pub mod run;
