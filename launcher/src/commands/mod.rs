//! The subcommands: their options, and how their results reach the user.

pub mod attach;
pub mod check;
pub mod cli;
pub mod console;
pub mod debug;
pub mod diagnostics;
pub mod doctor;
pub mod manual;
pub mod options;
mod output;
pub mod report;
pub mod run;
pub mod suggestions;

/// As `timeout` and `env` use it, so that it cannot be mistaken for a job's own status.
pub const COULD_NOT_WORK: u8 = 125;
