//! The built program and the parsers, on inputs that need no MPI job.

#[path = "../support/mod.rs"]
mod support;

mod command_line;
mod cuda_cores;
mod dap;
mod flight_recorder;
mod gpu_findings;
mod log;
mod many_links;
mod parsers;
mod snapshots;
