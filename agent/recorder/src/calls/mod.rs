//! What is noted for each MPI call.

mod activity;
mod call;
mod callbacks;
mod collectives;
mod counts;
mod dispatch;
mod errors;
mod from_groups;
mod lifecycle;
mod objects;
mod point_to_point;
mod requests;
mod strict;
mod traced;
mod windows;

pub use dispatch::{dispatch, specialised};
pub use errors::watch_fatal_errors;
pub use lifecycle::{Start, allow_agent, initialise};
pub use traced::LocalCall;
