//! What the site already has: its names for hosts, its scheduler, and its ways to other hosts.

pub mod hosts;
pub mod mpirun;
pub mod slurm;
pub mod way;

pub use way::{Way, must_end_by_itself, tool};
