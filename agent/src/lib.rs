//! The agent host: one process on a machine, with an agent for each rank there.

mod cache;
mod debugger;
mod discovery;
pub mod doctor;
mod mpi;
pub mod postmortem;
mod python;
mod sampling;
pub mod schedulers;
mod server;
pub mod uplink;

pub use cache::cache_folder;
pub use debugger::guard::serve as guard_debugged_ranks;
pub use discovery::TOOL_VARIABLE;
pub use discovery::programs::{is_launcher, is_wrapper};
pub use mpi::queues::serve as serve_queue_library;
pub use mpi::record::RECORDER;
pub use server::serve;
