//! A job's hosts: finding them, starting an agent on each, and keeping the links to the agents.

pub mod connections;
pub mod hosts;
pub mod process;
pub mod schedulers;
