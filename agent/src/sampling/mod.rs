//! Sampling ranks: their stacks, whether they move, and what they wait for.

pub mod doubts;
pub mod globals;
pub mod library_data;
pub mod locks;
pub mod motion;
pub mod observation;
pub mod outside_work;
pub mod progress;
pub mod rank;
pub mod runtime_threads;
pub mod sample;
pub mod stages;
pub mod waits;
