//! The subcommands: their options, and how their results reach the user.

pub mod attach;
pub mod cli;
mod console;
pub mod debug;
pub mod doctor;
pub mod manual;
mod options;
mod output;
pub mod report;
pub mod run;
