//! The agent host: one process on a machine, with an agent for each rank there.

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("whyhang runs on x86-64 Linux only");

mod binary;
mod cache;
pub mod cores;
mod debug;
mod discovery;
pub mod doctor;
mod doubts;
mod dwarf;
mod globals;
pub mod gpu;
mod host;
mod library_data;
mod locks;
mod memory;
mod motion;
mod observation;
mod outside_work;
mod own_fault;
mod patience;
mod process;
mod progress;
mod python;
mod queues;
mod rank;
mod record;
mod runtime_threads;
mod sample;
mod stages;
mod symbols;
mod unwind;
pub mod uplink;
mod values;
mod waits;

pub use cache::cache_folder;
pub use debug::guard::serve as guard_debugged_ranks;
pub use discovery::TOOL_VARIABLE;
pub use discovery::programs::{is_launcher, is_wrapper};
pub use host::serve;
pub use queues::serve as serve_queue_library;
