//! The agent: one process on each host, which finds the ranks there, samples them and debugs them.
//!
//! Its modules are layers, and each uses only earlier ones: `arch` and `clock`; `mpi`;
//! `discovery` and `sampling`; `watcher`, `traces`, `postmortem` and `debugger`; `server`.

mod arch;
mod clock;
mod debugger;
mod diagnostics;
mod discovery;
pub mod doctor;
mod mpi;
pub mod postmortem;
mod sampling;
pub mod schedulers;
mod server;
mod traces;
pub mod uplink;
mod watcher;

pub use discovery::TOOL_VARIABLE;
pub use discovery::programs::{is_launcher, is_wrapper};
pub use mpi::record::{RECORDER, processors, recorder_digest};
pub use server::serve;
pub use whyhang_debugger::control::guard::serve as guard_debugged_ranks;
pub use whyhang_queues::{calibrate, serve as serve_queue_library, serve_calibration_rank};
pub use whyhang_training::dumps;
