//! The subcommands.

pub mod cli;
pub mod debug;
pub mod doctor;
pub mod manual;
pub mod output;
pub mod progress;
pub mod report;
