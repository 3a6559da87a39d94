//! Reaching a job's hosts, and collecting from, supervising or debugging its ranks.

pub mod commands;
pub mod connections;
pub mod hosts;
pub mod process;
mod repl;
pub mod schedulers;
pub mod session;

use std::io::Write;

use whyhang_model::printable;

/// As `timeout` and `env` use it, so that it cannot be mistaken for a job's own status.
pub const COULD_NOT_WORK: u8 = 125;

pub use repl::debug;

pub fn complain(error: &anyhow::Error) {
    say(&format!("{error:#}"));
}

/// Unlike `eprintln!`, this does not panic when the terminal is gone.
fn say(message: &str) {
    let lines: Vec<_> = message.lines().map(printable).collect();
    let _ = writeln!(std::io::stderr(), "whyhang: {}", lines.join("\n"));
}
